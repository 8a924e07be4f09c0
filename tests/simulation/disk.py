"""The real store on a disk that is slow and fills up, in a process that can die around any commit."""

from mqttflow import StoreError
from mqttflow.runtime.store.lmdb.store import LmdbStore
from tests.support.inline_committer import InlineCommitter

from .virtual_time import at_once


class FaultyStore(LmdbStore):
    committer_class = InlineCommitter

    def __init__(self, folder, world):
        super().__init__(folder)
        self.world = world
        self.dead = False
        self.commits, self.flush_every = 0, (3, 20, 1000)[world.seed % 3]

    async def commit(self, batch):
        world = self.world
        await world.disk_delay()
        self.maybe_die()
        if world.rng.random() < world.failure_rate:
            raise StoreError("the disk is full")
        self.write(batch)
        world.oracle.committed(batch)
        world.broker.committed(batch)
        await world.disk_delay()
        self.maybe_die()

    def write(self, batch):
        at_once(super().commit(batch))
        self.commits += 1
        turn, rest = divmod(self.commits, self.flush_every)
        if not rest:
            at_once(self._committer.advance_background() if turn % 4 else self._committer.flush())

    async def close(self):
        if self.dead:  # The next start must replay the log.
            self._committer.abandon()
        await super().close()

    def maybe_die(self):
        if not self.dead and self.world.rng.random() < self.world.crash_rate:
            self.world.crash()
        if self.dead:
            raise StoreError("the process is dead")
