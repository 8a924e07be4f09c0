"""The plugin's HTTP options, and the broker's figures for `/metrics`."""

from dataclasses import dataclass, field

from amqtt.contexts import BrokerConfig

from ..web.frontend import WebOptions
from ..web.telemetry.figures import Reading
from .internals.listeners import bound_host, tls_context
from .internals.logins import PluginAccess
from .mqtt.broker import MqttBroker


@dataclass(frozen=True, kw_only=True)
class HttpSettings:
    http_port: int | None = None
    http_host: str | None = None
    allow_anonymous: bool = False
    allowed_origins: list[str] = field(default_factory=list)
    otel: bool = False

    def web_options(self, broker: BrokerConfig, access: PluginAccess) -> WebOptions:
        """HTTP has the address and the TLS of the listener `default`, since it carries the same passwords."""
        default = broker.listeners["default"]
        return WebOptions(
            host=self.http_host or (bound_host(default) if default.bind else "127.0.0.1"),
            port=self.http_port,
            tls=tls_context(default) if default.ssl else None,
            needs_login=access.needs_login,
            allow_anonymous=self.allow_anonymous,
            allowed_origins=self.allowed_origins,
            otel=self.otel,
        )


def readings(broker: MqttBroker) -> list[Reading]:
    return [
        Reading("broker_connections", "Open MQTT connections.", len(broker.connections)),
        Reading("broker_sessions", "MQTT sessions, with or without a connection.", len(broker.sessions.by_key)),
        Reading(
            "broker_filters", "Different topic filters that are subscribed to.", len(broker.subscriptions.tree.values)
        ),
        Reading("broker_retained_messages", "Retained messages on ordinary topics.", len(broker.retained.by_topic)),
        Reading("broker_received_messages_total", "Messages that clients published.", broker.received_messages),
        Reading("broker_dropped_messages_total", "Messages that full queues lost.", broker.dropped_messages),
        Reading(
            "broker_unretained_messages_total", "Messages that found no room to be retained.", broker.retained.refused
        ),
    ]
