"""Which proxy the environment names for a node. aiohttp's own choice ignores HTTPS_PROXY, and proxies loopback."""

from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from errandry.errors import InvalidArgument

_SCHEMES = {"ws": ("ws", "http"), "wss": ("wss", "https")}  # as in WS_PROXY; the first that is set wins
_THIS_MACHINE = "localhost,127.0.0.0/8,0.0.0.0,::1,::,::ffff:127.0.0.0/104"


class Proxy(NamedTuple):
    url: str  # without the login, since errors quote it
    login: dict[str, str]  # as a header, if there is one


def proxy_for(url: str) -> Proxy | None:
    try:
        engine = urlsplit(url)
        host, port = (engine.hostname or "").rstrip("."), engine.port or (443 if engine.scheme == "wss" else 80)
    except ValueError:
        raise InvalidArgument(f"{url!r} isn't a URL") from None
    settings = getproxies_environment()
    scheme = next((scheme for scheme in _SCHEMES[engine.scheme] if scheme in settings), None)
    direct = f"{_THIS_MACHINE},{settings.get('no', '')}".lower().replace(",", " ").split()
    if scheme is None or any(_covers(entry, host, port) for entry in direct):
        return None
    return _parse(f"{scheme.upper()}_PROXY", settings[scheme].strip())


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY is for this host. The standard library's test knows no networks."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return bool(proxy_bypass_environment(authority, {"no": entry.removeprefix("*.")}))


def _parse(variable: str, text: str) -> Proxy:
    """No error may quote the text, since it can hold a password."""
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"http://{text}")
        # An @ past the host means that a / ? or # cut the password short, and its start was taken for the port.
        is_whole = text.count("@") == parts.netloc.count("@") and parts.port != 0
        if parts.scheme in ("http", "https") and parts.hostname and is_whole:
            login = b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
            header = {"Proxy-Authorization": f"Basic {login}"} if parts.username else {}
            return Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", header)
    raise InvalidArgument(
        f"{variable}: should be http[s]://[USER:PASSWORD@]HOST:PORT, with the password percent-encoded; "
        "to use no proxy, list the engine in NO_PROXY"
    )
