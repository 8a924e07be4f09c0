"""Keeps an input hash valid when a class has gained fields, as long as those still hold their defaults.

A checkpoint records which fields its hashes covered. One from format 1 does not, and for those the fields are guessed.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import combinations, islice
from typing import Any
from zlib import crc32

from pydantic import BaseModel

from ..settings import Settings
from .attributes import declared_fields
from .hashing import Canonical, canonical_hash

MOST_GUESSES = 200

Field = tuple[type, str]

_EMPTY = (list, dict, set, frozenset, tuple)  # Any other factory might draw on the run's random numbers.


class RecordedFields(Canonical):
    """Records which fields it hashes. Given the record of an earlier execution, it leaves out fields added since."""

    def __init__(self, recorded: bytes | None) -> None:
        super().__init__()
        self._recorded = recorded
        self._classes: dict[type, dict[str, Any]] = {}  # For each class, its new fields and their defaults.

    @property
    def noted(self) -> bytes:
        """The record of the hashed fields: four bytes for each field of each class."""
        return b"".join([mark for cls in self._classes for mark in _marks(cls).values()])

    def note(self, cls: type) -> dict[str, Any]:
        """Records the fields of a class, and returns those that are new, with their defaults."""
        new = self._classes.get(cls)
        if new is None:
            new = self._classes[cls] = self._new_fields(cls) if self._recorded else {}
        return new

    def fields(self, cls: type, fields: dict[str, Any]) -> dict[str, Any]:
        new = self.note(cls)
        if not new:
            return fields
        return {name: value for name, value in fields.items() if name not in new or not _is_default(value, new[name])}

    def _new_fields(self, cls: type) -> dict[str, Any]:
        known = _split(self._recorded)
        new = {name for name, mark in _marks(cls).items() if mark not in known}
        return {name: default for name, default in _defaults(cls) if name in new} if new else {}


@lru_cache(maxsize=4096)
def _marks(cls: Any) -> dict[str, bytes]:
    names = (
        getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", None) or declared_fields(cls)
    )
    return {
        name: crc32(f"{cls.__qualname__}.{name}".encode()).to_bytes(4) for name in names or getattr(cls, "_fields", ())
    }


@lru_cache(maxsize=256)
def _split(marks: bytes) -> frozenset[bytes]:
    return frozenset(marks[start : start + 4] for start in range(0, len(marks), 4))


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and (value is default or value == default)


class ChosenFields(Canonical):
    """Hashes only those fields of each object that `choose` returns."""

    def __init__(self, choose: Callable[[type, dict[str, Any]], dict[str, Any]], knows_own_types: bool = False) -> None:
        super().__init__()
        self._choose, self.knows_own_types = choose, knows_own_types

    def fields(self, cls: type, fields: dict[str, Any]) -> dict[str, Any]:
        return self._choose(cls, fields)


def hashed_before(args: tuple[Any, ...], recorded: bytes, limits: Settings) -> bool:
    """Whether some guess at the new fields gives the recorded hash. Only for a mismatch in a format 1 checkpoint."""
    always_default: dict[Field, bool] = {}

    def survey(cls: type, fields: dict[str, Any]) -> dict[str, Any]:
        for name, default in _defaults(cls):
            always_default[cls, name] = always_default.get((cls, name), True) and _is_default(fields.get(name), default)
        return fields

    def hash_without(guess: tuple[Field, ...]) -> bytes:
        rest = ChosenFields(lambda cls, fields: {name: fields[name] for name in fields if (cls, name) not in guess})
        return canonical_hash(args, limits.max_depth, rest)

    canonical_hash(args, limits.max_depth, ChosenFields(survey))
    suspects = [field for field, is_default in reversed(always_default.items()) if is_default]
    return recorded in map(hash_without, islice(_guesses(suspects), MOST_GUESSES))


def _guesses(suspects: list[Field]) -> Iterator[tuple[Field, ...]]:
    """Sets of fields that may be new. The last fields of a class come first, as that is where new ones usually go."""
    for cls in dict.fromkeys(cls for cls, _ in suspects):
        own = tuple(field for field in suspects if field[0] is cls)
        yield from (own[:count] for count in range(1, len(own) + 1))
    for count in range(1, len(suspects) + 1):
        yield from combinations(suspects, count)


def _defaults(cls: Any) -> Iterator[tuple[str, Any]]:
    declared: dict[str, Any]
    if issubclass(cls, BaseModel):
        declared = cls.model_fields
    elif not (declared := declared_fields(cls)):
        yield from getattr(cls, "_field_defaults", {}).items()
        return
    for name, field in declared.items():  # A field without a default has a marker, which no value equals.
        yield name, field.default_factory() if field.default_factory in _EMPTY else field.default
