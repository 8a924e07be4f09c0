"""How Python code starts and watches runs. The embedded engine and the remote client both offer this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from .runtime.workflow import Returns
from .topics.events import Event, StateEvent

T = TypeVar("T")


class Workflows(ABC):
    """A command returns once it is on disk, and raises `Rejected` if it is refused."""

    @overload
    async def start(self, workflow: type[Returns[T]], input: Any = None, *, id: str | None = None) -> Handle[T]: ...
    @overload
    async def start(self, workflow: str, input: Any = None, *, id: str | None = None) -> Handle[Any]: ...
    async def start(self, workflow: Any, input: Any = None, *, id: str | None = None) -> Handle[Any]:
        """Start a run. With an `id`, starting it again with the same input changes nothing."""
        return Handle(self, await self._start(workflow if isinstance(workflow, str) else workflow.name, input, id))

    def handle(self, id: str) -> Handle[Any]:
        """A handle for a run that was started before."""
        return Handle(self, id)

    def __getattr__(self, name: str) -> Starter:
        """`workflows.Name.start(input)`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return Starter(self, name)

    @abstractmethod
    async def _start(self, workflow: str, input: Any, id: str | None) -> str: ...

    @abstractmethod
    async def signal(self, id: str, name: str, value: Any = None, *, key: str | None = None) -> None:
        """With a `key`, sending it again changes nothing."""

    @abstractmethod
    async def cancel(self, id: str, *, force: bool = False) -> None:
        """`force` skips the run's clean-up."""

    @abstractmethod
    async def resume(self, id: str) -> None:
        """Continue a blocked run, or a failed one from its failed step."""

    @abstractmethod
    async def get(self, id: str) -> StateEvent: ...

    @abstractmethod
    async def result(self, id: str) -> Any:
        """Wait for the run's end. Raises `RunFailed` or `RunCancelled`."""

    @abstractmethod
    def subscribe(self, id: str) -> AsyncIterator[Event]:
        """The run's events so far, then each new one, up to its result."""


@dataclass(frozen=True)
class Starter:
    workflows: Workflows
    name: str

    async def start(self, input: Any = None, *, id: str | None = None) -> Handle[Any]:
        return await self.workflows.start(self.name, input, id=id)


@dataclass(frozen=True)
class Handle(Generic[T]):
    """One run."""

    workflows: Workflows
    id: str

    async def signal(self, name: str, value: Any = None, *, key: str | None = None) -> None:
        await self.workflows.signal(self.id, name, value, key=key)

    async def cancel(self, *, force: bool = False) -> None:
        await self.workflows.cancel(self.id, force=force)

    async def resume(self) -> None:
        await self.workflows.resume(self.id)

    async def get(self) -> StateEvent:
        return await self.workflows.get(self.id)

    async def result(self) -> T:
        result: T = await self.workflows.result(self.id)
        return result

    def subscribe(self) -> AsyncIterator[Event]:
        return self.workflows.subscribe(self.id)
