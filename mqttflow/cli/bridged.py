"""The engine on an existing broker, as `mqttflow serve --broker` runs it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from os import PathLike

from ..bridge.bridge import Bridge
from ..bridge.options import BridgeOptions
from ..runtime.core import Runtime
from ..runtime.loading import load_workflows
from ..runtime.settings import Settings
from ..runtime.store.opening import open_store
from ..topics.service import Service


@asynccontextmanager
async def running_bridge(
    app: str,
    data: str | PathLike[str],
    settings: Settings,
    options: BridgeOptions,
    prepare: Callable[[Service], Awaitable[None]] | None = None,
) -> AsyncIterator[Service]:
    """Yields once the bridge is online. Raises `SetupError` if the app, the store or the broker's login is wrong."""
    workflows = load_workflows(app)
    async with AsyncExitStack() as stack:
        store = await open_store(data)
        stack.push_async_callback(store.close)  # In case the engine cannot be built; closing twice is harmless.
        service = Service(Runtime(workflows, store, settings))
        if prepare:
            await prepare(service)
        stack.callback(service.followers.close)
        if store.remote:
            from ..bridge.clustered import clustered  # It needs psycopg.

            await stack.enter_async_context(clustered(service, options))
        else:
            bridge = Bridge(service, options)
            stack.push_async_callback(service.runtime.close)
            await service.runtime.open()
            await bridge.start()
            stack.push_async_callback(bridge.stop)
        yield service
