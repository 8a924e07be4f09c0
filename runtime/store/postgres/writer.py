"""A node's one writing connection. It never leaves the outcome of a commit in doubt."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

from ...errors import StoreError
from .connections import SQL, Line, Server

LOOK_UP_EVERY_SECONDS = 0.2


class Writer:
    def __init__(self, server: Server, node: int) -> None:
        self.patient = True  # False once the node is stopping, when no outcome will be acted on.
        self._line = Line(server, "writer")
        self._node = node
        self._number = 0
        self._locked = False

    async def lock_tables(self) -> None:
        """Until the commit. If the connection is lost, so is the lock, and the commit with it."""
        await self._connect()
        await self._line.run(SQL["lock_tables"])
        self._locked = True

    async def unlock_tables(self) -> None:
        locked, self._locked = self._locked, False
        if locked:
            await self._line.run(b"ROLLBACK")

    async def commit(self, arguments: dict[str, Any]) -> None:
        await self._connect()
        locked, self._locked = self._locked, False
        self._number += 1
        token = {"me": self._node, "number": self._number}
        try:
            await self._line.run(SQL["commit"], arguments | token)
            if locked:
                await self._line.run(b"COMMIT")
        except StoreError:
            if not await self._happened(token):
                raise

    async def close(self) -> None:
        await self._line.close()

    async def _happened(self, token: dict[str, int]) -> bool:
        while True:
            with suppress(StoreError):
                await self._connect()
                return await self._line.run(SQL["look_up_commit"], token) == [(True,)]
            if not self.patient:
                return False
            await asyncio.sleep(LOOK_UP_EVERY_SECONDS)

    async def _connect(self) -> None:
        line = self._line
        if line.connection is None:
            # The server may not have noticed that the last connection is dead, and would keep its locks.
            await line.run(SQL["disconnect"], (f"{line.server.name} {line.role}",))
