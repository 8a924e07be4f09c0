"""One run's code in memory. `activate` gives it a journal entry, and leaves what it wants done in `operations`."""

from __future__ import annotations

import sys

from ..api.message import received
from ..durations import LONGEST_STANDSTILL
from ..model.backlog import PackedBacklog
from ..model.entries import (
    AnyEntry,
    BackedOff,
    Cancelled,
    Carried,
    Delivered,
    Finished,
    Paused,
    Reran,
    Resumed,
    Signalled,
    Started,
    Updated,
)
from ..model.journal import Blobs, data_of
from ..sandbox.loop import Halt
from . import mismatch
from .awaiting import OpenCalls
from .context import RunContext
from .inboxes import Inboxes
from .lifetime import Lifetime
from .operations import Operations
from .signals import Signals
from .state import RunState
from .waiting import TimedOut

_MOVES_TIMEOUTS = frozenset({Resumed, Paused, Reran})


class Execution:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self.loop = state.loop
        self.operations = Operations(state)
        self.inboxes = Inboxes(state, self.operations)
        for subscription in state.run.inherited:
            self.inboxes.add_inherited(subscription)
        self._open_calls = OpenCalls(state)
        self._lifetime = Lifetime(state, self.operations, self._open_calls)
        self.signals = Signals(state, self._lifetime)
        self.timeouts: list[TimedOut] | None = None  # If this is a list, a replay adds the timeouts that fire.
        self.closing = False
        self.ended = False

    def activate(self, n: int, entry: AnyEntry, blobs: Blobs) -> None:
        state, loop = self.state, self.loop
        state.entry, state.attempt = n, entry.attempt
        loop.heard, loop.settled = entry.heard, entry.settled
        loop.handling, loop.host_exception = None, sys.exception()
        if entry.cost and not state.carrying:  # What `continue_as_new` has carried over has an older total.
            state.cost = entry.cost
        if entry.steady >= loop.steady:  # What `continue_as_new` has carried over is older.
            loop.steady = entry.steady
            if not loop.wall - LONGEST_STANDSTILL <= entry.at <= loop.wall:
                loop.wall = entry.at
        if state.run.uuid_seeds and n in state.run.uuid_seeds:
            loop.uuid_seed = state.run.uuid_seeds[n]
        if type(entry) in _MOVES_TIMEOUTS:
            self._move_timeouts(entry)
        if state.carrying:
            state.carrying = type(entry) in (Signalled, Updated, Delivered, Carried)
        elif loop.timers or loop.wall_timers:
            self._settle()
        if type(entry) is Finished:
            self.operations.finish(entry, blobs)
        elif type(entry) is Started:
            self._start(entry, blobs)
        elif type(entry) is Signalled or type(entry) is Updated:
            self.signals.receive(entry, data_of(entry.value, blobs))
        elif type(entry) is Delivered:
            message = received(entry.topic, data_of(entry.payload, blobs), entry.retained, entry.properties)
            self.inboxes.receive(entry, message)
        elif type(entry) is Carried:
            self._take_over(entry, blobs)
        elif type(entry) is BackedOff:
            self.operations.back_off(entry)
        elif type(entry) is Cancelled:
            self._lifetime.cancel()
        if not state.carrying:
            self._settle()
        if self.inboxes.closed and not self.operations.busy and state.next_input is None and state.outcome is None:
            self.inboxes.drop_closed()
        if state.replaying:
            if self.timeouts is not None and loop.timeout_began is not None:
                self.timeouts.append(TimedOut(n, loop.timeout_began, loop.steady))
                loop.timeout_began = None
            self.operations.actions.clear()
            self._check_replay()

    def close(self) -> None:
        """Break the cycles, so that the memory is freed at once."""
        self.loop.report = self.loop.timers = self.loop.wall_timers = self.state.late = None
        self._lifetime.close()
        self.loop.tasks.clear()
        self.loop.ready.clear()
        self.state.workflow = None

    def _start(self, entry: Started, blobs: Blobs) -> None:
        input, self.state.caller = self.state.read(data_of(entry.input, blobs)), entry.caller
        self.state.tags = entry.tags
        if entry.invocations is not None:
            self.state.carrying = True
            self.operations.invocations.update(entry.invocations)
        ctx = RunContext(input, self.operations, self._open_calls, self.signals, self.inboxes, self._lifetime)
        self._lifetime.start(ctx, entry.steady, entry.timeout)

    def _move_timeouts(self, entry: AnyEntry) -> None:
        if isinstance(entry, Paused):
            self.state.waits.postpone(entry.length)
            self._lifetime.postpone_timeout(entry.length)
        elif isinstance(entry, Reran):
            self.state.waits.restart(self.loop.wall, self.loop.steady)
            self.state.waits.postpone_sleeps(entry.since)
            self._lifetime.restart_timeout()
        elif isinstance(entry, Resumed) and entry.rewind:
            self.state.waits.restart(self.loop.wall, self.loop.steady)

    def _take_over(self, entry: Carried, blobs: Blobs) -> None:
        if count := entry.count_for(self.state.run, self.state.entry):
            backlog = PackedBacklog.of(entry, blobs[entry.blob.hash], count)
            if isinstance(entry.queue, str):
                self.signals.take_over(entry.queue, backlog)
            elif entry.inbox:
                self.inboxes.deliver_again(entry.inbox, entry.queue, backlog)
            else:
                self.inboxes.deliver(entry.queue, backlog)

    def _settle(self) -> None:
        state, loop = self.state, self.loop
        while True:
            loop.drain()
            if state.waits.conditions and state.waits.conditions.count:
                state.waits.conditions.wake()
            if state.late and not loop.ready and state.late.release_first(at_once=state.outcome is not None):
                continue
            if state.outcome is not None and not loop.ready:
                if state.outcome.blocks and not state.replaying:
                    loop.halted, loop.fault = True, state.outcome.error
                    raise Halt
                self.closing = True
                self.ended = self._lifetime.wind_down(state.outcome)
            if not loop.ready:
                return

    def _check_replay(self) -> None:
        state = self.state
        overdue = state.recorded and state.recorded[0].issued <= state.entry
        if not overdue and (state.outcome is None or state.is_replica or (state.run.closing and not self.ended)):
            return
        if state.outcome:
            instead = mismatch.ending(state.outcome.error)
        else:
            waits = [f"{wait.kind} {wait.name or ''}".strip() for wait in list(state.waits.shown.values())[:3]]
            instead = f"waited for {', '.join(waits) or 'something else'}"
        if state.recorded:
            self.loop.block("ReplayMismatch", mismatch.missing(state.recorded[0], instead))
        self.loop.block("ReplayMismatch", mismatch.early_end(self.operations.position, instead))
