"""Decides whether a message meets a trigger's condition, and asks for the run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...api.message import Message, as_matched, received
from ...api.trigger import Trigger
from ...commit.commits import Commits
from ...errors import SetupError, UsageError
from ...execution.definition import Definitions
from ...model.match import values_at
from ...model.messages import Triggered
from ...model.records import Caller, MessageProperties
from ...runs.predicates import Predicates
from ...settings import Settings
from ...values.cbor import encode


class DeviceMessage(NamedTuple):
    """A message from a device or a run."""

    topic: str
    payload: bytes
    properties: MessageProperties | None
    caller: Caller
    retained: bool = False  # True if the broker had retained it, and False if it was just published.
    hops: int = 0
    arrived_after: int = 0


@dataclass(eq=False)
class Triggers:
    _commits: Commits
    _definitions: Definitions
    _limits: Settings
    _predicates: Predicates
    _parse: Callable[[str, bytes], Any]
    _new_id: Callable[[], str]

    def __post_init__(self) -> None:
        self.all = [(name, trigger) for name, each in self._definitions.items() for trigger in each.triggers]
        for name, trigger in self.all:
            try:
                trigger.pattern.check_outside(self._limits.prefix)
            except UsageError as error:
                raise SetupError(f"workflow {name}: {error}") from None

    def holds(
        self, workflow: str, trigger: Trigger, topic: str, payload: bytes, properties: MessageProperties | None
    ) -> bool:
        if trigger.match and values_at(self._parse(topic, payload), trigger.paths) != trigger.values:
            return False
        if trigger.where is None:
            return True
        message = _message(trigger, topic, payload, properties)
        return self._predicates.holds(trigger.where, message, f"a trigger of {workflow}")

    def fire(self, workflow: str, trigger: Trigger, incoming: DeviceMessage) -> None:
        """From a handler."""
        message = _message(trigger, incoming.topic, incoming.payload, incoming.properties)
        id = self._new_id() if trigger.id is None else trigger.run_id(message.params) or ""
        input, signal = encode(message, self._limits), trigger.if_running == "signal"
        triggered = Triggered(id, incoming.caller, incoming.topic, None, workflow, input, signal, incoming.hops)
        triggered.arrived_after, triggered.restart = incoming.arrived_after, trigger.if_running == "restart"
        self._commits.post(triggered)


def _message(trigger: Trigger, topic: str, payload: bytes, properties: MessageProperties | None) -> Message:
    message = received(topic, payload, False, properties, trigger.pattern.params(topic))
    return as_matched(message) if trigger.match else message
