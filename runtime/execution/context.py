"""Implements `Context`, whose methods are documented in `api/context.py`."""

from __future__ import annotations

import inspect
import logging
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from datetime import datetime
from functools import partial
from typing import Any, NoReturn, TypeVar
from uuid import UUID

from ..api.caller import CallerInfo
from ..api.context import Context, UserProperties
from ..api.inbox import Inbox, Where
from ..api.lock import HeldLock
from ..api.message import Message
from ..api.retry import Retry, check_retry
from ..durations import Duration, from_datetime, time_left, to_datetime
from ..errors import Rejected, UsageError, WaitTimeout
from ..model.names import check_label
from ..model.records import LARGEST_INLINE_BYTES
from ..model.tags import fault_in_tags
from ..values.cbor import encode
from ..values.payloads import Format, Payload
from .awaiting import CallSite, OpenCalls, PendingCall, must_await, report_unawaited
from .inbox import RunInbox
from .inboxes import Inboxes
from .kinds import publish
from .kinds.child import CHILD
from .kinds.lock import Lock
from .kinds.retained import read_retained
from .kinds.send import SEND, send_signal, start_run
from .kinds.throttle import throttle
from .lifetime import ContinueAsNew, Lifetime
from .log import RunLogger
from .operations import Operations
from .race import race
from .signals import Signals
from .state import RunState
from .steps import StepCall, StepCalls
from .waiting import RunResumed

T = TypeVar("T")


