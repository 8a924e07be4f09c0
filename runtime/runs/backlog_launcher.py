"""Launches the steps of the `backlog` in order, a page at a time, as their workflow's line gets shorter."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from ..commit.participant import Participant
from ..model.messages import Job
from ..model.records import Link
from .cache import LoadedRun
from .component import RunComponent
from .replays import Replays


@dataclass(eq=False)
class BacklogLauncher(RunComponent, Participant):
    _replays: Replays
    _submitted: set[str] = field(default_factory=set, init=False)

    def batch_closed(self, committed: bool) -> None:
        for workflow in self._driver.backlog.waiting:
            if workflow not in self._submitted and (page := self._driver.backlog.next_page(workflow)):
                self._submitted.add(workflow)
                self._commits.submit(Job(partial(self._launch_page, page)), partial(self._done, workflow, len(page)))

    def _done(self, workflow: str, count: int, _: object) -> None:
        self._submitted.remove(workflow)
        waiting = self._driver.backlog.waiting[workflow]
        for _ in range(count):
            waiting.popleft()
        if not waiting:
            del self._driver.backlog.waiting[workflow]

    async def _launch_page(self, page: list[Link]) -> None:
        by_run = defaultdict(list)
        for link in page:
            by_run[link.run].append(link)

        async def wake(id: str) -> None:
            if loaded := await self._runs.find(id):
                await self._replays.wake(loaded, partial(self._launch_steps, by_run[id]))

        await self._sweep(list(by_run), wake)

    async def _launch_steps(self, links: list[Link], loaded: LoadedRun) -> None:
        """A step that was cancelled meanwhile is skipped, and so is a blocked run's, which its resume launches."""
        loaded.is_in_backlog = False
        for link in links:
            operation = loaded.pending.get(link.ref) if loaded.run.nonce == link.nonce else None
            if operation is not None and operation.checkpoint.parked:
                self._driver.backlog.count(loaded.run.workflow, link)
                self._driver.launch_now(loaded, operation)
