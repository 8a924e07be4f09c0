"""SUBSCRIBE, UNSUBSCRIBE and their acknowledgements."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import msgspec

from .codes import MQTT_5, REFUSED, SUBACK, SUBSCRIBE, UNSUBACK, UNSUBSCRIBE, PacketError, Reason
from .fields import Fields, write_packet
from .properties import ALLOWED_IN, Property, read_properties, reason_string, with_length

FILTERS_PER_PACKET = 10_000
SHARE = "$share/"


class RetainHandling(IntEnum):
    SEND = 0
    SEND_IF_NEW = 1
    NEVER = 2


class SubscriptionOptions(msgspec.Struct, array_like=True, frozen=True, gc=False):
    qos: int
    no_local: bool = False
    retain_as_published: bool = False
    identifiers: tuple[int, ...] = ()  # A subscription has one at most. Overlapping ones add up.


class SubscriptionRequest(NamedTuple):
    topic_filter: str
    options: SubscriptionOptions
    retain_handling: RetainHandling


def split_share(topic_filter: str) -> tuple[str | None, str]:
    """The name of the group, if it is a shared subscription, and the filter that topics must match."""
    if not topic_filter.startswith(SHARE):
        return None, topic_filter
    group, _, rest = topic_filter.removeprefix(SHARE).partition("/")
    return group, rest


def read_subscribe(body: bytes, version: int) -> tuple[bytes, list[SubscriptionRequest]]:
    fields = Fields(body)
    packet_id = fields.packet_id()
    values = read_properties(fields, ALLOWED_IN[SUBSCRIBE])[0] if version == MQTT_5 else {}
    identifiers, requests = values.get(Property.SUBSCRIPTION_IDENTIFIER, ()), []
    for topic_filter in _read_filters(fields):
        bits = fields.number(1)
        if bits >> (6 if version == MQTT_5 else 2):  # [3.8.3-5]
            raise PacketError("a SUBSCRIBE sets reserved bits")
        if bits & 3 == 3 or bits >> 4 == 3:
            raise PacketError("a SUBSCRIBE asks for a QoS or retain handling above 2", Reason.PROTOCOL_ERROR)
        if bits & 4 and topic_filter.startswith(SHARE):  # [3.8.3-4]
            raise PacketError("a shared subscription cannot have the option No Local", Reason.PROTOCOL_ERROR)
        options = SubscriptionOptions(bits & 3, bool(bits & 4), bool(bits & 8), identifiers)
        requests.append(SubscriptionRequest(topic_filter, options, RetainHandling(bits >> 4)))
    return packet_id, requests


def read_unsubscribe(body: bytes, version: int) -> tuple[bytes, list[str]]:
    fields = Fields(body)
    packet_id = fields.packet_id()
    if version == MQTT_5:
        read_properties(fields, ALLOWED_IN[UNSUBSCRIBE])
    return packet_id, list(_read_filters(fields))


def _read_filters(fields: Fields) -> Iterator[str]:
    """The caller reads whatever follows a filter before it asks for the next."""
    if not fields.has_more:  # [3.8.3-2, 3.10.3-2]
        raise PacketError("a packet has no filter", Reason.PROTOCOL_ERROR)
    for _ in range(FILTERS_PER_PACKET):
        yield fields.text()
        if not fields.has_more:
            return
    raise PacketError(f"a packet has more than {FILTERS_PER_PACKET:,} filters; send several", Reason.QUOTA_EXCEEDED)


def write_suback(version: int, packet_id: bytes, codes: list[int], text: str = "", room: int = 0) -> bytes:
    """`text` is left out if the packet would be longer than `room` bytes."""
    if version != MQTT_5:
        return write_packet(SUBACK, packet_id + bytes(min(code, REFUSED) for code in codes))
    return write_packet(SUBACK, packet_id + with_length(reason_string(text, room - 7 - len(codes))) + bytes(codes))


def write_unsuback(version: int, packet_id: bytes, codes: list[int]) -> bytes:
    return write_packet(UNSUBACK, packet_id + (with_length(b"") + bytes(codes) if version == MQTT_5 else b""))
