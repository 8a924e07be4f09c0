"""The declared type of an input or a signal: it decides how a payload is read, and validates it."""

from asyncio import CancelledError
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from enum import Enum, auto
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from pydantic import ConfigDict, ValidationError, with_config
from pydantic.json_schema import GenerateJsonSchema, NoDefault
from typing_extensions import TypedDict

from ..errors import Code, Rejected, SetupError, printable
from ..settings import Settings
from .cbor import pack
from .exceptions import clip, message_of
from .lowering import Unstorable
from .payloads import Format, Payload, check_size, excerpt, parse_json, read_cbor, read_json, read_text
from .validators import BRANCHES, Validators, adapter_for

_MOST_PROBLEMS = 5
_NESTED = frozenset({"list", "set", "frozenset", "tuple", "dict", "typed-dict", "model", "dataclass", "definition-ref"})
_JSON, _STORED = Format.JSON, Format.STORED


class _Reading(Enum):
    """What a payload in the default format is taken as."""

    JSON = auto()
    TEXT = auto()
    CHOICE = auto()
    RAW = auto()


class Shape:
    def __init__(self, declared: Any, what: str) -> None:
        """`declared` is `Any`, a type that pydantic validates, or `{"field": type}`."""
        self.what = what
        self._reading = _Reading.JSON
        self._validators: Validators | None = None
        self._schema: dict[str, Any] | None = None
        if declared is Any:
            self._schema = {}
            return
        try:
            annotation = _annotation(declared)
            self._adapter = adapter_for(annotation)
            self._validators = Validators(self._adapter.core_schema)
        except Exception as error:
            reason = message_of(error).partition("\n")[0].partition(" Set `arbitrary_types_allowed")[0]
            raise SetupError(
                f"{what} is declared as {declared!r}, which cannot be used: {reason.rstrip('.')}. "
                "Declare a dataclass, a pydantic model, a type such as list[int], or {'field': type}. "
                "mqttflow.storable adds any other class"
            ) from error
        options = _options(annotation)
        self._optional = NoneType in options
        options = [option for option in options if option is not NoneType]
        self._choices = {option for option in options if isinstance(option, str)}
        if options and all(option is bytes for option in options):
            self._reading = _Reading.RAW
        elif options and all(option is str or isinstance(option, str) for option in options):
            self._reading = _Reading.TEXT if str in options else _Reading.CHOICE

    def read(self, payload: Payload, limits: Settings) -> bytes:
        """The validated value in its stored form. Raises only Rejected."""
        if self._validators is not None:
            value = self._validate(self._validators, payload, limits)
        elif payload.format == _STORED:
            return payload.data
        else:
            value = (read_json if payload.format == _JSON else read_cbor)(payload.data, limits)
        try:
            return pack(value, limits)
        except Unstorable as refusal:
            code = Code.TOO_LARGE if refusal.past_limit else Code.INVALID_INPUT
            raise Rejected(code, f"in {self.what}, {refusal}") from None
        except Exception as error:
            raise self._invalid(message_of(error)) from error

    def _validate(self, validators: Validators, payload: Payload, limits: Settings) -> Any:
        data = payload.data
        given: Any
        validate: Callable[[Any], Any] = validators.from_cbor
        if payload.format == Format.CBOR:
            given = read_cbor(data, limits)
        elif payload.format == _STORED:
            given, validate = data, validators.from_stored
        elif self._reading is _Reading.JSON:
            given, validate = parse_json(data, limits)[1], validators.from_json
        else:
            check_size(data, limits)
            if self._reading is _Reading.RAW:
                given = None if self._optional and not data else data
            else:
                given, validate = msgspec.json.encode(self._text(read_text(data))), validators.from_json
        try:
            return validate(given)
        except ValidationError as error:
            raise self._invalid(("the payload is empty; " if not data else "") + describe_problems(error)) from None
        except (Exception, SystemExit, GeneratorExit, CancelledError) as error:  # A validator may raise anything.
            raise self._invalid(f"{type(error).__name__}: {_brief(message_of(error))}") from error

    def _text(self, text: str) -> str | None:
        if self._reading is _Reading.CHOICE and text not in self._choices:
            # The text is none of the choices as it stands, so dropping a line ending or quotes cannot change its
            # meaning.
            text = text.strip()
            if text not in self._choices:
                with suppress(ValueError):
                    quoted: str | None = msgspec.json.decode(text, type=str | None)
                    return quoted
        return None if self._optional and not text and text not in self._choices else text

    def _invalid(self, problem: str) -> Rejected:
        return Rejected(Code.INVALID_INPUT, f"{self.what} is not valid: {problem}")

    def schema(self) -> dict[str, Any]:
        """JSON Schema. What it cannot express allows anything."""
        if self._schema is None:
            try:
                schema = self._adapter.json_schema(schema_generator=_SchemaWriter)
                self._schema = msgspec.json.decode(msgspec.json.encode(schema))
            except Exception:  # A user's hook or example may fail, and the workflow works without a schema.
                self._schema = {}
            if self._reading is _Reading.RAW:
                self._schema = {"type": "string", "contentMediaType": "application/octet-stream"}
            elif self._reading is not _Reading.JSON:
                self._schema["contentMediaType"] = "text/plain"
        return deepcopy(self._schema)


