"""A run's subscriptions, and the messages in them that it has not read.

A subscription outlives its `async with` until the run next waits, because a `continue_as_new` may follow. That hands
it to the next history as it is, so no message falls between the two.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType

from blake3 import blake3
from msgspec import Struct

from ..api.inbox import Where
from ..api.message import Message, received
from ..errors import printable
from ..model.backlog import PackedBacklog
from ..model.entries import Delivered
from ..model.journal import data_of
from ..model.records import Subscription
from .mailbox import Mailbox
from .operation import Operation
from .operations import Operations
from .state import RunState

logger = logging.getLogger("mqttflow")


Wanted = tuple[str, bytes | None]  # A filter and a `match`.


@dataclass(slots=True)
class Listener:
    subscription: Subscription
    mailbox: Mailbox[Message]
    operation: Operation | None = None  # None until an inbox of this history opens it.
    accepts: Where | None = None  # The `where` of its open inbox.
    where: Where | None = None  # That `where`, as the workflow gave it.
    opened_in: int | None = None  # The journal entry.

    @property
    def wanted(self) -> Wanted:
        return self.subscription.filter, self.subscription.match

    def still_wants(self, message: Message) -> bool:
        """Apply `where` to a message that came before its inbox existed."""
        try:
            return self.accepts is None or bool(self.accepts(message))
        except Exception:
            return False

    @property
    def mark(self) -> bytes | None:
        """Identifies a `where` that cannot see the run's state, and so would accept the same messages again."""
        where = self.where
        if type(where) is not FunctionType or where.__closure__ or where.__defaults__ or where.__kwdefaults__:
            return None
        return blake3(ascii((where.__module__, _contents(where.__code__))).encode()).digest(12)


class Inboxes(Struct, eq=False):
    """Each of the three tables is keyed by the subscription's invocation."""

    _state: RunState
    _operations: Operations
    open: dict[int, Listener] = {}
    closed: dict[int, Listener] = {}
    inherited: dict[int, Listener] = {}
    filtering: int = 0  # How many of the open ones have a `where`.
    # From before a rerun, by the filter and input hash of the inbox that is to get them.
    earlier: dict[tuple[str, bytes], Listener] | None = None
    _closed_for: dict[Wanted, list[int]] = {}
    _inherited_for: dict[Wanted, list[int]] = {}
    # Only the first drop on a filter is logged at once, since a loop may repeat it for every message.
    _unlogged: dict[str, int] = {}

    def add_inherited(self, subscription: Subscription) -> None:
        listener = self.inherited[subscription.invocation] = self.listener_for(subscription)
        self._inherited_for.setdefault(listener.wanted, []).append(subscription.invocation)

    def __iter__(self) -> Iterator[Listener]:
        return iter([*self.inherited.values(), *self.closed.values(), *self.open.values()])

    def get(self, invocation: int) -> Listener | None:
        return self.open.get(invocation) or self.closed.get(invocation) or self.inherited.get(invocation)

    def receive(self, entry: Delivered, message: Message) -> None:
        state, invocation = self._state, entry.invocation
        if (listener := self.get(invocation)) is None:
            return
        if listener.opened_in == state.entry and not listener.still_wants(message):
            return  # The entry has first fired a timer that opened the inbox, so its `where` had not seen the message.
        deliver, leftover = partial(self.deliver, invocation, message), ("message", listener.subscription.filter)
        if not (invocation in self.open and state.holds_back(entry, invocation, leftover, deliver)):
            deliver()

    def deliver(self, invocation: int, piece: Message | PackedBacklog) -> None:
        if listener := self.get(invocation):
            if invocation in self.open:
                self._state.unread += piece.count if isinstance(piece, PackedBacklog) else 1
            listener.mailbox.put(piece)

    def deliver_again(self, wanted: tuple[str, bytes], first: int, backlog: PackedBacklog) -> None:
        """After a rerun: messages for the first inbox like their old one, from the number `first` on."""
        for invocation, listener in self.open.items():
            checkpoint = listener.operation.checkpoint if listener.operation is not None else None
            is_new = checkpoint is not None and checkpoint.invocation >= first and not checkpoint.for_one
            if checkpoint and is_new and checkpoint.input_hash == wanted[1]:
                for entry in backlog:
                    if isinstance(entry, Delivered) and listener.still_wants(message := _unpacked(entry)):
                        self.deliver(invocation, message)
                return
        earlier = self.earlier = self.earlier or {}
        if wanted not in earlier:
            earlier[wanted] = self.listener_for(Subscription(b"", 0, self._state.run.id, wanted[0], None, False))
        earlier[wanted].mailbox.put(backlog)

    def take_earlier(self, wanted: tuple[str, bytes], listener: Listener) -> None:
        if self.earlier and wanted in self.earlier:
            self.earlier.pop(wanted).mailbox.move_to(listener.mailbox)

    def listener_for(self, subscription: Subscription) -> Listener:
        return Listener(subscription, Mailbox(self._state.unread_counts, ("message", subscription.filter), _unpacked))

    def inherit(self, filter: str, match: bytes | None) -> Listener | None:
        """For an inbox that is opening: the subscription that the last history left for it, if there is one."""
        for invocation in self._closed_for.pop((filter, match), ()):
            self._drop(self.closed.pop(invocation))
        invocations = self._inherited_for.get((filter, match))
        return self.inherited.pop(invocations.pop(0)) if invocations else None

    def add(self, listener: Listener) -> None:
        self.open[listener.subscription.invocation], listener.opened_in = listener, self._state.entry
        self.filtering += listener.accepts is not None
        self._state.unread += listener.mailbox.size

    def remove(self, listener: Listener, *, may_carry_on: bool) -> None:
        if self._state.late:
            self._state.late.release(listener.subscription.invocation)
        del self.open[listener.subscription.invocation]
        self.filtering -= listener.accepts is not None
        self._state.unread -= listener.mailbox.size
        if may_carry_on:
            self.closed[listener.subscription.invocation] = listener
            self._closed_for.setdefault(listener.wanted, []).append(listener.subscription.invocation)
        else:
            self._drop(listener)

    def drop_closed(self) -> None:
        closed, self.closed, self._closed_for = self.closed, {}, {}
        for listener in closed.values():
            self._drop(listener)

    def hand_over(self) -> list[Listener]:
        """At `continue_as_new`: the subscriptions that go on, in the order in which they were made."""
        while self.earlier:
            self._drop(self.earlier.popitem()[1])
        while self.inherited:
            self._drop(self.inherited.popitem()[1])
        for filter, count in self._unlogged.items():  # No result will report these drops.
            if count:
                self._log(filter, count)
        return sorted(self, key=lambda listener: listener.subscription.invocation)

    def _drop(self, listener: Listener) -> None:
        state, filter, count = self._state, listener.subscription.filter, listener.mailbox.size
        if listener.operation:
            self._operations.release(listener.operation)
        if filter in self._unlogged:
            self._unlogged[filter] += count
        elif count:
            self._unlogged[filter] = 0
            if not (state.replaying or state.loop.halted):
                self._log(filter, count)

    def _log(self, filter: str, count: int) -> None:
        id = self._state.run.id
        logger.warning("run %s closed its inbox on %s with %d unread messages", id, printable(filter), count)


def _contents(code: CodeType) -> tuple[object, ...]:
    """The same in every process, unlike the `repr` of inner code, which has its address."""
    constants = [_contents(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return code.co_code, constants, code.co_names


def _unpacked(entry: Delivered) -> Message:
    return received(entry.topic, data_of(entry.payload, {}), entry.retained, entry.properties)
