"""What a node needs of its engine in order to take shards and give them up. `core.Core` is that engine."""

from typing import Protocol

from ..commit.commits import Commits
from ..runs.recovery import Recovery
from ..steps.executor import StepExecutor


class Ownership(Protocol):
    commits: Commits
    executor: StepExecutor
    recovery: Recovery

    async def take_up(self, shards: frozenset[int], crashed: frozenset[int]) -> None: ...

    def give_up(self, shards: frozenset[int]) -> None: ...