class _SchemaWriter(GenerateJsonSchema):
    ignored_warning_kinds = GenerateJsonSchema.ignored_warning_kinds | {"non-serializable-default"}

    def bytes_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "string", "contentEncoding": "base64"}

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return super().decimal_schema(schema) | {"format": "decimal"}

    def get_default_value(self, schema: Any) -> Any:
        """A list's or an object's default is usually a factory. A form must show it, unless it is empty or varies."""
        inner = schema["schema"]["schema"] if schema["schema"]["type"] == "nullable" else schema["schema"]
        if (factory := schema.get("default_factory")) is None or inner["type"] not in _NESTED:
            return super().get_default_value(schema)
        with suppress(Exception):
            if (default := factory()) and default == factory():
                return default
        return NoDefault

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def _annotation(declared: Any) -> Any:
    if isinstance(declared, str):  # pydantic would look the name up among this module's.
        raise TypeError("give the type itself, without quotes")
    if not isinstance(declared, dict):
        return declared
    fields = {name: _annotation(each) for name, each in declared.items()}
    for each in fields.values():
        adapter_for(each)  # This refuses the unknown types that the config below lets through.
    make: Any = TypedDict
    return with_config(ConfigDict(extra="allow", arbitrary_types_allowed=True))(make("Fields", fields))


def _options(annotation: Any) -> list[Any]:
    """The alternatives of a type, with each Literal and Enum spread into its values."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _options(arguments[0])
    if origin in (Union, UnionType):
        return [option for argument in arguments for option in _options(argument)]
    if origin is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum)):
        values = [each.value if isinstance(each, Enum) else each for each in arguments or annotation]
        return [NoneType if value is None else value for value in values]
    for alias in ("__supertype__", "__value__"):  # NewType, and the `type` statement.
        if hasattr(annotation, alias):
            return _options(getattr(annotation, alias))
    return [annotation]


def _brief(text: str) -> str:
    return printable(clip(text, 300))


def describe_problems(error: ValidationError) -> str:
    problems = []
    for line in error.errors(include_url=False, include_context=False, include_input=False)[:_MOST_PROBLEMS]:
        path = ""
        for part in line["loc"]:
            if isinstance(part, int):
                path += f"[{part}]"
            elif part not in BRANCHES:
                path += "." + (part if part.isprintable() and len(part) <= 40 else excerpt(part))
        message = _brief(line["msg"].removeprefix("Value error, "))
        problems.append(f"{clip(path.removeprefix('.'), 200)}: {message}" if path else message)
    if (more := error.error_count() - len(problems)) > 0:
        problems.append(f"and {more:,} more")
    return "; ".join(problems)
