"""Recorded clocks and chance in place of the real ones, in the application's modules only.

A stand-in acts only while a `RunLoop` is running in the calling thread, and is the real thing
otherwise. So modules and functions are replaced once, for the life of the engine. The `datetime` and
`date` classes can be told from their stand-ins with `is`, so they are swapped round each activation,
and only in modules that read the clock through them.
"""

import asyncio
import datetime
import inspect
import os
import pkgutil
import random
import re
import secrets
import time
import uuid
from abc import ABCMeta
from asyncio import _get_running_loop
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial, update_wrapper
from threading import Lock
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, new_class
from typing import Any, get_args

from pydantic import BaseModel

from .loop import RunLoop

Replace = Callable[[Any], Any]


class _Function:
    """Calls `recorded(loop, ...)` in workflow code, and the real function anywhere else."""

    def __init__(self, owner: Any, name: str, recorded: Callable[..., Any]) -> None:
        self._real = getattr(owner, name)
        self._recorded = recorded
        self._path = f"datetime:{owner.__name__}." if isinstance(owner, type) else f"{owner.__name__}:"
        self._path += name
        update_wrapper(self, self._real)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        loop = _get_running_loop()
        if isinstance(loop, RunLoop):
            return self._recorded(loop, *args, **kwargs)
        return self._real(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._path,)


