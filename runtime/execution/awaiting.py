"""Notices a forgotten `await` on a call of `ctx`.

A call whose value is used raises at that line. A call that is dropped blocks the run: at once if it was thrown
away where it was made, and otherwise when the run is about to complete. Neither depends on the garbage collector.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine, Generator
from functools import partial, wraps
from types import CodeType
from typing import Any, NoReturn, TypeVar, cast

import msgspec

from ..errors import UsageError
from ..origins import Origin, origin
from ..sandbox.asyncio_internals import running_loop
from ..sandbox.generators import is_collecting
from ..sandbox.stacks import source_line
from .state import RunState

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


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
        return cls(method, caller.f_code, caller.f_lasti, state.entry, _newest_task(calls))

    @property
    def line(self) -> str:
        return source_line(self.code, self.offset)

    def __str__(self) -> str:
        return f"{self.method}() needs an `await`, at {self.line}"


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

    The real one is made only when it is needed, since Python would warn of each that a run leaves behind.
    """

    __slots__ = ("_calls", "_coroutine", "_make", "_number", "_site")

    def __init__(self, calls: OpenCalls, site: CallSite, make: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        self._calls = calls
        self._make: Callable[[], Coroutine[Any, Any, Any]] | None = make
        self._coroutine: Coroutine[Any, Any, Any] | None = None
        self._site: CallSite | None = site
        self._number = calls.made = calls.made + 1
        calls.sites[site] = None

    def _begin(self) -> Coroutine[Any, Any, Any]:
        site, make, calls = self._site, self._make, self._calls
        if site is None or make is None:
            raise RuntimeError("a call of `ctx` can be awaited only once")
        self._site = self._make = None
        calls.made += 1
        del calls.sites[site]
        if calls.sites:
            calls.excused.add((site.entry, id(site.code), site.offset))
            coroutine = _excusing(calls, site.entry, make())
        else:
            calls.excused.clear()
            coroutine = make()
        self._coroutine = coroutine
        return coroutine

    def __await__(self) -> Generator[Any, None, Any]:
        return self._begin().__await__()

    def send(self, value: Any) -> Any:
        return (self._coroutine or self._begin()).send(value)

    def throw(self, *error: Any) -> Any:
        self._forget()
        return (self._coroutine or _nothing()).throw(*error)

    def close(self) -> None:
        self._forget()
        if self._coroutine:
            self._coroutine.close()

    def _forget(self) -> None:
        if self._site is not None:
            del self._calls.sites[self._site]
            self._site = self._make = None

    def refuse(self, *_: object) -> NoReturn:
        """The code has used the call as if it were its result."""
        site = self._site
        if site is None:
            raise UsageError("this is a call of `ctx`, not its result: use the value that `await` gave")
        self.close()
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
        hint = f". {self._site}" if self._site else ""
        raise AttributeError(f"a call of `ctx` has no attribute {name!r}{hint}")

    def __del__(self) -> None:
        if (site := self._site) is None:
            return
        calls = self._calls
        nothing_since = calls.made == self._number and calls.state.entry == site.entry
        in_run = calls.state.is_running() and not calls.state.loop.halted and not is_collecting()
        if nothing_since and in_run and _newest_task(calls) == site.newest_task and calls.state.outcome is None:
            calls.dropped = site, sys.exception()
            calls.state.loop.call_soon(_report_dropped, calls)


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
        return _newest_task(calls)
    tasks = calls.state.loop.tasks
    return max((task.order for task in tasks if not task.done() or task.cancelled() or task.exception()), default=0)


def _block(calls: OpenCalls, site: CallSite) -> NoReturn:
    calls.state.loop.block("UsageError", f"{site}. Add it, then resume.")


def _newest_task(calls: OpenCalls) -> int:
    tasks = calls.state.loop.tasks
    return tasks[-1].order if tasks else 0


async def _excusing(calls: OpenCalls, entry: int, coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except BaseException:
        calls.excused.add(entry)
        raise


async def _nothing() -> None:
    pass
