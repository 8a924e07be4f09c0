"""One schedule: a server that crashes, pauses and is badly deployed, and clients that send until they are answered."""

import asyncio
import hashlib
import json
import logging
import math
import random
import tempfile
from pathlib import Path
from unittest import mock

from mqttflow import Settings
from mqttflow.runtime import Runtime
from mqttflow.runtime.commit import commits
from mqttflow.runtime.commit.clock import Clock
from mqttflow.runtime.commit.participant import Participant
from mqttflow.runtime.execution import runner
from mqttflow.runtime.model.records import Caller, Status
from mqttflow.runtime.model.requests import ReplyTo
from mqttflow.runtime.model.rows import StoredMessage
from mqttflow.runtime.runs import replays
from mqttflow.runtime.store.lmdb import index
from mqttflow.topics.service import Service

from .alerts import Alerts
from .broker import Broker
from .clients import Programs
from .disk import FaultyStore
from .inboxes import Inboxes
from .limits import Limits
from .mistakes import Mistakes
from .operators import Operators
from .oracle import Oracle
from .requests import Requests
from .scenario import ADDED_STEP, PAUSES, Observed
from .schedules import Schedules
from .tasks import Tasks
from .timeouts import Timeouts
from .triggers import Triggers
from .virtual_time import EPOCH_SECONDS, VirtualLoop

SCENARIOS = (
    Programs,
    Programs,
    Programs,
    Inboxes,
    Triggers,
    Timeouts,
    Mistakes,
    Requests,
    Limits,
    Schedules,
    Tasks,
    Operators,
    Alerts,
)
MOST_CRASHES = 4  # One more could rightly block a long step as the cause of them all.
PATIENCE_SECONDS = 1000

# The faults are simulated at the commit, so the syncs themselves would only cost time.
SCRATCH = "/dev/shm" if Path("/dev/shm").is_dir() else None


class LogReader(logging.Handler):
    def __init__(self, read):
        super().__init__(logging.WARNING)
        self._read = read

    def emit(self, record):
        self._read(record.getMessage())


class Rollbacks(Participant):
    def __init__(self, oracle):
        self._oracle = oracle

    def batch_closed(self, committed):
        if not committed:
            self._oracle.rolled_back()