def _module(real: ModuleType, members: dict[str, Any]) -> ModuleType:
    active = dict(members)

    class StandInModule(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in active and isinstance(_get_running_loop(), RunLoop):
                return active[name]
            return getattr(real, name)

        def __setattr__(self, name: str, value: Any) -> None:
            # `mock.patch("app.time.time")` arrives here. The mock holds in workflow code too, until undone.
            value = real_of(value)
            setattr(real, name, value)
            if name in members and value is real_of(members[name]):
                active[name] = members[name]
            else:
                active.pop(name, None)

        def __delattr__(self, name: str) -> None:
            delattr(real, name)

        def __repr__(self) -> str:
            return repr(real)

    return StandInModule(real.__name__)


def _class(real: type, members: dict[str, Any]) -> type:
    """A class that has no instances or subclasses: whatever is made from it is made from `real`."""
    members = members | {"__get_pydantic_core_schema__": lambda _, handler: handler.generate_schema(real)}

    class StandInClass(ABCMeta):  # not `type`, or a subclass could not also be an ABC
        def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **options: Any) -> Any:
            return new_class(name, tuple(map(real_of, bases)), options, lambda space: space.update(body))

        def __getattribute__(cls, name: str) -> Any:
            return members[name] if name in members else getattr(real, name)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return real(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return issubclass(real_of(subclass), real)

        def __or__(cls, other: Any) -> Any:
            return real | real_of(other)

        def __ror__(cls, other: Any) -> Any:
            return other | real

        def __eq__(cls, other: object) -> bool:
            return other is real or other is cls

        def __hash__(cls) -> int:
            return hash(real)

        def __repr__(cls) -> str:
            return repr(real)

    return type.__new__(StandInClass, real.__name__, (real,), {"__module__": real.__module__})


def _now(loop: RunLoop, tz: datetime.tzinfo | None = None) -> datetime.datetime:
    seconds, microseconds = divmod(loop.wall, 1_000_000)
    return datetime.datetime.fromtimestamp(seconds, tz).replace(microsecond=microseconds)


def _at_recorded_time(convert: Callable[[float], Any]) -> Callable[..., Any]:
    return lambda loop, seconds=None: convert(loop.wall // 1_000_000 if seconds is None else seconds)


def _local(loop: RunLoop) -> time.struct_time:
    return time.localtime(loop.wall // 1_000_000)


def _drawn(name: str) -> Callable[..., Any]:
    return lambda loop, *args, **kwargs: getattr(loop.random, name)(*args, **kwargs)


def _seed(loop: RunLoop, a: Any = None, version: int = 2) -> None:
    if a is not None:  # without a value it would seed from the operating system
        loop.random.seed(a, version)


def _forbidden(module: ModuleType, *names: str) -> dict[str, Callable[..., Any]]:
    def forbid(name: str, loop: RunLoop, /, *args: Any, **kwargs: Any) -> None:
        loop.forbid(f"{module.__name__}.{name}()")

    return {name: partial(forbid, name) for name in names}


def _as_completed(loop: RunLoop, fs: Any, *, timeout: float | None = None) -> Any:
    # asyncio starts coroutines in the order of a set, which depends on their addresses.
    if not asyncio.isfuture(fs) and not asyncio.iscoroutine(fs):
        fs = [asyncio.ensure_future(each, loop=loop) for each in dict.fromkeys(fs)]
    return asyncio.as_completed(fs, timeout=timeout)


_RECORDED: dict[Any, dict[str, Callable[..., Any]]] = {
    time: {
        "time": lambda loop: loop.wall / 1e6,
        "time_ns": lambda loop: loop.wall * 1000,
        **dict.fromkeys(["monotonic", "perf_counter"], lambda loop: loop.time()),
        **dict.fromkeys(["monotonic_ns", "perf_counter_ns"], lambda loop: round(loop.time() * 1e9)),
        **{name: _at_recorded_time(getattr(time, name)) for name in ("gmtime", "localtime", "ctime")},
        "asctime": lambda loop, when=None: time.asctime(when or _local(loop)),
        "strftime": lambda loop, format, when=None: time.strftime(format, when or _local(loop)),
        **_forbidden(time, "sleep"),
    },
    datetime.datetime: {
        "now": _now,
        "today": _now,
        "utcnow": lambda loop: _now(loop, datetime.UTC).replace(tzinfo=None),
    },
    datetime.date: {"today": lambda loop: _now(loop).date()},
    random: {name: _drawn(name) for name in random.__all__ if name.islower()} | {"seed": _seed},
    uuid: {"uuid4": lambda loop: loop.uuid(), **_forbidden(uuid, "uuid1")},
    secrets: _forbidden(secrets, "choice", "randbelow", "randbits", "token_bytes", "token_hex", "token_urlsafe"),
    os: _forbidden(os, "urandom"),
    asyncio: {"as_completed": _as_completed},
}

_CLOCK_READS = {
    datetime.datetime: re.compile(r"(?<!\bctx)\.\s*(now|utcnow|today)\b"),
    datetime.date: re.compile(r"\.\s*today\b"),
}


def _make_stand_ins() -> dict[Any, Any]:
    made: dict[Any, Any] = {}
    for owner, recorded in _RECORDED.items():
        members = {name: _Function(owner, name, function) for name, function in recorded.items()}
        made |= {member._real: member for member in members.values()}
        if isinstance(owner, type):
            made[owner] = _class(owner, members)
        elif owner is not os:  # too busy a module to slow down for one function
            made[owner] = _module(owner, members)
    made[datetime] = _module(datetime, {real.__name__: made[real] for real in _CLOCK_READS})
    return made


_STAND_INS = _make_stand_ins()
_REALS = {id(stand_in): real for real, stand_in in _STAND_INS.items()}


def real_of(value: Any) -> Any:
    """What `value` stands in for, or `value` itself."""
    return _REALS.get(id(value), value)


def stand_in_for(value: Any) -> Any:
    """The stand-in for a module or a function, or `value` itself."""
    function = value.__func__ if type(value) is MethodType else value
    if type(function) in (ModuleType, FunctionType, BuiltinFunctionType):
        return _STAND_INS.get(value, value)
    return value


def _definitions(namespace: Any, module: str, prefix: str = "") -> Iterator[Any]:
    """The classes and functions that were defined in a module or a class, nested ones too."""
    for name, value in list(vars(namespace).items()):
        if type(value) in (staticmethod, classmethod):
            value = value.__func__
        if type(value) is FunctionType and value.__module__ == module:
            yield value
        elif issubclass(type(value), type) and (value.__module__, value.__qualname__) == (
            module,
            prefix + name,
        ):
            yield value
            yield from _definitions(value, module, f"{prefix}{name}.")


def _replace_in_function(function: FunctionType, replace: Replace) -> None:
    """Covers `def f(clock=time.time)`, and the default factories in a dataclass's `__init__`."""
    if function.__defaults__:
        function.__defaults__ = tuple(map(replace, function.__defaults__))
    if function.__kwdefaults__:
        function.__kwdefaults__ = {name: replace(value) for name, value in function.__kwdefaults__.items()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name.startswith(("_dflt_", "__dataclass_dflt_")):
            cell.cell_contents = replace(cell.cell_contents)


def _replace_in_models(models: list[type[BaseModel]], replace: Replace) -> None:
    """A validator holds its default factories and those of nested models, so rebuild from the inside out."""
    changed: dict[type, bool] = {}

    def visit(annotation: Any) -> bool:
        if annotation not in models:
            return sum(map(visit, get_args(annotation))) > 0
        if annotation not in changed:
            changed[annotation] = False
            for field in annotation.model_fields.values():
                factory = replace(field.default_factory)
                changed[annotation] |= visit(field.annotation) or factory is not field.default_factory
                field.default_factory = factory
            if changed[annotation]:
                annotation.model_rebuild(force=True, raise_errors=False)
        return changed[annotation]

    for model in models:
        visit(model)


def _replace_attributes(owner: ModuleType | type, replace: Replace) -> None:
    for name, value in list(vars(owner).items()):
        if (replacement := replace(value)) is not value:
            setattr(owner, name, replacement)


def _replace_in_modules(modules: list[ModuleType], replace: Replace) -> None:
    models = []
    for module in modules:
        _replace_attributes(module, replace)
        for definition in _definitions(module, module.__name__):
            if isinstance(definition, FunctionType):
                _replace_in_function(definition, replace)
            elif issubclass(definition, BaseModel):
                models.append(definition)
            else:
                _replace_attributes(definition, replace)
    _replace_in_models(models, replace)


_Swap = tuple[dict[str, Any], str, type, type]


def _class_swaps(module: ModuleType) -> Iterator[_Swap]:
    for name, value in list(vars(module).items()):
        if type(real := real_of(value)) is type and real in _CLOCK_READS:
            try:
                reads_clock = bool(_CLOCK_READS[real].search(inspect.getsource(module)))
            except (OSError, TypeError):
                reads_clock = True
            if reads_clock:
                yield vars(module), name, real, _STAND_INS[real]


# Engines in one process may share modules, also from different threads.
_lock = Lock()
_users: Counter[ModuleType] = Counter()
_installed: set["StandIns"] = set()


class StandIns:
    """The stand-ins of one engine. A global that the user has bound to something else is left alone."""

    def __init__(self, modules: Iterable[ModuleType]) -> None:
        self._modules = list(dict.fromkeys(modules))
        with _lock:
            _replace_in_modules(self._modules, stand_in_for)
            _users.update(self._modules)
            self._swaps = [swap for module in self._modules for swap in _class_swaps(module)]

    def install(self) -> None:
        """Call before workflow code runs."""
        _installed.add(self)
        for namespace, name, real, stand_in in self._swaps:
            if namespace.get(name) is real:
                namespace[name] = stand_in

    def remove(self) -> None:
        """Call after workflow code has run."""
        _installed.discard(self)
        for namespace, name, real, stand_in in self._swaps:
            # Another thread's engine may need it still. With no call between the test of `_installed`
            # and the store, the interpreter does not switch threads there, so no lock is needed.
            if namespace.get(name) is stand_in and not _installed:
                namespace[name] = real

    def close(self) -> None:
        """Puts the real things back in the modules that no other engine uses."""
        with _lock:
            self.remove()
            _users.subtract(self._modules)
            unused = [module for module in self._modules if not _users[module]]
            _replace_in_modules(unused, real_of)
            for module in unused:
                del _users[module]
            self._modules, self._swaps = [], []
