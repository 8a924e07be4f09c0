"""Carries out bulk commands, one page of runs in each commit.

The commit that takes a page deletes it and posts a message to each of its runs, and the next page is taken when all
have answered. Nothing is kept in memory, so a restart or another node goes on from the stored messages, and each run
gets the command once. A run whose message or answer is lost counts as refused.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec import msgpack

from ..commit.participant import Handlers, Participant
from ..commit.queue import decode_message
from ..errors import Code, Rejected
from ..model.bulk import KEPT_ENDED, Bulk, BulkPage, address_of, unknown_bulk
from ..model.messages import Accepted, BeginBulk, BulkAnswer, Command, ContinueBulk, InBulk, StopBulk
from ..model.names import FIRST_RUN
from ..model.rows import Alias
from ..runs.component import RunComponent
from ..runs.finding import is_newest

MOST_UNDER_WAY = 100
LOST = "a message about this run was damaged in the store, so it may or may not have got the command"

BulkGuard = Callable[[Bulk, str], Rejected | None]  # Why the command may no longer go to the run with this id.


@dataclass(eq=False)
class BulkCommands(RunComponent, Participant):
    _all_handlers: Callable[[], Handlers]

    def __post_init__(self) -> None:
        self._suspects: set[str] = set()  # The bulk commands whose last page was in a batch that failed.
        self.guards: list[BulkGuard] = []

    def handlers(self) -> Handlers:
        return {
            BeginBulk: self._begin,
            ContinueBulk: self._continue,
            StopBulk: self._stop,
            InBulk: self._act,
            BulkAnswer: self._count,
        }

    async def _begin(self, begin: BeginBulk) -> Accepted:
        bulk, batch = msgpack.decode(begin.bulk, type=Bulk), self._commits.batch
        if known := await self._commits.row(Bulk, bulk.id):
            if known.fingerprint != bulk.fingerprint:
                raise Rejected(Code.CONFLICT, f"the bulk command {bulk.id} exists, and differs; choose another key")
            return Accepted(bulk.id, duplicate=True)
        others = await self._commits.store.rows(Bulk)
        ended = sorted((each for each in others if each.ended_at is not None), key=lambda each: each.ended_at or 0)
        if len(others) - len(ended) >= MOST_UNDER_WAY:
            raise Rejected(Code.TOO_LARGE, f"{MOST_UNDER_WAY} bulk commands are under way; wait, or stop one")
        for old in ended[: 1 - KEPT_ENDED]:
            batch.delete(old)
        for n, data in enumerate(begin.pages):
            batch.put(BulkPage(bulk.id, n, data))
        bulk.pages = len(begin.pages)
        self._go_on(bulk)
        return Accepted(bulk.id)

    async def _continue(self, message: ContinueBulk) -> None:
        commits = self._commits
        bulk = await commits.row(Bulk, message.bulk)
        if bulk is None or bulk.ended_at is not None or bulk.next_page != message.page:
            return
        if bulk.unanswered:  # Only the repair after a damaged message asks so early.
            for id in bulk.unanswered:
                commits.post(InBulk(id, bulk.id, bulk.wanted, None))
            return
        command, page = await commits.row(BulkPage, bulk.id, 0), await commits.row(BulkPage, bulk.id, bulk.next_page)
        if command is None or page is None:  # The row is damaged, which the store has reported.
            bulk.stopped = True
            self._go_on(bulk)
            return
        commits.batch.delete(page)
        bulk.next_page += 1
        # The commit loop finds a bad message among stored ones. One that is posted would take its whole page along.
        send = partial(commits.queue.send, commits.batch) if bulk.id in self._suspects else commits.post
        commits.after_failure.append(partial(self._suspects.add, bulk.id))
        commits.after_commit.append(partial(self._suspects.discard, bulk.id))
        for id in page.data.decode().split("\n"):
            if why := next(filter(None, (guard(bulk, id) for guard in self.guards)), None):
                bulk.count_refusal(id, why.code, why.message)
            else:
                bulk.unanswered += (id,)
                send(InBulk(id, bulk.id, bulk.wanted, command.data))
        self._go_on(bulk)

    async def _act(self, message: InBulk) -> None:
        answer = BulkAnswer(address_of(message.bulk), message.bulk, message.id)
        if message.command is None:
            answer.code, answer.text = Code.CONFLICT, LOST
        elif (loaded := await self._runs.find(message.id)) and message.wanted.matches(loaded.run):
            command = decode_message(message.command)
            assert isinstance(command, Command)
            # The list names this very run, and a trigger's bare id would mean its newest.
            is_shadowed = not is_newest(loaded.run) and await self._commits.row(Alias, message.id)
            command.id = message.id + FIRST_RUN if is_shadowed else message.id
            try:
                await self._all_handlers()[type(command)](command)
            except Rejected as rejected:
                answer.code, answer.text = rejected.code, rejected.message
        else:
            answer.skipped = True
        self._commits.post(answer)

    async def _count(self, answer: BulkAnswer) -> None:
        if (bulk := await self._commits.row(Bulk, answer.bulk)) is None or answer.run not in bulk.unanswered:
            return
        bulk.unanswered = tuple(id for id in bulk.unanswered if id != answer.run)
        if answer.code:
            bulk.count_refusal(answer.run, answer.code, answer.text)
        elif answer.skipped:
            bulk.skipped += 1
        else:
            bulk.done += 1
        self._go_on(bulk)

    async def _stop(self, stop: StopBulk) -> Accepted:
        """The runs that have been sent the command still get it, and are counted."""
        if (bulk := await self._commits.row(Bulk, stop.bulk)) is None:
            raise unknown_bulk(stop.bulk)
        if bulk.ended_at is not None:
            return Accepted(bulk.id, duplicate=True)
        bulk.stopped = True
        self._go_on(bulk)
        return Accepted(bulk.id)

    def _go_on(self, bulk: Bulk) -> None:
        """Save it, and end it or ask for its next page if the time has come."""
        commits = self._commits
        commits.batch.put(bulk)
        if bulk.ended_at is not None or (bulk.unanswered and not bulk.stopped):
            return
        if bulk.stopped or bulk.next_page >= bulk.pages:
            bulk.ended_at = commits.wall
            for n in (0, *range(bulk.next_page, bulk.pages)):
                commits.batch.delete(BulkPage(bulk.id, n, b""))
        else:
            address = address_of(bulk.id)
            commits.after_commit.append(commits.defer(address, ContinueBulk(address, bulk.id, bulk.next_page)))
