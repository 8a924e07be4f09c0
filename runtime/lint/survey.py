"""Finds the source of the functions that a workflow's code reaches."""

import ast
import inspect
import linecache
from types import FunctionType, MethodType
from typing import Any

from ..loading import application_modules
from .meanings import Definition
from .reader import Reader
from .rules import Finding


def direct_io(workflow: type) -> list[Finding]:
    """What the workflow does outside its steps that is neither recorded nor repeatable, in file order."""
    survey = Survey(workflow)
    for name in dir(workflow):
        method = inspect.getattr_static(workflow, name)
        if name in ("run", "__init__") or hasattr(method, "handles_signals"):
            survey.read(method, workflow)
    return sorted(survey.findings)


class Survey:
    """Follows calls through the application, reading each function once."""

    def __init__(self, workflow: type) -> None:
        self.findings: set[Finding] = set()
        self.seen: set[ast.AST] = set()
        self._modules = {module.__name__ for module in application_modules([workflow])}
        self._files: dict[str, dict[tuple[int, str], Definition]] = {}

    def read(self, function: Any, owner: type | None = None) -> None:
        if isinstance(function, staticmethod):
            owner = None
        if located := self._locate(function):
            Reader(self, *located, owner).read()

    def owns(self, definition: type | FunctionType) -> bool:
        return definition.__module__ in self._modules

    def _locate(self, function: Any) -> tuple[FunctionType, Definition] | None:
        if isinstance(function, MethodType):
            function = function.__func__
        if isinstance(function, FunctionType | staticmethod | classmethod):
            function = inspect.unwrap(function)  # type: ignore[arg-type]
        if not isinstance(function, FunctionType) or not self.owns(function):
            return None
        code = function.__code__
        if code.co_filename not in self._files:
            self._files[code.co_filename] = _definitions_in(code.co_filename)
        node = self._files[code.co_filename].get((code.co_firstlineno, code.co_name))
        return (function, node) if node else None


def _definitions_in(file: str) -> dict[tuple[int, str], Definition]:
    linecache.checkcache(file)
    definitions = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, Definition):
            first_line = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            definitions[first_line, getattr(node, "name", "<lambda>")] = node
    return definitions
