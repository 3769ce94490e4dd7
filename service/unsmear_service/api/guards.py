"""Who is let in. Every request and socket passes here before it reaches a route."""

import base64
import ipaddress
import secrets
import socket
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unsmear_client.protocol.limits import MAX_JSON_BYTES, MAX_STATE_BYTES
from unsmear_service import monitoring
from unsmear_service.refusal import RefusalError
from unsmear_service.settings import ServerSettings, is_loopback, listed, name_in

_OPEN_PATHS = ("/", "/docs", "/healthz")
_OPEN_FOLDERS = ("/static/", "/docs/")
_TOO_LARGE = f"the body is too large: JSON may have {MAX_JSON_BYTES >> 20} MiB, and a state {MAX_STATE_BYTES >> 20} MiB"


def refusal_response(refusal: RefusalError) -> JSONResponse:
    monitoring.REFUSALS.labels(int(refusal.status)).inc()
    advice: dict[int, dict[str, str]] = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
    return JSONResponse(refusal.problem.model_dump(exclude_none=True), refusal.status, advice.get(refusal.status))


class Guards:
    """Checks Host against DNS rebinding, Origin against other sites' pages, and the token."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, token: str | None) -> None:
        self._app, self._token = app, token
        self._names = {"localhost", settings.host.lower(), *map(name_in, listed(settings.allowed_hosts))}
        if not is_loopback(settings.host):
            self._names.add(socket.gethostname().lower())
        self._origins = listed(settings.allowed_origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and (refusal := self._judge(scope)):
            await refusal_response(refusal)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _judge(self, scope: Scope) -> RefusalError | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin", "").lower()
        if not self._is_ours(name_in(host)):
            return RefusalError(HTTPStatus.MISDIRECTED_REQUEST, "this Host is not allowed: see --allowed-hosts")
        if origin and origin not in (f"http://{host}", f"https://{host}", *self._origins):
            return RefusalError(HTTPStatus.FORBIDDEN, "this Origin is not allowed: see --allowed-origins")
        if scope["type"] == "http" and (scope["path"] in _OPEN_PATHS or scope["path"].startswith(_OPEN_FOLDERS)):
            return None
        if self._token is None and _is_from_elsewhere(host, scope):
            return RefusalError(HTTPStatus.FORBIDDEN, "to serve other machines, give the server a token: see --token")
        if self._token is not None and not _carries(self._token, headers, scope):
            return RefusalError(HTTPStatus.UNAUTHORIZED, "the token is missing or wrong")
        return None

    def _is_ours(self, name: str) -> bool:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._names
        return True  # only a name can be rebound


class BodyLimit:
    """Starlette's limit on a request's body, which a route may raise, with its refusal in the service's own form."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = RequestBodyLimitMiddleware(app, MAX_JSON_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_refused = False

        async def send_in_words(message: Message) -> None:
            nonlocal is_refused
            if message.get("status") == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                is_refused = True
                await refusal_response(RefusalError(message["status"], _TOO_LARGE))(scope, receive, send)
            elif not is_refused:
                await send(message)

        await self._app(scope, receive, send_in_words if scope["type"] == "http" else send)


def _is_from_elsewhere(host: str, scope: Scope) -> bool:
    """Whether a proxy has passed it on from another machine. uvicorn takes the client from X-Forwarded-For."""
    client = scope.get("client") or ("localhost",)
    return not (is_loopback(name_in(host)) and is_loopback(client[0]))


def _carries(token: str, headers: Headers, scope: Scope) -> bool:
    """A browser cannot set a socket's headers, so it offers the token as a subprotocol. A URL would be logged."""
    scheme, _, given = headers.get("authorization", "").partition(" ")
    as_subprotocol = b"bearer." + base64.urlsafe_b64encode(token.encode()).rstrip(b"=")
    return (scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), token.encode())) or any(
        secrets.compare_digest(offer.encode(), as_subprotocol) for offer in scope.get("subprotocols", ())
    )
