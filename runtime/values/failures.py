"""An exception as it is recorded, and as it is raised again on replay."""

from collections.abc import Iterator
from contextlib import suppress
from traceback import TracebackException
from typing import Any

import msgspec
from pydantic import ValidationError

from ..errors import StepError
from ..origins import Origin, class_origin, origin
from ..settings import Settings
from .cbor import decode, encode
from .classes import refer
from .exceptions import build_exception, clip, message_of
from .redaction import Redaction
from .step_errors import PartialError, step_error_class

_LONGEST_TRACEBACK = 32_768
_MOST_FRAMES = 100
_MOST_NESTED = 3  # Levels of exceptions in attributes, which may hold each other.


class Failure(msgspec.Struct, array_like=True, gc=False):
    type: str
    message: str
    traceback: str
    packed: bytes | None = None  # What is raised again, as a stored value. None means a plain StepError.


def record(error: BaseException, limits: Settings) -> Failure:
    """Never raises."""
    recording = _Recording(limits)
    kept, packed = recording.keep(error, 0)
    traceback = clip(recording.redaction(error, 0).text(_traceback(error)), _LONGEST_TRACEBACK)
    return Failure(*_summary(kept), traceback, packed)


def rebuild(failure: Failure) -> Exception:
    """Raises UnreadableValue if the exception's class is gone."""
    if failure.packed is None:
        return StepError(failure.type, failure.message)
    error: Exception = decode(failure.packed)
    return error


def _summary(error: BaseException) -> tuple[str, str]:
    name, message = type(error).__name__, message_of(error)
    if isinstance(error, PartialError):
        name = error.type
    elif type(error) is StepError:  # A StepError replaces another exception, which is the one to report.
        name, _, message = message.partition(": ")
    return clip(name, 200), message


class _Recording:
    def __init__(self, limits: Settings) -> None:
        self._limits = limits
        self._kept: dict[int, tuple[BaseException, Exception, bytes | None]] = {}

    def keep(self, error: BaseException, depth: int) -> tuple[Exception, bytes | None]:
        """The exception, or its replacement if it cannot be stored whole; and the stored form."""
        if id(error) not in self._kept:
            self._kept[id(error)] = error, *self._choose(error, depth)
        return self._kept[id(error)][1:]

    def redaction(self, error: BaseException, depth: int) -> Redaction:
        def nested(other: BaseException) -> BaseException:
            return self.keep(other, depth + 1)[0] if depth < _MOST_NESTED else self._plain(other)

        return Redaction(error, nested)

    def _choose(self, error: BaseException, depth: int) -> tuple[Exception, bytes | None]:
        with suppress(Exception):
            for candidate in self._candidates(error, depth):
                if packed := _faithfully(candidate, self._limits):
                    return candidate, packed
        return self._plain(error), None

    def _plain(self, error: BaseException) -> StepError:
        name, message = _summary(error)
        return StepError(name, self.redaction(error, 0).text(message))

    def _candidates(self, error: BaseException, depth: int) -> Iterator[Exception]:
        """The forms in which the exception could be stored, the most complete first."""
        # Futures and coroutines refuse to carry the two Stop exceptions.
        if not isinstance(error, Exception) or isinstance(error, StopIteration | StopAsyncIteration):
            return
        if isinstance(error, ExceptionGroup):
            yield from self._groups(error, depth)
            return
        redaction = self.redaction(error, depth)
        cause = error.__cause__ or error.__context__
        quoted = message_of(cause) if cause is not None and _is_from_a_library(cause) else ""
        quotes_a_secret = redaction.text(quoted) != quoted and quoted in message_of(error)
        if not (quotes_a_secret or (_is_from_a_library(error) and redaction.changes(error))):
            yield error
        plain = self._plain(error)
        least = {"args": (plain.message,), "type": plain.type, "message": plain.message}
        if cls := _partial_class(type(error)):
            state = redaction.state(error)
            yield build_exception(cls, least | state | vars(plain))
            numbers = {name: value for name, value in state.items() if type(value) is int}
            yield build_exception(cls, numbers | least)  # The other attributes may be past the limit of size.

    def _groups(self, group: ExceptionGroup[Exception], depth: int) -> Iterator[Exception]:
        """Each member is recorded on its own, so that one cannot hide the others from `except*`."""
        if depth < self._limits.max_depth // 2:
            members = [self.keep(each, depth + 1)[0] for each in group.exceptions]
            if all(new is old for new, old in zip(members, group.exceptions, strict=True)):
                yield group
            elif type(derived := group.derive(members)) is type(group):
                vars(derived).update(vars(group))
                yield derived


def _is_from_a_library(error: BaseException) -> bool:
    """Only a library's exception is redacted. The application may need its own back exactly as it raised them."""
    if isinstance(error, PartialError | ValidationError):
        return False
    return class_origin(type(error)) in (Origin.INSTALLED, Origin.PYTHON)


def _partial_class(cls: type) -> type | None:
    """The class of a partly recorded exception, made from its nearest class that can be imported and subclassed."""
    bases: list[Any] = [base for base in cls.__mro__ if issubclass(base, Exception)]
    for base in bases:
        if base is not Exception and not issubclass(base, StepError):
            with suppress(Exception):
                refer(base)
                return step_error_class(base)
    return None


def _faithfully(error: Exception, limits: Settings) -> bytes | None:
    try:
        packed = encode(error, limits)
        again = decode(packed)
    except Exception:
        return None
    return packed if type(again) is type(error) and message_of(again) == message_of(error) else None


def _traceback(error: BaseException) -> str:
    """Without our own frames, also in its causes and in a group's members."""
    try:
        summary = TracebackException.from_exception(error, limit=-_MOST_FRAMES, lookup_lines=False, compact=True)
        parts = [summary]
        while parts:
            part = parts.pop()
            part.stack[:] = [frame for frame in part.stack if origin(frame.filename) is not Origin.MQTTFLOW]
            parts += [each for each in (part.__cause__, part.__context__, *(part.exceptions or ())) if each]
        return "".join(summary.format())
    except Exception:
        return f"{type(error).__name__}: {message_of(error)}\n"
