"""Keeps a flood of steps that wait for a thread, or for a process of the default queue, on disk.

Once a workflow has a long line for its threads, a further step is recorded but not launched, and its run may leave
memory. Only its link stays here, until `backlog_launcher` launches it. After a restart, recovery finds such a step
like any other that is pending.
"""

from __future__ import annotations

from collections import defaultdict, deque
from itertools import islice

from ..execution.call import Call
from ..execution.operation import Operation
from ..model.records import Link
from ..steps.executor import StepExecutor
from .cache import LoadedRun, RunCache

LINE = 2048  # How many of a workflow's steps wait for a thread in memory.
PAGE = 256


class ThreadBacklog:
    def __init__(self, runs: RunCache, executor: StepExecutor) -> None:
        self._runs = runs
        self._executor = executor
        self._capacity = executor.limits.step_threads + LINE
        self._launched: defaultdict[str, list[Link]] = defaultdict(list)  # Some may have completed since.
        self.waiting: dict[str, deque[Link]] = {}

    def holds_back(self, loaded: LoadedRun, operation: Operation) -> bool:
        """Whether this step was put in the backlog, instead of being launched now."""
        request, checkpoint, run = operation.request, operation.checkpoint, loaded.run
        if type(request) is not Call or (request.traits.is_async and not request.task):
            return False
        if operation.handler.writes_tables or checkpoint.queue is not None or self._executor.is_for_a_worker(request):
            return False
        link, name = run.link(checkpoint), run.workflow
        if operation.cancelling or checkpoint.crashes > 1 or self._executor.is_in_flight(link):
            return False  # Recovery launches a step that is suspected of a crash at a time of its choosing.
        if name not in self.waiting and (len(self._launched[name]) < self._capacity or self.room(name) >= PAGE):
            self._launched[name].append(link)
            return False
        self.waiting.setdefault(name, deque()).append(link)
        checkpoint.parked = loaded.is_in_backlog = True
        self._runs.change(loaded).save(checkpoint)
        return True

    def room(self, workflow: str) -> int:
        launched = self._launched[workflow] = list(filter(self._executor.is_in_flight, self._launched[workflow]))
        return self._capacity - len(launched)

    def count(self, workflow: str, link: Link) -> None:
        self._launched[workflow].append(link)

    def next_page(self, workflow: str) -> list[Link]:
        """The first of its waiting steps, once its line has room for a page of them."""
        return list(islice(self.waiting[workflow], PAGE)) if self.room(workflow) >= PAGE else []
