"""Copies a stopped LMDB store into an empty PostgreSQL database, and then compares the two."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ..commit.clock import Clock
from ..errors import SetupError
from ..model.records import Row, Run
from ..model.reruns import EarlierHistory
from ..model.rows import ClockMark, Remains, StoredMessage
from ..store.base import Store, row_types
from ..store.batch import Batch, Change, change_of
from ..store.lmdb.folder import mark_as_moved
from ..store.lmdb.store import LmdbStore
from ..store.postgres.store import PostgresStore

PAGE = 256
COMMIT_RECORDS = 5000
COMMIT_BYTES = 64 * 2**20
ALL = sys.maxsize

MigrationProgress = Callable[[str, int, int], object]  # What is being done, how far it is, and of how many runs.


@dataclass(frozen=True)
class Moved:
    runs: int
    unfinished: int
    records: int


async def migrate(folder: Path, url: str, progress: MigrationProgress) -> Moved:
    """The folder's data is left as it is. If this fails, no node starts on the database, and it can be repeated."""
    if not (folder / "data.mdb").exists():
        raise SetupError(f"{folder} holds no mqttflow data")
    async with AsyncExitStack() as stores:
        stores.push_async_callback((source := LmdbStore(folder, upgrade=False)).close)  # Its lock keeps servers out.
        stores.push_async_callback((target := await PostgresStore.connect(url, to_import=True)).close)
        await target.begin_import()
        total = sum((await source.counts()).values())
        unfinished = await _copy_runs(source, target, lambda done: progress("Copying", done, total))
        records = await _copy_the_rest(source, target)
        for finding in source.findings.kept:
            raise SetupError(f"in {folder}, {finding.what} is damaged; `mqttflow verify` says more")
        if difference := await _compare(source, target, lambda done: progress("Checking", done, total)):
            raise SetupError(f"the copy of {difference} differs from the original, so the database was left unusable")
        clock = Clock()
        for mark in await source.rows(ClockMark):
            clock.restore(mark)
        wall, steady = clock.read()
        await target.end_import(steady - wall)  # So each timer keeps the time that it has left.
        mark_as_moved(folder)
    return Moved(total, unfinished, records)


async def _copy_runs(source: Store, target: Store, progress: Callable[[int], object]) -> int:
    waiting: list[Change] = []
    done = unfinished = records = size = 0
    async for run in _runs(source):
        waiting += (changes := await _with_earlier(source, run))
        done, unfinished = done + 1, unfinished + (run.ended is None)
        records += sum(1 + len(change.entries) + len(change.checkpoints) for change in changes)
        size += sum(len(data) for change in changes for data in change.blobs.values())
        if records > COMMIT_RECORDS or size > COMMIT_BYTES:
            await _commit(target, waiting)
            waiting, records, size = [], 0, 0
            progress(done)
    await _commit(target, waiting)
    progress(done)
    return unfinished


async def _commit(target: Store, changes: list[Change]) -> None:
    """A history may be larger than any commit can be, so its bulk follows in commits of its own."""
    later: list[Change] = []
    for change in changes:
        entries, checkpoints = list(change.entries.items()), list(change.checkpoints.items())
        if max(len(entries), len(checkpoints)) > COMMIT_RECORDS or len(change.blobs) > 1:
            for first in range(0, max(len(entries), len(checkpoints)), PAGE):
                later.append(part := _part_of(change))
                part.entries = dict(entries[first : first + PAGE])
                part.checkpoints = dict(checkpoints[first : first + PAGE])
            for digest, data in change.blobs.items():
                later.append(part := _part_of(change))
                part.blobs[digest] = data
            change.entries, change.checkpoints, change.blobs = {}, {}, {}
    for together in (changes, *([part] for part in later)):
        batch = Batch()
        batch.changes = together
        await target.commit(batch)


def _part_of(whole: Change) -> Change:
    part = change_of(whole.run, new=whole.is_archived)
    part.removed = part.is_archived = whole.is_archived
    return part


def _copied_rows() -> list[type[Row]]:
    """The kinds of row that are copied as they are.

    The clock and the stored messages are copied separately. `Remains` stay behind, with the deleted histories.
    """
    return [kind for kind in row_types() if kind not in (ClockMark, StoredMessage, Remains)]


async def _copy_the_rest(source: Store, target: Store) -> int:
    for table in _copied_rows():
        rows = await source.rows(table)
        for first in range(0, len(rows), PAGE):
            batch = Batch()
            for row in rows[first : first + PAGE]:
                batch.put(row)
            await target.commit(batch)
    batch = Batch()
    batch.stored_messages = await _stored(source)
    await target.commit(batch)
    records = 0
    for name, page in _records(source):
        batch = Batch()
        batch.tables[name] = dict(page)
        await target.commit(batch)
        records += len(page)
    return records


async def _compare(source: Store, target: Store, progress: Callable[[int], object]) -> str | None:
    """What differs, if anything does."""
    if await source.counts() != await target.counts():
        return "the list of runs"
    done = 0
    async for run in _runs(source):
        copy = await target.find_run(run.id)
        if copy != run or await _contents(source, run) != await _contents(target, run):
            return f"run {run.id}"
        progress(done := done + 1)
    for table in _copied_rows():
        if await source.rows(table) != await target.rows(table):
            return f"the {table.TABLE}"
    if await _stored(source) != await _stored(target):
        return "the stored messages"
    if source.tables.names() != target.tables.names():
        return "the list of tables"
    for ours, theirs in zip(_records(source), _records(target), strict=False):
        if ours != theirs:
            return f"table {ours[0]}"
    return None


async def _runs(store: Store) -> AsyncIterator[Run]:
    async for page in store.run_pages(PAGE):
        for run in page:
            yield run


async def _whole(store: Store, run: Run) -> Change:
    change, history = change_of(run, new=True), await store.history(run.serial)
    if history.damage:
        raise SetupError(f"{history.damage} of run {run.id!r} is damaged; cancel that run, and let its retention pass")
    change.entries, change.checkpoints = dict(enumerate(history.journal)), history.checkpoints
    change.blobs = history.blobs
    change.earlier_turns = await store.turns(run.serial, 0, ALL) if run.turn.n > 1 else []
    change.keys = None if run.keys_serial is None else await store.signal_keys(run.keys_serial)
    return change


async def _with_earlier(store: Store, run: Run) -> list[Change]:
    """The run, and the histories that its reruns have left."""
    earlier = await store.rows(EarlierHistory, run.id) if run.histories else []
    changes = [await _whole(store, row.old) for row in earlier]
    for change in changes:
        change.removed, change.is_archived, change.keys = True, True, None
    return [*changes, await _whole(store, run)]


async def _contents(store: Store, run: Run) -> list[tuple[object, ...]]:
    changes = await _with_earlier(store, run)
    return [(change.entries, change.checkpoints, change.blobs, change.earlier_turns, change.keys) for change in changes]


async def _stored(store: Store) -> list[StoredMessage]:
    return [replace(stored, n=0) for stored in (await store.stored_messages(ALL - 1, ALL))[0]]


def _records(store: Store) -> Iterator[tuple[str, list[tuple[str, bytes]]]]:
    """Each table ends with an empty page, so that one that stops short differs."""
    for name in store.tables.names():
        after = None
        while page := store.tables.scan(name, "", after, PAGE):
            yield name, page
            after = page[-1][0]
        yield name, []
