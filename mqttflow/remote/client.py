"""The `Workflows` interface over MQTT."""

from __future__ import annotations

import secrets
import time
from collections.abc import AsyncGenerator
from functools import partial
from ssl import SSLContext
from typing import Any, Self, TypeVar

import msgspec

from ..interface import ResultTooLarge, Workflows
from ..runtime.durations import Duration, to_microseconds
from ..runtime.errors import RunCancelled, RunFailed, UsageError
from ..runtime.model.names import check_sent, generated_id
from ..runtime.model.records import Status
from ..runtime.model.reruns import RerunPlan
from ..runtime.model.tags import with_tags
from ..runtime.settings import Settings
from ..topics.commands import MANY_RUNS, OPERATE, SIGNAL, CommandFields, CommandSpec
from ..topics.events import Error, Event, StateEvent, StreamEvent, ValueRef
from ..topics.grammar import check_fields, options_in
from .asking import Asker
from .reading import RunReader
from .values import from_result, to_payload
from .wire import Endpoint

T = TypeVar("T")


class _Ending(msgspec.Struct):
    """A result event whose value is left as JSON, for the declared type to read."""

    status: Status
    result: msgspec.Raw
    error: Error | None
    result_ref: ValueRef | None = None


_read_ending = msgspec.json.Decoder(_Ending).decode


def connect(
    url: str = "mqtt://127.0.0.1:1883",
    *,
    username: str | None = None,
    password: str | None = None,
    tls: SSLContext | None = None,
    prefix: str = Settings.prefix,
    client_id: str | None = None,
    timeout: Duration = 10,
    max_message_bytes: int = Settings.max_message_bytes,
) -> Remote:
    """The workflows behind an MQTT broker. Use it with `async with`.

    `timeout` is how long a call tries to reach the engine. It does not limit the wait for a run.
    """
    limits = Settings(prefix=prefix, max_message_bytes=max_message_bytes, max_depth=120, max_value_bytes=2**28)
    endpoint = Endpoint.parse(url, username, password, tls)
    return Remote(endpoint, client_id or f"mqttflow{secrets.token_hex(7)}", limits, to_microseconds(timeout) / 1e6)


class Remote(Workflows):
    def __init__(self, endpoint: Endpoint, client_id: str, limits: Settings, timeout: float) -> None:
        self._endpoint = endpoint
        self._client_id = client_id
        self._limits = limits
        self._timeout = timeout
        self._parts: tuple[Asker, RunReader] | None = None

    def __repr__(self) -> str:
        return f"<mqttflow.connect({str(self._endpoint)!r})>"

    async def __aenter__(self) -> Self:
        if self._parts is not None:
            raise UsageError("this client is connected already; share it, or call connect() again")
        asker = Asker(self._endpoint, self._client_id, self._limits.prefix, self._timeout)
        try:
            await asker.link.opened()
        except BaseException:
            await asker.link.close()
            raise
        self._parts = asker, RunReader(asker)
        return self

    async def __aexit__(self, *_: object) -> None:
        asker, self._parts = self._connected()[0], None
        await asker.link.close()

    async def _send(self, spec: CommandSpec, fields: CommandFields, value: Any = None) -> RerunPlan | None:
        if spec.key and fields[spec.key] is None:  # The key is made here, so that a repeat acts once.
            fields[spec.key] = _new_id() if spec.starts_run else secrets.token_urlsafe(12)
        check_fields(spec, fields)
        asker, reader = self._connected()
        if spec.takes_value:
            payload = to_payload(value, self._limits)
            if tags := fields.get("tags"):
                payload = with_tags(payload, tags)
        else:
            options = options_in(spec, fields)
            payload = msgspec.json.encode(options) if options else b""
        # Without a key, a second resume would run a step a third time if it had failed again in between.
        repeat = bool(spec.key) or not spec.reopens
        ask = partial(asker.ask, spec.subtopic(fields, cbor=spec.takes_value), payload, repeat=repeat)
        accepted = await (reader.reopen(fields["id"], ask) if spec.reopens and not fields.get("dry_run") else ask())
        if spec.starts_run:
            reader.started(fields["id"])
        return accepted.plan

    async def _request(self, spec: CommandSpec, fields: CommandFields, value: Any) -> Any:
        if fields["key"] is None:
            fields["key"] = secrets.token_urlsafe(12)
        check_fields(spec, fields)
        asker, _ = self._connected()
        payload = to_payload(value, self._limits)
        return await asker.request(spec.subtopic(fields, cbor=True), spec.reply_subtopic(fields), payload)

    async def _operate(
        self, verb: str, fields: dict[str, Any], answer: type[T], key: str | None = None, value: Any = None
    ) -> T:
        check_sent(verb, "the command")
        check_sent(key := _new_id() if key is None else key, "the bulk command's key")
        asker, _ = self._connected()
        fields = fields | ({"cbor": to_payload(value, self._limits)} if verb == SIGNAL.name else {"value": value})
        levels, payload = f"{OPERATE}/{verb}/{key}", msgspec.json.encode(fields)
        result = await asker.request(f"{MANY_RUNS}/{levels}", f"{MANY_RUNS}/reply/{levels}", payload, earlier=())
        return msgspec.convert(result, answer)

    async def get(self, id: str) -> StateEvent:
        """The run's state now. Through a bridge it can lag behind a command that has just returned."""
        reader = self._reader_for(id)
        return await reader.state(await reader.resolve(id))

    async def result(self, id: str) -> Any:
        return await self._result_as(id, None)

    async def _result_as(self, id: str, workflow: type[Any] | None) -> Any:
        reader = self._reader_for(id)
        id = await reader.resolve(id)
        ending = _read_ending(await reader.result(id))
        if ending.status is Status.CANCELLED:
            raise RunCancelled(f"run {id} was cancelled")
        if error := ending.error:
            raise RunFailed(id, error.type, error.message, error.traceback)
        if reference := ending.result_ref:
            raise ResultTooLarge(id, reference.size, reference.blake3)
        return from_result(id, bytes(ending.result), workflow)

    def subscribe(self, id: str) -> AsyncGenerator[Event | StreamEvent, None]:
        return self._reader_for(id).events(id)

    def _reader_for(self, id: str) -> RunReader:
        check_sent(id, "the run's id")
        return self._connected()[1]

    def _connected(self) -> tuple[Asker, RunReader]:
        if self._parts is None:
            raise UsageError("the client is not connected; use it inside `async with`")
        return self._parts


def _new_id() -> str:
    return generated_id(time.time_ns() // 1000, secrets.token_bytes(8))
