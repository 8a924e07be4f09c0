"""Finds out whether a cluster's nodes reach one another through their brokers.

If they did not, clients of one broker would send commands that the leader never reads. Its connection also
tells whether this node could lead.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic

from ..packets.client import NO_LOCAL, NO_RETAINED, Incoming
from ..runtime import Member
from ..runtime.errors import SetupError, printable
from .link import BridgeLink, logger
from .options import BridgeOptions
from .reconnect import stay_connected, until_ready
from .suspects import Suspects

LONGEST_PAUSE_SECONDS = 0.5


class PeerProbe:
    """A node that joins publishes a nonce, and the others repeat it with their names."""

    def __init__(self, options: BridgeOptions, prefix: str, client_id: str, name: str) -> None:
        self._options = options
        self._topic = f"{prefix}/$bridge/roll-call"
        self._client_id = f"{client_id}-{secrets.token_hex(4)}"
        self._name = name.encode()
        self._nonce = secrets.token_hex(8).encode()
        self._heard: set[bytes] = set()
        self._link: BridgeLink | None = None
        self._lost_at: float | None = None
        self._has_warned = False

    @property
    def online(self) -> bool:
        return self._lost_at is None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Wait for the broker. Raises `SetupError` if it turns this node down."""
        listening: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        serve, failed = partial(self._serve, listening), partial(self._failed, listening)
        task = asyncio.create_task(stay_connected(serve, failed, LONGEST_PAUSE_SECONDS), name="mqttflow-peer-probe")
        try:
            await until_ready(listening, task)
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def was_connected_within(self, seconds: float) -> bool:
        return self._lost_at is None or monotonic() < self._lost_at + seconds

    def objection(self, peers: list[Member]) -> str | None:
        """Each call asks again. One serving node speaks for all."""
        silent = [peer for peer in peers if peer.name.encode() not in self._heard]
        if not silent or any(peer.is_serving and peer not in silent for peer in peers):
            return None
        self._say(self._nonce)
        return (
            f"the node {silent[0].name!r} is alive, but does not answer through {self._options.address}, so clients "
            "would be split between brokers that are not connected. Give every node the same --broker, or brokers of "
            f"one cluster, and let it publish and subscribe on {self._topic}"
        )

    async def _serve(self, listening: asyncio.Future[None]) -> None:
        def subscribed(_: int) -> None:
            self._lost_at = None
            if not listening.done():
                listening.set_result(None)

        link = self._link = BridgeLink(self._options, self._client_id, None, Suspects(), self._receive, lambda *_: None)
        async with link.opened():
            link.subscribe([self._topic], subscribed, options=NO_LOCAL | NO_RETAINED)
            await asyncio.Event().wait()

    def _failed(self, listening: asyncio.Future[None], error: Exception) -> bool:
        self._lost_at = self._lost_at or monotonic()
        if not listening.done():
            if isinstance(error, SetupError):
                raise error
            if not self._has_warned:
                self._has_warned = True
                logger.warning("no connection to %s (%s); waiting", self._options.address, printable(str(error)))
        return False

    def _receive(self, link: BridgeLink, message: Incoming) -> None:
        link.acknowledge(message)
        nonce, answered, name = message.payload[:200].partition(b" ")
        if nonce == self._nonce:
            self._heard.add(name)
        elif not answered:
            self._say(b"%b %b" % (nonce, self._name))

    def _say(self, payload: bytes) -> None:
        if self._link:
            self._link.publish(self._topic, payload, False, qos=0)
            self._link.wake()
