"""Checks a store: every record decodes, histories are whole, and indexes and blobs agree with the run records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import lmdb
import msgspec
import zstandard
from blake3 import blake3

from ...errors import UnreadableValue
from ...model.entries import AnyEntry, BackedOff, Carried, Delivered, Finished, Signalled, Started
from ...model.records import Blob, Checkpoint, Ref, Run, StepStatus, Turn, Value
from ...model.reruns import EarlierHistory
from ...model.rows import Remains
from ...model.status import ENDED
from ...values.cbor import decode_plain
from ..base import row_types
from ..checksums import decoder
from ..damage import Label
from ..keys import digest, number
from . import layout
from .bitmaps import IDS, STARTS, Bitmaps, items_of, terms_of
from .folder import open_folder
from .index import indexed_up_to
from .recovery import LogReader
from .view import View

LISTED_PROBLEMS = 100
HASH_BYTES = 32
_UNREADABLE = (msgspec.DecodeError, UnreadableValue, zstandard.ZstdError, ValueError, LookupError, MemoryError)

_run, _turn, _checkpoint, _entry = (decoder(kind) for kind in (Run, Turn, Checkpoint, AnyEntry))
_label = decoder(Label)

RawRecords = Iterator[tuple[bytes, bytes]]


@dataclass
class Report:
    runs: int = 0
    records: int = 0
    damage: int = 0
    problems: list[str] = field(default_factory=list)  # Only the first few are kept.


def verify(folder: Path, progress: Callable[[int, int], object] = lambda done, total: None) -> Report:
    """It reads one commit, so the store may be in use. It needs none of the application's classes."""
    with ExitStack() as cleanup:
        env, dbs = open_folder(folder, cleanup, readonly=True)
        reader = cleanup.enter_context(closing(LogReader(env, dbs)))
        check = _Check(cleanup.enter_context(reader.view()), progress)
        for part in (check.rows, check.runs, check.indexes, check.bitmaps, check.shared, check.blobs, check.tables):
            try:
                part()
            except lmdb.Error as error:
                check.problem(f"the {part.__name__} cannot be read to their end: {error}")
        return check.report


