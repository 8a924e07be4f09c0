"""The default store: one LMDB file and its write-ahead log, in a folder."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import lmdb

from ...api.tables import TableReader
from ...errors import StoreError
from ...model.entries import AnyEntry
from ...model.journal import History
from ...model.records import Checkpoint, Ref, Run, Status, Turn
from ...model.rows import StoredMessage
from ...model.search import Order, PagePosition, RunFilter
from .. import keys
from ..base import R, Store
from ..batch import Batch
from ..checksums import decoder
from ..damage import UNREADABLE, Findings
from ..keys import number
from ..shards import LEADER, Shards
from . import layout
from .committer import Committer
from .folder import open_folder, upgrade_format
from .index import RunIndex
from .recovery import LogReader
from .view import Draft, View
from .writing import stage

T = TypeVar("T")

_stored_message = decoder(StoredMessage)
SHARED_COPIES = 8  # How many copies of a shared step's checkpoint are tried.


class LmdbTables:
    def __init__(self, view: Callable[[], View]) -> None:
        self._view = view

    def get(self, table: str, id: str) -> bytes | None:
        with self._view() as view:
            return view.get("tables", layout.named(table, id))

    def scan(self, table: str, prefix: str, after: str | None, limit: int | None) -> list[tuple[str, bytes]]:
        within = layout.named(table, prefix)
        start = within if after is None else max(within, layout.named(table, after) + b"\0")
        with self._view() as view:
            found = islice(view.scan("tables", within, start), limit)
            return [(key.partition(b"\0")[2].decode(), record) for key, record in found]

    def names(self) -> list[str]:
        names, start = [], b"\0"
        with self._view() as view:
            while first := next(view.scan("tables", start=start), None):
                name = first[0].partition(b"\0")[0]
                names.append(name.decode())
                start = name + b"\1"
        return names


class LmdbStore(Store):
    """With `readonly` it takes no lock, and can look at the data of a running server.

    Without `upgrade`, a folder keeps its older format, and the caller must commit nothing.
    """

    committer_class = Committer

    def __init__(self, folder: str | PathLike[str], *, readonly: bool = False, upgrade: bool = True) -> None:
        self.shards = Shards()
        self.findings = Findings()
        self.folder = None if readonly else Path(folder)
        with ExitStack() as cleanup:
            self.env, dbs = open_folder(Path(folder), cleanup, readonly=readonly)
            self._committer = None if readonly else self.committer_class(self.env, dbs, self._note_trouble)
            self._reading: Callable[[], AbstractContextManager[View]]
            if self._committer:
                cleanup.callback(self._committer.abandon)
                self._reading, self.tables = self._committer.reading, LmdbTables(self._committer.view)
            else:
                cleanup.callback((reader := LogReader(self.env, dbs)).close)
                self._reading, self.tables = reader.view, LmdbTables(reader.view)
            with self._reading() as view:
                self._index = RunIndex(view, self.findings)
            if upgrade and not readonly:
                upgrade_format(self.env, lambda txn: self._upgrade(View(txn, dbs)))
            self._cleanup = cleanup.pop_all()

    async def close(self) -> None:
        def refuse() -> NoReturn:  # A query's replay may outlast the engine.
            raise StoreError("the store is closed")

        with self._cleanup:
            if self._committer:
                await self._committer.close()
            self._reading = refuse

    def next_serial(self) -> int:
        self._index.last_serial += 1
        return self._index.last_serial

    async def commit(self, batch: Batch) -> None:
        if self._committer is None:
            raise StoreError(f"{self.env.path()} is open only for reading")
        try:
            await self._committer.commit(lambda draft: self._stage(draft, batch))
        except lmdb.MapFullError as error:
            raise StoreError(
                f"{self.env.path()} has filled the {self.env.info()['map_size'] / 2**20:,.0f} MiB of addresses that it "
                "got at start-up; restart mqttflow, under a higher `ulimit -v` if it has one"
            ) from error
        except (lmdb.Error, OSError) as error:
            raise StoreError(self.trouble or f"cannot write to {self.env.path()}: {error}") from error
        self._index.committed()

    async def isolate(self, work: Callable[[TableReader], T], give_up: Callable[[], T | None] = lambda: None) -> T:
        return work(self.tables)

    async def find_runs(self, ids: Collection[str]) -> dict[str, Run]:
        with self._reading() as view:
            index = self._index_of(view)
            return {id: index.read_run(view, serial, id) for id in ids if (serial := index.serial_of(view, id))}

    async def list_runs(
        self,
        *,
        workflow: str | None = None,
        status: Status | None = None,
        before: int | None = None,
        limit: int,
    ) -> list[Run]:
        with self._reading() as view:
            index = self._index_of(view)
            serials = index.newest_first(view, workflow, status, before)
            return [index.read_run(view, serial) for serial in islice(serials, limit)]

    async def search(self, wanted: RunFilter, order: Order, after: PagePosition | None, limit: int) -> list[Run]:
        with self._reading() as view:
            index = self._index_of(view)
            serials = index.search(view, wanted).serials(order, after)
            return [index.read_run(view, number(serial)) for serial in islice(serials, limit)]

    async def count_matches(self, wanted: RunFilter) -> dict[tuple[str, Status], int]:
        with self._reading() as view:
            return self._index_of(view).search(view, wanted).counts()

    async def counts(self) -> dict[tuple[str, Status], int]:
        with self._reading() as view:
            return self._index_of(view).counts(view)

    async def timers(self, *, wall: bool, limit: int) -> list[tuple[int, str]]:
        found = self._scan("timers", layout.WALL if wall else layout.STEADY, limit=limit)
        return [(int.from_bytes(key[1:9]), id.decode(errors="replace")) for key, id in found]

    async def expired(self, workflow: str, ended_before: int, limit: int) -> list[str]:
        with self._reading() as view:
            return self._index_of(view).expired(view, workflow, ended_before, limit)

    async def stored_messages(self, limit: int, max_bytes: int) -> tuple[list[StoredMessage], bool]:
        found: list[StoredMessage] = []
        with self._reading() as view:
            for key, record in view.scan("rows", layout.row_key(StoredMessage, ())):
                if len(found) == limit or max_bytes <= 0:
                    return found, True
                try:
                    found.append(_stored_message(record))
                except UNREADABLE:  # The commit loop finds no message in this row, and reports and deletes it.
                    found.append(StoredMessage(int.from_bytes(key[-8:]), LEADER, b""))
                max_bytes -= len(found[-1].message)
        return found, False

    async def history(self, serial: int) -> History:
        entries, checkpoints, blobs = [], [], []
        for key, record in self._scan("runs", number(serial)):
            part = key[8:9]
            if part == layout.ENTRY:
                entries.append((int.from_bytes(key[9:]), record))
            elif part == layout.CHECKPOINT:
                checkpoints.append((layout.ref_in(key), record))
            elif part == layout.BLOB_USE:
                blobs.append((key[9:], self._get("blobs", key[9:]) or b""))
        return self.findings.history(serial, entries, checkpoints, blobs)

    async def journal(self, serial: int, start: int, limit: int) -> list[AnyEntry]:
        return self.findings.journal(serial, start, self._numbered(number(serial) + layout.ENTRY, start, limit))

    async def turns(self, serial: int, start: int, limit: int) -> list[Turn]:
        found = self._numbered(number(serial) + layout.TURN, start, limit)
        return self.findings.turns(serial, [record for _, record in found])

    async def checkpoints(self, serial: int, start: Ref, limit: int) -> list[Checkpoint]:
        first = layout.checkpoint_key(number(serial), *start)
        found = self._scan("runs", first[:9], first, limit)
        return [self.findings.checkpoint(serial, layout.ref_in(key), record) for key, record in found]

    async def shared(self, key: str) -> Checkpoint | None:
        places = [place for _, place in self._scan("shared", keys.digest(key), limit=SHARED_COPIES)]
        copies = [(int.from_bytes(at[:8]), layout.ref_in(at), self._get("runs", at)) for at in places if at]
        return self.findings.shared([(serial, ref, record) for serial, ref, record in copies if record is not None])

    async def has_signal_key(self, serial: int, key: str) -> bool:
        return self._get("runs", number(serial) + layout.SIGNAL_KEY + key.encode()) is not None

    async def signal_keys(self, serial: int) -> set[str]:
        return {key[9:].decode() for key, _ in self._scan("runs", number(serial) + layout.SIGNAL_KEY)}

    async def blob(self, digest: bytes) -> bytes | None:
        compressed = self._get("blobs", digest)
        return None if compressed is None else self.findings.blob(digest, compressed)

    async def rows(self, table: type[R], *prefix: Any, after: bytes | None = None, limit: int | None = None) -> list[R]:
        first = after and layout.row_key(table, (after, b"\0"))
        found, start = self._scan("rows", layout.row_key(table, prefix), first, limit), len(table.TABLE) + 1
        return self.findings.rows(table, [(key[start:], record) for key, record in found]) if found else []

    def _note_trouble(self, reason: str) -> None:
        self.trouble = reason

    def _upgrade(self, view: View) -> None:
        view.dbs.update(layout.open_databases(self.env, view.txn))
        self._index.label_young(view)
        self._index.index_format_1(view)

    def _stage(self, draft: Draft, batch: Batch) -> None:
        self._index.stage(draft, batch.changes)
        stage(draft, batch)

    def _scan(
        self, db: str, prefix: bytes, start: bytes | None = None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        with self._reading() as view:
            return list(islice(view.scan(db, prefix, start), limit))

    def _get(self, db: str, key: bytes) -> bytes | None:
        with self._reading() as view:
            return view.get(db, key)

    def _numbered(self, prefix: bytes, start: int, limit: int) -> list[tuple[int, bytes]]:
        found = self._scan("runs", prefix, prefix + number(start), limit)
        return [(int.from_bytes(key[9:]), record) for key, record in found]

    def _index_of(self, view: View) -> RunIndex:
        if self.folder is None and view.version != self._index.version:  # The owner has committed since.
            self._index = RunIndex(view, self.findings)
        return self._index
