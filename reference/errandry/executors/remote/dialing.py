"""A node's connection over WebSocket."""

import asyncio
import random
from contextlib import suppress
from ssl import SSLContext
from typing import NoReturn

import aiohttp

from errandry.errors import InvalidArgument
from errandry.executors.remote.channel import over_websocket
from errandry.executors.remote.codec import LinkError
from errandry.executors.remote.listener import require_token
from errandry.executors.remote.node import Node
from errandry.runtime.background import log

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 2.0
_CLOSE_SECONDS = 0.1


async def dial(node: Node, url: str, *, token: str | None = None, ssl: SSLContext | None = None) -> NoReturn:
    """Serve the engine at `url` until cancelled, and dial again whenever the connection drops.

    Raises `LinkError` where another try can't help: a wrong token, certificate or version.
    """
    if not url.startswith(("ws://", "wss://")):
        raise InvalidArgument(f"the engine's URL should begin with ws:// or wss://, not {url!r}")
    if ssl and not url.startswith("wss://"):
        raise InvalidArgument(f"a certificate authority was given, but {url} doesn't use TLS; write wss://")
    headers = {"Authorization": f"Bearer {require_token(token)}"}
    pause, last_fault = _SHORTEST_PAUSE_SECONDS, None
    try:
        async with aiohttp.ClientSession(headers=headers) as session:
            while True:
                try:
                    socket = await _connect(session, url, ssl, node.uplink.patience)
                except (aiohttp.ClientError, OSError) as error:
                    if (fault := str(error) or "no answer") != last_fault:
                        log.warning("can't reach the engine at %s, and will keep trying: %s", url, fault)
                    pause, last_fault = min(2 * pause, _LONGEST_PAUSE_SECONDS, node.uplink.patience / 2), fault
                else:
                    log.info("connected to %s", url)
                    pause, last_fault = _SHORTEST_PAUSE_SECONDS, None
                    try:
                        await node.uplink.serve(over_websocket(socket), redials=True)
                    finally:
                        with suppress(TimeoutError):
                            async with asyncio.timeout(_CLOSE_SECONDS):
                                await socket.close()
                    if socket.close_code == aiohttp.WSCloseCode.MESSAGE_TOO_BIG:
                        log.warning("a message was too large for the engine or a proxy, so this node's runs are lost")
                        node.uplink.give_up()  # a resend would close every later connection too
                await asyncio.sleep(pause * random.uniform(0.5, 1))
    finally:
        await node.close()


async def _connect(
    session: aiohttp.ClientSession, url: str, ssl: SSLContext | None, seconds: float
) -> aiohttp.ClientWebSocketResponse:
    try:
        async with asyncio.timeout(seconds):
            return await session.ws_connect(url, ssl=ssl or True, max_msg_size=0)
    except aiohttp.InvalidURL:
        raise InvalidArgument(f"{url!r} isn't a URL") from None
    except aiohttp.ClientConnectorCertificateError as error:
        raise LinkError(f"the certificate of {url} isn't trusted: {error.certificate_error}") from None
    except aiohttp.WSServerHandshakeError as error:
        if error.status == 401:
            raise LinkError(f"the engine at {url} refused the token") from None
        raise
