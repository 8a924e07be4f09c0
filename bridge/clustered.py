"""The bridge of a cluster. Only the leader has one, under a client id that all nodes share.

So commands wait in one session, whichever node dies, and come in their order. The leader also publishes
every node's events: with one publisher a retained event cannot go back, and the broker hangs up on a
deposed leader as soon as the next one connects.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from ..runtime import Batch, Item, Role, Runtime
from ..runtime.durations import to_microseconds
from ..runtime.model.messages import Answer
from ..runtime.model.rows import TransportRecord
from ..topics.service import Service
from .backlog import decode_entries, encode_entries
from .bridge import NO_BROKER, Bridge
from .events import Events
from .options import BridgeOptions
from .peer_probe import PeerProbe

HANDED_IN = "bridge/handed-in"
FIRST_CONNECTION_SECONDS = 10


class ClusterEvents(Events):
    """Other nodes commit backlog records for the leader, which merges them into its own backlog."""

    def __init__(self, runtime: Runtime, detailed: bool) -> None:
        super().__init__(runtime, detailed)
        self._shards = runtime.store.shards
        self._term = 0
        self._look = False  # Whether other nodes may have committed backlog records.

    async def batch_opened(self, items: list[Item]) -> None:
        """Another node's answer was committed with a backlog record, whose events must go before `accepted`."""
        self._look = self._look or any(type(item[0]) is Answer for item in items)
        await super().batch_opened(items)

    def committed_elsewhere(self, batch: Batch) -> None:
        self.changes_missed()

    def changes_missed(self) -> None:
        """Look for the other nodes' backlog records in the next batch."""
        if self._shards.leads and not self._look:
            self._look = True
            self._runtime.write(())

    async def _load(self) -> None:
        if self._shards.leads:
            if self._term != self._shards.term:
                self._term, self._loaded, self._look = self._shards.term, False, True
            await super()._load()

    async def batch_sealing(self, batch: Batch) -> None:
        store = self._runtime.store
        self._adopted, self._sealed = [], []
        if not self._shards.leads:
            if entries := await self._entries(batch):
                batch.put(TransportRecord(HANDED_IN, f"{store.next_serial():019}", encode_entries(entries)))
            return
        if self._look:
            self._look = False
            self._runtime.after_failure(self.changes_missed)
            for record in sorted(await store.rows(TransportRecord, HANDED_IN), key=lambda record: record.key):
                self._adopted += decode_entries(record.value or b"")
                batch.delete(record)
        await super().batch_sealing(batch)


@asynccontextmanager
async def clustered(service: Service, options: BridgeOptions) -> AsyncIterator[None]:
    """Opens and closes the service. Raises `SetupError` if this node's broker is not the others'."""
    runtime = service.runtime
    assert runtime.node_name is not None
    bridge = Bridge(service, options, events=ClusterEvents(runtime, options.events == "all"), permit=runtime.leads)
    probe = PeerProbe(options, service.prefix, bridge.client_id, runtime.node_name)

    service.health_checks.append(lambda: None if probe.online else NO_BROKER)
    subscribed = asyncio.Event()

    async def lead() -> None:
        await bridge.start()
        subscribed.set()
        try:
            await asyncio.Event().wait()
        finally:
            await bridge.stop(politely=runtime.leads())
            service.announce(True)  # This node's own clients are still served.

    role = Role(
        setup=f"a broker, the prefix {service.prefix}, the client id {bridge.client_id} and {options.events} events",
        objection=probe.objection,
        can_lead=partial(probe.was_connected_within, to_microseconds(runtime.settings.lease) / 1e6 / 2),
        duty=lead,
    )
    async with probe.connected(), AsyncExitStack() as stack:
        stack.push_async_callback(service.close)  # The leader's bridge must stop before the probe does.
        await service.open(role=role)
        if runtime.store.shards.leads:  # A new cluster has no session yet, so the broker would drop a command.
            with suppress(TimeoutError):
                await asyncio.wait_for(subscribed.wait(), FIRST_CONNECTION_SECONDS)
        yield
