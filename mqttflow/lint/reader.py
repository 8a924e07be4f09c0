"""Reads one function's syntax tree, and reports what breaks a rule."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import inspect
import linecache
from pathlib import Path
from random import Random
from types import FunctionType, ModuleType
from typing import Any

from ..runtime.api.workflow import Workflow
from ..runtime.inspection import (
    FunctionNode,
    changed_by,
    changes_in,
    entry_points,
    patch_for,
    path_of,
    real_of,
    step_function,
)
from . import rules
from .awaits import is_ctx_call, unawaited
from .meanings import UNKNOWN, Meaning, loaded, meaning_of
from .rules import LintFinding
from .state import CONTAINER_NAMES, SET_NAME, hints_of, is_unordered, kind_of, locals_of
from .survey import Survey

_CALLS_ITS_ARGUMENT = {"condition", "sorted", "sort", "min", "max", "map", "filter"}
_IGNORES_ORDER = {"sorted", "set", "frozenset", "sum", "len", "min", "max", "any", "all"}
_KEEPS_ORDER = {
    "list",
    "tuple",
    "enumerate",
    "zip",
    "iter",
    "join",
    "extend",
    "str",
    "repr",
    "fromkeys",
    "map",
    "filter",
}
_MAKES_A_SET = {"union", "intersection", "difference", "symmetric_difference", "copy"}


def direct_io(workflow: type[Workflow]) -> list[LintFinding]:
    """What the workflow does outside its steps that is neither recorded nor repeatable, in file order."""
    linecache.checkcache()
    survey = Survey(workflow)
    for name in entry_points(workflow):
        _read(survey, inspect.getattr_static(workflow, name), workflow)
    return sorted(survey.findings)


def _read(survey: Survey, function: Any, owner: type | None = None) -> None:
    if isinstance(function, staticmethod):
        owner = None
    if located := survey.locate(function):
        FunctionReader(survey, *located, owner).read(located[1])


class FunctionReader(ast.NodeVisitor):
    """Reads one function from top to bottom, keeping track of what its local names mean."""

    def __init__(self, survey: Survey, function: FunctionType, node: FunctionNode, owner: type | None) -> None:
        self._survey, self._function, self._node, self._owner = survey, function, node, owner
        code = function.__code__
        self._names = dict.fromkeys(code.co_varnames + code.co_cellvars, Meaning())
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._names[name] = meaning_of(cell.cell_contents)
            except ValueError:  # not assigned yet
                self._names[name] = Meaning()
        self._unordered: set[ast.expr] = set()
        self._unawaited = unawaited(node)
        self._self = Meaning("self", owner)
        if owner and code.co_argcount:
            self._names[code.co_varnames[0]] = self._self

    def resolve(self, node: ast.AST) -> Meaning:
        match node:
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.Name(name):
                value = self._function.__globals__.get(name, vars(builtins).get(name, UNKNOWN))
                return Meaning() if value is UNKNOWN else meaning_of(value)
            case ast.Attribute(ast.Call(ast.Name("super")), name) if self._owner:
                later = self._owner.__mro__[self._owner.__mro__.index(self._defining_class()) + 1 :]
                return next((meaning_of(vars(base)[name]) for base in later if name in vars(base)), Meaning())
            case ast.Attribute(base, name) if self._is_workflow(base) and self._survey.attributes.get(name):
                return Meaning(self._survey.attributes[name])
            case ast.Attribute(ast.Name("ctx") | ast.Attribute(_, "ctx"), "input"):
                return self._input()
            case ast.Await(call) if body := step_function(call):
                return Meaning(SET_NAME if is_unordered(hints_of(self.resolve(body).value).get("return")) else "")
            case ast.Call(ast.Attribute(base, name)) if name in _MAKES_A_SET and self._is_set(base):
                return Meaning(SET_NAME)
            case ast.Attribute(base, name):
                return self._member(self.resolve(base), name)
            case ast.Call(callee):
                made = self.resolve(callee)
                is_class = isinstance(made.value, type) or made.name.rpartition(".")[2][:1].isupper()
                return Meaning(made.name) if is_class else Meaning()
            case ast.expr() if kind := kind_of(node):
                return Meaning(kind)
            case ast.BinOp(left, ast.Div()) if self.resolve(left).name.startswith("pathlib."):
                return meaning_of(Path())
            case ast.BinOp(left, ast.Sub() | ast.BitOr() | ast.BitAnd()) if self._is_set(left):
                return Meaning(SET_NAME)
            case ast.Lambda():
                return Meaning("", node)
        return Meaning()

    def visit_Call(self, node: ast.Call) -> None:
        callee = self.resolve(node.func)
        word = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        is_awaitable = is_ctx_call(node) or self._is_coroutine(node) or callee.name.endswith("asyncio.sleep")
        if node in self._unawaited and is_awaitable:
            self._report(node, f"{ast.unparse(node.func)}() without `await`", rules.AWAIT)
        if body := step_function(node):
            self._find_changes(body, set())
        if word == "pop" and isinstance(node.func, ast.Attribute):
            self._iterate(node.func.value)
        if advice := self._advice(node, callee, word):
            self._report(node, f"{ast.unparse(node.func)}()", advice)
        elif isinstance(callee.value, FunctionNode):
            self.read(callee.value)
        elif isinstance(callee.value, type):
            self._construct(node, callee.value)
        else:
            _read(self._survey, callee.value, self._receiver(node.func))
        self.visit(node.func)
        for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
            if word in _IGNORES_ORDER:
                self._unordered.add(argument)
            elif word in _KEEPS_ORDER and node not in self._unordered:
                self._iterate(argument)
            handed = self.resolve(argument).value
            if word in _CALLS_ITS_ARGUMENT and isinstance(handed, FunctionNode):
                self.read(handed)
            elif not (word in ("step", "atomic") and self._is_coroutine(argument)):
                self.visit(argument)

    def visit_Attribute(self, node: ast.Attribute | ast.Name) -> None:
        if self.resolve(node).name in ("os.environ", "os._Environ"):
            self._report(node, "os.environ", rules.VARIES)
        if self._is_changed_by_all(node):
            self._report(node, f"{ast.unparse(node)}, which the application changes", rules.SHARED)
        self.generic_visit(node)

    def visit_Starred(self, node: ast.Starred | ast.FormattedValue) -> None:
        self._iterate(node.value)
        self.generic_visit(node)

    visit_FormattedValue = visit_Starred

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store) and not self._is_changed_by_all(node):
            self._names[node.id] = Meaning()
        else:
            self.visit_Attribute(node)

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        if node.value:
            self._bind(node.targets if isinstance(node, ast.Assign) else [node.target], node.value)

    visit_AnnAssign = visit_Assign

    def visit_withitem(self, node: ast.withitem) -> None:
        self._bind([node.optional_vars] if node.optional_vars else [], node.context_expr)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        package = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self._names[alias.asname or name] = Meaning(package + name, loaded(package + name))

    visit_ImportFrom = visit_Import

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._names[node.name] = Meaning("", node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> None:
        """Its body is read where it is called."""

    def visit_For(self, node: ast.For) -> None:
        self._iterate(node.iter)
        self.generic_visit(node)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> None:
        if node not in self._unordered:
            for generator in node.generators:
                self._iterate(generator.iter)
        self.visit_SetComp(node)

    visit_GeneratorExp = visit_DictComp = visit_ListComp

    def visit_SetComp(self, node: ast.SetComp | ast.DictComp | ast.ListComp | ast.GeneratorExp) -> None:
        outer = dict(self._names)
        for child in sorted(ast.iter_child_nodes(node), key=lambda each: isinstance(each, ast.expr)):
            self.visit(child)  # the `for` clauses first: they bind the names
        self._names = outer

    def read(self, node: FunctionNode) -> None:
        """Read the function itself, or one that is defined inside it."""
        if node in self._survey.seen:
            return
        self._survey.seen.add(node)
        outer = dict(self._names)
        if node is not self._node:
            self._names |= {each.arg: Meaning() for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        for statement in node.body if isinstance(node.body, list) else [node.body]:
            self.visit(statement)
        self._names = outer

    def _bind(self, targets: list[ast.expr], value: ast.expr) -> None:
        self.visit(value)
        meaning = self.resolve(value)
        for target in targets:
            self.visit(target)
            if isinstance(target, ast.Name) and not self._is_changed_by_all(target):
                self._names[target.id] = meaning
            elif isinstance(target, ast.Tuple):
                self._iterate(value)

    def _is_workflow(self, node: ast.expr) -> bool:
        return self._owner is self._survey.workflow and isinstance(node, ast.Name) and self.resolve(node) is self._self

    def _input(self) -> Meaning:
        workflow = self._survey.workflow
        declared = [*getattr(hints_of(getattr(workflow, "run", None)).get("ctx"), "__args__", ()), workflow.input]
        return Meaning(SET_NAME) if is_unordered(declared[0]) else Meaning("input", declared[0])

    def _is_changed_by_all(self, node: ast.Attribute | ast.Name) -> bool:
        """Whether this is a module's variable or a class attribute that some function of the module changes."""
        changed = self._survey.changed_beside(self._function)
        if isinstance(node, ast.Name):
            return node.id not in self._names and (node.id,) in changed
        if self._is_workflow(node.value) and node.attr in self._survey.copied:
            return False
        is_own = self._owner and ast.unparse(node.value) in ("self", "cls", "type(self)", "self.__class__")
        owner = self._owner if is_own else self.resolve(node.value).value
        return isinstance(owner, type) and any((base.__name__, node.attr) in changed for base in owner.__mro__)

    def _find_changes(self, body: ast.expr, seen: set[ast.AST]) -> None:
        """Reports where a step's function, or a method or local function that it calls, changes the run's state."""
        function, definition = self._function, self.resolve(body).value
        is_method = isinstance(body, ast.Attribute) and self._is_workflow(body.value)
        if is_method and (located := self._survey.locate(definition)):
            function, definition = located
        if not isinstance(definition, FunctionNode) or definition in seen:
            return
        seen.add(definition)
        own = locals_of(definition) - {"self"}
        nodes = list(ast.walk(definition))
        stores = {node.lineno for node in nodes if isinstance(node, ast.Attribute) and changed_by(node)}
        rebound = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        for line, (first, *rest) in changes_in(definition):
            if first == "self" and rest and self._owner is self._survey.workflow:
                is_state = self._survey.attributes.get(rest[0]) or (len(rest) == 1 and line in stores)
            else:
                held = Meaning() if is_method or first in own else self._names.get(first, Meaning())
                is_state = first in rebound or (held.value is UNKNOWN and held.name in CONTAINER_NAMES)
            if is_state:
                what = f"a step's change to {'.'.join([first, *rest])}"
                self._survey.findings.add(LintFinding(function.__code__.co_filename, line, what, rules.CHANGE))
        for node in nodes:
            if isinstance(node, ast.Call) and (not is_method or path_of(node.func)[0] == "self"):
                self._find_changes(node.func, seen)

    def _member(self, base: Meaning, name: str) -> Meaning:
        if base.name == "input":
            fields = hints_of(base.value)
            return Meaning(SET_NAME if is_unordered(fields.get(name)) else "")
        value = UNKNOWN if base.value is UNKNOWN else inspect.getattr_static(base.value, name, UNKNOWN)
        if value is not UNKNOWN and (base is self._self or not callable(real_of(value))):
            return meaning_of(value)
        return Meaning(f"{base.name}.{name}" if base.name else "", real_of(value))

    def _receiver(self, callee: ast.expr) -> type | None:
        """The class that the first parameter of a called method belongs to."""
        if not isinstance(callee, ast.Attribute):
            return None
        if ast.unparse(callee.value) == "super()":
            return self._owner
        receiver = self.resolve(callee.value).value
        if isinstance(receiver, ModuleType):
            return None
        return receiver if isinstance(receiver, type) else type(receiver)

    def _defining_class(self) -> type:
        defining = self._names.get("__class__", Meaning()).value
        return defining if self._owner and defining in self._owner.__mro__ else object

    def _advice(self, node: ast.Call, callee: Meaning, word: str) -> str | None:
        if callee.name == "random.Random" and not node.args:
            return rules.RANDOMNESS
        if isinstance(node.func, ast.Attribute) and isinstance(self.resolve(node.func.value).value, Random):
            return rules.RANDOMNESS  # a generator that outlives the run
        if word == "run_in_executor":
            return rules.THREAD
        if not callee.name and word in rules.CONTENT_IO.split():
            return rules.IO
        return rules.advice_for(callee.name)

    def _construct(self, node: ast.Call, cls: type) -> None:
        """Reads a constructor, and reports the default factories that the patches cannot reach."""
        for name in ("__init__", "__post_init__"):
            _read(self._survey, inspect.getattr_static(cls, name, None), cls)
        fields = getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", {})
        validated_dataclass = dataclasses.is_dataclass(cls) and hasattr(cls, "__pydantic_fields__")
        reached = "<locals>" not in cls.__qualname__ and self._survey.owns(cls) and not validated_dataclass
        given = {*list(fields)[: len(node.args)], *(keyword.arg for keyword in node.keywords)}
        for name, field in fields.items():
            factory = field.default_factory
            if not reached and not given & {name, None} and patch_for(factory) is not factory:
                self._report(node, f"the default of {cls.__name__}.{name}", rules.FACTORY)

    def _is_coroutine(self, node: ast.expr) -> bool:
        callee = self.resolve(node.func).value if isinstance(node, ast.Call) else None
        return inspect.iscoroutinefunction(callee) or isinstance(callee, ast.AsyncFunctionDef)

    def _is_set(self, node: ast.expr) -> bool:
        meaning = self.resolve(node)
        if isinstance(meaning.value, set | frozenset):  # numbers hash alike in every process
            return not all(isinstance(item, int) for item in meaning.value)
        return meaning.name in ("builtins.set", "builtins.frozenset") and meaning.value is UNKNOWN

    def _iterate(self, node: ast.expr) -> None:
        if self._is_set(node):
            self._report(node, f"iterating over the set {ast.unparse(node)}", rules.SET)

    def _report(self, node: ast.expr, what: str, advice: str) -> None:
        self._survey.findings.add(LintFinding(self._function.__code__.co_filename, node.lineno, what, advice))
