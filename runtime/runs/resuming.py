"""Continues a blocked run, or one that has ended from where its trouble began."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from ..errors import Rejected
from ..execution.execution import Execution
from ..execution.runner import Activation
from ..model.entries import Finished, Proceeded, Reran, Resumed, Started
from ..model.interventions import InterventionKind
from ..model.journal import History, data_of, effective, for_readers
from ..model.messages import Acquire, Listen
from ..model.records import Caller, Cause, Cost, Link, LockRequest, Status, StepStatus, Wait, add_cost
from ..model.transitions import Transition, allows, transition
from ..values.cbor import decode
from .cache import LoadedRun
from .component import RunComponent
from .interventions import intervene
from .places import Places, show_as_queued
from .rewinding import Plan, ResumeChecks, goes_on_with


@dataclass(eq=False)
class Resumer(RunComponent):
    _places: Places

    def __post_init__(self) -> None:
        self.checks = ResumeChecks(self._runs, self._runner, self._commits.yield_now)

    async def resume(self, loaded: LoadedRun, caller: Caller, reason: str | None = None) -> None:
        """For a blocked or failed run. Raises `Rejected`, and changes nothing, if it or a child cannot go on."""
        if loaded.run.pause:  # New code can replay it, and the end of its pause will.
            self._runs.change(loaded).state = True
            transition(loaded.run, Transition.PAUSE)
            return
        history = await self._runs.history(loaded)
        plan = await self.checks.plan_resume(loaded.run, history)
        await self._go_on(loaded, Transition.RESUME, history, plan, caller, reason)

    async def resume_child(self, loaded: LoadedRun, parent: Link, caller: Caller) -> bool:
        """Its parent was resumed. False if the child stays as it is."""
        if not allows(loaded.run, Transition.RESUME_WITH_PARENT):
            return False
        history = await self._runs.history(loaded)
        if not goes_on_with(parent, loaded.run, history):
            return False
        try:
            plan = await self.checks.plan(loaded.run, history, all_levels=False)
        except Rejected:
            return False
        await self._go_on(loaded, Transition.RESUME_WITH_PARENT, history, plan, caller, None)
        return True

    async def can_replay(self, loaded: LoadedRun) -> bool:
        """Whether today's code gets past the entry at which the run was blocked. Nothing that it asks for is done."""
        run, history = loaded.run, await self._runs.history(loaded, whole=False)
        execution, fits = (None, False) if history.damage else await self.checks.try_replay(run, history)
        if execution is None or not fits:
            return False
        if run.error and run.error.type == "UnreadableValue" and run.activated < run.entries:
            arguments = run.activated, effective(history.journal)[run.activated], history.blobs
            fits = self._runner.perform([Activation(execution, *arguments)])[1] is None
        self._runner.discard(execution)
        return fits

    async def _go_on(
        self,
        loaded: LoadedRun,
        kind: Transition,
        history: History,
        plan: Plan | None,
        caller: Caller,
        reason: str | None,
    ) -> None:
        run, commits, change = loaded.run, self._commits, self._runs.change(loaded)
        error, had_ended = run.error and for_readers(run.error), run.ended is not None
        if plan:
            self._rewind(loaded, history, plan)
        transition(run, kind)
        run.unblocked, change.state = False, True
        if had_ended and isinstance(started := history.journal[0], Started):
            self._places.rejoin(run, data_of(started.input, history.blobs))
        run.attempt += 1
        intervene(commits, run, InterventionKind.RESUME, caller, reason=reason, error=error)
        self._driver.begin_turn(change, Cause.RESUME)
        rewind = plan.rewind if plan else None
        resumed = Resumed(commits.wall, commits.steady, run.attempt, caller, error, run.activated, rewind, reason)
        history.journal.append(resumed)
        self._driver.record(loaded, resumed)
        await self.take_up(loaded, history)

    async def take_up(self, loaded: LoadedRun, history: History) -> None:
        """Replay a run that was resumed or rerun, have it take again what its code holds, and let it go on."""
        run, commits = loaded.run, self._commits
        if loaded.execution is None:
            await self._driver.replay(loaded, history)
        held: list[Acquire] = []
        if loaded.execution and run.rewound:
            run.rewound, run.closing = False, loaded.execution.closing
            requests = [operation.request for operation in loaded.execution.operations.held.values()]
            held = [request for request in requests if isinstance(request, Acquire) and _granted(request, history)]
            inherited = [Listen(each.subscription) for each in loaded.execution.inboxes.inherited.values()]
            for request in (*requests, *inherited):
                if isinstance(request, Listen):
                    commits.post(request)
            run.regain = self._locks_to_regain(loaded, loaded.execution, history, held) if held else ()
        if held or run.stopping or run.is_queued or run.regain:
            self._runs.unload(loaded)
            await self.proceed(loaded)
        else:
            self._driver.catch_up(loaded, history)
            self._relaunch(loaded)

    def _locks_to_regain(
        self, loaded: LoadedRun, execution: Execution, history: History, held: list[Acquire]
    ) -> tuple[LockRequest, ...]:
        """Those whose block the code does not leave at its next entry. This uses up the execution."""
        if self._driver.preview(loaded, execution, history):
            held = [each for each in held if each.holder.ref in execution.operations.held]
        return tuple(
            LockRequest(each.lock, 0, each.holder, each.slots, priority=each.priority, slot=_slot(each, history))
            for each in held
        )

    async def regained(self, loaded: LoadedRun) -> None:
        change = self._runs.change(loaded)
        loaded.run.regain = loaded.run.regain[1:]
        if loaded.run.can_execute:
            self._driver.begin_turn(change, Cause.LOCK)
        await self.proceed(loaded)

    async def stopped(self, loaded: LoadedRun, link: Link, cost: Cost | None) -> None:
        """A step or a child from before a rerun has ended. The run goes on after the last."""
        run, change = loaded.run, self._runs.change(loaded)
        assert run.stopping is not None
        run.stopping.remove(link)
        if cost:
            run.cost, change.spent, change.state = add_cost(run.cost, cost), add_cost(change.spent, cost), True
        if not run.stopping:
            run.stopping = None
            await self.proceed(loaded)

    async def proceed(self, loaded: LoadedRun) -> None:
        """Wait for the next thing that the run needs: its old work to stop, its limit, its locks. Then let it go on."""
        run = loaded.run
        if not allows(run, Transition.WAIT):  # It is blocked or paused, and its resume comes here again.
            return
        if run.rewound:
            await self.take_up(loaded, await self._runs.history(loaded))
            return
        self._runs.change(loaded).state = True
        if run.place and run.place.set_aside:
            self._places.join(run, replace(run.place, set_aside=False))
        if run.stopping:
            transition(run, Transition.WAIT, waiting_for=(Wait("stop"),))
        elif run.is_queued:
            show_as_queued(run)
        elif run.regain:
            self._ask_for_lock(loaded)
        else:
            follows_rerun = run.histories > 0 and await self._discount_wait(loaded)
            # A cancel has come meanwhile. It takes back what the rerun would have repeated before that begins.
            await self._driver.wake(loaded, parks=follows_rerun and run.cancelling)
            self._relaunch(loaded)

    async def _discount_wait(self, loaded: LoadedRun) -> bool:
        """True if the code has yet to learn of a rerun. The time that it has waited then counts against no timeout."""
        run, commits = loaded.run, self._commits
        for entry in reversed((await self._runs.journal(loaded))[run.activated :]):
            if isinstance(entry, Reran):  # The newest, since the entry that has led to the step may be a rerun too.
                # The entry that has led to the step keeps its time, so that it leads there again.
                since = run.activated + (entry.step is not None)
                self._driver.record(loaded, Proceeded(commits.wall, commits.steady, run.attempt, since))
                return True
        return False

    def _ask_for_lock(self, loaded: LoadedRun) -> None:
        """Ask for the next lock to regain. They are taken one at a time, in the order in which the code took them."""
        run, request = loaded.run, loaded.run.regain[0]
        transition(run, Transition.WAIT, waiting_for=(Wait("lock", request.lock),))
        self._commits.post(
            Acquire(request.lock, request.holder, request.slots, request.priority, request.slot, run.workflow)
        )

    def _relaunch(self, loaded: LoadedRun) -> None:
        for operation in list(loaded.pending.values()):
            operation.checkpoint.crashes = 0
            self._driver.relaunch(loaded, operation)

    def _rewind(self, loaded: LoadedRun, history: History, plan: Plan) -> None:
        run, change = loaded.run, self._runs.change(loaded)
        for n, checkpoint in plan.again.items():
            entry = history.journal[n]
            # Format 1 did not record the error in the entry.
            if isinstance(entry, Finished) and checkpoint.error and not entry.error:
                entry.error, change.entries[n] = for_readers(checkpoint.error), entry
            checkpoint.status, checkpoint.parked, checkpoint.failures = StepStatus.PENDING, True, 0
            checkpoint.error = checkpoint.completed_at = None
            change.save(checkpoint)
        # `run` may have raised by that point, if what failed last was another task's clean-up. The replay will tell.
        run.activated, run.closing, run.rewound, run.reopened = plan.point, True, True, True
        run.patches = {name: since for name, since in (run.patches or {}).items() if since < plan.point} or None
        if run.status is Status.CANCELLED:
            run.cancelling = False


def _granted(request: Acquire, history: History) -> bool:
    return history.checkpoints[request.holder.ref].status is StepStatus.COMPLETED


def _slot(request: Acquire, history: History) -> int | None:
    """The code may not have had its grant yet."""
    grant = history.checkpoints[request.holder.ref].output
    return decode(grant)["slot"] if isinstance(grant, bytes) else request.slot
