"""What the runtime must do once a step's changes are on disk."""

from typing import NamedTuple

from errandry.core.records import Message, Run
from errandry_spec.models import Item


class StartRun(NamedTuple):
    run: Run
    inputs: list[Item]


class CancelRun(NamedTuple):
    run_id: str
    reason: str


class RunWaits(NamedTuple):
    """The run gave its permit up, or has it back."""

    run_id: str
    waiting: bool


class Send(NamedTuple):
    message: Message
    token: str


class AbortSend(NamedTuple):
    token: str


class Settled(NamedTuple):
    """Answers whoever waits on `key`: the id of a run or a task, a `Call` or a `Stop`."""

    key: object
    value: object


Effect = StartRun | CancelRun | RunWaits | Send | AbortSend | Settled
