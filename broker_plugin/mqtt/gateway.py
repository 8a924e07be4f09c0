"""The engine's way to devices, when it lives inside the broker."""

from collections.abc import Callable

from ...runtime.store.records import Outgoing
from .hub import BROKER, Hub
from .retained import Retained


class HubGateway:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def listen(self, topic_filter: str) -> None:
        """Every message passes through this broker already."""

    def unlisten(self, topic_filter: str) -> None:
        """See `listen`."""

    def fetch_retained(self, topic_filter: str, done: Callable[[], None]) -> None:
        for message in self._hub.retained.match(topic_filter):
            self._hub.service.message(message.topic, message.payload, BROKER, None, retained=True)
        done()

    def send(self, outgoing: Outgoing) -> None:
        """The message leaves the outbox in the commit that puts it into the queues of persistent sessions."""
        hub = self._hub
        topic, payload, qos, expires_at = outgoing.topic, outgoing.payload, outgoing.qos, outgoing.expires_at
        if expires_at is None or expires_at > hub.now():
            if outgoing.retain:
                hub.retain(Retained(topic, payload, qos, expires_at, durable=True))
            hub.sessions.route(topic, payload, qos, expires_at, from_workflow=True)
        hub.service.runtime.devices.handed_over(outgoing, hub.ledger.take())
