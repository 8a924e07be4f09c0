"""Fingerprints of what a step was given, and idempotency keys. All are on disk, so none may ever change.

Plain arguments are hashed as a MessagePack array with sorted keys, which never begins with a letter.
In the canonical form of any others, a value is a letter for its type, then a length and its content. Members of dicts
and sets are sorted by their own forms, and a long form is replaced by its hash.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import lru_cache, partial
from struct import Struct
from types import FunctionType, MethodType
from typing import Any

from blake3 import blake3
from msgspec import msgpack
from pydantic import BaseModel

from ..errors import UnstorableValue
from ..settings import Settings
from . import tags
from .cbor import decode, encode
from .classes import refer
from .leaves import LEAVES
from .objects import Family, family_of, inborn_family
from .plain import SCALARS as SCALARS
from .plain import PackedCopy, is_flat, plain_levels, unpacked

IMMUTABLE = SCALARS | LEAVES.keys() - {bytearray}
_LONGEST_FORM = 256
_CAPTURE_DEPTH = 100
_pack_float = Struct(">d").pack
sorted_msgpack = msgpack.Encoder(order="deterministic").encode


class TooDeep(Exception):
    pass


class Canonical:
    __slots__ = ("is_partial", "seen")

    knows_own_types = False  # Format 1 counted them, and attrs classes, by their type alone.

    def __init__(self) -> None:
        self.seen: dict[tuple[int, int], tuple[bytes, Any]] = {}  # Shared parts are walked once.
        self.is_partial = False  # Some part has counted by its type alone.

    def form(self, value: Any, room: int) -> bytes:
        """`room` is how many more levels may nest."""
        cls = type(value)
        if value is None:
            return b"n"
        if cls is bool:
            return b"t" if value else b"f"
        if cls is float:  # Processors disagree about the sign of NaN.
            return b"d" + _pack_float(value) if value == value else b"N"
        if self.seen and (known := self.seen.get((id(value), room))):
            return known[0]
        if cls is str:
            letter, content = b"s", value.encode("utf-8", "surrogatepass")
        elif cls is int:
            letter, content = b"i", b"%x" % value
        elif cls is bytes:
            letter, content = b"b", value
        else:
            letter, content = self._compound(value, cls, room)
        if len(content) <= _LONGEST_FORM:
            return b"%b%d:%b" % (letter, len(content), content)
        form = b"%b#%b" % (letter, blake3(content).digest())
        self.seen[id(value), room] = form, value  # The value is kept alive, so its id is not reused.
        return form

    def _compound(self, value: Any, cls: type, room: int) -> tuple[bytes, bytes]:
        if cls is dict or cls is list or cls is tuple or cls is set or cls is frozenset:
            if room <= 0:
                raise TooDeep
            form, room = self.form, room - 1
            if cls is dict:
                pairs = [
                    (_name(key) if type(key) is str and len(key) < 64 else form(key, room)) + form(item, room)
                    for key, item in value.items()
                ]
                pairs.sort()
                return b"M", b"".join(pairs)
            forms = [form(item, room) for item in value]
            if cls is list or cls is tuple:
                return b"L" if cls is list else b"T", b"".join(forms)
            return b"S" if cls is set else b"F", b"".join(sorted(forms))
        # Without the module, which changes when a file is run as a script or a library is rearranged.
        name = _name(cls.__qualname__)
        try:
            if leaf := LEAVES.get(cls):
                return b"V", name + self.form(leaf.take(value), 2)
            family = family_of(cls) if self.knows_own_types else _family_in_format_1(cls)
            if not family:
                raise TypeError
            refer(cls)
            notes, fields, _ = family.take(value)
        except Exception:
            self.is_partial = True
            return b"?", name
        if notes and isinstance(value, Enum):  # An enum counts as it is stored: by the member's name.
            return b"E", name + self.form(notes, 0)
        return b"O", name + self.form(self.fields(cls, fields), room)

    def fields(self, cls: type, fields: dict[str, Any]) -> dict[str, Any]:
        """Those of an object's fields that count."""
        return fields


@lru_cache(maxsize=4096)
def _family_in_format_1(cls: Any) -> Family | None:
    family = inborn_family(cls)
    return None if family and family.tag == tags.DATACLASS and not is_dataclass(cls) else family


class _RequiredFields(Canonical):
    """Hashes a value without the fields that have a default, so that a class can gain such a field."""

    def fields(self, cls: type, fields: dict[str, Any]) -> dict[str, Any]:
        names = _required_of_frozen(cls)
        return fields if names is None else {name: fields.get(name) for name in names}


@lru_cache(maxsize=4096)
def _required_of_frozen(cls: Any) -> list[str] | None:
    if is_dataclass(cls) and cls.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return [each.name for each in fields(cls) if each.default is each.default_factory is MISSING]
    if issubclass(cls, BaseModel) and cls.model_config.get("frozen"):
        return [name for name, each in cls.model_fields.items() if each.is_required()]
    return None


