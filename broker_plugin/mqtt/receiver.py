"""A session's client while it is connected, and the PUBLISH packets as it has asked for them."""

from ...packets.codes import MQTT_5
from ...packets.connect import ConnectPacket
from ...packets.properties import Property, write_property
from ...packets.publish import write_publish
from ...topics.access import Principal
from .limits import ALIASED_TOPIC_CHARACTERS, TOPIC_ALIASES, WINDOW_MESSAGES
from .link import PacketLink


class Receiver:
    """Each packet that it writes must be sent, in that order, since it may set a topic alias."""

    def __init__(
        self, connection: PacketLink, principal: Principal, request: ConnectPacket, *, sets_aliases: bool
    ) -> None:
        self.connection = connection
        self.principal = principal
        self.window_messages = min(WINDOW_MESSAGES, request.receive_maximum)
        self.has_properties = request.version == MQTT_5
        self._max_packet_bytes = request.max_packet_bytes
        self._max_aliases = min(TOPIC_ALIASES, request.topic_alias_maximum) if sets_aliases else 0  # [3.1.2-26]
        self._aliases: dict[str, bytes] = {}  # The property for each topic, with the least recently used first.

    def write(self, flags: int, topic: str, packet_id: bytes, properties: bytes, payload: bytes) -> bytes | None:
        """None if the packet would be over the client's Maximum Packet Size [3.1.2-24]."""
        if self._max_aliases and len(topic) in ALIASED_TOPIC_CHARACTERS:
            known = self._aliases.get(topic)
            alias = known or self._spare_alias()
            packet = write_publish(flags, "" if known else topic, packet_id, properties + alias, payload)
            if len(packet) <= self._max_packet_bytes:
                if known or len(self._aliases) == self._max_aliases:
                    del self._aliases[topic if known else next(iter(self._aliases))]
                self._aliases[topic] = alias
                return packet
        packet = write_publish(flags, topic, packet_id, properties if self.has_properties else None, payload)
        return packet if len(packet) <= self._max_packet_bytes else None

    def _spare_alias(self) -> bytes:
        if len(self._aliases) == self._max_aliases:
            return next(iter(self._aliases.values()))
        return write_property(Property.TOPIC_ALIAS, len(self._aliases) + 1)
