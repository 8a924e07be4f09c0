"""What one commit writes."""

from __future__ import annotations

from typing import Any

from blake3 import blake3
from msgspec import Struct

from ..model.entries import AnyEntry
from ..model.records import (
    LARGEST_INLINE_BYTES,
    Blob,
    Checkpoint,
    Cost,
    Link,
    Record,
    Ref,
    Row,
    Run,
    Status,
    Turn,
    Value,
)
from ..model.requests import Replied
from ..model.rows import StoredMessage, TransportRecord
from ..model.status import ACTIVE
from ..structs import often_assigned


class Indexed(Record):
    """The fields under which a stored run is listed."""

    status: Status
    due: int | None
    due_at: int | None
    ended: int | None
    stopped_at: int | None = None
    tags: dict[str, str] | None = None
    parents: tuple[Link, ...] = ()


def indexed(run: Run) -> Indexed:
    stopped_at = None if run.status in ACTIVE else run.updated_at  # Quicker than the property.
    return Indexed(run.status, run.due, run.due_at, run.ended, stopped_at, run.tags, run.parents)


class TakenBack(Record):
    """The events that a rerun withdraws, and those that it repeats."""

    result: bool
    steps: list[Ref]
    turns: list[int]
    copied: int  # The change's events up to this `seq` are copies of what had happened before.


@often_assigned
class Change(Struct, eq=False):
    """One run's part of a batch. After the commit it also says which events are new."""

    run: Run
    before: Indexed | None  # None for a new run.
    since: int  # Events with a higher number are new.
    state: bool  # Whether the state event has changed.
    entries: dict[int, AnyEntry] = {}
    checkpoints: dict[Ref, Checkpoint] = {}
    earlier_turns: list[Turn] = []  # Turns that a newer one has replaced in the run record.
    blobs: dict[bytes, bytes] = {}
    stored_blobs: tuple[bytes, ...] = ()  # Those of its blobs that an earlier commit has stored.
    keys: set[str] | None = None
    spent: Cost | None = None  # What the run's own steps have cost in this batch.
    replies: tuple[Replied, ...] = ()
    continues: bool = False  # One of the pair, removed and new, that `continue_as_new` or a rerun makes.
    removed: bool = False  # The run record and its index entries are deleted, and nothing is written.
    is_archived: bool = False  # With `removed`: its history is written all the same, and stays.
    taken_back: TakenBack | None = None

    def keep(self, data: bytes) -> Value:
        if len(data) <= LARGEST_INLINE_BYTES:
            return data
        digest = blake3(data).digest()
        self.blobs[digest] = data
        return Blob(len(data), digest)

    def has_stored(self, digest: bytes) -> bool:
        """For a blob that the run has: whether an earlier commit has stored it."""
        return digest not in self.blobs or digest in self.stored_blobs

    def keep_hashed(self, digest: bytes, data: bytes, *, is_stored: bool) -> None:
        self.blobs[digest] = data
        self.stored_blobs += (digest,) * is_stored

    def save(self, checkpoint: Checkpoint) -> None:
        self.run.seq = checkpoint.seq = self.run.seq + 1
        self.checkpoints[checkpoint.step, checkpoint.invocation] = checkpoint

    def save_turn(self) -> None:
        self.run.seq = self.run.turn.seq = self.run.seq + 1


def change_of(run: Run, new: bool = False) -> Change:
    return Change(run, None if new else indexed(run), run.seq, new)


class Batch:
    """A store applies changes in their order, then purges, and commits all or nothing."""

    __slots__ = ("changes", "commit_seconds", "messages", "purges", "rows", "stored_messages", "tables")

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.rows: dict[tuple[type[Row], tuple[Any, ...]], Row | None] = {}
        self.tables: dict[str, dict[str, bytes | None]] = {}
        self.stored_messages: list[StoredMessage] = []  # The store numbers them, in this order.
        self.purges: list[tuple[int, int | None]] = []  # A serial, and at most how many of its records.
        self.commit_seconds, self.messages = 0.0, 0  # For the metrics, once it is committed.

    def __bool__(self) -> bool:
        return bool(self.changes or self.rows or self.tables or self.stored_messages or self.purges)

    def put(self, row: Row) -> None:
        self.rows[type(row), row.identity] = row

    def delete(self, row: Row) -> None:
        self.rows[type(row), row.identity] = None

    def put_or_delete(self, record: TransportRecord) -> None:
        (self.delete if record.value is None else self.put)(record)
