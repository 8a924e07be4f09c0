"""The engine's way to devices, when it lives inside the broker."""

from collections.abc import Callable

from ...packets.message_properties import write_application_properties
from ...runtime.model.records import MessageProperties
from ...runtime.model.rows import Outgoing
from .broker import BROKER, MqttBroker
from .message import ApplicationMessage


class BrokerGateway:
    def __init__(self, broker: MqttBroker) -> None:
        self._broker = broker

    def listen(self, topic_filter: str) -> None:
        """Every message passes through this broker already."""

    def unlisten(self, topic_filter: str) -> None:
        """See `listen`."""

    def fetch_retained(self, topic_filter: str, done: Callable[[], None]) -> None:
        for message in self._broker.retained.match(topic_filter):
            properties = message.read_properties()
            self._broker.service.message(
                message.topic, message.payload, BROKER, None, retained=True, properties=properties
            )
        done()

    def read_retained(self, topic: str, done: Callable[[bytes, MessageProperties | None], None]) -> None:
        if found := self._broker.retained.match(topic):
            done(found[0].payload, found[0].read_properties())
        else:
            done(b"", None)

    def send(self, outgoing: Outgoing) -> None:
        """The message leaves the outbox in the commit that puts it into the queues of persistent sessions."""
        broker = self._broker
        topic, payload, qos, expires_at = outgoing.topic, outgoing.payload, outgoing.qos, outgoing.expires_at
        if expires_at is None or expires_at > broker.now():
            message = ApplicationMessage(topic, payload, qos, expires_at, from_workflow=True)
            if outgoing.properties:
                message.properties = write_application_properties(*outgoing.properties.sent)
            if outgoing.retain:
                broker.retain(message)
            if (client := outgoing.only_for) is None:
                broker.subscriptions.route(message, outgoing.retain)
            else:
                session = broker.sessions.by_key.get((client.user, client.client_id or ""))
                broker.subscriptions.route_to(session, message)
        broker.service.runtime.handed_over(outgoing, broker.store.take())
