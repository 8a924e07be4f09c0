"""Points out I/O and chance in workflow code that would make a replay differ from the first execution.

It reads `run`, the signal handlers, and the application code that they call. A function that is only
handed over, as to `ctx.step`, is not called, so it is not read. What cannot be resolved is not reported.
"""

import ast
import builtins
import dataclasses
import inspect
import linecache
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from random import Random
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from .loading import application_modules
from .run.standins import real_of, stand_in_for

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IO = "Do this in a step, so that it happens once and its result is recorded: `await ctx.step(name, fn)`."
_VARIES = "This may differ on replay. Read it in a step, so that the value is recorded."
_CHANCE = "This differs on replay. Use ctx.random, or draw the value in a step."
_THREAD = "Threads and processes are not replayed. Use ctx.step, which runs a plain function in a thread."
_LOCAL_IMPORT = "Imported inside a function, this is not recorded. Move the import to the top of the module."
_FACTORY = "This default is not recorded. Pass the value, or write `default_factory=lambda: ...`."
_SET = "A set's order changes when the process restarts. Iterate over `sorted(...)`."

_REQUESTS = "get post put patch delete head options request stream send"
_QUERIES = "connect execute executemany commit"
_PATH_IO = "open exists is_file is_dir stat iterdir glob rglob mkdir rmdir touch unlink rename chmod"
_CONTENT_IO = "read_text read_bytes write_text write_bytes"

# Advice -> owner -> the members that earn it. Both may be patterns.
_RULES = {
    _IO: {
        "builtins": "open input",
        "io": "open read* write*",
        "os": "open listdir scandir walk stat remove unlink rename replace mkdir makedirs rmdir system popen",
        "os.path": "exists isfile isdir getsize getmtime",
        "pathlib*": f"{_PATH_IO} {_CONTENT_IO}",
        "shutil": "copy* move rmtree disk_usage",
        "glob": "glob iglob",
        "tempfile": "mk* *Temporary*",
        "subprocess": "run call check_* Popen get*output",
        "socket*": "socket create_* getaddrinfo gethostby* connect send* recv*",
        "urllib.request": "urlopen urlretrieve",
        "http.client": "HTTP*Connection",
        "smtplib": "SMTP*",
        "ftplib": "FTP*",
        "asyncio*": "open_connection create_subprocess_*",
        "requests*": _REQUESTS,
        "httpx*": _REQUESTS,
        "urllib3*": "request urlopen",
        "aiohttp*": _REQUESTS,
        "sqlite3*": _QUERIES,
        "psycopg*": _QUERIES,
        "asyncpg*": f"{_QUERIES} fetch*",
        "pymysql*": _QUERIES,
        "sqlalchemy*": _QUERIES,
        "boto3*": "client resource",
        "paho*": "connect publish single multiple",
        "serial*": "Serial read* write",
    },
    _VARIES: {
        "os": "getenv getpid getcwd",
        "socket": "gethostname",
        "arrow*": "now utcnow",
        "pendulum*": "now today",
        "time": "process_time* thread_time* clock_gettime*",
    },
    _CHANCE: {
        "os": "urandom getrandom",
        "random": "SystemRandom",
        "random.SystemRandom": "*",
        "numpy.random": "rand* choice shuffle uniform normal",
    },
    _THREAD: {
        "threading": "Thread Timer",
        "multiprocessing*": "Process Pool",
        "concurrent.futures*": "*PoolExecutor submit map",
        "asyncio*": "to_thread",
    },
}
_PUBLIC_NAMES = {"posix": "os", "nt": "os", "genericpath": "os.path", "posixpath": "os.path", "_io": "io"}
_CALLS_ITS_ARGUMENT = {"condition", "sorted", "sort", "min", "max", "map", "filter"}
_IGNORES_ORDER = {"sorted", "set", "frozenset", "sum", "len", "min", "max", "any", "all"}
_KEEPS_ORDER = {"list", "tuple", "enumerate", "zip", "iter", "join"}
_UNKNOWN = object()


@dataclass(frozen=True, order=True)
class Finding:
    file: str
    line: int
    what: str
    advice: str


def direct_io(workflow: type) -> list[Finding]:
    """What the workflow does outside its steps that is neither recorded nor repeatable, in file order."""
    survey = _Survey(workflow)
    for name in dir(workflow):
        method = inspect.getattr_static(workflow, name)
        if name in ("run", "__init__") or hasattr(method, "handles_signals"):
            survey.read(method, workflow)
    return sorted(survey.findings)


@dataclass(frozen=True)
class _Meaning:
    """What an expression refers to: its dotted name, and the object if it is at hand."""

    name: str = ""
    value: Any = _UNKNOWN
    imported_locally: bool = False


def _meaning_of(value: Any) -> _Meaning:
    value = real_of(value)
    if isinstance(value, ModuleType):
        return _Meaning(_PUBLIC_NAMES.get(value.__name__, value.__name__), value)
    named = value if isinstance(value, type | FunctionType | BuiltinFunctionType | MethodType) else type(value)
    module = str(named.__module__)
    return _Meaning(f"{_PUBLIC_NAMES.get(module, module)}.{named.__qualname__}", value)


