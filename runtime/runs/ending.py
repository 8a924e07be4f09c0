"""How a run ends: by itself, by force, or by continuing as new."""

from __future__ import annotations

import logging
from collections.abc import Container, Iterable
from functools import partial
from typing import NamedTuple

from ..commit.commits import Commits
from ..errors import RunCancelled, printable
from ..execution.execution import Execution
from ..execution.kinds.send import caller_for
from ..execution.kinds.table import HANDLERS
from ..execution.outcome import Outcome
from ..model.journal import History
from ..model.messages import CANCELLED, AfterTasks, Cancel, EngineMessage, Finish, Leave, PauseChild, Release, Unlisten
from ..model.queues import Holder
from ..model.records import Checkpoint, Link, LockRequest, Ref, Run, Status, StepStatus, Subscription, cancelled_child
from ..model.tasks import place_of
from ..model.transitions import Transition, transition
from ..steps.executor import StepExecutor
from ..values import failures
from .cache import LoadedRun, RunCache
from .continuing import Continuations
from .leftovers import Leftovers, Recorder
from .replying import Replier

logger = logging.getLogger("mqttflow")

_CANCELLED, _CONTINUE_AS_NEW = Status.CANCELLED, Transition.CONTINUE_AS_NEW


class StillRunning(NamedTuple):
    """The steps of an abandoned run that have yet to stop."""

    bodies: tuple[Link, ...] = ()
    with_workers: tuple[tuple[str, bytes], ...] = ()  # Each attempt's queue and place.


NOTHING_RUNNING = StillRunning()


