"""Other folders reach the engine only through its facade, and the transports get it from `topics`."""

import ast
import subprocess
import sys

import pytest

import mqttflow
from mqttflow import runtime
from mqttflow.runtime import Runtime
from mqttflow.runtime.testing import SteeredRuntime
from tests.test_layout import ROOT, imports, sources

TRANSPORTS = ["broker_plugin", "bridge", "web"]
OUTSIDE = [*TRANSPORTS, "topics", "mqttflow"]

VOCABULARY = {"api", "model", "values", "errors", "settings", "durations"}
ENTRIES = {"testing": ("mqttflow/testing/",), "inspection": ("mqttflow/lint/", "mqttflow/loading.py")}
EXPORTED = {name for names in runtime._HOMES.values() for name in names}

ONLY_THROUGH_THE_SERVICE = {"open", "close", "submit", "ask", "look_up", "receive"}


def place(path):
    return path.relative_to(ROOT).as_posix()


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, kind)]


def last_name(node):
    return getattr(node, "attr", getattr(node, "id", ""))


def asked_of_a_runtime(path):
    """This relies on a habit: a variable or attribute that holds a `Runtime` is named `runtime` or `_runtime`."""
    return {node.attr for node in nodes(path, ast.Attribute) if last_name(node.value).lstrip("_") == "runtime"}


@pytest.mark.parametrize("folder", OUTSIDE)
def test_only_the_facade_and_the_vocabulary_are_imported(folder):
    def is_allowed(path, name):
        return name in VOCABULARY or name in EXPORTED or place(path).startswith(ENTRIES.get(name, ()))

    inside = [
        (path, name) for path in sources(folder) for name in imports(path) if name.startswith("mqttflow.runtime.")
    ]
    assert inside
    assert [(place(path), name) for path, name in inside if not is_allowed(path, name.split(".")[2])] == []


@pytest.mark.parametrize("folder", OUTSIDE)
def test_nothing_reaches_through_a_runtime_to_its_parts(folder):
    handed_on = {node.attr for node in nodes(ROOT / "runtime/facade.py", ast.Attribute) if type(node.ctx) is ast.Store}
    offered = {*vars(Runtime), *handed_on} - {"core"}

    def allowed(path):
        steered = vars(SteeredRuntime) if place(path).startswith(ENTRIES["testing"]) else ()
        return {*offered, *steered} - (ONLY_THROUGH_THE_SERVICE if folder in TRANSPORTS else set())

    asked = [(path, name) for path in sources(folder) for name in asked_of_a_runtime(path)]
    assert asked
    assert [(place(path), name) for path, name in asked if name not in allowed(path)] == []


def test_the_engine_is_assembled_in_one_place():
    paths = [path for folder in OUTSIDE for path in sources(folder)]
    makers = [place(path) for path in paths for call in nodes(path, ast.Call) if last_name(call.func) == "Service"]
    assert makers == ["topics/assembly.py"]


@pytest.mark.parametrize("package", [mqttflow, runtime])
def test_a_type_checker_sees_the_names_that_are_imported_on_first_use(package):
    path = ROOT / package.__name__.rpartition(".")[2] / "__init__.py"
    lazy = {f"{package.__name__}{home}.{name}" for home, names in package._HOMES.items() for name in names}
    assert lazy <= set(imports(path))
    names = getattr(package, "__all__", EXPORTED)
    assert [name for name in names if not hasattr(package, name)] == []


def test_the_commands_that_talk_to_a_server_load_only_the_vocabulary():
    script = "import sys, mqttflow.cli.sending, mqttflow.cli.listing, mqttflow.cli.show; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    parts = {name.split(".")[2] for name in loaded if name.startswith("mqttflow.runtime.")}
    assert parts and parts <= VOCABULARY
