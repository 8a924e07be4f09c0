"""Moves runs on: appends to a journal, feeds the entry to the run's code, and carries out its orders."""

from __future__ import annotations

import logging
from collections.abc import Callable
from itertools import islice

from .attempt import Attempt
from .bodies import Bodies
from .ending import Endings
from .errors import Code, Rejected
from .messages import CANCELLED, Finish, Start
from .names import printable
from .pump import Pump
from .run.call import Call
from .run.execution import Blobs, Execution, data_of
from .run.operation import Operation, Verb, letting_go
from .run.stage import Blocked, Stage
from .runs import Live, Runs
from .store.base import History
from .store.batch import Batch, Change
from .store.records import (
    AnyEntry,
    Cancelled,
    Cause,
    Delivered,
    Finished,
    Kind,
    Run,
    Signalled,
    Status,
    StepStatus,
    Ticked,
    Turn,
    Wait,
)
from .values.failures import Failure

logger = logging.getLogger("mqttflow")

SHOWN_WAITS = 20

_ENTRY_CAUSES = {Signalled: Cause.SIGNAL, Delivered: Cause.MESSAGE, Cancelled: Cause.CANCEL}
_KIND_CAUSES = {Kind.CHILD: Cause.CHILD, Kind.LOCK: Cause.LOCK}


