"""The properties of MQTT 5 (section 2.2.2)."""

from collections.abc import Callable, Container
from enum import IntEnum
from typing import Any, NamedTuple, Self

from .codes import CONNACK, CONNECT, DISCONNECT, PUBACK, PUBLISH, SUBSCRIBE, UNSUBSCRIBE, PacketError, Reason
from .fields import Fields, varint, write_binary

MAX_PROPERTY_BYTES = 128 * 1024  # Of one packet. The longest correlation data fits.
WILL = -1  # Stands beside the packet types for the will of a CONNECT, which has properties of its own.

Properties = dict[int, Any]  # The value of USER_PROPERTY is a list of pairs, and of SUBSCRIPTION_IDENTIFIER a tuple.


class _DataType(NamedTuple):
    read: Callable[[Fields], Any]
    write: Callable[[Any], bytes]
    allows: Callable[[Any], object] | None = None


def _integer(size: int, allows: Callable[[int], bool] | None = None) -> _DataType:
    return _DataType(lambda fields: fields.number(size), lambda number: number.to_bytes(size), allows)


def _write_text(text: str) -> bytes:
    return write_binary(text.encode())


_FLAG = _integer(1, lambda number: number < 2)
_BINARY = _DataType(Fields.binary, write_binary)
_TEXT = _DataType(Fields.text, _write_text)
_SAFE_TEXT = _DataType(Fields.safe_text, _write_text)
_TOPIC = _SAFE_TEXT._replace(allows=lambda topic: topic and "+" not in topic and "#" not in topic)
_PAIR = _DataType(lambda fields: (fields.safe_text(), fields.safe_text()), lambda two: b"".join(map(_write_text, two)))


class Property(IntEnum):
    """Each has its identifier, its data type, and the packets in which we accept it.

    PUBACK stands for all four acknowledgements of a PUBLISH.
    """

    PAYLOAD_FORMAT = 0x01, _FLAG, PUBLISH, WILL
    MESSAGE_EXPIRY = 0x02, _integer(4), PUBLISH, WILL
    CONTENT_TYPE = 0x03, _SAFE_TEXT, PUBLISH, WILL
    RESPONSE_TOPIC = 0x08, _TOPIC, PUBLISH, WILL
    CORRELATION_DATA = 0x09, _BINARY, PUBLISH, WILL
    SUBSCRIPTION_IDENTIFIER = 0x0B, _DataType(Fields.varint, varint, bool), PUBLISH, SUBSCRIBE
    SESSION_EXPIRY = 0x11, _integer(4), CONNECT, CONNACK, DISCONNECT
    ASSIGNED_CLIENT_ID = 0x12, _TEXT, CONNACK
    SERVER_KEEP_ALIVE = 0x13, _integer(2), CONNACK
    AUTHENTICATION_METHOD = 0x15, _TEXT, CONNECT, CONNACK
    AUTHENTICATION_DATA = 0x16, _BINARY, CONNECT, CONNACK
    REQUEST_PROBLEM_INFORMATION = 0x17, _FLAG, CONNECT
    WILL_DELAY = 0x18, _integer(4), WILL
    REQUEST_RESPONSE_INFORMATION = 0x19, _FLAG, CONNECT
    RESPONSE_INFORMATION = 0x1A, _TEXT, CONNACK
    SERVER_REFERENCE = 0x1C, _TEXT, CONNACK, DISCONNECT
    REASON_STRING = 0x1F, _TEXT, CONNACK, PUBACK, DISCONNECT
    RECEIVE_MAXIMUM = 0x21, _integer(2, bool), CONNECT, CONNACK
    TOPIC_ALIAS_MAXIMUM = 0x22, _integer(2), CONNECT, CONNACK
    TOPIC_ALIAS = 0x23, _integer(2), PUBLISH
    MAXIMUM_QOS = 0x24, _FLAG, CONNACK
    RETAIN_AVAILABLE = 0x25, _FLAG, CONNACK
    USER_PROPERTY = 0x26, _PAIR, CONNECT, WILL, CONNACK, PUBLISH, PUBACK, SUBSCRIBE, UNSUBSCRIBE, DISCONNECT
    MAXIMUM_PACKET_SIZE = 0x27, _integer(4, bool), CONNECT, CONNACK
    WILDCARDS_AVAILABLE = 0x28, _FLAG, CONNACK
    SUBSCRIPTION_IDENTIFIERS_AVAILABLE = 0x29, _FLAG, CONNACK
    SHARED_SUBSCRIPTIONS_AVAILABLE = 0x2A, _FLAG, CONNACK

    data_type: _DataType
    packets: tuple[int, ...]

    def __new__(cls, identifier: int, data_type: _DataType, *packets: int) -> Self:
        member = int.__new__(cls, identifier)
        member._value_, member.data_type, member.packets = identifier, data_type, packets
        return member


_TYPES: dict[int, _DataType] = {each: each.data_type for each in Property}
ALLOWED_IN = {
    packet: frozenset(each for each in Property if packet in each.packets) for packet in Property.USER_PROPERTY.packets
}
# What a broker passes on unchanged with a message.
FORWARDED = ALLOWED_IN[WILL] - {Property.MESSAGE_EXPIRY, Property.WILL_DELAY}


def read_properties(fields: Fields, allowed: Container[int]) -> tuple[Properties, bytes]:
    """Reads a length and the properties after it. Gives their values, and the bytes of those in `FORWARDED`."""
    if (size := fields.varint()) > MAX_PROPERTY_BYTES and fields.strict:
        raise PacketError(f"a packet has over {MAX_PROPERTY_BYTES:,} bytes of properties", Reason.PACKET_TOO_LARGE)
    block = Fields(fields.take(size), 0, fields.strict)
    values: Properties = {}
    forwarded = []
    while (start := block.at) < size:
        code = block.body[start]
        block.at += 1
        if code not in allowed:
            raise PacketError(f"a packet has the property 0x{code:02x}, which does not belong there")
        read, _, allows = _TYPES[code]
        value = read(block)
        if code == Property.USER_PROPERTY:
            values.setdefault(code, []).append(value)
        elif fields.strict and (code in values or (allows and not allows(value))):
            name = next(each.name for each in Property if each == code)
            raise PacketError(f"{name} is repeated, or cannot have that value", Reason.PROTOCOL_ERROR)
        elif code == Property.SUBSCRIPTION_IDENTIFIER:
            values[code] = (*values.get(code, ()), value)
        else:
            values[code] = value
        if code in FORWARDED:
            forwarded.append(block.body[start : block.at])
    return values, b"".join(forwarded)


def write_property(code: Property, value: object) -> bytes:
    return b"%c%b" % (code, _TYPES[code].write(value))


def with_length(properties: bytes) -> bytes:
    return varint(len(properties)) + properties


def reason_string(text: str, room: int) -> bytes:
    """The property, or nothing if it would take more than `room` bytes."""
    written = write_property(Property.REASON_STRING, text[:1000]) if text else b""
    return written if len(written) <= room else b""
