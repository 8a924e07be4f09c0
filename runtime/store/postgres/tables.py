"""Reads the application's tables, from any thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

from ...errors import StoreError
from ..base import TableReader
from .connections import SQL, BlockingLine, Params, Server

T = TypeVar("T")

CONNECTIONS = 4
SLOW_READ_SECONDS = 1.0


class Reader:
    def __init__(self, read: Callable[[bytes, Params], list[Any]]) -> None:
        self._read = read

    def get(self, table: str, id: str) -> bytes | None:
        found = self._read(SQL["get_record"], (table, id))
        return found[0][0] if found else None

    def scan(self, table: str, prefix: str, after: str | None, limit: int | None) -> list[tuple[str, bytes]]:
        return self._read(SQL["scan_records"], {"table": table, "prefix": prefix, "after": after or "", "limit": limit})

    def names(self) -> list[str]:
        return [name for (name,) in self._read(SQL["table_names"], ())]


class SharedReader(Reader):
    def __init__(self, server: Server) -> None:
        super().__init__(self._read_in_turn)
        self._free = [BlockingLine(server, "tables") for _ in range(CONNECTIONS)]
        self._turns = threading.Semaphore(CONNECTIONS)
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for line in list(self._free):
            line.close()

    def _read_in_turn(self, query: bytes, params: Params) -> list[Any]:
        with self._turns:
            if self._closed:
                raise StoreError("the engine has stopped")
            line = self._free.pop()
            try:
                return line.read(query, params)
            finally:
                self._free.append(line)


def isolated(line: BlockingLine, work: Callable[[TableReader], T]) -> T:
    """Call `work`. If the database lets it down, that is an outage, whatever `work` has made of it."""
    failures: list[StoreError] = []

    def read(query: bytes, params: Params) -> list[Any]:
        began = monotonic()
        try:
            return line.read(query, params)
        except StoreError as failure:
            failures.append(failure)
            raise
        except BaseException:
            # The watchdog has struck. A scan may be slow by its own fault, but a look-up by key is not.
            if query is SQL["get_record"] and monotonic() - began > SLOW_READ_SECONDS:
                failures.append(StoreError("PostgreSQL was too slow to read a record"))
            raise

    result = work(Reader(read))
    if failures:
        raise failures[0]
    return result
