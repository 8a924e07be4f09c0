"""The named schemas of one document. Both formats keep them under `components/schemas`."""

import re
from collections.abc import Container
from importlib.metadata import version
from typing import Any

import msgspec

from ...topics.commands import CommandSpec

Json = dict[str, Any]

HOME = "#/components/schemas/"
_DATA = frozenset({"const", "default", "enum", "examples"})
_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas"})


def info() -> Json:
    return {"title": "mqttflow", "version": version("mqttflow")}


def option_schemas(spec: CommandSpec) -> Json:
    return {name: msgspec.json.schema(kind) for name, kind in spec.options.items()}


def object_with(name: str, schema: Json) -> Json:
    return {"type": "object", "properties": {name: schema}, "required": [name]}


def key_for(name: str, taken: Container[str]) -> str:
    """Keys of components allow fewer characters than our names do."""
    key = stem = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    n = 1
    while key in taken:
        n += 1
        key = f"{stem}-{n}"
    return key


class Schemas:
    def __init__(self) -> None:
        self.named: Json = {}

    def ours(self, kind: Any) -> Json:
        [schema], named = msgspec.json.schema_components([kind], ref_template=HOME + "{name}")
        self.named.update(named)
        return schema

    def users(self, name: str, schema: Json) -> Json:
        """Add a user's schema. Its own `$defs` would be out of reach inside a document, so each becomes a component."""
        key = self._reserve(name)
        keys = {inner: self._reserve(f"{key}.{inner}") for inner in schema.get("$defs", ())}
        moves = {f"#/$defs/{inner}": HOME + new for inner, new in keys.items()}
        for inner, new in keys.items():
            self.named[new] = _moved(schema["$defs"][inner], moves)
        self.named[key] = _moved({word: part for word, part in schema.items() if word != "$defs"}, moves)
        return {"$ref": HOME + key}

    def _reserve(self, name: str) -> str:
        key = key_for(name, self.named)  # A user's key always has a dot, and ours never do.
        self.named[key] = {}
        return key


def _moved(schema: Any, moves: dict[str, str]) -> Any:
    if isinstance(schema, list):
        return [_moved(part, moves) for part in schema]
    if not isinstance(schema, dict):
        return schema
    moved: Json = {}
    for word, part in schema.items():
        if word == "$ref":
            moved[word] = moves.get(part, part)
        elif word in _BY_NAME:
            moved[word] = {name: _moved(inner, moves) for name, inner in part.items()}
        elif word != "discriminator":  # The two formats disagree on its form, and `oneOf` says the same.
            moved[word] = part if word in _DATA else _moved(part, moves)
    return moved
