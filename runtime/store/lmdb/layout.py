"""How records lie in LMDB; docs/format.md has the table.

Each place that a commit touches costs a page write, so all of a run lies together, with its run record next to the end
of its journal.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from struct import Struct
from typing import Any, NamedTuple, TypeAlias

import lmdb

from ...model.records import Link, Record, Ref, Row, Run
from ...model.status import Status
from ..keys import identity_key, number

Txn: TypeAlias = "lmdb.Transaction[bytes]"
_two_numbers, _three_numbers = Struct(">QQ").pack, Struct(">QQQ").pack
numbered_key = Struct(">8scQ").pack  # A serial, the part of the run, and a number.
Databases = dict[str, Any]  # The handle of each, by its name.
KeysAndValues = list[tuple[bytes, bytes]]

FORMAT_KEY = b"mqttflow.format"
INDEXED_KEY = b"mqttflow.indexed"
LOG_KEY = b"mqttflow.log"
UNNAMED = ""  # The database that holds these keys.

BLOB_USE, SHARED_USE, SIGNAL_KEY, TURN, CHECKPOINT, ENTRY, RUN_RECORD, LABEL = (bytes([tag]) for tag in b"bcdefghi")
STEADY, WALL = b"s", b"w"
BLOCK_SERIALS = 1024  # So many serials share a bitmap; see bitmaps.py.


class Listing(Record):
    """The fields of a run that the indexes hold."""

    serial: int
    id: str
    workflow: str
    status: Status
    ended: int | None = None
    due: int | None = None
    due_at: int | None = None
    started_at: int = 0
    stopped_at: int | None = None
    tags: dict[str, str] | None = None
    parents: tuple[Link, ...] = ()


Listed = Sequence[Listing | Run]


class Index(NamedTuple):
    """A database whose entries follow from the runs' own records."""

    name: str
    entries: Callable[[Listed], KeysAndValues]
    deferred: bool = False  # The newest runs are entered later, in bulk; see index.py.
    duplicates: bool = False  # A key has many values, each a serial.


def _by_id(runs: Listed) -> KeysAndValues:
    return [(run.id.encode(), number(run.serial)) for run in runs]


def _by_status(runs: Listed) -> KeysAndValues:
    return [(named(run.status, run.workflow), number(run.serial)) for run in runs]


def _by_timer(runs: Listed) -> KeysAndValues:
    return [
        (clock + _two_numbers(at, run.serial), run.id.encode())
        for run in runs
        for clock, at in ((STEADY, run.due), (WALL, run.due_at))
        if at is not None
    ]


def _by_end(runs: Listed) -> KeysAndValues:
    return [
        (named(run.workflow) + _two_numbers(run.ended, run.serial), run.id.encode())
        for run in runs
        if run.ended is not None
    ]


def _by_change(runs: Listed) -> KeysAndValues:
    return [
        (_three_numbers(run.serial // BLOCK_SERIALS, run.stopped_at or run.started_at, run.serial), b"") for run in runs
    ]


# Opening, writing, `verify`, `backup` and `compact` all go by these two lists.
INDEXES = (
    Index("ids", _by_id, deferred=True),
    Index("listed", _by_status, deferred=True, duplicates=True),
    Index("timers", _by_timer),
    Index("ended", _by_end, deferred=True),
    Index("changed", _by_change, deferred=True),
)
DATABASES = ("runs", *(index.name for index in INDEXES), "shared", "blobs", "rows", "tables", "terms", "ranges")
SINCE_FORMAT_2 = ("changed", "terms", "ranges")
DUPLICATES = frozenset(index.name for index in INDEXES if index.duplicates)


def open_databases(env: lmdb.Environment, txn: lmdb.Transaction | None = None) -> Databases:
    """With a transaction, it creates them. Either way, they are those of the file's format."""
    with nullcontext(txn) if txn else env.begin() as reading:
        absent = SINCE_FORMAT_2 if reading.get(FORMAT_KEY) == b"1" else ()
    many = DUPLICATES
    return {
        name: env.open_db(name.encode(), txn, dupsort=name in many, dupfixed=name in many, create=txn is not None)
        for name in DATABASES
        if name not in absent
    }


def named(group: str, name: str = "") -> bytes:
    return (group + "\0" + name).encode()


def checkpoint_key(serial: bytes, step: str, invocation: int) -> bytes:
    return serial + checkpoint_part(step, invocation)


@lru_cache(1024)
def checkpoint_part(step: str, invocation: int) -> bytes:
    """The key behind its serial. The runs of a workflow use the same few."""
    return b"%b%b\0%b" % (CHECKPOINT, step.encode(), number(invocation))


def ref_in(key: bytes) -> Ref:
    """The inverse of `checkpoint_key`."""
    return key[9:-9].decode(errors="replace"), int.from_bytes(key[-8:])


def row_key(table: type[Row], identity: tuple[Any, ...]) -> bytes:
    return named(table.TABLE) + identity_key(identity)
