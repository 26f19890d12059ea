"""Who may use the server: its own user on loopback, or a token; never another web page."""

import hmac
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PRIVATE = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message}, status, headers)


class Guard:
    """Keeps other machines, and web pages open on this one, from private logs and the inbox."""

    def __init__(
        self, app: ASGIApp, token: str | None, allowed_hosts: Iterable[str], sign_in: str | None
    ) -> None:
        """`sign_in` is given if the app takes answers: a page with no data, for a browser."""
        self._app, self._token, self._sign_in = app, token, sign_in
        self._hosts = {host.lower() for host in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_privately(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_PRIVATE)
                if self._sign_in:
                    MutableHeaders(scope=message)["X-Frame-Options"] = "DENY"
            await send(message)

        objection = self._objection(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (objection or self._app)(scope, receive, send_privately)

    def _objection(self, request: HTTPConnection) -> Response | None:
        if self._sign_in and _is_from_another_origin(request):
            return refusal(403, "Requests from other pages are refused.")
        if self._token and not self._has_token(request):
            if self._sign_in and "text/html" in request.headers.get("accept", ""):
                # A reloaded page has the token in its tab, no longer in its address.
                return HTMLResponse(self._sign_in, 401)
            message = "Send the token as 'Authorization: Bearer TOKEN', or as ?token=TOKEN."
            return refusal(401, message, {"WWW-Authenticate": "Bearer"})
        if self._token and not self._hosts:
            return None
        # A page can point its own domain at 127.0.0.1, but the browser still sends that domain.
        found = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::\d+)?", request.headers.get("host", ""))
        host = (found[1] or found[2]).lower() if found else ""
        if not (is_loopback(host) or host in self._hosts):
            return refusal(400, "This Host is not served. Use localhost, a token or allowed_hosts.")
        peer = _address(request.client.host) if request.client else None
        if peer and not peer.is_loopback and not self._hosts:
            return refusal(403, "Only this machine is served. For others, set a token.")
        return None

    def _has_token(self, request: HTTPConnection) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = bearer if scheme.lower() == "bearer" else request.query_params.get("token", "")
        return hmac.compare_digest(given.encode(), (self._token or "").encode())


def _is_from_another_origin(request: HTTPConnection) -> bool:
    """A link from elsewhere may open the page, and sends no `Origin`."""
    origin = request.headers.get("origin")
    if origin is None or request.headers.get("sec-fetch-site") == "same-origin":
        return False  # The browser's own word also holds behind a proxy that rewrites `Host`.
    return origin.partition("://")[2].lower() != request.headers.get("host", "").lower()


def socket_owners(port: int, remote_port: int) -> set[int]:
    """The users whose TCP sockets have these ports. Only Linux tells. A listener's remote is 0."""
    ports, owners = (f":{port:04X}", f":{remote_port:04X}"), set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{table}", encoding="ascii") as lines:
            owners |= {int(f[7]) for f in map(str.split, lines) if (f[1][-5:], f[2][-5:]) == ports}
    return owners


def for_own_user(app: ASGIApp, port: int) -> ASGIApp:
    """Keeps this machine's other users, but for root, from an app on loopback with no token."""

    def is_own(request: HTTPConnection) -> bool:
        # A proxy speaks for anyone, and with this header uvicorn replaces the client's address.
        if not request.client or "x-forwarded-for" in request.headers:
            return False
        owners = socket_owners(request.client.port, port)
        return sys.platform == "linux" and bool(owners) and owners <= {os.geteuid(), 0}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_refused = scope["type"] == "http" and not is_own(HTTPConnection(scope))
        message = "Only the user who started this server is served. For others, set a token."
        await (refusal(403, message) if is_refused else app)(scope, receive, send)

    return guarded
