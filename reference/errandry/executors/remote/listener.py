"""Where nodes dial in."""

import hmac
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from ssl import SSLContext
from urllib.parse import urlsplit

from aiohttp import web

from errandry.errors import InvalidArgument
from errandry.executors.remote.channel import Channel, over_websocket
from errandry.executors.remote.codec import LinkError
from errandry.executors.remote.connection import Connection

TOKEN_VARIABLE = "ERRANDRY_NODE_TOKEN"
_SHORTEST_TOKEN = 16


def require_token(token: str | None) -> str:
    """The given token, or else the environment's."""
    token = (os.environ.get(TOKEN_VARIABLE, "") if token is None else token).strip()
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise InvalidArgument(
            f"token: the engine and its nodes need a shared secret of {_SHORTEST_TOKEN} or more ASCII characters; "
            f"set {TOKEN_VARIABLE}"
        )
    return token


def parse_address(address: str | int) -> tuple[str, int]:
    """`HOST:PORT`, or a port on loopback."""
    text = str(address).strip()
    try:
        parts = urlsplit(f"//{text}" if ":" in text else f"//:{text}")
        if parts.port is not None and not parts.path:
            return parts.hostname or "127.0.0.1", parts.port
    except ValueError:
        pass
    raise InvalidArgument(f"listen: should be PORT or HOST:PORT, not {address!r}")


@asynccontextmanager
async def listening(
    address: tuple[str, int],
    token: str,
    ssl: SSLContext | None,
    max_bytes: int,
    accept: Callable[[Channel], Connection],
) -> AsyncIterator[str]:
    """Gives the URL that nodes connect to."""
    connections: set[Connection] = set()

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if not hmac.compare_digest(given.encode(errors="replace"), token.encode()) or scheme.lower() != "bearer":
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        # Twice the limit, so that a message somewhat over it gets an error and not a closed connection.
        socket = web.WebSocketResponse(max_msg_size=2 * max_bytes, compress=False, timeout=1)
        await socket.prepare(request)
        connection = accept(over_websocket(socket))
        connections.add(connection)
        try:
            await connection.serve()
        finally:
            connections.discard(connection)
            if request.transport and request.transport.get_write_buffer_size():
                request.transport.abort()  # the node isn't reading, so a polite close would never end
        return socket

    host, port = address
    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=ssl).start()
        except OSError as error:
            raise LinkError(f"can't listen for nodes on {host}:{port}: {error.strerror}") from error
        yield f"{'wss' if ssl else 'ws'}://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        for site in runner.sites:
            await site.stop()
        for connection in connections:
            connection.close()
        await runner.cleanup()
