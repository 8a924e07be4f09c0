"""Reading a PUBLISH of MQTT 3.1.1 or 5, and its properties. The client library does the other packets."""

from dataclasses import dataclass

from ..topics.framing import read_varint

EXPIRY, RESPONSE_TOPIC, CORRELATION, SUBSCRIPTION_ID, USER_PROPERTY = 2, 8, 9, 11, 38
_FIXED_SIZES = {1: 1, EXPIRY: 4, 35: 2}  # The other properties of a PUBLISH begin with their length.


@dataclass(slots=True)
class Incoming:
    topic: str
    payload: bytes
    retain: bool
    packet_id: bytes  # Empty at QoS 0.
    subscriptions: tuple[int, ...] = ()
    response_topic: str | None = None
    correlation: bytes | None = None


def expiry(seconds: int) -> bytes:
    return bytes((EXPIRY,)) + min(seconds, 0xFFFF_FFFF).to_bytes(4)


def correlation(data: bytes | None) -> bytes:
    return b"" if data is None else bytes((CORRELATION,)) + len(data).to_bytes(2) + data


def read_publish(first: int, body: bytes, has_properties: bool) -> Incoming:
    topic_end = 2 + (body[0] << 8 | body[1])
    at = topic_end + 2 if first & 6 else topic_end
    message = Incoming(body[2:topic_end].decode(errors="replace"), b"", first & 1 == 1, body[topic_end:at])
    if has_properties:
        at = _read_properties(message, body, at)
    message.payload = body[at:]
    return message


def _read_properties(message: Incoming, body: bytes, at: int) -> int:
    size, at = read_varint(body, at)
    end = at + size
    while at < end:
        kind, at = body[at], at + 1
        if kind == SUBSCRIPTION_ID:
            number, at = read_varint(body, at)
            message.subscriptions += (number,)
        elif kind in _FIXED_SIZES:
            at += _FIXED_SIZES[kind]
        else:
            for _ in range(2 if kind == USER_PROPERTY else 1):
                start, at = at + 2, at + 2 + int.from_bytes(body[at : at + 2])
            if kind == RESPONSE_TOPIC:
                message.response_topic = body[start:at].decode(errors="replace")
            elif kind == CORRELATION:
                message.correlation = body[start:at]
    return end