def _advice_for(name: str) -> str | None:
    owner, _, member = name.rpartition(".")
    for advice, owners in _RULES.items():
        for pattern, members in owners.items():
            package = pattern.removesuffix("*")
            inside = pattern != package and owner.partition(".")[0].rstrip("2") == package.partition(".")[0]
            if (owner == package or inside) and any(fnmatchcase(member, each) for each in members.split()):
                return advice
    return None


class _Survey:
    """Follows calls through the application, reading each function once."""

    def __init__(self, workflow: type) -> None:
        self.findings: set[Finding] = set()
        self.seen: set[ast.AST] = set()
        self._modules = {module.__name__ for module in application_modules([workflow])}
        self._files: dict[str, dict[tuple[int, str], _Definition]] = {}

    def read(self, function: Any, owner: type | None = None) -> None:
        if isinstance(function, staticmethod):
            owner = None
        if located := self._locate(function):
            _Reader(self, *located, owner).read()

    def owns(self, definition: type | FunctionType) -> bool:
        return definition.__module__ in self._modules

    def _locate(self, function: Any) -> tuple[FunctionType, _Definition] | None:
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


def _definitions_in(file: str) -> dict[tuple[int, str], _Definition]:
    linecache.checkcache(file)
    definitions = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, _Definition):
            first_line = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            definitions[first_line, getattr(node, "name", "<lambda>")] = node
    return definitions


