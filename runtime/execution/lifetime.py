"""A run's main task: how it is cancelled or aborted, how it turns out, and how the other tasks wind down."""

from __future__ import annotations

import asyncio
import contextvars
from typing import Any

from msgspec import Struct

from ..api.context import Context
from ..errors import FatalError, RunTimeout
from ..model.records import CleanUp
from ..model.transitions import Transition
from ..sandbox.callbacks import Callback, TimerLabel
from ..structs import often_assigned
from ..values import failures
from ..values.cbor import encode
from .awaiting import OpenCalls, report_unawaited
from .operation import Action, Operation
from .operations import Operations
from .outcome import Outcome
from .state import RunState

_COMPLETE = Transition.COMPLETE
_ORDERLY = (Transition.COMPLETE, Transition.CONTINUE_AS_NEW)


class ContinueAsNew(BaseException):
    """Unwinds `run` after `ctx.continue_as_new`."""


@often_assigned
class Lifetime(Struct, eq=False):
    _state: RunState
    _operations: Operations
    _open_calls: OpenCalls
    _main: asyncio.Task[None] | None = None
    _abort: BaseException | None = None
    _timeout: tuple[int, int, Callback] | None = None  # Its length, when it is due, and its timer.
    _cancelled: bool = False
    _swept: bool = False
    _withheld: list[tuple[Action, Operation]] = []

    def close(self) -> None:
        self._main = self._timeout = None

    def start(self, ctx: Context[Any], now: int, timeout: int | None) -> None:
        loop = self._state.loop
        if timeout is not None:
            self._set_timeout(timeout, now + timeout)
        self._main = loop.create_task(self._run(ctx), name="run", context=contextvars.Context())

    def postpone_timeout(self, by: int) -> None:
        if self._timeout and self._timeout[1] > self._state.loop.steady:
            self._set_timeout(self._timeout[0], self._timeout[1] + by)

    def restart_timeout(self) -> None:
        if self._timeout:
            self._set_timeout(self._timeout[0], self._state.loop.steady + self._timeout[0])

    def _set_timeout(self, length: int, due: int) -> None:
        def time_out() -> None:
            self._timeout = None
            self.abort(RunTimeout(f"the run took more than its timeout of {length / 1e6:g} s"))

        if self._timeout:
            self._timeout[2].cancel()
        loop = self._state.loop
        self._timeout = length, due, loop.label(TimerLabel.RUN_TIMEOUT, due, loop.call_when(due, time_out))

    def cancel(self) -> None:
        self._cancelled, self._state.cleaning_up = True, CleanUp.CANCEL
        outcome = self._state.outcome
        if outcome is None and self._main:
            self._main.cancel()
        # The next history would never learn of the cancel.
        elif outcome and outcome.ending is Transition.CONTINUE_AS_NEW:
            self._state.outcome = Outcome(Transition.CANCEL)

    def abort(self, error: BaseException) -> None:
        """End the run with this exception, after its clean-up."""
        state = self._state
        if state.outcome is None:
            if self._main and self._abort is None:
                self._abort = error
                if not state.cleaning_up and not isinstance(error, ContinueAsNew):
                    state.cleaning_up = CleanUp.TIMEOUT if isinstance(error, RunTimeout) else CleanUp.FAILURE
                self._main.cancel()
        elif not self._swept and not isinstance(error, ContinueAsNew):  # The run was waiting for its signal handlers.
            state.outcome = self._outcome_of(error)

    def continue_with(self, input: bytes) -> None:
        self._state.next_input = input
        if asyncio.current_task(self._state.loop) is not self._main:
            self.abort(ContinueAsNew())

    def wind_down(self, outcome: Outcome) -> bool:
        """Call whenever the loop is idle after `run` has ended. True once nothing is left to wait for."""
        state = self._state
        loop = state.loop
        if not self._swept:
            # A signal that was acknowledged is not dropped half-handled, unless its handler only waits.
            if state.handling and self._operations.pending and outcome.ending in _ORDERLY and not self._cancelled:
                return False
            self._swept = True
            for task in loop.live_tasks():
                if not task.cleans_up:
                    task.cancel()
        if not loop.ready and (self._withheld or (self._operations.pending and self._operations.actions)):
            self._withhold_releases()
        if self._operations.pending or (loop.tasks and loop.live_tasks()):
            return False
        for generator in loop.generators.take_unfinished() if loop.generators else ():
            loop.close_generator(generator, last=True)
        return not loop.tasks

    def _withhold_releases(self) -> None:
        """A failure leaves `async with ctx.lock()` at once, while sibling steps may still need the lock."""
        actions = self._operations.actions
        releases = [each for each in actions if each[0] is Action.RELEASE]
        stopping = (each.cancelling and each.handler.runs_body for each in self._operations.pending.values())
        if (releases or self._withheld) and any(stopping):
            self._withheld += releases
            actions[:] = [each for each in actions if each[0] is not Action.RELEASE]
        else:
            actions += self._withheld
            self._withheld.clear()

    async def _run(self, ctx: Context[Any]) -> None:
        state = self._state
        try:
            workflow = state.workflow = state.reaches.new_workflow()
            workflow.ctx = ctx
            result = await workflow.run(ctx)
            # The code has swallowed what was to end it.
            if self._abort is not None and not isinstance(self._abort, RunTimeout):
                raise self._abort
            if self._state.next_input is not None:
                raise ContinueAsNew
            report_unawaited(self._open_calls)
            state.outcome = Outcome(_COMPLETE, encode(result, state.limits))
        except BaseException as raised:
            if not state.loop.halted and not state.watchdog.tripped:
                state.outcome = self._outcome_of(raised)

    def _outcome_of(self, error: BaseException) -> Outcome:
        if isinstance(error, asyncio.CancelledError):
            if self._cancelled:
                return Outcome(Transition.CANCEL)
            error = self._abort or error
        elif isinstance(error, BaseExceptionGroup) and error.split(ContinueAsNew)[1] is None:
            error = ContinueAsNew()
        if isinstance(error, ContinueAsNew):
            if self._cancelled:
                return Outcome(Transition.CANCEL)
            return Outcome(Transition.CONTINUE_AS_NEW, self._state.next_input)
        blocks = self._state.definition.cls.on_error == "block" and not _is_final(error)
        return Outcome(Transition.FAIL, None, failures.record(error, self._state.limits), blocks)


def _is_final(error: BaseException) -> bool:
    """Whether no fix is expected to let the run go on."""
    final = (FatalError, RunTimeout)
    return error.subgroup(final) is not None if isinstance(error, BaseExceptionGroup) else isinstance(error, final)
