"""Decides what a resume takes back of a run, or why the run cannot be resumed. Nothing is changed here.

The run goes back to just after its code last asked for something. Of the entries since then, signals, messages and
successes count again, and the failures are withdrawn.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from ..errors import Code, Rejected
from ..execution.execution import Execution
from ..execution.kinds.table import HANDLERS
from ..execution.runner import Blocked, Runner
from ..model.entries import AnyEntry, BackedOff, Cancelled, Finished, Rewind
from ..model.journal import History, effective
from ..model.messages import CANCELLED
from ..model.records import BlockedBy, Checkpoint, Link, Run, Status, StepStatus
from ..model.transitions import Transition, allows
from ..values.failures import Failure
from .cache import RunSource

TIMEOUTS = ("WaitTimeout", "TimeoutError")


class Plan(NamedTuple):
    point: int  # The first entry that the code gets again.
    rewind: Rewind
    again: dict[int, Checkpoint]  # The operations to repeat, by the entry that had their outcome.


@dataclass(eq=False)
class ResumeChecks:
    _runs: RunSource
    _runner: Runner
    _yield_now: Callable[[], Awaitable[None]]

    async def plan_resume(self, run: Run, history: History) -> Plan | None:
        """For a blocked or failed run. None if it only goes on. Raises `Rejected` if it or a child cannot."""
        if run.status is Status.FAILED:
            await self._check_parents(run)
            return await self.plan(run, history, all_levels=True)
        if run.blocked_by is not BlockedBy.EXCEPTION:
            return None
        try:
            return await self.plan(replace(run, activated=run.activated + 1), history, all_levels=True)
        except Rejected:
            return None  # Nothing may be tried again, but mended code can go on from where the exception was raised.

    async def plan(self, run: Run, history: History, *, all_levels: bool) -> Plan:
        plan = _plan_for(run, history, await self._fatal_timeouts(run, history))
        await self._check_children(run, plan, all_levels=all_levels)
        return plan

    async def try_replay(self, run: Run, history: History) -> tuple[Execution | None, bool]:
        """The code after a replay that changes nothing, and whether it fits the record. If so, discard it after use."""
        execution = None
        try:
            execution = self._runner.create(run)
            execution.timeouts = []
            await self._runner.replay_with_pauses(execution, history, self._yield_now)
        except Blocked:
            return execution, False
        return execution, True

    async def _check_parents(self, run: Run) -> None:
        """A parent has not got the run's outcome if it had stopped waiting, or is gone."""
        for parent in run.parents:
            loaded = await self._runs.look_up(parent.run)
            if loaded and loaded.run.nonce == parent.nonce:
                checkpoint = await self._runs.checkpoint(loaded, parent.ref)
                if checkpoint is not None and checkpoint.error != CANCELLED:
                    raise Rejected(Code.CONFLICT, f"run {parent.run} has taken this failure; resume that run")

    async def _check_children(self, run: Run, plan: Plan, *, all_levels: bool) -> None:
        """Raises if a child that the plan repeats could not go on. The children may lie on other nodes."""
        parents = [(run, plan)]
        while parents:
            run, plan = parents.pop()
            for checkpoint in plan.again.values():
                if not HANDLERS[checkpoint.kind].awaits_run or checkpoint.target is None:
                    continue
                id, loaded = checkpoint.target, await self._runs.look_up(checkpoint.target)
                if loaded is None:
                    if not _never_began(checkpoint):
                        raise _conflict(f"its child run {id} is past its retention, and would begin anew")
                    continue
                child, link = loaded.run, run.link(checkpoint)
                if not allows(child, Transition.RESUME_WITH_PARENT):
                    continue
                history = await self._runs.history(loaded)
                if goes_on_with(link, child, history):
                    if all_levels:
                        parents.append((child, _plan_for(child, history)))
                elif child.status is Status.CANCELLED:
                    raise _conflict(f"its child run {id} was cancelled")

    async def _fatal_timeouts(self, run: Run, history: History) -> list[int]:
        """The entries that ended the last wait to time out and those beside it, if today's code still fails then."""
        if run.error is None:
            return []
        execution, fits = await self.try_replay(run, history)
        if execution is None:
            return []
        error = execution.state.outcome and execution.state.outcome.error
        if fits:
            self._runner.discard(execution)
        if not (execution.timeouts and error and error.type == run.error.type):
            return []
        return [each.entry for each in execution.timeouts if each.ended > execution.timeouts[-1].began]


