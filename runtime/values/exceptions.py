"""Exceptions taken apart and put together again, without calling an `__init__` whose signature is unknown."""

from types import BuiltinFunctionType
from typing import Any, get_args

from pydantic_core import PydanticCustomError, ValidationError
from pydantic_core.core_schema import ErrorType

from .attributes import read_attributes, write_attributes

_LONGEST_MESSAGE = 8192
_PYDANTIC_ERRORS = frozenset(get_args(ErrorType))


def clip(text: str, longest: int) -> str:
    """Text that UTF-8 can hold, with its middle left out if it is too long."""
    if len(text) > longest:
        half = longest // 2
        text = f"{text[:half]} [{len(text) - 2 * half:,} characters left out] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode()


def message_of(error: BaseException) -> str:
    try:
        return clip(str(error), _LONGEST_MESSAGE)
    except Exception:
        return f"<str() of this {type(error).__name__} failed>"


def read_exception_state(error: BaseException) -> dict[str, Any]:
    state = read_attributes(error) | {"args": error.args}
    if isinstance(error, AttributeError):
        state.pop("obj", None)  # The object that lacked the attribute, which Python keeps only for "Did you mean".
    return state


def take_exception(error: BaseException) -> dict[str, Any]:
    """The exception's state. Raises if `build_exception` would not make the same exception from that state."""
    state = read_exception_state(error)
    if isinstance(error, ValidationError):
        state |= {"title": error.title, "errors": error.errors(include_url=False), "input_type": "python"}
        if message_of(build_exception(type(error), state)) != message_of(error):
            state["input_type"] = "json"  # pydantic words its messages by this, and does not reveal it.
    elif isinstance(error, BaseExceptionGroup) and error.args == (error.message, list(error.exceptions)):
        del state["args"]  # Storing the members there too would double the size with each nested group.
    if isinstance(error, BlockingIOError) and hasattr(error, "characters_written"):
        state["characters_written"] = error.characters_written
    rebuilt = build_exception(type(error), state)
    if type(rebuilt) is not type(error) or message_of(rebuilt) != message_of(error):
        raise ValueError("it keeps state outside its arguments and attributes")
    return state


def build_exception(cls: Any, state: dict[str, Any]) -> Any:
    state = dict(state)
    error: Any
    if issubclass(cls, ValidationError):
        lines = [_pydantic_line(line) for line in state.pop("errors")]
        error = cls.from_exception_data(state.pop("title"), lines, state.pop("input_type"))
    elif issubclass(cls, BaseExceptionGroup):
        error = BaseExceptionGroup.__new__(cls, state.pop("message"), list(state.pop("exceptions")))
    else:
        native: Any = cls
        while not isinstance(vars(native).get("__new__"), BuiltinFunctionType):
            native = native.__base__
        error = native.__new__(cls)
    for name in ("args", "characters_written"):
        if name in state:
            object.__setattr__(error, name, state.pop(name))
    write_attributes(error, state)
    return error


def _pydantic_line(line: dict[str, Any]) -> dict[str, Any]:
    if line["type"] in _PYDANTIC_ERRORS:
        return line
    return line | {"type": PydanticCustomError(line["type"], line["msg"], line.get("ctx"))}
