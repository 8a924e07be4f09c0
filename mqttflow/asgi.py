"""The HTTP API and the dashboard over an embedded engine."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from .embedded import Engine
from .topics.access import Access

if TYPE_CHECKING:
    from starlette.types import ASGIApp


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
    from .web.app import WebApp
    from .web.mounting import MountedApp

    return MountedApp(
        lambda: engine.service,
        lambda service: WebApp(service, access, allowed_origins, allow_anonymous=allow_anonymous),
    )
