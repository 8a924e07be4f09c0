"""Moves runs on: appends an entry to a journal, activates the run's code with it, and applies the code's actions."""

from __future__ import annotations

from msgspec.structs import replace

from ..commit.commits import Commits
from ..commit.deadlines import Deadlines
from ..commit.participant import Participant
from ..errors import Code, Rejected
from ..execution.call import Call
from ..execution.execution import Execution
from ..execution.operation import Action, Effects, Operation
from ..execution.operations import journal_full
from ..execution.runner import Activation, Blocked, Runner
from ..model.entries import AnyEntry, Delivered, Finished, Ticked
from ..model.journal import History, data_of, effective, only_time
from ..model.messages import CANCELLED, Finish, Mismatched
from ..model.records import BlockedBy, Cause, Run, Status, StepStatus, Turn
from ..model.transitions import Transition, transition
from ..steps.attempt import Attempt
from ..steps.executor import StepExecutor
from ..store.batch import Batch, Change
from ..store.damage import failure_for
from ..values.failures import Failure
from .activations import PendingActivation, activation_of
from .backlog import ThreadBacklog
from .cache import LoadedRun, RunCache
from .ending import Endings
from .interventions import report_block
from .predicates import Predicates

MISMATCHES = ("ReplayMismatch", "UnreadableValue")
_ISSUE = Action.ISSUE


