"""One schedule: a server that crashes, a disk that fails, and clients that send again until they are answered."""

import asyncio
import hashlib
import json
import math
import random
import tempfile
from pathlib import Path
from unittest import mock

from mqttflow import Settings, StoreError
from mqttflow.runtime import pump
from mqttflow.runtime.clock import Clock
from mqttflow.runtime.core import Runtime
from mqttflow.runtime.store import lmdb_index
from mqttflow.runtime.store.lmdb import LmdbStore
from mqttflow.runtime.store.records import Caller, Status, Subscription
from mqttflow.topics.service import Service

from .oracle import Oracle
from .programs import PAUSES, SIGNALS, Alarm, Program, generate
from .virtual_time import VirtualLoop

EPOCH_NS = 1_800_000_000 * 10**9
MOST_CRASHES = 4  # One more could rightly block a long step as the cause of them all.
PATIENCE_SECONDS = 1000

# The faults are simulated at the commit, so the syncs themselves would only cost time.
SCRATCH = "/dev/shm" if Path("/dev/shm").is_dir() else None


class FaultyStore(LmdbStore):
    def __init__(self, folder, world):
        super().__init__(folder)
        self.world = world
        self.dead = False

    async def commit(self, batch):
        world = self.world
        await world.disk_delay()
        self.maybe_die()
        if world.chance.random() < world.failure_rate:
            raise StoreError("the disk is full")
        self.write(batch)
        world.oracle.committed(batch)
        await world.disk_delay()
        self.maybe_die()

    def write(self, batch):
        with self.env.begin(write=True) as txn:
            self._stage(txn, batch)
        self._index.committed()

    def maybe_die(self):
        if not self.dead and self.world.chance.random() < self.world.crash_rate:
            self.world.crash()
        if self.dead:
            raise StoreError("the process is dead")


