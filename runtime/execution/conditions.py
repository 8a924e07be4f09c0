"""The tasks of a run that wait in `ctx.condition`.

The rule is part of the data format: whenever the run's loop is idle, each task whose predicate holds is woken, in the
order in which they began to wait, and waits again if it no longer holds when its turn comes. Done literally, that is
quadratic. So when many tasks wait, predicates that must agree are called once, comparisons are looked up by value, and
a task that would only wait again is not run.
"""

from __future__ import annotations

import asyncio
import sys
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextvars import Context
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any

from ..sandbox.callbacks import Callback
from ..sandbox.loop import RunFuture, RunLoop
from .predicate_forms import Comparison, form_of

CROWD = 16  # Fewer conditions than this are not worth grouping.

_number = attrgetter("number")


@dataclass(eq=False, slots=True)
class Condition:
    number: int
    predicate: Callable[[], object]
    peers: Peers  # In order, those whose predicates must agree with its own. It is one of them.
    future: asyncio.Future[None] | None = None

    def holds(self) -> bool:
        try:
            return bool(self.predicate())
        except Exception:  # Its own task calls it again, and meets the exception there.
            return True

    def wake(self) -> None:
        if self.future and not asyncio.Future.done(self.future):
            self.future.set_result(None)


Peers = list[Condition]


class ComparisonIndex:
    """Predicates that compare the same subject, by their own values."""

    def __init__(self, comparison: Comparison) -> None:
        self._subject, self._operator = comparison.subject, comparison.operator
        self.by_value: dict[Any, Peers] = {}
        self._ordered: list[int] | None = None if self._operator in ("==", "contains") else []

    def peers(self, value: Any) -> Peers:
        if self._ordered is not None and value not in self.by_value:
            insort(self._ordered, value)
        return self.by_value.setdefault(value, [])

    def remove(self, value: Any) -> None:
        del self.by_value[value]
        if self._ordered is not None:
            del self._ordered[bisect_left(self._ordered, value)]

    def candidates(self) -> Iterable[Any]:
        """The values to check, which include all whose predicates hold or raise."""
        try:
            subject, operator = self._subject(), self._operator
            if operator == "contains" and type(subject) in (dict, set, frozenset):
                values = self.by_value.keys()
                return [each for each in min(values, subject, key=len) if each in subject and each in values]
        except Exception:
            return self.by_value
        if operator == "==" and type(subject) in (int, str, bool, float, type(None)):
            return [subject] if subject in self.by_value else []
        if (ordered := self._ordered) is not None and type(subject) in (int, bool, float):
            place = (bisect_left if operator in (">", "<=") else bisect_right)(ordered, subject)
            return ordered[:place] if operator[0] == ">" else ordered[place:]
        return self.by_value


class WakeUps:
    """Stands in the ready queue for the wake-ups of many peers, and of the other tasks that are woken with them."""

    def __init__(self, loop: RunLoop, peers: Peers) -> None:
        self._loop = loop
        self._peers = peers
        self._passed, self._last = 0, peers[-1].number
        self._woken: deque[tuple[int, Callback]] = deque()
        self.callback = Callback(self._run_next, (), Context())

    def is_ahead(self, condition: Condition) -> bool:
        return condition.peers is self._peers and self._passed < condition.number <= self._last

    def wake(self, condition: Condition) -> None:
        """The condition's task runs in its turn, whatever its predicate says then."""
        ready, length = self._loop.ready, len(self._loop.ready)
        condition.wake()
        if len(ready) > length:
            self._woken.insert(
                bisect_left(self._woken, condition.number, key=itemgetter(0)), (condition.number, ready.pop())
            )

    def _run_next(self) -> None:
        peers, woken = self._peers, self._woken
        first = bisect_right(peers, self._passed, key=_number)
        peer_is_next = first < len(peers) and not (woken and woken[0][0] <= peers[first].number)
        if peer_is_next and self.is_ahead(peers[first]) and peers[first].holds():
            self.wake(peers[first])
        number, callback = woken.popleft() if woken else (sys.maxsize, None)
        skipped = bisect_left(peers, min(number, self._last + 1), key=_number) - first
        self._loop.skip_futures(max(skipped, 0))  # Each skipped task would have made a future to wait again.
        self._passed = number
        if callback:
            self._loop.ready.extendleft((self.callback, callback))


class ConditionFuture(RunFuture):
    """While its task has its turn in `WakeUps` to come, it behaves as if it were done."""

    __slots__ = ("condition", "conditions")
    condition: Condition
    conditions: Conditions

    def done(self) -> bool:
        wake_ups = self.conditions.wake_ups
        return super().done() or (wake_ups is not None and wake_ups.is_ahead(self.condition))

    def cancel(self, msg: Any = None) -> bool:
        if (wake_ups := self.conditions.wake_ups) and wake_ups.is_ahead(self.condition):
            wake_ups.wake(self.condition)
        return super().cancel(msg)


class Conditions:
    def __init__(self, loop: RunLoop) -> None:
        self.count = 0
        self.wake_ups: WakeUps | None = None
        self._loop = loop
        self._added = 0
        self._by_key: dict[Hashable, Peers] = {}
        self._families: dict[Hashable, ComparisonIndex] = {}

    def add(self, predicate: Callable[[], object]) -> tuple[Condition, Callable[[], None]]:
        """From the task that will wait. Also returns the function that removes it."""
        self._added += 1
        form = form_of(predicate, sys._getframe(1)) if self.count >= CROWD else None
        key, comparison = form or (self._added, None)
        if comparison is None:
            peers = self._by_key.setdefault(key, [])
        else:
            family = self._families.get(comparison.family) or ComparisonIndex(comparison)
            peers = self._families.setdefault(comparison.family, family).peers(comparison.own)
        peers.append(condition := Condition(self._added, predicate, peers))
        self.count += 1

        def remove() -> None:
            self.count -= 1
            condition.future = None
            del peers[bisect_left(peers, condition.number, key=_number)]
            if peers:
                return
            if comparison is None:
                del self._by_key[key]
                return
            family.remove(comparison.own)
            if not family.by_value:
                del self._families[comparison.family]

        return condition, remove

    def future_for(self, condition: Condition) -> asyncio.Future[None]:
        future = condition.future = ConditionFuture(loop=self._loop)
        future.condition, future.conditions = condition, self
        self._loop.adopt(future)
        return future

    def wake(self) -> None:
        """Call when the loop is idle."""
        self.wake_ups = None
        holding = [peers for peers in self._by_key.values() if peers[0].holds()]
        for family in self._families.values():
            holding += [peers for value in family.candidates() if (peers := family.by_value[value])[0].holds()]
        if not holding:
            return
        most = max(holding, key=len)
        if len(most) >= CROWD:
            self.wake_ups = WakeUps(self._loop, most)
            holding = [peers for peers in holding if peers is not most]
        wake = self.wake_ups.wake if self.wake_ups else Condition.wake
        for condition in sorted((each for peers in holding for each in peers), key=_number):
            wake(condition)
        if self.wake_ups:
            self._loop.ready.append(self.wake_ups.callback)
