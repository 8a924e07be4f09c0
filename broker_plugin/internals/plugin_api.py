"""Makes other plugins' calls on their `BrokerContext` act on our sessions and retained messages."""

from typing import cast

from amqtt.broker import RetainedApplicationMessage
from amqtt.session import Session

from ...packets.codes import REFUSED
from ...packets.connect import NEVER_EXPIRES
from ...packets.fields import is_safe_text
from ...packets.subscribe import SubscriptionOptions, split_share
from ...runtime.model.filters import is_filter, is_topic
from ...topics.access import Credentials
from ..mqtt.message import ApplicationMessage
from .base import AdoptedBroker
from .hooks import as_amqtt
from .identity import Identity


def _message(topic: str | None, data: bytes | bytearray | None, qos: int | None) -> ApplicationMessage | None:
    """None if the topic is invalid. Without a QoS, amqtt delivers at that of each subscription."""
    if topic is None or not is_topic(topic) or not is_safe_text(topic):
        return None
    return ApplicationMessage(topic, bytes(data or b""), 2 if qos is None else qos)


class PluginApi(AdoptedBroker):
    async def _broadcast_message(
        self,
        session: Session | None,
        topic: str | None,
        data: bytes | bytearray | None,
        force_qos: int | None = None,
    ) -> None:
        if (message := _message(topic, data, force_qos)) is None:
            raise ValueError(f"cannot publish to {topic!r}")
        self.mqtt.broadcast(message)

    async def retain_message(
        self,
        source_session: Session | None,
        topic_name: str | None,
        data: bytes | bytearray | None,
        qos: int | None = None,
    ) -> None:
        if (message := _message(topic_name, data, qos)) is None or self.mqtt.service.owns(message.topic):
            raise ValueError(f"cannot retain a message on {topic_name!r}")
        message.fleeting = message.topic.startswith("$")
        self.mqtt.retain(message)

    async def add_subscription(self, subscription: tuple[str, int], session: Session) -> int:
        topic_filter, qos = subscription
        _, matching = split_share(topic_filter)
        if not is_filter(matching) or not await self.mqtt.access.may_subscribe(session, matching):
            return REFUSED
        key, sessions = (session.username, session.client_id or ""), self.mqtt.sessions
        known = sessions.by_key.get(key)
        ours = known or sessions.open(key, clean=False, expiry=NEVER_EXPIRES)[0]
        self.mqtt.subscriptions.add(ours, topic_filter, SubscriptionOptions(qos))
        if known is None:
            sessions.leave(ours)
        if ours.connection is not None:
            self.mqtt.subscriptions.join_groups(ours, ours.shares)
        return qos

    @property
    def subscriptions(self) -> dict[str, list[tuple[Session, int]]]:
        """A copy: changing it has no effect."""
        by_filter: dict[str, list[tuple[Session, int]]] = {}
        for (user, client_id), ours in self.mqtt.sessions.by_key.items():
            shown = cast(Identity | None, ours.principal) or Identity(Credentials(user=user, client_id=client_id))
            for topic_filter, options in ours.subscriptions.items():
                by_filter.setdefault(topic_filter, []).append((shown, options.qos))
        return by_filter

    @property
    def retained_messages(self) -> dict[str, RetainedApplicationMessage]:
        """A copy, without the engine's events."""
        return {topic: as_amqtt(message) for topic, message in self.mqtt.retained.by_topic.items()}
