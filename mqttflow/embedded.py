"""The engine inside a program of the user's own, without a broker."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import fields
from os import PathLike
from typing import Any, Self, TypeVar, cast

import msgspec

from .interface import Workflows
from .loops import EngineLoop, on_engine_loop
from .runtime import Runtime, Store
from .runtime.api.lifespan import Lifespan
from .runtime.api.tables import ReadOnlyTables, Transaction
from .runtime.api.workflow import Workflow
from .runtime.errors import (
    Code,
    HandlerFailed,
    Rejected,
    RunCancelled,
    RunFailed,
    SetupError,
    UnreadableValue,
    UsageError,
)
from .runtime.model.messages import Accepted, ClientCommand
from .runtime.model.names import check_sent
from .runtime.model.records import Caller, Run, Status
from .runtime.model.reruns import RerunPlan
from .runtime.settings import Settings
from .runtime.values import failures
from .runtime.values.cbor import decode, pack
from .runtime.values.failures import Failure
from .runtime.values.lowering import Unstorable
from .runtime.values.payloads import Format, Payload
from .topics.access import TopicRights
from .topics.assembly import assemble
from .topics.commands import SIGNAL, CommandFields, CommandSpec
from .topics.events import Event, StateEvent, StreamEvent, state_of, to_json
from .topics.grammar import make_command, options_in
from .topics.operating import prepare, read_request
from .topics.replies import RepliedCommand
from .topics.service import Service

T = TypeVar("T")
E = TypeVar("E", bound=Event | StreamEvent)

_CALLER = Caller()


class Engine(Workflows):
    """Runs workflows inside your program, without a broker. Use it with `async with`.

    Other keywords are `Settings`, such as `retention="30d"`.

    `data` is a folder, or a postgresql:// URL, which makes this engine a node of that database's cluster.
    `lifespans` are opened instead of those that the application's modules define.
    """

    def __init__(
        self,
        workflows: Iterable[type[Workflow]],
        data: str | PathLike[str] = "./data",
        *,
        lifespans: Iterable[Lifespan[Any]] | None = None,
        **settings: Any,
    ) -> None:
        self._classes = list(workflows)
        self._data = data
        self._lifespans = None if lifespans is None else list(lifespans)
        known = [field.name for field in fields(Settings)]
        if unknown := sorted(settings.keys() - known):
            raise SetupError(f"there is no setting {unknown[0]!r}; there are: {', '.join(known)}")
        self._settings = Settings(**settings)
        self._service: Service | None = None
        self._loop: EngineLoop | None = None

    async def __aenter__(self) -> Self:
        service = await assemble(self._classes, self._data, self._settings, self._make_runtime)
        try:
            await service.open()
        except BaseException:
            await service.close(0)
            raise
        self._service, self._loop = service, EngineLoop()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    def _make_runtime(self, workflows: Iterable[type[Workflow]], store: Store, settings: Settings) -> Runtime:
        return Runtime(workflows, store, settings, lifespans=self._lifespans)

    @on_engine_loop
    async def _close(self, *grace_seconds: float) -> None:
        service = self.service
        try:
            await service.close(*grace_seconds)
        finally:
            self._service = self._loop = None

    @property
    def service(self) -> Service:
        if self._service is None:
            raise UsageError("the engine is not running; use it inside `async with`")
        return self._service

    @property
    def tables(self) -> ReadOnlyTables:
        """The application's tables, to read what is committed, as in `engine.tables.Orders.get(id)`."""
        return ReadOnlyTables(self.service.runtime.store.tables)

    @on_engine_loop
    async def transaction(self, fn: Callable[[Transaction], T]) -> T:
        """Call plain `fn(txn)` and commit its table writes, serialized with the runs' atomic steps."""
        return await self.service.runtime.transaction(fn)

    @on_engine_loop
    async def _send(self, spec: CommandSpec, fields: CommandFields, value: Any = None) -> RerunPlan | None:
        if spec.options:
            options_in(spec, fields)
        accepted: Accepted = await self.service.runtime.ask(self._command(spec, fields, value))
        return accepted.plan

    @on_engine_loop
    async def _request(self, spec: CommandSpec, fields: CommandFields, value: Any) -> Any:
        body = await self.service.replies.request(cast("RepliedCommand", self._command(spec, fields, value)))
        if error := body.error:
            raise body.rejection or HandlerFailed(error.type, error.message) from _exception_of(error)
        return None if body.value is None else decode(body.value)

    @on_engine_loop
    async def _operate(
        self, verb: str, fields: dict[str, Any], answer: type[T], key: str | None = None, value: Any = None
    ) -> T:
        payload = self._payload(value) if verb == SIGNAL.name else Payload(Format.JSON, to_json(value))
        work = prepare(self.service.runtime, verb, key, read_request(to_json(fields)), _CALLER, TopicRights(), payload)
        return msgspec.json.decode(to_json(await work()), type=answer)

    def _command(self, spec: CommandSpec, fields: CommandFields, value: Any) -> ClientCommand:
        runtime = self.service.runtime
        if spec.starts_run and fields["id"] is None:
            fields["id"] = runtime.new_id()
        now = 0 if spec.starts_run else runtime.arrived_after(0)
        if spec.takes_value:
            fields["payload"] = self._payload(value)
        command = make_command(spec, fields, _CALLER)
        if hasattr(command, "arrived_after"):
            command.arrived_after = now
        check_sent(command.id, "the run's id")
        return command

    @on_engine_loop
    async def get(self, id: str) -> StateEvent:
        run = await self.service.followers.find(id)
        await self.service.runtime.add_details(run, state := state_of(run))
        return _as_clients_see(state)

    @on_engine_loop
    async def result(self, id: str) -> Any:
        return await self._result_of(await self.service.followers.until_ended(id))

    async def _result_of(self, run: Run) -> Any:
        id, store = run.id, self.service.runtime.store
        if run.status is Status.CANCELLED:
            raise RunCancelled(f"run {id} was cancelled")
        if error := run.error:
            raise RunFailed(id, error.type, error.message, error.traceback) from _exception_of(error)
        return None if run.result is None else decode(await store.value(run.result))

    @on_engine_loop
    async def subscribe(self, id: str) -> AsyncGenerator[Event | StreamEvent, None]:
        followers = self.service.followers
        async with aclosing(followers.events((await followers.find(id)).id)) as events:
            async for event in events:
                yield _as_clients_see(event)

    def _payload(self, value: Any) -> Payload:
        try:
            return Payload(Format.STORED, pack(value, self._settings))
        except Unstorable as refusal:
            raise Rejected(Code.TOO_LARGE if refusal.past_limit else Code.INVALID_INPUT, str(refusal)) from None


def _exception_of(error: Failure) -> Exception | None:
    with suppress(UnreadableValue):
        return failures.rebuild(error)
    return None


def _as_clients_see(event: E) -> E:
    return msgspec.json.decode(to_json(event), type=type(event))
