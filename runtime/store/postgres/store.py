"""The store on PostgreSQL, as one node sees it."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from time import time_ns
from typing import Any, Self, TypeVar

import msgspec
from msgspec.structs import replace

from ...api.tables import TableReader
from ...errors import SetupError, StoreError
from ...model.entries import AnyEntry
from ...model.journal import History
from ...model.records import Checkpoint, Ref, Run, Status, Turn
from ...model.rows import ClockMark, StoredMessage, WatchedTopic, WatchQuery
from ...model.search import Order, PagePosition, RunFilter, from_terms
from ..base import R, Store, row_types
from ..batch import Batch, Indexed
from ..damage import Findings, Label, salvaged
from ..keys import identity_key
from ..shards import EVERY_SHARD, Shards
from . import schema, searching
from .broadcasts import Broadcasts
from .changes import ChangeLog, encode_changes
from .connections import SQL, ConnectionPool, DatabaseConnection, Params, Server, array
from .lookups import Lookups
from .membership import SLOTS, Membership
from .packing import pack
from .tables import Isolator, SharedReader
from .writer import Writer

T = TypeVar("T")

READERS = 4
FIRST_LEASE_SECONDS = 10  # The length of the lease until the node begins to renew it.
LEAVE_SECONDS = 2
SERIALS_FROM = 1_735_689_600 * 10**6  # Microseconds from 2025 on, times SLOTS, fit a bigint for 285 years.
LARGEST = 2**63 - 1


def _json(items: list[Any]) -> str:
    return msgspec.json.encode(items).decode()


class PostgresStore(Store):
    remote = True

    def __init__(self, server: Server, node: int, last_serial: int) -> None:
        self.server = server
        self.shards = Shards(frozenset())
        self.findings = Findings()
        self.has_company = True  # Whether other nodes may want this node's changes.
        self.membership = Membership(server, node)
        self.node = self.membership.node
        self.writer = Writer(server, node)
        self.tables: SharedReader = SharedReader(server)
        self._readers = ConnectionPool(server, "reader", READERS)
        self._run_lookups = Lookups(self.find_runs)
        self._checkpoints = Lookups(self._find_checkpoints)
        self._turns = Lookups(self._find_turns)
        self.change_log = ChangeLog(self, self._readers, node)
        self.broadcasts = Broadcasts(self.server, self.node)
        self._isolator = Isolator(server)
        self._tick = last_serial // SLOTS
        self._closed = False

    @classmethod
    async def connect(cls, url: str, *, to_import: bool = False, readonly: bool = False) -> Self:
        """A `readonly` store is no node, and needs only the right to read."""
        server = Server(url, readonly=readonly)
        connection = DatabaseConnection(server, "set-up")
        try:
            if readonly:
                await schema.inspect(connection)
                return cls(server, 0, 0)
            await schema.prepare(connection)
            [(node, importing, last_serial)] = await connection.run(SQL["begin_node"])
            if importing and not to_import:
                raise SetupError(f"`mqttflow migrate` to {server.place} has not finished; let it, or run it again")
            store = cls(server, node, last_serial)
            await store.membership.enter(FIRST_LEASE_SECONDS)
        except StoreError as error:
            raise SetupError(f"cannot open the store: {error}") from None
        finally:
            await connection.close()
        return store

    async def close(self) -> None:
        """Hands this node's shards over. If the database is away, its lease runs out instead."""
        if self._closed:
            return
        self._closed = True
        await self.writer.close()
        if not self.server.readonly:
            with suppress(StoreError, TimeoutError):
                await asyncio.wait_for(self.membership.leave(), LEAVE_SECONDS)
        await self.membership.close()
        await self._readers.close()
        self.tables.close()
        self._isolator.close()

    async def begin_import(self) -> None:
        """Until `end_import`, no node can start here. What an unfinished import has left is deleted."""
        [(used,)] = await self._read("is_used")
        if used:
            raise SetupError(f"the database on {self.server.place} has runs or tables already; create an empty one")
        if any(member.setup and not member.expired for member in await self.membership.survey()):
            raise SetupError(f"a node is running on {self.server.place}; stop it first")
        tables = ", ".join(kind.TABLE for kind in row_types() if kind is not ClockMark)  # The database has the clock.
        await self._readers.read(SQL["begin_import"].replace(b"{row_tables}", tables.encode()), None)
        self.shards.hold(EVERY_SHARD)
        self.has_company = False

    async def end_import(self, steady_offset: int) -> None:
        await self._read("end_import", (steady_offset,))

    def next_serial(self) -> int:
        """Ordered by time across nodes, and unique because no two nodes have the same slot."""
        self._tick = max(self._tick + 1, time_ns() // 1000 - SERIALS_FROM)
        return self._tick * SLOTS + self.membership.slot

    async def commit(self, batch: Batch) -> None:
        if batch:
            changes = encode_changes(batch.changes) if batch.changes and self.has_company else None
            await self.writer.commit(pack(batch, self.membership.slot) | {"news": changes})
        else:
            await self.writer.unlock_tables()  # This fails if the lock was lost while the tables were read.
        self.isolated = False

    async def isolate(self, work: Callable[[TableReader], T], give_up: Callable[[], T | None] = lambda: None) -> T:
        """One node at a time has the tables, so there are no conflicts, and a hot record starves nobody."""
        if not self.isolated:
            await self.writer.lock_tables()
            self.isolated = True
        return await self._isolator.run(work, give_up)

    async def abandon(self) -> None:
        self.isolated = False
        with suppress(StoreError):
            await self.writer.unlock_tables()

    async def find_runs(self, ids: Collection[str]) -> dict[str, Run]:
        storable = _json([id for id in ids if "\0" not in id])
        return {run.id: run for run in await self._decoded(await self._read("find_runs", (storable,)))}

    async def find_run(self, id: str) -> Run | None:
        return await self._run_lookups.find(id)

    async def list_runs(
        self,
        *,
        workflow: str | None = None,
        status: Status | None = None,
        before: int | None = None,
        limit: int,
    ) -> list[Run]:
        if workflow and "\0" in workflow:
            return []
        wanted = RunFilter(workflow, (status,) if status else ())
        # Without a bound on the serial, PostgreSQL sorts all runs of a table that has not been analyzed yet.
        return await self.search(wanted, Order.NEWEST, (0, LARGEST if before is None else min(before, LARGEST)), limit)

    async def search(self, wanted: RunFilter, order: Order, after: PagePosition | None, limit: int) -> list[Run]:
        for statement in searching.searches(wanted, order, after, limit):
            if len(rows := await self._readers.read(*statement)) == limit:
                break
        return await self._decoded(rows)

    async def count_matches(self, wanted: RunFilter) -> dict[tuple[str, Status], int]:
        rows = await self._readers.read(*searching.count(wanted))
        return {(workflow, Status(status)): n for workflow, status, n in rows}

    async def counts(self) -> dict[tuple[str, Status], int]:
        return {(workflow, Status(status)): n for workflow, status, n in await self._read("counts")}

    async def timers(self, *, wall: bool, limit: int) -> list[tuple[int, str]]:
        return await self._read("wall_timers" if wall else "steady_timers", (array(self.shards.held), limit))

    async def expired(self, workflow: str, ended_before: int, limit: int) -> list[str]:
        return [id for (id,) in await self._read("expired", (workflow, ended_before, array(self.shards.held), limit))]

    async def stored_messages(self, limit: int, max_bytes: int) -> tuple[list[StoredMessage], bool]:
        rows = await self._read(
            "stored_messages", (array(self.shards.held), -self.membership.node, limit + 1, max_bytes)
        )
        found = [
            StoredMessage(n, shard, message, node and (node, request_id))
            for n, shard, node, request_id, message in rows[:limit]
        ]
        return found, len(rows) > limit or sum(len(stored.message) for stored in found) >= max_bytes

    async def history(self, serial: int) -> History:
        rows = await self._read("history", {"serial": serial})
        return self.findings.history(
            serial,
            [(n, record) for part, n, _, _, record in rows if part == "entry"],
            [((step, n), record) for part, n, step, _, record in rows if part == "checkpoint"],
            [(digest, record) for part, _, _, digest, record in rows if part == "blob"],
        )

    async def journal(self, serial: int, start: int, limit: int) -> list[AnyEntry]:
        return self.findings.journal(serial, start, await self._read("journal", (serial, start, limit)))

    async def turns(self, serial: int, start: int, limit: int) -> list[Turn]:
        return self.findings.turns(serial, await self._turns.find((serial, start, limit)) or [])

    async def checkpoints(self, serial: int, start: Ref, limit: int) -> list[Checkpoint]:
        found = await self._read("checkpoints", (serial, *start, limit))
        return [self.findings.checkpoint(serial, (step, invocation), record) for step, invocation, record in found]

    async def checkpoint(self, serial: int, ref: Ref) -> Checkpoint | None:
        return await self._checkpoints.find((serial, *ref))

    async def shared(self, key: str) -> Checkpoint | None:
        found = await self._read("shared", (key,))
        return self.findings.shared([(serial, (step, n), record) for serial, step, n, record in found])

    async def has_signal_key(self, serial: int, key: str) -> bool:
        return bool(await self._read("has_signal_key", (serial, key)))

    async def signal_keys(self, serial: int) -> set[str]:
        return {key for (key,) in await self._read("signal_keys", (serial,))}

    async def blob(self, digest: bytes) -> bytes | None:
        found = await self._read("blob", (digest,))
        return self.findings.blob(digest, found[0][0]) if found else None

    async def stored_messages_for(self, shard: int) -> list[StoredMessage]:
        return [StoredMessage(n, shard, message) for n, message in await self._read("stored_messages_for", (shard,))]

    async def rows(self, table: type[R], *prefix: Any, after: bytes | None = None, limit: int | None = None) -> list[R]:
        first = identity_key(prefix)
        query = SQL["rows"].replace(b"{table}", table.TABLE.encode())
        params = (first if after is None else after + b"\0", first + b"\xff" * 128, limit)
        return self.findings.rows(table, await self._readers.read(query, params))

    async def watched(self, query: WatchQuery) -> list[WatchedTopic]:
        """Each set of filters has a statement of its own, so that its plan can use their index."""
        filters = {"workflow": query.workflow, "state": query.state, "topic": query.topic}
        given = {column: value.replace("\0", "\ufffd") for column, value in filters.items() if value}
        conditions = "".join(f" AND {column} = %({column})s" for column in given)
        params = {**given, "after": identity_key((query.after,)), "limit": query.limit}
        found = await self._readers.read(SQL["watched"].replace(b"{conditions}", conditions.encode()), params)
        return self.findings.rows(WatchedTopic, found)

    async def _find_checkpoints(self, keys: Collection[tuple[int, str, int]]) -> dict[tuple[int, str, int], Checkpoint]:
        rows = await self._read("find_checkpoints", (_json(list(keys)),))
        return {
            (serial, step, n): self.findings.checkpoint(serial, (step, n), record) for serial, step, n, record in rows
        }

    async def _find_turns(self, ranges: Collection[tuple[int, int, int]]) -> dict[tuple[int, int, int], list[bytes]]:
        found = defaultdict(list)
        for serial, start, limit, record in await self._read("find_turns", (_json(list(ranges)),)):
            found[serial, start, limit].append(record)
        return found

    async def _read(self, query: str, params: Params = ()) -> list[Any]:
        return await self._readers.read(SQL[query], params)

    async def _decoded(self, rows: list[Any]) -> list[Run]:
        decode = self.findings.run
        return [
            run for serial, id, record in rows if (run := decode(serial, record, id) or await self._salvage(serial))
        ]

    async def _salvage(self, serial: int) -> Run | None:
        """Another node may have replaced or deleted the record since it was read."""
        for id, workflow, status, due, due_at, ended, record, label in await self._read("salvage", (serial,)):
            if run := self.findings.run(serial, record, id):
                return run
            self.findings.report_run(serial, id)
            indexed = Indexed(Status(status), due, due_at, ended)
            if not self.server.readonly:  # A reader may be looking at format 1, which has no terms.
                terms = await self._read("terms_of_run", (serial,))
                indexed.tags, indexed.parents = from_terms([term for (term,) in terms])
            label = replace(self.findings.label(label, record) or Label(id, workflow), id=id, workflow=workflow)
            return salvaged(serial, label, indexed, record)
        return None
