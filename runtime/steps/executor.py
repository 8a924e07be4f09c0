"""The step bodies that are under way. One starts only after the commit that records it as pending.

They are kept apart from their runs, which may leave memory or be blocked in the meantime.
"""

from __future__ import annotations

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ..api.lifespan import Lifespan
from ..commit.commits import Commits
from ..commit.participant import Participant
from ..execution.call import Call
from ..execution.execution import Execution
from ..execution.kinds.table import HANDLERS
from ..model.messages import Finish, Heartbeat, Spent, TaskEnded
from ..model.records import Checkpoint, Cost, Link, Run
from ..model.tasks import DEFAULT_QUEUE
from ..sandbox.loop_guard import LoopGuard
from ..sandbox.threads import Threads
from ..settings import Settings
from ..store.shards import shard_of
from .attempt import Attempt, AttemptKey, StepResources
from .pacing import Pacer
from .processes import TaskProcesses, usable_cores
from .starting import start_all
from .streams import Streams
from .tasks import send_to_queue
from .timeouts import AwakeClock


class StepExecutor(Participant):
    def __init__(
        self,
        commits: Commits,
        limits: Settings,
        rng: random.Random,
        start_atomic: Callable[[Attempt], None],
        intercept: Callable[[Attempt], None] | None,
        tasks_in_process: bool,
        lifespans: Sequence[Lifespan[Any]] | None,
    ) -> None:
        self.store = commits.store
        self.limits = limits
        self.rng = rng
        self.in_flight: dict[AttemptKey, Attempt] = {}
        self.guard = LoopGuard(self.in_flight)
        self.streams = Streams()
        self.intercept = intercept  # Lets a test replace a step's function.
        self._commits = commits
        self._start_atomic = start_atomic
        self._begin = Pacer(self._start_current).add if self.store.remote else self._start
        self._threads = Threads(sliced=True)
        size = limits.task_processes or usable_cores()
        self._processes = None if tasks_in_process else TaskProcesses(size, limits, lifespans)
        slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(limits.step_threads))
        self._resources = StepResources(
            self.store,
            limits,
            rng,
            self._threads,
            slots,
            self.guard,
            AwakeClock(),
            self._hand_in,
            self._report_cost,
            self._save_heartbeat,
            self.streams,
            self._processes,
        )
        self._launched: list[Attempt] = []
        self._completed: list[Attempt] = []
        self._cancelled: list[Attempt] = []
        self._watchers: list[tuple[set[AttemptKey], Callable[[], object]]] = []
        self._paused: frozenset[int] = frozenset()
        self._held_back: dict[AttemptKey, Attempt] = {}
        self._draining = self._abandoned = False

    def launch(self, run: Run, checkpoint: Checkpoint, call: Call) -> bool:
        key = (run.nonce, checkpoint.step, checkpoint.invocation)
        if key in self.in_flight or checkpoint.queue is not None:
            if checkpoint.queue is not None and checkpoint.parked:  # It has failed while its run could not execute.
                self._commits.post(TaskEnded.of(run.link(checkpoint), checkpoint.attempt, None, checkpoint.error))
            return False
        if call.task and self.is_for_a_worker(call):
            send_to_queue(self._commits, run, checkpoint, call, self.limits)
            return True
        attempt = self.in_flight[key] = Attempt(self._resources, key, run, checkpoint, call, checkpoint.attempt + 1)
        self._launched.append(attempt)
        call.launched = True
        return True

    def is_for_a_worker(self, call: Call) -> bool:
        return call.task is not None and call.task.queue != DEFAULT_QUEUE and self._processes is not None

    def is_in_flight(self, link: Link) -> bool:
        return _key(link) in self.in_flight

    def cancel(self, link: Link) -> bool:
        """False if no body is under way."""
        attempt = self.in_flight.get(_key(link))
        if attempt:
            self._cancelled.append(attempt)
        return attempt is not None

    def withdraw(self, link: Link) -> None:
        """After the commit, take back an attempt whose body is still waiting to begin."""
        if attempt := self.in_flight.get(_key(link)):
            self._commits.after_commit.append(attempt.withdraw)

    def is_current(self, attempt: Attempt) -> bool:
        """False once the engine has given the attempt up, or its run has gone to another node, even if it came back."""
        return not self._abandoned and self.in_flight.get(attempt.key) is attempt

    def _hand_in(self, attempt: Attempt, finish: Finish) -> None:
        if self.is_current(attempt):
            self._commits.submit(finish)
        elif finish.cost:
            self._report_cost(attempt, finish.cost)

    def _report_cost(self, attempt: Attempt, cost: Cost) -> None:
        spent = Spent.of(attempt.run.link(attempt.checkpoint), cost)
        self._commits.submit(self._commits.posting(spent) if self.store.remote else spent)  # The run may have moved.

    def _save_heartbeat(self, attempt: Attempt, details: bytes) -> None:
        self._commits.submit(Heartbeat.of(attempt.run.link(attempt.checkpoint), attempt.number, details))

    def complete(self, finish: Finish) -> Attempt | None:
        """The attempt that this outcome ends, if one was in flight."""
        if attempt := self.in_flight.pop((finish.nonce, finish.step, finish.invocation), None):
            self._completed.append(attempt)
        return attempt

    def when_completed(self, links: list[Link], callback: Callable[[], object]) -> None:
        if keys := {_key(link) for link in links if self.is_in_flight(link)}:
            self._watchers.append((keys, callback))
        else:
            callback()

    def when_unused(self, execution: Execution, callback: Callable[[], None]) -> None:
        pending = execution.operations.pending.values()
        launched = (each for each in pending if type(each.request) is Call and each.request.launched)
        self.when_completed([execution.state.run.link(each.checkpoint) for each in launched], callback)

    def pause(self, shards: frozenset[int]) -> None:
        """Start no body in these shards, and go on in all others."""
        self._paused = shards
        parked, self._held_back = self._held_back, {}
        self._begin(list(parked.values()))

    def busy_shards(self) -> Counter[int]:
        return Counter(
            shard_of(attempt.run.id) for key, attempt in self.in_flight.items() if key not in self._held_back
        )

    def drop_foreign(self) -> None:
        """Between batches: give up the bodies of runs that this node no longer holds."""
        lost = {key for key, attempt in self.in_flight.items() if not self.store.shards.holds(attempt.run.id)}
        for key in lost:
            self.in_flight.pop(key).cancel()
            self._held_back.pop(key, None)
        self._tell_watchers(lost)

    async def close(self, grace_seconds: float) -> None:
        """Start no more. What does not return in time stays pending, and runs again after the restart."""
        self._draining = True
        if tasks := self._tasks():
            await asyncio.wait(tasks, timeout=grace_seconds)
        self._abandoned = True
        for attempt in self.in_flight.values():
            attempt.cancel()
        if tasks := self._tasks():
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)
        for attempt in self.in_flight.values():
            if attempt.meter:
                attempt.meter.flush()
            if attempt.heartbeats:
                attempt.heartbeats.flush()
        if self._processes:
            await self._processes.close()
        self.guard.close()
        self._threads.close()

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [attempt.task for attempt in self.in_flight.values() if attempt.task]

    def batch_closed(self, committed: bool) -> None:
        launched, completed, cancelled = self._launched, self._completed, self._cancelled
        self._launched, self._completed, self._cancelled = [], [], []
        if not committed:
            for attempt in launched:
                self.in_flight.pop(attempt.key, None)
            fresh = set(launched)
            self.in_flight.update((attempt.key, attempt) for attempt in completed if attempt not in fresh)
            for attempt in completed:
                attempt.stale = True
            self._tell_watchers({attempt.key for attempt in launched if attempt.key not in self.in_flight})
            return
        for attempt in cancelled:
            attempt.cancel()
        if launched:
            self._begin(launched)
        if self._watchers and completed:
            self._tell_watchers({attempt.key for attempt in completed})

    def _start_current(self, launched: list[Attempt]) -> None:
        self._start(list(filter(self.is_current, launched)))

    def _start(self, launched: list[Attempt]) -> None:
        steps = []
        self.guard.wake()
        for attempt in () if self._draining else launched:
            if self._paused and shard_of(attempt.run.id) in self._paused:
                self._held_back[attempt.key] = attempt
                continue
            if self.intercept:
                self.intercept(attempt)
            if HANDLERS[attempt.checkpoint.kind].writes_tables:
                self._start_atomic(attempt)
            else:
                steps.append(attempt)
        start_all(steps)

    def _tell_watchers(self, completed: set[AttemptKey]) -> None:
        watchers, self._watchers = self._watchers, []
        for keys, callback in watchers:
            if left := keys - completed:
                self._watchers.append((left, callback))
            else:
                callback()


def _key(link: Link) -> AttemptKey:
    return link.nonce, link.step, link.invocation
