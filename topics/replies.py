"""Gets the reply to an update, a query or a `run` for a caller who awaits it in this process."""

from __future__ import annotations

import asyncio

from ..runtime import Batch, Participant, Runtime
from ..runtime.errors import StoreError
from ..runtime.model.messages import Accepted, Invoke, Query, Update
from ..runtime.model.requests import RUN, ReplyBody, update_subject

RepliedCommand = Update | Query | Invoke


class Replies(Participant):
    """The waiting callers. One that leaves removes its waiter, so nothing is kept for it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._waiters: dict[tuple[str, str], set[asyncio.Future[ReplyBody | None]]] = {}
        self._closed = False
        runtime.join(self)

    async def request(self, command: RepliedCommand, accepted: asyncio.Future[Accepted] | None = None) -> ReplyBody:
        """Raises `Rejected` if the command is refused. Otherwise `accepted` gets its result before the reply comes."""
        if isinstance(command, Query):
            taken = await self._ask(command, accepted)
            return taken.reply or await self._runtime.query_from_store(taken.id, command)
        if isinstance(command, Update) and command.key is None:
            command.token = self._runtime.new_id()
        subject = update_subject(command.name, command.key, command.token or "") if isinstance(command, Update) else RUN
        address = (command.id, subject)
        while not self._closed:
            waiter: asyncio.Future[ReplyBody | None] = asyncio.get_running_loop().create_future()
            self._waiters.setdefault(address, set()).add(waiter)
            try:
                if body := (await self._ask(command, accepted)).reply or await waiter:
                    return body
            finally:
                self._waiters[address].remove(waiter)
                if not self._waiters[address]:
                    del self._waiters[address]
        raise StoreError("the engine stopped before the reply; the command may still act, so repeat it with its key")

    async def _ask(self, command: RepliedCommand, accepted: asyncio.Future[Accepted] | None) -> Accepted:
        taken: Accepted = await self._runtime.ask(command)
        if accepted and not accepted.done():
            accepted.set_result(taken)
        return taken

    def batch_committed(self, batch: Batch) -> None:
        for change in batch.changes if self._waiters else ():
            for replied in change.replies:
                for waiter in self._waiters.get((replied.request.id, replied.request.subject), ()):
                    if not waiter.done():
                        waiter.set_result(replied.body)

    committed_elsewhere = batch_committed

    def changes_missed(self) -> None:
        """Each caller repeats its command, which acts once, and gets the stored reply if there is one."""
        for waiters in self._waiters.values():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    def close(self) -> None:
        self._closed = True
        self.changes_missed()
