"""Carries each commit's changes to the other nodes, whose clients may be watching those runs."""

from __future__ import annotations

from operator import attrgetter

import msgspec
from msgspec.structs import asdict, replace

from ...model.records import Blob, Checkpoint, Record, Run, Turn
from ...model.requests import Replied
from ..base import Store
from ..batch import Batch, Change, Indexed, TakenBack
from .connections import SQL, ConnectionPool

MAX_BYTES = 64 * 2**20  # A larger commit is left out, which readers notice as a gap.


class Shown(Record):
    """The part of a run's change from which events are made. Its fields are named as in `Change`."""

    run: Run
    before: Indexed | None
    checkpoints: list[Checkpoint]
    earlier_turns: list[Turn]
    since: int
    state: bool
    continues: bool
    removed: bool
    replies: tuple[Replied, ...]
    taken_back: TakenBack | None


_decode = msgspec.msgpack.Decoder(list[Shown]).decode
_shown_fields = attrgetter(*Shown.__struct_fields__)


def encode_changes(changes: list[Change]) -> bytes | None:
    shown = [replace(Shown(*_shown_fields(each)), checkpoints=list(each.checkpoints.values())) for each in changes]
    record = msgspec.msgpack.encode(shown)
    return record if len(record) <= MAX_BYTES else None


class ChangeLog:
    """Each node numbers the commits that it logs without gaps, so a reader can tell when it has missed one.

    In SQL the log is the table `news`, and that number is the `edition`.
    """

    def __init__(self, store: Store, pool: ConnectionPool, node: int) -> None:
        self._store = store
        self._pool = pool
        self._node = node
        self._seen: dict[int, int] = {}

    async def skip(self) -> None:
        self._seen = dict(await self._pool.read(SQL["editions"]))

    async def read(self) -> tuple[list[Batch], bool]:
        """What other nodes have committed since the last call, in order, and whether some of it is missing."""
        seen = dict(self._seen)
        rows = await self._pool.read(SQL["news"], {"me": self._node, "seen": msgspec.json.encode(seen).decode()})
        latest, batches = {}, []
        for node, count, _, record in rows:
            latest[node] = count
            if record is not None:
                seen[node] = seen.get(node, 0) + 1
                batches.append(batch := Batch())
                batch.changes = [await self._change(shown) for shown in _decode(record)]
        self._seen |= latest
        return batches, self._seen != seen

    async def _change(self, shown: Shown) -> Change:
        change, result = Change(**asdict(shown)), shown.run.result
        change.checkpoints = {(each.step, each.invocation): each for each in shown.checkpoints}
        if shown.state and isinstance(result, Blob) and (data := await self._store.blob(result.hash)):
            change.blobs[result.hash] = data
        return change
