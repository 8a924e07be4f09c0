"""A run's side of a subscription to device messages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from ..devices.match import encode_match
from ..devices.message import Message, Pattern
from ..durations import Duration
from ..errors import UsageError
from ..messages import Listen
from ..store.records import Kind, Subscription
from .operation import Operation
from .waiting import Mailbox, Waiter

if TYPE_CHECKING:
    from .execution import Execution

STEP = "ctx.subscribe"

Where = Callable[[Message], object]


class Inbox:
    """The messages on a topic filter, from entering `async with` until leaving it. None is missed."""

    def __init__(
        self,
        execution: Execution,
        filter: str,
        match: Mapping[str, Any] | None,
        where: Where | None,
        retained: bool,
    ) -> None:
        if where is not None and not callable(where):
            raise UsageError("`where` takes a function of the message; to compare fields, use match={...}")
        self._execution = execution
        self._pattern = Pattern(filter)
        self._match = encode_match(match) if match else None
        self._retained = retained
        self._mailbox: Mailbox[Message] = Mailbox()
        self._operation: Operation | None = None
        self.where = where

    async def __aenter__(self) -> Self:
        execution, topic_filter = self._execution, self._pattern.filter
        execution.check_inside("subscribe")
        if self._operation:
            raise UsageError("this inbox is open already; call ctx.subscribe() again for another")
        inputs = (topic_filter, self._match, self._retained)
        checkpoint = execution.draft(Kind.SUBSCRIBE, STEP, inputs)
        checkpoint.target = topic_filter
        run = execution.run
        subscription = Subscription(run.nonce, checkpoint.invocation, run.id, topic_filter, self._match, self._retained)
        self._operation = execution.issue(checkpoint, Listen(subscription))
        execution.hold(self._operation)
        execution.inboxes[checkpoint.invocation] = self
        try:
            await self._operation
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._operation:
            execution = self._execution
            del execution.inboxes[self._operation.checkpoint.invocation]
            execution.release(self._operation)
            execution.unread -= len(self._mailbox.items)
            self._mailbox.items.clear()
            self._operation = None

    async def next(self, timeout: Duration | None = None) -> Message:
        """The next message, in order of arrival. Raises `WaitTimeout`."""
        execution = self._execution
        execution.check_inside("subscribe")
        if self._operation is None:
            raise UsageError("the inbox is not open: write `async with ctx.subscribe(...) as inbox`")
        message = await self._mailbox.take(Waiter(execution.waits, "message", self._pattern.filter).within(timeout))
        execution.unread -= 1
        return message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        return await self.next()

    def message(self, topic: str, payload: bytes, retained: bool) -> Message:
        return Message(topic, payload, retained, self._pattern.params(topic))

    def receive(self, message: Message) -> None:
        self._execution.unread += 1
        self._mailbox.put(message)
