"""CONNECT, CONNACK and DISCONNECT."""

from dataclasses import dataclass, field

from .codes import CONNACK, CONNECT, DISCONNECT, MQTT_5, MQTT_31, MQTT_311, PacketError, Reason
from .fields import MAX_FIELD_BYTES, MAX_VARINT, Fields, check_topic, write_packet
from .properties import ALLOWED_IN, MAX_PROPERTY_BYTES, WILL, Property, read_properties, reason_string, with_length
from .publish import PublishPacket

MAX_CONNECT_BYTES = 18 + 5 * MAX_FIELD_BYTES + 2 * MAX_PROPERTY_BYTES
MAX_PACKET_BYTES = 5 + MAX_VARINT
NEVER_EXPIRES = 0xFFFFFFFF

_BRIDGE = 0x80  # Mosquitto adds this to the protocol level when it connects as a bridge.
_VERSIONS = {(b"MQIsdp", MQTT_31), (b"MQTT", MQTT_311), (b"MQTT", MQTT_5)}
_RETURN_CODES = {  # The return codes of MQTT 3, which answers any other failure by closing the connection.
    Reason.SUCCESS: 0,
    Reason.UNSUPPORTED_PROTOCOL_VERSION: 1,
    Reason.CLIENT_IDENTIFIER_NOT_VALID: 2,
    Reason.QUOTA_EXCEEDED: 3,
    Reason.NOT_AUTHORIZED: 5,
}


@dataclass(slots=True, kw_only=True)
class ConnectPacket:
    version: int
    is_bridge: bool
    client_id: str
    clean: bool
    keep_alive: int
    session_expiry: int  # In seconds. MQTT 3 has only 0 and NEVER_EXPIRES.
    receive_maximum: int
    max_packet_bytes: int
    topic_alias_maximum: int
    wants_reasons: bool  # Whether acknowledgements may have a reason string.
    authentication_method: str | None
    will: PublishPacket | None
    will_delay: int
    user: str | None
    password: str | None = field(repr=False)


def read_version(body: bytes) -> int:
    """The version of a CONNECT, which says how to answer if the rest of it is wrong."""
    fields = Fields(body)
    name, version = fields.binary(), fields.number(1) & ~_BRIDGE
    if name not in (b"MQTT", b"MQIsdp"):
        raise PacketError("it does not speak MQTT")
    if (name, version) not in _VERSIONS:
        message = f"it speaks protocol level {version}; set the client to MQTT 5, 3.1.1 or 3.1"
        raise PacketError(message, Reason.UNSUPPORTED_PROTOCOL_VERSION)
    return version


def read_connect(body: bytes) -> ConnectPacket:
    version, fields = read_version(body), Fields(body)
    fields.binary()
    level, flags, keep_alive = fields.number(1), fields.number(1), fields.number(2)
    has_user, has_password, has_will, will_qos = flags & 128, flags & 64, flags & 4, flags >> 3 & 3
    contradicts = (flags & 0x38 and not has_will) or (has_password and not has_user and version == MQTT_311)
    if flags & 1 or will_qos == 3 or (contradicts and version != MQTT_31):
        raise PacketError(f"the CONNECT flags {flags:08b} contradict each other")
    values = read_properties(fields, ALLOWED_IN[CONNECT])[0] if version == MQTT_5 else {}
    if Property.AUTHENTICATION_DATA in values and Property.AUTHENTICATION_METHOD not in values:
        raise PacketError("a CONNECT has authentication data without a method", Reason.PROTOCOL_ERROR)
    client_id, clean = fields.text(), bool(flags & 2)
    will, will_delay = _read_will(fields, version, will_qos, bool(flags & 32)) if has_will else (None, 0)

    # MQTT 3.1 lets a packet end before the login that its flags announce.
    user = fields.text() if has_user and (fields.has_more or version != MQTT_31) else None
    password = fields.binary() if has_password and (fields.has_more or version != MQTT_31) else None
    fields.finish()
    if not client_id and version == MQTT_31:
        raise PacketError("MQTT 3.1 needs a client id", Reason.CLIENT_IDENTIFIER_NOT_VALID)
    if not client_id and not clean and version == MQTT_311:
        raise PacketError("a persistent session needs a client id", Reason.CLIENT_IDENTIFIER_NOT_VALID)
    return ConnectPacket(
        version=version,
        is_bridge=bool(level & _BRIDGE),
        client_id=client_id,
        clean=clean,
        keep_alive=keep_alive,
        session_expiry=values.get(Property.SESSION_EXPIRY, 0 if clean or version == MQTT_5 else NEVER_EXPIRES),
        receive_maximum=values.get(Property.RECEIVE_MAXIMUM, 65535),
        max_packet_bytes=values.get(Property.MAXIMUM_PACKET_SIZE, MAX_PACKET_BYTES),
        topic_alias_maximum=values.get(Property.TOPIC_ALIAS_MAXIMUM, 0),
        wants_reasons=bool(values.get(Property.REQUEST_PROBLEM_INFORMATION, 1)),
        authentication_method=values.get(Property.AUTHENTICATION_METHOD),
        will=will,
        will_delay=will_delay,
        user=user,
        password=None if password is None else password.decode(errors="surrogateescape"),
    )


def _read_will(fields: Fields, version: int, qos: int, retain: bool) -> tuple[PublishPacket, int]:
    values, forwarded = read_properties(fields, ALLOWED_IN[WILL]) if version == MQTT_5 else ({}, b"")
    topic, payload = check_topic(fields.text()), fields.binary()
    will = PublishPacket(topic, payload, qos, retain, b"", forwarded, values.get(Property.MESSAGE_EXPIRY))
    return will, values.get(Property.WILL_DELAY, 0)


def write_connack(version: int, reason: Reason, *, resumed: bool = False, properties: bytes = b"") -> bytes:
    """Empty if that version has no code for the reason."""
    if version == MQTT_5:
        return write_packet(CONNACK, bytes((resumed, reason)) + with_length(properties))
    if reason not in _RETURN_CODES:
        return b""
    return bytes((CONNACK, 2, resumed and version != MQTT_31, _RETURN_CODES[reason]))


def read_disconnect(body: bytes, version: int) -> tuple[int, int | None]:
    """The reason code, and the session's new expiry interval if it has one."""
    fields = Fields(body)
    reason = fields.number(1) if version == MQTT_5 and fields.has_more else 0
    values = read_properties(fields, ALLOWED_IN[DISCONNECT])[0] if version == MQTT_5 and fields.has_more else {}
    fields.finish()
    return reason, values.get(Property.SESSION_EXPIRY)


def write_disconnect(reason: Reason, text: str, room: int) -> bytes:
    """Only in MQTT 5 does a server send it. `text` is left out if the packet would be longer than `room` bytes."""
    return write_packet(DISCONNECT, bytes((reason,)) + with_length(reason_string(text, room - 6)))