class Endings:
    def __init__(self, commits: Commits, runs: RunCache, executor: StepExecutor, record: Recorder) -> None:
        self._commits = commits
        self._runs = runs
        self._executor = executor
        self._continuations = Continuations(commits, runs, executor.rng)
        self.replier = Replier(commits, executor.limits)
        self._leftovers = Leftovers(commits, runs, record)

    def finish(self, loaded: LoadedRun, execution: Execution, history: History | None) -> None:
        """`history` is given if it may hold entries that the run's code has not had."""
        outcome = execution.state.outcome
        assert outcome is not None
        loaded.execution = None
        if loaded.run.unjoined:
            self._cancel_unjoined(loaded.run)
        continues = outcome.ending is _CONTINUE_AS_NEW
        listeners = execution.inboxes.hand_over() if continues else []
        if execution.operations.held or loaded.run.inherited:
            carried = {listener.operation for listener in listeners}
            self._let_go(
                loaded.run, [each.checkpoint for each in execution.operations.held.values() if each not in carried]
            )
            self._unlisten_inherited(loaded.run, {listener.subscription.identity for listener in listeners})
        if continues:
            self._continuations.begin(loaded, execution, outcome.value or b"", listeners, history)
        else:
            self._end(loaded, outcome, execution)
        execution.close()

    async def force(self, loaded: LoadedRun, outcome: Outcome | None = None) -> None:
        """End a run without its code, which may not even exist."""
        history = await self._runs.history(loaded, whole=False)
        running = self.abandon(loaded, history)
        self._cancel_unjoined(loaded.run)
        self._unlisten_inherited(loaded.run, set())
        if history.damage:
            await self._let_go_of_rest(loaded.run, history)
        self._end(loaded, outcome or Outcome(Transition.FORCE_CANCEL), None, running)

    def abandon(self, loaded: LoadedRun, history: History, spared: Container[Ref] = ()) -> StillRunning:
        """Stop and release the run's operations without its code."""
        run, change = loaded.run, self._runs.change(loaded)
        self._runs.unload(loaded)
        checkpoints = [checkpoint for ref, checkpoint in history.checkpoints.items() if ref not in spared]
        unfinished = [checkpoint for checkpoint in checkpoints if checkpoint.status is StepStatus.PENDING]
        queued = [(each.queue, place_of(run, each, each.attempt)) for each in checkpoints if each.queue is not None]
        running = StillRunning(tuple(filter(self._executor.cancel, map(run.link, checkpoints))), tuple(queued))
        if queued:  # An attempt leaves its queue before `AfterTasks` looks for its worker.
            checkpoints.sort(key=lambda each: each.queue is None)
        self._let_go(run, checkpoints, running)
        if run.pause:  # Some children are not cancelled with their parent, and must not stay paused.
            for id in awaited_children(run, history.checkpoints.values()):
                self._commits.post(PauseChild(id, run.id, False))
        for checkpoint in unfinished:
            checkpoint.status, checkpoint.error = StepStatus.FAILED, CANCELLED
            checkpoint.completed_at = self._commits.wall
            change.save(checkpoint)
        return running

    def report(self, run: Run, result: bytes | None, parent: Link) -> None:
        error = run.error
        if run.status is _CANCELLED:
            error = failures.record(RunCancelled(cancelled_child(run.id)), self._executor.limits)
        self._commits.post(Finish.of(parent, result, error, run.cost))

    def _end(
        self, loaded: LoadedRun, outcome: Outcome, execution: Execution | None, running: StillRunning = NOTHING_RUNNING
    ) -> None:
        run, change, commits = loaded.run, loaded.change or self._runs.change(loaded), self._commits
        transition(run, outcome.ending, error=outcome.error, now=(commits.wall, commits.steady))
        change.state = True
        run.result = None if outcome.value is None else change.keep(outcome.value)
        if place := run.place:
            run.place = None
            self.post_after(running, run, Leave(place.allowance, place.position))
        self._leftovers.settle(loaded, execution)
        if run.requests:
            self.replier.at_end(change, outcome.value)
        for parent in run.parents:
            self.report(run, outcome.value, parent)
        if run.error:
            said = "run %s of %s failed with %s", run.id, run.workflow, printable(run.error.type)
            commits.after_commit.append(partial(logger.warning, *said, extra=run.log_fields | {"error": said[-1]}))

    async def _let_go_of_rest(self, run: Run, history: History) -> None:
        """Release what the rows say that the run holds, since a damaged history does not list it all."""
        store = self._commits.store
        # The stand-in for a damaged checkpoint is of another kind, so its lock has not been released.
        known = {run.link(each) for each in history.checkpoints.values() if HANDLERS[each.kind].holds}
        for request in await store.rows(LockRequest):
            if request.holder.run == run.id and request.holder not in known:
                self._commits.post(Release(request.lock, request.holder))
        for holder in await store.rows(Holder):
            if holder.run == run.id and run.place is None:  # The stand-in for a damaged record has no place.
                self._commits.post(Leave(holder.allowance, holder.position))
        for subscription in await store.rows(Subscription):
            if subscription.run == run.id:
                self._commits.post(Unlisten(subscription.nonce, subscription.invocation))

    def _cancel_unjoined(self, run: Run) -> None:
        """The code has taken another path since a rerun. A child does not outlive its parent."""
        for id, link in (run.unjoined or {}).items():
            self._commits.post(Cancel(id, caller_for(run), None, link))
        run.unjoined = None

    def _unlisten_inherited(self, run: Run, carried: set[tuple[bytes, int]]) -> None:
        for subscription in run.inherited:
            if subscription.identity not in carried:
                self._commits.post(Unlisten(subscription.nonce, subscription.invocation))

    def _let_go(self, run: Run, checkpoints: Iterable[Checkpoint], running: StillRunning = NOTHING_RUNNING) -> None:
        for checkpoint in checkpoints:
            handler = HANDLERS[checkpoint.kind]
            if message := handler.release(run, checkpoint):
                self.post_after(running if handler.guards_bodies else NOTHING_RUNNING, run, message)

    def post_after(self, running: StillRunning, run: Run, message: EngineMessage) -> None:
        if running.with_workers:
            assert isinstance(message, Release | Leave)
            message = AfterTasks(running.with_workers, message)
        if running.bodies:
            send = self._commits.defer(run.id, message)
            self._commits.after_commit.append(partial(self._executor.when_completed, list(running.bodies), send))
        else:
            self._commits.post(message)


def awaited_children(run: Run, checkpoints: Iterable[Checkpoint]) -> list[str]:
    """The ids of the children that are under way, and of those that a rerun has yet to join again."""
    calls = [each for each in checkpoints if each.status is StepStatus.PENDING and HANDLERS[each.kind].awaits_run]
    calls.sort(key=lambda each: each.position)
    return [*(each.target for each in calls if each.target), *(run.unjoined or ())]
