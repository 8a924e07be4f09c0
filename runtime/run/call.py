"""A step's function and arguments, as `run` gave them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from ..errors import UsageError
from ..retry import Retry
from ..values.hashing import captured
from .changes import Change, changes_in

KEYWORD = 2**30


class Traits(NamedTuple):
    is_async: bool
    memo_at: int | None  # The place of the parameter `memo`, or KEYWORD.
    code: CodeType | None = None  # Keeps the id under which this is cached from being reused.
    changes: tuple[Change, ...] = ()


class Call:
    __slots__ = ("args", "fn", "is_bare", "launched", "retry", "timeout", "traits")

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], retry: Retry | None, timeout: int | None) -> None:
        self.fn = fn
        self.args = args
        self.retry = retry
        self.timeout = timeout
        self.launched = False
        self.traits = (type(fn) is FunctionType and _known.get(id(fn.__code__))) or _inspect(fn)
        self.is_bare = retry is None and self.traits.memo_at is None

    def inputs(self, owners: tuple[str, ...]) -> tuple[tuple[Any, ...], dict[str, bytes] | None]:
        """All the arguments, and hashes of the values that the function has captured from the run.

        What a function from elsewhere captures is configuration, which may change between restarts.
        """
        fn: Any = self.fn
        args = self.args
        while isinstance(fn, functools.partial):
            fn, args = fn.func, (*fn.args, *args, *sorted(fn.keywords.items()))
        local = type(fn) is FunctionType and (fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__)
        if local and (fn.__name__ == "<lambda>" or fn.__qualname__.startswith(owners)) and "<" in fn.__qualname__:
            return args, captured(fn)
        return args, None


_known: dict[int, Traits] = {}


def _inspect(fn: Callable[..., Any]) -> Traits:
    if not callable(fn):
        if inspect.iscoroutine(fn):
            fn.close()
        raise UsageError(
            f"a step needs a function, and got a {type(fn).__name__}: write (name, fn, arg), "
            "not (name, fn(arg)) or (fn, arg)"
        )
    plain = fn.__func__ if isinstance(fn, MethodType) else fn
    if isinstance(plain, FunctionType) and not vars(plain):  # A wrapper's code says nothing of what it wraps.
        traits = _known.get(id(plain.__code__))
        if traits is None:
            if len(_known) > 10_000:
                _known.clear()
            code = plain.__code__
            traits = _known[id(code)] = _traits(plain)._replace(code=code, changes=changes_in(code))
        return traits._replace(memo_at=traits.memo_at - 1) if plain is not fn and traits.memo_at else traits
    return _traits(fn)


def _traits(fn: Callable[..., Any]) -> Traits:
    try:
        parameters = inspect.signature(fn).parameters
    except ValueError:  # Some built-in functions have no signature.
        return Traits(False, None)
    place = None
    if memo := parameters.get("memo"):
        place = KEYWORD if memo.kind is memo.KEYWORD_ONLY else list(parameters).index("memo")
    return Traits(inspect.iscoroutinefunction(fn), place)
