"""Recorded clocks and randomness in place of the real ones, for the workflow code in the application's modules.

No global is replaced: each gets an alias, which only workflow code finds. Where a function is held as a default
or a class attribute, a wrapper takes its place, which is equal to it and calls it outside workflow code.

Workflow code can tell a class from its patch with `is`, so a class gets an alias only in the modules that
need one. Modules get aliases in `sys.modules` too, if a function of the application imports one of them.
"""

import asyncio
import datetime
import inspect
import re
import sys
from collections import Counter
from collections.abc import Container, Iterable
from functools import lru_cache
from threading import Lock
from types import FrameType, ModuleType

from .aliases import GlobalAlias, add_alias
from .proxies import note_unmocked, real_of
from .rebinding import replace_in_definitions
from .recorded import PATCHES, patch_for

_USES = {
    datetime.datetime: re.compile(r"(?<!\bctx)\.\s*(now|utcnow|today)\b"),
    datetime.date: re.compile(r"\.\s*today\b"),
    asyncio.Future: re.compile(r"\bFuture\("),
    asyncio.Task: re.compile(r"\bTask\("),
}
_MODULES = {real.__name__: patch for real, patch in PATCHES.items() if isinstance(real, ModuleType)}
_LOCAL_IMPORT = re.compile(rf"[ \t]+(from|import\b.*)\s({'|'.join(_MODULES)})\b")

# Engines in one process may patch the same modules, also from different threads.
_lock = Lock()
_users: Counter[ModuleType] = Counter()
_aliases: dict[ModuleType, list[GlobalAlias]] = {}
_import_lines: dict[str, Container[int]] = {}  # By the name of the module, if it has any.
_import_aliases: list[GlobalAlias] = []


def _source(module: ModuleType) -> str | None:
    try:
        return inspect.getsource(module)
    except (OSError, TypeError):
        return None


@lru_cache(1024)  # A test suite opens one engine after another on the same modules.
def _local_imports(source: str | None) -> Container[int]:
    """The lines that may import a module that has a patch."""
    if source is None:
        return range(sys.maxsize)
    return {n for n, line in enumerate(source.split("\n"), start=1) if _LOCAL_IMPORT.match(line)}


def _is_local_import(frame: FrameType) -> bool:
    """Native code such as pickle's looks into `sys.modules` from the same frames, and must find the real modules."""
    in_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    return bool(in_function) and frame.f_lineno in _import_lines.get(frame.f_globals.get("__name__", ""), ())


def _add_aliases(module: ModuleType) -> None:
    source, aliases = _source(module), _aliases.setdefault(module, [])
    covered = {(str(alias.name), id(alias.patch)) for alias in aliases}
    for name, value in list(vars(module).items()):
        is_used_class = type(value) is type and value in _USES and (source is None or _USES[value].search(source))
        patch = PATCHES[value] if is_used_class else patch_for(value)
        if patch is not value and (name, id(patch)) not in covered:
            aliases.append(add_alias(vars(module), name, patch))
    if lines := _local_imports(source):
        _import_lines[module.__name__] = lines
        if not _import_aliases:
            _import_aliases.extend(add_alias(sys.modules, *each, _is_local_import) for each in _MODULES.items())


def _remove_aliases(module: ModuleType) -> None:
    for alias in _aliases.pop(module):
        alias.remove()
    _import_lines.pop(module.__name__, None)
    while _import_aliases and not _import_lines:
        _import_aliases.pop().remove()


class Patches:
    """The patches of one engine, from its start until `close`."""

    def __init__(self, modules: Iterable[ModuleType]) -> None:
        self._modules = list(dict.fromkeys(modules))
        with _lock:
            note_unmocked()
            replace_in_definitions(self._modules, patch_for)
            _users.update(self._modules)
            for module in self._modules:
                _add_aliases(module)

    def close(self) -> None:
        """Restores the modules that no other engine uses."""
        with _lock:
            _users.subtract(self._modules)
            unused = [module for module in self._modules if not _users[module]]
            replace_in_definitions(unused, real_of)
            for module in unused:
                _remove_aliases(module)
                del _users[module]
            self._modules = []
