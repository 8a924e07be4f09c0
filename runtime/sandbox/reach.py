"""Which attributes a function may use, judged by the names in its code and in that of the functions it names."""

from __future__ import annotations

import ast
import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..api.workflow import Workflow
from .application import CONTAINERS, Application, contents
from .source import changed_by, changes_in, definitions_of, path_of, step_function

_OWN_RECEIVERS = (["self"], ["ctx"], ["self", "ctx"], ["ctx", "log"], ["asyncio"], ["super"])
_SPECIAL_READERS = ("__len__", "__iter__", "__getitem__", "__contains__", "__bool__", "__str__")


class Reach(NamedTuple):
    names: frozenset[str]
    codes: tuple[CodeType, ...]  # The function's own comes first.


class Reaches:
    """The answers for one workflow class, each worked out once."""

    def __init__(self, application: Application, workflow: type) -> None:
        self.application = application
        self.workflow = workflow
        self._known: dict[CodeType, Reach] = {}

    def of(self, function: FunctionType) -> Reach:
        reach = self._known.get(function.__code__)
        if reach is None:
            found = self._follow([function], lambda each: set(_names_in(each.__code__)))
            reach = Reach(frozenset().union(*found.values()), tuple(each.__code__ for each in found))
            # Only unwrapped functions are cached, since one wrapper's code serves many functions.
            if "__wrapped__" not in vars(function):
                self._known[function.__code__] = reach
        return reach

    @cached_property
    def used_by_run(self) -> frozenset[str]:
        """The attributes that the workflow's code reads, writes or calls outside its steps, but for its own."""
        nodes = (node for node in self._outside_steps() if isinstance(node, ast.Attribute))
        return frozenset(node.attr for node in nodes if path_of(node.value) not in _OWN_RECEIVERS)

    @cached_property
    def read_by_run(self) -> frozenset[str]:
        """The attributes, of anything, that the workflow's code reads outside its steps."""
        nodes = (node for node in self._outside_steps() if isinstance(node, ast.Attribute))
        return frozenset(node.attr for node in nodes if isinstance(node.ctx, ast.Load))

    def read_through_methods(self, cls: type, step: Iterable[CodeType]) -> set[str]:
        """The names in those methods of `cls` that the run may call, and that this step does not."""
        names, skipped = {*self.used_by_run, *_SPECIAL_READERS}, set(step)
        found: set[str] = set()
        while methods := [each for each in self.methods_of(cls, names | found) if each.__code__ not in skipped]:
            skipped.update(each.__code__ for each in methods)
            found.update(*[_names_in(each.__code__) for each in methods])
        return found

    @cached_property
    def assigned_in_loops(self) -> frozenset[str]:
        """The attributes of `self` that are assigned a loop's variable, whose order may be that of a set."""
        loops = (node for node in self._outside_steps() if isinstance(node, ast.For | ast.While))
        stores = (node for loop in loops for node in ast.walk(loop) if isinstance(node, ast.Attribute))
        return frozenset(node.attr for node in stores if changed_by(node) and path_of(node)[:-1] == ["self"])

    @cached_property
    def changed_class_attributes(self) -> list[str]:
        """The containers in the class's body that the workflow's code changes through `self`, outside its steps."""
        cls = self.workflow
        names = {name for name in dir(cls) if type(inspect.getattr_static(cls, name)) in CONTAINERS}
        names = {name for name in names - set(dir(Workflow)) if not isinstance(getattr(cls, name), tuple | frozenset)}
        paths = [path_of(target) for node in self._outside_steps() if (target := changed_by(node))] if names else []
        return sorted({path[1] for path in paths if path[0] == "self" and path[1:] and path[1] in names})

    def new_workflow(self) -> Any:
        """An instance with its own copies of the changed class attributes, which all runs and replays would share."""
        if not self.changed_class_attributes:
            return self.workflow()
        workflow: Any = object.__new__(self.workflow)
        for name in self.changed_class_attributes:
            setattr(workflow, name, _own_copy(getattr(self.workflow, name)))
        workflow.__init__()
        return workflow

    def _outside_steps(self) -> Iterator[ast.AST]:
        def names_in(function: FunctionType) -> set[str]:
            return {getattr(node, "id", None) or getattr(node, "attr", "") for node in _without_bodies(function)}

        for function in self._follow(self.methods_of(self.workflow, entry_points(self.workflow)), names_in):
            yield from _without_bodies(function)

    def methods_of(self, cls: object, names: Iterable[str]) -> Iterator[FunctionType]:
        for name in names:
            yield from self._functions_in(inspect.getattr_static(cls, name, None))

    def _follow(
        self, first: Iterable[FunctionType], names_in: Callable[[FunctionType], set[str]]
    ) -> dict[FunctionType, set[str]]:
        """These functions and all that they name, directly or not, each with its names."""
        found = {function: names_in(function) for function in first}
        waiting = list(found)
        while waiting:
            function = waiting.pop()
            for each in self._named(function, found[function]):
                if each not in found:
                    found[each] = names_in(each)
                    waiting.append(each)
        return found

    def _named(self, function: FunctionType, names: set[str]) -> Iterator[FunctionType]:
        values = [function.__globals__[name] for name in sorted(names) if name in function.__globals__]
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            values += contents(cell) if name in names else ()
        for value in [*values, self.workflow, vars(function).get("__wrapped__")]:
            if issubclass(type(value), type | ModuleType):
                yield from self.methods_of(value, sorted(names))
            else:
                yield from self._functions_in(value)

    def _functions_in(self, member: Any) -> Iterator[FunctionType]:
        cls = type(member)
        if cls in (staticmethod, classmethod, property, cached_property):
            for name in ("__func__", "fget", "fset", "func"):
                yield from self._functions_in(getattr(member, name, None))
        elif cls is FunctionType:
            if self.application.owns(member):
                yield member
            yield from self._functions_in(vars(member).get("__wrapped__"))


def line_of_change(codes: list[CodeType], path: list[str]) -> str | None:
    """The "file:line" among these functions that most probably changed the variable or attribute at `path`."""
    scores = [
        (sum(place for place, name in enumerate(path, 1) if name in changed), f"{code.co_filename}:{line}")
        for code in codes
        for definition in definitions_of(code)
        for line, changed in sorted(changes_in(definition))
    ]
    return max(scores, key=lambda each: each[0])[1] if scores else None


def entry_points(workflow: type) -> Iterator[str]:
    """The methods that the engine calls. A handler's decorator leaves a mark on it."""
    for name in dir(workflow):
        marks = getattr(inspect.getattr_static(workflow, name), "__dict__", ())
        if name in ("run", "__init__") or any(str(mark).startswith("handles_") for mark in marks):
            yield name


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    yield from code.co_freevars
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # As in `getattr(self, "rows")`.
            yield constant


def _own_copy(value: Any) -> Any:
    if type(value) not in CONTAINERS:
        return value
    made = copy.copy(value)
    if isinstance(made, dict | list):
        for key in made if isinstance(made, dict) else range(len(made)):
            made[key] = _own_copy(made[key])
    return made


def _without_bodies(function: FunctionType) -> Iterator[ast.AST]:
    """All nodes of a function except those of the functions that it gives to steps."""
    for definition in definitions_of(function.__code__):
        bodies = {body for node in ast.walk(definition) if (body := step_function(node))}
        named = {body.id for body in bodies if isinstance(body, ast.Name)}
        waiting: list[ast.AST] = [definition]
        while waiting:
            yield (node := waiting.pop())
            for child in ast.iter_child_nodes(node):
                is_body = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef) and child.name in named
                if child not in bodies and not is_body:
                    waiting.append(child)
