"""Hands a batch's messages to their handlers, and then the messages that those post, in order.

Runs are activated in groups. Starts and outcomes are first all recorded, and then all given to their code, because
short loops fit the processor's caches. Any other message waits for the group, so order is kept.
"""

from __future__ import annotations

from collections.abc import Collection
from time import perf_counter
from typing import Any, Protocol

from ..errors import Rejected
from ..model.messages import Admit, Answer, EngineMessage, Finish, Job, Start, TaskEnded
from ..model.rows import StoredMessage
from .commits import Commits, Item
from .participant import Handlers
from .replies import Done

CASCADE_MESSAGES = 1024  # How many messages one message may cause in its own commit. The rest are stored.
BATCH_CASCADE_MESSAGES = 32_768  # Once a batch's messages have set off this many, the others wait for the next.
GROUP_RUNS = GROUP_FURTHER_ENTRIES = 64


class Activator(Protocol):
    further_entries: int  # How many entries have been recorded behind the first of each pending run.

    @property
    def pending(self) -> Collection[str]:
        """The ids of the runs whose code has yet to get their newest entry. It is always the same object."""

    async def activate_pending(self) -> None: ...


class Forwarder(Protocol):
    """In a cluster, sends a command to the node that holds its run."""

    def forward(self, message: EngineMessage | Job) -> object:
        """A placeholder for the result until the other node answers, or None if this node is to handle the message."""

    def answer(self, done: Done, result: Any) -> None: ...


class Dispatcher:
    def __init__(self, commits: Commits, handlers: Handlers, activator: Activator, forwarder: Forwarder | None) -> None:
        self._commits = commits
        self._handlers: Handlers = {**handlers, Job: lambda job: job.work()}
        self._activator = activator
        self._pending = activator.pending
        self._forward = forwarder.forward if forwarder else None
        self._cascaded = 0

    async def handle_stored(self, stored: list[StoredMessage], items: list[Item]) -> None:
        commits = self._commits
        for row, (message, _, _) in zip(stored, items, strict=True):
            commits.batch.delete(row)
            result = await self.handle(message)
            if row.reply:
                commits.queue.send(commits.batch, Answer.of(row.reply, result))
        await self._cascade(CASCADE_MESSAGES + 2 * len(stored))  # Only now, so that no new message overtakes these.

    async def handle_submitted(self, items: list[Item]) -> list[Any]:
        """Returns the result of each item that it took. All that one message causes is handled before the next."""
        commits, handlers, forward, pending = self._commits, self._handlers, self._forward, self._pending
        results: list[Any] = []
        self._cascaded, commits.is_full = 0, False
        for message, _, records in items:
            if commits.is_full:
                break
            if commits.posted or commits.next:
                await self._cascade(self._room_of_group())
                if results and self._cascaded > BATCH_CASCADE_MESSAGES:
                    break
            elif pending and not self._may_join_group(message):
                room = self._room_of_group()
                await self._activator.activate_pending()  # Most activations post nothing, and need no cascade.
                if commits.posted or commits.next or pending:
                    await self._activate_and_follow_up()
                    await self._cascade(room)
            for record in records:
                commits.batch.put_or_delete(record)
            try:
                results.append((forward and forward(message)) or await handlers[type(message)](message))
            except Rejected as rejected:
                results.append(rejected.with_traceback(None))
            if perf_counter() > commits.yield_at:
                await commits.yield_now()
        await self._cascade(self._room_of_group())
        return results

    async def handle(self, message: EngineMessage | Job, *, at_once: bool = False) -> Any:
        """Unless `at_once`, the group is activated first if the message cannot join it."""
        commits = self._commits
        if not at_once and (commits.next or (self._pending and not self._may_join_group(message))):
            await self._activate_and_follow_up()
        if perf_counter() > commits.yield_at:
            await commits.yield_now()
        try:
            return await self._handlers[type(message)](message)
        except Rejected as rejected:  # The handler has already told any run that awaits the outcome.
            return rejected.with_traceback(None)

    def _may_join_group(self, message: EngineMessage | Job) -> bool:
        id: str | None
        if type(message) is Finish or type(message) is Start or type(message) is Admit or type(message) is TaskEnded:
            id = message.id
        elif type(message) is not Job or (id := message.finishes_step_of) is None:
            return False
        if id not in self._pending:
            return len(self._pending) < GROUP_RUNS
        # A run's further outcomes may follow, unless a failure or a cost makes it matter what its code does first.
        is_plain = type(message) is Finish and not (message.error or message.cost)
        return is_plain and self._activator.further_entries < GROUP_FURTHER_ENTRIES

    def _room_of_group(self) -> int:
        """Each entry may lead to as many messages as it could alone."""
        return CASCADE_MESSAGES * (len(self._pending) + self._activator.further_entries or 1)

    async def _cascade(self, room: int) -> None:
        """Activate the pending runs, and handle what is posted. Past `room` messages, the rest are stored."""
        commits, posted, queue = self._commits, self._commits.posted, self._commits.queue
        while posted or self._pending or commits.next:
            if not posted:
                await self._activate_and_follow_up()
            elif ((room > 0 and not queue.backlog) or queue.may_overtake(posted[0])) and queue.is_here(posted[0]):
                room -= 1
                self._cascaded += 1
                await self.handle(posted.popleft())
            else:
                queue.send(commits.batch, posted.popleft())

    async def _activate_and_follow_up(self) -> None:
        while self._pending or self._commits.next:
            if self._pending:
                await self._activator.activate_pending()
            else:
                await self.handle(self._commits.next.popleft(), at_once=True)
