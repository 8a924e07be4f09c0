"""Lets a task's process import the script that the server was started as, without starting the server again."""

from __future__ import annotations

import ast
import sys
import threading
import traceback
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import NamedTuple

from ..values.classes import script_name

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BINDINGS = (ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)


class Script(NamedTuple):
    module: str
    file: str
    line: int | None  # The line of its top level that it is executing.


def running_script() -> Script | None:
    if (name := script_name()) == "__main__":
        return None
    main = vars(sys.modules["__main__"])
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    lines = [line for frame, line in traceback.walk_stack(top) if frame.f_globals is main] if top else []
    return Script(name, main["__file__"], lines[-1] if lines else None)


class ScriptFinder(SourceFileLoader):
    """An entry for `sys.meta_path`, which also loads the one module that it finds."""

    def __init__(self, script: Script) -> None:
        super().__init__(script.module, script.file)
        self._line = script.line

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(self.name, self.path, loader=self) if fullname == self.name else None

    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path), self.path)
        tree.body = _without_the_program(tree.body, self._line)
        return compile(tree, self.path, "exec", dont_inherit=True)


def _without_the_program(body: list[ast.stmt], line: int | None) -> list[ast.stmt]:
    """A script with a `__main__` guard is kept whole. Any other ends before the statement that runs the engine, and
    after its last definition only imports and assignments are kept.
    """
    at = next((n for n, each in enumerate(body) if line and each.lineno <= line <= (each.end_lineno or 0)), None)
    if at is None or (isinstance(running := body[at], ast.If) and "__name__" in ast.unparse(running.test)):
        return body
    defined = max((n + 1 for n in range(at) if isinstance(body[n], _DEFINITIONS)), default=0)
    return body[:defined] + [each for each in body[defined:at] if isinstance(each, _BINDINGS) and not _runs_loop(each)]


def _runs_loop(statement: ast.stmt) -> bool:
    calls = [ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return any(call in ("asyncio.run", "uvloop.run") or call.endswith(".run_until_complete") for call in calls)
