"""A broker that queues input while the engine is down, paused or behind, and knows when each message really came.

It delivers in order of arrival and exactly once, as at QoS 2: a message commits together with a transport record.
"""

import asyncio
import heapq
import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from mqttflow.runtime.model.records import Caller
from mqttflow.runtime.model.rows import TransportRecord


@dataclass(order=True)
class Packet:
    arrival: float
    n: int
    topic: str | None = field(compare=False)  # None for the marker of a drain.
    payload: bytes = field(compare=False)
    on_handled: Callable[[], object] = field(compare=False)
    known_after: float = field(default=0, compare=False)  # The engine was told that it came no earlier than this.


class Broker:
    def __init__(self, world):
        self._world = world
        self._lags = world.rng.choice([(0,), (0, 0.001), (0, 0, 0.05, 0.7)])
        self._tells = world.rng.choice(["nothing", "arrival", "last drain"])
        self._numbers = itertools.count()
        self._queue = []
        self._in_flight = {}
        self._drained_at = None
        self._is_away = False
        self._changed = asyncio.Event()

    @property
    def is_empty(self):
        return not self._in_flight and not any(packet.topic for packet in self._queue)

    def publish(self, topic, payload, after=0, on_handled=lambda: None):
        """The message arrives in `after` seconds, even if the engine's process is paused then."""
        packet = Packet(asyncio.get_running_loop().time() + after, next(self._numbers), topic, payload, on_handled)
        heapq.heappush(self._queue, packet)
        self._changed.set()
        return packet

    def drain(self, done):
        self.publish(None, b"", on_handled=done)

    def set_away(self, is_away):
        self._is_away = is_away
        self._changed.set()

    def connect(self, runtime):
        """A new process gets all that the last one did not commit."""
        self._queue = sorted([*self._in_flight.values(), *(packet for packet in self._queue if packet.topic)])
        self._in_flight, self._drained_at = {}, None
        runtime.add_source(self)

    def committed(self, batch):
        for n in [n for n in self._in_flight if (TransportRecord, _record(n).identity) in batch.rows]:
            self._in_flight.pop(n).on_handled()

    async def serve(self):
        loop, world = asyncio.get_running_loop(), self._world
        while True:
            if lag := world.rng.choice(self._lags):
                await asyncio.sleep(lag)
            await world.online()
            wait = self._queue[0].arrival - loop.time() if self._queue and not self._is_away else None
            if wait is not None and wait <= 0:
                self._deliver(heapq.heappop(self._queue), loop.time())
            else:
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._changed.wait()

    def _deliver(self, packet, now):
        if packet.topic is None:
            self._drained_at = packet.arrival
            packet.on_handled()
            return
        known = {"nothing": None, "arrival": packet.arrival, "last drain": self._drained_at}[self._tells]
        packet.known_after, self._in_flight[packet.n] = known or 0, packet
        service = self._world.service
        submit = service.command if service.owns(packet.topic) else service.message
        waited = known and now - known
        submit(packet.topic, packet.payload, Caller("device"), None, records=[_record(packet.n)], waited=waited)


def _record(n):
    return TransportRecord("packet", str(n), b"")
