"""Brings each changed run record up to date once a batch, however many entries the run has had in it."""

from __future__ import annotations

from itertools import islice

from ..commit.clock import not_before
from ..commit.commits import Commits
from ..commit.participant import Participant
from ..execution.execution import Execution
from ..execution.state import RunState
from ..model.records import CleanUp, Outlook, Run, Status, Wait
from ..model.transitions import Transition, transition
from ..sandbox.callbacks import TimerLabel
from ..store.batch import Batch, Change
from .cache import RunCache

_NOTHING_MORE = Outlook()
_SHOWN_TASKS = 20
_RUNNING = Status.RUNNING


class Summaries(Participant):
    def __init__(self, commits: Commits, runs: RunCache) -> None:
        self._commits = commits
        self._runs = runs

    async def batch_sealing(self, batch: Batch) -> None:
        now = self._commits.wall
        for loaded in self._runs.changed:
            run, change = loaded.run, loaded.change
            if change is None or change.removed:
                continue
            if loaded.execution:
                _describe(run, change, loaded.execution)
            if run.status is not _RUNNING and run.turn.completed_at is None:
                run.turn.completed_at = now
                change.save_turn()
            if change.state:
                run.updated_at = not_before(run.updated_at, now)
                run.state_seq = run.seq + 1
                run.seq += 1 if run.ended is None else 2  # The result is numbered after the state.


def _describe(run: Run, change: Change, execution: Execution) -> None:
    loop, state, queued = execution.loop, execution.state, execution.operations.queued
    status = _RUNNING if execution.operations.busy > len(queued) else Status.WAITING
    run.unread = state.unread
    if loop.timers or run.due is not None:
        run.due = loop.timers.earliest() if loop.timers else None
    if loop.wall_timers or run.due_at is not None:
        run.due_at = loop.wall_timers.earliest() if loop.wall_timers else None
    waits, counts = state.waits.listing() if state.waits.shown else ((), None)
    if queued:
        waits += tuple(Wait("task", queue) for queue in dict.fromkeys(islice(queued.values(), _SHOWN_TASKS)))
        if counts:
            counts["task"] = len(queued)
    outlook = None
    if counts or state.cleaning_up or state.outcome or (loop.timers and loop.timers.labelled):
        waits, outlook = _with_outlook(state, status, waits, counts)
    if status is not run.status or waits != run.waiting_for or outlook != run.outlook:
        kind = Transition.WORK if status is Status.RUNNING else Transition.WAIT
        transition(run, kind, waiting_for=waits, outlook=outlook)
        change.state = True


def _with_outlook(
    state: RunState, status: Status, waits: tuple[Wait, ...], counts: dict[str, int] | None
) -> tuple[tuple[Wait, ...], Outlook | None]:
    outlook = Outlook(counts, cleaning_up=state.cleaning_up)
    if state.outcome and not state.cleaning_up:
        outlook.cleaning_up = CleanUp.FAILURE if state.outcome.error else CleanUp.RETURN
    if timers := state.loop.timers:
        if state.outcome is None:
            outlook.timeout_at = timers.first_until(TimerLabel.RUN_TIMEOUT)
        outlook.asyncio_timeout_at = timers.first_until(TimerLabel.TIMEOUT)
        until = timers.first_until(TimerLabel.SLEEP)  # The first `asyncio.sleep` stands for all.
        if until is None and not waits and status is Status.WAITING:  # Only a handler or a timeout can wake it.
            until = min(filter(None, (outlook.timeout_at, outlook.asyncio_timeout_at)), default=None)
        if until is not None:
            waits += (Wait("timer", None, until),)
            if counts:
                counts["timer"] = counts.get("timer", 0) + 1
    return waits, None if outlook == _NOTHING_MORE else outlook
