"""This node's entry in the list of nodes, and the shards that each one holds."""

from __future__ import annotations

from collections.abc import Callable, Collection
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from ..base import FORMAT_VERSION
from .connections import SQL, BlockingConnection, ConnectionPool, DatabaseConnection, Server, array

SLOTS = 1024


class State(StrEnum):
    JOINING = "joining"
    SERVING = "serving"
    LEAVING = "leaving"


class Member(NamedTuple):
    id: int
    name: str
    state: State
    setup: str | None  # The settings that all nodes must agree on. None until the node has begun to join.
    can_lead: bool
    expired: bool
    shards: frozenset[int]
    crashed: frozenset[int]  # The shards that it took from a node that died.

    @property
    def is_serving(self) -> bool:
        return self.state is State.SERVING


class Topic(StrEnum):
    """What a notification is about. The values are spelt as the SQL functions send them."""

    MESSAGES = "mail"  # There are stored messages for the node that it names.
    CHANGES = "news"  # The node that it names has logged changes.
    MEMBERS = "roster"


class Membership:
    def __init__(self, server: Server, node: int) -> None:
        self.node = node
        self.slot = 0
        self._server = server
        self._pool = ConnectionPool(server, "roster", 1, sole=True)
        self._renewals = BlockingConnection(server, "lease")

    async def enter(self, lease_seconds: float) -> None:
        """Register this node, with no shards. After this, its commits pass the fence."""
        lease = timedelta(seconds=lease_seconds)
        [(self.slot,)] = await self._pool.read(SQL["enter"], (self.node, self._server.name, lease, FORMAT_VERSION))

    def renew(self, lease_seconds: float) -> tuple[bool, int, int]:
        """Blocks. Whether the lease was still this node's, the database's time, and the steady clock's offset."""
        [(renewed, now, offset)] = self._renewals.read(SQL["renew"], (timedelta(seconds=lease_seconds), self.node))
        return renewed, now, offset

    def since_last_lease(self) -> tuple[int | None, int]:
        """Blocks. Microseconds since the last lease of any other node ends or ended, and the steady clock's offset."""
        [(since, offset)] = self._renewals.read(SQL["since_last_lease"], (self.node,))
        return since, offset

    def make_up_for_jump(self, jump: int, offset: int, lease_seconds: float) -> None:
        """Blocks. The database's clock was set: keep the steady clock and the leases, unless another node has."""
        arguments = {"jump": jump, "offset": offset, "lease": timedelta(seconds=lease_seconds)}
        self._renewals.read(SQL["make_up_for_jump"], arguments)

    def retire_expired(self) -> None:
        """Blocks. Fence the nodes whose leases have run out, and free their shards."""
        self._renewals.read(SQL["retire_expired"], (self.node,))

    def end_renewals(self) -> None:
        self._renewals.close()

    async def declare(self, state: State, setup: str, workflows: Collection[str] = ()) -> None:
        await self._pool.read(SQL["declare"], (state.value, setup, list(workflows), self.node))

    async def declare_can_lead(self, can_lead: bool) -> None:
        await self._pool.read(SQL["declare_can_lead"], (can_lead, self.node))

    async def survey(self) -> list[Member]:
        """All nodes, oldest first."""
        rows = await self._pool.read(SQL["survey"])
        return [
            Member(id, name, State(state), setup, can_lead, expired, frozenset(shards), frozenset(crashed))
            for id, name, state, setup, can_lead, expired, shards, crashed in rows
        ]

    async def workflows_at_work(self) -> set[str]:
        """The workflows that a serving node has, and of which a run is running or waiting."""
        return {name for (name,) in await self._pool.read(SQL["workflows_at_work"])}

    async def claim(self, among: range, count: int) -> bool:
        """Take up to `count` shards that nobody holds, and say whether there were any."""
        arguments = {"me": self.node, "first": among[0], "last": among[-1], "count": count}
        return bool(await self._pool.read(SQL["claim"], arguments))

    async def release(self, shards: Collection[int]) -> None:
        await self._pool.read(SQL["release"], (self.node, array(shards)))

    async def tidy(self) -> None:
        await self._pool.read(SQL["tidy"])

    async def leave(self, *, crashed: bool = False) -> None:
        await self._pool.read(SQL["leave"], (self.node, crashed))

    async def listen(self, notified: Callable[[Topic, int], None], pause_seconds: float) -> None:
        """Until this is cancelled. Each connection begins with `MEMBERS`, as anything may have happened before it."""

        def take(payload: str) -> None:
            topic, _, node = payload.partition(" ")
            if topic in tuple(Topic) and node.isdecimal():
                notified(Topic(topic), int(node))

        listener = DatabaseConnection(self._server, "listener")
        await listener.listen(SQL["listen"], pause_seconds, lambda: notified(Topic.MEMBERS, 0), take)

    async def close(self) -> None:
        await self._pool.close()
