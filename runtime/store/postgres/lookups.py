"""Answers all who ask for a run in one turn of the event loop with one query, as after a commit many do."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection

from ..records import Run

Found = dict[str, Run]


class Lookups:
    def __init__(self, find_runs: Callable[[Collection[str]], Awaitable[Found]]) -> None:
        self._find_runs = find_runs
        self._ids: set[str] = set()
        self._next: asyncio.Task[Found] | None = None

    async def find(self, id: str) -> Run | None:
        """Nobody joins a query that has begun, so the answer is no older than the question."""
        self._ids.add(id)
        self._next = self._next or asyncio.create_task(self._query(), name="mqttflow-lookup")
        return (await asyncio.shield(self._next)).get(id)

    async def _query(self) -> Found:
        await asyncio.sleep(0)  # The host's loop may start tasks eagerly.
        ids, self._ids, self._next = self._ids, set(), None
        return await self._find_runs(ids)
