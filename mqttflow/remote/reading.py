"""Reads a run from its retained and live events."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress

import msgspec

from ..interface import Unavailable
from ..packets.client import Incoming
from ..runtime.errors import Code, Rejected
from ..runtime.model.chunks import OVERHEAD_BYTES
from ..runtime.model.records import Status
from ..topics.events import AcceptedEvent, Event, ResultEvent, StateEvent, StepEvent, StreamEvent, TurnEvent
from .asking import Asker
from .link import ClientLink, SubscriptionRefused, Watch

ENDED = (Status.COMPLETED, Status.FAILED, Status.CANCELLED)
RETAINED_PATIENCE_SECONDS = 0.1
CHECK_SECONDS = 30.0
REMEMBERED_STARTS = 10_000
BACKLOG_EVENTS = 1024
BACKLOG_CHUNK_BYTES = 4 * 2**20  # A reader that is further behind misses chunks.

_DECODERS = {
    kind.CHANNEL.name.lower(): msgspec.json.Decoder(kind) for kind in (StateEvent, ResultEvent, StepEvent, TurnEvent)
}
_decode_chunk = msgspec.json.Decoder(StreamEvent).decode


class _Newest(Watch):
    def payload(self) -> bytes | None:
        return self.messages[-1].payload if self.messages else None


class _Backlog(Watch):
    """For a reader that falls behind, it keeps only the newest event on each topic, as the broker does."""

    _room = BACKLOG_EVENTS

    def receive(self, message: Incoming) -> None:
        super().receive(message)
        if len(self.messages) > self._room:
            self.messages = list({each.topic: each for each in self.messages}.values())
            self._room = BACKLOG_EVENTS + 2 * len(self.messages)


class _Chunks(Watch):
    """What steps emit. Nobody waits on this watch, so a login that may not read the stream still gets the events."""

    def __init__(self, link: ClientLink, id: str) -> None:
        super().__init__(link, f"{link.stem}{id}/stream", retained=False)
        self.events = _Backlog(link, f"{link.stem}{id}/events/#")
        self.waiting: deque[tuple[Incoming | None, bytes]] = deque()  # Each with the event that came before it.
        self._bytes = 0

    def receive(self, message: Incoming) -> None:
        if self._bytes < BACKLOG_CHUNK_BYTES and not message.retain:
            self._bytes += len(message.payload) + OVERHEAD_BYTES
            self.waiting.append((self.events.messages[-1] if self.events.messages else None, message.payload))
            self.events.wake()

    def take(self) -> deque[tuple[Incoming | None, bytes]]:
        waiting, self.waiting, self._bytes = self.waiting, deque(), 0
        return waiting


class RunReader:
    def __init__(self, asker: Asker) -> None:
        self._link = asker.link
        self._asker = asker
        self._started: OrderedDict[str, None] = OrderedDict()
        self._may_ask: bool | None = None

    def started(self, id: str) -> None:
        """Record that this run exists, so that a wait for its result need not ask."""
        self._started[id] = None
        if len(self._started) > REMEMBERED_STARTS:
            self._started.popitem(last=False)

    async def resolve(self, id: str) -> str:
        """The id under which the events of the run appear that `id` means. `state` and `result` take that one.

        A broker can be slow to refuse, so a login that was refused its first question asks no more.
        """
        if id in self._started or self._may_ask is False:
            return id
        found = await self._look_up(id)
        self._may_ask = bool(found or self._may_ask)
        return found or id

    async def state(self, id: str) -> StateEvent:
        link, topic = self._link, f"{self._link.stem}{id}/events/state"
        with _Newest(link, topic) as watch:
            await watch.ready(link.deadline())
            if not await watch.until(watch.payload, link.loop.time() + RETAINED_PATIENCE_SECONDS):
                if await self._look_up(id):
                    if not await watch.until(watch.payload, link.deadline()):
                        raise _withheld(topic) if link.online else link.failure()
                else:
                    for _ in range(3):  # The plugin may need that many turns to reach a filter's events.
                        await link.round_trip()
            if payload := watch.payload():
                return msgspec.json.decode(payload, type=StateEvent)
        raise Rejected(Code.UNKNOWN_RUN, f"there is no run {id!r} that this login may see")

    async def result(self, id: str) -> bytes:
        """The payload of its result event. Once the run is known to exist, this outlasts any outage."""
        link, topic = self._link, f"{self._link.stem}{id}/events/result"
        known, overdue = id in self._started, False
        with _Newest(link, topic) as watch:
            patience = link.timeout if known else RETAINED_PATIENCE_SECONDS
            while not await watch.until(watch.payload, link.loop.time() + patience):
                if await self._has_ended(id, known):
                    if overdue and not watch.payload():
                        raise _withheld(topic)
                    link.subscribe(topic, watch)  # A broker drops messages for a client that is behind.
                    overdue, patience = True, link.timeout
                else:
                    overdue, patience = False, CHECK_SECONDS
                known = True
            return watch.messages[-1].payload

    async def reopen(self, id: str, ask: Callable[[], Awaitable[AcceptedEvent]]) -> AcceptedEvent:
        """Send a command that clears the run's result, and wait until the broker has dropped the old one.

        A bridge's events can lag behind its answers.
        """
        link = self._link
        with Watch(link, f"{link.stem}{await self.resolve(id)}/events/result") as watch:
            if (accepted := await ask()).duplicate:
                return accepted
            old = watch.messages[0].payload if watch.messages and watch.messages[0].retain else None
            if old and not await watch.until(lambda: watch.messages[-1].payload != old, link.deadline()):
                raise Unavailable(f"run {id} goes on again, but the broker still shows its old result")
            return accepted

    async def events(self, id: str) -> AsyncGenerator[Event | StreamEvent, None]:
        """A run's events, by any id that leads to it."""
        link, after, settled_in, id = self._link, 0, None, await self.resolve(id)
        await self.state(id)
        with _Chunks(link, id) as chunks, chunks.events as watch:

            def has_new_events() -> bool:
                return link.online and bool(watch.messages or chunks.waiting or settled_in != link.changes)

            while True:
                if not await watch.until(has_new_events, link.loop.time() + CHECK_SECONDS):
                    if await self._has_ended(id, known=True):
                        link.subscribe(watch.filters[0], watch)
                        settled_in = None
                    continue
                if settled_in != link.changes:
                    with suppress(Unavailable):
                        settled_in = await self._settle(watch)
                    if settled_in != link.changes:
                        continue
                messages, watch.messages = watch.messages, []
                events = sorted(self._decode(messages), key=lambda event: event.seq)
                emitted = self._decode_chunks(chunks.take())
                for event in events:
                    while emitted and (emitted[0][0] < event.seq or isinstance(event, ResultEvent)):
                        yield emitted.popleft()[1]
                    # A result that is followed by more is that of a run which has been resumed since.
                    if event.seq > after and (event.seq == events[-1].seq or not isinstance(event, ResultEvent)):
                        after = event.seq
                        yield event
                        if isinstance(event, ResultEvent):
                            return
                for _, chunk in emitted:
                    yield chunk

    async def _settle(self, watch: Watch) -> int:
        """Retained events come in no order and have no end mark, so wait until no more of them arrive."""
        changes, quiet = self._link.changes, 0
        await watch.ready(self._link.deadline())
        while quiet < 3:
            messages, count = watch.messages, len(watch.messages)
            await self._link.round_trip()
            busy = messages is not watch.messages or any(message.retain for message in messages[count:])
            quiet = 0 if busy else quiet + 1
        if (wide := watch.filters[0]).endswith("#") and not any(message.retain for message in watch.messages):
            # RabbitMQ gives a wildcard no retained messages. What comes for these reaches the wide watch too.
            with Watch(self._link, f"{wide[:-1]}state", f"{wide[:-1]}result") as exact:
                await self._settle(exact)
        return changes

    def _decode(self, messages: list[Incoming]) -> list[Event]:
        events: list[Event] = []
        for message in messages:
            with suppress(msgspec.DecodeError, LookupError):  # A cleared topic, or not the engine's message.
                kind = message.topic[len(self._link.stem) :].split("/")[2]
                events.append(_DECODERS[kind].decode(message.payload))  # type: ignore[arg-type]
        return events

    def _decode_chunks(self, chunks: deque[tuple[Incoming | None, bytes]]) -> deque[tuple[int, StreamEvent]]:
        """Each with the `seq` of the event that came before it."""
        decoded: deque[tuple[int, StreamEvent]] = deque()
        last, seq = None, 0
        for previous, payload in chunks:
            if previous is not None and previous is not last:
                last, seq = previous, max([seq, *(event.seq for event in self._decode([previous]))])
            with suppress(msgspec.DecodeError):  # Not the engine's message.
                decoded.append((seq, _decode_chunk(payload)))
        return decoded

    async def _has_ended(self, id: str, known: bool) -> bool:
        try:
            try:
                return (await self.state(id)).status in ENDED
            except SubscriptionRefused:
                await self._look_up(id)
        except Unavailable:
            if not known:
                raise
        return False

    async def _look_up(self, id: str) -> str | None:
        """The run's own id, or None if this login may not ask. Raises if the engine says that there is no such run."""
        try:
            return (await self._asker.ask(f"{id}/get")).id
        except Rejected as rejected:
            if rejected.code is not Code.FORBIDDEN:
                raise
            return None


def _withheld(topic: str) -> Rejected:
    return Rejected(Code.FORBIDDEN, f"the broker does not deliver {topic}; check that this login may read it")
