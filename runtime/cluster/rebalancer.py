"""Keeps this node's share of the shards fair.

A node takes only shards that nobody holds, and hands one over only while no step body is under way in
it. So a step runs a second time only if its node died, stopped or lost its lease.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from ..store.postgres.membership import Member, Membership
from ..store.shards import LEADER, SPREAD
from .ownership import Ownership

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 64.0
REST_PER_PAUSE = 4  # New steps are held up for a fifth of the time at most.


def fair_share(me: Member, members: list[Member]) -> int:
    serving = [member for member in members if member.is_serving]
    each, left_over = divmod(SPREAD, len(serving))
    return each + (serving.index(me) < left_over)


def should_lead(me: Member, members: list[Member]) -> bool:
    """Whether this node should lead. If no node reaches its broker, one leads anyway, for schedules and the outbox."""
    return me.can_lead or not any(each.can_lead and each.is_serving and not each.expired for each in members)


class Rebalancer:
    def __init__(
        self, ownership: Ownership, membership: Membership, before_taking: Callable[[], Awaitable[None]]
    ) -> None:
        self._ownership = ownership
        self._membership = membership
        self._shards = ownership.commits.store.shards
        self._before_taking = before_taking
        self._paused: frozenset[int] = frozenset()
        self._pause_seconds = FIRST_PAUSE_SECONDS
        self._next_move_at = 0.0  # When the pause ends, or the next may begin.

    @property
    def handing_over(self) -> bool:
        return bool(self._paused)

    async def claim(self, me: Member, members: list[Member]) -> bool:
        """Take free shards up to this node's share. Returns whether the membership has changed."""
        taken = frozenset[int]().union(*(member.shards for member in members))
        wanted, claimed = fair_share(me, members) - len(me.shards - {LEADER}), False
        if wanted > 0 and len(taken - {LEADER}) < SPREAD:
            claimed = await self._membership.claim(range(SPREAD), wanted)
        if LEADER not in taken and should_lead(me, members):
            claimed |= await self._membership.claim(range(LEADER, LEADER + 1), 1)
        return claimed

    async def take_up(self, me: Member) -> None:
        async def take() -> None:
            await self._before_taking()
            await self._ownership.take_up(gained, me.crashed)

        if gained := me.shards - self._shards.held:
            await self._ownership.commits.between(take)

    async def shed(self, me: Member, members: list[Member]) -> None:
        surplus = len(self._shards.held - {LEADER}) - fair_share(me, members)
        if surplus > 0 and (freed := await self._ownership.commits.between(partial(self._give_up_idle, surplus))):
            await self._membership.release(freed)
            surplus -= len(freed)
        if surplus <= 0:
            self.resume()
            self._pause_seconds, self._next_move_at = FIRST_PAUSE_SECONDS, 0.0
        elif monotonic() < self._next_move_at:
            return
        elif self._paused:  # The steps are longer than the pause was.
            self.resume()
            self._next_move_at = monotonic() + self._pause_seconds * REST_PER_PAUSE
            self._pause_seconds = min(self._pause_seconds * 2, LONGEST_PAUSE_SECONDS)
        else:
            busy = self._ownership.executor.busy_shards()
            self._paused = frozenset(sorted(self._shards.held - {LEADER}, key=busy.__getitem__)[:surplus])
            self._ownership.executor.pause(self._paused)
            self._next_move_at = monotonic() + self._pause_seconds

    def resume(self) -> None:
        if self._paused:
            self._paused = frozenset()
            self._ownership.executor.pause(self._paused)

    async def _give_up_idle(self, at_most: int) -> frozenset[int]:
        idle = self._shards.held - {LEADER} - self._ownership.executor.busy_shards().keys()
        freed = frozenset(sorted(idle, key=lambda shard: shard not in self._paused)[:at_most])
        if freed:
            self._ownership.give_up(freed)
        return freed
