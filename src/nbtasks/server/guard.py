"""Keep other machines, and web pages open on this one, from reading private logs."""

import hmac
import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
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
    def __init__(self, app: ASGIApp, token: str | None, allowed_hosts: Iterable[str]) -> None:
        self._app, self._token = app, token
        self._hosts = {host.lower() for host in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_privately(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_PRIVATE)
            await send(message)

        objection = self._objection(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (objection or self._app)(scope, receive, send_privately)

    def _objection(self, request: HTTPConnection) -> JSONResponse | None:
        if self._token and not self._has_token(request):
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
