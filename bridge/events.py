"""Keeps the broker's retained events equal to the store.

While the broker keeps up, each commit's events are queued at once. Otherwise only the commits' backlog records pile up,
on disk, and `follow` works through them.

Now and then a retained *mark* follows the events. When the broker has taken it, the records before it are deleted and
the mark is stored. A broker that later shows no mark, or an older one, has lost messages and is given all events again.
"""

from __future__ import annotations

import asyncio
import secrets
from collections import deque
from collections.abc import Callable
from functools import partial

from ..runtime import Batch, Item, Participant, Runtime, StreamListener
from ..runtime.model.chunks import Chunk
from ..runtime.model.rows import TransportRecord
from ..topics.events import Event
from ..topics.feed import clears_result, events_of
from ..topics.grammar import Channel, Selection, select
from ..topics.retained import RUN_CHANNELS, stored_events
from .backlog import BacklogEntry, Changed, Removed, decode_entries, encode_entries
from .event_queue import EventQueue
from .link import BridgeLink, OnAcknowledged, logger
from .loopback import Loopback

MARKS, BACKLOG = "bridge/marks", "bridge/events"
MARK_SECONDS = 0.5
QUEUED_LIVE = 20_000  # With more topics than this waiting, a commit's events are published later from the backlog.
QUEUED_FROM_STORE = 1000
RECORDS_AT_ONCE = 256
RUNS_AT_ONCE = 64
KEPT_ANSWERS = 100_000
CLEARED = (b"", None)
TRIMMING = "trimming"


