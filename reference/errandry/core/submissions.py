"""What the host submits: user messages and jobs."""

from typing import Any, Literal, NamedTuple

from errandry.core import history, origins, spawning
from errandry.core.chats import open_chat
from errandry.core.records import Chat, Key, Run
from errandry.core.values import Address
from errandry.core.world import World
from errandry.errors import QueueFull
from errandry_spec.models import AgentRunKind


class Submission(NamedTuple):
    chat_id: str
    text: str
    kind: AgentRunKind = AgentRunKind.MAIN
    address: Address = Address()
    data: Any = None
    mode: Literal["queue", "steer", "record"] = "queue"
    key: str | None = None
    hosted: bool = False


def submit(world: World, submission: Submission) -> Run:
    key_id = submission.key and origins.key_id("submit", submission.chat_id, submission.key)
    if key_id:
        world.require(("chats", submission.chat_id), ("keys", key_id))
        if (key := world.find(Key, key_id)) and (earlier := world.find(Run, key.made)):
            return earlier
    chat = open_chat(world, submission.chat_id)
    if submission.kind == AgentRunKind.MAIN:
        run = _user_message(world, chat, submission)
    else:
        address = Address(submission.address.route or chat.route, submission.address.principal)
        run = spawning.accept_job(world, chat.session, submission.kind, submission.text, address, submission.data)
    if key_id:
        origins.use_key(world, key_id, run.id)
    return run


def _user_message(world: World, chat: Chat, submission: Submission) -> Run:
    limit, address = world.config.max_queued_messages, submission.address
    if submission.mode != "record" and len(chat.session.queue) >= limit:
        raise QueueFull(f"{chat.id} already has {limit} messages waiting")
    item = history.new_item(world, "user_message", submission.text, "user", principal=address.who, data=submission.data)
    run = world.create(
        Run,
        chat.session,
        origins.new_origin(world),
        address,
        kind=AgentRunKind.MAIN,
        trigger="user",
        steer=submission.mode == "steer",
        hosted=submission.hosted,
    )
    if submission.mode == "record":
        history.append_to(world, run, item)
        world.fire(run, "record", "recorded")
    else:
        run.input = item
        chat.session.queue[run.id] = run
    if address.route not in (None, chat.route):
        chat.route = address.route
        world.save(chat)
    return run
