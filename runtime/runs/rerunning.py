"""Takes a run back to before one of its steps, under the same id.

As with `continue_as_new`, the run gets a new serial and a new nonce, so that nothing which was on its way to the old
history can be taken for the new one's, and later steps get new idempotency keys. The old history stays where it is.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

from msgspec.structs import replace

from ..errors import Code, Rejected
from ..execution.execution import Execution
from ..execution.kinds.send import has_own_id
from ..execution.kinds.table import HANDLERS
from ..execution.runner import Blocked
from ..model.entries import Now, Reran
from ..model.interventions import InterventionKind
from ..model.journal import History, data_of
from ..model.messages import CANCELLED, Finish, Listen, Rerun, Unlisten
from ..model.records import Caller, Cause, Checkpoint, Cost, Link, Ref, Run, Turn, add_cost
from ..model.reruns import EarlierHistory, RerunPlan
from ..model.transitions import Transition, transition
from ..store.batch import Change, TakenBack
from .cache import LoadedRun
from .component import RunComponent
from .cutting import Cut, find_step
from .ending import StillRunning
from .interventions import intervene
from .places import Places
from .rerun_plans import children_to_cancel, children_to_join, describe, ids_to_join
from .resuming import Resumer

RUNS_AT_ONCE = 256

SubscriptionIds = set[tuple[bytes, int]]


@dataclass(eq=False)
class Reruns(RunComponent):
    _resumer: Resumer
    _places: Places

    async def rerun(self, loaded: LoadedRun, command: Rerun, key: str | None) -> RerunPlan:
        """Raises `Rejected`, and changes nothing, if the run cannot go back there. `key` is recorded as used."""
        run, history = loaded.run, await self._runs.history(loaded)
        if command.step is None and command.invocation is not None:
            raise Rejected(Code.BAD_PAYLOAD, '"invocation" belongs to a step, and "from" names none')
        step = None if command.step is None else find_step(run, history, command.step, command.invocation)
        cut = Cut.before(run, history, step)
        after = cut.next_history(self._now(run))
        await self._commits.yield_now()
        plan = describe(cut, after, await self._gone(ids_to_join(cut)))
        plan.needs_force += await self._unfinished_parents(run)
        new, turns = await self._next_record(loaded, cut, after)
        execution = await self._replay(new, cut, after)
        if command.dry_run or (plan.needs_force and not command.force):
            self._runner.discard(execution)
            if command.dry_run:
                return plan
            why = "; ".join(plan.needs_force)
            raise Rejected(Code.CONFLICT, f'run {run.id} is only rerun with "force": true, because {why}')
        error, invocation = run.error, step.invocation if step else None
        loaded = self._replace(loaded, new, cut, after, turns, _listening(execution), command.caller, command.reason)
        loaded.execution = execution
        if key is not None:
            self._runs.add_key(loaded, key)
        intervene(
            self._commits,
            loaded.run,
            InterventionKind.RERUN,
            command.caller,
            reason=command.reason,
            error=error,
            step=command.step,
            invocation=invocation,
            force=command.force,
        )
        await self._resumer.take_up(loaded, after)
        return plan

    async def restart(self, loaded: LoadedRun, caller: Caller, reason: str | None = None) -> None:
        """Take a blocked run to its start without force or replay, with only the input that it has not read."""
        run, error = loaded.run, loaded.run.error
        if run.pause:  # The end of its pause finds the mismatch again.
            await self._resumer.resume(loaded, caller)
            return
        cut = Cut.before(run, await self._runs.history(loaded), None)
        after = cut.next_history(self._now(run), only_unread=True)
        new, turns = await self._next_record(loaded, cut, after)
        loaded = self._replace(
            loaded, new, cut, after, turns, {each.identity for each in run.inherited}, caller, reason
        )
        intervene(self._commits, loaded.run, InterventionKind.RESTART, caller, reason=reason, error=error)
        await self._resumer.take_up(loaded, after)

    def _now(self, run: Run) -> Now:
        return self._commits.wall, self._commits.steady, run.attempt + 1

    async def _replay(self, run: Run, cut: Cut, after: History) -> Execution:
        """Raises `Rejected` if today's code cannot be replayed up to the cut."""
        try:
            execution = self._runner.create(run)
            await self._runner.replay_with_pauses(execution, after, self._commits.yield_now)
        except Blocked as blocked:
            advice = ' Or rerun from an earlier step, or with "from": null from the start.' * bool(cut.step)
            why = f"today's code cannot take run {run.id} back there: {blocked.failure.message}{advice}"
            raise Rejected(Code.CONFLICT, why) from None
        execution.loop.ran = False
        return execution

    async def _gone(self, ids: list[str]) -> set[str]:
        gone = {id for id in ids if self._runs.in_memory(id) is None}
        for first in range(0, len(ids), RUNS_AT_ONCE):
            gone.difference_update(await self._commits.store.find_runs(ids[first : first + RUNS_AT_ONCE]))
            await self._commits.yield_now()
        return gone

    async def _unfinished_parents(self, run: Run) -> list[str]:
        reasons = []
        for link in run.parents if run.ended is not None else ():
            parent = await self._runs.look_up(link.run)
            if parent and parent.run.ended is None:
                checkpoint = await self._runs.checkpoint(parent, link.ref)
                if checkpoint and checkpoint.target == run.id:
                    reasons.append(f"its parent {link.run} goes on with its old outcome, and will not get a new one")
        return reasons

    async def _next_record(self, loaded: LoadedRun, cut: Cut, after: History) -> tuple[Run, list[Turn]]:
        """The run record of the next history, and the turns that it keeps."""
        stored = await self._commits.store.turns(loaded.run.serial, 0, sys.maxsize if cut.step else 1)
        unsaved = loaded.change.earlier_turns if loaded.change else ()
        turns = {turn.n: turn for turn in (*stored, *unsaved, loaded.run.turn)}
        kept = [replace(turn) for turn in turns.values() if cut.step and turn.n <= cut.step.turn]
        old, nonce = cut.run, self._executor.rng.randbytes(16)
        to_join = {each.target: old.link(each) for each in children_to_join(cut) if each.target}
        run = replace(
            cut.record_at_cut(),
            nonce=nonce,
            uuid_seeds=cut.uuid_seeds(nonce),
            seed=cut.step and (old.seed or old.nonce),
            kept_parts=cut.kept_parts(),
            histories=old.histories + 1,
            attempt=old.attempt + 1,
            turn=Turn(min(turns) + len(kept), Cause.RERUN, self._commits.wall),
            entries=len(after.journal),
            checkpoints=len(after.checkpoints),
            cost=_cost_without_joined_children(cut),
            unread=0,
            leftovers=(),
            regain=(),
            rewound=True,
            reopened=old.reopened or old.ended is not None,
            unblocked=False,
            pause=None,
            unjoined=(old.unjoined or {}) | to_join or None,
        )
        return run, kept

    def _replace(
        self,
        loaded: LoadedRun,
        run: Run,
        cut: Cut,
        after: History,
        turns: list[Turn],
        listening: SubscriptionIds,
        caller: Caller,
        reason: str | None,
    ) -> LoadedRun:
        old, old_change, commits = loaded.run, self._runs.change(loaded), self._commits
        run.serial = commits.store.next_serial()
        run.stopping = {*(old.stopping or ()), *self._stop(loaded, cut, listening)} or None
        if old.turn.completed_at is None:
            old.turn.completed_at = commits.wall
            old_change.save_turn()
        step, invocation = cut.step.ref if cut.step else (None, None)
        commits.batch.put(EarlierHistory(run.id, run.histories, old, commits.wall, caller, reason, step, invocation))
        self._runs.archive(loaded)

        run.seq = old.seq
        transition(run, Transition.RERUN)
        loaded, change = self._runs.create(run)
        change.keys, old_change.keys = old_change.keys, None
        change.continues = old_change.continues = True
        for digest, data in after.blobs.items():
            is_stored = digest in cut.history.blobs and old_change.has_stored(digest)
            change.keep_hashed(digest, data, is_stored=is_stored)
        change.entries.update(enumerate(after.journal))
        _save_in_order(change, list(after.checkpoints.values()), turns)
        steps, later_turns = [each.ref for each in cut.dropped], range(run.turn.n, old.turn.n)
        change.taken_back = TakenBack(old.ended is not None, steps, [n + 1 for n in later_turns], run.seq)
        if old.ended is not None:
            self._places.rejoin(run, data_of(cut.started.input, after.blobs))
        since = after.journal[cut.entry].steady
        after.journal.append(
            Reran(commits.wall, commits.steady, run.attempt, caller, reason, step, invocation, run.histories, since)
        )
        self._driver.record(loaded, after.journal[-1])
        return loaded

    def _stop(self, loaded: LoadedRun, cut: Cut, listening: SubscriptionIds) -> list[Link]:
        """Stop what is under way, and free what the run holds. Returns what has yet to report that it has stopped."""
        run, children = loaded.run, children_to_cancel(cut)
        spared: set[Ref] = set()
        for checkpoint in (*cut.kept, *cut.dropped):
            handler = HANDLERS[checkpoint.kind]
            release = handler.release(run, checkpoint) if handler.holds else None
            if isinstance(release, Unlisten):
                is_opened_at_cut = (
                    cut.step and checkpoint.issued == cut.entry and checkpoint.position < cut.step.position
                )
                goes_on = is_opened_at_cut or (release.nonce, release.invocation) in listening
            else:
                goes_on = handler.awaits_run
            if goes_on:
                spared.add(checkpoint.ref)
        spared -= {each.ref for each in children}
        with_workers = [each for each in cut.history.checkpoints.values() if each.queue is not None]
        in_flight = list(self._driver.endings.abandon(loaded, cut.history, spared).bodies)
        for link in in_flight:  # A crash ends these bodies too, and then nothing else would report it.
            self._driver.endings.post_after(StillRunning((link,)), run, Finish.of(link, error=CANCELLED))
        # A parked child has the link of a still earlier history, or has ended, so it would never report to this one.
        return in_flight + [run.link(each) for each in (*children, *with_workers) if not each.parked]


def _listening(execution: Execution) -> SubscriptionIds:
    """The subscriptions that go on without a gap."""
    requests = [operation.request for operation in execution.operations.held.values()]
    listening = {request.subscription.identity for request in requests if isinstance(request, Listen)}
    return listening | {listener.subscription.identity for listener in execution.inboxes.inherited.values()}


def _save_in_order(change: Change, checkpoints: list[Checkpoint], turns: list[Turn]) -> None:
    """They get new numbers, so that those who follow the run are shown what it has kept."""
    run = change.run
    records: list[Checkpoint | Turn] = [*checkpoints, *turns]
    for each in sorted(records, key=lambda each: each.seq):
        if isinstance(each, Checkpoint):
            change.save(each)
        else:
            each.completed_at = each.completed_at or run.turn.started_at
            run.seq = each.seq = run.seq + 1
    change.earlier_turns = turns
    change.save_turn()


def _cost_without_joined_children(cut: Cut) -> Cost | None:
    """What was spent stays spent. A child that is joined again reports its whole cost again."""
    cost = cut.run.cost
    for each in cut.dropped:
        if each.cost and has_own_id(cut.run, each):
            cost = add_cost(cost, {name: -amount for name, amount in each.cost.items()})
    return cost
