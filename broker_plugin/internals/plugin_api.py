"""What other plugins do through their `BrokerContext`, led to our sessions and retained messages."""

from typing import cast

from amqtt.broker import RetainedApplicationMessage
from amqtt.session import Session

from ...runtime.devices.filters import is_filter, is_topic
from ...topics.access import Credentials
from ...topics.framing import REFUSED
from ..mqtt.retained import Retained
from .base import AdoptedBroker
from .hooks import as_amqtt
from .identity import Identity


def _qos(given: int | None) -> int:
    """Without one, amqtt delivers at the QoS of each subscription."""
    return 2 if given is None else given


class PluginApi(AdoptedBroker):
    async def _broadcast_message(
        self,
        session: Session | None,
        topic: str | None,
        data: bytes | bytearray | None,
        force_qos: int | None = None,
    ) -> None:
        if topic is None or not is_topic(topic):
            raise ValueError(f"cannot publish to {topic!r}")
        self.hub.broadcast(topic, bytes(data or b""), _qos(force_qos))

    async def retain_message(
        self,
        source_session: Session | None,
        topic_name: str | None,
        data: bytes | bytearray | None,
        qos: int | None = None,
    ) -> None:
        if topic_name is None or not is_topic(topic_name) or self.hub.service.owns(topic_name):
            raise ValueError(f"cannot retain a message on {topic_name!r}")
        self.hub.retain(Retained(topic_name, bytes(data or b""), _qos(qos), fleeting=topic_name.startswith("$")))

    async def add_subscription(self, subscription: tuple[str, int], session: Session) -> int:
        topic_filter, qos = subscription
        if not is_filter(topic_filter) or not await self.hub.access.may_subscribe(session, topic_filter):
            return REFUSED
        key, sessions = (session.username, session.client_id or ""), self.hub.sessions
        if (ours := sessions.by_key.get(key)) is None:
            ours, _ = sessions.open(*key, clean=False)
            sessions.leave(ours)
        sessions.subscribe(ours, topic_filter, qos)
        return qos

    @property
    def subscriptions(self) -> dict[str, list[tuple[Session, int]]]:
        """A copy: changing it has no effect."""
        shown = {
            ours: cast(Identity | None, ours.principal) or Identity(Credentials(user=user, client_id=client_id))
            for (user, client_id), ours in self.hub.sessions.by_key.items()
        }
        return {
            topic_filter: [(shown[ours], qos) for ours, qos in members.items()]
            for topic_filter, members in self.hub.sessions.subscribers.values.items()
        }

    @property
    def retained_messages(self) -> dict[str, RetainedApplicationMessage]:
        """A copy, without the engine's events."""
        return {topic: as_amqtt(message) for topic, message in self.hub.retained.by_topic.items()}
