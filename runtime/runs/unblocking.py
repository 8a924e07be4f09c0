"""What becomes of a run that the code cannot replay: it is resumed by code that can, or it starts anew.

Code changes only when a process starts, so it is enough to look for runs to resume whenever a node takes over runs: at
its start, and in a cluster whenever shards move to it.

With `on_mismatch = "restart"`, a run starts anew in the commit that would have blocked it. Until then it counts as
blocked, so it keeps whatever comes for it. Each version of the code restarts a run only once, since code that cannot
replay its own history would otherwise restart it without end.
"""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ..commit.participant import Handlers, Participant
from ..errors import UnreadableValue
from ..model.entries import Started
from ..model.journal import History, data_of
from ..model.messages import Job, Mismatched
from ..model.records import BlockedBy, Caller, Run, Status
from ..store.damage import Damaged
from ..store.shards import shard_of
from ..values.cbor import decode
from .cache import LoadedRun
from .component import RunComponent
from .interventions import report_block
from .rerunning import Reruns
from .resuming import Resumer

logger = logging.getLogger("mqttflow")

PAGE = 64
REPLAY_FAULTS = ("ReplayMismatch", "WorkflowMissing", "UnreadableValue")

NEW_CODE = Caller(via="deployment")


@dataclass(eq=False)
class Unblocker(RunComponent, Participant):
    _resumer: Resumer
    _reruns: Reruns

    def handlers(self) -> Handlers:
        return {Mismatched: self._restart}

    def start(self, shards: frozenset[int], before: int | None = None) -> None:
        self._commits.submit(Job(partial(self._try_page, shards, before)))

    async def _try_page(self, shards: frozenset[int], before: int | None) -> None:
        """One page a commit, so that new commands are served in between."""
        page = await self._commits.store.list_runs(status=Status.BLOCKED, before=before, limit=PAGE)
        ids = [run.id for run in page if shard_of(run.id) in shards and _awaits_other_code(run)]
        await self._sweep(ids, self._try)
        if len(page) == PAGE:
            self._commits.after_commit.append(partial(self.start, shards, page[-1].serial))

    async def _try(self, id: str) -> None:
        loaded = await self._runs.find(id)
        with suppress(Damaged):
            if loaded and _awaits_other_code(loaded.run) and await self._resumer.can_replay(loaded):
                await self._resumer.resume(loaded, NEW_CODE)
                loaded.run.unblocked = True
            elif loaded and self._driver.is_to_restart(loaded.run):
                self._commits.handle_next([Mismatched(id)])

    async def _restart(self, message: Mismatched) -> None:
        loaded = await self._runs.find(message.id)
        if loaded is None or not self._driver.is_to_restart(loaded.run):
            return
        run, before = loaded.run, self._runs.change(loaded).before
        run.restarted_by = self._runner.fingerprint
        if not await self._would_help(loaded, await self._runs.history(loaded, whole=False)):
            if before is None or before.status is not Status.BLOCKED:
                report_block(self._commits, run)
        elif run.cancelling:  # Its clean-up cannot run, and starting anew would undo the cancel.
            await self._driver.endings.force(loaded)
        else:
            await self._reruns.restart(loaded, NEW_CODE)
            note = "run %s starts anew, since the code cannot replay it"
            self._commits.after_commit.append(partial(logger.warning, note, run.id, extra=run.log_fields))

    async def _would_help(self, loaded: LoadedRun, history: History) -> bool:
        """Not if the trouble lies in the input or in an entry that has yet to be read, since those stay."""
        if history.damage or not isinstance(started := history.journal[0], Started):
            return False
        try:
            decode(data_of(started.input, history.blobs))
        except UnreadableValue:
            return False
        execution, fits = await self._resumer.checks.try_replay(loaded.run, history)
        if execution and fits:
            self._runner.discard(execution)
        return not fits


def _awaits_other_code(run: Run) -> bool:
    if run.blocked_by is not None:
        return run.blocked_by is BlockedBy.CHECK
    return run.status is Status.BLOCKED and run.error is not None and run.error.type in REPLAY_FAULTS