class Driver(Participant):
    def __init__(
        self,
        commits: Commits,
        runs: RunCache,
        runner: Runner,
        executor: StepExecutor,
        deadlines: Deadlines,
        predicates: Predicates,
    ) -> None:
        self._commits = commits
        self._runs = runs
        self._runner = runner
        self._executor = executor
        self._effects = Effects(commits.post, executor.launch, executor.cancel)
        self._deadlines = deadlines
        self.backlog = ThreadBacklog(runs, executor)
        self.endings = Endings(commits, runs, executor, self.record)
        self._predicates = predicates
        self.pending: dict[str, PendingActivation] = {}
        self.further_entries = 0

    def batch_committed(self, batch: Batch) -> None:
        if self._runner.crash_marker.crashes:
            self._runner.crash_marker.clear(change.run.id for change in batch.changes)

    def batch_closed(self, committed: bool) -> None:
        self.pending.clear()
        self.further_entries = 0

    async def wake(self, loaded: LoadedRun, *, parks: bool = False) -> Execution | None:
        """The run's code, replayed if need be. None if the run cannot execute, or has ended on the way.

        With `parks`, what the code asks for on the way is left for `relaunch`.
        """
        run = loaded.run
        if loaded.execution is None and run.can_execute:
            history = await self._runs.history(loaded, whole=False)
            if history.damage:
                self.block(loaded, failure_for(history.damage))
                return None
            await self.replay(loaded, history)
            self.catch_up(loaded, history, parks=parks)
        return loaded.execution

    async def replay(self, loaded: LoadedRun, history: History) -> None:
        try:
            loaded.execution = self._runner.create(loaded.run)
            for _ in self._runner.replay(loaded.execution, history):
                await self._commits.yield_now()
            loaded.execution.loop.ran = False
        except Blocked as blocked:
            loaded.execution = None
            self.block(loaded, blocked.failure)

    def catch_up(self, loaded: LoadedRun, history: History, *, parks: bool = False) -> None:
        """Give the code the entries stored while it could not execute, and add to each what it made of it."""
        run = loaded.run
        if run.activated == run.entries:
            return
        rest = History(effective(history.journal), history.checkpoints, history.blobs)
        while loaded.execution and run.activated < run.entries:
            n, change, execution = run.activated, self._runs.change(loaded), loaded.execution
            stored, entry = history.journal[n], rest.journal[n]
            is_message = isinstance(entry, Delivered)
            if (
                is_message
                and isinstance(stored, Delivered)
                and not self._predicates.admits(loaded, execution, stored, data_of(stored.payload, rest.blobs))
            ):
                stored.refused, change.entries[n], entry = True, stored, only_time(entry)
            self._activate([activation_of(loaded, execution, change, entry, rest.blobs)], rest, parks)
            if isinstance(entry, Finished) and isinstance(stored, Finished):
                stored.cancelled, change.entries[n] = entry.cancelled, stored
            elif entry.overtakes:
                stored.overtakes, change.entries[n] = entry.overtakes, stored

    def preview(self, loaded: LoadedRun, execution: Execution, history: History) -> bool:
        """Give the code its next entry, and do nothing that it asks for. False if it does not get through that.

        The run must be unloaded afterwards.
        """
        n, execution.state.is_preview = loaded.run.activated, True
        entry = replace(effective(history.journal)[n])
        if isinstance(entry, Delivered):
            payload = data_of(entry.payload, history.blobs)
            entry = entry if self._predicates.admits(loaded, execution, entry, payload) else only_time(entry)
        return self._runner.perform([Activation(execution, n, entry, history.blobs)])[1] is None

    def record(self, loaded: LoadedRun, entry: AnyEntry, arrived_after: int = 0) -> None:
        """The code gets the entry after the timers that were due before `arrived_after`."""
        self.record_last(loaded, entry, arrived_after)
        if activation := self.pending.pop(loaded.run.id, None):
            self._activate([activation])

    def record_last(self, loaded: LoadedRun, entry: AnyEntry, arrived_after: int = 0) -> None:
        """`record`, as a handler's last act. The run is activated later in the batch, in a group with other runs."""
        run, change = loaded.run, loaded.change or self._runs.change(loaded)
        change.entries[run.entries] = entry
        run.entries += 1
        if run.cost and not (loaded.execution and loaded.execution.state.cost == run.cost):
            entry.cost = run.cost
        earlier = self.pending.get(run.id)
        # The timers that the code will set for an earlier entry are not known yet, and may be due already.
        self.limit_timers(entry, loaded.execution if earlier is None else None, arrived_after)
        if loaded.execution is None:
            return
        if run.entries > self._runner.limits.max_journal_entries:
            self.block(loaded, Failure("JournalFull", journal_full(self._runner.limits), ""))
        elif earlier is None:
            self.pending[run.id] = activation_of(loaded, loaded.execution, change, entry, change.blobs)
        else:
            earlier.goes_on_in = self._commits
            self.further_entries += 1

    def tick(self, loaded: LoadedRun, execution: Execution, arrived_after: int = 0) -> None:
        """Fire the run's timers that are due, and need not wait for input."""
        loop, commits, deadlines = execution.loop, self._commits, self._deadlines
        if loop.timers or loop.wall_timers:
            until = deadlines.heard_with(arrived_after) if loop.listening else max(deadlines.settled, arrived_after)
            if loop.overdue(commits.wall, commits.steady, until):
                self.record(loaded, Ticked(commits.wall, commits.steady, loaded.run.attempt), arrived_after)

    def limit_timers(self, entry: AnyEntry, execution: Execution | None, arrived_after: int) -> None:
        """Record how far the entry may fire timers.

        A wait for input is always limited, since the code may begin one whose deadline has passed already.
        """
        deadlines = self._deadlines
        heard = entry.heard = deadlines.heard_with(arrived_after) if arrived_after else deadlines.heard
        is_behind = deadlines.is_overdue or not deadlines.heard  # Then old input may be waiting.
        if (
            execution is None
            or is_behind
            or (
                ((loop := execution.loop).timers or loop.wall_timers)
                and loop.fell_due_since(heard, entry.at, entry.steady)
            )
        ):
            entry.settled = max(deadlines.settled, arrived_after)
            entry.arrived = arrived_after or None

    def check_room(self, loaded: LoadedRun, signal: str | None = None) -> None:
        """Refuse a signal or a message for a run that has too many unread, but not the signal that it waits for."""
        limit = self._runner.limits.max_unread_signals
        execution = loaded.execution
        if (execution.state if execution else loaded.run).unread >= limit and not (
            signal and execution and execution.signals.is_awaited(signal)
        ):
            raise Rejected(
                Code.TOO_LARGE,
                f"run {loaded.run.id} has {limit:,} unread signals and messages, which is the limit; "
                "send this again when it has caught up",
            )

    def block(self, loaded: LoadedRun, failure: Failure) -> None:
        run = loaded.run
        self._runs.change(loaded).state = True
        self._runs.unload(loaded)
        self.pending.pop(run.id, None)
        is_news = run.error != failure
        transition(run, Transition.BLOCK, error=failure)
        if self.is_to_restart(run):
            self._commits.handle_next([Mismatched(run.id)])
        elif is_news:
            report_block(self._commits, run)

    def is_to_restart(self, run: Run) -> bool:
        """Whether `on_mismatch` applies to this run's block."""
        if run.status is not Status.BLOCKED or run.error is None or run.error.type not in MISMATCHES or run.pause:
            return False
        return self._runner.may_restart(run)

    def begin_turn(self, change: Change, cause: Cause) -> None:
        run = change.run
        if run.turn.completed_at is None:
            run.turn.completed_at = self._commits.wall
            change.save_turn()
        change.earlier_turns.append(run.turn)
        run.turn = Turn(run.turn.n + 1, cause, self._commits.wall)
        change.save_turn()

    def launch(self, loaded: LoadedRun, operation: Operation) -> None:
        if not self.backlog.holds_back(loaded, operation):
            self.launch_now(loaded, operation)

    def launch_now(self, loaded: LoadedRun, operation: Operation) -> None:
        """Begin an attempt, unless one is under way."""
        if not operation.handler.launch(self._effects, loaded.run, operation):
            return
        checkpoint = operation.checkpoint
        checkpoint.attempt += 1
        checkpoint.parked = False
        if checkpoint.queue is not None and loaded.execution:
            loaded.execution.operations.queued[checkpoint.step, checkpoint.invocation] = checkpoint.queue
        (loaded.change or self._runs.change(loaded)).save(checkpoint)

    def relaunch(self, loaded: LoadedRun, operation: Operation) -> None:
        """After a restart or a resume: take up an operation that nobody is working on."""
        if operation.cancelling:
            self._stop(loaded.run, operation)
        elif not operation.backoff and (operation.checkpoint.parked or operation.handler.runs_body):
            self.launch(loaded, operation)

    def repeat(self, loaded: LoadedRun, operation: Operation) -> None:
        """Send an operation's message again, which is no new attempt."""
        if operation.cancelling:
            self._stop(loaded.run, operation)
        elif not isinstance(request := operation.request, Call) and not operation.checkpoint.parked:
            self._commits.post(request)

    async def renew(self, loaded: LoadedRun, attempt: Attempt) -> bool:
        """Give a stale atomic the function from a fresh replay, since the variables that its own captured have changed.

        False if the run is blocked, in which case a resume launches the atomic.
        """
        await self.wake(loaded)
        operation = loaded.pending.get(attempt.checkpoint.ref)
        if operation is None or not isinstance(operation.request, Call):
            return False
        attempt.call, attempt.stale = operation.request, False
        if self._executor.intercept:
            self._executor.intercept(attempt)
        return True

    async def activate_pending(self) -> None:
        group = list(self.pending.values())
        self.pending.clear()
        self.further_entries = 0
        while group:
            last = group[(done := self._activate(group)) - 1]
            # Such a run goes on first, so that the order of the runs does not depend on where a slice ends.
            later = self.pending.pop(last.loaded.run.id, None) if last.ran_out_of_time else None
            group[:done] = [later] if later else []
            if group:
                await self._commits.yield_now()

    def _activate(self, group: list[PendingActivation], rest: History | None = None, parks: bool = False) -> int:
        """Returns how many activations fitted in the commit loop's slice of time, which is one at least."""
        done, failure = self._runner.perform(group, self._commits.yield_at)
        for each in group[:done]:
            loaded, execution, change = each.loaded, each.execution, each.change
            run, state, actions = loaded.run, execution.state, execution.operations.actions
            if each.cause and execution.loop.ran:
                self.begin_turn(change, each.cause)
            execution.loop.ran = False
            if state.patches:
                taken = {name: state.entry for name, is_new in state.patches.items() if is_new}
                run.patches = taken | (run.patches or {})
            if state.progress != run.progress:
                run.progress, change.state = state.progress, True
            if state.tags != run.tags:
                run.tags, change.state = state.tags, True
            run.activated = state.entry + 1
            run.closing = execution.closing
            if run.leftovers or state.unread_counts.by_queue:
                run.leftovers = state.unread_counts.leftovers()
            for action, operation in actions:
                if action is not _ISSUE:
                    self._apply(loaded, action, operation)
                    continue
                checkpoint = operation.checkpoint
                run.checkpoints += 1
                run.turn.steps += 1
                checkpoint.turn = run.turn.n
                if rest:  # The entry may be days old.
                    checkpoint.started_at = max(checkpoint.started_at, self._commits.wall)
                    checkpoint.parked = parks
                if operation.cancelling or parks:
                    change.save(checkpoint)
                if not (parks or self.backlog.holds_back(loaded, operation)):
                    self.launch_now(loaded, operation)
            actions.clear()
            if state.replies:
                self.endings.replier.from_handlers(change, state)
            if execution.ended:
                self.endings.finish(loaded, execution, rest)
            elif each.goes_on_in is not None and run.activated < run.entries:
                entry = change.entries[run.activated]
                later = self.pending[run.id] = activation_of(loaded, execution, change, entry, change.blobs)
                later.goes_on_in = self._commits
        if failure is None:
            return done
        loaded, state = group[done].loaded, group[done].execution.state
        loaded.execution, loaded.run.activated = None, max(loaded.run.activated, state.entry)
        self.block(loaded, failure)
        if state.outcome and state.outcome.error is failure:
            loaded.run.blocked_by = BlockedBy.EXCEPTION
        return done + 1

    def _apply(self, loaded: LoadedRun, action: Action, operation: Operation) -> None:
        run, checkpoint = loaded.run, operation.checkpoint
        if action is Action.RELEASE:
            if message := operation.handler.release(run, checkpoint):
                self._commits.post(message)
        elif checkpoint.status is not StepStatus.PENDING:
            return  # The operation finished while the run was blocked, and a later entry says so.
        elif action is Action.RETRY:
            self.launch(loaded, operation)
        else:
            self._stop(run, operation)

    def _stop(self, run: Run, operation: Operation) -> None:
        if operation.handler.stop(self._effects, run, operation.checkpoint):
            self._commits.post(Finish.of(run.link(operation.checkpoint), error=CANCELLED))
