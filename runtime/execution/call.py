"""A step's function and arguments, as its attempts get them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from msgspec import Struct

from ..api.retry import Retry
from ..api.task import MARK, Task, TaskSpec, task_of
from ..errors import UsageError
from .memo_parameter import KEYWORD, MemoParameter, memo_parameter


class Traits(Struct):
    is_async: bool
    memo_at: int | None  # Where the `Memo` goes among the arguments, or KEYWORD.
    memo: MemoParameter | None = None
    code: CodeType | None = None  # Keeps the id under which this is cached from being reused.


class Call:
    __slots__ = ("args", "fn", "is_bare", "launched", "retry", "task", "timeout", "traits")

    def __init__(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        retry: Retry | None,
        timeout: int | None,
        is_atomic: bool = False,
    ) -> None:
        self.fn = fn
        self.args = args
        self.retry = retry
        self.timeout = timeout
        self.launched = False
        self.task: TaskSpec | None = None
        traits = type(fn) is FunctionType and not fn.__dict__ and _known.get(id(fn.__code__))
        if not traits:
            traits, self.task = _inspect(fn), task_of(fn)
        if traits.memo:
            is_method = traits.code is not None and type(fn) is MethodType
            place = traits.memo.place_among(len(args) + is_atomic + is_method)
            traits = Traits(traits.is_async, place - is_method if place and place != KEYWORD else place)
        self.traits = traits
        self.is_bare = retry is None and traits.memo_at is None

    def bind(self, args: tuple[Any, ...], memo: object) -> Callable[[], Any]:
        """The function with these arguments, and with `memo` if it asks for one."""
        place = self.traits.memo_at
        if place is None:
            return partial(self.fn, *args)
        if place > len(args):
            return partial(self.fn, *args, memo=memo)
        return partial(self.fn, *args[:place], memo, *args[place:])


_known: dict[int, Traits] = {}


def _inspect(fn: Callable[..., Any]) -> Traits:
    if not callable(fn):
        if inspect.iscoroutine(fn):
            fn.close()
        raise UsageError(
            f"a step needs a function, and got a {type(fn).__name__}: write (name, fn, arg), "
            "not (name, fn(arg)) or (fn, arg)"
        )
    if isinstance(fn, Task):
        return Traits(False, None)
    plain = fn.__func__ if isinstance(fn, MethodType) else fn
    # A wrapper has attributes of its own, and its code says nothing of what it wraps.
    if isinstance(plain, FunctionType) and vars(plain).keys() <= {MARK}:
        code = plain.__code__
        traits = _known.get(id(code))
        if traits is None:
            if len(_known) > 10_000:
                _known.clear()
            traits = _known[id(code)] = Traits(inspect.iscoroutinefunction(plain), None, memo_parameter(plain), code)
        return traits
    return Traits(inspect.iscoroutinefunction(fn), None, memo_parameter(fn))
