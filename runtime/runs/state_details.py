"""Adds to one run's state what depends on other runs or on today's code, and so is worked out when it is read.

This happens beside the commit loop, from what is committed, at a bounded cost.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial

from ..errors import Rejected
from ..execution.runner import Runner
from ..model.journal import History
from ..model.records import Checkpoint, LockRequest, Ref, Run
from ..model.state import RunSummary
from ..store.base import Store
from ..store.damage import Damaged, missing_from
from ..store.keys import identity_key
from .cache import LoadedRun
from .rewinding import ResumeChecks

MOST_RECORDS = 5000  # To tell whether a resume would be accepted.
RECORDS_PER_RUN = 20  # What reading one more run counts as.
NAMED_HOLDERS = 20
LOCK_PAGE = 256


async def add_details(store: Store, runner: Runner, run: Run, state: RunSummary) -> None:
    for wait in state.waiting_for:
        if wait.kind == "lock" and wait.name is not None:
            wait.holders = await _holders(store, wait.name)
    if state.resumable is None:
        runs = StoredRuns(store)
        with suppress(TooManyRecords):
            try:
                history = await runs.history(LoadedRun(run))
                await ResumeChecks(runs, runner, partial(asyncio.sleep, 0)).plan_resume(run, history)
                state.resumable = True
            except Rejected as refusal:
                state.resumable, state.resume_refusal = False, refusal.message


async def _holders(store: Store, lock: str) -> list[str]:
    """They are the oldest requests, unless a priority has let one go first."""
    holders: list[LockRequest] = []
    after = None
    while page := await store.rows(LockRequest, lock, after=after, limit=LOCK_PAGE):
        holders += [request for request in page if request.granted]
        if len(page) < LOCK_PAGE or len(holders) >= min([NAMED_HOLDERS, *(each.slots for each in holders)]):
            break
        after = identity_key(page[-1].identity)
        await asyncio.sleep(0)
    return list(dict.fromkeys(each.holder.run for each in holders[:NAMED_HOLDERS]))


class TooManyRecords(Exception):
    pass


class StoredRuns:
    """A `RunSource` for one question. It raises `TooManyRecords` instead of reading on for long."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._room = MOST_RECORDS

    async def look_up(self, id: str) -> LoadedRun | None:
        self._spend(RECORDS_PER_RUN)
        run = await self._store.find_run(id)
        return LoadedRun(run) if run else None

    async def history(self, loaded: LoadedRun) -> History:
        self._spend(loaded.run.entries + loaded.run.checkpoints)
        history = await self._store.history(loaded.run.serial)
        if damage := missing_from(history, loaded.run):
            raise Damaged(damage)
        return history

    async def checkpoint(self, loaded: LoadedRun, ref: Ref) -> Checkpoint | None:
        return await self._store.checkpoint(loaded.run.serial, ref)

    def _spend(self, records: int) -> None:
        self._room -= records
        if self._room < 0:
            raise TooManyRecords
