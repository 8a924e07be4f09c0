"""Chooses what is recorded of an exception that may hold a request, with its headers, login and keys."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property
from types import NoneType
from typing import Any

from pydantic import SecretBytes, SecretStr

from .classes import refer
from .exceptions import clip, read_exception_state
from .leaves import LEAVES
from .objects import family_of
from .step_errors import Excerpt

HIDDEN = "***"

_LONGEST_TEXT = 65_536
_MOST_ITEMS = 10_000
_MOST_LEVELS = 8
_SHORTEST_SECRET = 8  # Shorter text is too likely to occur in a message by chance.
_NUMBERS = (NoneType, bool, int, float)

_SECRET = r"authoriz|(?<![a-z])auth(?![a-z])|cookie|token|secret|passw|credential|(api|access|private)[-_]?key"
_SECRET_NAME = re.compile(rf"header|hdrs|{_SECRET}", re.IGNORECASE)
names_a_secret = re.compile(_SECRET, re.IGNORECASE).search
_SECRET_HEADER = re.compile(rf"key|signature|{_SECRET}", re.IGNORECASE)
_SECRETS_IN_TEXT = [
    re.compile(r"(://)[^\s/'\"]+(?=@)"),  # The login in a URL.
    re.compile(r"((?<=\S)[?&][\w.%\[\]-]{1,100}=)[^\s&#'\"<>)]+"),  # Any value in a query: keys go by many names.
    re.compile(r"(\bBearer |\bAuthorization: (?:\w+ )?)[\w.~+/=-]{8,}"),
    re.compile(r"(\bpassword=)[^\s&'\",)]+"),  # In a database's connection string.
]

# Only these attributes are read of an object that cannot be stored. Any other might be a key, or wait for the network.
_URLS = ("url", "real_url")
_FACTS = (
    *("status_code", "status", "reason", "reason_phrase", "method", "host", "port"),
    *("ok", "is_success", "is_error", "is_client_error", "is_server_error"),
    *("sqlstate", "severity", "message_primary", "message_detail", "message_hint"),
    *("schema_name", "table_name", "column_name", "constraint_name"),
)
_PARTS = ("request", "response", "diag")  # Properties of an exception that give such objects.

LEFT_OUT: Any = object()


def _attribute(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:
        return LEFT_OUT


def _sent_secrets(error: BaseException) -> Iterator[str]:
    """The keys in the headers of the failed request, which a server may quote in its answer."""
    for name in ("request", "request_info"):
        headers = _attribute(_attribute(error, name), "headers")
        for header, value in headers.items() if isinstance(headers, Mapping) else ():
            if isinstance(value, str) and _SECRET_HEADER.search(str(header)):
                yield value.rpartition(" ")[2]


class Redaction:
    """One walk over one exception. A method returns the very object that it was given if all of it may be stored."""

    def __init__(self, error: BaseException, nested: Callable[[BaseException], BaseException]) -> None:
        """`nested` gives what is recorded of another exception that this one holds."""
        self._nested = nested
        self._room = _MOST_ITEMS
        self._secrets: set[str] = set()
        with suppress(Exception):
            for each in filter(None, (error, error.__cause__, error.__context__)):
                self._secrets.update(secret for secret in _sent_secrets(each) if len(secret) >= _SHORTEST_SECRET)

    def text(self, text: str) -> str:
        redacted = text
        for secret in sorted(self._secrets, key=len, reverse=True):
            redacted = redacted.replace(secret, HIDDEN)
        for pattern in _SECRETS_IN_TEXT:
            redacted = pattern.sub(rf"\1{HIDDEN}", redacted)
        return text if redacted == text else redacted

    def changes(self, error: BaseException) -> bool:
        state = read_exception_state(error)
        return self._mapping(state, _MOST_LEVELS) is not state

    def state(self, error: BaseException) -> dict[str, Any]:
        """What may be stored of its arguments and attributes, and of the properties that are commonly read."""
        state = read_exception_state(error)
        for name in (*_FACTS, *_PARTS):
            if isinstance(inspect.getattr_static(type(error), name, None), property | cached_property):
                state[name] = _attribute(error, name)
        return self._mapping(state, _MOST_LEVELS)

    def _value(self, value: Any, levels: int) -> Any:
        cls = type(value)
        if cls in _NUMBERS:
            return value
        self._room -= 1
        if value is LEFT_OUT or self._room < 0 or levels == 0 or cls in (SecretStr, SecretBytes):
            return LEFT_OUT
        if cls is str or cls is bytes:
            return self._string(value)
        if cls is dict:
            return self._mapping(value, levels - 1)
        if cls in (list, tuple, set, frozenset):
            items = [self._value(each, levels - 1) for each in value]
            unchanged = all(new is old for new, old in zip(items, value, strict=True))
            return value if unchanged else cls(None if each is LEFT_OUT else each for each in items)
        if cls in LEAVES:
            text = str(value)
            return value if (redacted := self.text(text)) is text else redacted
        if isinstance(value, BaseException):
            return self._nested(value)
        try:
            return self._object(value, levels - 1)
        except Exception:
            return LEFT_OUT

    def _string(self, value: str | bytes) -> str | bytes:
        if isinstance(value, str):
            kept: str | bytes = clip(self.text(value), _LONGEST_TEXT)
        else:
            kept = self.text(value.decode("latin-1")).encode("latin-1")[:_LONGEST_TEXT]
        return value if kept == value else kept

    def _mapping(self, mapping: dict[Any, Any], levels: int) -> dict[Any, Any]:
        kept = {}
        for name, value in mapping.items():
            is_secret = isinstance(name, str) and type(value) not in _NUMBERS and _SECRET_NAME.search(name)
            if is_secret or self._value(name, levels) is not name:
                continue
            if (redacted := self._value(value, levels)) is not LEFT_OUT:
                kept[name] = redacted
        unchanged = len(kept) == len(mapping) and all(kept[name] is mapping[name] for name in kept)
        return mapping if unchanged else kept

    def _object(self, value: Any, levels: int) -> Any:
        cls: type = type(value)
        if family := family_of(cls):
            with suppress(ValueError):
                refer(cls)
                _, fields, hidden = family.take(value)
                if self._mapping(fields, levels) is fields and self._mapping(hidden, levels) is hidden:
                    return value
            if isinstance(value, Enum):
                return self._value(value.value, levels)
        facts: dict[str, Any]
        facts = {name: each for name in _FACTS if isinstance(each := _attribute(value, name), str | int)}
        facts |= {name: str(each) for name in _URLS if (each := _attribute(value, name)) not in (LEFT_OUT, None)}
        # httpx and requests keep a body here once they have read it. Their `text` might still have to read it.
        if isinstance(body := getattr(value, "__dict__", {}).get("_content"), bytes) and "status_code" in facts:
            facts |= {"content": body, "text": body.decode(errors="replace")}
        return Excerpt(cls.__name__, self._mapping(facts, levels)) if facts else LEFT_OUT