@lru_cache(maxsize=4096)
def _name(text: str) -> bytes:
    return Canonical().form(text, 0)


def input_hash(args: tuple[Any, ...], limits: Settings, canonical: Canonical | None = None) -> bytes:
    """32 bytes that differ when the arguments do. What cannot be stored counts by its type alone."""
    if not args:
        return _NO_ARGUMENTS
    if plain_levels(args) and (digest := plain_hash(args)):
        return digest
    return canonical_hash(args, limits.max_depth, canonical or Canonical())


def plain_hash(args: tuple[Any, ...]) -> bytes | None:
    """None if there is a lone surrogate in some text."""
    try:
        return blake3(sorted_msgpack(args)).digest()
    except UnicodeEncodeError:
        return None


class _Current(Canonical):
    knows_own_types = True


def full_hash(value: Any) -> bytes:
    return canonical_hash((value,), _CAPTURE_DEPTH, _Current())


def holds_unstorable(value: Any) -> bool:
    canonical = _Current()
    canonical_hash((value,), _CAPTURE_DEPTH, canonical)
    return canonical.is_partial


def canonical_hash(args: tuple[Any, ...], max_depth: int, canonical: Canonical) -> bytes:
    forms = []
    for argument in args:
        try:
            forms.append(canonical.form(argument, max_depth))
        except TooDeep:
            canonical.is_partial = True
            forms.append(b"!" + canonical.form(type(argument).__qualname__, 0))
    return blake3(b"".join(forms)).digest()


_NO_ARGUMENTS = blake3(b"").digest()


def captured(fn: Callable[..., Any]) -> dict[str, bytes] | None:
    """As format 1 recorded them: short hashes, by name, of the immutable plain values that a function carries."""
    values: dict[str, Any] = {}
    if isinstance(fn, partial):
        values = {f"argument {place}": value for place, value in enumerate(fn.args, 1)} | fn.keywords
        fn = fn.func
    if type(fn) is MethodType:
        fn = fn.__func__
    if type(fn) is FunctionType:
        code = fn.__code__
        if fn.__closure__:
            for name, cell in zip(code.co_freevars, fn.__closure__, strict=True):
                try:
                    values[name] = cell.cell_contents
                except ValueError:  # Not assigned yet.
                    continue
        if fn.__defaults__:
            names = reversed(code.co_varnames[: code.co_argcount])
            values = dict(zip(names, reversed(fn.__defaults__), strict=False)) | values
        if fn.__kwdefaults__:
            values = fn.__kwdefaults__ | values
    hashes = {}
    for name, value in values.items():
        if type(value) in SCALARS or _is_immutable(value, records=True):
            with suppress(TooDeep):
                hashes[name] = blake3(_RequiredFields().form(value, _CAPTURE_DEPTH)).digest(8)
    return hashes or None


def _is_immutable(value: Any, *, records: bool = False) -> bool:
    """With `records`, frozen dataclasses and models count too."""
    waiting, seen = [value], set()
    while waiting:
        part = waiting.pop()
        cls: type = type(part)
        if cls is frozenset or (issubclass(cls, tuple) and (cls is tuple or family_of(cls))):
            if id(part) not in seen:
                seen.add(id(part))
                waiting += part
        elif records and (names := _required_of_frozen(cls)) is not None:
            if id(part) not in seen:
                seen.add(id(part))
                waiting += [getattr(part, name, None) for name in names]
        elif cls not in IMMUTABLE and not issubclass(cls, Enum):
            return False
    return True


def copied(args: tuple[Any, ...], limits: Settings) -> tuple[Any, ...]:
    """The arguments, with a copy of each that is mutable and storable, so a step cannot change the run."""
    for argument in args:
        if type(argument) not in IMMUTABLE:
            return unpacked(tuple([_copy(each, limits) for each in args]))
    return args


def _copy(value: Any, limits: Settings) -> Any:
    cls = type(value)
    if cls in IMMUTABLE or cls is PackedCopy:
        return value
    if issubclass(cls, BaseException):  # A copy of an exception has no traceback.
        return value
    if is_flat(value):
        return value.copy()
    if cls is not dict and cls is not list and _is_immutable(value):
        return value
    try:
        return decode(encode(value, limits))
    except UnstorableValue:
        return value


def step_key(run_id: str, nonce: bytes, step: str, invocation: int) -> str:
    """The idempotency key of one invocation of a step in one run."""
    run, name = run_id.encode(), step.encode("utf-8", "surrogatepass")
    parts = (len(run), run, len(nonce), nonce, len(name), name, invocation)
    return blake3(b"mqttflow step %d:%b%d:%b%d:%b%d" % parts).hexdigest()


def shared_key(key: str) -> str:
    """The idempotency key of a step with `key=`, which is the same in every run."""
    name = key.encode("utf-8", "surrogatepass")
    return blake3(b"mqttflow shared %d:%b" % (len(name), name)).hexdigest()
