"""Where a message goes. Its base class decides which node handles it."""

from __future__ import annotations

from ..records import Link, Record


class EngineMessage(Record, tag=True):
    """A message is stored under the name of its class."""


class ToRun(EngineMessage):
    id: str


class ToOperation(ToRun):
    nonce: bytes
    step: str
    invocation: int


class ToLock(EngineMessage):
    lock: str
    holder: Link


class ToLeader(EngineMessage):
    pass


class ToNode(EngineMessage):
    node: int


def message_types(base: type[EngineMessage] = EngineMessage) -> list[type[EngineMessage]]:
    return [each for kind in base.__subclasses__() for each in (kind, *message_types(kind))]
