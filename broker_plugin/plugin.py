"""The plugin that a broker's configuration names. It opens the engine, and closes it again."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import TypeVar

from amqtt.broker import BrokerContext
from amqtt.contexts import BrokerConfig
from amqtt.plugins.base import BasePlugin
from amqtt.plugins.manager import PluginManager

from ..loading import load_workflows
from ..runtime import Runtime, Store, port_withheld
from ..runtime.errors import SetupError
from ..runtime.model.rows import WatchedTopic
from ..runtime.settings import Settings
from ..topics.assembly import assemble
from ..topics.service import Service
from ..web.frontend import Frontend
from .auth.files import FileSettings
from .http import HttpSettings, readings
from .internals.hooks import Hooks
from .internals.lifecycle import adopt
from .internals.listeners import bound_ports
from .internals.logins import PluginAccess
from .mqtt.broker import MqttBroker
from .mqtt.gateway import BrokerGateway
from .mqtt.limits import CLOSING_SECONDS, Limits

Part = TypeVar("Part", Settings, Limits, FileSettings)


class WorkflowPlugin(BasePlugin[BrokerContext]):
    """Serves durable workflows from the amqtt broker that loads it.

    Once that broker has started, another transport can serve the same `service` under the same `access`.
    """

    @dataclass(frozen=True, kw_only=True)
    class Config(Settings, Limits, HttpSettings, FileSettings):
        app: str | None = None
        data: str = "data"

        def __post_init__(self) -> None:
            """Values are checked at start-up instead, because here amqtt would hide the reason."""

        def part(self, kind: type[Part]) -> Part:
            return kind(**{each.name: getattr(self, each.name) for each in fields(kind)})

    config: Config
    runtime: Runtime
    service: Service
    access: PluginAccess
    frontend: Frontend
    allowed_origins: Sequence[str]

    def __init__(self, context: BrokerContext) -> None:
        super().__init__(context)
        self._opened = AsyncExitStack()
        adopt(context, self)

    async def open(self, plugins: PluginManager[BrokerContext], hooks: Hooks, broker: BrokerConfig) -> MqttBroker:
        """The broker calls this before it listens, and calls `close` also if this fails."""
        config, on_close = self.config, self._opened.push_async_callback
        access = self.access = PluginAccess(plugins, config.prefix, config.part(FileSettings))
        self.allowed_origins = config.allowed_origins
        settings, limits = config.part(Settings), config.part(Limits)
        workflows = [] if config.app is None else load_workflows(config.app)
        for port in bound_ports(broker):
            self._opened.enter_context(port_withheld(port))
        self.frontend = Frontend(config.web_options(broker, access), access, self._opened)
        self.service = await assemble(workflows, Path(config.data), settings)
        self.runtime = self.service.runtime
        on_close(self.service.close)  # In case the broker cannot be built.
        if not workflows:
            await _check_no_workflow_uses(self.runtime.store, config.data)
        mqtt = MqttBroker(self.service, access.for_mqtt(), hooks, limits, broker.session_expiry_interval)
        self._opened.callback(mqtt.intake.close)
        self.runtime.add_source(mqtt.intake)
        await self.frontend.attach(self.service, partial(readings, mqtt))

        # These run last to first: the engine's final commit is acknowledged before the sockets close.
        on_close(hooks.finish, CLOSING_SECONDS)
        on_close(mqtt.close)
        on_close(self.service.close)
        await mqtt.restore()
        self._opened.callback(mqtt.retained.save)
        await self.service.open(BrokerGateway(mqtt))
        mqtt.workers.open()
        on_close(mqtt.stop_reading)
        await self._opened.enter_async_context(access.files.watching(partial(mqtt.revoke, access)))
        self._opened.callback(self.service.announce, online=False)
        self.context.logger.info("Workflows: %s", ", ".join(self.runtime.definitions) or "none")
        return mqtt

    async def listen(self) -> None:
        """Called once the other plugins, which may check the logins, have started."""
        await self.frontend.listen(self._opened)

    async def close(self) -> None:
        await self._opened.aclose()


async def _check_no_workflow_uses(store: Store, folder: str) -> None:
    """An application that was left out by mistake would have its runs blocked, and its watched topics forgotten."""
    names = {workflow for (workflow, _), count in (await store.counts()).items() if count}
    names |= {watch.workflow for watch in await store.rows(WatchedTopic, limit=1)}
    if names:
        raise SetupError(
            f"no application was given, but the data folder {folder} is in use by the workflow {min(names)}; "
            "name its file, folder or module, or choose another data folder for a plain broker"
        )
