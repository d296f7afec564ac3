"""When each session must next be looked at."""

import heapq

from errandry.core.records import Session


class Alarms:
    def __init__(self) -> None:
        self._armed: dict[str, tuple[float, Session]] = {}
        self._heap: list[tuple[float, str]] = []  # may hold entries that were since replaced

    def update(self, session: Session) -> None:
        """Follow `session.alarm`."""
        if session.alarm is None:
            self._armed.pop(session.id, None)
        else:
            self._armed[session.id] = session.alarm, session
            heapq.heappush(self._heap, (session.alarm, session.id))
            if len(self._heap) > 2 * len(self._armed) + 64:
                self._heap = sorted((at, id) for id, (at, _) in self._armed.items())

    def earliest(self) -> float | None:
        while self._heap:
            at, session_id = self._heap[0]
            if session_id in self._armed and self._armed[session_id][0] == at:
                return at
            heapq.heappop(self._heap)
        return None

    def pop_due(self, now: float) -> Session | None:
        at = self.earliest()
        if at is None or at > now:
            return None
        _, session = self._armed.pop(self._heap[0][1])
        session.alarm = None
        return session
