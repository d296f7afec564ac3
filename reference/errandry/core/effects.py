"""What the runtime must do once a step's changes are on disk."""

from msgspec import Struct

from errandry.core.records import Message, Run
from errandry.core.values import StoredItem


class StartRun(Struct):
    run: Run
    inputs: list[StoredItem]


class CancelRun(Struct):
    """The one effect that doesn't wait for the disk: if its step is lost, the run is lost with it."""

    run_id: str
    reason: str


class RunWaits(Struct):
    """The run gave its permit up, or has it back."""

    run_id: str
    waiting: bool


class Send(Struct):
    message: Message
    token: str


class AbortSend(Struct):
    token: str


class Settled(Struct):
    """Answers whoever waits on `key`: the id of a run or a task, a `Call` or a `Stop`."""

    key: object
    value: object


Effect = StartRun | CancelRun | RunWaits | Send | AbortSend | Settled
