"""Faults to plant in the core, to show that the checks can fail.

A fault replaces a few words in one function, in whichever module that is. If they are gone, planting it is an error.
"""

import inspect
import pkgutil
import textwrap
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple

from errandry import core


class Fault(NamedTuple):
    name: str
    seam: str
    invariant: str  # that the model checker must name
    world: str  # a quick one in which it shows
    function: str
    old: str
    new: str


def _functions(name):
    for module in pkgutil.iter_modules(core.__path__, f"{core.__name__}."):
        members = vars(import_module(module.name)).values()
        for member in [*members, *(m for kind in members if inspect.isclass(kind) for m in vars(kind).values())]:
            if inspect.isfunction(member) and member.__module__ == module.name and member.__name__ == name:
                yield member


@contextmanager
def planted(fault):
    sources = {function: textwrap.dedent(inspect.getsource(function)) for function in _functions(fault.function)}
    places = [function for function, source in sources.items() for _ in range(source.count(fault.old))]
    if len(places) != 1:
        raise LookupError(f"{fault.name} no longer applies: {fault.function} has {fault.old!r} {len(places)} times")
    [function], scope = places, {}
    exec(sources[function].replace(fault.old, fault.new), function.__globals__, scope)
    sound, function.__code__ = function.__code__, scope[fault.function].__code__
    try:
        yield
    finally:
        function.__code__ = sound


# fmt: off
_FAULTS = [
    Fault("failure-consumes-events", "A1", "nothing_lost_or_doubled", "failures",
          "_wind_up", "inbox.fail(world, run)", "inbox.consume(world, run)"),
    Fault("dead-letter-is-not-reported", "A1", "nothing_lost_or_doubled", "failures",
          "fail", "outbox.notify(", "False and outbox.notify("),
    Fault("attempts-never-run-out", "A1", "no_livelock", "failures",
          "fail", "event.attempts += 1", "event.attempts = 1"),
    Fault("only-success-is-reported", "A1", "one_completion_per_task", "failures",
          "_end", "_post_completion(", "task.state == SUCCEEDED and _post_completion("),
    Fault("user-turns-starve-events", "A1", "one_turn_and_fair_lanes", "busy-user",
          "_take_queued", "passed_over += 1", "passed_over += 0"),
    Fault("one-chat-keeps-the-lane", "A1", "one_turn_and_fair_lanes", "lanes",
          "admit", "self.free -= 1", "self.free -= 1; line and self.queue.move_to_end(chat_id, last=False)"),
    Fault("restart-keeps-started-runs", "A1", "nothing_runs_twice", "failures",
          "recover", "runs.finish(", "False and runs.finish("),
    Fault("unseen-steering-is-kept", "A1", "nothing_lost_or_doubled", "unseen-steering",
          "give_back", "not message.stopped", "False"),
    Fault("yield-outlives-its-lost-run", "A1", "work_ends_once", "lost-yields",
          "let_go", "run.state != SUCCEEDED", "run.state not in (SUCCEEDED, 'lost')"),

    Fault("turn-stop-leaves-events-pending", "A2", "stop_means_stop", "stop",
          "stop", "list(turn.leases.values())", "[]"),
    Fault("stop-leaves-replies-unsent", "A2", "stop_means_stop", "outbox",
          "withdraw", "message.state == PENDING", "False"),
    Fault("stop-spares-queued-messages", "A2", "stop_means_stop", "stop",
          "stop", "list(session.queue.values())", "[]"),
    Fault("reset-keeps-old-events", "A2", "authority_never_grows", "stop",
          "reset", "inbox.discard_all(", "False and inbox.discard_all("),
    Fault("reset-is-not-stored", "A2", "work_ends_once", "stop",
          "reset", "chat.generation += 1", "chat.generation += 1; del world.changes.records[chat]"),

    Fault("waiting-keeps-the-permit", "A3", "no_deadlock", "waits",
          "look", "run.state == ACTIVE and run.only_waits", "False"),
    Fault("failure-leaks-the-permit", "A3", "no_deadlock", "failures",
          "_wind_up", "if run.permit:", "if run.permit and run.state != FAILED:"),
    Fault("turns-may-wait-for-each-other", "A3", "no_deadlock", "nested-turns",
          "for_turn", "run in _in_the_way(world, [session_id])", "False"),
    Fault("wait-returns-without-a-permit", "A3", "one_turn_and_fair_lanes", "waits",
          "look", "run.state == ACTIVE or run.only_waits", "True"),

    Fault("cancellation-is-not-signalled", "A4", "stop_means_stop", "stop",
          "cancel_run", "world.emit(CancelRun(", "False and world.emit(CancelRun("),
    Fault("grace-period-never-ends", "A4", "no_deadlock", "stop",
          "cancel_run", "world.now + world.config.cancel_grace_seconds", "None"),
    Fault("cancelled-run-may-still-act", "A4", "stop_means_stop", "stop",
          "acting", "run.state == CANCELLING", "False"),
    Fault("cancellation-skips-grandchildren", "A4", "stop_means_stop", "stop",
          "halt_task", "session.children.values()", "()"),

    Fault("result-poses-as-the-user", "A5", "only_users_speak_as_users", "failures",
          "_post_completion", '"subagent_completed"', '"user_message"'),
    Fault("reply-goes-to-the-latest-route", "A5", "authority_never_grows", "people",
          "_continue", "inbox.address_of(lead)", "lead.address._replace(route=session.chat.route)"),
    Fault("each-attempt-writes-a-row", "A5", "nothing_lost_or_doubled", "failures",
          "lease", "event.row_seq is None", "True"),
    Fault("turn-takes-anothers-result", "A5", "authority_never_grows", "people",
          "_take_queued", "inbox.address_of(event) == address", "event.address.route == address.route"),
    Fault("sub-agent-speaks-to-the-chat", "A5", "authority_never_grows", "outbox",
          "say", "run.kind != AgentRunKind.SUBAGENT", "True"),
]
# fmt: on
FAULTS = {fault.name: fault for fault in _FAULTS}
