"""Notices a forgotten `await` on a call of `ctx`.

A call whose value is used raises at that line. A call that is dropped blocks the run: at once if it was thrown
away where it was made, and otherwise when the run is about to complete. Neither depends on the garbage collector.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import partial, wraps
from types import CodeType
from typing import Any, NoReturn, TypeVar, cast

import msgspec

from ..errors import UsageError
from ..origins import Origin, origin
from ..sandbox.asyncio_internals import running_loop
from ..sandbox.generators import is_collecting
from ..sandbox.stacks import source_line
from ..structs import often_assigned
from .state import RunState

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])
Begin = Callable[[], Awaitable[Any]]


class CallSite(msgspec.Struct, eq=False, gc=False):
    """Where and when a call was made."""

    method: str
    code: CodeType
    offset: int
    entry: int
    newest_task: int

    @classmethod
    def of(cls, calls: OpenCalls, method: str) -> CallSite:
        """For the caller of the method of `ctx` that calls this."""
        state = calls.state
        if running_loop() is not state.loop:
            state.check_inside(method.partition(".")[2])
        if calls.dropped:
            _report_dropped(calls)
        caller = sys._getframe(2)
        return cls(method, caller.f_code, caller.f_lasti, state.entry, state.loop.newest_task)

    @property
    def line(self) -> str:
        return source_line(self.code, self.offset)

    def __str__(self) -> str:
        return f"{self.method}() needs an `await`, at {self.line}"


@often_assigned
class OpenCalls(msgspec.Struct, eq=False):
    """The calls that a run has made and not yet awaited."""

    state: RunState
    sites: dict[CallSite, None] = {}
    made: int = 0  # Grows whenever a call is made or awaited.
    dropped: tuple[CallSite, BaseException | None] | None = None  # With the exception that was being handled.
    # Code may leave the rest of a list of calls behind, with a `break` or an exception. An item is the journal
    # entry of a call that raised, or the entry and the place of a call that was awaited.
    excused: set[int | tuple[int, int, int]] = set()


class PendingCall(Coroutine[Any, Any, Any]):
    """What a call of `ctx` returns. asyncio takes it for a coroutine.

    The work begins only when it is awaited, since Python would warn of each real coroutine that a run leaves behind.
    """

    __slots__ = ("_coroutine", "_unawaited")  # Because of `__getattr__`, each read of an attribute costs three calls.

    def __init__(self, calls: OpenCalls, site: CallSite, begin: Begin) -> None:
        number = calls.made = calls.made + 1
        calls.sites[site] = None
        self._unawaited: tuple[OpenCalls, CallSite, Begin, int] | None = calls, site, begin, number
        self._coroutine: Any = None  # Only if a task drives this call.

    def __await__(self) -> Generator[Any, None, Any]:
        return _begin(self, False).__await__()

    def send(self, value: Any) -> Any:
        if (coroutine := self._coroutine) is None:
            coroutine = self._coroutine = _begin(self, True)
        return coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        self._forget()
        return (self._coroutine or _nothing()).throw(*error)

    def close(self) -> None:
        self._forget()
        if self._coroutine:
            self._coroutine.close()

    def _forget(self) -> CallSite | None:
        if self._unawaited is None:
            return None
        (calls, site, _, _), self._unawaited = self._unawaited, None
        del calls.sites[site]
        return site

    def refuse(self, *_: object) -> NoReturn:
        """The code has used the call as if it were its result."""
        if (site := self._forget()) is None:
            raise UsageError("this is a call of `ctx`, not its result: use the value that `await` gave")
        raise UsageError(str(site))

    def __bool__(self) -> bool:
        if origin(sys._getframe(1).f_code.co_filename) is not Origin.PYTHON:  # A task's `repr` tests its coroutine.
            self.refuse()
        return True

    __format__ = __str__ = __getitem__ = __iter__ = __len__ = __int__ = __float__ = refuse
    __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __contains__ = refuse
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if type(other).__hash__ is None or isinstance(other, str | bytes | int | float | tuple):
            self.refuse()
        return self is other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("cr_") and self._coroutine:
            return getattr(self._coroutine, name)
        hint = f". {self._unawaited[1]}" if self._unawaited else ""
        raise AttributeError(f"a call of `ctx` has no attribute {name!r}{hint}")

    def __del__(self) -> None:
        if self._unawaited is None:
            return
        calls, site, _, number = self._unawaited
        state, loop = calls.state, calls.state.loop
        nothing_since = calls.made == number and state.entry == site.entry and loop.newest_task == site.newest_task
        if nothing_since and state.is_running() and not (loop.halted or state.outcome or is_collecting()):
            calls.dropped = site, sys.exception()
            loop.call_soon(_report_dropped, calls)


def _begin(call: PendingCall, as_coroutine: bool) -> Awaitable[Any]:
    if (unawaited := call._unawaited) is None:
        raise RuntimeError("a call of `ctx` can be awaited only once")
    (calls, site, begin, _), call._unawaited = unawaited, None
    calls.made += 1
    del calls.sites[site]
    if calls.sites:
        calls.excused.add((site.entry, id(site.code), site.offset))
        return _excusing(calls, site.entry, begin)
    if calls.excused:
        calls.excused.clear()
    return _awaiting(begin) if as_coroutine else begin()


def must_await(method: F) -> F:
    """For each `async` method of `ctx`, and of the objects that it returns."""
    name = f"{'ctx' if 'Context.' in method.__qualname__ else 'inbox'}.{method.__name__}"

    @wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> PendingCall:
        calls = self._open_calls
        return PendingCall(calls, CallSite.of(calls, name), partial(method, self, *args, **kwargs))

    return cast(F, call)


def _report_dropped(calls: OpenCalls) -> None:
    """Block the run for a dropped call, unless an exception dropped it, as in `gather(ctx.step(...), fails())`."""
    dropped, calls.dropped = calls.dropped, None
    if dropped is None:
        return
    site, handling = dropped
    if sys.exception() not in (None, handling) or calls.state.outcome:
        calls.sites.pop(site, None)
    else:
        _block(calls, site)


def report_unawaited(calls: OpenCalls) -> None:
    """Call when the run is about to complete, to block it for a call that was never awaited."""
    _report_dropped(calls)
    cut_short = _newest_cut_short(calls) if calls.sites else 0
    for site in calls.sites:
        excused = site.entry in calls.excused or (site.entry, id(site.code), site.offset) in calls.excused
        if not excused and site.newest_task >= cut_short:
            _block(calls, site)


def _newest_cut_short(calls: OpenCalls) -> int:
    """The newest task that may not have run to its end, and so may have been meant to await an earlier call."""
    if calls.state.loop.has_pruned:
        return calls.state.loop.newest_task
    tasks = calls.state.loop.tasks
    return max((task.order for task in tasks if not task.done() or task.cancelled() or task.exception()), default=0)


def _block(calls: OpenCalls, site: CallSite) -> NoReturn:
    calls.state.loop.block("UsageError", f"{site}. Add it, then resume.")


async def _excusing(calls: OpenCalls, entry: int, begin: Begin) -> Any:
    try:
        return await begin()
    except BaseException:
        calls.excused.add(entry)
        raise


async def _awaiting(begin: Begin) -> Any:
    return await begin()


async def _nothing() -> None:
    pass