class RunContext(Context[Any]):
    __qualname__ = "Context"  # Stored hashes hold this name, if a step was given the object.
    __slots__ = ("_inboxes", "_input", "_lifetime", "_open_calls", "_operations", "_signals", "_state", "_steps")

    def __init__(
        self,
        input: Any,
        operations: Operations,
        open_calls: OpenCalls,
        signals: Signals,
        inboxes: Inboxes,
        lifetime: Lifetime,
    ) -> None:
        self._input = input  # A step's copy of `ctx` has a copy of this.
        self._state = operations.state
        self._operations = operations
        self._open_calls = open_calls
        self._signals = signals
        self._inboxes = inboxes
        self._lifetime = lifetime
        self._steps = StepCalls(operations)

    # The run.

    @property
    def id(self) -> str:
        return self._state.run.id

    @property
    def input(self) -> Any:
        return self._input

    @property
    def caller(self) -> CallerInfo:
        caller = self._state.caller
        return CallerInfo(caller.client_id, caller.user, caller.via)

    @property
    def attempt(self) -> int:
        return self._state.attempt

    @property
    def started_at(self) -> datetime:
        return to_datetime(self._state.run.started_at)

    @property
    def cost(self) -> Mapping[str, float]:
        return Counter(self._inside("cost").cost)

    @property
    def handling(self) -> int:
        return self._state.handling

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        return RunLogger(self._state)

    @property
    def random(self) -> random.Random:
        return self._inside("random").loop.random

    def now(self) -> datetime:
        return to_datetime(self._state.message_time or self._inside("now").loop.wall)

    def uuid(self) -> UUID:
        return self._inside("uuid").loop.uuid()

    def progress(self, value: Any) -> None:
        state = self._inside("progress")
        data = encode(value, state.limits)
        if len(data) > LARGEST_INLINE_BYTES:
            raise UsageError(f"progress has {len(data):,} bytes, and the limit is {LARGEST_INLINE_BYTES:,}")
        state.progress = data

    def tag(self, /, **tags: str | None) -> None:
        state = self._inside("tag")
        merged = {name: value for name, value in ((state.tags or {}) | tags).items() if value is not None}
        if fault := fault_in_tags(merged):
            raise UsageError(fault)
        state.tags = {name: str.__str__(value) for name, value in merged.items()} or None

    def patched(self, name: str) -> bool:
        state = self._inside("patched")
        check_label(name, "a patch's name")
        since = (state.run.patches or {}).get(name)
        if since is not None and since <= state.entry:
            state.patches[name] = True
        return state.patches.setdefault(name, not state.replaying)

    def continue_as_new(self, input: Any = None) -> NoReturn:
        state = self._inside("continue_as_new")
        limits = state.limits
        try:
            valid = state.definition.input.read(Payload(Format.STORED, encode(input, limits)), limits)
        except Rejected as invalid:
            raise UsageError(f"ctx.continue_as_new takes what a start takes: {invalid.message}") from None
        report_unawaited(self._open_calls)
        self._lifetime.continue_with(valid)
        raise ContinueAsNew

    # Steps.

    def step(  # type: ignore[override]
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        key: str | None = None,
    ) -> Coroutine[Any, Any, Any]:
        site = CallSite.of(self._open_calls, "ctx.step")
        call = StepCall(self._steps, site, name, fn, args, retry, timeout, key).take_inputs(self)
        return PendingCall(self._open_calls, site, call.step)

    def atomic(self, name: str, fn: Callable[..., T], *args: Any) -> Coroutine[Any, Any, T]:  # type: ignore[override]
        site = CallSite.of(self._open_calls, "ctx.atomic")
        return PendingCall(self._open_calls, site, StepCall(self._steps, site, name, fn, args).take_inputs(self).atomic)

    # Waits.

    @must_await
    async def signal(self, name: str, timeout: Duration | None = None) -> Any:
        self._inside("signal")
        return await self._signals.next(name, timeout)

    @must_await
    async def condition(self, predicate: Callable[[], object], timeout: Duration | None = None) -> None:
        if not callable(predicate) or inspect.iscoroutinefunction(predicate):
            raise UsageError("ctx.condition takes a plain function: write ctx.condition(lambda: self.done)")
        await self._inside("condition").waits.condition(predicate, timeout)

    @must_await
    async def sleep(self, duration: Duration) -> None:
        state = self._inside("sleep")
        await state.waits.sleep(state.loop.steady + time_left(duration), wall=False)

    @must_await
    async def sleep_until(self, when: datetime) -> None:
        await self._inside("sleep_until").waits.sleep(from_datetime(when), wall=True)

    # Composition.

    @must_await
    async def race(self, **entrants: Awaitable[Any]) -> tuple[str, Any]:
        self._inside("race")
        return await race(entrants)

    @must_await
    async def child(
        self,
        workflow: Any,
        input: Any = None,
        *,
        id: str | None = None,
        detach: bool = False,
        tags: Mapping[str, str] | None = None,
    ) -> Any:
        return await start_run(self._operations_for("child"), workflow, input, id, detach, CHILD, tags)

    @must_await
    async def start(
        self, workflow: Any, input: Any = None, *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> str:
        operation = start_run(self._operations_for("start"), workflow, input, id, False, SEND, tags)
        await operation
        return str(operation.checkpoint.target)

    @must_await
    async def send(self, run_id: str, name: str, value: Any = None) -> None:
        await send_signal(self._operations_for("send"), run_id, name, value)

    def lock(self, name: str, slots: int = 1, *, priority: int = 0) -> AbstractAsyncContextManager[HeldLock]:
        check_label(name, "a lock's name")
        return Lock(self._operations_for("lock"), "ctx.lock", f"lock:{name}", slots, priority)

    @must_await
    async def throttle(self, name: str, rate: str) -> None:
        check_label(name, "a throttle's name")
        await throttle(self._operations_for("throttle"), name, rate)

    # Devices.

    @must_await
    async def publish(
        self,
        topic: str,
        payload: Any = b"",
        qos: int = 1,
        retain: bool = False,
        expires: Duration | None = None,
        *,
        response_topic: str | None = None,
        correlation_data: bytes | str | None = None,
        content_type: str | None = None,
        user_properties: UserProperties = (),
    ) -> None:
        operations = self._operations_for("publish")
        properties = publish.check_properties(
            operations, response_topic, correlation_data, content_type, user_properties
        )
        await publish.publish(operations, topic, payload, qos, retain, expires, properties)

    @must_await
    async def reply(
        self,
        message: Message,
        payload: Any = b"",
        *,
        qos: int = 1,
        expires: Duration | None = None,
        content_type: str | None = None,
        user_properties: UserProperties = (),
    ) -> bool:
        sent = publish.reply(
            self._operations_for("reply"), message, payload, qos, expires, content_type, user_properties
        )
        if sent is not None:
            await sent
        return sent is not None

    @must_await
    async def retained(self, topic: str) -> Message | None:
        message: Message | None = await read_retained(self._operations_for("retained"), topic)
        return message

    def subscribe(
        self,
        filter: str,
        *,
        match: Mapping[str, Any] | None = None,
        where: Where | None = None,
        retained: bool = False,
    ) -> Inbox:
        return self._inbox("subscribe")(filter, match, where, bool(retained))

    @must_await
    async def message(
        self,
        filter: str,
        *,
        match: Mapping[str, Any] | None = None,
        where: Where | None = None,
        retained: bool = False,
        timeout: Duration | None = None,
    ) -> Message:
        async with self._inbox("message")(filter, match, where, bool(retained), for_one=True) as inbox:
            return await inbox.next(timeout)

    @must_await
    async def request(
        self,
        topic: str,
        payload: Any = b"",
        *,
        reply: str | None = None,
        match: Mapping[str, Any] | None = None,
        where: Where | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
        qos: int = 1,
        expires: Duration | None = None,
        response_topic: str | None = None,
        correlation_data: bytes | str | None = None,
        content_type: str | None = None,
        user_properties: UserProperties = (),
    ) -> Message:
        check_retry(retry)
        if retry and timeout is None:
            raise UsageError("a request with `retry` needs a `timeout`, after which it is sent again")
        operations = self._operations_for("request")
        properties = publish.check_properties(
            operations, response_topic, correlation_data, content_type, user_properties
        )
        reply, properties, own = publish.plan_request(operations, reply, properties)
        lifetime = timeout if expires is None else expires
        inbox = self._inbox("request")(reply, match, where, False, for_one=True, for_reply=True, correlations=own)
        async with inbox:
            tries = 0
            while True:
                tries += 1
                await publish.publish(operations, topic, payload, qos, False, lifetime, properties)
                try:
                    try:
                        return await inbox.next(timeout)
                    except WaitTimeout as late:
                        pause = retry.pause_after(late, tries, self.random) if retry else None
                        if pause is None:
                            raise
                    with suppress(WaitTimeout):
                        return await inbox.next(pause / 1e6)
                except RunResumed:
                    tries = 0

    def _inbox(self, method: str) -> partial[RunInbox]:
        return partial(RunInbox, self._operations_for(method), self._inboxes, self._open_calls)

    def _inside(self, method: str) -> RunState:
        state = self._state
        state.check_inside(method)
        return state

    def _operations_for(self, method: str) -> Operations:
        self._state.check_inside(method)
        return self._operations
