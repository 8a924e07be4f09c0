"""Replays long histories a slice at a time, between the messages of other runs.

Meanwhile the run takes entries as a blocked one does: they are stored, and given to its code afterwards. A `Held` row
makes sure that it is woken if the process dies before that.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from time import thread_time

from msgspec.structs import replace

from ..execution.execution import Execution
from ..execution.runner import Blocked
from ..model.journal import History
from ..model.messages import Job
from ..model.records import Run
from ..model.rows import Held
from .cache import LONG_ENTRIES, LoadedRun
from .component import RunComponent

AT_ONCE_SECONDS = 0.05  # A long history that takes less processor time than this is replayed at once.

Then = Callable[[LoadedRun], Awaitable[None]]


@dataclass(slots=True)
class Replay:
    execution: Execution
    slices: Iterator[None]
    then: list[Then] = field(default_factory=list)
    blocked: Blocked | None = None

    def advance(self) -> bool:
        """Replay one slice. True once there are no more."""
        try:
            for _ in self.slices:
                return False
        except Blocked as blocked:
            self.blocked = blocked
        return True

    def fits(self, run: Run) -> bool:
        """False if the run has ended or moved on since, here or on another node."""
        then = self.execution.state.run
        return run.can_execute and (then.nonce, then.activated) == (run.nonce, run.activated)


@dataclass(eq=False)
class Replays(RunComponent):
    def __post_init__(self) -> None:
        self._waiting: dict[str, Replay] = {}
        self._done = asyncio.Event()  # It is clear while a slice is scheduled.
        self._done.set()

    async def wake(self, loaded: LoadedRun, then: Then | None = None) -> Execution | None:
        """Like `Driver.wake`, but also None while the replay goes on. `then` is called once it is over."""
        run = loaded.run
        is_long = not loaded.execution and run.activated > LONG_ENTRIES and run.can_execute
        if is_long and (replay := self._waiting.get(run.id) or await self._begin(loaded)):
            self._runs.change(loaded)
            run.due = run.due_at = None
            self._commits.batch.put(Held(run.id))
            if then:
                replay.then.append(then)  # At once, since the last slice may follow in this batch.
                self._commits.after_failure.append(partial(replay.then.remove, then))
            return None
        execution = await self._driver.wake(loaded)
        if then:
            await then(loaded)
        return execution

    async def until_done(self) -> None:
        while not self._done.is_set():
            await self._done.wait()

    def close(self) -> None:
        for id in list(self._waiting):
            self._forget(id)

    async def _begin(self, loaded: LoadedRun) -> Replay | None:
        """None if there is nothing left to do in the background."""
        run = loaded.run
        history = await self._runs.history(loaded, whole=False)
        if history.damage:
            return None
        try:
            execution = self._runner.create(replace(run))
        except Blocked:
            return None
        replay, began = Replay(execution, self._runner.replay(execution, history)), thread_time()
        while not replay.advance():
            if thread_time() - began > AT_ONCE_SECONDS:
                self._waiting[run.id] = replay
                self._commits.after_commit.append(self._schedule)
                self._commits.after_failure.append(partial(self._forget, run.id))
                return replay
        self._take_over(loaded, replay, history)
        return None

    def _forget(self, id: str) -> None:
        if replay := self._waiting.pop(id, None):
            self._runner.discard(replay.execution)

    def _schedule(self) -> None:
        if self._waiting and self._done.is_set():
            self._done.clear()
            self._commits.submit(Job(self._next_slice), self._slice_done)

    def _slice_done(self, _: object) -> None:
        self._done.set()
        self._schedule()

    async def _next_slice(self) -> None:
        for id, replay in list(islice(self._waiting.items(), 1)):
            if replay.advance():
                del self._waiting[id]
                go_on = partial(self._go_on, id, replay.then)
                self._commits.after_failure.append(partial(self._commits.submit, Job(go_on, id)))
                loaded = await self._runs.find(id)
                history = loaded and not loaded.execution and await self._runs.history(loaded, whole=False)
                if loaded and history and not history.damage and replay.fits(loaded.run):
                    self._take_over(loaded, replay, history)
                else:
                    self._runner.discard(replay.execution)
                await go_on()

    async def _go_on(self, id: str, thens: list[Then]) -> None:
        async def put_timers_back(loaded: LoadedRun) -> None:
            self._runs.change(loaded)
            if loaded.execution:  # A due timer fires now, or the run could leave memory and be replayed for ever.
                self._driver.tick(loaded, loaded.execution)

        if self._commits.store.shards.holds(id):
            self._commits.batch.delete(Held(id))
        for then in (put_timers_back, *thens):
            if loaded := await self._runs.find(id):
                await self.wake(loaded, then)  # After a failed commit, this replays it again.

    def _take_over(self, loaded: LoadedRun, replay: Replay, history: History) -> None:
        execution = replay.execution
        if replay.blocked:
            self._driver.block(loaded, replay.blocked.failure)
            return
        execution.state.run, execution.loop.ran, loaded.execution = loaded.run, False, execution
        # The outcomes of pending operations may have been stored in the meantime.
        for ref, operation in execution.operations.pending.items():
            operation.checkpoint = history.checkpoints[ref]
        self._driver.catch_up(loaded, history)