class _Check:
    def __init__(self, view: View, progress: Callable[[int, int], object]) -> None:
        self.report = Report()
        self._view = view
        self._progress = progress
        self._total = sum(view.txn.stat(db)["entries"] for db in view.dbs.values())
        self._mark = indexed_up_to(view)
        self._indexed: Counter[str] = Counter()
        self._indexes = [index for index in layout.INDEXES if index.name in view.dbs]
        self._bitmaps = Bitmaps(view) if "terms" in view.dbs else None
        self._block: tuple[int, set[bytes]] = -1, set()  # The block that was read last, and its items.
        self._remains: set[bytes] = set()
        self._earlier: dict[bytes, Run] = {}

    def problem(self, text: str) -> None:
        self.report.damage += 1
        if len(self.report.problems) < LISTED_PROBLEMS:
            self.report.problems.append(text)

    def rows(self) -> None:
        kinds = {kind.TABLE.encode(): (kind, decoder(kind)) for kind in row_types()}
        for key, record in self._scan("rows"):
            table = key.partition(b"\0")[0]
            with self._reading(f"a row of {table.decode(errors='replace')}"):
                kind, decode = kinds[table]
                row = decode(record)
                if layout.row_key(kind, row.identity) != key:
                    self.problem(f"a row of {kind.TABLE} lies under another row's key")
                if isinstance(row, Remains):
                    self._remains.add(number(row.serial))
                elif isinstance(row, EarlierHistory):
                    self._earlier[number(row.old.serial)] = row.old

    def runs(self) -> None:
        wanted_keys: dict[bytes, tuple[str, int]] = {}
        found_keys: Counter[bytes] = Counter()
        for serial, records in groupby(self._scan("runs"), key=lambda item: item[0][:8]):
            what = f"run number {int.from_bytes(serial)}"
            if (run_record := self._get("runs", serial + layout.RUN_RECORD)) is not None:
                with self._reading(f"the record of {what}"):
                    run = _run(run_record)
                    self._run_record(run, serial)
                    self._history(run, records)
                    if run.keys_serial is not None:
                        wanted_keys[number(run.keys_serial)] = run.id, run.keys
            elif earlier := self._earlier.pop(serial, None):
                self._history(earlier, records)
            elif serial not in self._remains:
                parts = Counter(key[8:9] for key, _ in records)
                if keys := parts.pop(layout.SIGNAL_KEY, 0):
                    found_keys[serial] = keys
                if parts:
                    self.problem(f"{what} has a history, but no run record")
        for serial, (id, count) in wanted_keys.items():
            if (found := found_keys.pop(serial, 0)) != count:
                self.problem(f"run {id!r} has {found} of its {count} signal keys")
        for earlier in self._earlier.values():
            self.problem(f"run {earlier.id!r} has lost an earlier history")
        for serial in found_keys:
            self.problem(f"the signal keys under number {int.from_bytes(serial)} belong to no run")

    def indexes(self) -> None:
        """Each run record's entries were found, so an index has a stray entry only if it has too many."""
        for name in (index.name for index in self._indexes):
            if extra := sum(1 for _ in self._scan(name)) - self._indexed[name]:
                self.problem(f"the index {name} has entries that agree with no run record: {extra}")

    def bitmaps(self) -> None:
        listed = sum(bits.bit_count() for _, _, bits in self._bitmaps.everything()) if self._bitmaps else 0
        if extra := listed - self._indexed["terms"]:
            self.problem(f"the index terms has entries that agree with no run record: {extra}")

    def shared(self) -> None:
        for key, place in self._scan("shared"):
            if key[HASH_BYTES:] not in self._remains:
                with self._reading("the checkpoint of a shared key"):
                    checkpoint = _checkpoint(self._get("runs", place) or b"")
                    if digest(checkpoint.key or "") + place[:8] != key:
                        self.problem(f"a shared key leads to the step {checkpoint.step!r}, which has another")
                    elif not self._view.has("runs", place[:8] + layout.SHARED_USE + key[:HASH_BYTES]):
                        self.problem(f"the shared key of the step {checkpoint.step!r} would outlive its run")

    def blobs(self) -> None:
        for blob, records in groupby(self._scan("blobs"), key=lambda item: item[0][:HASH_BYTES]):
            what, users = f"the blob {blob.hex()[:16]}", 0
            for key, compressed in records:
                if key == blob:
                    with self._reading(what):
                        if blake3(zstandard.decompress(compressed)).digest() != blob:
                            self.problem(f"{what} does not have its hash")
                else:
                    users += 1
                    if self._get("runs", key[HASH_BYTES:] + layout.BLOB_USE + blob) is None:
                        self.problem(f"{what} is held by a run that does not know it")
            if not users:
                self.problem(f"{what} is held by no run")

    def tables(self) -> None:
        for key, record in self._scan("tables"):
            table, _, id = key.decode(errors="replace").partition("\0")
            with self._reading(f"the record {id!r} of the table {table!r}"):
                key.decode()
                if not isinstance(decode_plain(record), dict):
                    raise ValueError("it is not a dict")

    def _run_record(self, run: Run, serial: bytes) -> None:
        self.report.runs += 1
        if number(run.serial) != serial:
            self.problem(f"the record of run {run.id!r} lies under another run's number")
        if (run.ended is not None) != (run.status in ENDED) or run.activated > run.entries:
            self.problem(f"the record of run {run.id!r} contradicts itself")
        for name, entries, deferred, duplicates in self._indexes:
            for key, value in () if deferred and run.serial > self._mark else entries([run]):
                found = self._view.has_member(name, key, value) if duplicates else self._get(name, key) == value
                self._indexed[name] += found
                if not found:
                    self.problem(f"run {run.id!r} is missing from the index {name}")
        if self._bitmaps and run.serial <= self._mark:
            self._in_bitmaps(run, self._bitmaps)
        self._value(run, run.result)
        self._value(run, run.progress)

    def _in_bitmaps(self, run: Run, bitmaps: Bitmaps) -> None:
        block, place = divmod(run.serial, layout.BLOCK_SERIALS)
        found = [bitmaps.get(term, block) >> place & 1 for term in terms_of(run)]
        self._indexed["terms"] += sum(found)
        if not all(found):
            self.problem(f"run {run.id!r} is missing from the index terms")
        if self._block[0] != block:
            self._block = block, {*bitmaps.items(IDS, block), *bitmaps.items(STARTS, block)}
        if not self._block[1].issuperset(items_of(run)):
            self.problem(f"run {run.id!r} is missing from the index ranges")

    def _history(self, run: Run, records: RawRecords) -> None:
        """Keys are in order, so checkpoints come before the entries that name them."""
        serial, what = number(run.serial), f"run {run.id!r}"
        steps: set[Ref] = set()
        entries, last_entry, next_turn = 0, -1, None
        for key, record in records:
            part, n = key[8:9], int.from_bytes(key[9:17])
            try:
                if part == layout.CHECKPOINT:
                    steps.add(self._step(run, key, _checkpoint(record)))
                elif part == layout.ENTRY:
                    entries, last_entry = entries + 1, n
                    self._journal_entry(run, n, _entry(record), steps)
                elif part == layout.TURN:
                    if _turn(record).n != n or next_turn not in (None, n):
                        self.problem(f"{what} lacks a turn before turn {n}")
                    next_turn = n + 1
                elif part == layout.BLOB_USE:
                    if not (self._view.has("blobs", key[9:]) and self._view.has("blobs", key[9:] + serial)):
                        self.problem(f"{what} has lost the blob {key[9:17].hex()}")
                elif part == layout.LABEL:
                    if _label(record).id != run.id:
                        self.problem(f"{what} has another run's label")
                elif part not in (layout.RUN_RECORD, layout.SHARED_USE):
                    self.problem(f"{what} has a record of an unknown kind")
            except _UNREADABLE as error:
                self.problem(f"a record of {what} cannot be read: {str(error)[:200]}")
        if not entries == last_entry + 1 == run.entries:
            self.problem(f"{what} has {entries} journal entries up to number {last_entry}, and needs {run.entries}")
        if len(steps) != run.checkpoints:
            self.problem(f"{what} has {len(steps)} of its {run.checkpoints} checkpoints")
        if next_turn not in (None, run.turn.n):
            self.problem(f"{what} lacks a turn before turn {run.turn.n}")

    def _step(self, run: Run, key: bytes, checkpoint: Checkpoint) -> Ref:
        serial, what = number(run.serial), f"the step {checkpoint.step!r} of run {run.id!r}"
        if layout.checkpoint_key(serial, checkpoint.step, checkpoint.invocation) != key:
            self.problem(f"{what} lies under another step's key")
        is_shared = checkpoint.key is not None and checkpoint.status is StepStatus.COMPLETED
        if is_shared and self._get("shared", digest(checkpoint.key or "") + serial) is None:
            self.problem(f"{what} is missing from the index shared")
        self._value(run, checkpoint.output)
        return checkpoint.step, checkpoint.invocation

    def _journal_entry(self, run: Run, n: int, entry: AnyEntry, steps: set[Ref]) -> None:
        if isinstance(entry, Started) != (n == 0):
            self.problem(f"the journal of run {run.id!r} does not begin with its one start")
        match entry:
            case Finished() | BackedOff() if (entry.step, entry.invocation) not in steps:
                self.problem(f"the journal of run {run.id!r} names the step {entry.step!r}, which has no checkpoint")
            case (
                Started(input=value) | Signalled(value=value) | Delivered(payload=Blob() as value) | Carried(blob=value)
            ):
                self._value(run, value)

    def _value(self, run: Run, value: Value | None) -> None:
        if isinstance(value, Blob):
            if not self._view.has("runs", number(run.serial) + layout.BLOB_USE + value.hash):
                self.problem(f"run {run.id!r} does not hold the blob {value.hash.hex()[:16]}, which it needs")
        elif value is not None:
            try:
                decode_plain(value)
            except UnreadableValue as error:
                self.problem(f"a value of run {run.id!r} cannot be read: {str(error)[:200]}")

    def _get(self, name: str, key: bytes) -> bytes | None:
        return self._view.get(name, key) if key else None

    def _scan(self, name: str) -> RawRecords:
        report = self.report
        for item in self._view.everything(name):
            report.records += 1
            if report.records % 4096 == 0:
                self._progress(report.records, max(report.records, self._total))
            yield item

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            self.problem(f"{what} cannot be read: {str(error)[:200]}")
