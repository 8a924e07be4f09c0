"""Deletes ended runs when their time is up, a few in each commit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ..commit.alarms import Alarms
from ..commit.participant import Participant
from ..durations import to_microseconds
from ..model.reruns import EarlierHistory
from ..model.rows import Alias, Remains, StoredReply
from ..runs.cache import PURGE_RECORDS
from ..runs.component import RunComponent
from ..runs.interventions import delete_interventions

ALARM = "retention"
RUNS_AT_ONCE = 256
REPLIES_AT_ONCE = 256
RECORDS_AT_ONCE = 2 * PURGE_RECORDS


@dataclass(eq=False)
class Retention(RunComponent, Participant):
    _alarms: Alarms

    def __post_init__(self) -> None:
        definitions = self._runner.definitions
        self._default = to_microseconds(self._runner.limits.retention)
        self._own = {name: each.retention for name, each in definitions.items() if each.retention is not None}
        self._interval = min(max(min([self._default, *self._own.values()]) // 10, 100_000), 10_000_000)
        self._records = 0  # About how many the open batch deletes.

    def open(self) -> None:
        self._alarms.set(ALARM, 0, self._ring)

    def batch_closed(self, committed: bool) -> None:
        self._records = 0

    async def _ring(self) -> None:
        commits = self._commits
        more = await self._trim_remains() | await self._remove_expired()
        due = commits.steady + (0 if more else self._interval)
        commits.after_commit.append(partial(self._alarms.set, ALARM, due, self._ring))

    async def _remove_expired(self) -> bool:
        commits = self._commits
        for workflow in {workflow for workflow, _ in await commits.store.counts()}:
            cutoff = commits.steady - self._own.get(workflow, self._default)
            ids = await commits.store.expired(workflow, cutoff, RUNS_AT_ONCE)
            await self._sweep(ids, self._remove)
            if self._records >= RECORDS_AT_ONCE:
                break
        return self._records > 0

    async def _remove(self, id: str) -> None:
        loaded = await self._runs.find(id) if self._records < RECORDS_AT_ONCE else None
        # The run may have been resumed since it was listed.
        if loaded is None or loaded.change or loaded.run.ended is None:
            return
        run = loaded.run
        if run.has_stored_replies and not await self._delete_replies(run.id):
            return
        self._records += min(run.entries + run.checkpoints, PURGE_RECORDS) + 4
        self._records += delete_interventions(self._commits.batch, run)
        for earlier in await self._commits.store.rows(EarlierHistory, run.id) if run.histories else ():
            records = earlier.old.entries + earlier.old.checkpoints + earlier.old.turn.n
            self._records += min(records, PURGE_RECORDS)
            self._runs.purge(earlier.old.serial, records)
            self._commits.batch.delete(earlier)
        self._runs.remove(loaded)
        if run.keys_serial is not None:
            self._runs.purge(run.keys_serial, run.keys)
        base, numbered, n = run.id.rpartition("~")
        if numbered and (alias := await self._commits.row(Alias, base)) and str(alias.n) == n:
            self._commits.batch.delete(alias)

    async def _delete_replies(self, id: str) -> bool:
        """False if some may be left for a later commit."""
        replies = await self._commits.store.rows(StoredReply, id, limit=REPLIES_AT_ONCE)
        for reply in replies:
            self._commits.batch.delete(reply)
        self._records += len(replies)
        return len(replies) < REPLIES_AT_ONCE

    async def _trim_remains(self) -> bool:
        batch = self._commits.batch
        for remains in await self._commits.store.rows(Remains) if self._commits.store.shards.leads else ():
            if remains.records > PURGE_RECORDS:
                batch.purges.append((remains.serial, PURGE_RECORDS))
                batch.put(Remains(remains.serial, remains.records - PURGE_RECORDS))
            else:
                batch.purges.append((remains.serial, None))
                batch.delete(remains)
            return True
        return False
