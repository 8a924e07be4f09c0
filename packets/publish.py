"""PUBLISH, and the four packets that acknowledge it."""

from functools import lru_cache

import msgspec

from .codes import MQTT_5, PUBACK, PUBLISH, PacketError, Reason
from .fields import MAX_FIELD_BYTES, Fields, check_topic, varint, write_packet
from .properties import ALLOWED_IN, Properties, Property, read_properties, reason_string, with_length

MAX_PUBLISH_HEAD_BYTES = MAX_FIELD_BYTES + 2  # The topic and the packet id.

_CACHED_PROPERTY_BYTES = 10
# On Python 3.11, reading an enum's member takes 50 ns, and each PUBLISH with properties needs these three.
_EXPIRY, _ALIAS, _IDENTIFIERS = Property.MESSAGE_EXPIRY, Property.TOPIC_ALIAS, Property.SUBSCRIPTION_IDENTIFIER
_OF_PUBLISH = ALLOWED_IN[PUBLISH]


class PublishPacket(msgspec.Struct, array_like=True, gc=False):
    topic: str  # Empty only if `alias` stands for it.
    payload: bytes
    qos: int
    retain: bool
    packet_id: bytes = b""
    properties: bytes = b""  # Those that are passed on unchanged.
    expiry_seconds: int | None = None
    alias: int | None = None
    identifiers: tuple[int, ...] = ()  # Of the subscriptions by which a broker delivers it.


def read_publish(first: int, body: bytes, version: int, strict: bool = True) -> PublishPacket:
    """A broker is strict. A client is not: its session would deliver a stranger's flawed message again and again."""
    qos = first >> 1 & 3
    try:
        topic_end = 2 + (body[0] << 8 | body[1])
        topic = body[2:topic_end].decode("utf-8", "strict" if strict else "replace")
    except (IndexError, UnicodeDecodeError):
        raise PacketError("the topic of a PUBLISH is missing or not UTF-8") from None
    start = topic_end + 2 if qos else topic_end
    packet_id = body[topic_end:start]
    if qos == 3 or start > len(body):
        raise PacketError("a PUBLISH is cut short, or has QoS 3")
    if packet_id == b"\0\0":
        raise PacketError("0 is not a packet id", Reason.PROTOCOL_ERROR)
    if version == MQTT_5:
        if not topic or start == len(body) or body[start] or first & 14 == 8:
            packet = PublishPacket(topic, b"", qos, first & 1 == 1, packet_id)
            _read_properties_and_payload(packet, body, start, strict)
            return _checked(first, packet) if strict else packet
        start += 1
    return PublishPacket(check_topic(topic) if strict else topic, body[start:], qos, first & 1 == 1, packet_id)


def _read_properties_and_payload(packet: PublishPacket, body: bytes, start: int, strict: bool) -> None:
    if start < len(body) and body[start] <= _CACHED_PROPERTY_BYTES:
        end = start + 1 + body[start]
        values, packet.properties = _read_short_properties(body[start:end], strict)
    else:
        values, packet.properties = read_properties(fields := Fields(body, start, strict), _OF_PUBLISH)
        end = fields.at
    packet.payload = body[end:]
    packet.expiry_seconds, packet.alias = values.get(_EXPIRY), values.get(_ALIAS)
    packet.identifiers = values.get(_IDENTIFIERS, ())


@lru_cache(maxsize=1024)
def _read_short_properties(data: bytes, strict: bool) -> tuple[Properties, bytes]:
    """Cached, since the same topic alias or subscription identifier comes with message after message."""
    return read_properties(Fields(data, 0, strict), _OF_PUBLISH)


def _checked(first: int, packet: PublishPacket) -> PublishPacket:
    if first & 14 == 8:  # [3.3.1-2]
        raise PacketError("a PUBLISH at QoS 0 is marked as a duplicate")
    if packet.identifiers:  # [3.3.4-6]
        raise PacketError("a client's PUBLISH has a subscription identifier", Reason.PROTOCOL_ERROR)
    if packet.topic:
        check_topic(packet.topic)
    elif packet.alias is None:
        raise PacketError("a PUBLISH has neither a topic nor a topic alias", Reason.PROTOCOL_ERROR)
    return packet


def write_publish(flags: int, topic: str, packet_id: bytes, properties: bytes | None, payload: bytes) -> bytes:
    """`properties` is None in MQTT 3."""
    name = topic.encode()
    middle = packet_id if properties is None else packet_id + varint(len(properties)) + properties
    size = varint(2 + len(name) + len(middle) + len(payload))
    return b"%c%b%b%b%b%b" % (PUBLISH | flags, size, len(name).to_bytes(2), name, middle, payload)


def read_ack(body: bytes, version: int) -> tuple[bytes, int]:
    """The packet id and the reason code of a PUBACK, PUBREC, PUBREL or PUBCOMP."""
    if len(body) == 2 and body != b"\0\0":
        return body, 0
    fields = Fields(body)
    packet_id, reason = fields.packet_id(), 0
    if version == MQTT_5:
        reason = fields.number(1)
        if fields.has_more:
            read_properties(fields, ALLOWED_IN[PUBACK])
    fields.finish()
    return packet_id, reason


def write_ack(first: int, packet_id: bytes) -> bytes:
    """Success, in every version."""
    return b"%c\2%b" % (first, packet_id)


def write_failed_ack(first: int, packet_id: bytes, reason: Reason, text: str = "", room: int = 0) -> bytes:
    """Only MQTT 5 has these. `text` is left out if the packet would be longer than `room` bytes."""
    said = reason_string(text, room - 8)
    return write_packet(first, b"%b%c%b" % (packet_id, reason, with_length(said) if said else b""))
