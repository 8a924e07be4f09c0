"""Finds and lists runs in LMDB.

Each index that a commit touches costs it pages, and most runs end soon after they start. So the newest runs are left
out of the deferred indexes, and are entered a block at a time. Until then they are listed in memory, which
opening the store rebuilds from their run records.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby, islice

from ...errors import SetupError
from ...model.records import Run, Status
from ...model.search import RunFilter
from ..batch import Change, Indexed, indexed
from ..damage import Findings, Label, Salvaged, label_of, salvaged
from ..keys import number
from . import layout
from .bitmaps import BitmapWriter, recover
from .layout import BLOCK_SERIALS, INDEXES, UNNAMED, Listing
from .searching import Search
from .view import Draft, View, apply

YOUNG_SERIALS = 256  # At least this many of the newest runs are left out, and fewer than five times as many.

_IMMEDIATE = tuple(index for index in INDEXES if not index.deferred)
_WHILE_ACTIVE = tuple(index for index in INDEXES if index.name not in ("ids", "changed"))


def _listing_of(run: Run, state: Indexed) -> Listing:
    return Listing(
        run.serial, run.id, run.workflow, state.status, state.ended, state.due, state.due_at,
        run.started_at, state.stopped_at, state.tags, state.parents,
    )  # fmt: skip


def _only_alternates(old: Listing, new: Listing) -> bool:
    """Between running and waiting, which changes no bitmap."""
    return old.stopped_at is new.stopped_at is None and old.tags == new.tags and old.parents == new.parents


def indexed_up_to(view: View) -> int:
    return int.from_bytes(view.get(UNNAMED, layout.INDEXED_KEY) or b"")


class RunIndex:
    def __init__(self, view: View, findings: Findings) -> None:
        self._findings = findings
        self.version = view.version  # Of the store, when this index was built.
        self._mark = self.last_serial = indexed_up_to(view)
        if not self._mark and any(view.scan("ids")):
            raise SetupError("the store's indexes are damaged: it does not say how far they reach; restore a backup")
        self._young: dict[int, Listing] = {}
        self._young_ids: dict[str, int] = {}
        self._staged: tuple[int, list[tuple[int, Listing | None]]] = (self._mark, [])
        while first := next(view.scan("runs", start=number(self.last_serial + 1)), None):
            serial = self.last_serial = int.from_bytes(first[0][:8])
            run_record = view.get("runs", number(serial) + layout.RUN_RECORD)
            if run_record and (run := findings.run(serial, run_record)):
                self._remember(serial, _listing_of(run, indexed(run)))
            elif (label := self._label(view, serial)) or run_record is not None:
                label = label or Label(f"damaged-{serial}", "unknown")
                self._remember(
                    serial, Listing(serial, label.id, label.workflow, Status.BLOCKED, started_at=label.started_at)
                )
                findings.report_run(serial, label.id)

    def read_run(self, view: View, key: bytes, id: str | None = None) -> Run:
        serial, record = int.from_bytes(key), view.get("runs", key + layout.RUN_RECORD) or b""
        return self._findings.run(serial, record, id) or self._salvage(view, serial, record)

    def label_young(self, view: View) -> None:
        """Label the newest runs. Format 1 has no labels, and only a label keeps the id of a run in no index."""
        for serial, listing in self._young.items():
            run = self.read_run(view, number(serial), listing.id)
            view.txn.put(number(serial) + layout.LABEL, label_of(run), db=view.dbs["runs"])

    def index_format_1(self, view: View) -> None:
        """Fill the databases that format 1 lacks."""
        serials = (int.from_bytes(serial) for _, serial in view.scan("ids"))
        for _, block in groupby(sorted(serials), lambda serial: serial // BLOCK_SERIALS):
            runs = [self.read_run(view, number(serial)) for serial in block]
            listings = [_listing_of(run, run.indexed if isinstance(run, Salvaged) else indexed(run)) for run in runs]
            draft = Draft(view.txn, view.dbs)
            for index in INDEXES:
                if index.name in layout.SINCE_FORMAT_2:
                    draft.put_many(index.name, index.entries(listings))
            BitmapWriter(draft).update((None, run) for run in listings)
            apply(view.txn, view.dbs, draft.writes)

    def stage(self, draft: Draft, changes: list[Change]) -> None:
        """Write the changes' index entries. Call `committed` once the batch is committed."""
        step = 4 * YOUNG_SERIALS or 1  # A step is a whole block, so the block's sorted buckets are written once.
        mark = max(self._mark, (self.last_serial - YOUNG_SERIALS + 1) // step * step - 1)
        if mark > self._mark:
            self._enter(draft, mark)
        young: list[tuple[int, Listing | None]] = []
        self._staged = mark, young
        indexed_changes = []
        for change in changes:
            run, before = change.run, change.before
            if change.removed:
                new = None
            elif (after := indexed(run)) == before:
                continue
            else:
                new = _listing_of(run, after)
            if run.serial > mark:
                young.append((run.serial, new))
                if run.due is run.due_at is None and (before is None or before.due is before.due_at is None):
                    continue  # A young run is in no index but that of timers.
            old = None if before is None else _listing_of(run, before)
            if old is new:  # The run was made and removed in one batch.
                continue
            if run.serial > mark:
                indexes = _IMMEDIATE
            elif old and new and _only_alternates(old, new):
                indexes = _WHILE_ACTIVE
            else:
                indexes = INDEXES
                indexed_changes.append((old, new))
            for index in indexes:
                stale, fresh = index.entries([old]) if old else [], index.entries([new]) if new else []
                if stale != fresh:
                    self._replace(draft, index.name, stale, fresh)
        if indexed_changes:
            BitmapWriter(draft).update(indexed_changes)

    def committed(self) -> None:
        mark, young = self._staged
        if mark > self._mark:
            self._mark = mark
            young[:0] = [(serial, None) for serial in self._young if serial <= mark]
        for serial, listing in young:
            if listing:
                self._remember(serial, listing)
            elif gone := self._young.pop(serial, None):
                del self._young_ids[gone.id]

    def serial_of(self, view: View, id: str) -> bytes | None:
        serial = self._young_ids.get(id)
        return view.get("ids", id.encode()) if serial is None else number(serial)

    def newest_first(
        self, view: View, workflow: str | None, status: Status | None, before: int | None
    ) -> Iterator[bytes]:
        def wanted(its_workflow: str, its_status: Status) -> bool:
            return workflow in (None, its_workflow) and status in (None, its_status)

        young = [n for n, each in self._young.items() if wanted(each.workflow, each.status)]
        young = sorted((n for n in young if before is None or n < before), reverse=True)
        lists = [
            view.members("listed", layout.named(kind[1], kind[0]), before)
            for kind in self._stored_counts(view)
            if wanted(*kind)
        ]
        return chain(map(number, young), heapq.merge(*lists, reverse=True))

    def search(self, view: View, wanted: RunFilter) -> Search:
        return Search(view, wanted, self._young.values(), self._stored_counts(view))

    def counts(self, view: View) -> dict[tuple[str, Status], int]:
        return dict(self._stored_counts(view) + Counter((each.workflow, each.status) for each in self._young.values()))

    def expired(self, view: View, workflow: str, ended_before: int, limit: int) -> list[str]:
        stored = view.scan("ended", layout.named(workflow))
        ends = [(int.from_bytes(key[-16:-8]), id.decode()) for key, id in islice(stored, limit)]
        young = (each for each in self._young.values() if each.workflow == workflow)
        ends += [(each.ended, each.id) for each in young if each.ended is not None]
        return [id for ended, id in sorted(ends)[:limit] if ended < ended_before]

    def _label(self, view: View, serial: int) -> Label | None:
        label, run_record = (
            view.get("runs", number(serial) + part) or b"" for part in (layout.LABEL, layout.RUN_RECORD)
        )
        return self._findings.label(label, run_record)

    def _salvage(self, view: View, serial: int, record: bytes) -> Salvaged:
        """Rebuild a damaged run by searching whole indexes. That is rare, since the engine then replaces the record."""
        listing = self._young.get(serial) or self._listing(view, number(serial))
        due = {key[:1]: int.from_bytes(key[1:9]) for key, _ in view.scan("timers") if key[9:] == number(serial)}
        listed = Indexed(listing.status, due.get(layout.STEADY), due.get(layout.WALL), listing.ended)
        listed.stopped_at, listed.tags, listed.parents = listing.stopped_at, listing.tags, listing.parents
        label = self._label(view, serial) or Label(listing.id, listing.workflow)
        label.id, label.workflow = listing.id, listing.workflow
        label.started_at = listing.started_at or label.started_at
        self._findings.report_run(serial, listing.id)
        return salvaged(serial, label, listed, record)

    def _listing(self, view: View, serial: bytes) -> Listing:
        id = next((id.decode() for id, its in view.scan("ids") if its == serial), None)
        listed = self._stored_counts(view)
        kinds = (kind for kind in listed if view.has_member("listed", layout.named(kind[1], kind[0]), serial))
        workflow, status = next(kinds, ("unknown", Status.BLOCKED))
        ended = next((int.from_bytes(key[-16:-8]) for key, _ in view.scan("ended") if key[-8:] == serial), None)
        listing = Listing(int.from_bytes(serial), id or f"damaged-{int.from_bytes(serial)}", workflow, status, ended)
        if "terms" in view.dbs:
            recover(view, listing)
        return listing

    def _stored_counts(self, view: View) -> Counter[tuple[str, Status]]:
        counts: Counter[tuple[str, Status]] = Counter()
        for key, count in view.counts("listed").items():
            status, _, workflow = str(key, "utf-8").partition("\0")
            counts[workflow, Status(status)] = count
        return counts

    def _remember(self, serial: int, listing: Listing) -> None:
        self._young[serial], self._young_ids[listing.id] = listing, serial

    def _replace(self, draft: Draft, name: str, old: layout.KeysAndValues, new: layout.KeysAndValues) -> None:
        for entry in old:
            if entry not in new:
                draft.delete(name, *entry)
        for entry in new:
            if entry not in old:
                draft.put(name, *entry)

    def _enter(self, draft: Draft, mark: int) -> None:
        draft.put(UNNAMED, layout.INDEXED_KEY, number(mark))
        runs = [each for serial, each in self._young.items() if serial <= mark]
        for index in INDEXES:
            if index.deferred:
                draft.put_many(index.name, index.entries(runs))
        BitmapWriter(draft).update((None, run) for run in runs)
