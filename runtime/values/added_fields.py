"""Recognises an input hash from before a class gained fields, as long as those still hold their defaults."""

import dataclasses
from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any

from pydantic import BaseModel

from ..settings import Settings
from .hashing import Canonical, canonical_hash

MOST_GUESSES = 200

Field = tuple[type, str]

_EMPTY = (list, dict, set, frozenset, tuple)  # Any other factory might draw on the run's chance.


class _Without(Canonical):
    def __init__(self, omitted: tuple[Field, ...]) -> None:
        super().__init__()
        self._omitted = omitted

    def fields(self, cls: type, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if (cls, name) not in self._omitted}


class _Survey(Canonical):
    def __init__(self) -> None:
        super().__init__()
        self.always_default: dict[Field, bool] = {}

    def fields(self, cls: type, fields: dict[str, Any]) -> dict[str, Any]:
        for name, default in _defaults(cls):
            value = fields.get(name)
            is_default = type(value) is type(default) and (value is default or value == default)
            self.always_default[cls, name] = self.always_default.get((cls, name), True) and is_default
        return fields


def hashed_before(args: tuple[Any, ...], recorded: bytes, limits: Settings) -> bool:
    """The record does not say which fields there were, so this guesses. It is called only after a mismatch."""
    survey = _Survey()
    canonical_hash(args, limits.max_depth, survey)
    suspects = [field for field, is_default in reversed(survey.always_default.items()) if is_default]
    guesses = islice(_guesses(suspects), MOST_GUESSES)
    return any(canonical_hash(args, limits.max_depth, _Without(guess)) == recorded for guess in guesses)


def _guesses(suspects: list[Field]) -> Iterator[tuple[Field, ...]]:
    """The last fields of one class first, as that is where new ones usually go."""
    for cls in dict.fromkeys(cls for cls, _ in suspects):
        own = tuple(field for field in suspects if field[0] is cls)
        yield from (own[:count] for count in range(1, len(own) + 1))
    for count in range(1, len(suspects) + 1):
        yield from combinations(suspects, count)


def _defaults(cls: type) -> Iterator[tuple[str, Any]]:
    declared: dict[str, Any]
    if issubclass(cls, BaseModel):
        declared = cls.model_fields
    elif dataclasses.is_dataclass(cls):
        declared = {field.name: field for field in dataclasses.fields(cls)}
    else:
        yield from getattr(cls, "_field_defaults", {}).items()
        return
    for name, field in declared.items():  # One without a default has a marker, which no value equals.
        yield name, field.default_factory() if field.default_factory in _EMPTY else field.default
