"""How Python code starts and watches runs. The embedded engine and the remote client both offer this."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from .many_runs import ManyRuns
from .topics.commands import CANCEL, PAUSE, QUERY, RERUN, RESUME, SIGNAL, START, UPDATE, CommandFields, CommandSpec

if TYPE_CHECKING:
    from .runtime.api.context import In, Returns
    from .runtime.model.reruns import RerunPlan
    from .topics.events import Event, StateEvent, StreamEvent

T = TypeVar("T")


class Unavailable(ConnectionError):
    """The broker or the engine did not answer in time. The message says which, and whether a command was sent."""


class ResultTooLarge(Exception):
    """The run has completed, but its result does not fit in an MQTT message."""

    def __init__(self, id: str, size: int, blake3: str) -> None:
        super().__init__(id, size, blake3)
        self.id = id
        self.size = size
        self.blake3 = blake3

    def __str__(self) -> str:
        return (
            f"run {self.id} has completed, but its result of {self.size:,} bytes does not fit in a message; "
            "fetch it over HTTP, from /runs/<id>/result"
        )


class Workflows(ManyRuns):
    """The calls that `Engine` and `connect` share. A command returns once it is on disk, or raises `Rejected`."""

    @overload
    async def start(
        self, workflow: type[Returns[T, In]], input: In, *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> Handle[T]: ...
    @overload
    async def start(
        self, workflow: type[Returns[T, None]], *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> Handle[T]: ...
    @overload
    async def start(
        self, workflow: str, input: Any = None, *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> Handle[Any]: ...
    async def start(
        self, workflow: Any, input: Any = None, *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> Handle[Any]:
        """Start a run. With an `id`, starting it again with the same input changes nothing."""
        name, cls = (workflow, None) if isinstance(workflow, str) else (workflow.name, workflow)
        fields: CommandFields = {"workflow": name, "id": id}
        if tags is not None:
            from .runtime.model.tags import checked  # The command line does without what this loads.

            fields["tags"] = checked(tags)
        await self._send(START, fields, input)
        return Handle(self, fields["id"], cls)

    @overload
    async def run(
        self, workflow: type[Returns[T, In]], input: In, *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> T: ...
    @overload
    async def run(
        self, workflow: type[Returns[T, None]], *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> T: ...
    @overload
    async def run(
        self, workflow: str, input: Any = None, *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> Any: ...
    async def run(
        self, workflow: Any, input: Any = None, *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> Any:
        """Start a run, and wait for its result. Raises `RunFailed` or `RunCancelled`."""
        return await (await self.start(workflow, input, id=id, tags=tags)).result()

    @overload
    def handle(self, id: str, workflow: type[Returns[T]]) -> Handle[T]: ...
    @overload
    def handle(self, id: str) -> Handle[Any]: ...
    def handle(self, id: str, workflow: Any = None) -> Handle[Any]:
        """A handle for a run that was started before. Its workflow's class gives the type of its result."""
        return Handle(self, id, workflow)

    def __getattr__(self, name: str) -> Starter:
        """`workflows.Name.start(input)`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return Starter(self, name)

    async def signal(self, id: str, name: str, value: Any = None, *, key: str | None = None) -> None:
        """Send a run a signal. With a `key`, sending it again changes nothing."""
        await self._send(SIGNAL, {"id": id, "name": name, "key": key}, value)

    async def update(self, id: str, name: str, value: Any = None, *, key: str | None = None) -> Any:
        """Wait for the handler's answer, or raise `HandlerFailed`. With a `key`, a repeat only gets the same answer."""
        return await self._request(UPDATE, {"id": id, "name": name, "key": key}, value)

    async def query(self, id: str, name: str, value: Any = None) -> Any:
        """Ask a run a query, also one that has ended, and return the answer. Raises `HandlerFailed`."""
        return await self._request(QUERY, {"id": id, "name": name, "key": None}, value)

    async def cancel(self, id: str, *, force: bool = False, reason: str | None = None) -> None:
        """Cancel a run. `force` skips its clean-up."""
        await self._send(CANCEL, {"id": id, **_given(force=True if force else None, reason=reason)})

    async def pause(self, id: str, *, reason: str | None = None) -> None:
        """The run and its children begin nothing new, and keep what they are sent, until `resume`."""
        await self._send(PAUSE, {"id": id, **_given(reason=reason)})

    async def resume(self, id: str, *, reason: str | None = None) -> None:
        """Continue a paused or blocked run, or a failed one from its failed step."""
        await self._send(RESUME, {"id": id, **_given(reason=reason)})

    async def rerun(
        self,
        id: str,
        step: str | None,
        *,
        invocation: int | None = None,
        force: bool = False,
        dry_run: bool = False,
        key: str | None = None,
        reason: str | None = None,
    ) -> RerunPlan | None:
        """Take the run back to before this step, or with None to its start, and return what happens again.

        `dry_run` changes nothing. With a `key`, a repeat changes nothing, and returns None.
        """
        options = _given(invocation=invocation, force=force or None, dry_run=dry_run or None, reason=reason)
        return await self._send(RERUN, {"id": id, "key": key, "from": step, **options})

    @abstractmethod
    async def _send(self, spec: CommandSpec, fields: CommandFields, value: Any = None) -> RerunPlan | None:
        """Send any command, and return the plan if its answer has one.

        `fields` has None for a key that is not given. A start without an id gets one, in `fields`.
        """

    @abstractmethod
    async def _request(self, spec: CommandSpec, fields: CommandFields, value: Any) -> Any:
        """Send an update or a query, and return the result in its reply."""

    @abstractmethod
    async def get(self, id: str) -> StateEvent:
        """The run's state now."""

    @abstractmethod
    async def result(self, id: str) -> Any:
        """Wait for the run's end. Raises `RunFailed` or `RunCancelled`."""

    async def _result_as(self, id: str, workflow: type[Any]) -> Any:
        return await self.result(id)

    @abstractmethod
    def subscribe(self, id: str) -> AsyncGenerator[Event | StreamEvent, None]:
        """The run's events so far, then each new one and what its steps emit, up to its result."""


