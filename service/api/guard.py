"""Who may come in. It runs before any route, and before any body is read."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from fitd import __version__, protocol
from fitd.errors import ConflictError, FitdError, ForbiddenError
from service.access import Caller, Gate
from service.api import problems


class Guard:
    def __init__(self, app: ASGIApp, gate: Gate) -> None:
        self._app, self._gate = app, gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            try:
                scope["caller"] = await self._admit(scope["path"], Headers(scope=scope))
            except FitdError as error:
                app = problems.respond(error)
        await app(scope, receive, send)

    async def _admit(self, path: str, headers: Headers) -> Caller | None:
        if not await self._gate.locked():
            _require_local(headers)
        area = path.split("/")[1] if path.startswith("/") else ""
        if area not in ("v1", "internal", "metrics"):
            return None
        caller = await self._gate.identify(bearer_token(headers))
        if area == "internal":
            caller.require("worker")
            _require_protocol(headers)
        else:
            caller.require("reader", "user")
        return caller


def bearer_token(headers: Headers) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _require_local(headers: Headers) -> None:
    """Without tokens, these checks are all that keeps a web page from using the service."""
    host, origin = headers.get("host", ""), headers.get("origin")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    if not local or origin not in (None, f"http://{host}"):
        raise ForbiddenError(
            "Without tokens, fitd answers only as localhost, and never to another site's pages. "
            "To open it up, run `fitd token create NAME --role admin`.",
            code="foreign_origin" if local else "foreign_host",
        )


def _require_protocol(headers: Headers) -> None:
    if (theirs := headers.get(protocol.VERSION_HEADER)) != str(protocol.VERSION):
        raise ConflictError(
            f"The worker speaks protocol {theirs or 'none'}, and this service (fitd {__version__}) "
            f"speaks {protocol.VERSION}. Install the same fitd on both.",
            code="protocol_mismatch",
        )
