"""Sets of runs as bitmaps, so that two filters of 500,000 runs each are intersected in a thousand steps.

Serials are cut into blocks. In the database `terms`, a term has a bitmap for each block in which some run has it. An id
and a start time are asked for by range, so `ranges` holds those of each block in sorted buckets. Each bucket comes with
the bitmap of all before it, which makes a range the difference of two bitmaps.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import itemgetter

from ...model.records import Run
from ...model.search import from_terms, parent_term, tag_term
from ...model.status import ACTIVE, Status
from ..checksums import decoder, encode
from ..damage import UNREADABLE
from ..keys import number
from .layout import BLOCK_SERIALS, Listing
from .view import Draft, View

BUCKET_ITEMS = 32
EVERY_RUN = "*"
# Running and waiting share a term, so that the usual change of status writes no bitmap.
STATUS_TERMS = {status: "s" if status in ACTIVE else f"s{status}" for status in Status}
IDS, STARTS = b"i", b"s"  # The two columns of `ranges`.

# An item of a column is the value, and then the run's place in its block in two bytes.
_PLACES = [n.to_bytes(2) for n in range(BLOCK_SERIALS)]
_BITS = {place: 1 << n for n, place in enumerate(_PLACES)}
_place_in = itemgetter(slice(-2, None))
_bucket = decoder(tuple[bytes, list[bytes]])


def workflow_term(name: str) -> str:
    return f"w{name}"


def terms_of(run: Listing | Run) -> list[str]:
    terms = [EVERY_RUN, workflow_term(run.workflow), STATUS_TERMS[run.status]]
    if run.tags:
        terms += [tag_term(name, value) for name, value in run.tags.items()]
    if run.parents:
        terms += {parent_term(parent.run) for parent in run.parents}
    return terms


def items_of(run: Listing | Run) -> tuple[bytes, bytes]:
    """The run's items in the columns `IDS` and `STARTS`."""
    place = _PLACES[run.serial % BLOCK_SERIALS]
    return b"%b\0%b" % (run.id.encode(), place), number(run.started_at) + place


def places_in(bits: int) -> Iterator[int]:
    """From the highest down."""
    while bits:
        yield (place := bits.bit_length() - 1)
        bits ^= 1 << place


def _unpack(value: bytes) -> int:
    """The first byte says how many bytes of zeros were left out, since most tags have one run in a block."""
    return int.from_bytes(value[1:], "little") << 8 * value[0] if value else 0


