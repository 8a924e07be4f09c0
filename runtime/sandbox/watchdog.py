"""Stops workflow code that does not come back, and names the user's line that was executing."""

import sys
from collections.abc import Callable
from threading import Lock, get_ident
from types import FrameType
from typing import Any, NoReturn, TypeVar

from ..origins import Origin, origin
from .stacks import user_line, watched_frames
from .stalls import StallDetector, interrupt, take_pending_exception

T = TypeVar("T")


class Stalled(BaseException):
    """Workflow code ran too long without an await. `where` is the user's "file:line: source"."""

    def __init__(self, where: str = "") -> None:
        super().__init__(where)
        self.where = where


class _StalledAgain(Stalled):
    """Also raises from the handler that swallows it, which ends a retry loop with a bare `except`.

    The interpreter builds an injected exception on the stalled thread, the only one that can trace it.
    """

    def __init__(self) -> None:
        super().__init__()
        for frame in watched_frames(sys._getframe(1)):
            if origin(frame.f_code.co_filename) in (Origin.USER, Origin.INSTALLED):
                _Ejector.attach(frame)


class _Ejector:
    """A frame's trace function that raises at each line, so that no handler in that frame gets to run."""

    _raised_in: FrameType | None = None

    @classmethod
    def attach(cls, frame: FrameType) -> None:
        frame.f_trace = cls()
        sys.settrace(lambda *_: None)

    def __call__(self, frame: FrameType, event: str, arg: object) -> Any:
        if event != "line":
            return self
        self._raised_in = frame
        del self  # Otherwise the traceback would keep this object alive.
        raise Stalled

    def __del__(self) -> None:
        # The interpreter has just turned tracing off and dropped this, as it does when a trace function raises.
        if self._raised_in:
            self.attach(self._raised_in)


class Watchdog(StallDetector):
    """Raises `Stalled` in a call that goes `seconds` without `progress` changing.

    On the main thread, a signal wakes a call that waits for a socket, a lock or a sleep. Any other C code is stopped
    when it returns.
    """

    def __init__(self, seconds: float = 2.0) -> None:
        super().__init__(seconds, "mqttflow-watchdog")
        self.progress = self._sampled_progress = 0
        self.tripped = False
        self._caller = 0
        self._tracer = sys.gettrace()
        # `call` takes no lock. Each side writes its own flag (`_caller` or `_alert`) before it reads the other's, so at
        # least one of them notices the other.
        self._alert = False
        self._firing = Lock()
        self._unpark()  # Now, since `call` runs where the clocks are patched.

    def call(self, fn: Callable[[], T]) -> T:
        """Returns `fn()`, run on this thread. Not re-entrant."""
        self.progress += 1
        try:
            try:
                self._caller = get_ident()
                if self._parked:
                    self._unpark()
                result = fn()
            finally:
                self._caller = 0
                if self._alert:
                    try:  # Not `with`: from 3.14 the exception can arrive between its acquire and its protection.
                        self._firing.acquire()
                        take_pending_exception()
                    finally:
                        self._firing.release()
        except BaseException as error:
            if not self.tripped:
                raise
            self._report(error)
        if self.tripped:
            self._report(None)
        return result

    def trip(self) -> NoReturn:
        """From inside `call`: stop code that swallows whatever is raised in it, without waiting out the limit."""
        self.where, self.tripped = user_line(sys._getframe()), True
        raise _StalledAgain

    def _report(self, cause: BaseException | None) -> NoReturn:
        self.tripped = self._alert = False
        if sys.gettrace() is not self._tracer:
            sys.settrace(self._tracer)
        if isinstance(cause, KeyboardInterrupt):
            raise cause
        raise Stalled(self.where) from cause

    def _is_busy(self) -> bool:
        return bool(self._caller)

    def _sample(self) -> int | None:
        caller = self._caller
        if self.progress != self._sampled_progress and not self.tripped:
            self._sampled_progress = self.progress
            return None
        return caller or None

    def _fire(self, thread: int, where: str) -> None:
        with self._firing:
            self._alert = True
            if self._caller != thread:
                self._alert = self.tripped
            elif self.tripped:
                interrupt(thread, _StalledAgain)
            elif self.progress == self._sampled_progress:
                self.where, self.tripped = where, True
                interrupt(thread, Stalled)
            else:
                self._alert = False
