"""Every frame between the orchestrator and the node under test, which a case may lose or repeat."""

import time
from collections.abc import Callable
from typing import IO

from errandry.cli.render import clean
from errandry.executors.remote import codec
from errandry.executors.remote.executor import RemoteNodeRunExecutor
from errandry_conformance.expectations import shown

MAX_MESSAGE_BYTES = 32 * 2**20


class Wiretap:
    executor: RemoteNodeRunExecutor

    def __init__(self, transcript: IO[str] | None) -> None:
        self.first_method: str | None = None
        self.heartbeats = 0
        self.faults = 0
        self.last_fault = ""
        self.copies: Callable[[str, bytes], int] = lambda sender, frame: 1
        """How many times to pass a frame on."""
        self._transcript, self._began = transcript, time.monotonic()

    def __call__(self, sender: str, frame: bytes, forward: Callable[[bytes], None]) -> None:
        if sender == "node":
            self._inspect(frame)
        copies = self.copies(sender, frame)
        if self._transcript:
            fate = {0: " (lost)", 1: ""}.get(copies, " (repeated)")
            text = clean(frame.decode(errors="replace")).replace("\n", " ")
            print(f"{time.monotonic() - self._began:8.3f} {sender}{fate}: {text}", file=self._transcript)
        for _ in range(copies):
            forward(frame)

    def _inspect(self, frame: bytes) -> None:
        try:
            method = codec.from_node(frame, MAX_MESSAGE_BYTES).method
        except codec.WireError as error:
            self.faults += 1
            self.last_fault = (
                f"the node sent {shown(frame[:10_000].decode(errors='replace'))}, which was refused: {error}"
            )
        else:
            self.first_method = self.first_method or method
            self.heartbeats += method == "heartbeat"