class World:
    store_class = FaultyStore

    def __init__(self, seed, *scenarios):
        """The seed picks one or two scenarios, unless they are given."""
        self.seed = seed
        self.rng = rng = random.Random(seed)
        self.oracle = Oracle()
        self.broker = Broker(self)
        self.crash_rate = rng.choice([0, 0.02, 0.1])
        self.failure_rate = rng.choice([0, 0, 0.15])
        self.sync_seconds = rng.choice([0, 0.001, 0.05])
        unread = rng.choice([3, 1000, 1000, 1000])
        self.settings = Settings(cached_runs=rng.choice([0, 1, 100]), max_unread_signals=unread)
        self.reply_readers = []
        self.chunk_readers = []
        picked = rng.sample(SCENARIOS, rng.choice([1, 1, 1, 2]))
        self.scenarios = {kind: kind(self) for kind in dict.fromkeys(scenarios or picked)}
        self.crashes = 0
        self.is_badly_deployed = False
        self.service = None
        self.log_readers = []
        self.fingerprint = hashlib.sha256()
        self._answers = {}

    def play(self):
        """The promises that were broken."""
        self._run()
        for kind, scenario in self.scenarios.items():
            if scenario.compares:
                calm = CalmWorld(self.seed, kind)
                calm._run()
                self.oracle.violations += calm.oracle.violations
                scenario.compare(calm.scenarios[kind])
        return self.oracle.violations

    def _run(self):
        Observed.world = self
        with (
            # These go by real time, so here they apply at every chance or never.
            mock.patch.object(commits, "SLICE_SECONDS", self.rng.choice([-1, math.inf])),
            mock.patch.object(runner, "REPLAY_SLICE_SECONDS", self.rng.choice([-1, -1, math.inf])),
            mock.patch.object(replays, "AT_ONCE_SECONDS", -1),
            mock.patch.object(replays, "LONG_ENTRIES", self.rng.choice([1, 4, 100])),
            mock.patch.object(index, "YOUNG_SERIALS", self.rng.choice([0, 1, 3, 256])),
            mock.patch.object(logging.getLogger("mqttflow"), "handlers", [LogReader(self._logged)]),
            tempfile.TemporaryDirectory(dir=SCRATCH) as folder,
            asyncio.Runner(loop_factory=VirtualLoop) as event_loop,
        ):
            event_loop.run(self._play(folder))

    async def _play(self, folder):
        self._up, self._down = asyncio.Event(), asyncio.Event()
        servers = [asyncio.create_task(self._serve(folder)), asyncio.create_task(self.broker.serve())]
        plays = [scenario.play() for scenario in self.scenarios.values()]
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await asyncio.gather(*plays, self._operate())
                await self.all_ended()
        except TimeoutError:
            self.oracle.check(False, "the schedule never came to rest")
        for server in servers:
            if server.done():
                server.result()
        self.crash_rate = self.failure_rate = 0
        await self.online()
        await asyncio.sleep(5)
        await self._audit()
        for server in servers:
            server.cancel()
        await asyncio.wait(servers)

    async def _audit(self):
        async for page in self.service.retained("workflows/+/events/result"):
            self.oracle.results.update((event["id"], event) for event in (json.loads(payload) for _, payload in page))
        self.oracle.audit()
        for scenario in self.scenarios.values():
            scenario.audit()

    async def _serve(self, folder):
        loop = asyncio.get_running_loop()
        workflows = [workflow for scenario in self.scenarios for workflow in scenario.workflows]
        while True:
            store = self.store_class(folder, self)
            clock = Clock(lambda: EPOCH_SECONDS * 10**9 + int(loop.time() * 1e9), lambda: int(loop.time() * 1e9))
            rng = random.Random(self.rng.random())
            runtime = Runtime(workflows, store, self.settings, clock=clock, rng=rng)
            service = self.service = self.make_service(runtime)
            service.feed(self._deliver, deliver_chunk=self._deliver_chunk).watch("workflows/#")
            self.broker.connect(runtime)
            runtime.join(Rollbacks(self.oracle))
            self.oracle.store = store
            await runtime.open(self)
            self._up.set()
            try:
                await self._down.wait()
            finally:
                await service.close(0)
            self._down = asyncio.Event()
            await asyncio.sleep(self.rng.choice([*PAUSES, 8]))

    def _logged(self, line):
        """A line that a failed commit logged is logged again, so only the committed one counts."""
        for read in self.log_readers:
            self.oracle.on_commit(lambda read=read: read(line))

    def make_service(self, runtime):
        return Service(runtime)

    def crash(self):
        if self.oracle.store and self.crashes < MOST_CRASHES:
            self.crashes += 1
            self.oracle.store.dead = True
            self.oracle.died()
            self._answers.clear()
            self._up.clear()
            self._down.set()

    async def disk_delay(self):
        if self.sync_seconds:
            await asyncio.sleep(self.sync_seconds * self.rng.random())

    @property
    def is_up(self):
        return bool(self.oracle.store) and self._up.is_set()

    async def online(self):
        while not self.is_up:
            await self._up.wait()
            await asyncio.sleep(0)

    # The broker's side of the engine.

    def listen(self, filter):
        pass

    unlisten = listen

    def send(self, outgoing):
        if self.oracle.store:
            self.oracle.published(outgoing)
            self._read_if_reply(outgoing.topic, outgoing.payload)
            self.service.runtime.handed_over(outgoing)

    def _read_if_reply(self, topic, payload):
        _, is_reply, subject = topic.partition("/reply/")
        for read in self.reply_readers if is_reply and self.oracle.store else ():
            read(subject, json.loads(payload))
        return is_reply

    def _deliver(self, topic, payload, retained):
        if self._read_if_reply(topic, payload):
            return
        self.oracle.event(topic, payload, retained)
        if self.oracle.store and payload:
            event = json.loads(payload)
            self.fingerprint.update(f"{topic} {event.get('seq')} {event.get('updated_at')}".encode())
            for answered in () if retained else self._answers.pop(event["topic"], ()):
                answered(topic.endswith("accepted"))

    def _deliver_chunk(self, topic, payload):
        for read in self.chunk_readers if self.oracle.store else ():
            read(json.loads(payload))

    # The clients.

    async def until_answered(self, send):
        """`send` gets the function to call when it is acknowledged, and is called again after a crash."""
        while True:
            await self.online()
            life, down, answer = self.oracle.life, self._down, asyncio.Event()
            send(lambda life=life, answer=answer: life == self.oracle.life and answer.set())
            waits = [asyncio.create_task(event.wait()) for event in (answer, down)]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()
            if answer.is_set():
                return

    async def command(self, subtopic, value=None, on_accepted=lambda: None):
        topic, payload = f"workflows/{subtopic}", json.dumps(value).encode()

        def send(acknowledge):
            def answered(accepted):
                if accepted:
                    on_accepted()
                acknowledge()

            self._answers.setdefault(topic, []).append(answered)
            for _ in range(self.rng.choice([1, 1, 2])):  # A redelivery.
                self.service.command(topic, payload, Caller("client"), None, reply_to=ReplyTo())

        await self.until_answered(send)

    async def all_ended(self, id=None, *, or_blocked=False):
        """Wait for that run, or for all runs and all input."""
        pause = 0.05
        while True:
            await self.unblock()
            await self.online()
            runs = [run for run in self.oracle.runs() if id in (None, run.id)]
            ended = all(run.ended is not None or (or_blocked and run.status is Status.BLOCKED) for run in runs)
            if ended and (id or (self.broker.is_empty and not self.oracle.rows(StoredMessage))):
                return
            await asyncio.sleep(pause := min(pause * 2, 20))

    # The operator.

    async def _operate(self):
        await asyncio.gather(self._pull_the_plug(), self._pause(), self._deploy_badly())

    async def _pull_the_plug(self):
        """Between commits too."""
        for _ in range(self.rng.randrange(3) if self.crash_rate else 0):
            await asyncio.sleep(self.rng.choice(PAUSES) * self.rng.random())
            await self.online()
            self.crash()

    async def _pause(self):
        for _ in range(self.rng.choice([0, 0, 1, 3])):
            await asyncio.sleep(self.rng.choice(PAUSES) * self.rng.random())
            asyncio.get_running_loop().pause(self.rng.choice([0.1, 2, 15]))

    async def _deploy_badly(self):
        if self.rng.random() < 0.25:
            await asyncio.sleep(self.rng.choice(PAUSES) * self.rng.random())
            await self.online()
            self.is_badly_deployed = True
            self.crash()
            await self.online()
            await asyncio.sleep(self.rng.choice([0.3, 2, 8]))
            self.is_badly_deployed = False
            await self.unblock()

    async def unblock(self):
        """Resume the runs that a bad deployment blocked, or give one up."""
        await self.online()
        for run in [] if self.is_badly_deployed else self.oracle.runs():
            if run.status is Status.BLOCKED and ADDED_STEP in run.error.message:
                gives_up = self.rng.random() < 0.2
                await (
                    self.command(f"{run.id}/cancel", {"force": True}) if gives_up else self.command(f"{run.id}/resume")
                )


class CalmWorld(World):
    """Nothing fails and no run leaves memory, so nothing is replayed."""

    def __init__(self, seed, *scenarios):
        super().__init__(seed, *scenarios)
        self.crash_rate = self.failure_rate = 0
        self.settings = Settings()

    async def _operate(self):
        pass
