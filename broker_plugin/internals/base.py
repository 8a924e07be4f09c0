"""What the overrides expect of the broker that they are mixed into."""

from collections.abc import Sequence
from typing import Protocol

from amqtt.broker import Broker, BrokerContext
from amqtt.contexts import BrokerConfig
from amqtt.plugins.manager import PluginManager

from ..mqtt.broker import MqttBroker
from .hooks import Hooks
from .logins import PluginAccess


class Guest(Protocol):
    """The plugin, as the overrides see it."""

    # These are set by `open`.
    access: PluginAccess
    allowed_origins: Sequence[str]

    async def open(self, plugins: PluginManager[BrokerContext], hooks: Hooks, broker: BrokerConfig) -> MqttBroker: ...

    async def listen(self) -> None: ...

    async def close(self) -> None: ...


class AdoptedBroker(Broker):
    guest: Guest
    owns_process: bool
    mqtt: MqttBroker  # From the start of the broker on.
