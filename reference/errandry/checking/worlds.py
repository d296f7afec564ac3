"""The bounded worlds. Each allows some kinds of move, a given number of times in all."""

from dataclasses import dataclass, field
from typing import Any

from errandry.checking.model import Model
from errandry.checking.moves import ALWAYS, KINDS, NEVER
from errandry.config import Config
from errandry.errors import InvalidArgument

ANY = float("inf")

# Only short timers run out, unless a world says otherwise: a timeout would end any deadlock, and so hide it.
_SETTINGS: dict[str, Any] = {
    "lanes": {"main": 1, "subagent": 1, "cron": 1},
    "max_depth": 2,
    "max_attempts": 2,
    "wrap_up_fraction": 1,
    **dict.fromkeys(["cancel_grace_seconds", "retry_backoff_seconds", "max_retry_backoff_seconds"], 1),
    **dict.fromkeys(["subagent_timeout_seconds", "turn_timeout_seconds", "max_timeout_seconds"], NEVER),
    **dict.fromkeys(["send_timeout_seconds", "stale_after_seconds"], NEVER),
}


@dataclass(frozen=True)
class Bounds:
    name: str
    allows: dict[str, float]  # the kinds of move that share an allowance, and that allowance
    settings: dict[str, Any] = field(default_factory=dict)
    slow_chat: bool = False

    def start(self) -> Model:
        return Model(Config(**_SETTINGS | self.settings), slow_chat=self.slow_chat)

    def allowance(self) -> tuple[float, ...]:
        return (ANY, *self.allows.values())

    def pools(self) -> dict[str, int]:
        """Which allowance each kind of move draws on."""
        pools = {kind: pool for pool, kinds in enumerate((ALWAYS, *self.allows)) for kind in kinds.split()}
        assert pools.keys() <= KINDS.keys(), pools.keys() - KINDS.keys()
        return pools


QUICK = (
    Bounds("stop", {"message": 2, "spawn spawn_foreground": 2, "stop stop_turn reset": 1, "crash": 1}),
    Bounds("failures", {"message": 2, "spawn": 2, "fail": ANY, "crash lose": 1, "replay expire": 1}),
    Bounds("waits", {"message": 1, "spawn spawn_foreground": 2, "wait stop_task tool": 2, "leave break drop_call": 1}),
    Bounds(
        "yields",
        {"message": 1, "spawn spawn_silent": 2, "yield yield_for": 1, "fail": 1},
        {"max_timeout_seconds": 1, "on_completion": "notify"},
    ),
    Bounds(
        "timeouts",
        {"message": 1, "spawn spawn_foreground": 2, "fail lose cancel": 1},
        {"subagent_timeout_seconds": 2, "turn_timeout_seconds": 3},
    ),
    Bounds(
        "steering",
        {
            "message": 1,
            "steer record": 1,
            "spawn_steering": 1,
            "signal_steering send_steering sleep": 1,
            "take_steering": ANY,
            "fail crash stop": 1,
        },
        {"turn_timeout_seconds": 1},
    ),
    Bounds(
        "outbox",
        {
            "message": 1,
            "spawn_foreground": 1,
            "say ask": 1,
            "send_fails undeliverable": 1,
            "replay expire": 1,
            "stop stop_turn long_outage shutdown": 1,
        },
        slow_chat=True,
    ),
    Bounds(
        "unseen-steering",
        {"message": 1, "steer": 2, "spawn_steering": 1, "begin_to_take": 1, "fail stop stop_turn shutdown": 1},
    ),
    Bounds("nested-turns", {"message": 1, "message_in_b": 1, "nest": 2, "spawn_foreground drop_call stop": 1}),
    Bounds("nested-children", {"message": 1, "spawn": 2, "nest": 1, "wait": 2}),
    Bounds("lost-yields", {"message": 1, "spawn": 2, "yield_for": 1, "crash": 1}, {"on_completion": "record"}),
    Bounds("people", {"message": 1, "message_elsewhere message_from_bob": 1, "spawn": 2, "wait stop": 1}),
    Bounds("two-chats", {"message": 1, "message_in_b": 1, "spawn send": 2, "stop": 1}, {"max_depth": 1}),
    Bounds(
        "shared-chat", {"message": 1, "message_from_bob": 1, "spawn": 2, "yield_for": 1}, {"max_timeout_seconds": 1}
    ),
    Bounds("questions", {"message": 1, "spawn": 2, "ask": 1, "undeliverable": 1, "replay": 1}, {"max_depth": 1}, True),
    Bounds("lanes", {"message": 1, "message_in_b": 1, "spawn": 4}, {"max_depth": 1}),
    Bounds("stop-again", {"message": 2, "spawn": 1, "stop stop_turn reset shutdown": 2}),
    Bounds("busy-user", {"message": 1, "message_from_bob": 5, "spawn": 1}, {"max_queued_messages": 1}),
    Bounds(
        "limits",
        {"message job": 1, "spawn signal": 3, "spend retry": 1},
        {"max_tasks_per_origin": 2, "max_wakes_per_origin": 1, "max_tokens_per_origin": 1, "max_inbox_events": 2},
    ),
)

