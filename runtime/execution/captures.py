"""Hashes what a step's function carries beyond its storable arguments: variables, defaults and a bound object.

Each hash has a name, and a replay compares those that both executions have, so a step's body may change freely.
Libraries' clients do not count. Nor does the workflow's `self`, but for attributes that `run` assigns in a loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from random import Random
from types import FunctionType, ModuleType
from typing import Any

from blake3 import blake3

from ..errors import UsageError
from ..sandbox.application import Application, Sort, contents
from ..values.added_fields import ChosenFields, RecordedFields
from ..values.attributes import read_attributes
from ..values.hashing import SCALARS, Canonical, TooDeep, plain_hash
from ..values.objects import family_of
from ..values.plain import plain_levels
from .awaiting import PendingCall
from .large_values import LargeValues
from .ownership import is_state
from .state import RunState

_DEPTH = 100
_BOUND = "the method's object"


class Clients:
    """The application's own objects that a run has passed to steps by reference.

    One such object of a class is a client, whose settings may change between restarts. Several can be mistaken for
    each other, as in a loop over a set. So they are hashed, but a difference counts only once there are two.
    """

    def __init__(self) -> None:
        # Each client's form from before any step could change it, with the parts that counted only by their types.
        self.forms: dict[int, tuple[Any, bytes, list[Any]]] = {}
        self.iterators: dict[int, tuple[Iterator[Any], int]] = {}  # Each with the call that got it.
        self.counts: Counter[type] = Counter()
        self.differences: dict[type, str] = {}


def scalars_in(fn: Any, application: Application) -> dict[str, Any] | None:
    """The defaults and variables of a function that a run has made, if all are scalars. Most are, and need no walk."""
    if type(fn) is not FunctionType or fn.__kwdefaults__ or fn.__dict__ or not application.owns(fn):
        return None
    code, cells, shared = fn.__code__, fn.__closure__ or (), application.shared
    found = dict(zip(code.co_varnames[: code.co_argcount][::-1], fn.__defaults__[::-1])) if fn.__defaults__ else {}  # noqa: B905
    try:
        for place, name in enumerate(code.co_freevars):
            found[name] = cells[place].cell_contents
    except ValueError:  # Not assigned yet.
        return None
    is_own = id(fn) not in shared and shared.keys().isdisjoint(map(id, cells))
    return found if is_own and SCALARS.issuperset(map(type, found.values())) else None


def scalar_hash(value: Any) -> bytes:
    return blake3(Canonical().form(value, 0)).digest(8)


class Captures(RecordedFields):
    knows_own_types = True

    def __init__(
        self, state: RunState, number: int, clients: Clients, large: LargeValues, fields: bytes | None
    ) -> None:
        super().__init__(fields)
        self._large = large
        self._reaches = state.reaches
        self._loop = state.loop
        self._workflow = state.workflow
        self._number = number
        self._application = state.reaches.application
        self.clients = clients
        self._path: list[int] = []
        self._functions: list[FunctionType] = []
        self._is_argument = self._has_workflow = False
        self.hashes: dict[str, bytes] = {}
        self.lone_clients: dict[str, type] = {}
        self.unhashable: str | None = None  # Something that may be a value, and has counted by its type alone.

    def add_function(self, fn: Any) -> None:
        for name, value in self._carried(fn, "", set()):
            self._add(name, value)

    def add_loop_attributes(self) -> None:
        self._is_argument = False
        if self._has_workflow and (assigned := self._reaches.assigned_in_loops):
            held = vars(self._workflow)
            for name in sorted({name for each in self._functions for name in self._reaches.of(each).names & assigned}):
                if name in held:
                    self._add(f"self.{name}", held[name])

    def add_arguments(self, args: tuple[Any, ...]) -> None:
        """Hash the parts of the arguments that the input hash could count only by their types."""
        self._is_argument = True
        for place, value in enumerate(args, 1):
            if type(value) not in SCALARS:
                self._add(f"argument {place}", value)

    def _carried(self, value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
        application = self._application
        if application.sort_of(type(value)) is not Sort.FUNCTION:
            yield name or _BOUND, value
            return
        if type(function := getattr(value, "__func__", value)) is FunctionType:
            self._functions.append(function)
        if id(value) in seen or (type(value) is FunctionType and id(value) in application.shared):
            return
        seen.add(id(value))
        parts: dict[str, Any] = {}
        if type(value) is partial:
            yield from self._carried(value.func, name, seen)
            parts = {f"partial's argument {place}": each for place, each in enumerate(value.args, 1)} | value.keywords
        elif type(value) is not FunctionType:
            parts = {_BOUND: value.__self__}
        elif not application.owns(value):
            yield from self._carried(vars(value).get("__wrapped__", len), name, seen)
        else:
            code = value.__code__
            parts = dict(
                zip(code.co_varnames[: code.co_argcount][::-1], (value.__defaults__ or ())[::-1], strict=False)
            )
            parts |= value.__kwdefaults__ or {}
            for variable, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                if id(cell) not in application.shared:
                    parts.update((variable, each) for each in contents(cell))
        for part, each in parts.items():
            yield from self._carried(each, f"{name}.{part}" if name else part, seen)

    def _add(self, name: str, value: Any) -> None:
        cls = type(value)
        if cls in SCALARS:
            self.hashes[name] = scalar_hash(value)
            return
        application = self._application
        sort = application.sort_of(cls)
        self._has_workflow |= sort is Sort.WORKFLOW
        is_shared = sort is not Sort.CONSTANT and application.is_shared(value, self._reaches.workflow)
        if sort is Sort.WORKFLOW or isinstance(value, BaseException) or (sort is Sort.CONSTANT and _is_code(value)):
            return
        try:
            if sort is Sort.CLIENT:
                self._note_client(value)
                return
            if is_shared and sort is not Sort.ARRAY and sort is not Sort.FUNCTION:
                place = application.shared.get(id(value), (value, ""))[1]
                if sort is Sort.CONTAINER and isinstance(place, str) and cls is not tuple:
                    return
                name, form = f"{name} (shared)", self._client_form(value, place)
            elif sort is Sort.OBJECT and not is_state(value, self._reaches):
                name, form = f"{name} (by reference)", self._client_form(value, None)
            else:
                self.hashes[name] = self._state_hash(value)
                return
        except (TooDeep, RecursionError):
            self.unhashable = f"{name}, which contains itself or nests too deeply"
            return
        self.hashes[name] = blake3(form).digest(8)
        if self.clients.counts[cls] == 1:
            self.lone_clients[name] = cls

    def _state_hash(self, value: Any) -> bytes:
        large = self._large.find(value, self._number)
        if large and large.hashed and large.hashed[0] == self._recorded:
            self._classes |= large.hashed[2]
            return large.hashed[1]
        digest = (self._plain_form(value) or blake3(self.form(value, _DEPTH)).digest())[:8]
        if large:
            large.hashed = self._recorded, digest, dict(self._classes)
        return digest

    def _plain_form(self, value: Any) -> bytes | None:
        cls = type(value)
        if cls is dict or cls is list:
            parts = value.values() if cls is dict else value
            if self._application.shared.keys().isdisjoint(map(id, parts)) and plain_levels((value,)):
                return plain_hash((value,))
        return None

    def _client_form(self, value: Any, place: object) -> bytes:
        """Steps may change the object, so it counts by its place in the application, or else as it first was."""
        clients = self.clients
        if id(value) not in clients.forms:
            clients.counts[type(value)] += 1
            is_object = self._application.sort_of(type(value)) is Sort.OBJECT
            what = place if place is not None else read_attributes(value) if is_object else value
            form, inside = b"", _InsideAClient(self._application)
            canonical = inside if is_object or place is not None else ChosenFields(self.fields, knows_own_types=True)
            with suppress(TooDeep):
                form = canonical.form(what, _DEPTH)
            clients.forms[id(value)] = value, form, inside.opaque
        _, form, opaque = clients.forms[id(value)]
        if opaque and not self._is_kept(value):
            for each in opaque:
                self._note_unhashable(each)
        return form

    def _note_client(self, value: Any) -> None:
        cls = type(value)
        if cls is PendingCall:
            value.refuse()
        if isinstance(value, Random) and value is self._loop.random:
            raise UsageError("ctx.random belongs in `run`: draw the value there, and pass that to the step")
        if cls.__module__ in ("builtins", "itertools") and isinstance(value, Iterator):
            self._note_iterator(value)
        self._note_unhashable(value)

    def _note_unhashable(self, value: Any) -> None:
        cls = type(value)
        is_value = any("__eq__" in vars(base) for base in cls.__mro__[:-1]) and not callable(value)
        if is_value or (self._is_argument and not self._is_kept(value)):
            self.unhashable = f"a {cls.__qualname__}"

    def _is_kept(self, client: object) -> bool:
        """Whether a module or the workflow holds the object, which makes it a client. Any other may be a value."""
        is_attribute = id(client) in map(id, vars(self._workflow).values())
        return is_attribute or self._application.is_shared(client, self._reaches.workflow)

    def _note_iterator(self, iterator: Iterator[Any]) -> None:
        """Refuse an iterator that two steps share, since a replay would not advance it for the first."""
        if self._application.is_shared(iterator, self._reaches.workflow):
            return
        if self.clients.iterators.setdefault(id(iterator), (iterator, self._number))[1] != self._number:
            raise UsageError(
                f"two steps share one {type(iterator).__name__}, which a replay would not advance: "
                "take its items in `run`, and pass them as arguments"
            )

    def _compound(self, value: Any, cls: type, room: int) -> tuple[bytes, bytes]:
        sort = self._application.sort_of(cls)
        by_type = b"?", cls.__qualname__.encode()
        if sort is Sort.CONSTANT:
            if isinstance(value, BaseException) or _is_code(value):
                return by_type
            return (b"R", repr(value).encode()) if cls is range else super()._compound(value, cls, room)
        if id(value) in self._path:
            return b"^", b"%d" % self._path.index(id(value))
        if sort is Sort.CLIENT:
            self._note_client(value)
        is_mutable_and_shared = cls not in (tuple, frozenset) and id(value) in self._application.shared
        if sort is Sort.CLIENT or sort is Sort.WORKFLOW or (is_mutable_and_shared and sort is not Sort.ARRAY):
            return by_type
        if room <= 0:
            raise TooDeep
        self._path.append(id(value))
        try:
            if sort is Sort.ARRAY:
                form_of_array = _array(value)
                if form_of_array is None and family_of(cls):
                    form_of_array = super()._compound(value, cls, room)
                if form_of_array is None:
                    self.unhashable = f"a {cls.__qualname__}"
                return form_of_array or by_type
            if sort is Sort.FUNCTION:
                return b"C", self.form([each for _, each in self._carried(value, "", set())], room - 1)
            if sort is Sort.OBJECT and not is_state(value, self._reaches):
                form = self._client_form(value, None)
                return by_type if self.clients.counts[cls] == 1 else (b"O", form)
            message, content = super()._compound(value, cls, room)
            if message != b"?":
                return message, content
            parts = read_attributes(value) if sort is not Sort.CONTAINER else _items(value)
            return b"O", content + self.form(parts, room - 1)
        finally:
            self._path.pop()


class _InsideAClient(Canonical):
    """Also looks into buffers and the application's other objects, since what seems a client may be a value."""

    knows_own_types = True

    def __init__(self, application: Application) -> None:
        super().__init__()
        self._application = application
        self._visited: set[int] = set()
        self.opaque: list[Any] = []

    def _compound(self, value: Any, cls: type, room: int) -> tuple[bytes, bytes]:
        letter, content = super()._compound(value, cls, room)
        if letter != b"?" or id(value) in self._visited or id(value) in self._application.shared:
            return letter, content
        sort = self._application.sort_of(cls)
        if sort is Sort.OBJECT:
            self._visited.add(id(value))
            return b"O", content + self.form(read_attributes(value), room - 1)
        if (sort is Sort.ARRAY or cls is memoryview) and (form := _array(value)):
            return form
        if sort is Sort.ARRAY or sort is Sort.CLIENT:
            self.opaque.append(value)
        return letter, content


def _array(value: Any) -> tuple[bytes, bytes] | None:
    with suppress(TypeError, ValueError, BufferError), memoryview(value) as view:
        if "O" not in view.format:  # The bytes of an object buffer are addresses.
            return b"A", f"{view.format}{view.shape}".encode() + view.tobytes()
    return None


def _items(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _is_code(value: Any) -> bool:
    return isinstance(value, type | ModuleType)
