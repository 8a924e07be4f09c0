"""The ASGI app."""

import asyncio
import logging
from collections.abc import Collection
from urllib.parse import quote, unquote_to_bytes

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ..runtime.errors import Code, Rejected, StoreError
from ..topics.access import Access
from ..topics.finding import BadFilter
from ..topics.service import Service
from . import routes
from .call import HttpCall, answer, read_query
from .gate import Gate
from .intake import IN_SCOPE, HttpIntake, Request
from .problems import HttpCode, HttpError, problem
from .rights import NoRights, Rights
from .sessions import BrowserSessions
from .site import Site
from .telemetry.figures import Readings
from .websocket import Socket

logger = logging.getLogger("mqttflow")


class WebApp:
    """Without `access` it asks for no login, and serves only this machine unless `allow_anonymous` is set.

    `name` is a host name that it answers to, beside the machine's own.
    """

    def __init__(
        self,
        service: Service,
        access: Access | None = None,
        allowed_origins: Collection[str] = (),
        *,
        allow_anonymous: bool = False,
        name: str | None = None,
        readings: Readings = tuple,
    ) -> None:
        self._gate = Gate(access, BrowserSessions(service.runtime, access), allowed_origins, allow_anonymous, name)
        self.site = Site(service, readings, self._gate)
        self.intake = HttpIntake()
        service.runtime.add_source(self.intake, on_every_node=True)
        self._http: ASGIApp = self._serve
        if allowed_origins:
            origins = [origin.lower().rstrip("/") for origin in allowed_origins]
            self._http = CORSMiddleware(self._serve, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = None
        if scope.get("method") not in ("GET", "HEAD"):
            self.intake.requests.add(request := Request(scope, receive, send))
            scope, receive, send = {**scope, IN_SCOPE: request}, request.receive, request.send
        try:
            if scope["type"] == "http":
                await self._http(scope, receive, send)
            elif scope["type"] == "websocket":
                await self._serve_socket(scope, receive, send)
        except asyncio.CancelledError:
            # While closing, the cancel is our own server's, which would log it as a crash.
            if not self.site.closing.is_set():
                raise
        finally:
            if request:
                request.is_over = True
                self.intake.requests.remove(request)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, root, label = dict(scope["headers"]), scope.get("root_path", ""), ("", "")
        try:
            granted = await self._admit(scope, headers)
            if path := _path(scope):
                route, names = routes.find(scope["method"], path)
                label = (route.method, route.path)
                rights = granted or await self._rights(scope, headers, optional=not route.needs_login)
                query = read_query(scope["query_string"], route.query) if route.summary else {}
                answered = await route.handler(HttpCall(self.site, rights, headers, names, query, scope, receive))
                response = answered if isinstance(answered, Response) else _response_for(answered)
            else:  # The dashboard's links are relative.
                response = RedirectResponse(f"{quote(root)}/")
        except ClientDisconnect:
            return
        except Exception as error:
            response = self._refusal(error, label)
            if response.status_code == 401 and b"x-requested-with" in headers:
                # For `Basic`, a browser would put its own login box over the page that asked.
                response.headers["www-authenticate"] = 'Cookie realm="mqttflow"'
        self.site.figures.requests[*label, response.status_code] += 1
        await response(scope, receive, send)

    async def _serve_socket(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        await receive()
        try:
            self._gate.check_origin(scope, headers)
            if _path(scope) != "/ws":
                raise HttpError(HttpCode.NOT_FOUND, "the WebSocket is at /ws")
            rights = await self._gate.login(scope, headers)
        except (Rejected, HttpError, StoreError) as error:
            if "websocket.http.response" in (scope.get("extensions") or ()):
                await problem(error)(scope, receive, send)
            else:
                await send({"type": "websocket.close"})
            return
        await send({"type": "websocket.accept"})
        await Socket(self.site, rights, receive, send).serve()

    async def _admit(self, scope: Scope, headers: dict[bytes, bytes]) -> Rights | None:
        """Probes and scrapers use names that this server does not know, as in Compose and Kubernetes.

        A foreign page can use such a name too, so it gets no rights but by a password. None leaves them to the login.
        """
        gate = self._gate
        if not gate.is_named(headers):
            if _path(scope) == "/healthz":
                return NoRights()
            if _path(scope) == "/metrics" and await gate.needs_password(scope):
                return await gate.check_password(scope, headers.get(b"authorization"))
        gate.check_origin(scope, headers)
        return None

    async def _rights(self, scope: Scope, headers: dict[bytes, bytes], *, optional: bool) -> Rights:
        try:
            return await self._gate.login(scope, headers)
        except (Rejected, HttpError, StoreError):
            if optional:
                return NoRights()
            raise

    def _refusal(self, error: Exception, route: tuple[str, str]) -> Response:
        if isinstance(error, BadFilter):  # Over HTTP, filters are parameters of the query.
            error = HttpError(HttpCode.BAD_REQUEST, error.message)
        if isinstance(error, Rejected):
            self.site.figures.rejections[error.code] += 1
        if isinstance(error, Rejected | HttpError | StoreError):
            return problem(error)
        logger.error("%s %s failed", *route, exc_info=error)
        return problem(HttpError(HttpCode.INTERNAL, f"internal error ({type(error).__name__}); see the server's log"))


def _response_for(value: object) -> Response:
    return Response(status_code=204) if value is None else answer(value)


def _path(scope: Scope) -> str:
    """The server has decoded the path leniently, which could make one id out of two, or two parts out of one id."""
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    raw = scope.get("raw_path") or b""
    if b"%" in raw:
        if b"%2f" in raw.lower() and not path.startswith("/tables/"):
            raise Rejected(Code.BAD_TOPIC, "an id or a name cannot hold '/'")
        try:
            unquote_to_bytes(raw).decode()
        except UnicodeDecodeError:
            raise HttpError(HttpCode.BAD_REQUEST, "the path must be percent-encoded UTF-8") from None
    return path
