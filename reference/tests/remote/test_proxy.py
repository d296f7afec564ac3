"""Nodes behind a proxy. Only the proxy, which is on loopback, knows where `engine.test` is."""

import asyncio
import logging
import os
import socket
import ssl
import traceback
from base64 import b64encode

import pytest
import trustme
from remote.harness import AGENT, TOKEN, Network, cancelled, until

from errandry import InvalidArgument
from errandry.executors.remote.codec import LinkError
from errandry.executors.remote.dialing import dial
from errandry.executors.remote.node import Node
from errandry.executors.remote.proxies import proxy_for

LOGIN = b64encode(b"ann:s3cret/@").decode()


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Neither this machine's proxy nor its name server is ever asked."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    look_up = socket.getaddrinfo

    def look_up_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_loopback)


class Proxy(Network):
    """Takes every request to the engine, through a tunnel or as it is."""

    def __init__(self, port):
        super().__init__(port)
        self.requests = []
        self.refusal = None

    async def serve(self, reader, writer):
        self.requests.append(request := (await reader.readuntil(b"\r\n\r\n")).decode())
        if self.refusal is not None:
            writer.write(self.refusal)
            writer.close()
            return
        if request.startswith("CONNECT "):
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            reader.feed_data(f"GET / {request.split(' ', 2)[2]}".encode())
        await self.relay(reader, writer)


async def behind_proxy(site, proxy_ssl=None, **options):
    await site.listen(**options)
    proxy = Proxy(int(site.executor.url.rpartition(":")[2]))
    server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0, ssl=proxy_ssl)
    site.stack.callback(server.close)
    site.stack.callback(proxy.cut)
    proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    return proxy


def certificates(name):
    authority = trustme.CA()
    server, client = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.create_default_context()
    authority.issue_cert(name).configure_cert(server)
    authority.configure_trust(client)
    return server, client


@pytest.mark.parametrize(("scheme", "variable"), [("ws", "HTTP_PROXY"), ("wss", "HTTPS_PROXY")])
async def test_a_run_crosses_the_proxy_and_outlasts_a_cut(site, monkeypatch, caplog, scheme, variable):
    caplog.set_level(logging.DEBUG)
    server, client = certificates("engine.test") if scheme == "wss" else (None, None)
    proxy = await behind_proxy(site, ssl=server)
    monkeypatch.setenv(variable, f"http://ann:s3cret%2F%40@{proxy.address}")
    (site.folder / "netrc").write_text("default login bob password other")  # it must not displace the token
    monkeypatch.setenv("NETRC", str(site.folder / "netrc"))
    node = await site.node(url=f"{scheme}://engine.test:7843", ssl=client)
    await site.submit()
    run = await node.next()
    proxy.cut()
    run.outcome.set_result("x" * 500_000)
    assert await site.said() == ["x" * 500_000]
    assert len(proxy.requests) == 2
    for request in proxy.requests:
        assert request.startswith("CONNECT engine.test:7843 " if scheme == "wss" else "GET http://engine.test:7843")
        assert scheme == "ws" or TOKEN not in request
        assert f"Proxy-Authorization: Basic {LOGIN}\r\n" in request
    assert f"through the proxy http://{proxy.address}" in caplog.text
    assert "s3cret" not in caplog.text and LOGIN not in caplog.text


