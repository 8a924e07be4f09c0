"""Queries. They write nothing, and their replies are released only after the open batch is committed.

A run that is in memory answers at once. For any other, the node that was asked replays the stored history into a
replica, beside the commit loop, so that a long history holds up no command.
"""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass

from ..commit.participant import Handlers, Participant
from ..errors import Code, Rejected
from ..execution.execution import Execution
from ..execution.queries import answer_query
from ..execution.runner import Blocked
from ..model.messages import Accepted, Query
from ..model.names import check_sent
from ..model.records import Run
from ..model.requests import ReplyBody
from ..runs.commands import Commands, has_not_begun
from ..runs.component import RunComponent
from ..runs.finding import unknown_run
from ..store.damage import missing_from

KEPT_REPLICAS = 32
REPLAYS_AT_ONCE = 4
CATCH_UP_SECONDS = 30
POLL_SECONDS = 0.01
READ_ATTEMPTS = 10


@dataclass(eq=False)
class Queries(RunComponent, Participant):
    _commands: Commands

    def __post_init__(self) -> None:
        self._replicas: OrderedDict[str, Execution] = OrderedDict()
        self._room = asyncio.Semaphore(REPLAYS_AT_ONCE)

    def handlers(self) -> Handlers:
        return {Query: self._commands.answering(self._query)}

    def close(self) -> None:
        for id in list(self._replicas):
            self._forget(id)

    async def _query(self, query: Query) -> Accepted:
        """Without a reply in the result, the sender calls `from_store`."""
        check_sent(query.name, "the query's name")
        if query.key is not None:
            check_sent(query.key, "the query's key")
        loaded = await self._commands.find(query.id)
        value = self._read(loaded.run, query)
        if has_not_begun(loaded.run):
            raise Rejected(Code.CONFLICT, f"run {loaded.run.id} is in its queue and has no state yet; ask again later")
        if loaded.execution is None:
            return Accepted(loaded.run.id)
        body, is_intact = answer_query(loaded.execution.state, query.name, value)
        if not is_intact:
            self._runs.unload(loaded)
            if loaded.change:  # The batch still needs the run's code, to settle its status and timers.
                await self._driver.wake(loaded)
        return Accepted(loaded.run.id, reply=body)

    async def from_store(self, id: str, query: Query) -> ReplyBody:
        """From outside a batch. `id` is the run's own."""
        await self._until_caught_up(id)
        async with self._room:
            state = (await self._replica(id)).state
            body, is_intact = answer_query(state, query.name, self._read(state.run, query))
            if not is_intact:
                self._forget(id)
            return body

    def _read(self, run: Run, query: Query) -> bytes:
        return self._runner.definitions[run.workflow].query(query.name).value.read(query.payload, self._runner.limits)

    async def _find(self, id: str) -> Run:
        if run := await self._commits.store.find_run(id):
            return run
        raise unknown_run(id)

    async def _until_caught_up(self, id: str) -> None:
        """While the engine replays a long history, the run's code has yet to get the signals that were acknowledged."""
        run = first = await self._find(id)
        with suppress(TimeoutError):
            async with asyncio.timeout(CATCH_UP_SECONDS):
                while run.can_execute and run.activated < (first.entries if run.nonce == first.nonce else 1):
                    await asyncio.sleep(POLL_SECONDS)
                    run = await self._find(id)
                return
        raise Rejected(Code.CONFLICT, f"run {id} is still catching up with its history; ask again later")

    async def _replica(self, id: str) -> Execution:
        for _ in range(READ_ATTEMPTS):
            run = await self._find(id)
            if (kept := self._replicas.get(id)) and _position(kept.state.run) == _position(run):
                self._replicas.move_to_end(id)
                return kept
            history = await self._commits.store.history(run.serial)
            now = await self._find(id)
            if (now.nonce, now.attempt) != (run.nonce, run.attempt):  # It was continued as new, or resumed, meanwhile.
                continue
            if run.ended is not None and not run.activated:
                raise Rejected(Code.CONFLICT, f"run {id} ended before it began, so it has no state")
            if damage := missing_from(history, run):
                raise Rejected(Code.CONFLICT, f"run {id} cannot be read, because {damage} is damaged")
            try:
                replica = self._runner.create(run)
                replica.state.is_replica = True
                await self._runner.replay_with_pauses(replica, history, lambda: asyncio.sleep(0))
            except Blocked as blocked:
                why = f"today's code cannot replay run {id}, so it cannot be read: {blocked.failure.message}"
                raise Rejected(Code.CONFLICT, why) from None
            if replica.state.workflow is None:
                self._runner.discard(replica)
                raise Rejected(Code.CONFLICT, f"run {id} has yet to begin, so it has no state yet; ask again later")
            self._forget(id)
            self._replicas[id] = replica
            if len(self._replicas) > KEPT_REPLICAS:
                self._forget(next(iter(self._replicas)))
            return replica
        raise Rejected(Code.CONFLICT, f"run {id} keeps continuing as new; ask again")

    def _forget(self, id: str) -> None:
        if replica := self._replicas.pop(id, None):
            self._runner.discard(replica)


def _position(run: Run) -> tuple[bytes, int, int]:
    return run.nonce, run.attempt, run.activated
