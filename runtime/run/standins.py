"""Recorded clocks and chance in place of the real ones, in the application's modules only.

A stand-in acts only while a `RunLoop` is running in the calling thread, and is the real thing
otherwise. So modules and functions are replaced once, for the life of the engine. The `datetime` and
`date` classes can be told from their stand-ins with `is`, so they are swapped round each activation,
and only in modules that read the clock through them. The same goes for asyncio's `Future` and `Task`, and
for `__import__` if a function of the application imports a module that has a stand-in.
"""

import asyncio
import builtins
import datetime
import inspect
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from threading import Lock
from types import ModuleType
from typing import Any

from .loop import RunLoop
from .proxies import real_of
from .rebinding import replace_in_modules
from .recorded import STAND_INS, stand_in_for

__all__ = ["StandIns", "real_of", "stand_in_for"]

_USES = {
    datetime.datetime: re.compile(r"(?<!\bctx)\.\s*(now|utcnow|today)\b"),
    datetime.date: re.compile(r"\.\s*today\b"),
    asyncio.Future: re.compile(r"\bFuture\("),
    asyncio.Task: re.compile(r"\bTask\("),
}
_MODULES = "|".join(each.__name__ for each in STAND_INS if isinstance(each, ModuleType))
_LOCAL_IMPORT = re.compile(rf"^[ \t]+(from|import\b.*)\s({_MODULES})\b", re.MULTILINE)


_Swap = tuple[dict[str, Any], str, Any, Any]


def _class_swaps(module: ModuleType) -> Iterator[_Swap]:
    for name, value in list(vars(module).items()):
        if type(real := real_of(value)) is type and real in _USES and _may_hold(module, _USES[real]):
            yield vars(module), name, real, STAND_INS[real]


@cache  # One for all engines, so that any of them can undo it.
def _import_swap() -> _Swap:
    real = builtins.__import__

    def recorded(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        module = real(name, globals, locals, fromlist, level)
        in_function = globals and locals is None and isinstance(asyncio._get_running_loop(), RunLoop)
        return stand_in_for(module) if in_function and sys.modules.get(globals.get("__name__")) in _users else module

    return vars(builtins), "__import__", real, recorded


def _may_hold(module: ModuleType, pattern: re.Pattern[str]) -> bool:
    try:
        return bool(pattern.search(inspect.getsource(module)))
    except (OSError, TypeError):
        return True


# Engines in one process may share modules, also from different threads.
_lock = Lock()
_users: Counter[ModuleType] = Counter()
_installed: set["StandIns"] = set()


class StandIns:
    """The stand-ins of one engine. A global that the user has bound to something else is left alone."""

    def __init__(self, modules: Iterable[ModuleType]) -> None:
        self._modules = list(dict.fromkeys(modules))
        with _lock:
            replace_in_modules(self._modules, stand_in_for)
            _users.update(self._modules)
            self._swaps = [swap for module in self._modules for swap in _class_swaps(module)]
            if any(_may_hold(module, _LOCAL_IMPORT) for module in self._modules):
                self._swaps.append(_import_swap())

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
            replace_in_modules(unused, real_of)
            for module in unused:
                del _users[module]
            self._modules, self._swaps = [], []
