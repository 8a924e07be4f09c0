"""Commits whose contents follow from their numbers, so that a store shows how many it holds, and if they are whole.

As a program, it takes a folder through every kind of write that the store makes, and prints what it may rely on.
"""

import asyncio
import os
import random
import sys
from contextlib import suppress
from unittest.mock import patch

import cbor2

from mqttflow.runtime.model.entries import Started
from mqttflow.runtime.model.records import Caller
from mqttflow.runtime.store.lmdb import index, log
from mqttflow.runtime.store.lmdb.store import LmdbStore
from tests.runtime.store.records import NOW, commit, new_run
from tests.support.inline_committer import InlineCommitter

from .power_cuts import BEGAN, ENDED

SMALL_LOG_BYTES = 24 * log.BLOCK_BYTES
SIZES = (*(10, 900, 10, 9000, 10, 3000, 10, 10, 5000, 10) * 3, 20_000)  # The last is too large for that log.


class Killed(Exception):
    pass


def writes(n):
    record = cbor2.dumps({"n": n, "data": random.Random(n).randbytes(SIZES[n % len(SIZES)])})
    return {f"k{n % 7}": record, f"k{(n + 3) % 7}": None}


def table_after(count):
    table = {}
    for n in range(max(1, count - 7), count + 1):
        table |= writes(n)
    return sorted((id, record) for id, record in table.items() if record)


async def count_of(store):
    return sum((await store.counts()).values())


async def commit_next(store):
    n = await count_of(store) + 1
    change = new_run(store, f"run-{n}", entries=1)
    change.entries[0] = Started(NOW, NOW, 1, b"\xf6", Caller())
    await commit(store, change, tables={"T": writes(n)})


async def whole_commits(store):
    """How many commits a store holds. It must hold no part of any other."""
    count = await count_of(store)
    assert [run.id for run in await store.list_runs(limit=count + 1)] == [f"run-{n}" for n in range(count, 0, -1)]
    assert store.tables.scan("T", "", None, None) == table_after(count)
    return count


async def commits_in(folder, **options):
    store = LmdbStore(folder, **options)
    try:
        return await whole_commits(store)
    finally:
        await store.close()


async def kill(store):
    """Leave the files as `kill -9` would."""
    store._committer.abandon()
    await store.close()


class AnnouncingCommitter(InlineCommitter):
    def _start_background(self, log):
        os.write(1, BEGAN.encode())
        super()._start_background(log)

    async def _await_background(self):
        if self._background:
            await super()._await_background()
            os.write(1, ENDED.encode())


async def main(folder, commits):
    async def acknowledge(store):
        os.write(1, b"%d\n" % await count_of(store))
        return store

    async def commit_some(store, count):
        for _ in range(count):
            await commit_next(store)
            await acknowledge(store)
            if await count_of(store) in (26, 33, 34):  # Other background flushes end only when the log is full.
                await store._committer.advance_background()

    store = await acknowledge(LmdbStore(folder))
    await commit_some(store, commits)
    await store._committer.flush()
    await commit_some(store, 1)
    with patch.object(log, "sync", side_effect=Killed), suppress(Killed):  # It dies between a write and its sync.
        await commit_next(store)
    await kill(store)
    store = await acknowledge(LmdbStore(folder))
    await commit_some(store, 3)
    await store.close()
    store = LmdbStore(folder)
    await commit_some(store, 2)
    await store.close()


if __name__ == "__main__":
    log.LOG_BYTES, index.YOUNG_SERIALS = SMALL_LOG_BYTES, 2
    LmdbStore.committer_class = AnnouncingCommitter
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
