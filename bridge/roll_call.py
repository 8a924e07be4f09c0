"""Finds out whether a cluster's nodes reach one another through their brokers.

If they did not, clients of one broker would send commands that the leader never reads. Its connection also
tells whether this node could lead.
"""

from __future__ import annotations

import asyncio
import secrets
from collections import deque
from contextlib import suppress
from time import monotonic

from aiomqtt import MqttError

from ..runtime.errors import SetupError
from ..runtime.names import printable
from ..runtime.store.postgres.roster import Member, State
from .link import Link, logger
from .options import BridgeOptions
from .packets import Incoming

RECONNECT_SECONDS = 0.5
KEPT_MESSAGES = 100


class RollCall:
    """A node that joins calls with a nonce, and the others repeat it with their names."""

    def __init__(self, options: BridgeOptions, prefix: str, client_id: str, name: str) -> None:
        self._options = options
        self._topic = f"{prefix}/$bridge/roll-call"
        self._client_id = f"{client_id}-{secrets.token_hex(4)}"
        self._name = name.encode()
        self._nonce = secrets.token_hex(8).encode()
        self._heard: set[bytes] = set()
        self._unsent: deque[bytes] = deque(maxlen=KEPT_MESSAGES)
        self._link: Link | None = None
        self._task: asyncio.Task[None] | None = None
        self._lost_at: float | None = None

    async def start(self) -> None:
        """Wait for the broker. Raises `SetupError` if it turns this node down."""
        listening: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._stay_connected(listening), name="mqttflow-roll-call")
        await listening

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def was_connected_within(self, seconds: float) -> bool:
        return self._lost_at is None or monotonic() < self._lost_at + seconds

    def objection(self, peers: list[Member]) -> str | None:
        """Each call asks again. One serving node speaks for all."""
        silent = [peer for peer in peers if peer.name.encode() not in self._heard]
        if not silent or any(peer.state is State.SERVING and peer not in silent for peer in peers):
            return None
        self._say(self._nonce)
        return (
            f"the node {silent[0].name!r} is alive, but does not answer through {self._options.address}, so clients "
            "would be split between brokers that are not connected. Give every node the same --broker, or brokers of "
            f"one cluster, and let it publish and subscribe on {self._topic}"
        )

    async def _stay_connected(self, listening: asyncio.Future[None]) -> None:
        def subscribed(granted: bool) -> None:
            self._lost_at = None
            with suppress(asyncio.InvalidStateError):
                listening.set_result(None)

        warned = False
        while True:
            try:
                link = self._link = Link(self._options, self._client_id, None, lambda topic, why: None)
                link.on_message = self._receive
                link.senders.append(self._send)
                async with link.client.connection():
                    link.subscribe(self._topic, subscribed)
                    await link.client.until_lost()
            except SetupError as refusal:
                if not listening.done():
                    return listening.set_exception(refusal)
            except MqttError as error:
                if not (warned or listening.done()):
                    warned = True
                    logger.warning("no connection to %s (%s); waiting", self._options.address, printable(str(error)))
            finally:
                self._lost_at = self._lost_at or monotonic()
                if self._link:
                    self._link.close()
            await asyncio.sleep(RECONNECT_SECONDS)

    def _receive(self, message: Incoming) -> None:
        assert self._link
        self._link.acknowledge(message)
        nonce, answered, name = message.payload[:200].partition(b" ")
        if nonce == self._nonce:
            self._heard.add(name)
        elif not answered:
            self._say(b"%b %b" % (nonce, self._name))

    def _say(self, payload: bytes) -> None:
        self._unsent.append(payload)
        if self._link:
            self._link.wake()

    def _send(self) -> None:
        while self._link and self._unsent:
            self._link.publish(self._topic, self._unsent.popleft(), False, qos=0)