class Events(Participant, StreamListener):
    """Make it before the runtime opens, so that every commit gets its backlog record."""

    def __init__(self, runtime: Runtime, detailed: bool) -> None:
        self._runtime = runtime
        self._stem = f"{runtime.settings.prefix}/"
        self._detailed = detailed
        self._kind = "all-" if detailed else "state-"  # How an epoch begins.
        self._channels = RUN_CHANNELS if detailed else frozenset({Channel.STATE, Channel.RESULT})
        self._max_bytes = runtime.settings.max_message_bytes
        # Backlog records are numbered: deleted up to `_confirmed`, queued up to `_queued`, and committed up to `_last`.
        self._confirmed = self._queued = self._last = 0
        self._loaded = False
        self._epoch: str | None = None  # Names one complete copy at the broker. None while there is none.
        self._stored_epoch: str | None = None
        self._sealed: list[BacklogEntry] = []
        self._adopted: list[BacklogEntry] = []  # From other nodes of a cluster.
        self._queue = EventQueue(self._stem)
        # Each callback waits until the backlog record with that number is queued.
        self._waiting: deque[tuple[int, OnAcknowledged]] = deque(maxlen=KEPT_ANSWERS)
        self._forged: set[str] = set()
        self._trimming = False  # The broker may hold steps and turns, which are no longer wanted.
        self._link: BridgeLink | None = None
        self._mark_subtopic = ""
        self._marking: asyncio.TimerHandle | None = None
        self._on_marked: Callable[[], None] | None = None
        self._live = False
        self._behind, self._has_room, self._moved = asyncio.Event(), asyncio.Event(), asyncio.Event()
        runtime.join(self)
        runtime.add_stream_listener(self)

    async def batch_opened(self, items: list[Item]) -> None:
        await self._load()

    async def follow(self, link: BridgeLink, loopback: Loopback, ready: Callable[[], object]) -> None:
        """For as long as the connection lasts."""
        await self._runtime.in_batch(self._load)
        epoch, _, number = (await loopback.read_mark() or b"").decode(errors="replace").partition(" ")
        if epoch != self._epoch or not number.isdecimal() or int(number[:20]) < self._confirmed:
            self._epoch = None
        self._link, self._mark_subtopic = link, loopback.mark_topic.removeprefix(self._stem)
        self._max_bytes = min(self._runtime.settings.max_message_bytes, link.max_packet_bytes)
        link.senders.append(self._send)  # Last, so that events cannot hold up the outbox.
        ready()
        try:
            if self._epoch is None:
                await self._restore()
            while True:
                while self._queued < self._last or self._forged:
                    await self._catch_up()
                    if self._forged:
                        await self._mend(self._forged.pop())
                self._release_answers()
                self._live = True
                self._behind.clear()
                self._mark_soon()
                await self._behind.wait()
        finally:
            if self._marking:
                self._marking.cancel()
            self._link = self._marking = self._on_marked = None
            self._live, self._queued, self._epoch = False, self._confirmed, self._stored_epoch
            self._waiting.extendleft((self._last, done) for done in reversed(self._queue.drop()))

    def then(self, done: OnAcknowledged) -> None:
        """Call `done` once the events of all commits so far have been sent."""
        if self._live:
            self._queue.then(done)
        else:
            self._waiting.append((self._last, done))

    def wants_stream(self, id: str) -> bool:
        """The broker does not say who subscribes."""
        return self._link is not None

    def streamed(self, id: str, chunks: list[Chunk]) -> None:
        if self._link:
            for chunk in chunks:
                self._queue.put_chunk(id, chunk)
            self._link.wake()

    def mend(self, topic: str) -> None:
        """Publish what belongs on this topic, which may be nothing."""
        self._forged.add(topic)
        self._fall_behind()

    async def drained(self) -> None:
        """Wait until the broker has the events of all commits so far."""
        last = self._last
        while self._confirmed < last or self._stored_epoch is None:
            if self._marking and not self._on_marked:
                self._marking.cancel()
                self._mark()
            self._moved.clear()
            await self._moved.wait()

    async def _load(self) -> None:
        if not self._loaded:
            store = self._runtime.store
            for record in await store.rows(TransportRecord, MARKS):
                epoch, number = (record.value or b"").decode().split(" ")
                self._confirmed = self._queued = int(number)
                self._epoch = self._stored_epoch = epoch if epoch.startswith(self._kind) else None
                self._trimming = not self._detailed and epoch.startswith(("all-", TRIMMING))
            records = await store.rows(TransportRecord, BACKLOG)
            self._last = max((int(record.key) for record in records), default=self._confirmed)
            self._loaded = True

    def _key(self, number: int, value: bytes | None = None) -> TransportRecord:
        return TransportRecord(BACKLOG, f"{number:016}", value)

    async def _entries(self, batch: Batch) -> list[BacklogEntry]:
        entries: list[BacklogEntry] = []
        detailed = self._detailed
        for change in batch.changes:
            if change.removed:
                entries.append(await Removed.of(change, detailed, self._runtime))
            elif change.state or (detailed and change.run.seq > change.since):
                entries.append(Changed.of(change, detailed))
        return entries

    async def batch_sealing(self, batch: Batch) -> None:
        entries = self._sealed = self._adopted + await self._entries(batch)
        if entries:
            batch.put(self._key(self._last + 1, encode_entries(entries)))

    def batch_committed(self, batch: Batch) -> None:
        entries, self._sealed = self._sealed, []
        if not entries:
            return
        self._last += 1
        removed = [entry for entry in entries if type(entry) is Removed]
        if self._adopted or len(self._queue) + sum(entry.size for entry in removed) > QUEUED_LIVE:
            self._adopted.clear()
            self._fall_behind()
        if not self._live:
            return
        for entry in removed:
            for subtopic in entry.subtopics():
                self._queue.put(subtopic, CLEARED)
        for change in batch.changes:
            if not change.removed:
                if clears_result(change):
                    self._queue.put(f"{change.run.id}/events/result", CLEARED)
                for event in events_of(change, self._channels, self._max_bytes):
                    self._queue.put(event.subtopic, event)
        self._queued = self._last
        self._mark_soon()

    async def _catch_up(self) -> None:
        store, last = self._runtime.store, min(self._last, self._queued + RECORDS_AT_ONCE)
        changed: dict[str, Changed] = {}
        for number in range(self._queued + 1, last + 1):
            for record in await store.rows(TransportRecord, *self._key(number).identity):
                for entry in decode_entries(record.value or b""):
                    if isinstance(entry, Removed):
                        if earlier := changed.pop(entry.id, None):
                            entry.resumed |= earlier.resumed
                        for subtopic in entry.subtopics():
                            await self._put_in_turn(subtopic, CLEARED)
                    elif changed.setdefault(entry.id, entry) is not entry:
                        changed[entry.id].absorb(entry)
        ids = list(changed)
        for first in range(0, len(ids), RUNS_AT_ONCE):  # Together, so that a remote store needs few round trips.
            runs = (await store.find_runs(ids[first : first + RUNS_AT_ONCE])).values()
            rendered = await asyncio.gather(*[changed[run.id].events(store, run, self._max_bytes) for run in runs])
            for run, events in zip(runs, rendered, strict=True):
                if changed[run.id].resumed and run.ended is None:
                    self._queue.put(f"{run.id}/events/result", CLEARED)
                for event in events:
                    await self._put_in_turn(event.subtopic, event)
        self._queued = last
        self._release_answers()
        self._mark_soon()
        await asyncio.sleep(0)

    async def _restore(self) -> None:
        """Publish all stored events again. The backlog is served between pages, so active runs stay visible."""
        restored = 0
        everything = Selection(None, RUN_CHANNELS if self._trimming else self._channels, (None, None))
        async for page in stored_events(self._runtime.store, everything, self._max_bytes):
            for event in page:
                restored += (wanted := event.CHANNEL in self._channels)
                await self._put_in_turn(event.subtopic, event if wanted else CLEARED)
            await self._catch_up()
        self._epoch, self._trimming = self._kind + secrets.token_hex(8), False
        if restored:
            logger.info("published %d retained events that the broker lacked", restored)

    async def _mend(self, topic: str) -> None:
        subtopic, truth = topic.removeprefix(self._stem), None
        selection = select(self._runtime.settings.prefix, topic)
        if selection and selection.channels <= self._channels:
            async for page in stored_events(self._runtime.store, selection, self._max_bytes):
                truth = next((event for event in page if event.subtopic == subtopic), truth)
        await self._put_in_turn(subtopic, truth or CLEARED)

    def _fall_behind(self) -> None:
        """Stop queueing the events of new commits, until `follow` has caught up with the backlog."""
        self._live = False
        self._behind.set()

    def _release_answers(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._queued:
            self._queue.then(self._waiting.popleft()[1])

    async def _put_in_turn(self, subtopic: str, event: Event | tuple[bytes, None]) -> None:
        self._queue.put(subtopic, event)
        if len(self._queue) > QUEUED_FROM_STORE and self._link:
            self._has_room.clear()
            self._link.wake()
            await self._has_room.wait()

    def _send(self) -> None:
        if self._link:
            self._queue.send(self._link)
        if len(self._queue) <= QUEUED_FROM_STORE // 2:
            self._has_room.set()

    def _mark_soon(self) -> None:
        if self._link:
            self._link.wake()
            if not self._marking and (self._queued > self._confirmed or self._epoch != self._stored_epoch):
                self._marking = asyncio.get_running_loop().call_later(MARK_SECONDS, self._mark)
                self._moved.set()

    def _mark(self) -> None:
        mark = f"{self._epoch or (TRIMMING if self._trimming else 'incomplete')} {self._queued}".encode()
        self._on_marked = partial(self._marked, self._epoch, self._queued, mark)
        self._queue.put(self._mark_subtopic, (mark, self._on_marked))
        self._mark_soon()

    def _marked(self, epoch: str | None, number: int, mark: bytes) -> None:
        published = [self._key(each) for each in range(self._confirmed + 1, number + 1)]
        self._runtime.write([*published, TransportRecord(MARKS, "", mark)])
        self._confirmed, self._stored_epoch = number, epoch
        self._marking = self._on_marked = None
        self._moved.set()
        self._mark_soon()
