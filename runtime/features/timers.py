"""Wakes runs whose earliest timer is due. The store lists them in order, so waiting costs no memory.

A due timer that must wait for input (see `deadlines`) would keep all later ones from the front of that list. So it
leaves the list, and a `Held` row stands for it until the input has been read.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ..commit.alarms import Alarms
from ..commit.deadlines import Deadlines
from ..commit.participant import Handlers, Participant
from ..model.messages import Drained, Job, Wake
from ..model.records import Run
from ..model.rows import Held
from ..runs.component import RunComponent
from ..runs.replays import Replays
from ..store.batch import Batch

WOKEN_AT_ONCE = 256


@dataclass(eq=False)
class Timers(RunComponent, Participant):
    _replays: Replays
    _alarms: Alarms
    _deadlines: Deadlines
    _may_hold = False  # Whether the store may have `Held` rows for this node.
    _is_new = False  # Some rows may be those of replays that were cut short, which need not wait for input.

    def handlers(self) -> Handlers:
        return {Wake: lambda wake: self._wake(wake.id), Drained: self._drained}

    def open(self) -> None:
        self._may_hold = self._is_new = True
        self._deadlines.reset()
        self._deadlines.ask()

    def _arm(self, due: int, *, wall: bool) -> None:
        self._alarms.set("wall timers" if wall else "timers", due, self._ring, wall=wall)

    async def _ring(self) -> None:
        self._deadlines.ask()

    def batch_committed(self, batch: Batch) -> None:
        for change in batch.changes:
            if change.run.due is not None:
                self._arm(change.run.due, wall=False)
            if change.run.due_at is not None:
                self._arm(change.run.due_at, wall=True)

    async def _drained(self, drained: Drained) -> None:
        self._deadlines.advance(drained)
        await self._fire(wall=False)
        await self._fire(wall=True)
        if (drained.fully or self._is_new) and self._may_hold:
            holds = self._commits.store.shards.holds
            held = [row.run for row in await self._commits.store.rows(Held) if holds(row.run)]
            self._commits.after_commit.insert(0, partial(self._release_all, held))

    async def _fire(self, *, wall: bool) -> None:
        commits = self._commits
        until = self._deadlines.settled + (commits.wall - commits.steady if wall else 0)
        timers = await commits.store.timers(wall=wall, limit=WOKEN_AT_ONCE + 1)
        due = [id for at, id in timers[:WOKEN_AT_ONCE] if at <= until]
        await self._sweep(due, self._wake)
        if len(timers) == len(due):
            return
        upcoming = timers[len(due)][0]
        if upcoming <= until:
            commits.after_commit.append(partial(commits.submit, Job(partial(self._fire, wall=wall))))
        else:
            commits.after_commit.append(partial(self._arm, upcoming, wall=wall))

    async def _wake(self, id: str) -> None:
        loaded = await self._runs.find(id)
        if loaded and (execution := await self._replays.wake(loaded)):
            self._runs.change(loaded)  # Changed code may have moved the timer, and the index must follow.
            self._driver.tick(loaded, execution)

    async def batch_sealing(self, batch: Batch) -> None:
        heard, settled = self._deadlines.heard, self._deadlines.settled
        for loaded in self._runs.changed if heard < settled else ():
            run, execution = loaded.run, loaded.execution
            if execution and execution.loop.listening and heard < self._earliest(run) <= settled:
                run.due = run.due_at = None
                batch.put(Held(run.id))
                self._commits.after_commit.append(self._note_held)

    def _earliest(self, run: Run) -> int:
        """When the run's first timer is due, on the steady clock, or 0 if it has none."""
        by_date = None if run.due_at is None else run.due_at - self._commits.wall + self._commits.steady
        return min((due for due in (run.due, by_date) if due is not None), default=0)

    def _note_held(self) -> None:
        if not self._may_hold:
            self._may_hold = True
            self._deadlines.ask()

    def _release_all(self, held: list[str]) -> None:
        self._may_hold = self._is_new = False
        for first in range(0, len(held), WOKEN_AT_ONCE):
            self._commits.submit(Job(partial(self._sweep, held[first : first + WOKEN_AT_ONCE], self._release)))

    async def _release(self, id: str) -> None:
        if self._commits.store.shards.holds(id):
            self._commits.batch.delete(Held(id))
            await self._wake(id)
