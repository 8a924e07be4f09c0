"""Imports point one way between the folders, and each outside library stays where it belongs."""

import ast
import tomllib
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

MAY_IMPORT = {
    "packets": set(),
    "runtime": set(),
    "topics": {"runtime"},
    "loading": {"runtime"},  # One file of mqttflow/. amqtt gives the plugin only the application's name.
    "web": {"topics", "runtime"},
    "bridge": {"topics", "runtime", "packets"},
    "broker_plugin": {"web", "loading", "topics", "runtime", "packets"},  # The plugin can serve HTTP.
    "mqttflow": {"broker_plugin", "bridge", "web", "loading", "topics", "runtime", "packets"},
}

# Inside runtime/, the lowest first. Each level may import itself and those before it.
RUNTIME_LEVELS = [
    ("errors", "settings", "durations", "origins", "structs"),
    ("values",),
    ("model",),
    ("api",),
    ("sandbox",),
    ("execution",),
    ("store",),
    ("commit",),
    ("steps",),
    ("runs",),
    ("features",),
    ("cluster",),
    ("core", "facade", "inspection", "testing", "__init__"),
]

CONFINED = {
    "amqtt": ("broker_plugin/",),
    "lmdb": ("runtime/store/",),
    "uvicorn": ("web/",),
}


def imports(path):
    parts = path.relative_to(ROOT).parent.parts
    package = ".".join(parts if parts[0] == "mqttflow" else ("mqttflow", *parts))
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def folder_of(module):
    top, _, rest = module.partition(".")
    if top != "mqttflow":
        return None
    second = rest.partition(".")[0]
    return second if second in MAY_IMPORT else "mqttflow"


def sources(folder):
    found = [ROOT / "mqttflow/loading.py"] if folder == "loading" else sorted((ROOT / folder).rglob("*.py"))
    assert found
    return found


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_those_below_it(folder):
    allowed = {None, folder, *MAY_IMPORT[folder]}
    wrong = [(path.name, name) for path in sources(folder) for name in imports(path) if folder_of(name) not in allowed]
    assert wrong == []


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_library_is_used_only_where_it_belongs(folder):
    wrong = [
        (path.name, name)
        for path in sources(folder)
        for name in imports(path)
        if not path.relative_to(ROOT).as_posix().startswith(CONFINED.get(name.partition(".")[0], ""))
    ]
    assert wrong == []


def module_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "mqttflow" else ("mqttflow", *parts)).removesuffix(".__init__")


MODULES = {module_of(path): path for folder in MAY_IMPORT for path in sources(folder)}


@cache
def imported_files(path):
    """Also those under `TYPE_CHECKING` and inside functions."""
    found = (MODULES.get(name) or MODULES.get(name.rpartition(".")[0]) for name in imports(path))
    return set(found) - {None}


def level_of(path):
    name = path.relative_to(ROOT / "runtime").parts[0].removesuffix(".py")
    return {each: n for n, level in enumerate(RUNTIME_LEVELS) for each in level}[name]


def test_a_folder_of_the_runtime_imports_only_those_below_it():
    wrong = [
        f"{module_of(path)} imports {module_of(other)}"
        for path in sources("runtime")
        for other in imported_files(path)
        if level_of(other) > level_of(path)
    ]
    assert wrong == []


def test_no_modules_import_each_other_in_a_cycle():
    graph = {name: {module_of(other) for other in imported_files(path)} for name, path in MODULES.items()}
    order = list(TopologicalSorter(graph).static_order())  # Its `CycleError` lists the modules.
    assert order.index("mqttflow.runtime.api.context") < order.index("mqttflow.runtime.core")


def test_each_folder_says_what_it_holds_and_may_import():
    packages = [path for path in MODULES.values() if path.name == "__init__.py"]
    docs = {module_of(path): ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) for path in packages}
    assert [name for name, doc in docs.items() if "import" not in (doc or "")] == []


def test_every_folder_is_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
    elsewhere = {ROOT / folder for folder in settings["package-dir"].values()}
    folders = {module_of(path.with_name("__init__.py")) for path in MODULES.values() if path.parent not in elsewhere}
    assert "mqttflow.runtime.store.lmdb" in folders
    assert folders - set(settings["packages"]) == set()
    assert settings["package-dir"].keys() <= set(settings["packages"])


def type_names(path):
    """Classes, and aliases: variables of a module that are named like a class, other than type variables."""
    module = ast.parse(path.read_text(encoding="utf-8"))
    yield from (node.name for node in ast.walk(module) if isinstance(node, ast.ClassDef))
    for node in module.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if name.lstrip("_")[:1].isupper() and not name.isupper() and "TypeVar(" not in ast.unparse(value):
                    yield name


def test_no_two_types_share_a_name():
    places = defaultdict(list)
    for module, path in MODULES.items():
        for name in type_names(path):
            places[name].append(module)
    assert {name: modules for name, modules in places.items() if len(modules) > 1} == {}
