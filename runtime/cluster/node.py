"""A runtime's life as a member of the cluster: it joins, checks the membership in rounds, and leaves."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from time import monotonic

from ..commit.loop import CommitLoop
from ..commit.participant import Participants
from ..durations import to_microseconds
from ..errors import SetupError, StoreError, printable
from ..features.devices.screening import Screener
from ..settings import Settings
from ..store.postgres.membership import Member, State, Topic
from ..store.postgres.store import PostgresStore
from ..store.shards import LEADER
from .change_follower import ChangeFollower
from .leader_task import LeaderTask
from .lease import Lease
from .ownership import Ownership
from .rebalancer import Rebalancer, should_lead
from .relay import Relay
from .role import NO_BROKER, Role
from .screening_relay import ScreeningRelay
from .stream_relay import StreamRelay

logger = logging.getLogger("mqttflow")

HAND_OVER_ROUND_SECONDS = 0.05
VET_EVERY_SECONDS = 0.05
VET_MARGIN_SECONDS = 2
TIDY_EVERY_SECONDS = 10
PARTING_SECONDS = 3  # The longest wait for each thing that a stopping node would like to finish.


class Node:
    def __init__(
        self,
        ownership: Ownership,
        loop: CommitLoop,
        participants: Participants,
        relay: Relay,
        screener: Screener,
        workflows: Collection[str],
        settings: Settings,
    ) -> None:
        self._commits = commits = ownership.commits
        assert isinstance(commits.store, PostgresStore)
        self.store = store = commits.store
        self._ownership = ownership
        self._loop = loop
        self._workflows = set(workflows)
        self.membership = store.membership
        self.id = store.membership.node
        self.name = store.server.name
        self._role = NO_BROKER
        self.lease = Lease(store, commits.clock, to_microseconds(settings.lease) / 1e6)
        self.leader_task = LeaderTask(commits, self.lease)
        self._relay = relay
        self._stream_relay = StreamRelay(store, ownership.executor.streams)
        self.screening_relay = ScreeningRelay(commits, screener, self.lease, store.broadcasts)
        self.change_follower = ChangeFollower(participants, store.change_log)
        self._rebalancer = Rebalancer(ownership, store.membership, self._before_taking)
        self._membership_changed = asyncio.Event()
        self._rounds: list[asyncio.Task[None]] = []
        self._helpers: list[asyncio.Task[None]] = []
        self._tidy_at = 0.0

    async def join(self, role: Role) -> None:
        self._role = role
        try:
            await self.membership.enter(self.lease.seconds)
            await self.lease.start()
            await self.store.change_log.skip()
            await self._check_peers()
            await self._round()
        except StoreError as error:
            raise SetupError(f"cannot join the cluster: {error}") from None
        relays = self._stream_relay.send(), self.screening_relay.answer_all(), self.store.broadcasts.receive()
        listening = self.membership.listen(self._notified, self.lease.beat_seconds)
        jobs = (*relays, listening, self.change_follower.run(), self.leader_task.run(role.duty))
        self._helpers = [asyncio.create_task(job, name="mqttflow-node") for job in jobs]
        self._rounds = [asyncio.create_task(self._make_rounds(), name="mqttflow-node")]
        with suppress(TimeoutError):
            await asyncio.wait_for(self.store.broadcasts.has_listened.wait(), self.lease.seconds)

    async def give_notice(self) -> None:
        """Take no more shards."""
        await _end(self._rounds)
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(self._declare(State.LEAVING), PARTING_SECONDS)

    async def leave(self) -> None:
        """Stop the commit loop. Closing the store then frees the shards."""
        self.store.writer.patient = False
        with suppress(TimeoutError):
            await asyncio.wait_for(self.leader_task.vacate(), 2 * PARTING_SECONDS)
        if not self._loop.failure:
            await self._relay.drain(PARTING_SECONDS)
        await self._loop.stop()
        self._relay.close()
        await _end(self._helpers)
        self.lease.stop()

    async def _check_peers(self) -> None:
        """Of two nodes that join together, at least one sees the other. A dead peer is gone within a lease."""
        await self._declare(State.JOINING)
        deadline = monotonic() + self.lease.seconds + VET_MARGIN_SECONDS
        while True:
            members = await self.membership.survey()
            peers = [each for each in members if each.id != self.id and each.setup and not each.expired]
            # Serving peers have passed this check.
            peers = [peer for peer in peers if peer.is_serving] or peers
            if (objection := await self._objection(peers)) is None:
                return
            if monotonic() > deadline:
                raise SetupError(objection)
            await asyncio.sleep(VET_EVERY_SECONDS)

    async def _objection(self, peers: list[Member]) -> str | None:
        if odd := next((peer for peer in peers if peer.setup != self._role.setup), None):
            return (
                f"this node has {self._role.setup}, and the node {odd.name!r} has {printable(odd.setup or '')}; "
                "give all nodes the same options, and reach a cluster of servers with mqttflow.connect()"
            )
        if peers and (missing := await self.membership.workflows_at_work() - self._workflows):
            return (
                f"this node lacks the workflow {min(missing)}, so it would block the unfinished runs that it took from "
                "the other nodes; serve the same application, or first let those runs end or cancel them"
            )
        return self._role.objection(peers)

    async def _declare(self, state: State) -> None:
        await self.membership.declare(state, self._role.setup, self._workflows)

    async def _make_rounds(self) -> None:
        while True:
            seconds = HAND_OVER_ROUND_SECONDS if self._rebalancer.handing_over else self.lease.beat_seconds
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._membership_changed.wait()
            self._membership_changed.clear()
            try:
                await self._round()
            except StoreError as error:
                logger.debug("cannot read the list of nodes: %s", error)
            except Exception:
                logger.exception("cannot read the list of nodes")

    async def _round(self) -> None:
        me, members = await self._survey()
        if await self._rebalancer.claim(me, members):
            me, members = await self._survey()
        self.store.has_company = len(members) > 1
        await self._rebalancer.take_up(me)
        if self.store.shards.leads and not should_lead(me, members):
            await self._step_down()
        self.leader_task.admit()
        await self._rebalancer.shed(me, members)
        # A notification is lost if it comes while a shard changes hands, or is for a commit that logged no changes.
        self._commits.check_queue()
        self.change_follower.waiting.set()
        if self.store.shards.leads and monotonic() > self._tidy_at:
            self._tidy_at = monotonic() + TIDY_EVERY_SECONDS
            await self.membership.tidy()

    async def _survey(self) -> tuple[Member, list[Member]]:
        while True:
            members = await self.membership.survey()
            me = next((member for member in members if member.id == self.id), None)
            if me and (self.store.writer.is_forgotten or not self.store.shards.held <= me.shards):
                logger.error("PostgreSQL has lost commits that it confirmed; is its replication synchronous?")
                await self.membership.leave(crashed=True)
            elif me is None:
                logger.warning("this node has lost its lease, and others take its runs; it rejoins")
                await self.leader_task.vacate()
                await self._commits.between(self._give_up_all)
                self.store.has_company = True
                await self.membership.enter(self.lease.seconds)
                await self.lease.renew()
            elif not me.is_serving:
                await self._declare(State.SERVING)
            elif me.can_lead != self._role.can_lead():
                await self.membership.declare_can_lead(not me.can_lead)
            else:
                return me, members

    async def _step_down(self) -> None:
        async def give_up() -> None:
            self._ownership.give_up(frozenset({LEADER}))
            await self.leader_task.forget_work()

        logger.warning("this node cannot reach its broker, so one that can is to lead")
        await self.leader_task.vacate()
        await self._commits.between(give_up)
        await self.membership.release([LEADER])

    async def _give_up_all(self) -> None:
        self._ownership.give_up(self.store.shards.held)
        self._ownership.recovery.close()
        await self.leader_task.forget_work()
        if self.store.writer.is_forgotten:
            self.store.writer.start_afresh()
            self._relay.write_off()
        self._rebalancer.resume()

    async def _before_taking(self) -> None:
        await self.change_follower.catch_up()  # The last holder's changes must be shown before this node's.
        self._relay.inherit_stored()

    def _notified(self, topic: Topic, node: int) -> None:
        if topic is Topic.MEMBERS:
            self._membership_changed.set()
        elif topic is Topic.MESSAGES and node == self.id:
            self._commits.check_queue()
        elif topic is Topic.CHANGES and node != self.id:
            self.change_follower.waiting.set()


async def _end(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
