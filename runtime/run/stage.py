"""Where workflow code runs: on its own loop, with recorded clocks and chance, under the watchdog."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import TypeVar

from ..breadcrumb import CRASHES_TO_BLOCK, Breadcrumb
from ..definition import Definitions
from ..loading import application_modules
from ..settings import Settings
from ..store.base import History
from ..store.records import AnyEntry, Run
from ..values import failures
from ..values.failures import Failure
from .execution import Blobs, Execution
from .loop import Halt, RunLoop
from .standins import StandIns
from .unwinding import unwind
from .watchdog import Stalled, Watchdog

T = TypeVar("T")

REPLAY_SLICE = 500

# From 3.14, the current task is kept per thread instead of per loop, and ours must step aside.
_ONE_TASK_A_THREAD = sys.version_info >= (3, 14)


class Blocked(Exception):
    """The run cannot go on until somebody mends something."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Stage:
    def __init__(self, definitions: Definitions, limits: Settings) -> None:
        self.definitions = definitions
        self.limits = limits
        self.watchdog = Watchdog()
        self.breadcrumb = Breadcrumb()
        self.journal_full = (
            f"The run has reached the limit of {limits.max_journal_entries:,} journal entries. Raise "
            "max_journal_entries and resume it, and let long-lived runs call ctx.continue_as_new()."
        )
        self.when_unused: Callable[[Execution, Callable[[], None]], None] = lambda _, callback: callback()
        self._discarded: set[Execution] = set()
        self._stand_ins = StandIns(application_modules([each.cls for each in definitions.values()]))

    def close(self) -> None:
        for execution in list(self._discarded):
            self._unwind(execution)
        self._stand_ins.close()
        self.watchdog.close()
        self.breadcrumb.close()

    def create(self, run: Run) -> Execution:
        definition = self.definitions.get(run.workflow)
        if definition is None:
            message = f"The application has no workflow {run.workflow!r}. Bring it back, then resume."
            raise Blocked(Failure("WorkflowMissing", message, ""))
        return Execution(run, definition, self)

    def feed(self, execution: Execution, n: int, entry: AnyEntry, blobs: Blobs) -> None:
        self._advance(execution, lambda: execution.feed(n, entry, blobs))

    def replay(self, execution: Execution, history: History) -> Iterator[None]:
        """Bring new code to where the run was. It yields now and then, for the caller to let others run."""

        def feed_slice(start: int) -> None:
            for n in range(start, min(start + REPLAY_SLICE, execution.run.fed)):
                self.watchdog.progress += 1
                execution.feed(n, history.journal[n], history.blobs)

        recorded = execution.recorded = deque(sorted(history.checkpoints.values(), key=attrgetter("position")))
        while recorded and recorded[0].position < 0:  # Carried over by `continue_as_new`.
            execution.keep_shared(recorded.popleft(), history.blobs)
        execution.replaying = True
        for start in range(0, execution.run.fed, REPLAY_SLICE):
            if start:
                yield
            self._advance(execution, partial(feed_slice, start))
        execution.replaying, execution.recorded = False, None

    def discard(self, execution: Execution) -> None:
        """Unwinding changes variables, such as the `e` of `except … as e`, so it waits for bodies to land."""
        self._discarded.add(execution)
        self.when_unused(execution, partial(self._unwind, execution))

    def _unwind(self, execution: Execution) -> None:
        if execution in self._discarded:
            self._discarded.remove(execution)
            with suppress(Stalled):
                self.perform(execution.loop, partial(unwind, execution))

    def perform(self, loop: RunLoop, function: Callable[[], T]) -> T:
        host = asyncio._get_running_loop()
        task = asyncio.current_task(host) if _ONE_TASK_A_THREAD and host else None
        if task:
            asyncio._leave_task(task.get_loop(), task)
        asyncio._set_running_loop(loop)
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(loop.generator_began, loop.generator_dropped)
        self._stand_ins.install()
        try:
            return self.watchdog.call(function)
        finally:
            self._stand_ins.remove()
            sys.set_asyncgen_hooks(hooks[0], hooks[1])
            asyncio._set_running_loop(host)
            if task:
                asyncio._enter_task(task.get_loop(), task)

    def _advance(self, execution: Execution, function: Callable[[], object]) -> None:
        breadcrumb, id = self.breadcrumb, execution.run.id
        if breadcrumb.crashes and breadcrumb.crashes.get(id, 0) >= CRASHES_TO_BLOCK:
            self.discard(execution)
            why = (
                f"The process died {CRASHES_TO_BLOCK} times in a row while this run's own code was executing. "
                "Mend `run` (a crash in native code, or too much memory?), then resume."
            )
            raise Blocked(Failure("CrashLoop", why, ""))
        breadcrumb.enter(id)
        try:
            self.perform(execution.loop, function)
        except (Halt, Stalled, Exception, SystemExit) as error:
            raise self._blocked(execution, error) from None
        finally:
            breadcrumb.leave()

    def _blocked(self, execution: Execution, error: BaseException) -> Blocked:
        if execution.loop.fault:
            failure = execution.loop.fault
        elif isinstance(error, Stalled):
            failure = Failure(
                "Stalled",
                f"`run` went on for 2 s without waiting for anything, at {error.where}. "
                "Move long work into a step, then resume.",
                "",
            )
        else:
            failure = failures.record(error, self.limits)
        self.discard(execution)
        return Blocked(failure)
