"""Sends bytes to the other nodes that are connected now, as notifications, which no table holds."""

from __future__ import annotations

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum

from .connections import SQL, ConnectionPool, DatabaseConnection, Server

PIECE_CHARACTERS = 7900  # A notification must be under 8,000 bytes.
RECONNECT_SECONDS = 1.0


class Subject(IntEnum):
    CHUNKS = 1
    QUESTION = 2
    ANSWER = 3


class Broadcasts:
    """A message's pieces are sent in one transaction, so they arrive together and in order."""

    def __init__(self, server: Server, node: int) -> None:
        self._listener = DatabaseConnection(server, "broadcast listener")
        self._node = str(node)
        self._pool = ConnectionPool(server, "broadcast", 1)
        self._pieces: list[str] = []
        self.has_listened = asyncio.Event()
        self.receivers: dict[int, Callable[[bytes], None]] = {}

    async def send(self, subject: Subject, data: bytes) -> None:
        text = b64encode(bytes([subject]) + data).decode()
        starts = range(0, len(text), PIECE_CHARACTERS)
        # Each says how many follow, which also keeps PostgreSQL from merging equal ones.
        pieces = [
            f"{self._node} {len(starts) - n} {text[at : at + PIECE_CHARACTERS]}" for n, at in enumerate(starts, 1)
        ]
        await self._pool.read(SQL["broadcast"], (pieces,))

    async def receive(self) -> None:
        """Give each message to the receiver of its subject, until this is cancelled."""
        try:
            await self._listener.listen(SQL["listen_to_broadcasts"], RECONNECT_SECONDS, self._began, self._take)
        finally:
            await self._pool.close()

    def _began(self) -> None:
        self._pieces = []
        self.has_listened.set()

    def _take(self, payload: str) -> None:
        with suppress(ValueError, LookupError):  # These mean that no node has sent it.
            node, following, piece = payload.split(" ")
            if node != self._node:
                self._pieces.append(piece)
                if following == "0":
                    pieces, self._pieces = self._pieces, []
                    data = b64decode("".join(pieces))
                    self.receivers[data[0]](data[1:])
