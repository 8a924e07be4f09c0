"""The exceptions that workflows and callers meet."""

from enum import StrEnum


class Code(StrEnum):
    """Why a command was refused."""

    UNKNOWN_WORKFLOW = "unknown_workflow"
    UNKNOWN_RUN = "unknown_run"
    UNKNOWN_SIGNAL = "unknown_signal"
    UNKNOWN_UPDATE = "unknown_update"
    UNKNOWN_QUERY = "unknown_query"
    BAD_TOPIC = "bad_topic"
    BAD_PAYLOAD = "bad_payload"
    INVALID_INPUT = "invalid_input"
    CONFLICT = "conflict"
    FINISHED = "finished"
    TOO_LARGE = "too_large"
    FORBIDDEN = "forbidden"
    LOST = "lost"  # Never an answer: the bridge lists what its broker has lost among the rejections.


class Rejected(Exception):
    """A command was refused and had no effect."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class SetupError(Exception):
    """Start-up cannot go on. The message is complete, so it is shown without a traceback."""


class StoreError(Exception):
    """The store could not be read or written just now."""


class UsageError(TypeError):
    """The API was called in a way that cannot work. The message says what to write instead."""


class FatalError(Exception):
    """Raise this from a step to fail it without further retries."""


class _Described:
    """Describes another exception. It is no `Exception`, or a partly recorded one could name it as its class."""

    def __init__(self, type: str, message: str) -> None:
        super().__init__(type, message)  # type: ignore[call-arg]  # The next class is an exception.
        self.type = type
        self.message = message

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class StepError(_Described, Exception):
    """An exception that was not recorded whole. `type` names the original class, which usually catches it too."""


class WaitTimeout(TimeoutError):
    """A wait for a signal, a condition or a message ran out of time."""


class StepTimeout(TimeoutError):
    """An attempt of a step ran longer than its `timeout`."""


class TaskCrashed(Exception):
    """The process that ran an attempt of a task has died."""


class RunTimeout(TimeoutError):
    """A run lasted longer than its workflow's `timeout`."""


class RunFailed(Exception):
    """The run whose result was awaited has failed. The fields describe its exception."""

    def __init__(self, id: str, type: str, message: str, traceback: str) -> None:
        super().__init__(id, type, message, traceback)
        self.id = id
        self.type = type
        self.message = message
        self.traceback = traceback

    def __str__(self) -> str:
        return f"run {self.id} failed with {self.type}: {self.message}"


class HandlerFailed(_Described, Exception):
    """The handler of an update or a query has raised. The fields describe its exception. The run goes on."""


class RunCancelled(Exception):
    """The run whose result was awaited has been cancelled."""


class UnstorableValue(TypeError):
    """A value has a type that cannot be recorded, or is past the limit of size or nesting."""


class UnreadableValue(Exception):
    """A recorded value names a class that is gone, or that no longer fits it."""


def printable(text: str) -> str:
    """Users' text as one harmless line of a log or a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