class Driver:
    def __init__(self, pump: Pump, runs: Runs, stage: Stage, bodies: Bodies) -> None:
        self._pump = pump
        self._runs = runs
        self._stage = stage
        self._bodies = bodies
        self.endings = Endings(pump, runs, bodies)
        self.admits: Callable[[Live, Execution, Delivered, bytes], bool]
        pump.on_seal.append(self._seal)
        stage.when_unused = self._when_unused

    async def wake(self, live: Live) -> Execution | None:
        """The run's code, replayed if need be. None if the run cannot execute, or has ended on the way."""
        run = live.run
        if live.execution is None and run.status is not Status.BLOCKED and run.ended is None and not run.regain:
            history = await self._runs.history(live)
            await self.replay(live, history)
            self.catch_up(live, history)
        return live.execution

    async def replay(self, live: Live, history: History) -> None:
        try:
            live.execution = self._stage.create(live.run)
            for _ in self._stage.replay(live.execution, history):
                await self._pump.breathe()
            live.execution.loop.ran = False
        except Blocked as blocked:
            live.execution = None
            self.block(live, blocked.failure)

    def catch_up(self, live: Live, history: History) -> None:
        """Feed the entries that were kept while the run could not execute."""
        run = live.run
        while live.execution and run.fed < run.entries:
            change, entry = self._runs.change(live), history.journal[run.fed]
            if isinstance(entry, Delivered) and not self.admits(
                live, live.execution, entry, data_of(entry.payload, history.blobs)
            ):
                entry = Ticked(entry.at, entry.steady, entry.attempt)
            entry.attempt, change.entries[run.fed] = run.attempt, entry
            self._feed(live, live.execution, change, entry, history.blobs, history)

    def record(self, live: Live, entry: AnyEntry) -> None:
        run, change = live.run, live.change or self._runs.change(live)
        change.entries[run.entries] = entry
        run.entries += 1
        if live.execution is None:
            return
        if run.entries > self._stage.limits.max_journal_entries:
            self.block(live, Failure("JournalFull", self._stage.journal_full, ""))
        else:
            self._feed(live, live.execution, change, entry, change.blobs, None)

    def tick(self, live: Live, execution: Execution) -> None:
        """Fire the run's timers that are due."""
        loop, pump = execution.loop, self._pump
        if (loop.timers or loop.wall_timers) and loop.overdue(pump.wall, pump.steady):
            self.record(live, Ticked(pump.wall, pump.steady, live.run.attempt))

    def check_room(self, live: Live, signal: str | None = None) -> None:
        """Refuse a signal or a message for a run that has too many unread, but not the signal that it waits for."""
        limit = self._stage.limits.max_unread_signals
        execution = live.execution
        if (execution or live.run).unread >= limit and not (
            signal and execution and execution.signals.is_awaited(signal)
        ):
            raise Rejected(
                Code.TOO_LARGE,
                f"run {live.run.id} has {limit:,} unread signals and messages, which is the limit; "
                "send this again when it has caught up",
            )

    def block(self, live: Live, failure: Failure) -> None:
        run = live.run
        self._runs.change(live).state = True
        self._runs.unload(live)
        run.status, run.error, run.waiting_for, run.due, run.due_at = Status.BLOCKED, failure, (), None, None
        why = printable(failure.message)
        self._pump.after_commit.append(lambda: logger.warning("run %s is blocked: %s", run.id, why))

    def begin_turn(self, change: Change, cause: Cause) -> None:
        run = change.run
        if run.turn.completed_at is None:
            run.turn.completed_at = self._pump.wall
            change.save_turn()
        change.earlier_turns.append(run.turn)
        run.turn = Turn(run.turn.n + 1, cause, self._pump.wall)
        change.save_turn()

    def launch(self, live: Live, operation: Operation) -> None:
        """Begin an attempt, unless one is under way."""
        run, checkpoint, request = live.run, operation.checkpoint, operation.request
        if type(request) is not Call:
            if type(request) is Start:
                request.resume = checkpoint.parked
            self._pump.post(request)  # type: ignore[arg-type]
        elif operation.cancelling or not self._bodies.launch(run, checkpoint, request):
            return
        checkpoint.attempt += 1
        checkpoint.parked = False
        (live.change or self._runs.change(live)).save(checkpoint)

    def relaunch(self, live: Live, operation: Operation) -> None:
        """After a restart or a resume: take up an operation that nobody is working on."""
        if operation.cancelling:
            self._stop(live.run, operation)
        elif not operation.backoff and (operation.checkpoint.parked or type(operation.request) is Call):
            self.launch(live, operation)

    async def renew(self, live: Live, attempt: Attempt) -> bool:
        """Give a stale atomic the function of a fresh replay: its own has captured variables that have moved on.

        False if the run is blocked, in which case a resume launches it.
        """
        execution, checkpoint = await self.wake(live), attempt.checkpoint
        operation = execution.pending.get((checkpoint.step, checkpoint.invocation)) if execution else None
        if operation is None or type(operation.request) is not Call:
            return False
        attempt.call, attempt.stale = operation.request, False
        if self._bodies.intercept:
            self._bodies.intercept(attempt)
        return True

    def _when_unused(self, execution: Execution, callback: Callable[[], None]) -> None:
        launched = (each for each in execution.pending.values() if type(each.request) is Call and each.request.launched)
        self._bodies.when_landed([execution.run.link(each.checkpoint) for each in launched], callback)

    def _feed(
        self,
        live: Live,
        execution: Execution,
        change: Change,
        entry: AnyEntry,
        blobs: Blobs,
        rest: History | None,
    ) -> None:
        run = live.run
        cause = None if run.turn.completed_at is None else _cause(entry, execution)
        try:
            self._stage.feed(execution, run.fed, entry, blobs)
        except Blocked as blocked:
            live.execution = None
            self.block(live, blocked.failure)
            return
        if cause and execution.loop.ran:
            self.begin_turn(change, cause)
        execution.loop.ran = False
        if execution.patches:
            taken = {name: run.fed for name, is_new in execution.patches.items() if is_new}
            run.patches = taken | (run.patches or {})
        if execution.progress != run.progress:
            run.progress, change.state = execution.progress, True
        run.fed += 1
        run.closing = execution.closing
        for verb, operation in execution.orders:
            self._obey(live, change, verb, operation)
        execution.orders.clear()
        if execution.ended:
            self.endings.finish(live, execution, rest)

    def _obey(self, live: Live, change: Change, verb: Verb, operation: Operation) -> None:
        run, checkpoint = live.run, operation.checkpoint
        if verb is Verb.ISSUE:
            run.checkpoints += 1
            run.turn.steps += 1
            checkpoint.turn = run.turn.n
            if operation.cancelling:
                change.save(checkpoint)
            self.launch(live, operation)
        elif verb is Verb.RELEASE:
            if letter := letting_go(run, checkpoint):
                self._pump.post(letter)
        elif checkpoint.status is not StepStatus.PENDING:
            return  # It finished while the run was blocked, and a later entry says so.
        elif verb is Verb.RETRY:
            self.launch(live, operation)
        else:
            self._stop(run, operation)

    def _stop(self, run: Run, operation: Operation) -> None:
        checkpoint = operation.checkpoint
        if type(operation.request) is Call:
            stopped = not self._bodies.cancel(run.link(checkpoint))
        else:
            stopped = checkpoint.parked or checkpoint.detached or checkpoint.kind is Kind.LOCK
            if not stopped and checkpoint.kind is Kind.CHILD and (cancel := letting_go(run, checkpoint)):
                self._pump.post(cancel)
        if stopped:
            self._pump.post(Finish.of(run.link(checkpoint), error=CANCELLED))

    async def _seal(self, batch: Batch) -> None:
        """Bring each changed head up to date, once, however many entries the batch fed."""
        for live in self._runs.changed:
            run, change = live.run, live.change
            if change is None or change.removed:
                continue
            if live.execution:
                _describe(run, change, live.execution)
            if run.status is not Status.RUNNING and run.turn.completed_at is None:
                run.turn.completed_at = self._pump.wall
                change.save_turn()
            if change.state:
                run.updated_at = max(run.updated_at, self._pump.wall)
                run.state_seq = run.seq + 1
                run.seq += 1 if run.ended is None else 2  # The result is numbered after the state.


def _describe(run: Run, change: Change, execution: Execution) -> None:
    loop, shown = execution.loop, execution.waits.shown
    status = Status.RUNNING if execution.busy else Status.WAITING
    run.unread = execution.unread
    run.due = loop.timers.earliest() if loop.timers else None
    run.due_at = loop.wall_timers.earliest() if loop.wall_timers else None
    waits = tuple(islice(shown.values(), SHOWN_WAITS)) if shown else ()
    if not waits and status is Status.WAITING and run.due is not None:  # A plain `asyncio.sleep`.
        waits = (Wait("timer", None, run.due - loop.steady + loop.wall),)
    if status is not run.status or waits != run.waiting_for:
        run.status, run.waiting_for, change.state = status, waits, True


def _cause(entry: AnyEntry, execution: Execution) -> Cause:
    if isinstance(entry, Finished):
        return _KIND_CAUSES.get(execution.pending[entry.step, entry.invocation].checkpoint.kind, Cause.STEP)
    return _ENTRY_CAUSES.get(type(entry), Cause.TIMER)
