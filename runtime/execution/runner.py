"""Where workflow code runs: on its own loop, with recorded clocks and randomness, under the watchdog."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter, length_hint
from time import perf_counter
from typing import Protocol

import msgspec

from ..model.entries import AnyEntry
from ..model.journal import Blobs, History, effective
from ..model.records import Run
from ..sandbox.activation_scope import ActivationScope
from ..sandbox.application import Application
from ..sandbox.crash_marker import CRASHES_TO_BLOCK, CrashMarker
from ..sandbox.fingerprint import fingerprint
from ..sandbox.loop import Halt, RunLoop
from ..sandbox.modules import application_modules
from ..sandbox.reach import Reaches
from ..sandbox.watchdog import Stalled, Watchdog
from ..settings import Settings
from ..values import failures
from ..values.failures import Failure
from .definition import Definitions
from .execution import Execution
from .state import RunState
from .unwinding import unwind
from .waiting import Waits

WhenUnused = Callable[[Execution, Callable[[], None]], None]

REPLAY_SLICE_SECONDS = 0.01

_CRASH_LOOP = (
    f"The process died {CRASHES_TO_BLOCK} times in a row while this run's own code was executing. "
    "Mend `run` (a crash in native code, or too much memory?), then resume."
)


class Blocked(Exception):
    """The run cannot go on until somebody mends something."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Performable(Protocol):
    """A call that makes a run's code go on."""

    execution: Execution

    @property
    def perform(self) -> Callable[[], None]: ...


class Activation(msgspec.Struct):
    execution: Execution
    n: int
    entry: AnyEntry
    blobs: Blobs

    def perform(self) -> None:
        self.execution.activate(self.n, self.entry, self.blobs)


class _ReplaySlice(msgspec.Struct):
    execution: Execution
    perform: Callable[[], None]


class Runner:
    def __init__(
        self, definitions: Definitions, limits: Settings, when_unused: WhenUnused = lambda _, then: then()
    ) -> None:
        """`when_unused` calls back once no step of that execution is in flight."""
        self.definitions = definitions
        self.limits = limits
        self.watchdog = Watchdog()
        self.crash_marker = CrashMarker()
        self._when_unused = when_unused
        self._discarded: set[Execution] = set()
        classes = [each.cls for each in definitions.values()]
        self.modules = modules = application_modules(classes)
        self.fingerprint = fingerprint(classes, modules)
        application = Application(modules, classes)
        self.reaches = {cls: Reaches(application, cls) for cls in classes}
        self._scope = ActivationScope(modules)

    def close(self) -> None:
        for execution in list(self._discarded):
            self._unwind(execution)
        self._scope.close()
        self.watchdog.close()
        self.crash_marker.close()

    def create(self, run: Run) -> Execution:
        definition = self.definitions.get(run.workflow)
        if definition is None:
            message = f"The application has no workflow {run.workflow!r}. Bring it back, then resume."
            raise Blocked(Failure("WorkflowMissing", message, ""))
        reaches, loop = self.reaches[definition.cls], RunLoop(run.seed or run.nonce, self.watchdog)
        state = RunState(
            run, definition, self.limits, reaches, self.watchdog, loop, Waits(loop), run.progress, run.tags
        )
        loop.report = state.report
        return Execution(state)

    def may_restart(self, run: Run) -> bool:
        """Whether its workflow has `on_mismatch = "restart"`, and this code has not restarted it before."""
        definition = self.definitions.get(run.workflow)
        is_wanted = definition is not None and definition.cls.on_mismatch == "restart"
        return is_wanted and run.restarted_by != self.fingerprint

    def perform(self, activations: Sequence[Performable], until: float = math.inf) -> tuple[int, Failure | None]:
        """Make one call, and more while `perf_counter` is short of `until`.

        Returns how many went well and, if the next one did not, why its run must be blocked.
        """
        crash_marker, switch_to, call, done = self.crash_marker, self._scope.switch_to, self.watchdog.call, 0
        try:
            with self._scope:
                for activation in activations:
                    execution = activation.execution
                    switch_to(execution.loop)
                    if crash_marker.crashes and crash_marker.crashes.get(execution.state.run.id, 0) >= CRASHES_TO_BLOCK:
                        execution.loop.block("CrashLoop", _CRASH_LOOP)
                    crash_marker.enter(execution.state.run.id)
                    call(activation.perform)
                    done += 1
                    if perf_counter() > until:
                        break
        except (Halt, Stalled, Exception, SystemExit) as error:
            return done, self._failure_of(execution, error)
        finally:
            crash_marker.leave()
        return done, None

    def replay(self, execution: Execution, history: History) -> Iterator[None]:
        """Bring new code to where the run was. It yields now and then, for the caller to let others run."""

        numbers = iter(range(execution.state.run.activated))

        def activate_slice() -> None:
            until = perf_counter() + REPLAY_SLICE_SECONDS
            for n in numbers:
                self.watchdog.progress += 1
                execution.activate(n, journal[n], history.blobs)
                if perf_counter() > until:
                    break

        journal = effective(history.journal)
        recorded = execution.state.recorded = deque(sorted(history.checkpoints.values(), key=attrgetter("position")))
        while recorded and recorded[0].position < 0:  # Carried over by `continue_as_new`.
            execution.operations.keep_shared(recorded.popleft(), history.blobs)
        execution.state.replaying = True
        while length_hint(numbers):
            _, failure = self.perform([_ReplaySlice(execution, activate_slice)])
            if failure:
                raise Blocked(failure)
            if length_hint(numbers):
                yield
        if execution.state.is_replica or not recorded:  # What is left was kept by a rerun; see `Operations.issue`.
            execution.state.replaying, execution.state.recorded = False, None

    async def replay_with_pauses(
        self, execution: Execution, history: History, pause: Callable[[], Awaitable[object]]
    ) -> None:
        """`replay`, with a pause between slices. If it raises, the execution has been discarded."""
        try:
            for _ in self.replay(execution, history):
                await pause()
        except BaseException as error:
            if not isinstance(error, Blocked):  # `perform` has discarded a blocked one.
                self.discard(execution)
            raise

    def discard(self, execution: Execution) -> None:
        """Unwind an execution once its steps in flight have ended: unwinding changes variables that they may read."""
        self._discarded.add(execution)
        self._when_unused(execution, partial(self._unwind, execution))

    def _unwind(self, execution: Execution) -> None:
        if execution in self._discarded:
            self._discarded.remove(execution)
            with suppress(Stalled), self._scope:
                self._scope.switch_to(execution.loop)
                self.watchdog.call(partial(unwind, execution))

    def _failure_of(self, execution: Execution, error: BaseException) -> Failure:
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
        return failure
