"""Tells the objects that a run has made from those of the application, which all runs share."""

from __future__ import annotations

import array
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache, partial
from itertools import islice
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ..api.workflow import Workflow
from ..origins import Origin, class_origin, origin
from ..values.attributes import read_attributes
from ..values.hashing import IMMUTABLE
from ..values.objects import family_of
from ..values.own_types import own_type

MOST_SHARED_OBJECTS = 100_000
MOST_OF_ONE_CONTAINER = 10_000

# Where a shared object was found: under a variable's name, under a key or an index, or (None) in a set.
Place = str | tuple[object] | None


class Sort(Enum):
    """How a snapshot treats the instances of a class."""

    CONSTANT = auto()
    CONTAINER = auto()
    RECORD = auto()  # A dataclass or a model.
    OBJECT = auto()  # An instance of an ordinary class of the application: either state or a client.
    ARRAY = auto()  # Or any value that is stored through a pair of functions.
    FUNCTION = auto()
    WORKFLOW = auto()
    CLIENT = auto()


CONTAINERS = (dict, list, set, tuple, frozenset, deque, OrderedDict, Counter, defaultdict, bytearray)
_MAY_BE_ASSIGNED = (Sort.CONTAINER, Sort.RECORD, Sort.OBJECT, Sort.CLIENT)
_FUNCTIONS = (FunctionType, MethodType, BuiltinMethodType, partial)


class Application:
    def __init__(self, modules: Iterable[ModuleType], workflows: Iterable[type]) -> None:
        self._modules = sorted(modules, key=lambda module: module.__name__)
        self._workflows = list(workflows)
        self._names = {module.__name__ for module in self._modules} | {each.__module__ for each in self._workflows}
        # The cache is bounded, since each run makes anew the classes defined inside its functions.
        self.sort_of: Callable[[type], Sort] = lru_cache(10_000)(self._classify)
        self._shared: dict[int, tuple[Any, Place]] | None = None

    def owns(self, definition: type | FunctionType) -> bool:
        if isinstance(definition, FunctionType):  # Its `__module__` may be that of a function that it wraps.
            if definition.__globals__.get("__name__") in self._names:
                return True
            return origin(definition.__code__.co_filename) is Origin.USER
        return definition.__module__ in self._names or class_origin(definition) is Origin.USER

    @property
    def shared(self) -> dict[int, tuple[Any, Place]]:
        """By id, all that can be reached from the modules and the workflow classes. Surveyed at the first need."""
        if self._shared is None:
            self._shared = {}
            self._survey(pair for module in self._modules for pair in list(vars(module).items()))
            self._survey((each.__name__, each) for each in self._workflows)
        return self._shared

    def is_shared(self, value: object, workflow: type) -> bool:
        """Also finds a module's variable, or the workflow's class attribute, that was assigned after the survey."""
        if id(value) in self.shared:
            return True
        if self.sort_of(type(value)) not in _MAY_BE_ASSIGNED:
            return False
        for owner in (workflow, sys.modules.get(workflow.__module__), sys.modules.get(type(value).__module__)):
            names = vars(owner) if owner is workflow or getattr(owner, "__name__", None) in self._names else {}
            if id(value) in map(id, list(names.values())):
                self._survey(pair for pair in list(names.items()) if pair[1] is value)
                return True
        return False

    def _classify(self, cls: Any) -> Sort:
        if cls in IMMUTABLE or issubclass(cls, Enum | BaseException | type | ModuleType | range):
            return Sort.CONSTANT
        if own_type(cls):
            return Sort.ARRAY
        if cls in CONTAINERS or (issubclass(cls, tuple) and hasattr(cls, "_make")):
            return Sort.CONTAINER
        if issubclass(cls, dict | list | set | deque) and self.owns(cls) and "__setitem__" not in vars(cls):
            return Sort.CONTAINER
        if cls in _FUNCTIONS:
            return Sort.FUNCTION
        if issubclass(cls, Workflow):
            return Sort.WORKFLOW
        # Libraries write their clients with attrs too.
        if family_of(cls) and (not hasattr(cls, "__attrs_attrs__") or self.owns(cls)):
            return Sort.RECORD
        if cls is array.array or hasattr(cls, "__array__"):
            return Sort.ARRAY
        bases = (base for base in cls.__mro__[:-1] if base.__module__ not in ("abc", "typing"))
        if cls is SimpleNamespace or (cls is not object and all(map(self.owns, bases)) and not hasattr(cls, "__del__")):
            return Sort.OBJECT
        return Sort.CLIENT

    def _survey(self, roots: Iterable[tuple[Place, Any]]) -> None:
        """Breadth first, so that the limit leaves out only the depths of very large tables."""
        shared = self.shared
        waiting = deque([iter(roots)])
        while waiting:
            for place, value in waiting.popleft():
                if len(shared) >= MOST_SHARED_OBJECTS:
                    return
                if type(value) not in IMMUTABLE and id(value) not in shared and place != "__builtins__":
                    shared[id(value)] = value, place
                    waiting.append(self._parts(value))

    def _parts(self, value: Any) -> Iterator[tuple[Place, Any]]:
        cls = type(value)
        sort = self.sort_of(cls)
        if sort is Sort.CONTAINER:
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            for key, item in list(islice(pairs, MOST_OF_ONE_CONTAINER)):
                yield None if isinstance(value, set | frozenset) else (key,), item
        elif sort is Sort.RECORD or sort is Sort.OBJECT or (sort is Sort.CLIENT and self.owns(cls)):
            yield from read_attributes(value).items()
        elif issubclass(cls, type) and self.owns(value):
            yield from list(vars(value).items())
            yield from ((base.__name__, base) for base in value.__bases__)
        elif cls is FunctionType:
            if "__wrapped__" in vars(value) or self.owns(value):
                yield from zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            yield from (("default", each) for each in (value.__defaults__, value.__kwdefaults__))
        elif cls is CellType:
            yield from (("variable", each) for each in contents(value))
        elif cls in (MethodType, BuiltinMethodType, staticmethod, classmethod, partial):
            for name in ("__self__", "__func__", "func", "args", "keywords"):
                yield name, getattr(value, name, None)


def contents(cell: CellType) -> tuple[Any, ...]:
    """The variable's value, or nothing if it has none yet."""
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()