async def test_a_proxy_that_itself_speaks_tls(site, monkeypatch):
    authority, proxy_ssl = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(proxy_ssl)
    authority.cert_pem.write_to_path(site.folder / "system.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(site.folder / "system.pem"))
    server, client = certificates("engine.test")
    proxy = await behind_proxy(site, proxy_ssl, ssl=server)
    monkeypatch.setenv("wss_proxy", f"https://{proxy.address}")
    node = await site.node(url="wss://engine.test", ssl=client)
    await site.submit()
    (await node.next()).outcome.set_result("through")
    assert await site.said() == ["through"]


async def test_a_silent_proxy_does_not_hold_up_a_stop(site, monkeypatch):
    callers = asyncio.Queue()
    server = await asyncio.start_server(lambda *caller: callers.put_nowait(caller), "127.0.0.1", 0)
    site.stack.callback(server.close)
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
    dialing = asyncio.create_task(dial(Node(print), "ws://engine.test", token=TOKEN))
    reader, writer = await callers.get()
    await reader.readuntil(b"\r\n\r\n")
    async with asyncio.timeout(10):
        await cancelled(dialing)
        assert await reader.read() == b""
    writer.close()


async def test_the_command_uses_the_proxy(site):
    proxy = await behind_proxy(site)
    site.env["http_proxy"] = proxy.address
    await site.process("node", AGENT, "--connect", "ws://engine.test")
    await asyncio.wait_for(site.executor.wait_for_nodes(), 30)
    assert proxy.requests[0].startswith("GET http://engine.test") and "Proxy-Authorization" not in proxy.requests[0]


async def test_loopback_gets_no_proxy(site, monkeypatch):
    proxy = await behind_proxy(site)
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    await site.node()
    assert proxy.requests == []


async def test_a_wrong_certificate_or_token_still_ends_the_node(site, monkeypatch):
    server, client = certificates("engine.test")
    monkeypatch.setenv("WSS_PROXY", (await behind_proxy(site, ssl=server)).address)
    for url, authority in (("wss://engine.test", None), ("wss://other.test", client)):
        with pytest.raises(LinkError, match="isn't trusted"):
            await dial(Node(print), url, token=TOKEN, ssl=authority)
    with pytest.raises(LinkError, match="refused the token"):
        await dial(Node(print), "wss://engine.test", token=TOKEN + "x", ssl=client)


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n", "407"),
        (b"HTTP/1.1 401 Unauthorized\r\n\r\n", "401"),  # which isn't the engine's word on the token
        (b"", "will keep trying"),
    ],
)
async def test_a_refusal_is_logged_without_the_password_and_tried_again(site, monkeypatch, caplog, refusal, cause):
    server, client = certificates("engine.test")
    proxy = await behind_proxy(site, ssl=server)
    proxy.refusal = refusal
    monkeypatch.setenv("WSS_PROXY", f"ann:s3cret%2F%40@{proxy.address}")
    dialing = asyncio.create_task(dial(Node(print), "wss://engine.test", token=TOKEN, ssl=client))
    site.stack.push_async_callback(cancelled, dialing)
    await until(lambda: cause in caplog.text)
    proxy.refusal = None
    await site.executor.wait_for_nodes()
    assert "s3cret" not in caplog.text and LOGIN not in caplog.text


@pytest.mark.parametrize(
    "setting",
    [
        "socks5://ann:s3cret@proxy.test:1080",
        "http://ann:s3cret",
        "http://ann:s3cret#1@proxy.test",
        "http://ann:12/s3cret@proxy.test",
        "http://ann:[s3cret]@",
    ],
)
async def test_a_bad_setting_is_named_but_not_quoted(monkeypatch, setting):
    monkeypatch.setenv("HTTPS_PROXY", setting)
    with pytest.raises(InvalidArgument, match="HTTPS_PROXY: should be http") as raised:
        await dial(Node(print), "wss://engine.test", token=TOKEN)
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("variables", "for_ws", "for_wss"),
    [
        ("", None, None),
        ("HTTP_PROXY", "http_proxy", None),
        ("https_proxy", None, "https_proxy"),
        ("HTTP_PROXY HTTPS_PROXY WS_PROXY WSS_PROXY", "ws_proxy", "wss_proxy"),
    ],
)
def test_which_variable_applies(monkeypatch, variables, for_ws, for_wss):
    for name in variables.split():
        monkeypatch.setenv(name, name)
    chosen = [proxy_for(f"{scheme}://engine.test") for scheme in ("ws", "wss")]
    assert [proxy and proxy.url.removeprefix("http://").lower() for proxy in chosen] == [for_ws, for_wss]


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost LOCALHOST. a.localhost 127.0.0.2 [::1] 0.0.0.0 [::ffff:127.0.0.1]", "localhost.test"),
        ("other.test, Engine.test,", "engine.test a.engine.test:81", "myengine.test engine.test.test"),
        (".a.test *.b.test", "x.a.test x.b.test", "c.test"),
        ("engine.test:80,[2001:db8::1]:81", "engine.test [2001:db8::1]:81", "engine.test:81 [2001:db8::1]"),
        ("192.0.2.0/25,2001:db8::/32", "192.0.2.7 [2001:db8::1]", "192.0.2.200 engine.test"),
        ("*", "engine.test 192.0.2.7", ""),
    ],
)
def test_which_hosts_are_reached_directly(monkeypatch, no_proxy, direct, proxied):
    """Only the choice is made; nothing is dialled."""
    monkeypatch.setenv("HTTP_PROXY", "proxy.test")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert [host for host in f"{direct} {proxied}".split() if proxy_for(f"ws://{host}")] == proxied.split()
