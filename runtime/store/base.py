"""The store boundary. Reads see only what is committed, and any call may raise `StoreError`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from ..api.tables import TableReader
from ..errors import StoreError
from ..model import bulk, interventions, queues, reruns, tasks  # noqa: F401 - `row_types` must know their rows.
from ..model.entries import AnyEntry
from ..model.journal import History
from ..model.records import Blob, Checkpoint, Ref, Row, Run, Status, Turn, Value
from ..model.rows import StoredMessage
from ..model.search import Order, PagePosition, RunFilter
from .batch import Batch
from .damage import Findings
from .shards import Shards

R = TypeVar("R", bound=Row)
T = TypeVar("T")

FORMAT_VERSION = 2  # Of what both stores hold; docs/format.md says when it grows.


def row_types() -> list[type[Row]]:
    return Row.__subclasses__()


class Store(ABC):
    tables: TableReader
    findings: Findings  # The damaged records that reads have found.
    shards: Shards  # `timers`, `expired` and `stored_messages` list only what lies in these.
    folder: Path | None = None  # Where this process may keep files of its own.
    node = 0  # This process's number in a cluster.
    remote = False  # Other nodes may share it, and `tables` blocks on the network.
    isolated = False  # True from `isolate` until `commit` or `abandon`, if that keeps other nodes waiting.
    trouble: str | None = None  # Why the store cannot be reached, while that is known.

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def next_serial(self) -> int:
        """A number above the serial of every stored run."""

    @abstractmethod
    async def commit(self, batch: Batch) -> None:
        """Return once the batch is on disk. After a `StoreError`, none of it is."""

    @abstractmethod
    async def isolate(self, work: Callable[[TableReader], T], give_up: Callable[[], T | None] = lambda: None) -> T:
        """Call `work`. Nobody else changes the tables from now until the next commit.

        A store that calls `work` on a thread leaves that behind once `give_up` has a result to use instead.
        """

    async def abandon(self) -> None:
        """The batch that called `isolate` will not be committed. This does not fail."""
        self.isolated = False

    @abstractmethod
    async def find_runs(self, ids: Collection[str]) -> dict[str, Run]: ...

    @abstractmethod
    async def list_runs(
        self,
        *,
        workflow: str | None = None,
        status: Status | None = None,
        before: int | None = None,
        limit: int,
    ) -> list[Run]:
        """Runs, newest first, from below the serial `before`."""

    @abstractmethod
    async def search(self, wanted: RunFilter, order: Order, after: PagePosition | None, limit: int) -> list[Run]:
        """The runs that match, from beyond a position. Unlike `list_runs`, it needs a store of this format."""

    @abstractmethod
    async def count_matches(self, wanted: RunFilter) -> dict[tuple[str, Status], int]: ...

    @abstractmethod
    async def counts(self) -> dict[tuple[str, Status], int]:
        """How many runs each workflow has in each status."""

    @abstractmethod
    async def timers(self, *, wall: bool, limit: int) -> list[tuple[int, str]]:
        """The earliest `due` (or with `wall`, `due_at`) times, each with its run's id."""

    @abstractmethod
    async def expired(self, workflow: str, ended_before: int, limit: int) -> list[str]: ...

    @abstractmethod
    async def stored_messages(self, limit: int, max_bytes: int) -> tuple[list[StoredMessage], bool]:
        """The oldest stored messages, up to the one that reaches `max_bytes`, and whether there may be more."""

    @abstractmethod
    async def history(self, serial: int) -> History: ...

    @abstractmethod
    async def journal(self, serial: int, start: int, limit: int) -> list[AnyEntry]: ...

    @abstractmethod
    async def checkpoints(self, serial: int, start: Ref, limit: int) -> list[Checkpoint]:
        """A run's checkpoints in the order of step name and invocation, from `start` on."""

    @abstractmethod
    async def turns(self, serial: int, start: int, limit: int) -> list[Turn]:
        """Earlier turns by number; the newest is in the run record."""

    @abstractmethod
    async def shared(self, key: str) -> Checkpoint | None:
        """A completed checkpoint with this key. Raises `Damaged` if there is one that cannot be read."""

    @abstractmethod
    async def has_signal_key(self, serial: int, key: str) -> bool: ...

    @abstractmethod
    async def signal_keys(self, serial: int) -> set[str]: ...

    @abstractmethod
    async def blob(self, digest: bytes) -> bytes | None:
        """None if it is gone or damaged."""

    @abstractmethod
    async def rows(self, table: type[R], *prefix: Any, after: bytes | None = None, limit: int | None = None) -> list[R]:
        """The rows whose identity begins with `prefix`. Only numbers and bytes in an identity give an order.

        `after` is the `identity_key` of the last row of the page before. Damaged rows are left out, so a page may be
        short.
        """

    async def stored_messages_for(self, shard: int) -> list[StoredMessage]:
        """All that is stored for one shard, whichever node holds it."""
        return [stored for stored in await self.rows(StoredMessage) if stored.shard == shard]

    async def find_run(self, id: str) -> Run | None:
        return (await self.find_runs((id,))).get(id)

    async def run_pages(self, size: int, status: Status | None = None) -> AsyncIterator[list[Run]]:
        """All runs, newest first. Each page is read when it is asked for."""
        before = None
        while page := await self.list_runs(status=status, before=before, limit=size):
            before = page[-1].serial
            yield page

    async def checkpoint(self, serial: int, ref: Ref) -> Checkpoint | None:
        found = await self.checkpoints(serial, ref, 1)
        return found[0] if found and (found[0].step, found[0].invocation) == ref else None

    async def value(self, value: Value) -> bytes:
        if not isinstance(value, Blob):
            return value
        if (data := await self.blob(value.hash)) is None:
            self.findings.check_blob(value.hash)
            raise StoreError("the value was deleted with its run")
        return data
