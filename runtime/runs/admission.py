"""Lets a queued run begin, or a call of `ctx.throttle` return, once `features/allowances.py` has admitted it."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from ..commit.participant import Handlers, Participant
from ..errors import Rejected, UsageError
from ..execution.kinds.throttle import position_of
from ..execution.outcome import Outcome
from ..model.entries import Started
from ..model.messages import Admit, Began, Enqueue, Finish, Leave, Requeue
from ..model.queues import TICKET_BYTES
from ..model.records import Blob, Cause, QueuePlace, Ref, Status, StepStatus
from ..model.transitions import Transition, transition
from ..store.damage import Damaged
from ..values import failures
from .cache import LoadedRun
from .component import RunComponent
from .outcomes import Outcomes
from .places import Places
from .resuming import Resumer

logger = logging.getLogger("mqttflow")


@dataclass(eq=False)
class Admissions(RunComponent, Participant):
    _places: Places
    _resumer: Resumer
    _outcomes: Outcomes

    def handlers(self) -> Handlers:
        return {Admit: self._admit, Requeue: self._requeue}

    async def _admit(self, admit: Admit) -> None:
        commits, loaded = self._commits, await self._runs.find(admit.id)
        if admit.call is None and loaded and loaded.run.status is Status.PAUSED and loaded.run.is_queued:
            self._set_aside(loaded, admit)
            return
        if admit.confirm:  # After the commit, since only then do the run's steps start.
            commits.after_commit.append(commits.defer(admit.id, Began(admit.allowance, admit.position)))
        if admit.call:
            if loaded and loaded.run.ended is None:
                await self._end_throttle(loaded, admit.call, admit.position)
            return
        place = loaded.run.place if loaded else None
        if not (loaded and place) or (place.allowance, place.position) != (admit.allowance, admit.position):
            commits.post(Leave(admit.allowance, admit.position))  # The run's own may have been lost.
        elif not place.admitted:
            await (self._fail(loaded) if admit.deadlocked else self._let_in(loaded, place))

    def _set_aside(self, loaded: LoadedRun, admit: Admit) -> None:
        """A paused run passes its turn on to the next."""
        run = loaded.run
        if admit.confirm:
            self._commits.post(Began(admit.allowance, admit.position))
        self._commits.post(Leave(admit.allowance, admit.position))
        if run.place and (run.place.allowance, run.place.position) == (admit.allowance, admit.position):
            self._runs.change(loaded)
            run.place = replace(run.place, set_aside=True)

    async def _requeue(self, requeue: Requeue) -> None:
        if (loaded := await self._runs.find(requeue.id)) is None:
            return
        run = loaded.run
        if run.place and run.is_queued and not run.place.set_aside and run.workflow in self._runner.definitions:
            self._commits.post(replace(self._places.request_for(run, run.place), is_repeat=True))
        elif execution := await self._driver.wake(loaded):
            for operation in execution.operations.pending.values():
                request, checkpoint = operation.request, operation.checkpoint
                if isinstance(request, Enqueue) and not checkpoint.parked:
                    position = position_of(run, checkpoint, checkpoint.attempt)
                    self._commits.post(replace(request, position=position, is_repeat=True))

    async def _let_in(self, loaded: LoadedRun, place: QueuePlace) -> None:
        run, commits, change = loaded.run, self._commits, self._runs.change(loaded)
        started = None if run.activated or run.histories else await self._first_entry(loaded)
        if started and change.before and run.status is not Status.BLOCKED and await self._move(loaded, place, started):
            return
        run.place, change.state = replace(place, admitted=True), True
        if started:  # The code has not had this entry yet. Its clock and its timeout begin now.
            started = change.entries[0] = Started(
                commits.wall, commits.steady, started.attempt, started.input, started.caller, started.timeout
            )
            started.tags = run.tags
            self._driver.limit_timers(started, None, 0)
        if run.status is Status.BLOCKED:
            return
        transition(run, Transition.WORK)
        if run.turn.completed_at is not None:
            self._driver.begin_turn(change, Cause.QUEUE)
        is_plain = run.entries == 1 and run.workflow in self._runner.definitions
        if started and is_plain and not isinstance(started.input, Blob):  # It goes on as a new start does, in a group.
            run.entries, loaded.execution = 0, self._runner.create(run)
            self._driver.record_last(loaded, started)
        else:
            await self._resumer.proceed(loaded)

    async def _first_entry(self, loaded: LoadedRun) -> Started | None:
        """None if it is damaged, which blocks the run when it is woken."""
        entry = loaded.change and loaded.change.entries.get(0)
        if entry is None:
            with suppress(Damaged):
                entry = next(iter(await self._commits.store.journal(loaded.run.serial, 0, 1)), None)
        return entry if isinstance(entry, Started) else None

    async def _move(self, loaded: LoadedRun, place: QueuePlace, started: Started) -> bool:
        """If `per` has changed since the run was queued, it joins the right queue, once and with its old ticket."""
        run, definition = loaded.run, self._runner.definitions.get(loaded.run.workflow)
        if place.moved or definition is None or definition.limit is None:
            return False
        try:
            input = await self._runs.value(loaded, started.input)
            if self._places.allowance_for(definition, input) == place.allowance:
                return False
            right = self._places.choose(definition, input, run.held_above, place.position[-TICKET_BYTES:])
        except (Rejected, Damaged):
            return False
        self._commits.post(Leave(place.allowance, place.position))
        self._places.join(run, replace(right, moved=True))
        return True

    async def _fail(self, loaded: LoadedRun) -> None:
        run = loaded.run
        why = (
            f"run {run.id} could never begin: every run that holds the Limit of {run.workflow} awaits a child that "
            "needs it too. Make the children another workflow, give them another `per` value, or use ctx.start"
        )
        self._commits.after_commit.append(partial(logger.warning, "%s", why))
        failure = failures.record(UsageError(why), self._runner.limits)
        outcome = None if run.status is Status.BLOCKED else Outcome(Transition.FAIL, error=failure)
        await self._driver.endings.force(loaded, outcome)

    async def _end_throttle(self, loaded: LoadedRun, call: Ref, position: bytes) -> None:
        run, checkpoint = loaded.run, await self._runs.live_checkpoint(loaded, call)
        if checkpoint is None or checkpoint.status is not StepStatus.PENDING:
            return
        if position != position_of(run, checkpoint, checkpoint.attempt):
            return
        if await self._driver.wake(loaded):
            await self._outcomes.finish(Finish.of(run.link(checkpoint)))
        elif run.status in (Status.BLOCKED, Status.PAUSED):
            # Its resume asks again, or runs resumed together would all go at once.
            checkpoint.parked = True
            self._runs.change(loaded).save(checkpoint)
