"""Connections that are opened when needed and dropped at the first error. Every failure is a `StoreError`."""

from __future__ import annotations

import asyncio
import re
import secrets
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow

from ...errors import SetupError, StoreError, printable

Params = Sequence[Any] | Mapping[str, Any] | None

# These errors would recur however often the statement was tried, so they must not pass for an outage.
LASTING = (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded)

# A connection to a machine that has vanished would otherwise hang for a quarter of an hour.
DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 3,
    "keepalives_interval": 1,
    "keepalives_count": 5,
    "tcp_user_timeout": 8000,
    "target_session_attrs": "read-write",
}

_sections = re.split(r"^-- name: (\w+)\n", files(__package__).joinpath("queries.sql").read_text(), flags=re.M)
SQL = {name: text.strip().encode() for name, text in zip(_sections[1::2], _sections[2::2], strict=True)}


class Server:
    """Where to connect. Only `place` may be shown, since the URL may hold a password."""

    def __init__(self, url: str, *, readonly: bool = False) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            given = {}
        host, port, database = (str(given.get(part, "")) for part in ("host", "port", "dbname"))
        # A raw "@" or "/" in a password moves its tail into these parts, which errors quote.
        if not given or "@" in host + database or not re.fullmatch(r"[\d,]*", port):
            raise SetupError(
                "the store's URL cannot be read; write postgresql://user:password@host:port/database, "
                "with any of @ / : % ? in the password percent-encoded"
            )
        defaults = DEFAULTS | ({"target_session_attrs": "any"} if readonly else {})
        self.readonly = readonly
        self._options: dict[str, Any] = defaults | given | {"client_encoding": "UTF8", "autocommit": True}
        self.place = printable(f"PostgreSQL at {host or 'the default host'}{port and ':'}{port}")
        self.name = f"mqttflow {secrets.token_hex(4)} {re.sub(r'[^ -~]', '?', socket.gethostname())[:30]}"

    def options(self, role: str) -> dict[str, Any]:
        return self._options | {"application_name": f"{self.name} {role}"}

    def failure(self, error: psycopg.Error) -> StoreError:
        """A `StoreError` with the first line of the message only, since later lines may quote a row."""
        return StoreError(f"{self.place}: {printable(str(error).strip().partition(chr(10))[0])}")


class DatabaseConnection:
    """One connection, for one task at a time.

    One that is `sole` ends the one before it, which the server may still believe alive: that would keep its
    locks, and could yet execute a statement that was given up on.
    """

    def __init__(self, server: Server, role: str, *, sole: bool = False) -> None:
        self._sole = sole
        self.server = server
        self.role = role
        self.connection: psycopg.AsyncConnection[TupleRow] | None = None

    async def open(self) -> psycopg.AsyncConnection[TupleRow]:
        if self.connection is None:
            try:
                self.connection = await psycopg.AsyncConnection.connect(**self.server.options(self.role))
            except psycopg.Error as error:
                raise self.server.failure(error) from None
            await self.run(SQL["set_up_session"])
            if self._sole:
                await self.run(SQL["disconnect"], (f"{self.server.name} {self.role}",))
        return self.connection

    async def run(self, query: bytes, params: Params = None) -> list[TupleRow]:
        """Without `params`, the query may hold several statements, and returns the rows of the first."""
        connection = self.connection or await self.open()
        try:
            cursor = await connection.execute(query, params, binary=params is not None)
            return await cursor.fetchall() if cursor.pgresult and cursor.pgresult.ntuples else []
        except BaseException as error:
            await self.close()
            if isinstance(error, psycopg.Error) and not isinstance(error, LASTING):
                raise self.server.failure(error) from None
            raise

    async def read(self, query: bytes, params: Params = ()) -> list[TupleRow]:
        """Run a query that is safe to repeat: a connection that a restart has broken fails only when it is used."""
        if self.connection:
            with suppress(StoreError):
                return await self.run(query, params)
        return await self.run(query, params)

    async def listen(
        self, query: bytes, pause_seconds: float, on_listening: Callable[[], None], on_payload: Callable[[str], None]
    ) -> None:
        """Pass on notifications until this is cancelled. Some may have been missed before each `on_listening`."""
        while True:
            try:
                with suppress(StoreError, psycopg.Error):
                    await self.run(query)
                    on_listening()
                    async for notification in (await self.open()).notifies():
                        on_payload(notification.payload)
            finally:
                await self.close()
            await asyncio.sleep(pause_seconds)

    async def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            await connection.close()


class ConnectionPool:
    """A pool of a few connections for any number of tasks."""

    def __init__(self, server: Server, role: str, count: int, *, sole: bool = False) -> None:
        self._all = [DatabaseConnection(server, role, sole=sole) for _ in range(count)]
        self._free = list(self._all)
        self._turns = asyncio.Semaphore(count)
        self._closed = False

    async def read(self, query: bytes, params: Params = ()) -> list[TupleRow]:
        async with self._turns:
            if self._closed:
                raise StoreError("the engine has stopped")
            connection = self._free.pop()
            try:
                return await connection.read(query, params)
            finally:
                self._free.append(connection)

    async def close(self) -> None:
        self._closed = True
        for connection in self._all:
            await connection.close()


class BlockingConnection:
    """A `DatabaseConnection` for a thread."""

    def __init__(self, server: Server, role: str) -> None:
        self._server = server
        self._role = role
        self._connection: psycopg.Connection[TupleRow] | None = None

    def read(self, query: bytes, params: Params = ()) -> list[TupleRow]:
        if self._connection:
            with suppress(StoreError):
                return self._run(query, params)
        return self._run(query, params)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _run(self, query: bytes, params: Params) -> list[TupleRow]:
        try:
            if self._connection is None:
                self._connection = psycopg.Connection.connect(**self._server.options(self._role))
                self._connection.execute(SQL["set_up_session"])
            return self._connection.execute(query, params, binary=True).fetchall()
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error) and not isinstance(error, LASTING):
                raise self._server.failure(error) from None
            raise


def array(numbers: Iterable[int]) -> str:
    """An array literal, because psycopg would adapt a list item by item."""
    return f"{{{','.join(map(str, numbers))}}}"