_SHORT_WAITS = {"max_timeout_seconds": 1}
LARGE = (  # the slowest first, so that all cores finish at about the same time
    Bounds(
        "stops-and-crashes",
        {"message": 2, "spawn spawn_foreground": 4, "signal yield": 1, "stop stop_turn reset": 1, "crash": 1},
    ),
    Bounds("mail", {"message": 1, "message_in_b": 1, "spawn": 5, "signal send": 2}, {"max_depth": 1}),
    Bounds("many-yields", {"message": 1, "message_from_bob": 1, "spawn": 3, "yield yield_for": 2}, _SHORT_WAITS),
    Bounds(
        "many-people",
        {"message": 1, "message_elsewhere": 1, "message_from_bob": 1, "spawn": 4, "wait yield": 1, "stop": 1},
        {"max_depth": 1},
    ),
    Bounds(
        "threads",
        {"message message_elsewhere message_from_bob": 3, "spawn spawn_silent": 3, "signal": 1},
        {"max_depth": 1},
    ),
    Bounds(
        "mixed-children",
        {
            "message": 1,
            "message_from_bob": 1,
            "spawn spawn_silent spawn_steering spawn_foreground": 3,
            "signal yield": 1,
        },
    ),
    Bounds("lost-leases", {"message": 2, "spawn": 3, "signal wait": 1, "fail lose": 2, "crash replay shutdown": 1}),
    Bounds(
        "groups",
        {"message": 2, "spawn_group": 1, "spawn_silent": 1, "wait yield_for stop_task": 1, "fail stop_turn crash": 1},
        _SHORT_WAITS,
    ),
    Bounds("deep-tree", {"message": 1, "spawn spawn_foreground": 5, "stop stop_turn crash fail": 1}, {"max_depth": 3}),
    Bounds(
        "two-trees",
        {"message": 1, "message_in_b": 1, "spawn spawn_foreground": 3, "wait yield signal": 1, "stop crash fail": 1},
    ),
    Bounds(
        "deadlines",
        {"message job": 1, "spawn spawn_foreground": 3, "wait yield": 1, "stop crash": 1},
        _SHORT_WAITS | {"subagent_timeout_seconds": 2},
    ),
    Bounds(
        "much-steering",
        {
            "message": 1,
            "steer": 1,
            "spawn_steering": 2,
            "signal_steering send_steering sleep": 2,
            "take_steering": ANY,
            "fail stop_turn crash": 1,
        },
    ),
    Bounds(
        "slow-chat",
        {
            "message job": 2,
            "spawn spawn_foreground": 1,
            "say ask": 1,
            "send_fails undeliverable": 1,
            "stop stop_turn reset shutdown crash": 1,
        },
        slow_chat=True,
    ),
    Bounds(
        "open-calls",
        {
            "message": 1,
            "message_in_b": 1,
            "spawn spawn_foreground": 2,
            "wait stop_task tool ask": 2,
            "leave break drop_call lose stop_turn": 1,
        },
    ),
    Bounds(
        "operator",
        {"message": 1, "job": 1, "spawn": 2, "yield": 1, "cancel retry": 1, "stop reset long_outage": 1},
        {"on_completion": "record"},
    ),
)
FULL = (*LARGE, *QUICK)


def named(names: list[str]) -> list[Bounds]:
    known = {bounds.name: bounds for bounds in FULL}
    if unknown := [name for name in names if name not in known]:
        raise InvalidArgument(f"--world: {unknown[0]!r} should be one of {', '.join(known)}")
    return [known[name] for name in names]
