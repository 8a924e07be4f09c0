"""Reads the store as one: a commit of LMDB, under the batches that so far are only in the log."""

from __future__ import annotations

import threading
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import Any, Self

import lmdb

from ..keys import number
from .layout import DUPLICATES, Databases, KeysAndValues, Txn

# By database and key. None deletes a key. In a database with duplicates, the value is the end of the key.
KeyWrites = dict[str, dict[bytes, bytes | None]]
Pair = tuple[bytes, bytes]
Written = list[tuple[bytes, bytes | None]]

KEY_BYTES = 511  # LMDB's limit.
MEMBER_BYTES = 8  # The size of each value in a database with duplicates.
SMALL_RECORD_BYTES = 512
FEW_KEYS = 32  # Up to this many are inserted one by one, which is quicker than to sort again.
_HIGHEST = b"\xff" * (KEY_BYTES + 1)


class LogOverlay:
    """The newest value of each key that some batches wrote. One thread writes it, and any thread may read it."""

    __slots__ = ("_lock", "_sorted", "batches", "scanned", "writes")

    def __init__(self) -> None:
        self.writes: KeyWrites = defaultdict(dict)
        self.batches = 0
        self.scanned = 0  # How many entries `between` has returned.
        self._sorted: dict[str, list[bytes]] = {}
        self._lock = threading.Lock()

    def add(self, writes: KeyWrites) -> None:
        with self._lock:
            for db, entries in writes.items():
                self.writes[db].update(entries)
            self.batches += 1

    def between(self, db: str, low: bytes, high: bytes) -> Written:
        """Keys are sorted only when a scan needs them. A dict keeps its order, so the unsorted ones are its last."""
        if not (entries := self.writes.get(db)):
            return []
        with self._lock:
            keys = self._sorted.setdefault(db, [])
            if new := list(islice(reversed(entries), len(entries) - len(keys))):
                if len(new) > FEW_KEYS:
                    keys = self._sorted[db] = sorted(keys + new)
                else:
                    for key in reversed(new):  # Oldest first, so that an interruption leaves no gap.
                        insort(keys, key)
            if not (found := keys[bisect_left(keys, low) : bisect_left(keys, high)]):
                return []
            self.scanned += len(found)
            return list(zip(found, map(entries.__getitem__, found), strict=True))


class View:
    """Leaving its `with` ends the transaction. `overlays` has the newest first."""

    __slots__ = ("dbs", "overlays", "txn")

    def __init__(self, txn: Txn, dbs: Databases, overlays: tuple[LogOverlay, ...] = ()) -> None:
        self.txn, self.dbs, self.overlays = txn, dbs, overlays

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.txn.abort()

    @property
    def version(self) -> tuple[int, int]:
        """It changes with every commit."""
        return self.txn.id(), sum(overlay.batches for overlay in self.overlays)

    def get(self, db: str, key: bytes) -> bytes | None:
        for overlay in self.overlays:
            if (entries := overlay.writes.get(db)) and key in entries:
                return entries[key]
        return self.txn.get(key, None, self.dbs[db] if db else None)

    def has(self, db: str, key: bytes) -> bool:
        """Unlike `get`, it does not copy the value."""
        for overlay in self.overlays:
            if (entries := overlay.writes.get(db)) and key in entries:
                return entries[key] is not None
        return self.txn.cursor(self.dbs[db]).set_key(key)

    def scan(self, db: str, prefix: bytes = b"", start: bytes | None = None) -> Iterator[Pair]:
        """The entries whose key begins with `prefix`, in order, from `start` on."""
        cursor, start = self.txn.cursor(self.dbs[db]), max(start or prefix, prefix)
        written = self._written(db, start, prefix + _HIGHEST)
        if not (cursor.set_range(start) and cursor.key().startswith(prefix)):
            return _merged((), written) if written else iter(())
        stored = takewhile(lambda entry: entry[0].startswith(prefix), cursor)
        return _merged(stored, written) if written else stored

    def scan_back(self, db: str, prefix: bytes, before: bytes | None = None) -> Iterator[Pair]:
        """The entries whose key begins with `prefix`, last first, from below `before`."""
        cursor, before = self.txn.cursor(self.dbs[db]), before or (prefix + _HIGHEST)[:KEY_BYTES]
        found = cursor.prev() if cursor.set_range(before) else cursor.last()
        stored = takewhile(lambda entry: entry[0].startswith(prefix), cursor.iterprev() if found else ())
        return _merged(stored, self._written(db, prefix, before)[::-1], backwards=True)

    def everything(self, db: str) -> Iterator[Pair]:
        """Unlike `scan`, it also serves a database with duplicates."""
        if db not in DUPLICATES:
            return self.scan(db)
        return ((key, member) for key in self.counts(db) for member in self.members(db, key))

    # For a database with duplicates.

    def members(self, db: str, key: bytes, before: int | None = None) -> Iterator[bytes]:
        """The values of a key, highest first, from below `before`."""
        cursor = self.txn.cursor(self.dbs[db])
        if before is not None and cursor.set_range_dup(key, number(before)):
            found = cursor.prev_dup()
        else:
            found = cursor.set_key(key) and cursor.last_dup()
        stored = cursor.iterprev_dup() if found else iter(())
        entries = self._written(db, key, key + (_HIGHEST if before is None else number(before)))
        written = [(its[len(key) :], value) for its, value in entries if len(its) == len(key) + MEMBER_BYTES]
        if not written:
            return stored
        return (member for member, _ in _merged(((each, b"") for each in stored), written[::-1], backwards=True))

    def has_member(self, db: str, key: bytes, member: bytes) -> bool:
        for overlay in self.overlays:
            if (entries := overlay.writes.get(db)) and key + member in entries:
                return entries[key + member] is not None
        return self.txn.cursor(self.dbs[db]).set_key_dup(key, member)

    def counts(self, db: str) -> Counter[bytes]:
        """How many values each key has."""
        cursor = self.txn.cursor(self.dbs[db])
        counts = Counter({bytes(key): cursor.count() for key in cursor.iternext_nodup()})
        for both, value in self._written(db, b"", _HIGHEST):
            key, member = both[:-MEMBER_BYTES], both[-MEMBER_BYTES:]
            counts[key] += (value is not None) - cursor.set_key_dup(key, member)
        return +counts

    def _written(self, db: str, low: bytes, high: bytes) -> Written:
        found: Written = []
        for overlay in self.overlays:
            if older := overlay.between(db, low, high):
                found = sorted(dict(older + found).items()) if found else older
        return found


