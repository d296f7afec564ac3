"""Permits, handed out round-robin by root session."""

from collections import OrderedDict

from errandry.core.records import Session


class Lane:
    def __init__(self, permits: int) -> None:
        self.free = permits
        self.queue: OrderedDict[str, OrderedDict[Session, None]] = OrderedDict()

    def join(self, session: Session) -> None:
        """Joining twice keeps the first place."""
        line = self.queue.get(session.chat.id)
        if line is None:
            line = self.queue[session.chat.id] = OrderedDict()
        line[session] = None

    def leave(self, session: Session) -> None:
        line = self.queue.get(session.chat.id)
        if line is not None:
            line.pop(session, None)
            if not line:
                del self.queue[session.chat.id]

    def admit(self) -> Session:
        """Take a permit for the session that is next, and send its chat to the back."""
        chat_id, line = self.queue.popitem(last=False)
        session, _ = line.popitem(last=False)
        if line:
            self.queue[chat_id] = line
        self.free -= 1
        return session
