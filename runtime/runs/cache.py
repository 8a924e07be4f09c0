"""The runs that are in memory: those that the open batch touches, those at work, and a cache of idle ones.

When more runs wake in turn than the cache holds, each is evicted just before it is needed, and each replay is longer
than the last. So a run that has had to be replayed counts as busy, and stays beside the cache while it keeps waking.
The longer its history is, the longer it may pause, which bounds the share of time that replays can take.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Protocol

from ..commit.commits import Commits, Item
from ..commit.participant import Participant
from ..execution.execution import Execution
from ..execution.operation import Operation
from ..execution.runner import Runner
from ..model.entries import AnyEntry
from ..model.journal import History
from ..model.messages import ToRun
from ..model.records import Blob, Checkpoint, Ref, Run, Status, Value
from ..model.rows import Alias, Remains
from ..store.batch import Change, change_of
from ..store.damage import Damaged, Quarantined, Salvaged, missing_from
from . import finding

PURGE_RECORDS = 2000  # How many of a run's records one commit deletes.
LONG_ENTRIES = 100  # A shorter history is always replayed at once.
BUSY_ENTRIES = 20  # A run with fewer entries is too cheap to replay to count as busy.
PAUSE_PER_ENTRY = 100_000  # Microseconds.
BUSY_PER_CACHED = 9  # The most busy runs for each place in the cache.
POSTED_READ_AHEAD = 64
_RUNNING = Status.RUNNING


class LoadedRun:
    __slots__ = ("change", "execution", "filters_messages", "is_in_backlog", "run")

    def __init__(self, run: Run) -> None:
        self.run = run
        self.execution: Execution | None = None
        self.change: Change | None = None
        # Such a run stays in memory: replaying it for each message that its `where` refuses would be slow.
        self.filters_messages = False
        self.is_in_backlog = False  # Its step waits on disk for a thread, so it may leave memory.

    @property
    def pending(self) -> Mapping[Ref, Operation]:
        """The operations that its code awaits. There are none while that is out of memory."""
        return self.execution.operations.pending if self.execution else {}


class RunSource(Protocol):
    """The methods of `RunCache` that only read."""

    async def look_up(self, id: str) -> LoadedRun | None: ...

    async def history(self, loaded: LoadedRun) -> History: ...

    async def checkpoint(self, loaded: LoadedRun, ref: Ref) -> Checkpoint | None: ...


class RunCache(Participant):
    """Only the commit loop's handlers may use this cache."""

    def __init__(self, commits: Commits, runner: Runner) -> None:
        self._commits = commits
        self._runner = runner
        self._capacity = runner.limits.cached_runs
        self._cached: dict[str, LoadedRun] = {}
        self._idle: OrderedDict[str, LoadedRun] = OrderedDict()
        self._busy: dict[str, int] = {}  # The steady time until which each run counts as busy.
        self._busy_checked = 0
        self._touched: dict[str, LoadedRun | None] = {}
        self.changed: list[LoadedRun] = []

    def __len__(self) -> int:
        return len(self._cached)

    def at_hand(self, id: str) -> LoadedRun | None:
        """A run that the open batch has read ahead. It spares the hot paths a coroutine."""
        return self._touched.get(id)

    def in_memory(self, id: str) -> LoadedRun | None:
        """A run to look at, and not to change."""
        return self._touched[id] if id in self._touched else self._cached.get(id)

    async def find(self, id: str) -> LoadedRun | None:
        """The run with exactly this id, to be changed. Another node's run is not found: ask `look_up` for that."""
        if id not in self._touched:
            # One read serves the messages that are posted behind this one, such as the starts of a run's children.
            posted = islice(self._commits.posted, POSTED_READ_AHEAD)
            await self.fetch([id, *[message.id for message in posted if isinstance(message, ToRun)]])
        return self._touched[id]

    async def look_up(self, id: str) -> LoadedRun | None:
        """The run with exactly this id, on whichever node, to be read. None means that there is none."""
        if self._commits.store.shards.holds(id):
            return await self.find(id)
        run = await self._commits.store.find_run(id)
        return LoadedRun(run) if run else None

    async def resolve(self, id: str) -> LoadedRun | None:
        """Like `look_up`, for an id that a client or another run gives, which may stand for a trigger's newest run."""
        loaded = self._touched.get(id)
        if loaded and finding.is_newest(loaded.run):
            return loaded
        run = await finding.resolve(id, self._run_named, partial(self._commits.row, Alias))
        return (self._touched.get(run.id) or LoadedRun(run)) if run else None

    async def _run_named(self, id: str) -> Run | None:
        loaded = await self.look_up(id)
        return loaded.run if loaded else None

    async def fetch(self, ids: list[str]) -> None:
        touched, cached, missing = self._touched, self._cached, []
        holds = self._commits.store.shards.holds
        for id in ids:
            if id not in touched:
                loaded = touched[id] = cached.get(id)
                if loaded is None and holds(id):
                    missing.append(id)
        if missing:
            for id, run in (await self._commits.store.find_runs(missing)).items():
                touched[id] = await self._restore(run) if type(run) is Salvaged else LoadedRun(run)

    def create(self, run: Run) -> tuple[LoadedRun, Change]:
        loaded = self._touched[run.id] = LoadedRun(run)
        return loaded, self.change(loaded, new=True)

    def change(self, loaded: LoadedRun, new: bool = False) -> Change:
        """Call this before changing the run record."""
        if (change := loaded.change) is None:
            change = loaded.change = change_of(loaded.run, new)
            self._commits.batch.changes.append(change)
            self.changed.append(loaded)
        return change

    def remove(self, loaded: LoadedRun) -> None:
        run = loaded.run
        self.change(loaded).removed = True
        self._touched[run.id] = None
        self._forget(run.id)
        self.purge(run.serial, run.entries + run.checkpoints + run.turn.n)

    def archive(self, loaded: LoadedRun) -> None:
        """Like `remove`, but the run's history stays. Whoever keeps its serial must purge that."""
        change = self.change(loaded)
        change.removed = change.is_archived = True
        self._touched[loaded.run.id] = None
        self._forget(loaded.run.id)

    def add_key(self, loaded: LoadedRun, key: str) -> None:
        """Record that a command with this idempotency key has acted."""
        run, change = loaded.run, self.change(loaded)
        run.keys_serial = run.keys_serial or self._commits.store.next_serial()
        run.keys += 1
        change.keys = change.keys or set()
        change.keys.add(key)

    async def has_key(self, loaded: LoadedRun, key: str) -> bool:
        if loaded.change and loaded.change.keys and key in loaded.change.keys:
            return True
        serial = loaded.run.keys_serial
        return serial is not None and await self._commits.store.has_signal_key(serial, key)

    def purge(self, serial: int, records: int) -> None:
        batch = self._commits.batch
        if records > PURGE_RECORDS:
            batch.put(Remains(serial, records))
        else:
            batch.purges.append((serial, None))

    def unload(self, loaded: LoadedRun) -> None:
        if execution := loaded.execution:
            loaded.execution = None
            self._runner.discard(execution)

    async def history(self, loaded: LoadedRun, *, whole: bool = True) -> History:
        """Raises `Damaged` if a record of the run cannot be read, unless the caller does not need it `whole`."""
        history = await self._commits.store.history(loaded.run.serial)
        if change := loaded.change:
            for n, entry in sorted(change.entries.items()):
                history.journal[n : n + 1] = [entry]
            history.checkpoints.update(change.checkpoints)
            history.blobs.update(change.blobs)
        history.damage = missing_from(history, loaded.run)
        if whole and history.damage:
            raise Damaged(history.damage)
        return history

    async def journal(self, loaded: LoadedRun) -> list[AnyEntry]:
        """The run's journal, as far as it can be read."""
        try:
            journal = await self._commits.store.journal(loaded.run.serial, 0, loaded.run.entries)
        except Damaged:
            return (await self.history(loaded, whole=False)).journal
        for n, entry in sorted(loaded.change.entries.items()) if loaded.change else ():
            journal[n : n + 1] = [entry]
        return journal

    async def checkpoint(self, loaded: LoadedRun, ref: Ref) -> Checkpoint | None:
        unsaved = loaded.change and loaded.change.checkpoints.get(ref)
        return unsaved or await self._commits.store.checkpoint(loaded.run.serial, ref)

    async def live_checkpoint(self, loaded: LoadedRun, ref: Ref) -> Checkpoint | None:
        """A checkpoint to be changed. While the run's code awaits the operation, it is the object that the code has."""
        operation = loaded.pending.get(ref)
        return await self.checkpoint(loaded, ref) if operation is None else operation.checkpoint

    async def result(self, loaded: LoadedRun) -> bytes | None:
        return None if loaded.run.result is None else await self.value(loaded, loaded.run.result)

    async def value(self, loaded: LoadedRun, value: Value) -> bytes:
        if not isinstance(value, Blob):
            return value
        data = (loaded.change and loaded.change.blobs.get(value.hash)) or await self._commits.store.blob(value.hash)
        if data is None:
            raise self._commits.store.findings.damaged(f"a large value of run {loaded.run.id!r}", loaded.run.serial)
        return data

    def drop_foreign(self) -> None:
        """Between batches: forget the runs that this node no longer holds."""
        holds = self._commits.store.shards.holds
        for id in [id for id in self._cached if not holds(id)]:
            self._forget(id)

    def close(self) -> None:
        for id in list(self._cached):
            self._forget(id)

    async def _restore(self, salvaged: Salvaged) -> LoadedRun:
        """Replace a damaged record with that of a blocked run, which takes signals and can be cancelled."""
        store, loaded = self._commits.store, LoadedRun(run := salvaged.replacement())
        history, turns = await store.history(run.serial), await store.turns(run.serial, 0, sys.maxsize)
        run.entries = run.activated = len(history.journal)
        run.checkpoints, run.turn.n = len(history.checkpoints), turns[-1].n + 1 if turns else 1
        change = self.change(loaded)
        change.before, change.state = salvaged.indexed, True
        self._commits.batch.put(Quarantined(run.id, run.serial, salvaged.unreadable))
        return loaded

    async def batch_opened(self, items: list[Item]) -> None:
        await self.fetch([item[0].id for item in items if isinstance(item[0], ToRun)])

    def batch_closed(self, committed: bool) -> None:
        cached, idle, busy, capacity = self._cached, self._idle, self._busy, self._capacity
        touched, self._touched, self.changed = self._touched, {}, []
        for id, loaded in touched.items():
            if loaded is None:
                continue
            loaded.change = None
            if id in idle:
                del idle[id]
            run, execution = loaded.run, loaded.execution
            if execution is None or not committed:
                cached.pop(id, None)
                busy.pop(id, None)
                self.unload(loaded)
                continue
            if run.activated >= BUSY_ENTRIES and (
                id in busy or (id not in cached and len(busy) < BUSY_PER_CACHED * capacity)
            ):
                busy[id] = self._commits.steady + run.activated * PAUSE_PER_ENTRY
            cached[id] = loaded
            # While a long history is replayed, its messages would be stored before its `where` has seen them.
            if loaded.filters_messages or run.activated > LONG_ENTRIES:
                loaded.filters_messages = execution.inboxes.filtering > 0
            is_at_work = run.status is _RUNNING and not loaded.is_in_backlog
            if not capacity or not (is_at_work or loaded.filters_messages or id in busy):
                idle[id] = loaded
        if busy and self._commits.steady > self._busy_checked + 10 * PAUSE_PER_ENTRY:
            self._retire_busy()
        while len(idle) > capacity:
            self._forget(next(iter(idle)))

    def _retire_busy(self) -> None:
        now = self._busy_checked = self._commits.steady
        for id in [id for id, until in self._busy.items() if until < now]:
            del self._busy[id]
            loaded = self._cached[id]
            if loaded.is_in_backlog or not (loaded.run.status is _RUNNING or loaded.filters_messages):
                self._idle[id] = loaded

    def _forget(self, id: str) -> None:
        self._idle.pop(id, None)
        self._busy.pop(id, None)
        if loaded := self._cached.pop(id, None):
            self.unload(loaded)
