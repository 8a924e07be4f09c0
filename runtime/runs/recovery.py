"""Takes up the runs that another process left with a step under way, and finds a step that keeps killing the process.

Every step that was under way in a crash is a suspect. The more crashes it has been in, the fewer others it is tried
with, so that the innocent ones finish. Two crashes may well have come from outside, so they cost almost no time.
"""

from __future__ import annotations

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..errors import StoreError
from ..execution.operation import Operation
from ..model.messages import Job
from ..model.records import Cause, Link, Status
from ..store.shards import shard_of
from ..values.failures import Failure
from .cache import LoadedRun
from .component import RunComponent, RunWork
from .replays import Replays

PAGE = 256
CRASHES_TO_BLOCK = 5  # A step is blocked if it ran alone in the last of these. Otherwise it gets one more try.
TRIAL_SECONDS = 30  # A group of suspects that lasts this long no longer holds up the next.


class Trial(NamedTuple):
    groups: int  # The most groups that the suspects are divided into.
    seconds: float  # The longest that the last group is held up.


# By the number of crashes.
TRIALS = {2: Trial(16, 1), 3: Trial(8, 300), 4: Trial(sys.maxsize, 300), 5: Trial(sys.maxsize, 300)}


@dataclass(eq=False)
class Recovery(RunComponent):
    _replays: Replays

    def __post_init__(self) -> None:
        # By the number of crashes, and each with whether it was under way in the last.
        self._suspects: defaultdict[int, dict[Link, bool]] = defaultdict(dict)
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def done(self) -> bool:
        return all(task.done() for task in self._tasks)

    async def interrupted(self, shards: frozenset[int]) -> list[str]:
        """The runs with a step under way, oldest first. Call it before this node works in these shards."""
        pages = self._commits.store.run_pages(PAGE, Status.RUNNING)
        return [run.id async for page in pages for run in page if shard_of(run.id) in shards][::-1]

    def start(self, ids: list[str], crashed: frozenset[int]) -> None:
        """`crashed` holds the shards whose last process died instead of stopping."""
        if ids:
            self._tasks.add(task := asyncio.create_task(self._recover_all(ids, crashed), name="mqttflow-recovery"))
            task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _recover_all(self, ids: list[str], crashed: frozenset[int]) -> None:
        with suppress(StoreError):  # The engine has stopped, and its next start finds these runs again.
            await self._each(ids, partial(self._recover, crashed))
            await self._replays.until_done()  # A run with a long history may be a suspect too.
            await self._try_suspects()

    async def _try_suspects(self) -> None:
        suspects, self._suspects = self._suspects, defaultdict(dict)
        accused = suspects[CRASHES_TO_BLOCK]
        if len(culprits := [link for link, has_just_crashed in accused.items() if has_just_crashed]) == 1:
            del accused[culprits[0]]
            await self._each_step(culprits, self._block)
        for crashes, trial in TRIALS.items():
            links = list(suspects[crashes])
            groups = min(trial.groups, len(links))
            for n in range(groups):
                group = links[n * len(links) // groups : (n + 1) * len(links) // groups]
                await self._each_step(group, self._driver.relaunch)
                completed = asyncio.Event()
                self._executor.when_completed(group, completed.set)
                with suppress(TimeoutError):
                    await asyncio.wait_for(completed.wait(), min(TRIAL_SECONDS, trial.seconds / groups))

    async def _each_step(self, links: list[Link], work: Callable[[LoadedRun, Operation], None]) -> None:
        """Leaves out those that are no longer parked."""
        by_run = defaultdict(list)
        for link in links:
            by_run[link.run].append(link)

        async def work_on(id: str) -> None:
            loaded = await self._runs.find(id)
            for link in by_run[id]:
                if loaded and loaded.run.nonce == link.nonce and await self._driver.wake(loaded):
                    operation = loaded.pending.get(link.ref)
                    if operation is not None and operation.checkpoint.parked:
                        work(loaded, operation)

        await self._each(list(by_run), work_on)

    async def _each(self, ids: list[str], work: RunWork) -> None:
        for first in range(0, len(ids), PAGE):  # One page a commit, so that new commands are served in between.
            page = ids[first : first + PAGE]
            if await self._commits.ask(Job(partial(self._sweep, page, work))) < len(page):
                # This job queues behind the runs' own jobs.
                await self._commits.ask(Job(partial(self._sweep, [], work)))

    async def _recover(self, crashed: frozenset[int], id: str) -> None:
        loaded = await self._runs.find(id)
        if loaded and loaded.run.status is Status.RUNNING:
            change = self._runs.change(loaded)
            loaded.run.attempt += 1
            change.state = True
            self._driver.begin_turn(change, Cause.RECOVERY)
            await self._replays.wake(loaded, partial(self._take_up_all, loaded.run.nonce, shard_of(id) in crashed))

    async def _take_up_all(self, nonce: bytes, crashed: bool, loaded: LoadedRun) -> None:
        for operation in list(loaded.pending.values()) if loaded.run.nonce == nonce else ():
            if loaded.execution and not self._executor.is_in_flight(loaded.run.link(operation.checkpoint)):
                self._take_up(loaded, operation, crashed)

    def _take_up(self, loaded: LoadedRun, operation: Operation, crashed: bool) -> None:
        checkpoint = operation.checkpoint
        if checkpoint.queue is not None:
            return  # The attempt is with a worker, or waits for one, and has outlived the process.
        if not operation.handler.runs_body or operation.backoff or operation.cancelling:
            self._driver.relaunch(loaded, operation)
            return
        has_just_crashed = crashed and not checkpoint.parked
        checkpoint.crashes += has_just_crashed
        if checkpoint.crashes > CRASHES_TO_BLOCK:
            self._block(loaded, operation)
        elif checkpoint.crashes in TRIALS:
            checkpoint.parked = True
            self._runs.change(loaded).save(checkpoint)
            self._suspects[checkpoint.crashes][loaded.run.link(checkpoint)] = has_just_crashed
        else:
            self._driver.relaunch(loaded, operation)

    def _block(self, loaded: LoadedRun, operation: Operation) -> None:
        checkpoint = operation.checkpoint
        why = (
            f"The process died {checkpoint.crashes} times while step {checkpoint.step!r} was under way, also when "
            "it was tried alone. Mend the step (a crash in native code, or too much memory?), then resume."
        )
        self._driver.block(loaded, Failure("CrashLoop", why, ""))
