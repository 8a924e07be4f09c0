"""What both stores do with a record that cannot be read: they report it, and give their reader the rest.

A history says that it is damaged, and is never replayed. A run whose own record is lost is `Salvaged` from its
`Label` and the indexes. `runtime/runs/containment.py` blocks these runs.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
import zstandard
from blake3 import blake3

from ..errors import Code, Rejected, printable
from ..model.entries import AnyEntry
from ..model.journal import History
from ..model.records import DAMAGED_RECORD as DAMAGED_RECORD
from ..model.records import Cause, Checkpoint, Kind, Link, Record, Ref, Row, Run, StepStatus, Turn
from ..model.transitions import Transition, transition
from ..values.failures import Failure
from .batch import Indexed
from .checksums import decoder, encode

logger = logging.getLogger("mqttflow")

R = TypeVar("R", bound=Row)

UNREADABLE = (msgspec.DecodeError, ValueError, zstandard.ZstdError, MemoryError)
KEPT_FINDINGS = 1000
NO_POSITION = -2
FORMAT_1_ARRAY_BYTES = 3  # MessagePack's header of a run record, before its fields.
IDENTITY_BYTES = 600  # At most, for the serial, the id, the workflow and the nonce.
SALVAGED_SEQ = 2**40  # Above the number of any event that clients have seen of the run.

_run, _turn, _checkpoint, _entry = (decoder(kind) for kind in (Run, Turn, Checkpoint, AnyEntry))


class Damaged(Rejected):
    """A record that this needs cannot be read. Unlike after a `StoreError`, trying again will not help."""

    def __init__(self, what: str) -> None:
        super().__init__(Code.CONFLICT, f"in the store, {what} is damaged or missing")
        self.what = what


def missing_from(history: History, run: Run) -> str | None:
    """Names a record of the run that is damaged or gone, if there is one."""
    if run.damage or history.damage:
        return run.damage or history.damage
    if len(history.journal) < run.entries:
        return f"journal entry {len(history.journal)}"
    return "a checkpoint" if len(history.checkpoints) < run.checkpoints else None


def failure_for(what: str) -> Failure:
    advice = 'Restore a backup, or cancel the run with {"force": true}.'
    return Failure(DAMAGED_RECORD, f"In the store, {what} is damaged or missing. {advice}", "")


class Label(Record):
    """A second copy of what identifies a run, written once beside its record."""

    id: str
    workflow: str
    nonce: bytes = b""
    fingerprints: tuple[bytes, ...] = ()
    started_at: int = 0
    parents: tuple[Link, ...] = ()


_label: Callable[[bytes], Label] = decoder(Label)
_identity = decoder(tuple[int, str, str, bytes])


def label_of(run: Run) -> bytes:
    return encode((run.id, run.workflow, run.nonce, run.fingerprints, run.started_at, run.parents))


class Salvaged(Run, kw_only=True):
    """Stands for a run whose record cannot be read. It is never stored as it is."""

    indexed: Indexed  # How the store lists the run, which a commit must undo.
    unreadable: bytes

    def replacement(self) -> Run:
        return Run(*msgspec.structs.astuple(self)[: len(Run.__struct_fields__)])


def salvaged(serial: int, label: Label, indexed: Indexed, unreadable: bytes) -> Salvaged:
    at = label.started_at
    turn = Turn(1, Cause.RECOVERY, at, completed_at=at)
    run = Salvaged(
        serial, label.id, label.workflow, label.nonce, label.fingerprints, at, at, turn,
        indexed=indexed, unreadable=unreadable,
    )  # fmt: skip
    run.damage, run.parents = "this run's record", label.parents
    run.tags = indexed.tags
    transition(run, Transition.BLOCK, error=failure_for(run.damage))
    run.seq = run.state_seq = SALVAGED_SEQ
    return run


class Quarantined(Row):
    """A run that is blocked by damage. `unreadable` is what its record held, if that was replaced."""

    TABLE = "quarantined"

    run: str
    serial: int
    unreadable: bytes = b""


class Finding(NamedTuple):
    what: str
    serial: int | None = None  # Of the run that the record belongs to, if that is known.
    run: str | None = None  # The id of a salvaged run.
    row: tuple[type[Row], bytes] | None = None  # A row's kind and key.


class Findings:
    """Decodes a store's records, and keeps what it could not."""

    def __init__(self) -> None:
        self.kept: dict[Finding, None] = {}
        self.listeners: list[Callable[[Finding], object]] = []  # Called each time that a damaged record is read.

    def report(self, finding: Finding) -> None:
        if finding not in self.kept and len(self.kept) < KEPT_FINDINGS:
            self.kept[finding] = None
            of = "" if finding.serial is None else f" (run number {finding.serial})"
            logger.error("%s%s is damaged in the store", printable(finding.what), of)
        for listener in self.listeners:
            listener(finding)

    def forget(self, serial: int) -> None:
        self.kept = {finding: None for finding in self.kept if finding.serial != serial}

    def check_blob(self, digest: bytes) -> None:
        if Finding(_blob(digest)) in self.kept:
            raise Damaged(_blob(digest))

    def run(self, serial: int, record: bytes, id: str | None = None) -> Run | None:
        """None if the record is damaged. The caller must then call `salvaged`, and after that `report_run`."""
        try:
            run: Run = _run(record)
        except UNREADABLE:
            return None
        return run if run.serial == serial and run.activated <= run.entries and id in (None, run.id) else None

    def report_run(self, serial: int, id: str) -> None:
        self.report(Finding(f"the record of run {id!r}", serial, id))

    def label(self, record: bytes | None, run_record: bytes) -> Label | None:
        """A run of format 1 has no label, but the first fields of its damaged record may still be whole."""
        with suppress(*UNREADABLE):
            return _label(record or b"")
        for end in range(FORMAT_1_ARRAY_BYTES, min(len(run_record), IDENTITY_BYTES) + 1):
            with suppress(*UNREADABLE):
                return Label(*_identity(b"\x94" + run_record[FORMAT_1_ARRAY_BYTES:end])[1:])
        return None

    def entry(self, serial: int, n: int, record: bytes) -> AnyEntry:
        try:
            entry: AnyEntry = _entry(record)
        except UNREADABLE:
            raise self.damaged(f"journal entry {n}", serial) from None
        return entry

    def journal(self, serial: int, start: int, records: list[tuple[int, bytes]]) -> list[AnyEntry]:
        """Readers number the entries themselves, so one that is missing is an error too."""
        if missing := [n for n, (at, _) in enumerate(records, start) if n != at]:
            raise Damaged(f"journal entry {missing[0]}")
        return [self.entry(serial, n, record) for n, record in records]

    def turns(self, serial: int, records: list[bytes]) -> list[Turn]:
        turns = []
        for record in records:
            try:
                turns.append(_turn(record))
            except UNREADABLE:
                self.report(Finding("a turn", serial))
        return turns

    def checkpoint(self, serial: int, ref: Ref, record: bytes) -> Checkpoint:
        """A checkpoint that cannot be read shows as failed, at a position that no checkpoint of the run has."""
        try:
            checkpoint: Checkpoint = _checkpoint(record)
            if (checkpoint.step, checkpoint.invocation) == ref:
                return checkpoint
        except UNREADABLE:
            pass
        error = failure_for(self.damaged(_step(ref), serial).what)
        return Checkpoint(*ref, Kind.STEP, NO_POSITION, NO_POSITION, b"", 0, status=StepStatus.FAILED, error=error)

    def shared(self, copies: list[tuple[int, Ref, bytes]]) -> Checkpoint | None:
        """Each run that used a key has a copy. If none can be read, the step must still not run again."""
        for copy in copies:
            if (checkpoint := self.checkpoint(*copy)).position != NO_POSITION:
                return checkpoint
        if copies:
            raise Damaged(f"{_step(copies[0][1])}, which holds the result for this key,")
        return None

    def blob(self, digest: bytes, compressed: bytes, serial: int | None = None) -> bytes | None:
        with suppress(*UNREADABLE):
            if blake3(data := zstandard.decompress(compressed)).digest() == digest:
                return data
        self.report(Finding(_blob(digest), serial))
        return None

    def rows(self, kind: type[R], records: list[tuple[bytes, bytes]]) -> list[R]:
        rows, decode = [], decoder(kind)
        for key, record in records:
            try:
                rows.append(decode(record))
            except UNREADABLE:
                self.report(Finding(f"a row of {kind.TABLE}", row=(kind, key)))
        return rows

    def history(
        self,
        serial: int,
        entries: list[tuple[int, bytes]],
        checkpoints: list[tuple[Ref, bytes]],
        blobs: list[tuple[bytes, bytes]],
    ) -> History:
        history = History([], {}, {})
        for digest, compressed in blobs:
            if (data := self.blob(digest, compressed, serial)) is None:
                history.damage = _blob(digest)
            else:
                history.blobs[digest] = data
        for ref, record in checkpoints:
            checkpoint = history.checkpoints[ref] = self.checkpoint(serial, ref, record)
            if checkpoint.position == NO_POSITION:
                history.damage = _step(ref)
        for n, (at, record) in enumerate(entries):
            if n != at:  # A gap is not reported here, since a history also has gaps while it is being deleted.
                history.damage = history.damage or f"journal entry {n}"
            try:
                history.journal.append(self.entry(serial, at, record))
            except Damaged as damaged:
                history.damage = history.damage or damaged.what
        return history

    def damaged(self, what: str, serial: int | None = None) -> Damaged:
        self.report(Finding(what, serial))
        return Damaged(what)


def _step(ref: Ref) -> str:
    return f"the checkpoint of step {ref[0]!r} (call {ref[1]})"


def _blob(digest: bytes) -> str:
    return f"the large value {digest.hex()[:16]}"
