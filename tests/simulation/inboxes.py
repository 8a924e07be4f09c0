"""A meter that reads an inbox and signals across `continue_as_new`. Each one it took is read, or is reported."""

import asyncio
import re
from contextlib import suppress
from functools import partial

from mqttflow.runtime.model.rows import Rejection, StoredMessage

from .scenario import PAUSES, Observed, Scenario, work

ID = "meter"
TOPIC = "meter/reading"
WITHOUT_A_GAP = ("open", "just_closed", "closed_before_a_step", "read_by_a_task", "ended_by_a_task", "opened_late")
WITH_A_GAP = ("closed_before_a_sleep", "closed_twice", "never_opened")
DROPPED = re.compile(rf"run {ID} closed its inbox on \S+ with (\d+) unread")


class Meter(Observed):
    """Its input has one plan for each history."""

    async def run(self, ctx):
        await self.follow_deployment()
        self.scenario = self.world.scenarios[Inboxes]
        style, self.count, self.pause, signals = ctx.input[0]
        with suppress(TimeoutError):
            for _ in range(signals):
                self.report(self.scenario.signals_read.__setitem__, await ctx.signal("tick", timeout=self.pause))
        await getattr(self, style)()
        self.end()

    def end(self):
        if later := self.ctx.input[1:]:
            self.ctx.continue_as_new(later)
        if self.scenario.fails:
            raise ValueError("the meter is broken")

    def subscribe(self):
        wants = self.scenario.wants
        where = (lambda message: wants(int(message.text))) if self.scenario.has_where else None
        return self.ctx.subscribe(TOPIC, where=where)

    async def read(self, inbox):
        self.report(self.scenario.set_listening, True)
        with suppress(TimeoutError):
            for _ in range(self.count):
                self.report(self.scenario.read.__setitem__, int((await inbox.next(3)).text))
                await self.ctx.step("count", work, self.pause)

    async def open(self):
        async with self.subscribe() as inbox:
            await self.read(inbox)
            self.end()

    async def just_closed(self):
        async with self.subscribe() as inbox:
            await self.read(inbox)

    async def closed_before_a_step(self):
        await self.just_closed()
        await self.ctx.step("save", work, self.pause)

    async def read_by_a_task(self):
        async def read_and_stay():
            async with self.subscribe() as inbox:
                await self.read(inbox)
                await asyncio.Event().wait()

        self.reader = asyncio.create_task(read_and_stay())
        await self.ctx.sleep(self.pause + 0.5)

    async def ended_by_a_task(self):
        async def end_soon():
            await self.ctx.sleep(self.pause + 0.5)
            self.end()

        async with self.subscribe() as inbox, asyncio.TaskGroup() as group:
            group.create_task(end_soon())
            await self.read(inbox)

    async def opened_late(self):
        await self.ctx.sleep(self.pause)
        await self.just_closed()

    async def closed_before_a_sleep(self):
        await self.just_closed()
        self.report(self.scenario.set_listening, False)
        await self.ctx.sleep(self.pause + 0.01)

    async def closed_twice(self):
        await self.closed_before_a_sleep()
        await self.closed_before_a_sleep()

    async def never_opened(self):
        await self.ctx.step("save", work, self.pause)
        self.report(self.scenario.set_listening, False)


class Inboxes(Scenario):
    workflows = (Meter,)

    def __init__(self, world):
        super().__init__(world)
        self.has_where = self.rng.random() < 0.4
        self.has_gaps = self.rng.random() < 0.35
        self.fails = self.rng.random() < 0.2
        self.read, self.signals_read = {}, {}
        self._handled, self._taken, self._signals_taken = [], [], []
        self._listening_since = None
        self._logged = self._cut_off = 0

    def wants(self, n):
        return not self.has_where or n % 3 != 0

    def set_listening(self, _, is_listening):
        self._listening_since = (self._listening_since or self.oracle.commits) if is_listening else None

    async def play(self):
        rng, styles = self.rng, WITHOUT_A_GAP + WITH_A_GAP * 2 * self.has_gaps
        plans = [
            [rng.choice(styles), rng.randint(1, 3), rng.choice(PAUSES), rng.randrange(3)]
            for _ in range(rng.randint(1, 4))
        ]
        self.world.log_readers.append(self._read_log)
        await self.world.command(f"Meter/start/{ID}", plans)
        after = 0
        for n in range(rng.randint(3, 16)):
            after += rng.choice(PAUSES) * rng.random()
            if rng.random() < 0.25:
                self.broker.publish(f"workflows/{ID}/signal/tick/{n}", b"%d" % n, after, partial(self._signalled, n))
            else:
                self.broker.publish(TOPIC, b"%d" % n, after, partial(self._routed, n))
        await self.maybe_cancel(ID)

    def _signalled(self, n):
        if self.oracle.has_signal(ID, "tick", n):
            self._signals_taken.append(n)

    def _routed(self, n):
        """The run has surely taken a message if it listened throughout that commit, and nothing is on its way to it."""
        oracle = self.oracle
        self._handled.append(n)
        cut_off = sum(each.count for each in oracle.rows(Rejection) if "has not opened again" in each.message)
        if cut_off > self._cut_off:  # The rejection says that it takes no more until it opens the inbox.
            self._cut_off, self._listening_since = cut_off, None
        listened = self._listening_since is not None and self._listening_since < oracle.commits
        run = oracle.run(ID)
        may_close_first = self.has_gaps and run.activated < run.entries  # Its code has yet to get an earlier entry.
        if listened and self.wants(n) and run.ended is None and not (may_close_first or oracle.rows(StoredMessage)):
            self._taken.append(n)

    def _read_log(self, line):
        if dropped := DROPPED.match(line):
            self._logged += int(dropped[1])

    def audit(self):
        oracle, read = self.oracle, list(self.read.values())
        wanted = [n for n in self._handled if self.wants(n)]
        refused, unread = oracle.refusals(TOPIC), oracle.unread(ID, "message")
        oracle.check(read == [n for n in wanted if n in read], f"the meter read {read} of {wanted}")
        missing = [n for n in self._taken if n not in read]
        reported = refused + unread + self._logged
        oracle.check(len(missing) <= reported, f"lost silently: the meter took {missing}, and {reported} were reported")
        oracle.check(unread <= len(self._handled) - len(read), f"the meter reported {unread} unread, which is too many")
        if read and not self.has_gaps and not oracle.refusals(TOPIC):
            skipped = [n for n in wanted if min(read[:1] + self._taken) <= n < read[-1] and n not in read]
            oracle.check(not skipped, f"not carried on: the meter skipped {skipped}")

        read, taken, unread = list(self.signals_read.values()), self._signals_taken, oracle.unread(ID, "signal")
        accounted = read == taken[: len(read)] and len(read) + unread == len(taken)
        oracle.check(accounted, f"the meter took the signals {taken}, read {read}, and reported {unread}")
