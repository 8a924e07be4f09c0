"""Answers a `RunFilter` in LMDB: from the bitmaps, and from memory for the newest runs, which are in no index yet."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile

from ...model.search import Order, PagePosition, RunFilter
from ...model.status import ACTIVE, Status
from ..keys import number
from . import layout
from .bitmaps import EVERY_RUN, IDS, STARTS, STATUS_TERMS, Bitmaps, places_in, workflow_term
from .layout import BLOCK_SERIALS, Listing
from .view import View

LARGEST = 2**63 - 1

WorkflowStatus = tuple[str, Status]


class Search:
    """It lasts as long as one read transaction. `kinds` are those that indexed runs have."""

    def __init__(
        self, view: View, wanted: RunFilter, young: Iterable[Listing], kinds: Collection[WorkflowStatus]
    ) -> None:
        self._view = view
        self._bitmaps = Bitmaps(view)
        self._wanted = wanted
        self._young = [run for run in young if wanted.matches(run)]
        statuses = wanted.statuses or Status
        self._kinds = [kind for kind in kinds if wanted.workflow in (None, kind[0]) and kind[1] in statuses]
        self._statuses = {status for _, status in self._kinds}
        self._running = [
            layout.named(status, workflow)
            for workflow, status in kinds
            if status is Status.RUNNING and wanted.workflow in (None, workflow)
        ]

    def serials(self, order: Order, after: PagePosition | None) -> Iterator[int]:
        if order is Order.OLDEST:
            return self._oldest_first(after[1] if after else 0)
        if order is Order.NEWEST:
            return self._newest_first(after[1] if after else LARGEST)
        return self._last_changed_first(after or (LARGEST, 0))

    def counts(self) -> dict[WorkflowStatus, int]:
        counts = Counter((run.workflow, run.status) for run in self._young)
        workflows = {workflow for workflow, _ in self._kinds}
        for block, bits in self._blocks(0, backwards=False):
            by_status = [(status, its) for status in self._statuses if (its := self._in_status(status, block, bits))]
            for workflow in workflows:
                if of_workflow := bits & self._bitmaps.get(workflow_term(workflow), block):
                    for status, in_status in by_status:
                        counts[workflow, status] += (of_workflow & in_status).bit_count()
        return dict(+counts)

    def _newest_first(self, before: int) -> Iterator[int]:
        yield from sorted((run.serial for run in self._young if run.serial < before), reverse=True)
        for block, bits in self._blocks(before // BLOCK_SERIALS, backwards=True):
            yield from (serial for place in places_in(bits) if (serial := block * BLOCK_SERIALS + place) < before)

    def _oldest_first(self, after: int) -> Iterator[int]:
        for block, bits in self._blocks(after // BLOCK_SERIALS, backwards=False):
            serials = [block * BLOCK_SERIALS + place for place in places_in(bits)]
            yield from (serial for serial in reversed(serials) if serial > after)
        yield from sorted(run.serial for run in self._young if run.serial > after)

    def _last_changed_first(self, before: PagePosition) -> Iterator[int]:
        """Merges the blocks. One is only filtered once its latest change is the latest of all that are left."""
        young = [at for run in self._young if (at := (run.stopped_at or run.started_at, run.serial)) < before]
        lists: list[Iterator[tuple[int, int, bool]]] = [((*at, True) for at in sorted(young, reverse=True))]
        lists += [self._changes_in(block, bits, before) for block, bits in self._first_blocks(0, backwards=False)]
        return (serial for _, serial, is_match in heapq.merge(*lists, reverse=True) if is_match)

    def _changes_in(self, block: int, bits: int, before: PagePosition) -> Iterator[tuple[int, int, bool]]:
        prefix, is_filtered = number(block), False
        for key, _ in self._view.scan_back("changed", prefix, prefix + number(before[0]) + number(before[1])):
            serial = int.from_bytes(key[16:])
            if not is_filtered:
                yield int.from_bytes(key[8:16]), serial, False
                bits, is_filtered = self._narrow(block, bits), True
            if bits & (bit := 1 << serial % BLOCK_SERIALS):
                yield int.from_bytes(key[8:16]), serial, True
                bits ^= bit
            if not bits:
                return

    def _blocks(self, first: int, *, backwards: bool) -> Iterator[tuple[int, int]]:
        for block, bits in self._first_blocks(first, backwards=backwards):
            if bits := self._narrow(block, bits):
                yield block, bits

    def _first_blocks(self, first: int, *, backwards: bool) -> Iterator[tuple[int, int]]:
        """The blocks and runs that have all the filter's terms."""
        wanted = self._wanted
        terms = wanted.terms + ([] if wanted.workflow is None else [workflow_term(wanted.workflow)])
        if len(status_terms := {STATUS_TERMS[status] for status in self._statuses}) == 1:
            terms += status_terms
        leading, *others = terms or [EVERY_RUN]
        for block, bits in self._bitmaps.blocks(leading, first, backwards=backwards) if self._kinds else ():
            for term in others:
                bits = bits and bits & self._bitmaps.get(term, block)
            if bits:
                yield block, bits

    def _narrow(self, block: int, bits: int) -> int:
        """Those of these runs that also have the status, the start and the id."""
        wanted, between = self._wanted, self._bitmaps.between
        if wanted.statuses:
            bits = sum(self._in_status(status, block, bits) for status in self._statuses)
        if bits and (wanted.since is not None or wanted.until is not None):
            until = LARGEST if wanted.until is None else wanted.until
            bits &= between(STARTS, block, number(max(wanted.since or 0, 0)), number(max(until, 0)))
        if bits and wanted.prefix:
            bits &= between(IDS, block, wanted.prefix.encode(), wanted.prefix.encode() + b"\xff")
        return bits

    def _in_status(self, status: Status, block: int, bits: int) -> int:
        bits &= self._bitmaps.get(STATUS_TERMS[status], block)
        if not bits or status not in ACTIVE:
            return bits
        first, running = block * BLOCK_SERIALS, 0
        for key in self._running:
            serials = map(int.from_bytes, self._view.members("listed", key, first + BLOCK_SERIALS))
            running |= sum(1 << serial - first for serial in takewhile(first.__le__, serials))
        return bits & (running if status is Status.RUNNING else ~running)
