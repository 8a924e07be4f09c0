"""Reads the application's tables, from any thread."""

from __future__ import annotations

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import Any, TypeVar

from ...api.tables import TableReader
from ...errors import StoreError
from ...sandbox.threads import Threads
from .connections import SQL, BlockingConnection, Params, Server

T = TypeVar("T")

CONNECTIONS = 4
SLOW_READ_SECONDS = 1.0
LOOK_IN_SECONDS = 0.25


class QueryingTableReader(ABC):
    @abstractmethod
    def _read(self, query: bytes, params: Params) -> list[Any]: ...

    def get(self, table: str, id: str) -> bytes | None:
        found = self._read(SQL["get_record"], (table, id))
        return found[0][0] if found else None

    def scan(self, table: str, prefix: str, after: str | None, limit: int | None) -> list[tuple[str, bytes]]:
        return self._read(SQL["scan_records"], {"table": table, "prefix": prefix, "after": after or "", "limit": limit})

    def names(self) -> list[str]:
        return [name for (name,) in self._read(SQL["table_names"], ())]


class SharedReader(QueryingTableReader):
    def __init__(self, server: Server) -> None:
        self._free = [BlockingConnection(server, "tables") for _ in range(CONNECTIONS)]
        self._turns = threading.Semaphore(CONNECTIONS)
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for connection in list(self._free):
            connection.close()

    def _read(self, query: bytes, params: Params) -> list[Any]:
        with self._turns:
            if self._closed:
                raise StoreError("the engine has stopped")
            connection = self._free.pop()
            try:
                return connection.read(query, params)
            finally:
                self._free.append(connection)


class Isolator:
    """Runs the work that has the tables to itself. That is on a thread, because its reads block."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection = BlockingConnection(server, "atomics")
        self._threads = Threads()

    async def run(self, work: Callable[[TableReader], T], give_up: Callable[[], T | None]) -> T:
        """If a read by `work` fails, that is an outage, even if `work` has caught the error."""
        reads, outcome = _Reads(self._connection), Future[T]()

        def perform() -> None:
            try:
                outcome.set_result(work(reads))
            except BaseException as error:
                outcome.set_exception(error)

        returned = self._threads.run(perform)
        while not (await asyncio.wait([returned], timeout=LOOK_IN_SECONDS))[0]:
            # Nothing wakes a thread from a system call, and every node's atomic steps wait behind this one.
            if not reads.under_way and (substitute := give_up()) is not None:
                self._connection = BlockingConnection(self._server, "atomics")
                returned.add_done_callback(lambda _: reads.connection.close())
                reads.raise_failure()
                return substitute
        reads.raise_failure()
        return outcome.result()

    def close(self) -> None:
        self._connection.close()
        self._threads.close()


class _Reads(QueryingTableReader):
    def __init__(self, connection: BlockingConnection) -> None:
        self.connection = connection
        self.under_way = False
        self._failure: StoreError | None = None

    def _read(self, query: bytes, params: Params) -> list[Any]:
        began = monotonic()
        try:
            self.under_way = True
            return self.connection.read(query, params)
        except StoreError as failure:
            self._failure = failure
            raise
        except BaseException:
            # The watchdog has fired. A scan may be slow by its own fault, but a look-up by key is not.
            if query is SQL["get_record"] and monotonic() - began > SLOW_READ_SECONDS:
                self._failure = StoreError("PostgreSQL was too slow to read a record")
            raise
        finally:
            self.under_way = False

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure
