"""The HTTP API and the dashboard over an embedded engine."""

from collections.abc import Callable, Collection
from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from .embedded import Engine
from .runtime.errors import UsageError
from .topics.access import Access
from .web.app import WebApp
from .web.problems import HttpCode, HttpError, problem


def asgi_app(
    engine: Engine,
    *,
    access: Access | None = None,
    allow_anonymous: bool = False,
    allowed_origins: Collection[str] = (),
) -> ASGIApp:
    """An app to mount in your own, on the loop that runs the engine. It answers 503 while the engine is closed.

    Without `access` it asks for no login, so it serves only this machine. Set `allow_anonymous` if your
    application guards it.
    """
    return _MountedApp(engine, lambda: WebApp(engine.service, access, allowed_origins, allow_anonymous=allow_anonymous))


class _MountedApp:
    """A host program may build it before the engine runs, and keep it after."""

    def __init__(self, engine: Engine, build: Callable[[], WebApp]) -> None:
        self._engine = engine
        self._build = build
        self._app: WebApp | None = None
        with suppress(UsageError):
            self._current()  # Metrics count from here on.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return
        try:
            app: ASGIApp = self._current()
        except UsageError as error:
            app = problem(HttpError(HttpCode.UNAVAILABLE, str(error)))
        await app(scope, receive, send)

    def _current(self) -> WebApp:
        """Raises `UsageError` while the engine is closed."""
        if self._app is None or self._app.site.service is not self._engine.service:
            self._app = self._build()
        return self._app
