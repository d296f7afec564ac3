"""Frames over a WebSocket or a pair of pipes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import ClientWebSocketResponse, web

_BACKLOG_BYTES = 16 * 2**20
_FLUSH_SECONDS = 1


class Channel:
    """Sending never blocks or fails: a frame that can't be written is lost, and the channel closes."""

    def __init__(self, frames: AsyncIterator[bytes], write: Callable[[list[bytes]], Awaitable[None]]) -> None:
        self._frames = frames
        self._write = write
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0
        self._wanted = asyncio.Event()
        self._written = asyncio.Event()
        self._closed = asyncio.Event()

    def send(self, frame: bytes) -> None:
        self._unsent.append(frame)
        self._unsent_bytes += len(frame)
        self._wanted.set()

    def close(self) -> None:
        self._closed.set()

    async def carry(self, receive: Callable[[bytes], object], *, throttle: bool = False) -> None:
        """Return when either end closes. With `throttle`, a peer that doesn't read isn't read from."""
        reader = asyncio.create_task(self._read_all(receive, throttle))
        writer = asyncio.create_task(self._write_all())
        try:
            await self._closed.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):  # a last frame may say why
                    while self._unsent_bytes and not writer.done():
                        await self._next_write()
        finally:
            self.close()
            reader.cancel()
            writer.cancel()
            await asyncio.wait([reader, writer])
        if not reader.cancelled():
            reader.result()

    async def _read_all(self, receive: Callable[[bytes], object], throttle: bool) -> None:
        try:
            count = 0
            async for frame in self._frames:
                if self._closed.is_set():
                    return
                receive(frame)
                while throttle and self._unsent_bytes > _BACKLOG_BYTES:
                    await self._next_write()
                if (count := count + 1) % 64 == 0:
                    await asyncio.sleep(0)  # a flood mustn't starve the event loop
        except OSError:
            pass
        finally:
            self.close()

    async def _write_all(self) -> None:
        try:
            while await self._wanted.wait():
                self._wanted.clear()
                batch, self._unsent = self._unsent, []
                await self._write(batch)
                self._unsent_bytes -= sum(map(len, batch))
                self._written.set()
        except OSError:
            self._written.set()
            await asyncio.sleep(_FLUSH_SECONDS)  # what the peer said before it went is still to be read
            self.close()

    async def _next_write(self) -> None:
        self._written.clear()
        await self._written.wait()


def over_websocket(socket: "web.WebSocketResponse | ClientWebSocketResponse") -> Channel:
    from aiohttp import WSMsgType  # late, since a node on stdio has no other use for aiohttp

    async def frames() -> AsyncIterator[bytes]:
        async for message in socket:
            if message.type is WSMsgType.ERROR:
                return
            yield message.data.encode() if message.type is WSMsgType.TEXT else bytes(message.data)

    async def write(batch: list[bytes]) -> None:
        for frame in batch:
            await socket.send_frame(frame, WSMsgType.TEXT)

    return Channel(frames(), write)


def over_pipes(reader: asyncio.StreamReader, write: Callable[[bytes], Awaitable[object]], max_bytes: float) -> Channel:
    """One frame to a line. Of a line longer than `max_bytes`, only enough to show that is kept."""

    async def frames() -> AsyncIterator[bytes]:
        line = bytearray()
        while chunk := await reader.read(2**16):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line += end
                if len(line) > max_bytes or line.strip():
                    yield bytes(line)
                line.clear()
            if len(line) <= max_bytes:
                line += rest

    async def write_lines(batch: list[bytes]) -> None:
        await write(b"\n".join([*batch, b""]))

    return Channel(frames(), write_lines)
