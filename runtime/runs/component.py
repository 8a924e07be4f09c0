"""The base of the engine's parts that work on runs through the driver."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from ..commit.commits import Commits
from ..errors import Rejected
from ..execution.runner import Runner
from ..model.messages import Job
from ..steps.executor import StepExecutor
from .cache import RunCache
from .driver import Driver

RunWork = Callable[[str], Awaitable[None]]  # It is given a run's id.


@dataclass(eq=False)
class RunComponent:
    """A subclass that needs further parts, or has a `__post_init__` for its own state, is a dataclass too."""

    _commits: Commits
    _runs: RunCache
    _runner: Runner
    _executor: StepExecutor
    _driver: Driver
    _swept_in_vain: set[str] = field(default_factory=set, init=False)  # The runs of its sweeps in failed batches.

    async def _sweep(self, ids: list[str], work: RunWork) -> int:
        """From a handler: work on many runs. Returns how many of them it has worked on in this batch.

        After a failed batch, each of its runs gets a job of its own, so that the commit loop can find the bad one.
        """
        commits, suspects = self._commits, self._swept_in_vain
        together = [id for id in ids if id not in suspects]
        if apart := [id for id in ids if id in suspects]:
            commits.after_commit.append(partial(self._sweep_apart, apart, work))
        commits.after_failure.append(partial(suspects.update, ids))
        await self._runs.fetch(together)
        for id in together:
            await _unrefused(work, id)
        return len(together)

    def _sweep_apart(self, ids: list[str], work: RunWork) -> None:
        self._swept_in_vain.difference_update(ids)
        for id in ids:
            self._commits.submit(Job(partial(_unrefused, work, id), id))


async def _unrefused(work: RunWork, id: str) -> None:
    """The commit loop would take a `Rejected` for the job's answer, and commit with the other runs left out."""
    try:
        await work(id)
    except Rejected as rejected:
        raise RuntimeError(f"the work on run {id!r} was refused") from rejected