class Draft(View):
    """Collects the writes of one batch. Its reads see them."""

    __slots__ = ("writes",)

    def __init__(self, txn: Txn, dbs: Databases, *logged: LogOverlay) -> None:
        own = LogOverlay()
        self.txn, self.dbs, self.overlays, self.writes = txn, dbs, (own, *logged), own.writes

    def put(self, db: str, key: bytes, value: bytes) -> None:
        if not isinstance(value, bytes):
            raise TypeError(f"a stored value must be bytes, not {type(value).__name__}")
        if db in DUPLICATES:
            key, value = key + value, b""
        self.writes[db][key] = value

    def put_many(self, db: str, entries: KeysAndValues) -> None:
        self.writes[db].update([(key + value, b"") for key, value in entries] if db in DUPLICATES else entries)

    def delete(self, db: str, key: bytes, value: bytes = b"") -> None:
        self.writes[db][key + value if db in DUPLICATES else key] = None

    def excess_bytes(self) -> int:
        """By how much its values outweigh as many small records."""
        excess = 0
        for entries in self.writes.values():
            excess += sum(map(len, filter(None, entries.values()))) - SMALL_RECORD_BYTES * len(entries)
        return excess

    def check(self) -> None:
        """Refuse now what LMDB would refuse later, when the batch has long been acknowledged."""
        for db, entries in self.writes.items():
            if entries and (b"" in entries or max(map(len, entries)) > KEY_BYTES):
                raise lmdb.BadValsizeError(f"a key in {db} is empty, or has more than {KEY_BYTES} bytes")


def apply(txn: Txn, dbs: Databases, writes: KeyWrites) -> None:
    """Put the writes into a transaction of LMDB. In the order of their keys, they fill its pages best."""
    for name, entries in writes.items():
        db, keys = dbs[name] if name else None, sorted(entries)
        # `all` is several times quicker than a search for None, and few databases have empty values.
        if not all(entries.values()) and (deleted := [key for key in keys if entries[key] is None]):
            for key in deleted:
                txn.delete(*(_split(key) if name in DUPLICATES else (key, b"")), db)
            keys = [key for key in keys if entries[key] is not None]
        pairs: Any = map(_split, keys) if name in DUPLICATES else zip(keys, map(entries.get, keys), strict=True)
        txn.cursor(db).putmulti(pairs)


def _split(both: bytes) -> Pair:
    return both[:-MEMBER_BYTES], both[-MEMBER_BYTES:]


def _merged(stored: Iterable[Pair], written: Written, *, backwards: bool = False) -> Iterator[Pair]:
    """Both are in the same order. What was written replaces what is stored."""
    stored = iter(stored)
    head = next(stored, None)
    for key, value in written:
        while head and (head[0] >= key if backwards else head[0] <= key):
            if head[0] != key:
                yield head
            head = next(stored, None)
        if value is not None:
            yield key, value
    if head:
        yield head
        yield from stored
