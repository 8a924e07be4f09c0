"""The data types that packets are made of."""

import re
from functools import lru_cache

from .codes import PacketError, Reason

MAX_FIELD_BYTES = 2 + 65535
MAX_VARINT = 2**28 - 1
TOPIC_LEVELS = 200  # A level is one byte on the wire, and a few hundred in a tree of topics or filters.

# Control characters and non-characters. A receiver may close its connection on these, and Mosquitto's clients do.
_PLANE_ENDS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_UNSAFE = re.compile(f"[\0-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef{_PLANE_ENDS}]")


@lru_cache(maxsize=4096)  # Events come in few sizes, so a cache serves most.
def varint(number: int) -> bytes:
    if number < 128:
        return number.to_bytes()
    if number < 128**2:
        return ((number & 127 | 128) << 8 | number >> 7).to_bytes(2)
    return (number & 127 | 128).to_bytes() + varint(number >> 7)


def read_varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """The number, and where it ends. Raises IndexError if `data` ends first."""
    number = shift = 0
    while (byte := data[at]) > 127:
        if shift == 21:
            raise PacketError("a length has more than four bytes")
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1


def write_binary(value: bytes) -> bytes:
    return len(value).to_bytes(2) + value


def write_packet(first: int, body: bytes) -> bytes:
    return b"%c%b%b" % (first, varint(len(body)), body)


def is_safe_text(text: str) -> bool:
    """Whether every client accepts it."""
    return text.isprintable() or not _UNSAFE.search(text)


def check_topic(topic: str) -> str:
    if not topic or "+" in topic or "#" in topic:
        problem, reason = "a topic is not empty and has no '+' or '#'", Reason.TOPIC_NAME_INVALID
    elif not topic.isprintable() and _UNSAFE.search(topic):
        problem, reason = "a topic has no control characters or non-characters", Reason.MALFORMED_PACKET
    elif len(topic) >= TOPIC_LEVELS and topic.count("/") >= TOPIC_LEVELS:
        problem, reason = f"a topic has {TOPIC_LEVELS} levels at most", Reason.TOPIC_NAME_INVALID
    else:
        return topic
    raise PacketError(f"cannot publish to {topic[:200]!r}: {problem}", reason)


class Fields:
    """Reads the fields of a packet's body in turn. Unless `strict`, it refuses only what cannot be read at all."""

    __slots__ = ("at", "body", "strict")

    def __init__(self, body: bytes, at: int = 0, strict: bool = True) -> None:
        self.body = body
        self.at = at
        self.strict = strict

    @property
    def has_more(self) -> bool:
        return self.at < len(self.body)

    def finish(self) -> None:
        if self.has_more:
            raise PacketError("a packet goes on after its last field")

    def take(self, size: int) -> bytes:
        start = self.at
        self.at = stop = start + size
        if stop > len(self.body):
            raise PacketError("a packet ends in the middle of a field")
        return self.body[start:stop]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def varint(self) -> int:
        start = self.at
        try:
            number, self.at = read_varint(self.body, start)
        except IndexError:
            raise PacketError("a packet ends in the middle of a field") from None
        if self.at - start > 1 and not self.body[self.at - 1] and self.strict:  # [1.5.5-1]
            raise PacketError("a number is written with more bytes than it needs")
        return number

    def binary(self) -> bytes:
        return self.take(int.from_bytes(self.take(2)))

    def text(self) -> str:
        if not self.strict:
            return self.binary().decode(errors="replace")
        try:
            text = self.binary().decode()
        except UnicodeDecodeError:
            raise PacketError("a text field is not UTF-8") from None
        if "\0" in text:
            raise PacketError("a text field holds a NUL")
        return text

    def safe_text(self) -> str:
        """Text that may be passed on to other clients."""
        text = self.text()
        if self.strict and not is_safe_text(text):
            raise PacketError("a property holds a control character or a non-character")
        return text

    def packet_id(self) -> bytes:
        if (packet_id := self.take(2)) == b"\0\0":
            raise PacketError("0 is not a packet id", Reason.PROTOCOL_ERROR)
        return packet_id
