"""A run's signals: queued by name until it waits for them, or given to their handler."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..durations import Duration
from ..errors import Rejected, UsageError
from ..model.backlog import PackedBacklog
from ..model.entries import Signalled, Updated
from ..model.journal import data_of
from ..model.names import check_written
from .definition import Handler
from .lifetime import Lifetime
from .mailbox import Mailbox
from .state import RunState
from .updates import handle_update
from .waiting import Waiter


class UnreadSignal(NamedTuple):
    n: int
    entry: Signalled
    data: bytes
    value: Any

    def with_value(self) -> Signalled:
        """Its entry for another journal, with the value itself in place of a blob."""
        return replace(self.entry, value=self.data, overtakes=0)


class Signals(Struct, eq=False):
    _state: RunState
    _lifetime: Lifetime
    mailboxes: dict[str, Mailbox[UnreadSignal]] = {}
    unbegun_updates: tuple[UnreadSignal, ...] = ()  # Updates that came once `run` had ended or continued as new.

    def receive(self, entry: Signalled, data: bytes) -> None:
        state = self._state
        if entry.was_passed_on(state.run, state.entry):
            return
        deliver = partial(self._deliver, UnreadSignal(state.entry, entry, data, state.read(data)))
        if not state.holds_back(entry, entry.name, ("signal", entry.name), deliver):
            deliver()

    def take_over(self, name: str, backlog: PackedBacklog) -> None:
        state = self._state
        if state.late:
            state.late.release(name)
        if name in state.definition.handlers:
            for entry in backlog:
                self._deliver(_unpacked(state, entry))
        else:
            state.unread += backlog.count
            self._mailbox(name).put(backlog)

    def _deliver(self, signal: UnreadSignal) -> None:
        state = self._state
        if type(signal.entry) is Updated:
            state.loop.create_task(self._update(signal.entry, signal), context=contextvars.Context())
        elif handler := state.definition.handlers.get(signal.entry.name):
            state.loop.create_task(self._handle(handler, signal), context=contextvars.Context())
        else:
            self._queue(signal)

    async def next(self, name: str, timeout: Duration | None) -> Any:
        state = self._state
        if name not in self.mailboxes:
            self._check_awaitable(name)
        unread = await self._mailbox(name).take(Waiter(state.waits, "signal", name).within(timeout))
        state.unread -= 1
        return unread.value

    def is_awaited(self, name: str) -> bool:
        """Whether a signal of this name would be read at once."""
        mailbox = self.mailboxes.get(name)
        return name in self._state.definition.handlers or (mailbox is not None and mailbox.is_awaited)

    def _queue(self, signal: UnreadSignal) -> None:
        self._state.unread += 1
        self._mailbox(signal.entry.name).put(signal)

    def _mailbox(self, name: str) -> Mailbox[UnreadSignal]:
        if name not in self.mailboxes:
            self.mailboxes[name] = Mailbox(self._state.unread_counts, ("signal", name), partial(_unpacked, self._state))
        return self.mailboxes[name]

    def _check_awaitable(self, name: str) -> None:
        definition = self._state.definition
        check_written(name, "a signal's name")
        if handler := definition.handlers.get(name):
            raise UsageError(f"the signal {name!r} goes to {handler.method}(); wait with ctx.condition() instead")
        try:
            definition.signal(name)
        except Rejected as unknown:
            raise UsageError(f"{unknown.message} Add it to `signals`, or nobody can send it.") from None

    async def _update(self, entry: Updated, signal: UnreadSignal) -> None:
        if self._state.next_input is None and self._state.outcome is None:
            await handle_update(self._state, entry, signal.value)
        else:
            self.unbegun_updates += (signal,)

    async def _handle(self, handler: Handler, signal: UnreadSignal) -> None:
        state = self._state
        if state.next_input is not None or state.outcome is not None:
            self._queue(signal)  # A handler's change to `self` would be lost by now, so the signal is left unread.
            return
        state.handling += 1
        try:
            method = getattr(state.workflow, handler.method)
            result = method(signal.value) if handler.takes_value else method()
            if inspect.isawaitable(result):
                await result
        except asyncio.CancelledError:
            return
        except BaseException as error:
            if not state.loop.halted and not state.watchdog.tripped:
                self._lifetime.abort(error)
        finally:
            state.handling -= 1


def _unpacked(state: RunState, entry: Any) -> UnreadSignal:
    data = data_of(entry.value, {})
    return UnreadSignal(state.entry, entry, data, state.read(data))
