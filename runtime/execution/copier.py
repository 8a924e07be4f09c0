"""Copies what a step's function carries, so that neither the step nor the run sees the other's changes."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Collection
from functools import cached_property, partial
from itertools import chain, repeat
from types import CellType, FunctionType, MethodType
from typing import Any

from ..api.context import Context
from ..api.workflow import UNREAD
from ..sandbox.application import CONTAINERS, Sort, contents
from ..sandbox.reach import Reaches
from ..values.attributes import all_attributes, read_attributes, write_attributes
from ..values.hashing import IMMUTABLE, SCALARS, full_hash, holds_unstorable
from ..values.own_types import own_type
from .awaiting import CallSite
from .large_values import Fingerprint, LargeValue, LargeValues, SharedCopy
from .lending import LENT, Lent
from .ownership import is_state

_READS_EVERYTHING = frozenset({"vars", "__dict__"})
_MANY_ROWS = 16


class Copier:
    """The copies for one call of `ctx.step` or `ctx.atomic`, and what each held when it was made."""

    def __init__(
        self, reaches: Reaches, ctx: Context[Any], site: CallSite, large: LargeValues | None, call: int
    ) -> None:
        self._site = site
        self._large = large  # None once the step may have begun, in another thread.
        self._call = call
        # The shared copies are listed before anything is copied, so that a row and its table stay one and the same.
        self._offered = large.copied_for((site.code, site.offset), call) if large else []
        self._shared: dict[int, SharedCopy] = {}  # The shared copies that the step got.
        self._reaches = reaches
        self._application = reaches.application
        self._ctx = ctx
        self._copies: dict[int, Any] = {}
        self._originals: list[Any] = []  # Kept alive, so that their ids are not reused.
        self._watched: list[tuple[str, Any, Any]] = []  # A name, a copy, and what that held when it was made.
        self._inside: list[tuple[range, Any, str]] = []  # Which of those lie in which attribute of an object.
        self._functions: list[FunctionType] = []
        self._classes: set[type] = set()
        self._workflows: list[tuple[Any, Any]] = []
        self._unread: dict[int, dict[str, Any]] = {}
        self._held: dict[int, dict[str, Any]] = {}  # Like `_unread`, by the id of a workflow's copy.
        self._ctx_copy: Any = None

    def take(self, fn: Any, args: tuple[Any, ...], own_args: bool) -> tuple[Any, tuple[Any, ...]]:
        """`own_args` says that the arguments are copies already."""
        if type(fn) is MethodType and type(fn.__func__) is FunctionType and type(fn.__self__) is self._reaches.workflow:
            self._functions.append(fn.__func__)  # The commonest case takes the shortest way.
            fn = MethodType(fn.__func__, self._workflow(fn.__self__))
        else:
            fn = self._root(fn, "")
        if not own_args:
            # The function and the arguments share one copy of the workflow, and nothing else.
            self._copies = {key: made for key, made in self._copies.items() if id(made) in self._unread}
            args = tuple([self._root(each, None) for each in args])
        if self._workflows or self._ctx_copy:
            self._copy_what_is_named()
        self._large = None
        return fn, args

    def _root(self, value: Any, name: str | None) -> Any:
        """Copy a value whose changes are reported under `name`. None stands for an argument."""
        if type(value) in IMMUTABLE:
            return value
        if name is not None and self._application.is_shared(value, self._reaches.workflow):
            if type(value) is FunctionType:
                self._functions.append(value)
            return value
        try:
            made = self._copy(value, name)
        except RecursionError:  # What nests too deeply to be stored passes by reference.
            return value
        if name is not None and self._large and (large := self._large.find(value, self._call)):
            self._share(large)
        return made

    def _share(self, large: LargeValue) -> None:
        """Keep the copy that was just made for the next call from this place."""
        if id(large.value) in self._copies and not self._shared.keys() & map(id, self._offered):
            copies = {key: self._copies[key] for key in large.parts if key in self._copies}
            made = set(map(id, copies.values()))
            watched = [each for each in self._watched if id(each[1]) in made]
            copy = SharedCopy(copies, watched, set(self._classes), Fingerprint(copies.values()))
            large.copies[self._site.code, self._site.offset] = self._shared[id(copy)] = copy

    def _copy(self, value: Any, name: str | None) -> Any:
        cls = type(value)
        if cls in IMMUTABLE:
            return value
        key = id(value)
        if key in self._copies:
            return self._copies[key]
        for shared in self._offered:
            if key in shared.copies and name is not None:
                self._shared[id(shared)] = shared
                self._classes |= shared.classes
                return shared.copies[key]
        sort = self._application.sort_of(cls)
        if cls is FunctionType:
            self._functions.append(value)
        if key in self._application.shared and (name is not None or holds_unstorable(value)):
            return value
        self._originals.append(value)
        if sort is Sort.CONTAINER:
            return self._container(value, name)
        if sort is Sort.RECORD or (sort is Sort.OBJECT and is_state(value, self._reaches)):
            return self._object(value, name)
        if sort is Sort.FUNCTION:
            return self._function(value) if cls is FunctionType else self._bound(value, name)
        if sort is Sort.WORKFLOW:
            return self._workflow(value)
        if sort is Sort.ARRAY:
            return self._keep(value, _copy_of_array(value), name)
        if isinstance(value, LENT) and key not in self._application.shared:
            return self._keep(value, Lent(value), name or f"an asyncio.{cls.__name__}")
        if value is self._ctx:
            self._ctx_copy = self._ctx_copy or copy.copy(value)
            return self._ctx_copy
        return value

    def _keep(self, value: Any, made: Any, name: str | None) -> Any:
        self._copies[id(value)] = made
        if name is not None:
            self._watched.append((name, made, state_of(made)))
        return made

    def _container(self, value: Any, name: str | None) -> Any:
        each = self._copy
        if isinstance(value, tuple | frozenset):
            if SCALARS.issuperset(map(type, value)):
                return value
            return getattr(value, "_make", type(value))([each(item, name) for item in value])
        made = self._copies[id(value)] = _shallow_copy(value)
        if isinstance(made, dict):
            if not SCALARS.issuperset(map(type, made)):
                pairs = list(made.items())
                made.clear()
                for key, item in pairs:
                    made[each(key, name)] = each(item, name)
            elif not SCALARS.issuperset(map(type, made.values())):
                self._copy_rows(made.values(), name)
                for key, item in list(made.items()):
                    made[key] = each(item, name)
        elif not SCALARS.issuperset(map(type, made)):
            self._copy_rows(made, name)
            items = [each(item, name) for item in list(made)]
            made.clear()
            (made.update if isinstance(made, set) else made.extend)(items)
        if name is not None:
            self._watched.append((name, made, _shallow_copy(made)))
        return made

    def _copy_rows(self, rows: Collection[Any], name: str | None) -> None:
        """Copy many dicts of scalars at once, so that `_copy` finds them done. It takes any others one by one."""
        if len(rows) < _MANY_ROWS or self._offered or not {dict}.issuperset(map(type, rows)):
            return
        copies = dict(zip(map(id, rows), map(dict.copy, rows), strict=True))
        made = copies.values()
        is_flat = SCALARS.issuperset(map(type, chain(*map(dict.values, made), *made)))
        if is_flat and self._copies.keys().isdisjoint(copies) and self._application.shared.keys().isdisjoint(copies):
            self._originals += rows
            self._copies |= copies
            if name is not None:
                self._watched += zip(repeat(name), made, map(dict.copy, made))

    def _object(self, value: Any, name: str | None) -> Any:
        cls = type(value)
        self._classes.add(cls)
        made = self._copies[id(value)] = cls() if cls.__module__ == "types" else object.__new__(cls)
        copies = {}
        for key, item in all_attributes(value).items():
            first = len(self._watched)
            copies[key] = self._copy(item, name and f"{name}.{key}")
            if first < len(self._watched):
                self._inside.append((range(first, len(self._watched)), made, key))
        write_attributes(made, copies)
        return self._keep(value, made, name)

    def _function(self, fn: FunctionType) -> FunctionType:
        if not (fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__):
            return fn
        code, shared, is_own = fn.__code__, self._application.shared, self._application.owns(fn)
        variables = dict(zip(code.co_freevars, fn.__closure__ or (), strict=True))
        fresh = {}
        for name, cell in variables.items():
            # A library's wrapper keeps its own state. Only the function that it wraps is the run's.
            wanted = id(cell) not in shared and (is_own or FunctionType in map(type, contents(cell)))
            if wanted and id(cell) not in self._copies:
                self._copies[id(cell)] = fresh[name] = CellType()
        closure = tuple([self._copies.get(id(cell), cell) for cell in variables.values()])
        made = self._copies[id(fn)] = FunctionType(code, fn.__globals__, fn.__name__, fn.__defaults__, closure)
        made.__qualname__, made.__kwdefaults__ = fn.__qualname__, fn.__kwdefaults__
        vars(made).update(vars(fn))
        for name, cell in fresh.items():
            for value in contents(variables[name]):
                cell.cell_contents = self._root(value, name)
            self._watched.append((name, cell, contents(cell)))
        if is_own and fn.__defaults__:
            names = code.co_varnames[code.co_argcount - len(fn.__defaults__) : code.co_argcount]
            made.__defaults__ = tuple(map(self._root, fn.__defaults__, names))
        if is_own and fn.__kwdefaults__:
            made.__kwdefaults__ = {name: self._root(value, name) for name, value in fn.__kwdefaults__.items()}
        return made

    def _bound(self, fn: Any, name: str | None) -> Any:
        """Copy a method or partial. A change to a partial's arguments is meant for the run, so it is reported."""
        if type(fn) is partial:
            args = [self._root(each, f"argument {place} of the partial") for place, each in enumerate(fn.args, 1)]
            keywords = {key: self._root(each, key) for key, each in fn.keywords.items()}
            return partial(self._root(fn.func, name or ""), *args, **keywords)
        owner = self._root(fn.__self__, name or "the method's object")
        if type(fn) is not MethodType:
            return fn if owner is fn.__self__ else getattr(owner, fn.__name__)
        if type(fn.__func__) is FunctionType:
            self._functions.append(fn.__func__)
        return MethodType(fn.__func__, owner)

    def _workflow(self, workflow: Any) -> Any:
        """Copy the attributes that the step's code names. Any other is copied if the step turns out to read it."""
        made = self._copies[id(workflow)] = object.__new__(type(workflow))
        unread = self._unread[id(made)] = all_attributes(workflow)
        reaches, ctx, site = self._reaches, self._ctx, self._site
        # Strong references would make a cycle, and keep every step's copies and its run for the garbage collector.
        weak_self, weak_made = weakref.ref(self), weakref.ref(made)

        def read(name: str) -> None:
            if name in unread and (alive := weak_made()) is not None:
                copier = weak_self() or Copier(reaches, ctx, site, None, 0)  # A task may outlive its step.
                copier._copy_attribute(alive, name, unread.pop(name))

        vars(made)[UNREAD] = read
        held = self._held[id(made)] = {UNREAD: read}
        self._watched.append(("self", made, held))
        self._workflows.append((workflow, made))
        return made

    def _copy_attribute(self, made: Any, name: str, original: Any) -> None:
        value = self._root(original, f"self.{name}")
        write_attributes(made, {name: value})
        if id(made) in self._held and not isinstance(getattr(type(made), name, None), cached_property):
            self._held[id(made)][name] = value

    def _copy_what_is_named(self) -> None:
        names: set[str] = set()
        done = None
        while done != (now := (len(self._originals), len(self._functions))):  # An attribute may hold more functions.
            done = now
            for function in self._reached(names):
                names |= self._reaches.of(function).names
            everything = not names.isdisjoint(_READS_EVERYTHING)
            for _, made in self._workflows:
                for name in list(self._unread[id(made)]):
                    # Python would find a class attribute of that name without asking for the instance's.
                    if everything or name in names or hasattr(type(made), name):
                        vars(made)[UNREAD](name)
            if self._ctx_copy and "input" in names:
                self._ctx_copy._input = self._root(self._ctx.input, "ctx.input")
                self._ctx_copy, self._copies[id(self._ctx)] = None, self._ctx_copy

    def _reached(self, names: set[str]) -> list[FunctionType]:
        if not self._classes:
            return self._functions
        methods = [each for cls in self._classes for each in self._reaches.methods_of(cls, [*names, "__call__"])]
        return [*self._functions, *methods]


def with_own_variables(fn: FunctionType) -> FunctionType:
    """A lambda whose variables keep what they hold now. It cannot assign to them, so they need no watching."""
    if not fn.__closure__:
        return fn
    cells = tuple([CellType(cell.cell_contents) for cell in fn.__closure__])
    return FunctionType(fn.__code__, fn.__globals__, None, fn.__defaults__, cells)


def _shallow_copy(container: Any) -> Any:
    """A subclass's own `copy` would give an instance of its base."""
    return container.copy() if type(container) in CONTAINERS else copy.copy(container)


def _copy_of_array(value: Any) -> Any:
    if (own := own_type(type(value))) and not hasattr(value, "__array__"):
        return own.load(copy.deepcopy(own.dump(value)))
    return copy.deepcopy(value)


def state_of(made: Any) -> Any:
    if type(made) is CellType:
        return contents(made)
    if type(made) is Lent:
        return made.changes
    if hasattr(type(made), "tobytes"):
        return made.tobytes()
    if own_type(type(made)):
        return full_hash(made)
    return None if hasattr(type(made), "__array__") else read_attributes(made)
