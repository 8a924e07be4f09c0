"""CBOR from clients. Its structure is checked before cbor2 builds anything from it."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import cbor2

from ..errors import Code, Rejected

_BYTES, _TEXT, _ARRAY, _MAP, _TAG, _SIMPLE = range(2, 8)
_BREAK = 0xFF
_SET, _DECIMAL, _SELF_DESCRIBED = 258, 4, 55799
_TAGS = frozenset({0, 1, 2, 3, _DECIMAL, 37, 100, _SET, 1004, _SELF_DESCRIBED})
_SIMPLE_VALUES = frozenset({20, 21, 22, 25, 26, 27})  # false, true, null and the three widths of float
_WIDEST_NUMBER = 1024  # bytes
_LARGEST_EXPONENT = 1000


def too_deep(max_depth: int) -> Rejected:
    return Rejected(Code.TOO_LARGE, f"the payload is nested deeper than the limit of {max_depth} levels")


def too_many(max_items: int) -> Rejected:
    return Rejected(
        Code.TOO_LARGE,
        f"the payload has more than {max_items:,} items: send it in parts, or as text or bytes, "
        "or raise max_message_bytes, with which this limit grows",
    )


def _bad(problem: str, position: int | None = None) -> Rejected:
    where = "" if position is None else f" at byte {position}"
    return Rejected(Code.BAD_PAYLOAD, f"the payload is not acceptable CBOR{where}: {problem}")


def parse(data: bytes, max_depth: int, max_items: int) -> Any:
    try:
        end = _Scan(data, max_depth, max_items).item(0, 0)
    except IndexError:
        end = len(data) + 1
    advice = "if this is JSON or text, leave `.cbor` out of the topic"
    if end > len(data):
        raise _bad(f"it ends in the middle of an item; {advice}", len(data))
    if end < len(data):
        raise _bad(f"more bytes follow the first item; send one item, or {advice}", end)
    try:
        return cbor2.loads(data, semantic_decoders=_READERS, allow_duplicate_keys=False)
    except cbor2.CBORDecodeError as error:
        reason = f"{error}: {error.__cause__}" if error.__cause__ else str(error)
        raise _bad(ascii(reason[:120])[1:-1]) from None


def check_structure(data: bytes, max_depth: int, max_items: int, tags: frozenset[int]) -> None:
    """For CBOR with other tags than a client's. Raises Rejected unless it is one whole item within the limits."""
    with suppress(IndexError):
        if _Scan(data, max_depth, max_items, tags).item(0, 0) == len(data):
            return
    raise _bad("it is not one whole item")


@dataclass(eq=False, slots=True)
class _Scan:
    data: bytes
    max_depth: int
    max_items: int
    tags: frozenset[int] = _TAGS
    items: int = 0

    def item(self, start: int, depth: int, tag: int | None = None, hashed: bool = False) -> int:
        """Where the item ends. `tag` is the one that it stands under; `hashed` marks keys and set members."""
        data = self.data
        major, info = divmod(data[start], 32)
        end, number = start + 1, info
        if 24 <= info <= 27:
            end += 1 << info - 24
            number = int.from_bytes(data[start + 1 : end])
        elif info > 27 and not (info == 31 and _BYTES <= major <= _MAP):
            raise _bad(f"no item begins with 0x{data[start]:02x}", start)
        if major < _BYTES:
            return end
        if major == _SIMPLE:
            if info not in _SIMPLE_VALUES:
                raise _bad("`undefined` and other simple values have no meaning here; send null", start)
            return end
        if major <= _TEXT and info != 31:
            return end + number
        if major > _TEXT and hashed:  # The hashes of such keys can be made to collide, which takes quadratic time.
            raise _bad("keys and set members must be untagged text, bytes, numbers, booleans or null", start)
        if major == _TAG:
            if number not in self.tags:
                raise _bad(f"tag {number} is not supported; send the value without it", start)
            if tag is not None and (tag != _SELF_DESCRIBED or number == tag):
                raise _bad("a tag stands directly on another tag", start)
            return self.item(end, depth, number)
        if major > _TEXT and depth >= self.max_depth:
            raise too_deep(self.max_depth)
        expected, count = -1 if info == 31 else number * (2 if major == _MAP else 1), 0
        while count != expected:
            if expected < 0 and data[end] == _BREAK:
                return end + 1
            if major <= _TEXT and (data[end] >> 5 != major or data[end] & 31 == 31):
                raise _bad("a chunk of a string must be a whole string of the same kind", end)
            end = self.item(end, depth + 1, None, count % 2 == 0 if major == _MAP else tag == _SET)
            count += 1
            self.items += major != _MAP or count % 2
            if self.items > self.max_items:
                raise too_many(self.max_items)
        return end


def _magnitude(raw: Any) -> int:
    if type(raw) is not bytes or len(raw) > _WIDEST_NUMBER:
        raise ValueError(f"a big integer must be a byte string of {_WIDEST_NUMBER} bytes at most")
    return int.from_bytes(raw)


def _decimal(content: Any, immutable: bool) -> Decimal:
    if type(content) is not list or list(map(type, content)) != [int, int] or abs(content[0]) > _LARGEST_EXPONENT:
        raise ValueError(f"a decimal must be two integers, with an exponent within {_LARGEST_EXPONENT} of zero")
    return Decimal(f"{content[1]}E{content[0]}")


def _set(content: Any, immutable: bool) -> set[Any]:
    if type(content) is not list or len(members := set(content)) != len(content):
        raise ValueError("a set must be an array of different members")
    return members


_READERS: dict[int, Any] = {
    2: lambda raw, immutable: _magnitude(raw),
    3: lambda raw, immutable: -1 - _magnitude(raw),
    _DECIMAL: _decimal,
    _SET: _set,
    _SELF_DESCRIBED: lambda content, immutable: content,  # cbor2's own reading freezes the content.
}
