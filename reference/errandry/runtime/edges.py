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
            case Settled():
                if isinstance(effect.value, Run):
                    self.runner.ended(effect.value.id)
            case StartRun():
                self.runner.start(effect.run, effect.inputs)
            case RunWaits():
                self.runner.set_waiting(effect.run_id, effect.waiting)
            case CancelRun():
                self.runner.cancel(effect.run_id, effect.reason)
            case Send():
                self.sender.send(effect.message, effect.token)
            case AbortSend():
                self.sender.abort(effect.token)

    def recovered(self, leftovers: Sequence[Run]) -> None:
        self.runner.end_leftovers(leftovers)
        self.observers.wake()  # an outage may have hidden a commit from them

    def committed(self) -> None:
        self.observers.wake()

    def fence(self) -> None:
        self.runner.fence()
        self.sender.fence()
