"""Stored values: CBOR that gives back the types that went in.

Decoding imports the modules that a value names, so it is only for bytes that `encode` wrote.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import cbor2

from ..errors import UnreadableValue, UnstorableValue
from ..settings import Settings
from . import tags
from .classes import resolve, spell
from .columns import columnar, rows_of
from .field_types import convert_changed, stamp_of
from .leaves import LEAVES
from .lowering import Lowering, Unstorable, too_large
from .objects import FAMILIES, OWN, Family, family_of, inborn_family
from .packing import READERS, Packing
from .plain import TooMuch, is_flat, is_small_table

Readers = dict[int, Callable[[Any, bool], Any]]


def encode(value: Any, limits: Settings) -> bytes:
    """Raises UnstorableValue, which names the type and its place, or the limit."""
    try:
        return pack(value, limits)
    except Unstorable as refusal:
        raise UnstorableValue(str(refusal)) from None


def pack(value: Any, limits: Settings) -> bytes:
    """`encode`, for callers that need the Refusal to tell a limit from a wrong type."""
    if limits.max_depth > 2 and (is_flat(value) or is_small_table(value)):
        try:
            if len(data := cbor2.dumps(value)) <= limits.max_value_bytes:
                return data
        except UnicodeEncodeError:
            pass
    return pack_with_classes(value, limits)[0]


def pack_with_classes(value: Any, limits: Settings) -> tuple[bytes, Iterable[type]]:
    """`pack`, with the classes that the value names."""
    lowering: Lowering = Packing(limits)
    try:
        if len(data := cbor2.dumps(lowering.lower(value, 0))) <= limits.max_value_bytes:
            return data, lowering.classes
    except (Unstorable, TooMuch, ValueError):
        pass  # The walk over each item says what is wrong and where, if anything is.
    lowering = Lowering(limits)
    if len(data := cbor2.dumps(lowering.lower(value, 0))) > limits.max_value_bytes:
        raise too_large(len(data), limits)
    return data, lowering.classes


def decode(data: bytes) -> Any:
    """Raises UnreadableValue if a class is gone or no longer fits."""
    return unpack(data, _TYPED)


def decode_plain(data: bytes) -> Any:
    """Needs none of the application's classes: their instances become dicts, tuples and enum values."""
    return unpack(data, _PLAIN)


def unpack(data: bytes, table: Readers) -> Any:
    try:
        return cbor2.loads(data, semantic_decoders=table)
    except cbor2.CBORDecodeError as error:
        cause: BaseException = error
        while isinstance(cause, cbor2.CBORDecodeError) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, UnreadableValue):
            raise cause from cause.__cause__
        raise UnreadableValue(f"a recorded value cannot be read: {cause}") from error


def readers(by_tag: dict[int, Callable[[Any], Any]]) -> Readers:
    def adapt(read: Callable[[Any], Any]) -> Callable[[Any, bool], Any]:
        return lambda content, immutable: read(content)

    return {tag: adapt(read) for tag, read in by_tag.items()}


def _build(family: Family, content: list[Any]) -> Any:
    reference, notes, fields, hidden = content[:4]
    cls = resolve(reference)
    try:
        if not isinstance(cls, type) or not (family_of(cls) is family or family is OWN or inborn_family(cls) is family):
            raise ValueError("it is now another kind of class")
        if len(content) > 4 and content[4] != stamp_of(cls):  # Format 1 has no stamps.
            convert_changed(cls, content[4], fields)
        return family.build(cls, notes, fields, hidden)
    except Exception as error:
        raise UnreadableValue(f"a recorded {spell(reference)} no longer fits its class: {error}") from error


def _build_columns(content: list[Any]) -> list[Any]:
    tag, count, (reference, notes, columns, _, stamp) = content
    cls, family = resolve(reference), _FAMILIES[tag]
    codec = columnar(cls) if isinstance(cls, type) else None
    if codec and codec.build and (codec.family, codec.names, stamp_of(cls)) == (family, tuple(columns), stamp):
        return codec.build(cls, count, notes, columns)
    return [_build(family, [reference, notes, fields, {}, stamp]) for fields in rows_of(count, columns)]


def _flatten_columns(content: list[Any]) -> list[Any]:
    tag, count, parts = content
    return rows_of(count, _flatten(_FAMILIES[tag], parts))


def _flatten(family: Family, content: list[Any]) -> Any:
    return family.plain(*content[:3])


def _pairs(flat: list[Any]) -> dict[Any, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _plain_pairs(flat: list[Any]) -> Any:
    # Without their classes, keys may be unhashable or equal to each other.
    with suppress(TypeError):
        if len(mapping := _pairs(flat)) * 2 == len(flat):
            return mapping
    return list(zip(flat[::2], flat[1::2], strict=True))


def _plain_set(cls: type, items: list[Any]) -> Any:
    with suppress(TypeError):
        if len(members := cls(items)) == len(items):
            return members
    return items


_FAMILIES = {family.tag: family for family in FAMILIES}
WITHOUT_CLASSES = readers(
    READERS | {family.tag: partial(_flatten, family) for family in FAMILIES} | {tags.COLUMNS: _flatten_columns}
)
_TYPED = readers(
    READERS
    | {leaf.tag: leaf.build for leaf in LEAVES.values()}
    | {family.tag: partial(_build, family) for family in FAMILIES}
    | {tag: cls for cls, tag in tags.SEQUENCES.items()}
    | {tags.PAIRS: _pairs, tags.COLUMNS: _build_columns}
)
_PLAIN = (
    _TYPED
    | WITHOUT_CLASSES
    | readers(
        {
            tags.PAIRS: _plain_pairs,
            tags.SET: partial(_plain_set, set),
            tags.FROZENSET: partial(_plain_set, frozenset),
        }
    )
)
