"""Where each effect goes."""

from collections.abc import Sequence
from dataclasses import dataclass

from errandry.core.effects import AbortSend, CancelRun, Effect, RunWaits, Send, Settled, StartRun
from errandry.core.records import Run
from errandry.runtime.observers import Observers
from errandry.runtime.runner import Runner
from errandry.runtime.sender import Sender


@dataclass
class Edges:
    runner: Runner
    sender: Sender
    observers: Observers

    def perform(self, effect: Effect) -> None:
        match effect:
            case Settled(_, Run() as run):
                self.runner.ended(run.id)
            case StartRun(run, inputs):
                self.runner.start(run, inputs)
            case CancelRun(run_id, reason):
                self.runner.cancel(run_id, reason)
            case RunWaits(run_id, waiting):
                self.runner.set_waiting(run_id, waiting)
            case Send(message, token):
                self.sender.send(message, token)
            case AbortSend(token):
                self.sender.abort(token)

    def recovered(self, leftovers: Sequence[Run]) -> None:
        self.runner.end_leftovers(leftovers)
        self.observers.wake()  # an outage may have hidden a commit from them

    def committed(self) -> None:
        self.observers.wake()

    def fence(self) -> None:
        self.runner.fence()
        self.sender.fence()
