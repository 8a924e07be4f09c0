"""Replaces steps, times them out in skipped time, and tells one at work from one that a test holds open."""

from __future__ import annotations

import asyncio
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterable
from copy import copy
from itertools import pairwise
from types import FrameType
from typing import Any

from ..runtime.errors import UsageError
from ..runtime.testing import Attempt, Call
from .still_time import StillTime

_EVENT_WAITS = (asyncio.Event.wait.__code__, threading.Event.wait.__code__)
# A library's own events, as in an HTTP client, are set without the test's help.
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


class Steps:
    def __init__(self, time: StillTime, patience: float) -> None:
        self._replacements: dict[str, Callable[..., Any]] = {}
        self._expected: set[str] = set()
        self._names_run: set[str] = set()
        self._time = time
        self._patience = patience
        self._deadlines: dict[Attempt, int] = {}
        self._threads: dict[Attempt, int] = {}
        self._overdue: set[Attempt] = set()

    def replace(self, name: str, fn: Callable[..., Any], optional: bool) -> None:
        self._replacements[name] = fn
        if not optional:
            self._expected.add(name)

    def check_replacements(self) -> None:
        """A misspelt name would let the real step run unnoticed."""
        if self._expected:
            raise UsageError(
                f"replace_step({min(self._expected)!r}) replaced nothing, since no step of that name ran after it. "
                f"The steps that ran: {', '.join(map(repr, sorted(self._names_run)[:20])) or 'none'}. "
                "If it need not run, pass optional=True."
            )

    def intercept(self, attempt: Attempt) -> None:
        call = attempt.call
        self._names_run.add(name := attempt.checkpoint.step)
        if replacement := self._replacements.get(name):
            self._expected.discard(name)
            call = Call(replacement, call.args, call.retry, call.timeout)
        elif call.task:
            call = attempt.task_call()
        if not call.traits.is_async:
            call = copy(call)
            call.fn = self._noting_its_thread(attempt, call.fn)
        attempt.call = call
        if call.timeout is not None:
            self._deadlines[attempt] = self._time.elapsed + call.timeout

    def keep_only(self, in_flight: Iterable[Attempt]) -> None:
        self._deadlines = {attempt: self._deadlines[attempt] for attempt in in_flight if attempt in self._deadlines}

    def until_timeouts(self) -> list[int]:
        return [max(due - self._time.elapsed, 0) for due in self._deadlines.values()]

    def time_out_due(self) -> None:
        for attempt, due in list(self._deadlines.items()):
            if due <= self._time.elapsed:
                del self._deadlines[attempt]
                attempt.expire()

    def give_up_on(self, attempts: Iterable[Attempt]) -> None:
        """Stop waiting for these attempts, which have outlasted `patience` once."""
        self._overdue = set(attempts)

    def is_at_work(self, attempt: Attempt) -> bool:
        is_unsaved = any(each and each.unreported for each in (attempt.meter, attempt.heartbeats))
        return attempt not in self._overdue and bool(is_unsaved or not self.is_held(attempt))

    def is_held(self, attempt: Attempt) -> bool:
        """Whether its own code waits for an `Event` that is not set, or sleeps for longer than the patience."""
        for caller, frame in pairwise(self._frames(attempt)):
            if caller.f_code.co_filename.startswith(_LIBRARIES):
                continue
            if frame.f_code in _EVENT_WAITS:
                return not frame.f_locals["self"].is_set()
            if frame.f_code is asyncio.sleep.__code__:
                return bool(frame.f_locals["delay"] > self._patience)
        return False

    def _frames(self, attempt: Attempt) -> list[FrameType]:
        """The attempt's frames, from the outermost in."""
        if top := sys._current_frames().get(self._threads.get(attempt, 0)):
            return [frame for frame, _ in traceback.walk_stack(top)][::-1]
        frames = []
        awaited: Any = attempt.task and attempt.task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            frames.append(frame)
            awaited = awaited.cr_await
        return frames

    def _noting_its_thread(self, attempt: Attempt, fn: Callable[..., Any]) -> Callable[..., Any]:
        def body(*args: Any, **kwargs: Any) -> Any:
            self._threads[attempt] = threading.get_ident()
            try:
                return fn(*args, **kwargs)
            finally:
                del self._threads[attempt]

        return body
