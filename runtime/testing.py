"""The facade's entry for the test kit."""

from collections.abc import Iterable
from typing import Any, NoReturn

from .api.workflow import Workflow
from .commit.clock import Clock
from .commit.participant import OnCommit
from .errors import StoreError
from .execution.call import Call
from .facade import Runtime
from .features import retention
from .features.devices.gateway import Gateway
from .model.journal import History
from .runs.replayer import Replayer
from .settings import Settings
from .steps.attempt import Attempt
from .store.base import Store

__all__ = ["Attempt", "Call", "Clock", "History", "OnCommit", "Replayer", "SteeredRuntime"]


class SteeredRuntime(Runtime):
    """A runtime whose clock a test moves. `intercept` sees each attempt before it begins, and may change its call."""

    TASKS_IN_PROCESS = True  # Those of every queue, so that a test's patches reach them.

    def __init__(
        self, workflows: Iterable[type[Workflow]], store: Store, settings: Settings, gateway: Gateway, **options: Any
    ) -> None:
        super().__init__(workflows, store, settings, tasks_in_process=self.TASKS_IN_PROCESS, **options)
        self.core.devices.attach(gateway)

    @property
    def is_idle(self) -> bool:
        return self.core.commits.idle

    @property
    def is_recovering(self) -> bool:
        return not self.core.recovery.done

    @property
    def is_checking_code(self) -> bool:
        return not self.core.code_checks.done

    @property
    def in_flight(self) -> list[Attempt]:
        return list(self.core.executor.in_flight.values())

    def until_alarms(self) -> list[int]:
        """In microseconds. Retention is left out: it would stop a skip every few seconds, and it catches up later."""
        wall, steady = self.clock.read()
        alarms = [alarm for name, alarm in self.core.alarms.pending.items() if name != retention.ALARM]
        # A wall clock that was set back runs at half speed, so one microsecond would not move it.
        return [max(alarm.due - wall, 2) if alarm.wall else max(alarm.due - steady, 0) for alarm in alarms]

    def check_alarms(self) -> None:
        """Call after the clock has moved."""
        self.core.alarms.check()

    def refuse_commits(self, reason: str) -> None:
        """From now on nothing reaches the disk, as after a crash."""

        async def refuse(batch: object) -> NoReturn:
            raise StoreError(reason)

        self.store.commit = refuse  # type: ignore[method-assign]