class _Reader(ast.NodeVisitor):
    """Reads one function from top to bottom, keeping track of what its local names mean."""

    def __init__(self, survey: _Survey, function: FunctionType, node: _Definition, owner: type | None) -> None:
        self._survey, self._function, self._node, self._owner = survey, function, node, owner
        code = function.__code__
        self._names = dict.fromkeys(code.co_varnames + code.co_cellvars, _Meaning())
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                self._names[name] = _meaning_of(cell.cell_contents)
            except ValueError:  # not assigned yet
                self._names[name] = _Meaning()
        self._unordered: set[ast.expr] = set()
        self._self = _Meaning("self", owner)
        if owner and code.co_argcount:
            self._names[code.co_varnames[0]] = self._self

    def read(self) -> None:
        self._enter(self._node)

    def resolve(self, node: ast.AST) -> _Meaning:
        match node:
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.Name(name):
                value = self._function.__globals__.get(name, vars(builtins).get(name, _UNKNOWN))
                return _Meaning() if value is _UNKNOWN else _meaning_of(value)
            case ast.Attribute(ast.Call(ast.Name("super")), name) if self._owner:
                later = self._owner.__mro__[self._owner.__mro__.index(self._defining_class()) + 1 :]
                return next((_meaning_of(vars(base)[name]) for base in later if name in vars(base)), _Meaning())
            case ast.Attribute(base, name):
                return self._member(self.resolve(base), name)
            case ast.Call(callee):
                made = self.resolve(callee)
                is_class = isinstance(made.value, type) or made.name.rpartition(".")[2][:1].isupper()
                return _Meaning(made.name) if is_class else _Meaning()
            case ast.Set(items) if not all(isinstance(getattr(item, "value", ""), int) for item in items):
                return _Meaning("builtins.set")
            case ast.SetComp():
                return _Meaning("builtins.set")
            case ast.BinOp(left, ast.Div()) if self.resolve(left).name.startswith("pathlib."):
                return _meaning_of(Path())
            case ast.BinOp(left, ast.Sub() | ast.BitOr() | ast.BitAnd()) if self._is_set(left):
                return _Meaning("builtins.set")
            case ast.Lambda():
                return _Meaning("", node)
        return _Meaning()

    def visit_Call(self, node: ast.Call) -> None:
        callee = self.resolve(node.func)
        word = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if advice := self._advice(node, callee, word):
            self._report(node, f"{ast.unparse(node.func)}()", advice)
        elif isinstance(callee.value, _Definition):
            self._enter(callee.value)
        elif isinstance(callee.value, type):
            self._construct(node, callee.value)
        else:
            self._survey.read(callee.value, self._receiver(node.func))
        self.visit(node.func)
        for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
            if word in _IGNORES_ORDER:
                self._unordered.add(argument)
            elif word in _KEEPS_ORDER and node not in self._unordered:
                self._iterate(argument)
            handed = self.resolve(argument).value
            if word in _CALLS_ITS_ARGUMENT and isinstance(handed, _Definition):
                self._enter(handed)
            elif not (word in ("step", "atomic") and self._is_coroutine(argument)):
                self.visit(argument)

    def visit_Attribute(self, node: ast.Attribute | ast.Name) -> None:
        if self.resolve(node).name in ("os.environ", "os._Environ"):
            self._report(node, "os.environ", _VARIES)
        self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._names[node.id] = _Meaning()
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
            self._names[alias.asname or name] = _Meaning(package + name, _loaded(package + name), True)

    visit_ImportFrom = visit_Import

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._names[node.name] = _Meaning("", node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> None:
        """Its body is read where it is called."""

    def visit_For(self, node: ast.For) -> None:
        self._iterate(node.iter)
        self.generic_visit(node)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> None:
        if node not in self._unordered:
            for generator in node.generators:
                self._iterate(generator.iter)
        self.visit_SetComp(node)

    visit_GeneratorExp = visit_ListComp

    def visit_SetComp(self, node: ast.SetComp | ast.DictComp | ast.ListComp | ast.GeneratorExp) -> None:
        outer = dict(self._names)
        for child in sorted(ast.iter_child_nodes(node), key=lambda each: isinstance(each, ast.expr)):
            self.visit(child)  # the `for` clauses first: they bind the names
        self._names = outer

    visit_DictComp = visit_SetComp

    def _enter(self, node: _Definition) -> None:
        if node in self._survey.seen:
            return
        self._survey.seen.add(node)
        outer = dict(self._names)
        if node is not self._node:
            self._names |= {each.arg: _Meaning() for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        for statement in node.body if isinstance(node.body, list) else [node.body]:
            self.visit(statement)
        self._names = outer

    def _bind(self, targets: list[ast.expr], value: ast.expr) -> None:
        self.visit(value)
        meaning = self.resolve(value)
        for target in targets:
            self.visit(target)
            if isinstance(target, ast.Name):
                self._names[target.id] = meaning

    def _member(self, base: _Meaning, name: str) -> _Meaning:
        value = _UNKNOWN if base.value is _UNKNOWN else inspect.getattr_static(base.value, name, _UNKNOWN)
        if base.imported_locally and base.name.startswith("datetime."):
            return _Meaning(f"{base.name}.{name}", getattr(base.value, name, _UNKNOWN), True)
        if value is not _UNKNOWN and (base is self._self or not callable(real_of(value))):
            return _meaning_of(value)
        return _Meaning(f"{base.name}.{name}" if base.name else "", real_of(value), base.imported_locally)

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
        defining = self._names.get("__class__", _Meaning()).value
        return defining if self._owner and defining in self._owner.__mro__ else object

    def _advice(self, node: ast.Call, callee: _Meaning, word: str) -> str | None:
        if callee.name == "random.Random" and not node.args:
            return _CHANCE
        if isinstance(node.func, ast.Attribute) and isinstance(self.resolve(node.func.value).value, Random):
            return _CHANCE  # a generator that outlives the run
        if word == "run_in_executor":
            return _THREAD
        if not callee.name and word in _CONTENT_IO.split():
            return _IO
        if callee.imported_locally and stand_in_for(callee.value) is not callee.value:
            converts = word in ("gmtime", "localtime", "ctime", "asctime") and node.args
            return _advice_for(callee.name) or (None if converts else _LOCAL_IMPORT)
        return _advice_for(callee.name)

    def _construct(self, node: ast.Call, cls: type) -> None:
        """Reads a constructor, and reports the default factories that the stand-ins cannot reach."""
        for name in ("__init__", "__post_init__"):
            self._survey.read(inspect.getattr_static(cls, name, None), cls)
        fields = getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", {})
        validated_dataclass = dataclasses.is_dataclass(cls) and hasattr(cls, "__pydantic_fields__")
        reached = "<locals>" not in cls.__qualname__ and self._survey.owns(cls) and not validated_dataclass
        given = {*list(fields)[: len(node.args)], *(keyword.arg for keyword in node.keywords)}
        for name, field in fields.items():
            factory = field.default_factory
            if not reached and not given & {name, None} and stand_in_for(factory) is not factory:
                self._report(node, f"the default of {cls.__name__}.{name}", _FACTORY)

    def _is_coroutine(self, node: ast.expr) -> bool:
        callee = self.resolve(node.func).value if isinstance(node, ast.Call) else None
        return inspect.iscoroutinefunction(callee) or isinstance(callee, ast.AsyncFunctionDef)

    def _is_set(self, node: ast.expr) -> bool:
        meaning = self.resolve(node)
        if isinstance(meaning.value, set | frozenset):  # numbers hash alike in every process
            return not all(isinstance(item, int) for item in meaning.value)
        return meaning.name in ("builtins.set", "builtins.frozenset") and meaning.value is _UNKNOWN

    def _iterate(self, node: ast.expr) -> None:
        if self._is_set(node):
            self._report(node, f"iterating over the set {ast.unparse(node)}", _SET)

    def _report(self, node: ast.expr, what: str, advice: str) -> None:
        self._survey.findings.add(Finding(self._function.__code__.co_filename, node.lineno, what, advice))


def _loaded(name: str) -> Any:
    """What an import would give, if its module is loaded already. A check imports nothing."""
    module, _, member = name.rpartition(".")
    if name in sys.modules:
        return sys.modules[name]
    return real_of(inspect.getattr_static(sys.modules.get(module), member, _UNKNOWN))