class World:
    store_class = FaultyStore

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.oracle = Oracle()
        self.crash_rate = chance.choice([0, 0.02, 0.1])
        self.failure_rate = chance.choice([0, 0, 0.15])
        self.sync_seconds = chance.choice([0, 0.001, 0.05])
        self.settings = Settings(cached_runs=chance.choice([0, 1, 100]))
        self.crashes = 0
        self.service = None
        self.fingerprint = hashlib.sha256()
        self._answers = {}

    def play(self):
        """The promises that were broken."""
        Program.world = self
        with (
            # The pump pauses by real time, so here it does so after every message or never.
            mock.patch.object(pump, "SLICE_SECONDS", self.chance.choice([-1, math.inf])),
            mock.patch.object(lmdb_index, "YOUNG_SERIALS", self.chance.choice([0, 1, 3, 256])),
            tempfile.TemporaryDirectory(dir=SCRATCH) as folder,
            asyncio.Runner(loop_factory=VirtualLoop) as runner,
        ):
            runner.run(self._play(folder))
        return self.oracle.violations

    async def _play(self, folder):
        self._up, self._down = asyncio.Event(), asyncio.Event()
        server = asyncio.create_task(self._serve(folder))
        clients = [self._client(f"run-{n}") for n in range(self.chance.randint(1, 3))]
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await asyncio.gather(*clients, self._device(), self._operator())
                await self._all_ended()
        except TimeoutError:
            self.oracle.check(False, "the schedule never came to rest")
        if server.done():
            server.result()
        self.crash_rate = self.failure_rate = 0
        await self._online()
        await asyncio.sleep(5)
        self.oracle.audit()
        server.cancel()
        await asyncio.wait([server])

    async def _serve(self, folder):
        loop = asyncio.get_running_loop()
        while True:
            store = self.store_class(folder, self)
            clock = Clock(lambda: EPOCH_NS + int(loop.time() * 1e9), lambda: int(loop.time() * 1e9))
            chance = random.Random(self.chance.random())
            runtime = Runtime([Program, Alarm], store, self.settings, clock=clock, chance=chance)
            service = self.service = self.make_service(runtime)
            service.feed(self._deliver).watch("workflows/#")
            runtime.devices.attach(self)
            runtime.pump.on_close.append(lambda committed: committed or self.oracle.rolled_back())
            self.oracle.store = store
            await runtime.open()
            self._up.set()
            try:
                await self._down.wait()
            finally:
                await runtime.close(0)
            self._down = asyncio.Event()
            await asyncio.sleep(self.chance.choice(PAUSES))

    def make_service(self, runtime):
        return Service(runtime)

    def crash(self):
        if self.oracle.store and self.crashes < MOST_CRASHES:
            self.crashes += 1
            self.oracle.store.dead = True
            self.oracle.died()
            self._up.clear()
            self._down.set()

    async def disk_delay(self):
        if self.sync_seconds:
            await asyncio.sleep(self.sync_seconds * self.chance.random())

    async def _online(self):
        while not self.oracle.store or not self._up.is_set():
            await self._up.wait()
            await asyncio.sleep(0)

    # The broker's side of the engine.

    def listen(self, filter):
        pass

    unlisten = listen

    def send(self, outgoing):
        if self.oracle.store:
            self.oracle.published(outgoing)
            self.service.runtime.devices.handed_over(outgoing)

    def _deliver(self, topic, payload, retained):
        self.oracle.event(topic, payload, retained)
        if self.oracle.store and payload:
            event = json.loads(payload)
            self.fingerprint.update(f"{topic} {event.get('seq')} {event.get('updated_at')}".encode())
            if not retained and (answered := self._answers.pop(event["topic"], None)):
                answered(topic.endswith("accepted"))

    # The clients.

    async def _until_answered(self, send):
        """`send` gets the function to call when it is acknowledged, and is called again after a crash."""
        while True:
            await self._online()
            life, down, answer = self.oracle.life, self._down, asyncio.Event()
            send(lambda life=life, answer=answer: life == self.oracle.life and answer.set())
            waits = [asyncio.create_task(event.wait()) for event in (answer, down)]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()
            if answer.is_set():
                return

    async def _command(self, subtopic, value=None, on_accepted=lambda: None):
        topic, payload = f"workflows/{subtopic}", json.dumps(value).encode()

        def send(acknowledge):
            def answered(accepted):
                if accepted:
                    on_accepted()
                acknowledge()

            self._answers[topic] = answered
            for _ in range(self.chance.choice([1, 1, 2])):  # A redelivery.
                self.service.command(topic, payload, Caller("client"), None)

        await self._until_answered(send)

    async def _client(self, id):
        chance, oracle = self.chance, self.oracle
        programs = [generate(chance, chance.randint(1, 3)) for _ in range(chance.choice([1, 1, 2]))]
        await self._command(
            f"Program/start/{id}", {"programs": programs, "taken": []}, lambda: oracle.start_accepted(id)
        )
        for n in range(chance.randrange(6)):
            await asyncio.sleep(chance.choice(PAUSES))
            name, luck = chance.choice(SIGNALS), chance.random()
            if luck < 0.15:
                await self._command(f"{id}/cancel", {"force": luck < 0.04})
            elif luck < 0.3:
                await self._command(f"{id}/resume")
            else:
                value = f"{name}{n}"
                accepted = lambda name=name, value=value: oracle.signal_accepted(id, name, value)  # noqa: E731
                await self._command(f"{id}/signal/{name}/{value}", value, accepted)
        await self._all_ended(id)
        if oracle.run(id) and oracle.run(id).status is Status.FAILED:
            await self._command(f"{id}/resume")

    async def _device(self):
        for n in range(self.chance.randrange(5)):
            await asyncio.sleep(self.chance.choice(PAUSES))
            topic, payload = self.chance.choice(["device/0", "device/1", "alarm/x"]), b"%d" % n

            def send(acknowledge, topic=topic, payload=payload):
                listening = [each for each in self.oracle.rows(Subscription) if each.filter == topic]

                def done():
                    if self.oracle.store:
                        self.oracle.message_acknowledged(payload, listening)
                        acknowledge()

                if self.service.wants(topic, payload):
                    self.service.message(topic, payload, Caller("device"), done)
                else:
                    done()

            await self._until_answered(send)

    async def _operator(self):
        """Pulls the plug between commits too."""
        for _ in range(self.chance.randrange(3) if self.crash_rate else 0):
            await asyncio.sleep(self.chance.choice(PAUSES) * self.chance.random())
            await self._online()
            self.crash()

    async def _all_ended(self, id=None):
        pause = 0.05
        while True:
            await self._online()
            if all(run.ended is not None for run in self.oracle.runs() if id in (None, run.id)):
                return
            await asyncio.sleep(pause := pause * 2)
