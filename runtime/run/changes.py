"""Refuses a step's body that changes the run's state, since a replay does not execute the body.

It reads the body's bytecode, once, so it costs a step nothing. What the body's callees do is not seen.
"""

from __future__ import annotations

import dis
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from types import CodeType, FrameType, MethodType
from typing import Any

from pydantic import BaseModel

from ..errors import UsageError
from ..workflow import Workflow
from .loop import RunLoop
from .watchdog import watched_frames

Start = tuple[int | None, int | None]  # Line and column.

_CONTAINERS = (list, dict, set, deque, bytearray)
_MUTATORS = frozenset(
    {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "sort", "reverse"}
    | {"pop", "popleft", "popitem", "remove", "discard", "clear"}
)
_STORES = frozenset({"STORE_ATTR", "DELETE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"})


@dataclass(slots=True)
class Change:
    """Code that changes `variable.attribute.attribute`, if that turns out to be the run's state."""

    variable: str
    attributes: tuple[str, ...]
    operation: str
    line: int | None
    is_local_to_run: bool | None = None  # Found out at the first call.


def changes_in(code: CodeType) -> tuple[Change, ...]:
    """To what a function has captured, and to its first parameter, which may be `self`."""
    watched = {*code.co_freevars, *code.co_varnames[: min(code.co_argcount, 1)]}
    found = []
    # By where an expression begins in the source, which is also where a store into it begins.
    paths: dict[Start, tuple[str, ...]] = {}
    growing: Start | None = None
    for instruction in dis.get_instructions(code):
        operation, name, position = instruction.opname, instruction.argval, instruction.positions
        if operation == "EXTENDED_ARG" or position is None:
            continue
        start, previous, growing = (position.lineno, position.col_offset), growing, None
        if operation.startswith(("LOAD_DEREF", "LOAD_FAST")) and name in watched:
            paths[start], growing = (name,), start
        elif operation in ("LOAD_ATTR", "LOAD_METHOD") and previous:
            if name in _MUTATORS:
                found.append(Change(paths[previous][0], paths[previous][1:], "CALL", position.lineno))
            paths[previous], growing = (*paths[previous], name), previous
        elif operation in _STORES and start in paths:
            found.append(Change(paths[start][0], paths[start][1:], operation, position.lineno))
        elif operation == "STORE_DEREF" and name in code.co_freevars:
            found.append(Change(name, (), operation, position.lineno))
    return tuple(found)


def refuse_changes(fn: Callable[..., Any], changes: tuple[Change, ...], step: str, loop: RunLoop) -> None:
    code = fn.__code__
    cells = dict(zip(code.co_freevars, fn.__closure__ or (), strict=True))
    for change in changes:
        if cell := cells.get(change.variable):
            try:
                value = cell.cell_contents
            except ValueError:  # Not assigned yet.
                value = None
            if change.is_local_to_run is None:
                change.is_local_to_run = any(_defines(each.f_code, change.variable, code) for each in _frames(loop))
        elif isinstance(fn, MethodType):
            value = fn.__self__
        else:
            continue
        if (isinstance(value, Workflow) or change.is_local_to_run) and _is_state(value, change):
            raise UsageError(
                f"the body of {step!r} changes {'.'.join((change.variable, *change.attributes))} at "
                f"{code.co_filename}:{change.line}, which a replay would not repeat: return the new value and assign "
                "it in `run`, or pass the old one as an argument, of which the body gets a copy"
            )


def _is_state(value: Any, change: Change) -> bool:
    """False for a client object, say, whose `add` or `update` is the very work of the step."""
    for name in change.attributes:
        value = getattr(value, "__dict__", {}).get(name)
    if change.operation.endswith("_ATTR"):
        return isinstance(value, Workflow | BaseModel) or is_dataclass(value)
    return change.operation == "STORE_DEREF" or isinstance(value, _CONTAINERS)


def _defines(outer: CodeType, variable: str, inner: CodeType) -> bool:
    return variable in outer.co_cellvars and inner.co_qualname.startswith(f"{outer.co_qualname}.")


def _frames(loop: RunLoop) -> Iterator[FrameType]:
    yield from watched_frames(sys._getframe())
    for task in loop.tasks:
        coroutine: Any = task.get_coro()
        while frame := getattr(coroutine, "cr_frame", None):
            yield frame
            coroutine = coroutine.cr_await
