"""Finds the inboxes whose `where` turns a device's message down, before the message is sent to their runs.

Sending it to a run on another node takes a write, so the leader asks that node first. A crowd of runs on this node is
asked too, one run at a time about all the batch's messages, because that fits the processor's caches.

Screening only saves work. An inbox that cannot be asked, or whose run has had other input since, is sent the message.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from ...commit.commits import Commits, Item
from ...commit.participant import Participant
from ...model.messages import Job, ToRun
from ...model.records import MessageProperties, Subscription
from ...runs.component import RunComponent
from ...runs.predicates import Predicates
from .listeners import Listeners, SubscriptionId
from .triggering import DeviceMessage

CROWD = 64  # Fewer inboxes on this node are not screened.
MOST_CALLS = 50_000  # A batch ends with the message that takes it past so many calls of `where`,
MOST_BYTES = 2**18  # or past so many bytes of screened payloads.


class Question(NamedTuple):
    messages: list[tuple[str, bytes, bool, MessageProperties | None]]
    inboxes: list[tuple[str, bytes, int, list[int]]]  # A run's id, its subscription, and the messages that match that.


# For each inbox: it turns down all its messages that come before this one.
Verdicts = list[tuple[bytes, int, int]]
AskOthers = Callable[[Question], Awaitable[Verdicts]]


@dataclass(slots=True, eq=False)
class Routing:
    """The work of a job that routes a device's message."""

    message: DeviceMessage
    route: Callable[[Routing], Awaitable[None]]

    def __call__(self) -> Awaitable[None]:
        return self.route(self)


@dataclass(eq=False)
class Screener(RunComponent):
    """Answers for the runs that this node has in memory."""

    _predicates: Predicates

    async def answer(self, question: Question) -> Verdicts:
        commits, verdicts = self._commits, []
        for id, nonce, invocation, numbers in question.inboxes:
            loaded, first = self._runs.in_memory(id), 0
            execution = loaded.execution if loaded and not (loaded.change or commits.queue.backlog) else None
            listener = execution and execution.inboxes.open.get(invocation)
            if loaded and execution and listener and listener.subscription.nonce == nonce:
                wants = self._predicates.wants
                wanted = (n for n in numbers if wants(loaded, execution, listener, commits.wall, *question.messages[n]))
                first = next(wanted, len(question.messages))
            verdicts.append((nonce, invocation, first))
            if perf_counter() > commits.yield_at:
                await commits.yield_now()
        return verdicts


class Screening(Participant):
    def __init__(self, commits: Commits, listeners: Listeners, screener: Screener, ask_others: AskOthers) -> None:
        self._commits = commits
        self._listeners = listeners
        self._screener = screener
        self._ask_others = ask_others
        self._items: Sequence[Item] = ()
        self._numbers: dict[Routing, int] = {}  # The open batch's screened messages.
        self._first_wanted: dict[SubscriptionId, int] = {}
        self._moved: set[str] = set()  # The runs that have had other input in the open batch.
        self._seen_changes = self._seen_stored = 0
        self._last: Routing | None = None  # The message with which the batch must end.

    async def batch_opened(self, items: list[Item]) -> None:
        self._items = items

    def batch_closed(self, committed: bool) -> None:
        self._items = ()
        if self._numbers:
            self._numbers, self._first_wanted, self._moved, self._last = {}, {}, set(), None
            self._seen_changes = self._seen_stored = 0

    async def may_want(self, routing: Routing, subscriptions: list[Subscription]) -> list[Subscription]:
        if not self._numbers and self._worth_asking(subscriptions):
            await self._screen_from(routing)
        if (n := self._numbers.get(routing)) is None:
            return subscriptions
        self._commits.is_full |= routing is self._last
        moved, first = self._note_moved(), self._first_wanted.get
        return [each for each in subscriptions if n >= first((each.nonce, each.invocation), 0) or each.run in moved]

    def _worth_asking(self, subscriptions: list[Subscription]) -> bool:
        holds = self._commits.store.shards.holds
        return any(each.has_where and (len(subscriptions) >= CROWD or not holds(each.run)) for each in subscriptions)

    async def _screen_from(self, first: Routing) -> None:
        routings = [job.work for job, _, _ in self._items if type(job) is Job and type(job.work) is Routing]
        here, there = Question([], []), Question([], [])
        numbers: dict[SubscriptionId, list[int]] = {}
        store, tree, calls, size = self._commits.store, self._listeners.tree, 0, 0
        for n, routing in enumerate(routings[routings.index(first) :]):
            topic, payload, properties, _, retained, *_ = routing.message
            subscriptions, _ = self._listeners.find(tree.match(topic), topic, payload)
            if not self._worth_asking(subscriptions):
                subscriptions, payload, properties = [], b"", None
            self._numbers[routing] = n
            for question in (here, there):
                question.messages.append((topic, payload, retained, properties))
            for each in subscriptions:
                if known := numbers.get((each.nonce, each.invocation)):
                    known.append(n)
                elif each.has_where:
                    numbers[each.nonce, each.invocation] = known = [n]
                    question = here if store.shards.holds(each.run) else there
                    question.inboxes.append((each.run, each.nonce, each.invocation, known))
            calls, size = calls + len(subscriptions), size + len(payload)
            if calls > MOST_CALLS or size > MOST_BYTES:
                self._last = routing
                break
        verdicts = await self._screener.answer(here)
        # While this batch has the tables, another node may be waiting for them, and could not answer.
        if there.inboxes and not store.isolated:
            verdicts += await self._ask_others(there)
        self._first_wanted = {(nonce, invocation): n for nonce, invocation, n in verdicts}

    def _note_moved(self) -> set[str]:
        batch, read = self._commits.batch, self._commits.queue.read
        self._moved.update(change.run.id for change in batch.changes[self._seen_changes :])
        sent = map(read, batch.stored_messages[self._seen_stored :])
        self._moved.update(message.id for message in sent if isinstance(message, ToRun))
        self._seen_changes, self._seen_stored = len(batch.changes), len(batch.stored_messages)
        return self._moved
