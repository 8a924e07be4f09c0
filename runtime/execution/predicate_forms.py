"""Finds out which predicates of `ctx.condition` must give the same answer, and which compare a value of their own.

Both only save calls. A predicate of any other form is called every time.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Hashable
from functools import lru_cache
from itertools import product
from operator import attrgetter
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from ..origins import Origin, origin

LONGEST_PATH = 3
MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<=", "in": "contains"}


class Comparison(NamedTuple):
    """A predicate such as `lambda: self.turn == n`, in which `self.turn` is the subject and `n` its own value."""

    family: Hashable  # The same for those that differ only in their own value.
    subject: Callable[[], Any]
    operator: str  # With the subject on its left.
    own: Any


def form_of(predicate: Callable[[], object], waiting: FrameType | None) -> tuple[Hashable, Comparison | None] | None:
    """A key that is the same for predicates that must agree. `waiting` is a frame of the task that is about to wait."""
    if type(predicate) is MethodType:
        return (id(predicate.__func__), id(predicate.__self__)), None
    if type(predicate) is not FunctionType or predicate.__kwdefaults__:
        return None
    code, cells, defaults = predicate.__code__, predicate.__closure__ or (), predicate.__defaults__ or ()
    fixed = _fixed_in(code, waiting)
    try:  # A variable stands for its value if that cannot change, and otherwise for itself.
        variables = [
            cell.cell_contents if name in fixed else cell for name, cell in zip(code.co_freevars, cells, strict=True)
        ]
    except ValueError:
        return None
    variables += defaults
    key = (id(code), id(predicate.__globals__), *map(id, variables))
    template = _templates().get((code.co_code, len(cells), len(defaults)))
    if template is None or len(defaults) != code.co_argcount:
        return key, None
    operator, subject = template
    holder, own, path = variables[subject], variables[1 - subject], attrgetter(".".join(code.co_names))
    if type(own) is not int and (type(own) is not str or operator not in ("==", "contains")):
        return key, None
    is_variable = code.co_freevars[subject] not in fixed
    read: Callable[[], Any] = (lambda: path(holder.cell_contents)) if is_variable else (lambda: path(holder))
    family = (id(code), id(holder))
    return (family, own), Comparison(family, read, operator, own)


def _fixed_in(code: CodeType, frame: FrameType | None) -> frozenset[str]:
    """The variables that nobody can assign during the wait, since the function that has them is waiting too."""
    while frame and origin(frame.f_code.co_filename) is Origin.MQTTFLOW:
        frame = frame.f_back
    if frame is None or not any(each is code for each in frame.f_code.co_consts):
        return frozenset()
    return _own_variables(frame.f_code)


@lru_cache(1024)
def _own_variables(function: CodeType) -> frozenset[str]:
    """Those that inner functions see, less those that they assign."""
    names, inner = set(function.co_cellvars), [function]
    while inner:
        code = inner.pop()
        inner += [each for each in code.co_consts if isinstance(each, CodeType)]
        if code is not function:
            names -= {
                each.argval for each in dis.get_instructions(code) if each.opname in ("STORE_DEREF", "DELETE_DEREF")
            }
    return frozenset(names)


@lru_cache(1)
def _templates() -> dict[tuple[bytes, int, int], tuple[str, int]]:
    """Maps the bytecode of each comparison on this Python to its operator and the place of its subject's variable."""
    templates = {}
    variables = [("", "a", "b", 0), ("", "b", "a", 1), ("own", "a", "own", 0)]
    for (parameter, holder, own, place), length, operator in product(variables, range(LONGEST_PATH), MIRRORED):
        subject = ".".join([holder, *"xyz"[: length + 1]])
        tests = {f"{own} {operator} {subject}": MIRRORED[operator]}
        if operator != "in":
            tests[f"{subject} {operator} {own}"] = operator
        for test, meaning in tests.items():
            code = compile(f"lambda a, b: lambda {parameter}: {test}", "", "eval")
            while inner := [each for each in code.co_consts if isinstance(each, CodeType)]:
                code = inner[0]
            templates[code.co_code, len(code.co_freevars), code.co_argcount] = meaning, place
    return templates
