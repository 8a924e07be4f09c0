"""Recognises values made of JSON's types and bytes alone, which the libraries can take whole, in native code.

`get_referents` gives a dict's values, and its keys too unless they are all of the very type `str`. So a count of what
it gives checks the keys.
"""

from collections.abc import Sequence
from gc import get_referents
from math import isnan
from types import NoneType
from typing import Any

from msgspec import Struct, msgpack

# Input hashes depend on which values count as plain, so these are not settings.
MOST_LEVELS = 100
MOST_ITEMS_A_LEVEL = 2**21
MOST_BYTES = 2**27

SCALARS = frozenset({str, int, float, bool, NoneType, bytes})
PLAIN = SCALARS | {list, dict}
_HOLDERS = frozenset({list, dict})
_ONLY_DICTS = frozenset({dict})
_FEW = 32
_ENCODER = msgpack.Encoder()


class TooMuch(Exception):
    """A value is too wide, deep or large to be taken whole. It may contain itself."""


class PackedCopy(Struct, gc=False):
    """A step's copy of a plain list or dict, until its attempt begins.

    As objects it would take four times the memory, and would have left the processor's caches by then.
    """

    data: bytes


def unpacked(args: tuple[Any, ...]) -> tuple[Any, ...]:
    if PackedCopy not in map(type, args):
        return args
    return tuple([msgpack.decode(each.data) if type(each) is PackedCopy else each for each in args])


def is_flat(value: Any) -> bool:
    """Whether it is a scalar, or a small dict of scalars by name. Most results are, and this check runs in C."""
    if type(value) is dict and len(value) <= _FEW:
        return len(held := get_referents(value)) == len(value) and SCALARS.issuperset(map(type, held))
    return type(value) in SCALARS


def is_small_table(value: Any) -> bool:
    """Whether it is a list of flat dicts, which together are as small as one may be."""
    if type(value) is list and len(value) <= _FEW and _ONLY_DICTS.issuperset(map(type, value)):
        count = sum(map(len, value))
        return count <= _FEW and len(held := get_referents(*value)) == count and SCALARS.issuperset(map(type, held))
    return False


def plain_levels(level: Sequence[Any]) -> int:
    """How many levels these values have, or 0 if they are not plain. The bounds also stop at any cycle."""
    if len(level) == 1 and type(only := level[0]) is int:  # Many steps take nothing but an id or a count.
        return int(-(2**63) <= only < 2**63)
    size = levels = 0
    while level:
        levels += 1
        size += 32 * len(level)
        deeper: list[Any] = []
        for item in level:
            cls = type(item)
            if cls is str or cls is bytes:
                size += len(item)
            elif cls is int:
                if not -(2**63) <= item < 2**63:
                    return 0
            elif item is None or cls is bool:
                continue
            elif cls is dict:
                for key in item:
                    if type(key) is not str:
                        return 0
                    size += len(key)
                deeper += item.values()
                if len(deeper) > MOST_ITEMS_A_LEVEL:
                    return 0
            elif cls is list:
                deeper += item
                if len(deeper) > MOST_ITEMS_A_LEVEL:
                    return 0
            elif cls is not float or item != item:
                return 0
        if size > MOST_BYTES or levels > MOST_LEVELS:
            return 0
        level = deeper
    return levels


def packed(value: list[Any] | dict[Any, Any], max_depth: int, max_bytes: int) -> bytes | None:
    """The value as MessagePack, or None if that would change some type. Raises TooMuch and UnicodeEncodeError."""
    level: list[Any] = [value]
    count, items = len(value), 0
    for _ in range(max_depth):
        items += count
        if count > MOST_ITEMS_A_LEVEL or items > max_bytes:
            break
        level = get_referents(*level)
        types = set(map(type, level))
        if len(level) != count or not types <= PLAIN:
            return None
        if float in types and any(map(isnan, filter(float.__instancecheck__, level))):
            return None  # Processors disagree about the sign of NaN.
        if types <= SCALARS:
            return encode_within(_ENCODER, value, 64 * items + 4096, max_bytes)
        if not types <= _HOLDERS:
            level = [each for each in level if type(each) in _HOLDERS]
        count = sum(map(len, level))
    raise TooMuch


def encode_within(encoder: msgpack.Encoder, value: Any, room: int, max_bytes: int) -> bytes | None:
    """A long text that occurs many times could fill all memory. A buffer cannot grow while a view of it is open."""
    while True:
        buffer = bytearray(min(room, max_bytes))
        try:
            with memoryview(buffer):
                encoder.encode_into(value, buffer)
            return bytes(buffer)
        except OverflowError:  # An integer of more than 64 bits.
            return None
        except BufferError:
            if room >= max_bytes:
                raise TooMuch from None
            room *= 8
