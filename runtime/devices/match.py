"""`match={"a.b": value}`: fields of a JSON payload that must have given values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import msgspec

from ..errors import UsageError
from ..values import json

Paths = tuple[str, ...]
Values = tuple[Hashable, ...]

_ABSENT = object()


def encode_match(match: Mapping[str, Any]) -> bytes:
    """As JSON, so that a UUID or an enum compares as the device will spell it."""
    if not isinstance(match, Mapping) or not all(isinstance(path, str) for path in match):
        raise UsageError('`match` maps fields to values: write match={"data.id": 7}')
    data = json.dumps(dict(sorted(match.items())))
    if any(isinstance(value, dict | list) for value in msgspec.json.decode(data).values()):
        raise UsageError('`match` compares single values: name the inner field, as in {"a.b": 1}, or use `where`')
    return data


def decode_match(data: bytes | None) -> tuple[Paths, Values]:
    match = msgspec.json.decode(data) if data else {}
    return tuple(match), tuple(map(_comparable, match.values()))


def values_at(document: Any, paths: Paths) -> Values:
    return tuple(_comparable(_field(document, path)) for path in paths)


def _field(document: Any, path: str) -> Any:
    if isinstance(document, dict) and path in document:  # The name itself may hold a dot.
        return document[path]
    name, dot, rest = path.partition(".")
    if isinstance(document, dict):
        inner = document.get(name, _ABSENT)
    elif isinstance(document, list) and name.isdecimal() and int(name) < len(document):
        inner = document[int(name)]
    else:
        return _ABSENT
    return _field(inner, rest) if dot else inner


def _comparable(value: Any) -> Hashable:
    """To Python, True equals 1; to JSON it does not."""
    if isinstance(value, bool):
        return (value,)
    return _ABSENT if isinstance(value, dict | list) else value
