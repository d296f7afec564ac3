"""Messages to the chat: in order for each route, with one send in flight."""

from typing import Any

from errandry.core import history
from errandry.core.effects import AbortSend, Send
from errandry.core.records import Chat, Message, Run, Task, Work
from errandry.core.values import Row, StoredItem
from errandry.core.world import World
from errandry_spec.models import MessageKind
from errandry_statemachines.states import DEAD_LETTER, LEASED, PENDING

MAX_SEND_BACKOFF = 60  # so that replies follow soon after the chat service is back

NOTICES = {
    "turn_failed": "Sorry, something went wrong and your message wasn't answered. Please try again.",
    "turn_timed_out": "Sorry, answering your message took too long. Please try again.",
    "turn_lost": "Sorry, the work on your message was interrupted. Please send it again.",
    "job_failed": "A job didn't finish.",
    "task_ended": "A background task has ended. Write to hear about it.",
    "dead_letter": "A background task has news that couldn't be passed on.",
    "origin_limit": "The work on your request reached its limit, and won't go further. Write to continue.",
}


def _enqueue(world: World, about: Work, kind: MessageKind, item: StoredItem, **fields: Any) -> Message:
    chat = about.session.chat
    message = world.create(
        Message,
        chat.session,
        about.origin,
        about.address,
        kind=kind,
        item=item,
        run_id=about.id if isinstance(about, Run) else None,
        task_id=about.id if isinstance(about, Task) else about.journal_links()[2],
        stale_at=world.now + world.config.stale_after_seconds,
        place=world.seq,
        **fields,
    )
    chat.outbox.setdefault(message.address.route, {})[message.id] = message
    return message


def send(world: World, about: Work, kind: MessageKind, row: Row, data: Any) -> Message:
    """Send a row's text with `data`. The row's own data may be a provider's payload, which stays behind."""
    where = {"row_seq": row.seq, "session_id": row.session_id, "generation": row.generation}
    return _enqueue(world, about, kind, row.item, data=data, **where)


def notify(world: World, about: Work, code: str, **data: str | None) -> None:
    """Send a notice. Its text is fixed, so nothing internal can reach the chat."""
    item = history.new_item(world, "system_event", NOTICES[code], "engine")
    _enqueue(world, about, "notice", item, code=code, data=data or None)


def look(world: World, chat: Chat) -> None:
    for line in list(chat.outbox.values()):
        message = next(iter(line.values()))
        if message.state == LEASED:
            if world.has_come(chat.session, message.deadline):
                abort(world, message, "unconfirmed" if message.withdrawn else "send_timeout")
        elif world.has_come(chat.session, message.stale_at):
            world.fire(message, "expire", "stale")
            _leave(world, message, delivered=False)
        elif world.sending and world.has_come(chat.session, message.due_at):
            message.lease = f"{message.id}/{world.seq}"
            message.deadline = world.now + world.config.send_timeout_seconds
            world.fire(message, "lease")
            world.emit(Send(message, message.lease))


def _in_flight(world: World, message_id: str, token: str) -> Message | None:
    message = world.in_memory(Message, message_id)
    return message if message and message.state == LEASED and message.lease == token else None


def sent(world: World, message_id: str, token: str) -> None:
    if message := _in_flight(world, message_id, token):
        world.fire(message, "consume", "delivered", token=token)
        _leave(world, message, delivered=True)


def not_sent(world: World, message_id: str, token: str, reason: str, retry_after: float | None = None) -> None:
    message = _in_flight(world, message_id, token)
    if message is None:
        return
    if message.withdrawn:
        _discard(world, message, "unconfirmed" if reason == "unconfirmed" else "withdrawn")
    elif reason in ("shutdown", "restart"):
        world.fire(message, "release", reason, token=token)
    else:
        message.attempts += 1
        backoff = min(world.config.backoff(message.attempts), MAX_SEND_BACKOFF)
        delay = retry_after if retry_after and retry_after > 0 else backoff
        message.due_at = min(world.now + delay, message.stale_at)
        world.fire(message, "fail", reason, token=token, last_attempt=reason == "undeliverable")
        if message.state == DEAD_LETTER:
            _leave(world, message, delivered=False)


def abort(world: World, message: Message, reason: str) -> None:
    """Give up on the send in flight."""
    assert message.lease is not None
    world.emit(AbortSend(message.lease))
    not_sent(world, message.id, message.lease, reason)


def unsent(chat: Chat) -> list[Message]:
    return [message for line in chat.outbox.values() for message in line.values()]


def withdraw(world: World, message: Message) -> None:
    """A send in flight can't be called back: it gets the grace period, and no retry."""
    if message.state == PENDING:
        _discard(world, message, "withdrawn")
    elif message.state == LEASED:
        message.withdrawn = True
        message.deadline = min(message.deadline, world.now + world.config.cancel_grace_seconds)
        world.save(message)


def requeue(world: World, message: Message) -> None:
    """Give a dead letter a new life at the end of its line."""
    message.stale_at = world.now + world.config.stale_after_seconds
    message.place = world.seq
    message.session.chat.outbox.setdefault(message.address.route, {})[message.id] = message
    history.amend(world, message, undelivered=False)


def _discard(world: World, message: Message, reason: str) -> None:
    world.fire(message, "discard", reason)
    _leave(world, message, delivered=False)


def _leave(world: World, message: Message, *, delivered: bool) -> None:
    outbox, route = message.session.chat.outbox, message.address.route
    del outbox[route][message.id]
    if not outbox[route]:
        del outbox[route]
    if message.state == DEAD_LETTER and message.id in world.questions:
        # Its asker is told and moves on, so there is nothing to replay.
        world.fire(message, "discard", "withdrawn")
        asker, wait = world.questions.pop(message.id)
        wait.over, wait.result = True, "undeliverable"
        world.touch(asker.session)
    if not delivered:
        history.amend(world, message, undelivered=True)
