"""A node's connection over WebSocket."""

import asyncio
import random
from contextlib import suppress
from ssl import SSLContext
from typing import Any, NoReturn

import aiohttp

from errandry.errors import InvalidArgument
from errandry.executors.remote.channel import over_websocket
from errandry.executors.remote.codec import LinkError
from errandry.executors.remote.listener import require_token
from errandry.executors.remote.node import Node
from errandry.executors.remote.proxies import proxy_for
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
    # Not the session's headers, which aiohttp would show to a proxy too.
    options: dict[str, Any] = {"headers": {"Authorization": f"Bearer {require_token(token)}"}, "ssl": ssl or True}
    route = url
    if proxy := proxy_for(url):
        route, options["proxy"] = f"{url} through the proxy {proxy.url}", proxy.url
        options.setdefault("proxy_headers" if url.startswith("wss://") else "headers", {}).update(proxy.login)
    pause, last_fault = _SHORTEST_PAUSE_SECONDS, None
    try:
        async with aiohttp.ClientSession() as session:
            while True:
                try:
                    socket = await _connect(session, url, options, node.uplink.patience)
                except (aiohttp.ClientError, OSError) as error:
                    if (fault := str(error) or "no answer") != last_fault:
                        log.warning("can't reach the engine at %s, and will keep trying: %s", route, fault)
                    pause, last_fault = min(2 * pause, _LONGEST_PAUSE_SECONDS, node.uplink.patience / 2), fault
                else:
                    log.info("connected to %s", route)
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
    session: aiohttp.ClientSession, url: str, options: dict[str, Any], seconds: float
) -> aiohttp.ClientWebSocketResponse:
    try:
        async with asyncio.timeout(seconds):
            # As http:// or https://, since a proxy knows no other scheme.
            socket: aiohttp.ClientWebSocketResponse = await session.ws_connect(
                f"http{url[2:]}", max_msg_size=0, **options
            )
            return socket
    except aiohttp.InvalidURL:
        raise InvalidArgument(f"{url!r} isn't a URL") from None
    except aiohttp.ClientConnectorCertificateError as error:
        raise LinkError(f"the certificate of {url} isn't trusted: {error.certificate_error}") from None
    except aiohttp.WSServerHandshakeError as error:
        if error.status == 401:
            raise LinkError(f"the engine at {url} refused the token") from None
        raise