@dataclass(frozen=True)
class Starter:
    workflows: Workflows
    name: str

    async def start(
        self, input: Any = None, *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> Handle[Any]:
        return await self.workflows.start(self.name, input, id=id, tags=tags)


@dataclass(frozen=True)
class Handle(Generic[T]):
    """One run, as `start` and `handle` return it."""

    workflows: Workflows
    id: str
    _workflow: type[Any] | None = field(default=None, repr=False, compare=False)

    async def signal(self, name: str, value: Any = None, *, key: str | None = None) -> None:
        """Send the run a signal. With a `key`, sending it again changes nothing."""
        await self.workflows.signal(self.id, name, value, key=key)

    async def update(self, name: str, value: Any = None, *, key: str | None = None) -> Any:
        """Send an update, and return its handler's answer. With a `key`, a repeat only gets the same answer."""
        return await self.workflows.update(self.id, name, value, key=key)

    async def query(self, name: str, value: Any = None) -> Any:
        """Ask a query, and return its handler's answer."""
        return await self.workflows.query(self.id, name, value)

    async def cancel(self, *, force: bool = False, reason: str | None = None) -> None:
        """Cancel the run. `force` skips its clean-up."""
        await self.workflows.cancel(self.id, force=force, reason=reason)

    async def pause(self, *, reason: str | None = None) -> None:
        """Pause the run and its children until `resume`."""
        await self.workflows.pause(self.id, reason=reason)

    async def resume(self, *, reason: str | None = None) -> None:
        """Continue the run if it is paused, blocked or failed."""
        await self.workflows.resume(self.id, reason=reason)

    async def rerun(
        self,
        step: str | None,
        *,
        invocation: int | None = None,
        force: bool = False,
        dry_run: bool = False,
        key: str | None = None,
        reason: str | None = None,
    ) -> RerunPlan | None:
        """Take the run back to before this step, or with None to its start. See `Workflows.rerun`."""
        return await self.workflows.rerun(
            self.id, step, invocation=invocation, force=force, dry_run=dry_run, key=key, reason=reason
        )

    async def get(self) -> StateEvent:
        """The run's state now."""
        return await self.workflows.get(self.id)

    async def result(self) -> T:
        """Wait for the run's end, and return its result. Raises `RunFailed` or `RunCancelled`."""
        workflows, cls = self.workflows, self._workflow
        result: T = await (workflows.result(self.id) if cls is None else workflows._result_as(self.id, cls))
        return result

    def subscribe(self) -> AsyncGenerator[Event | StreamEvent, None]:
        """Iterate over the run's events, past ones first, up to its result."""
        return self.workflows.subscribe(self.id)


def _given(**options: Any) -> CommandFields:
    return {name: value for name, value in options.items() if value is not None}
