"""Recorded clocks and chance in place of the real ones, in the application's modules only.

A stand-in acts only while a `RunLoop` is running in the calling thread, and is the real thing
otherwise. So modules and functions are replaced once, for the life of the engine. The `datetime` and
`date` classes can be told from their stand-ins with `is`, so they are swapped round each activation,
and only in modules that read the clock through them.
"""

import datetime
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from threading import Lock
from types import ModuleType
from typing import Any

from .proxies import real_of
from .rebinding import replace_in_modules
from .recorded import STAND_INS, stand_in_for

__all__ = ["StandIns", "real_of", "stand_in_for"]

_CLOCK_READS = {
    datetime.datetime: re.compile(r"(?<!\bctx)\.\s*(now|utcnow|today)\b"),
    datetime.date: re.compile(r"\.\s*today\b"),
}


_Swap = tuple[dict[str, Any], str, type, type]


def _class_swaps(module: ModuleType) -> Iterator[_Swap]:
    for name, value in list(vars(module).items()):
        if type(real := real_of(value)) is type and real in _CLOCK_READS:
            try:
                reads_clock = bool(_CLOCK_READS[real].search(inspect.getsource(module)))
            except (OSError, TypeError):
                reads_clock = True
            if reads_clock:
                yield vars(module), name, real, STAND_INS[real]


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
