"""A node's connection over WebSocket, through a proxy if the environment names one."""

import asyncio
import random
import re
from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address, ip_network
from ssl import SSLCertVerificationError, SSLContext, create_default_context
from typing import NamedTuple, NoReturn
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import getproxies_environment

import aiohttp
from aiohttp.client_proto import ResponseHandler

from errandry.errors import InvalidArgument
from errandry.executors.remote.channel import over_websocket
from errandry.executors.remote.codec import LinkError
from errandry.executors.remote.listener import require_token
from errandry.executors.remote.node import Node
from errandry.runtime.background import log

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 2.0
_CLOSE_SECONDS = 0.1
_PROXY_SCHEMES = {"ws": ("ws", "http"), "wss": ("wss", "https")}  # as in WS_PROXY; the first that is set wins
_THIS_MACHINE = "localhost,127.0.0.0/8,0.0.0.0,::1,::,::ffff:127.0.0.0/104"


async def dial(node: Node, url: str, *, token: str | None = None, ssl: SSLContext | None = None) -> NoReturn:
    """Serve the engine at `url` until cancelled, and dial again whenever the connection drops.

    Raises `LinkError` where another try can't help: a wrong token, certificate or version.
    """
    if not url.startswith(("ws://", "wss://")):
        raise InvalidArgument(f"the engine's URL should begin with ws:// or wss://, not {url!r}")
    if ssl and not url.startswith("wss://"):
        raise InvalidArgument(f"a certificate authority was given, but {url} doesn't use TLS; write wss://")
    headers = {"Authorization": f"Bearer {require_token(token)}"}
    proxy = _proxy_for(url)
    route = f"{url} through the proxy {_authority(proxy.host, proxy.port)}" if proxy else url
    pause, last_fault = _SHORTEST_PAUSE_SECONDS, None
    try:
        async with aiohttp.ClientSession(headers=headers, connector=_Tunnel(proxy, ssl) if proxy else None) as session:
            while True:
                try:
                    socket = await _connect(session, url, ssl, node.uplink.patience)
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


class _Proxy(NamedTuple):
    host: str
    port: int
    tls: bool
    login: str | None  # encoded, for the Basic scheme


def _proxy_for(url: str) -> _Proxy | None:
    try:
        engine = urlsplit(url)
        host, port = engine.hostname or "", engine.port or (443 if engine.scheme == "wss" else 80)
    except ValueError:
        raise InvalidArgument(f"{url!r} isn't a URL") from None
    settings = getproxies_environment()
    scheme = next((scheme for scheme in _PROXY_SCHEMES[engine.scheme] if scheme in settings), None)
    direct = f"{_THIS_MACHINE},{settings.get('no', '')}".lower().replace(",", " ").split()
    if scheme is None or any(_covers(entry, host.rstrip("."), port) for entry in direct):
        return None
    return _parse_proxy(f"{scheme.upper()}_PROXY", settings[scheme].strip())


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY is for this host. The standard library's test knows no networks."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = "." + entry.lstrip("*.").rstrip(".")
    return entry == "*" or any(f".{name}".endswith(domain) for name in (host, _authority(host, port)))


def _parse_proxy(variable: str, text: str) -> _Proxy:
    """No error may quote the text, since it can hold a password."""
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"http://{text}")
        # An @ past the host means that a / ? or # cut the password short, and its start was taken for the port.
        if parts.scheme in ("http", "https") and parts.hostname and text.count("@") == parts.netloc.count("@"):
            login = b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
            tls = parts.scheme == "https"
            return _Proxy(parts.hostname, parts.port or (443 if tls else 80), tls, login if parts.username else None)
    raise InvalidArgument(
        f"{variable}: should be http[s]://[USER:PASSWORD@]HOST:PORT, with the password percent-encoded; "
        "to use no proxy, list the engine in NO_PROXY"
    )


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _Tunnel(aiohttp.BaseConnector):
    """Connects with CONNECT. aiohttp would do so only for wss://, and proxies drop the upgrade of a plain request."""

    def __init__(self, proxy: _Proxy, ssl: SSLContext | None) -> None:
        super().__init__()
        self._proxy = proxy
        self._proxy_tls = create_default_context() if proxy.tls else None
        self._engine_tls = ssl or create_default_context()

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: object, timeout: object) -> ResponseHandler:
        loop, reader, protocol = asyncio.get_running_loop(), asyncio.StreamReader(), self._factory()
        host = req.url.raw_host or ""
        transport, _ = await loop.create_connection(
            lambda: asyncio.StreamReaderProtocol(reader), self._proxy.host, self._proxy.port, ssl=self._proxy_tls
        )
        try:
            await self._ask(transport, reader, _authority(host, req.url.port or 80))
            transport.set_protocol(protocol)
            secured = None
            if req.is_ssl():
                secured = await loop.start_tls(transport, protocol, self._engine_tls, server_hostname=host.rstrip("."))
            protocol.connection_made(secured or transport)
        except BaseException as error:
            transport.abort()
            if isinstance(error, SSLCertVerificationError):
                raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None
            raise
        return protocol

    async def _ask(self, transport: asyncio.Transport, reader: asyncio.StreamReader, engine: str) -> None:
        login = f"Proxy-Authorization: Basic {self._proxy.login}\r\n" if self._proxy.login else ""
        transport.write(f"CONNECT {engine} HTTP/1.1\r\nHost: {engine}\r\n{login}\r\n".encode())
        status = None
        with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            status = re.match(rb"HTTP/1\.\d (\d{3}[ -~]{0,80})", await reader.readuntil(b"\r\n\r\n"))
        if not (status and status[1].startswith(b"2")):
            raise ConnectionError(f"the proxy gave {status[1].decode() if status else 'no HTTP answer'}")
