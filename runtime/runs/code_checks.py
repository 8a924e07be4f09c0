"""After a deployment, replays the waiting runs in the background, and blocks those that the new code cannot replay.

Otherwise each would look healthy until it wakes. The replays happen beside the commit loop, and write nothing for a
run that fits. Runs with a step under way need no check, since recovery replays them.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from functools import partial
from time import thread_time

from ..errors import StoreError
from ..execution.runner import Blocked
from ..model.messages import Job
from ..model.records import BlockedBy, Run, Status
from ..model.rows import CheckedCode
from ..store.damage import missing_from
from ..store.shards import LEADER, shard_of
from ..values.failures import Failure
from .component import RunComponent

PAGE = 64
WHOLE_FOLDER = LEADER + 1  # A single server has one row, under this number.
WORK_SECONDS = 0.005
REST_PER_WORK = 3  # So the check takes a quarter of the processor's time at most.
STORE_RETRY_SECONDS = 1
TOO_COSTLY = ("Stalled", "CrashLoop")  # After such a replay, the other runs of that workflow are left until they wake.


@dataclass(eq=False)
class CodeChecks(RunComponent):
    def __post_init__(self) -> None:
        self._store = self._commits.store
        self._tasks: set[asyncio.Task[None]] = set()
        self._rested_at = 0.0  # In the thread's processor time, so other work makes the check rest longer.

    @property
    def done(self) -> bool:
        return all(task.done() for task in self._tasks)

    async def unchecked(self, shards: frozenset[int]) -> frozenset[int]:
        """Those of the shards whose runs this code has not been through."""
        rows = await self._store.rows(CheckedCode)
        checked = {row.shard for row in rows if row.fingerprint == self._runner.fingerprint}
        return frozenset(shard for shard in shards if self._row_for(shard) not in checked)

    def start(self, shards: frozenset[int]) -> None:
        if shards:
            self._tasks.add(task := asyncio.create_task(self._check_all(shards), name="mqttflow-code-check"))
            task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _row_for(self, shard: int) -> int:
        return shard if self._store.remote else WHOLE_FOLDER

    async def _check_all(self, shards: frozenset[int]) -> None:
        before, skipped, self._rested_at = None, set[str](), thread_time()
        while held := shards & self._store.shards.held:
            shards = held
            try:
                page = await self._store.list_runs(status=Status.WAITING, before=before, limit=PAGE)
                if not page:
                    await self._commits.ask(Job(partial(self._mark, shards, self._runner.fingerprint)))
                    return
                if before is None:  # If this check is cut short and the earlier code comes back, that needs one too.
                    await self._commits.ask(Job(partial(self._mark, shards, b"")))
                await self._check_page([run for run in page if shard_of(run.id) in shards], skipped)
                before = page[-1].serial
            except StoreError:
                await asyncio.sleep(STORE_RETRY_SECONDS)

    async def _check_page(self, page: list[Run], skipped: set[str]) -> None:
        found = []
        for run in page:
            if run.can_execute and run.workflow not in skipped and (failure := await self._replay(run)):
                if failure.type in TOO_COSTLY:
                    skipped.add(run.workflow)
                else:
                    found.append((run, failure))
            await self._rest()
        await self._rest()
        jobs = [self._commits.ask(Job(partial(self._block, run, failure), run.id)) for run, failure in found]
        await asyncio.gather(*jobs, return_exceptions=True)  # The commit loop deals with a job that fails.

    async def _replay(self, run: Run) -> Failure | None:
        history = await self._store.history(run.serial)
        if missing_from(history, run):  # It is damaged, or has just been replaced.
            return None
        try:
            execution = self._runner.create(run)
            await self._runner.replay_with_pauses(execution, history, self._rest)
        except Blocked as blocked:
            return blocked.failure
        self._runner.discard(execution)
        return None

    async def _rest(self) -> None:
        if (worked := thread_time() - self._rested_at) > WORK_SECONDS:
            await asyncio.sleep(REST_PER_WORK * worked)
            self._rested_at = thread_time()

    async def _block(self, replayed: Run, failure: Failure) -> None:
        loaded = await self._runs.find(replayed.id)
        if loaded and not loaded.execution and loaded.run.can_execute and _place(loaded.run) == _place(replayed):
            self._driver.block(loaded, failure)
            loaded.run.blocked_by = BlockedBy.CHECK

    async def _mark(self, shards: frozenset[int], fingerprint: bytes) -> None:
        for row in {self._row_for(shard) for shard in shards & self._store.shards.held}:
            self._commits.batch.put(CheckedCode(row, fingerprint))


def _place(run: Run) -> tuple[int, int, int]:
    return run.serial, run.attempt, run.activated