def _plan_for(run: Run, history: History, timeouts: Sequence[int] = ()) -> Plan:
    """`timeouts` are the entries that fired the last timeouts, if the code is known to fail again after those."""
    if run.error and run.error.type == "RunTimeout":
        raise _conflict(f"run {run.id} or its child has used up its timeout")
    journal = effective(history.journal)
    last = max(history.checkpoints.values(), key=lambda checkpoint: checkpoint.position, default=None)
    point = last.issued + 1 if last else 0
    outcomes = {n: history.checkpoints[entry.ref] for n, entry in enumerate(journal) if isinstance(entry, Finished)}
    failed = [n for n, each in outcomes.items() if each.error and not was_cancelled(journal[n], each)]
    cancels = [n for n, entry in enumerate(journal) if isinstance(entry, Cancelled) and run.status is Status.CANCELLED]

    causes = [n for n in failed if n >= point]
    if timeouts and timeouts[-1] >= max(causes, default=point):
        causes += [n for n in timeouts if n >= point]
    if last and (setback := _setback_before(point, run, cancels, [] if causes else [outcomes[n] for n in failed])):
        raise _went_on(run, last, setback)
    if last and not causes and timeouts and run.error and run.error.type in TIMEOUTS:
        raise _went_on(run, last, "a wait timed out")

    # What the code cancelled before the trouble began, such as the loser of a race, stays cancelled.
    trouble = min(causes + cancels, default=point)
    again = {
        n: checkpoint
        for n, checkpoint in outcomes.items()
        if (n >= trouble and checkpoint.status is StepStatus.FAILED)
        or (n >= point and HANDLERS[checkpoint.kind].repeats_success and checkpoint.status is StepStatus.COMPLETED)
    }
    first = min([*again, *causes, *cancels], default=len(journal))
    repeated = {checkpoint.ref for checkpoint in again.values()}
    retries = [
        n
        for n, entry in enumerate(journal[point:], point)
        if isinstance(entry, BackedOff) and (n >= first or (entry.step, entry.invocation) in repeated)
    ]
    return Plan(point, Rewind(tuple(sorted([*again, *cancels, *retries])), first), again)


def goes_on_with(parent: Link, child: Run, history: History) -> bool:
    """Whether a parent's resume takes this child along: it has no other, and failed or was cancelled by it."""
    if child.parents != (parent,):
        return False
    if child.status is not Status.CANCELLED:
        return child.status is Status.FAILED
    cancels = (entry for entry in effective(history.journal) if isinstance(entry, Cancelled))
    return all(entry.caller.via == "run" and not entry.force for entry in cancels)


def _setback_before(point: int, run: Run, cancels: list[int], failed: list[Checkpoint]) -> str | None:
    """The failure or cancel that ended the run, if its code asked for more operations after that."""
    if cancels:
        return "it was cancelled" if cancels[0] < point else None
    cause = next((checkpoint for checkpoint in failed if _led_to(checkpoint.error, run.error)), None)
    return f"{cause.step!r} failed" if cause else None


def _led_to(failure: Failure | None, end: Failure | None) -> bool:
    """Whether the run's exception is that failure, or has it among its causes. If not, the code had got over it."""
    assert failure is not None and end is not None
    headline = f"{failure.type}: {failure.message}".removesuffix(": ").partition("\n")[0]
    return (failure.type, failure.message) == (end.type, end.message) or headline in end.traceback


def was_cancelled(outcome: AnyEntry, checkpoint: Checkpoint) -> bool:
    return checkpoint.error == CANCELLED or (isinstance(outcome, Finished) and outcome.cancelled)


def _never_began(child: Checkpoint) -> bool:
    error = child.error
    return error is not None and error.type == "Rejected" and not error.traceback.startswith("Traceback")


def _went_on(run: Run, last: Checkpoint, setback: str) -> Rejected:
    return _conflict(f"run {run.id} went on to {last.step!r} after {setback}, which may have undone its earlier work")


def _conflict(reason: str) -> Rejected:
    return Rejected(Code.CONFLICT, f"{reason}; start a new run")
