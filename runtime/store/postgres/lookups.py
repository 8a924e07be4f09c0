"""Answers all who ask in one turn of the event loop with one query, as after a commit many do."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Lookups(Generic[K, V]):
    def __init__(self, find_all: Callable[[Collection[K]], Awaitable[dict[K, V]]]) -> None:
        self._find_all = find_all
        self._keys: set[K] = set()
        self._next: asyncio.Task[dict[K, V]] | None = None

    async def find(self, key: K) -> V | None:
        """Nobody joins a query that has begun, so the answer is no older than the question."""
        self._keys.add(key)
        self._next = self._next or asyncio.create_task(self._query(), name="mqttflow-lookup")
        return (await asyncio.shield(self._next)).get(key)

    async def _query(self) -> dict[K, V]:
        await asyncio.sleep(0)  # The host's loop may start tasks eagerly.
        keys, self._keys, self._next = self._keys, set(), None
        return await self._find_all(keys)
