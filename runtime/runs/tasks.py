"""A run's side of the tasks that workers serve, and the heartbeats of all steps.

The checkpoint says which attempt is current: while its `queue` is set, that attempt waits there or is with a worker.
Each attempt ends with a `TaskEnded`. If that brings an error while the run cannot execute, the checkpoint keeps its
`queue` and is parked, and the resume sends the message again. The queues are in `features/tasks/`.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..commit.participant import Handlers, Participant
from ..errors import UsageError
from ..execution.call import Call
from ..execution.operation import Operation
from ..model.messages import (
    CANCELLED,
    EnqueueTask,
    Finish,
    Heartbeat,
    ReviewTask,
    ShareTask,
    TaskEnded,
    TaskLeased,
    ToAttempt,
    WithdrawTask,
)
from ..model.records import Cause, Checkpoint, Link, StepStatus
from ..model.tasks import LOSSES_TO_BLOCK
from ..steps.attempt import shared_output
from ..steps.tasks import pause_after
from ..store.damage import Damaged
from ..values import failures
from ..values.failures import Failure
from .cache import LoadedRun
from .component import RunComponent
from .outcomes import Outcomes

Found = tuple[LoadedRun, Checkpoint, Operation | None]  # There is no operation while the run cannot execute.


@dataclass(eq=False)
class TaskAttempts(RunComponent, Participant):
    _outcomes: Outcomes

    def handlers(self) -> Handlers:
        return {
            Heartbeat: self._heartbeat,
            ShareTask: self._share,
            TaskLeased: self._leased,
            TaskEnded: self._ended,
            ReviewTask: self._review,
        }

    async def _heartbeat(self, heartbeat: Heartbeat) -> None:
        if found := await self._find(heartbeat, wake=False):
            loaded, checkpoint, _ = found
            if checkpoint.heartbeat != heartbeat.details:
                checkpoint.heartbeat = heartbeat.details
                self._runs.change(loaded).save(checkpoint)

    async def _share(self, share: ShareTask) -> None:
        if not (found := await self._find_queued(share)):
            return
        loaded, checkpoint, _ = found
        finish = Finish.of(share.task.link)
        try:
            finish.output = await shared_output(self._commits.store, checkpoint)
        except (UsageError, Damaged) as error:
            finish.error = failures.record(error, self._executor.limits)
        if finish.output is None and finish.error is None:
            self._commits.post(EnqueueTask(share.task))
        else:
            self._take_back(loaded, checkpoint)
            await self._outcomes.finish(finish)

    async def _leased(self, leased: TaskLeased) -> None:
        if not (found := await self._find_queued(leased)):
            self._commits.post(WithdrawTask(_link(leased), leased.attempt, leased.queue, leased.place))
            return
        loaded, checkpoint, _ = found
        checkpoint.worker = leased.worker
        change = self._runs.change(loaded)
        change.save(checkpoint)
        if loaded.execution:
            loaded.execution.operations.queued.pop((leased.step, leased.invocation), None)
            if loaded.run.turn.completed_at is not None:
                self._driver.begin_turn(change, Cause.QUEUE)

    async def _ended(self, ended: TaskEnded) -> None:
        if not (found := await self._find_queued(ended)):
            loaded = await self._runs.find(ended.id)
            if loaded and _link(ended) in (loaded.run.stopping or ()):  # A rerun waits for this.
                await self._outcomes.finish(Finish.of(_link(ended), error=CANCELLED))
            return
        loaded, checkpoint, operation = found
        if checkpoint.parked and operation is None and not ended.error:
            return  # It has failed already, and a withdrawal has not found it.
        if ended.error and operation is None:  # Only the run's code knows whether to retry, so this waits for it.
            checkpoint.error, checkpoint.parked = ended.error, True
            self._runs.change(loaded).save(checkpoint)
            return
        self._take_back(loaded, checkpoint)
        checkpoint.crashes += ended.lost
        if ended.output is not None:
            await self._outcomes.finish(Finish.of(_link(ended), ended.output))
        elif operation is None:
            checkpoint.parked = True
        elif ended.error:
            assert isinstance(operation.request, Call)
            finish = Finish.of(_link(ended), error=ended.error)
            finish.pause = pause_after(ended.error, operation.request.retry, checkpoint, self._executor.rng)
            await self._outcomes.finish(finish)
        elif checkpoint.crashes >= LOSSES_TO_BLOCK and not operation.cancelling:
            checkpoint.parked = True
            why = (
                f"{checkpoint.crashes} workers in a row were lost while they had step {checkpoint.step!r}, the last "
                f"being {checkpoint.worker!r}. Mend the task (a crash, or too much memory?) or the worker, then resume."
            )
            self._driver.block(loaded, Failure("CrashLoop", why, ""))
        else:
            self._driver.relaunch(loaded, operation)

    async def _review(self, review: ReviewTask) -> None:
        """New code may have moved the task to another queue, or made it an ordinary step."""
        if found := await self._find_queued(review):
            loaded, checkpoint, operation = found
            call = operation.request if operation is not None else None
            if isinstance(call, Call) and (call.task and call.task.queue) != checkpoint.queue:
                self._commits.post(WithdrawTask.of(loaded.run, checkpoint, if_waiting=True))

    def _take_back(self, loaded: LoadedRun, checkpoint: Checkpoint) -> None:
        checkpoint.queue, checkpoint.parked = None, False
        self._runs.change(loaded).save(checkpoint)
        if loaded.execution:
            loaded.execution.operations.queued.pop(checkpoint.ref, None)

    async def _find_queued(self, message: ToAttempt) -> Found | None:
        found = await self._find(message, wake=True)
        return found if found and found[1].queue is not None else None

    async def _find(self, message: ToAttempt, *, wake: bool) -> Found | None:
        """None unless the message is about the current attempt of an unfinished step."""
        loaded = self._runs.at_hand(message.id) or await self._runs.find(message.id)
        if loaded is None or loaded.run.nonce != message.nonce:
            return None
        if wake and not loaded.execution:
            await self._driver.wake(loaded)
        checkpoint = await self._runs.live_checkpoint(loaded, ref := (message.step, message.invocation))
        if checkpoint is None or checkpoint.status is not StepStatus.PENDING or checkpoint.attempt != message.attempt:
            return None
        return loaded, checkpoint, loaded.pending.get(ref)


def _link(message: ToAttempt) -> Link:
    return Link(message.id, message.nonce, message.step, message.invocation)
