"""Holds a run and its children still until they are resumed.

A paused run's code is out of memory, and whatever comes for it is stored in its journal between a `Paused` and a
`Resumed` entry. `model/journal.py` makes all of that count as having come at the resume.
"""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from ..commit.participant import Handlers, Participant
from ..model.entries import Cancelled, Paused, Resumed
from ..model.interventions import InterventionKind
from ..model.messages import PauseChild, WithdrawTask
from ..model.records import Caller, Cause, Checkpoint, PauseState, Run, Status, StepStatus
from ..model.transitions import Transition, allows, transition
from .cache import LoadedRun
from .component import RunComponent
from .ending import awaited_children
from .interventions import intervene
from .resuming import Resumer

BY_COMMAND = ""  # Among the ids of the parents that hold a run, it stands for a pause of the run itself.


@dataclass(eq=False)
class Pauses(RunComponent, Participant):
    _resumer: Resumer

    def handlers(self) -> Handlers:
        return {PauseChild: self._follow_parent}

    async def pause(self, loaded: LoadedRun, caller: Caller, reason: str | None, holder: str = BY_COMMAND) -> bool:
        """For an unfinished run. A blocked one stays blocked. False if this holder had paused it before."""
        run, commits = loaded.run, self._commits
        if run.pause and holder in run.pause.holders:
            return False
        pending, change = await self._pending(loaded), self._runs.change(loaded)
        intervene(commits, run, InterventionKind.PAUSE, caller, reason=reason)
        if run.pause:
            run.pause = replace(run.pause, holders=(*run.pause.holders, holder))
            return True
        self._runs.unload(loaded)
        run.pause, change.state = PauseState(run.entries, (holder,)), True
        self._driver.record(loaded, Paused(commits.wall, commits.steady, run.attempt, caller, reason))
        if allows(run, Transition.WAIT):
            transition(run, Transition.PAUSE)
        for checkpoint in pending:
            if checkpoint.queue is None:
                self._executor.withdraw(run.link(checkpoint))
            else:
                commits.post(WithdrawTask.of(run, checkpoint, if_waiting=True))
        self._tell_children(run, awaited_children(run, pending), reason, paused=True)
        return True

    async def resume(self, loaded: LoadedRun, caller: Caller, reason: str | None) -> None:
        """For a run that has a pause, whoever holds it. If it is blocked too, that is left as it is."""
        run, commits = loaded.run, self._commits
        assert run.pause is not None
        children, change = awaited_children(run, await self._pending(loaded)), self._runs.change(loaded)
        resumed = Resumed(commits.wall, commits.steady, run.attempt, caller, reason=reason, pause=run.pause.entry)
        self._driver.record(loaded, resumed)
        run.pause, change.state = None, True
        if run.status is Status.PAUSED:
            intervene(commits, run, InterventionKind.RESUME, caller, reason=reason)
            transition(run, Transition.UNPAUSE)
            self._driver.begin_turn(change, Cause.RESUME)
            await self._resumer.proceed(loaded)
        self._tell_children(run, children, reason, paused=False)  # Behind the cancels that the code has just sent.

    async def cancel(self, loaded: LoadedRun, caller: Caller) -> None:
        """End the pause with a cancel. It goes ahead of the stored entries, so that those begin no new work."""
        run, commits = loaded.run, self._commits
        assert run.pause is not None
        if not run.cancelling:
            first = run.pause.entry + 1
            stored, change = (await self._runs.history(loaded)).journal[first:], self._runs.change(loaded)
            cancelled = Cancelled(commits.wall, commits.steady, run.attempt, caller, False)
            change.entries.update(enumerate([cancelled, *stored], first))
            run.entries, run.cancelling = run.entries + 1, True
        await self.resume(loaded, caller, None)

    async def _follow_parent(self, message: PauseChild) -> None:
        loaded, parent = await self._runs.find(message.id), message.parent
        if loaded is None or loaded.run.ended is not None or all(each.run != parent for each in loaded.run.parents):
            return
        run, caller = loaded.run, Caller(parent, via="run")
        if message.paused:
            await self.pause(loaded, caller, message.reason, parent)
        elif run.pause and run.pause.holders == (parent,):
            await self.resume(loaded, caller, message.reason)
        elif run.pause and parent in run.pause.holders:
            self._runs.change(loaded)
            run.pause = replace(run.pause, holders=tuple(each for each in run.pause.holders if each != parent))

    async def _pending(self, loaded: LoadedRun) -> list[Checkpoint]:
        if loaded.execution:
            return [operation.checkpoint for operation in loaded.pending.values()]
        checkpoints = (await self._runs.history(loaded, whole=False)).checkpoints.values()
        return [each for each in checkpoints if each.status is StepStatus.PENDING]

    def _tell_children(self, run: Run, children: list[str], reason: str | None, *, paused: bool) -> None:
        """Messages to a run keep their order, so a child whose start is still on its way is paused too."""
        for id in children:
            self._commits.post(PauseChild(id, run.id, paused, reason))
