"""The test engine as two nodes on PostgreSQL. A test talks to one; the other leads, and holds half of the runs."""

import asyncio
from functools import partial

import psycopg

from mqttflow.runtime.commit.clock import Clock
from mqttflow.runtime.commit.participant import OnCommit
from mqttflow.runtime.store.opening import open_store
from mqttflow.runtime.store.shards import SPREAD
from mqttflow.testing import TestEngine

KEPT_TABLES = {"cluster", "migrations", "shards"}


def empty(url):
    """Far quicker than making the schema anew."""
    with psycopg.connect(url, autocommit=True) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'mqttflow'")
        deletes = [f"DELETE FROM mqttflow.{name}" for (name,) in tables if name not in KEPT_TABLES]
        connection.execute(";".join(["SET session_replication_role = replica", *deletes]))  # It skips foreign keys.


class StillSharedClock(Clock):
    """Both nodes have one steady time, whenever they start."""

    def __init__(self, time, steady_at_start):
        super().__init__(lambda: time.system * 1000, lambda: time.elapsed * 1000)
        self._steady = steady_at_start + time.elapsed


class TwoNodes(TestEngine):
    def __init__(self, workflows, url, **options):
        super().__init__(workflows, url, **options)
        self._steady_at_start = self._time.system
        self._leader = None

    @property
    def runtimes(self):
        return [self._leader, self.runtime]

    def _clock(self):
        return StillSharedClock(self._time, self._steady_at_start)

    async def _start_nodes(self):
        self._leader = self._make_runtime(self._classes, await open_store(self._data), self._settings)
        await self._leader.open()
        await super()._start_nodes()
        self.broker.connect(self._leader)
        async with asyncio.timeout(20):
            while len(self.runtime.store.shards.held) < SPREAD // 2:
                await asyncio.sleep(0.002)
        for sender, receiver in (self.runtimes, self.runtimes[::-1]):
            sender.join(OnCommit(partial(_tell_of_stored_messages, receiver)))
            receiver.core.commits.check_queue()
        self.runtime.ask = partial(self._ask_and_let_the_leader_act, self.runtime.ask)

    async def _ask_and_let_the_leader_act(self, ask, command):
        """This node can read an answer before the leader's commit of it has returned, and so before it stops a step."""
        try:
            return await ask(command)
        finally:
            if not self._leader.failure:
                await self._leader.core.commits.between(partial(asyncio.sleep, 0))

    async def _close(self, *grace_seconds):
        """Both give notice first, so that neither takes over from the other."""
        await asyncio.gather(*(runtime.core.node.give_notice() for runtime in self.runtimes))
        await asyncio.gather(self._leader.close(*grace_seconds), super()._close(*grace_seconds))


def _tell_of_stored_messages(receiver, batch):
    """While PostgreSQL's notification was on its way, `settle` would find both nodes idle."""
    if batch.stored_messages:
        receiver.core.commits.check_queue()
