"""Records how an operation turned out, and tells its run."""

from __future__ import annotations

from dataclasses import dataclass

from ..commit.participant import Handlers, Participant
from ..execution.kinds.table import HANDLERS
from ..model.entries import BackedOff, Finished
from ..model.journal import for_readers
from ..model.messages import Finish, Spent
from ..model.records import Checkpoint, Cost, Link, StepStatus, add_cost
from ..store.batch import Change
from .cache import LoadedRun
from .component import RunComponent
from .replays import Replays
from .resuming import Resumer

_PENDING, _COMPLETED = StepStatus.PENDING, StepStatus.COMPLETED


@dataclass(eq=False)
class Outcomes(RunComponent, Participant):
    _replays: Replays
    _resumer: Resumer

    def handlers(self) -> Handlers:
        return {Finish: self.finish, Spent: self._spent}

    async def finish(self, finish: Finish) -> None:
        """Record an outcome. If it is repeated or late, only a new cost counts."""
        loaded = self._runs.at_hand(finish.id) or await self._runs.find(finish.id)
        ref = (finish.step, finish.invocation)
        checkpoint = None
        if loaded and loaded.run.nonce == finish.nonce:
            if execution := loaded.execution or await self._replays.wake(loaded):
                operation = execution.operations.pending.get(ref)
                checkpoint = operation.checkpoint if operation is not None else None
            elif loaded.run.regain and loaded.run.regain[0].holder.ref == ref:
                await self._resumer.regained(loaded)
            elif loaded.run.ended is None:
                checkpoint = await self._runs.checkpoint(loaded, ref)
        elif loaded and loaded.run.stopping and (link := Link(finish.id, finish.nonce, *ref)) in loaded.run.stopping:
            await self._resumer.stopped(loaded, link, finish.cost if self._executor.is_in_flight(link) else None)
        attempt = self._executor.complete(finish)
        was_withdrawn = finish.error is not None and attempt is not None and attempt.withdrawn
        if loaded and checkpoint and checkpoint.status is _PENDING:
            if not ((was_withdrawn or loaded.run.pause) and self._put_off(loaded, checkpoint, was_withdrawn)):
                self._record(loaded, checkpoint, finish)
        elif finish.cost:
            await self._spent(Spent(finish.id, finish.nonce, finish.step, finish.invocation, finish.cost))

    def _put_off(self, loaded: LoadedRun, checkpoint: Checkpoint, was_withdrawn: bool) -> bool:
        """Leave for after a pause a step that had not begun, or a lock, which others can use meanwhile."""
        handler, operation = HANDLERS[checkpoint.kind], loaded.pending.get(checkpoint.ref)
        if not (was_withdrawn or handler.repeats_success) or (operation is not None and operation.cancelling):
            return False
        if release := handler.release(loaded.run, checkpoint):
            self._commits.post(release)
        checkpoint.parked, checkpoint.attempt = True, checkpoint.attempt - was_withdrawn
        self._runs.change(loaded).save(checkpoint)
        if operation is not None:  # The pause is over already.
            self._driver.launch(loaded, operation)
        return True

    async def _spent(self, spent: Spent) -> None:
        """A cost counts whatever has become of its attempt, even after a forced cancel has ended the run."""
        loaded, ref = await self._runs.find(spent.id), (spent.step, spent.invocation)
        if loaded is None or loaded.run.nonce != spent.nonce:
            return
        checkpoint = await self._runs.live_checkpoint(loaded, ref)
        if checkpoint is None or (HANDLERS[checkpoint.kind].awaits_run and checkpoint.cost == spent.cost):
            return
        run, change = loaded.run, self._runs.change(loaded)
        _charge(change, checkpoint, spent.cost)
        change.save(checkpoint)
        for parent in run.parents if run.ended is not None else ():
            self._commits.post(Spent.of(parent, run.cost or {}))

    def _record(self, loaded: LoadedRun, checkpoint: Checkpoint, finish: Finish) -> None:
        commits, error, change = self._commits, finish.error, loaded.change or self._runs.change(loaded)
        wall, steady, attempt = commits.wall, commits.steady, loaded.run.attempt
        if finish.cost:
            _charge(change, checkpoint, finish.cost)
        if error or checkpoint.error or checkpoint.crashes:
            checkpoint.error, checkpoint.crashes = error, 0
        change.save(checkpoint)
        if error and finish.pause is not None:
            checkpoint.failures += 1
            due = steady + finish.pause
            self._driver.record(loaded, BackedOff(wall, steady, attempt, finish.step, finish.invocation, due, error))
            return
        checkpoint.output = None if finish.output is None else change.keep(finish.output)
        checkpoint.completed_at, entry = wall, Finished(wall, steady, attempt, finish.step, finish.invocation)
        if error:
            checkpoint.status, entry.error = StepStatus.FAILED, for_readers(error)
        else:
            checkpoint.status, checkpoint.heartbeat = _COMPLETED, None
        self._driver.record_last(loaded, entry)


def _charge(change: Change, checkpoint: Checkpoint, cost: Cost) -> None:
    run = change.run
    if HANDLERS[checkpoint.kind].awaits_run:  # A child reports its total, and may do so again after a resume.
        cost = {name: amount - (checkpoint.cost or {}).get(name, 0) for name, amount in cost.items()}
    else:
        change.spent = add_cost(change.spent, cost)
    checkpoint.cost, run.cost, change.state = add_cost(checkpoint.cost, cost), add_cost(run.cost, cost), True
    run.turn.cost = add_cost(run.turn.cost, cost)
    change.save_turn()
