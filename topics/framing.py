"""What the broker and its clients both need of MQTT's bytes: packet types, lengths, and writing a PUBLISH."""

from functools import lru_cache

# First bytes, with the flags that each type must carry. Only PUBLISH has flags that vary.
PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = 0x30, 0x40, 0x50, 0x62, 0x70

REFUSED = 0x80  # In SUBACK. MQTT 5's reason codes from here on are all failures.


@lru_cache(maxsize=4096)  # Events have few sizes.
def varint(number: int) -> bytes:
    return bytes((number,)) if number < 128 else bytes((number & 127 | 128,)) + varint(number >> 7)


def read_varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """The number, and where it ends. Raises IndexError if `data` ends first, and ValueError past four bytes."""
    number = shift = 0
    while (byte := data[at]) > 127:
        if shift == 21:
            raise ValueError("a packet's length has more than four bytes")
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1


def write_publish(flags: int, topic: str, packet_id: bytes, properties: bytes | None, payload: bytes) -> bytes:
    """`properties` is None in MQTT 3.1.1."""
    name = topic.encode()
    middle = packet_id if properties is None else packet_id + varint(len(properties)) + properties
    size = varint(2 + len(name) + len(middle) + len(payload))
    return b"%c%b%b%b%b%b" % (PUBLISH | flags, size, len(name).to_bytes(2), name, middle, payload)
