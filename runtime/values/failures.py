"""An exception as it is recorded, and as it is raised again on replay."""

from traceback import TracebackException

import msgspec

from ..errors import StepError
from ..origins import Origin, origin
from ..settings import Settings
from .cbor import decode, encode
from .exceptions import clip, message_of

_LONGEST_TRACEBACK = 32_768
_MOST_FRAMES = 100


class Failure(msgspec.Struct, array_like=True, gc=False):
    type: str
    message: str
    traceback: str
    packed: bytes | None = None  # The exception as a stored value, if that gives it back faithfully.


def record(error: BaseException, limits: Settings) -> Failure:
    """Never raises."""
    name, message = _summary(error)
    return Failure(name, message, _traceback(error), _pack(error, limits))


def rebuild(failure: Failure) -> Exception:
    """Raises UnreadableValue if the exception's class is gone."""
    if failure.packed is None:
        return StepError(failure.type, failure.message)
    error: Exception = decode(failure.packed)
    return error


def _summary(error: BaseException) -> tuple[str, str]:
    name, message = type(error).__name__, message_of(error)
    if type(error) is StepError:  # It stands in for another, which is the one to report.
        name, _, message = message.partition(": ")
    return clip(name, 200), message


def _pack(error: BaseException, limits: Settings, depth: int = 0) -> bytes | None:
    # Futures and coroutines refuse to carry the two Stop exceptions.
    if not isinstance(error, Exception) or isinstance(error, StopIteration | StopAsyncIteration):
        return None
    packed = _faithfully(error, limits)
    if packed is None and isinstance(error, ExceptionGroup) and depth < limits.max_depth // 2:
        # One member that cannot be rebuilt should not hide the others from `except*`.
        try:
            members = [Failure(*_summary(each), "", _pack(each, limits, depth + 1)) for each in error.exceptions]
            group = error.derive([rebuild(member) for member in members])
            vars(group).update(vars(error))
        except Exception:
            return None
        return _faithfully(group, limits) if type(group) is type(error) else None
    return packed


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
        text = "".join(summary.format())
    except Exception:
        text = f"{type(error).__name__}: {message_of(error)}\n"
    return clip(text, _LONGEST_TRACEBACK)