def _pack(bits: int) -> bytes:
    whole = bits.to_bytes((bits.bit_length() + 7) // 8, "little")
    rest = whole.lstrip(b"\0")
    return b"%c%b" % (len(whole) - len(rest), rest)


def _bits_of(items: Iterable[bytes]) -> int:
    return sum(map(_BITS.__getitem__, map(_place_in, items)))


class Bitmaps:
    def __init__(self, view: View) -> None:
        self._view = view

    def get(self, term: str, block: int) -> int:
        return _unpack(self._view.get("terms", b"%b\0%b" % (term.encode(), number(block))) or b"")

    def blocks(self, term: str, first: int, *, backwards: bool) -> Iterator[tuple[int, int]]:
        """The blocks that have the term, each with its bitmap, from `first` on."""
        prefix, view = term.encode() + b"\0", self._view
        scan = view.scan_back if backwards else view.scan
        for key, value in scan("terms", prefix, prefix + number(first + backwards)):
            yield int.from_bytes(key[-8:]), _unpack(value)

    def between(self, column: bytes, block: int, low: bytes, high: bytes) -> int:
        """The runs whose value is at least `low` and below `high`. Some may have been removed since."""
        before, items = self._bucket_for(column, block, low)
        first, end = bisect_left(items, low), bisect_left(items, high)
        if not items or end < len(items):
            return _bits_of(items[first:end])
        upper, last_items = self._bucket_for(column, block, high)
        below_high = _unpack(upper) | _bits_of(last_items[: bisect_left(last_items, high)]) if last_items else -1
        return below_high & ~(_unpack(before) | _bits_of(items[:first]))

    def items(self, column: bytes, block: int) -> list[bytes]:
        return [item for _, value in self._view.scan("ranges", column + number(block)) for item in _read(value)[1]]

    def everything(self) -> Iterator[tuple[str, int, int]]:
        """Each term, block and bitmap."""
        for key, value in self._view.scan("terms"):
            yield key[:-9].decode(errors="replace"), int.from_bytes(key[-8:]), _unpack(value)

    def _bucket_for(self, column: bytes, block: int, value: bytes) -> tuple[bytes, list[bytes]]:
        """The first bucket with an item that is not below the value. Its last item is its key."""
        prefix = column + number(block)
        found = next(self._view.scan("ranges", prefix, prefix + value), None)
        return _read(found[1]) if found else (b"", [])


class BitmapWriter(Bitmaps):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._draft = draft

    def update(self, changes: Iterable[tuple[Listing | None, Listing | None]]) -> None:
        """Each change is a run as it is listed, and as it is to be."""
        flips: dict[int, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        added: dict[int, list[tuple[bytes, bytes]]] = defaultdict(list)
        for old, new in changes:
            run = new or old
            assert run is not None
            block, place = divmod(run.serial, BLOCK_SERIALS)
            terms, bit = flips[block], 1 << place
            for term in {*terms_of(old)} ^ {*terms_of(new)} if old and new else terms_of(run):
                terms[term] ^= bit
            if old is None:
                added[block].append(items_of(run))
        for block, terms in flips.items():
            before = self.get(EVERY_RUN, block) if EVERY_RUN in terms else 0
            after = before ^ terms.get(EVERY_RUN, 0)
            self._flip(block, terms)
            # The items of removed runs stay until their block has halved, which keeps a removal cheap.
            if block in added or after.bit_count().bit_length() < before.bit_count().bit_length():
                for n, column in enumerate((IDS, STARTS)):
                    self._rewrite(column, block, [each[n] for each in added.get(block, ())], after)

    def _flip(self, block: int, terms: dict[str, int]) -> None:
        view, suffix, written = self._draft, b"\0" + number(block), []
        for term, flipped in terms.items():
            key = term.encode() + suffix
            if bits := _unpack(view.get("terms", key) or b"") ^ flipped:
                written.append((key, _pack(bits)))
            else:
                view.delete("terms", key)
        view.put_many("terms", written)

    def _rewrite(self, column: bytes, block: int, items: list[bytes], alive: int) -> None:
        view, prefix = self._draft, column + number(block)
        stored = dict(view.scan("ranges", prefix))
        items += [item for value in stored.values() for item in _read(value)[1]]
        if len(items) > alive.bit_count():
            items = [item for item in items if _BITS[_place_in(item)] & alive]
        items.sort()
        before, buckets = 0, {}
        for first in range(0, len(items), BUCKET_ITEMS):
            bucket = items[first : first + BUCKET_ITEMS]
            buckets[prefix + bucket[-1]] = encode((_pack(before), bucket))
            before |= _bits_of(bucket)
        for key in stored.keys() - buckets.keys():
            view.delete("ranges", key)
        view.put_many("ranges", [each for each in buckets.items() if stored.get(each[0]) != each[1]])


def recover(view: View, run: Listing) -> None:
    """Fill in what these indexes say of a run whose record is damaged. It reads all terms."""
    bitmaps, (block, place) = Bitmaps(view), divmod(run.serial, BLOCK_SERIALS)
    terms = [term for term, its_block, bits in bitmaps.everything() if its_block == block and bits >> place & 1]
    run.tags, run.parents = from_terms(terms)
    for item in bitmaps.items(STARTS, block):
        if item[8:] == _PLACES[place]:
            run.started_at = int.from_bytes(item[:8])
    for key, _ in view.scan("changed", number(block)):
        if key[16:] == number(run.serial) and run.status not in ACTIVE:
            run.stopped_at = int.from_bytes(key[8:16])


def _read(value: bytes) -> tuple[bytes, list[bytes]]:
    """A damaged bucket hides its runs from ranges, which `verify` reports, and must not stop commits."""
    bucket: tuple[bytes, list[bytes]] = b"", []
    with suppress(*UNREADABLE):
        bucket = _bucket(value)
    return bucket
