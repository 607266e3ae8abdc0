"""Which web pages may use a server that has no key.

Any page that a user has open can make her browser call a server that she can reach. `Origin` gives such a page away,
unless its own name has been pointed at the server (DNS rebinding), and then `Host` does.
"""

import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from ..base.errors import BertBlendError

ANY = "*"
# No stranger can register a name under these, nor one with no dot, such as a container's.
_PRIVATE_ENDINGS = (".localhost", ".local", ".internal", ".home.arpa", ".svc")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _hostname(host: str) -> str:
    """Strip a host of its scheme and port. The result is empty where `host` is malformed."""
    with suppress(ValueError):
        return (urlsplit(host if "://" in host else f"//{host}").hostname or "").removesuffix(".")
    return ""


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(name))
    return False


def _as_browsers_send(origin: str) -> str:
    if origin == ANY:
        return origin
    scheme, _, host = origin.lower().removesuffix("/").partition("://")
    if not _hostname(host) or set(host) & set("/*, "):
        raise BertBlendError(f'--allow-origin takes a site such as https://app.example.com, or "*", not {origin!r}.')
    return f"{scheme}://{host.removesuffix(_DEFAULT_PORTS.get(scheme, ''))}"


def _checked_host(host: str) -> str:
    if host != ANY and (not _hostname(host) or set(host) & set("*, ")):
        raise BertBlendError(f'--allow-host takes a name such as labels.example.com, or "*", not {host!r}.')
    return _hostname(host)


class Sites:
    def __init__(self, hosts: Sequence[str] = (), origins: Sequence[str] = ()) -> None:
        self.hosts = set(map(_checked_host, hosts))
        self.origins = list(map(_as_browsers_send, origins))
        self._own_name = socket.gethostname().lower()

    def _is_our_host(self, name: str) -> bool:
        is_private = "." not in name or name.endswith(_PRIVATE_ENDINGS) or _is_address(name)
        return bool({name, ANY} & self.hosts) or name == self._own_name or (bool(name) and is_private)

    def _is_our_origin(self, origin: str, headers: Headers) -> bool:
        # A proxy may rewrite Host. The browser then vouches for our own page, or --allow-host names it.
        return (
            bool({origin, ANY} & set(self.origins))
            or origin.partition("://")[2] == headers.get("host", "").lower()
            or headers.get("sec-fetch-site") == "same-origin"
            or _hostname(origin) in self.hosts
        )

    def objection(self, scope: Scope) -> str | None:
        """Say why a request is refused, if it is."""
        headers = Headers(scope=scope)
        host = headers.get("host")
        origin = headers.get("origin")
        address = (scope.get("server") or [""])[0]
        # A browser sends Origin with every POST, so this is a program, which may know the machine by any name.
        is_program = scope["method"] == "POST" and origin is None
        if is_program and _is_address(address) and not ip_address(address).is_loopback:
            return None
        if host and not self._is_our_host(name := _hostname(host)):
            return (
                f"This server has no key, and does not answer to the name {name[:253]}. Whoever runs it can allow "
                f"that, by starting it with --allow-host {name[:253]}"
            )
        if origin is not None and not self._is_our_origin(origin, headers):
            return (
                f"This server has no key, and does not answer pages of {origin[:300]}. Whoever runs it can allow "
                f"that, by starting it with --allow-origin {origin[:300]}"
            )
        return None
