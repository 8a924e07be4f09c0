"""The bytes of MQTT 3.1.1 packets. Numbers in brackets name rules of the specification."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeVar

from ...topics.framing import PUBACK, PUBCOMP, PUBREC, PUBREL, read_varint, varint
from .limits import FILTERS_PER_PACKET, TOPIC_LEVELS

T = TypeVar("T")

# First bytes, with the flags that each type must carry [2.2.2-1]. `framing` has those of publishing.
CONNECT, CONNACK = 0x10, 0x20
SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK, PINGREQ, DISCONNECT = 0x82, 0x90, 0xA2, 0xB0, 0xC0, 0xE0

# Replies that only lack their packet id.
PUBACK_HEAD, PUBREC_HEAD, PUBREL_HEAD, PUBCOMP_HEAD, UNSUBACK_HEAD = (
    bytes((first, 2)) for first in (PUBACK, PUBREC, PUBREL, PUBCOMP, UNSUBACK)
)
PINGRESP = b"\xd0\x00"

MAX_FIELD_BYTES = 2 + 65535
MAX_CONNECT_BYTES = 10 + 5 * MAX_FIELD_BYTES
MAX_PUBLISH_HEAD_BYTES = MAX_FIELD_BYTES + 2


class Verdict(IntEnum):
    """The return code of a CONNACK."""

    ACCEPTED = 0
    WRONG_VERSION = 1
    BAD_CLIENT_ID = 2
    UNAVAILABLE = 3
    NOT_AUTHORIZED = 5


class Violation(Exception):
    """The client broke a rule or a limit, so its connection ends."""


class Refusal(Violation):
    """A CONNECT that is answered before the connection ends."""

    def __init__(self, verdict: Verdict, reason: str) -> None:
        super().__init__(reason)
        self.verdict = verdict


@dataclass(slots=True)
class Will:
    topic: str
    payload: bytes
    qos: int
    retain: bool


@dataclass(slots=True)
class Connect:
    client_id: str
    clean: bool
    keep_alive: int
    will: Will | None
    user: str | None
    password: str | None = field(repr=False)


class _Fields:
    """Reads the fields of a packet's body in turn."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._at = 0

    def repeated(self, read_filter: Callable[[], T]) -> list[T]:
        """One or more, up to the end of the packet."""
        filters = [read_filter()]
        while self._at < len(self._body):
            if len(filters) == FILTERS_PER_PACKET:
                raise Violation(f"a packet has more than {FILTERS_PER_PACKET:,} filters; send several")
            filters.append(read_filter())
        return filters

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._body):
            raise Violation("a packet ends in the middle of a field")
        return self._body[self._at - size : self._at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def binary(self) -> bytes:
        return self.take(self.number(2))

    def text(self) -> str:
        try:
            text = self.binary().decode()
        except UnicodeDecodeError:
            raise Violation("a text field is not UTF-8") from None
        if "\0" in text:
            raise Violation("a text field holds a NUL")
        return text

    def packet_id(self) -> bytes:
        if (packet_id := self.take(2)) == b"\0\0":
            raise Violation("0 is not a packet id")
        return packet_id


def read_length(data: bytes, at: int) -> tuple[int, int] | None:
    """The length field that starts at `at`, and where it ends. None if it has not all arrived."""
    try:
        return read_varint(data, at)
    except IndexError:
        return None
    except ValueError as error:
        raise Violation(str(error)) from None


def check_topic(topic: str) -> str:
    if not topic or "+" in topic or "#" in topic or "\0" in topic:
        raise Violation(f"cannot publish to {topic[:200]!r}: a topic is not empty and has no '+', '#' or NUL")
    if len(topic) >= TOPIC_LEVELS and topic.count("/") >= TOPIC_LEVELS:
        raise Violation(f"cannot publish to {topic[:200]!r}: a topic has {TOPIC_LEVELS} levels at most")
    return topic


def parse_connect(body: bytes) -> Connect:
    fields = _Fields(body)
    name, level = fields.binary(), fields.number(1)
    if name not in (b"MQTT", b"MQIsdp"):
        raise Violation("it does not speak MQTT")
    if (name, level) != (b"MQTT", 4):
        version = {3: "3.1", 5: "5"}.get(level, f"level {level}")
        advice = "set the client to MQTT 3.1.1 (for mosquitto_pub and mosquitto_sub, -V mqttv311)"
        raise Refusal(Verdict.WRONG_VERSION, f"it speaks MQTT {version}; {advice}")
    flags, keep_alive, client_id = fields.number(1), fields.number(2), fields.text()
    has_user, has_password, has_will, will_qos = flags & 128, flags & 64, flags & 4, flags >> 3 & 3
    if flags & 1 or will_qos == 3 or (flags & 0x38 and not has_will) or (has_password and not has_user):
        raise Violation(f"the CONNECT flags {flags:08b} contradict each other")
    will = Will(check_topic(fields.text()), fields.binary(), will_qos, bool(flags & 32)) if has_will else None
    user = fields.text() if has_user else None
    password = fields.binary().decode(errors="surrogateescape") if has_password else None
    clean = bool(flags & 2)
    if not client_id and not clean:  # [3.1.3-8]
        raise Refusal(Verdict.BAD_CLIENT_ID, "a persistent session needs a client id")
    return Connect(client_id, clean, keep_alive, will, user, password)


def parse_publish(first: int, body: bytes) -> tuple[str, bytes, int, bool, bytes]:
    """Topic, payload, QoS, retain flag and packet id. A plain tuple, because every message comes this way."""
    qos = first >> 1 & 3
    try:
        topic_end = 2 + (body[0] << 8 | body[1])
        topic = body[2:topic_end].decode()
    except (IndexError, UnicodeDecodeError):
        raise Violation("the topic of a PUBLISH is missing or not UTF-8") from None
    start = topic_end + 2 if qos else topic_end
    packet_id = body[topic_end:start]
    if qos == 3 or start > len(body) or packet_id == b"\0\0":
        raise Violation("a PUBLISH is cut short, or has QoS 3 or packet id 0")
    return check_topic(topic), body[start:], qos, first & 1 == 1, packet_id


def parse_subscribe(body: bytes) -> tuple[bytes, list[tuple[str, int]]]:
    fields = _Fields(body)
    packet_id, wishes = fields.packet_id(), fields.repeated(lambda: (fields.text(), fields.number(1)))
    if any(qos > 2 for _, qos in wishes):
        raise Violation("a SUBSCRIBE asks for a QoS above 2")
    return packet_id, wishes


def parse_unsubscribe(body: bytes) -> tuple[bytes, list[str]]:
    fields = _Fields(body)
    return fields.packet_id(), fields.repeated(fields.text)


def header(first: int, size: int) -> bytes:
    return bytes((first,)) + varint(size)


def connack(verdict: Verdict, *, resumed: bool = False) -> bytes:
    return bytes((CONNACK, 2, resumed, verdict))


def suback(packet_id: bytes, codes: list[int]) -> bytes:
    return header(SUBACK, 2 + len(codes)) + packet_id + bytes(codes)
