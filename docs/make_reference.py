"""Writes reference.md from the docstrings of the public names. `make reference` runs it.

Signatures are read from the source, so they look as they were written, on every version of Python.
"""

import ast
import enum
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import ModuleType, UnionType
from typing import Any, get_args

import mqttflow
import mqttflow.testing

PAGE = Path(__file__).with_name("reference.md")

INTRODUCTION = """\
# Reference

Every public name of `mqttflow` and `mqttflow.testing`. A `Duration` is seconds, a `timedelta`, or text such as
`"1h30m"`. `make reference` writes this page from the docstrings, so change those and not the page.
"""

# Members of public classes that only the engine's own modules use.
INTERNAL = {
    "Cron": {"due", "ticks"},
    "Engine": {"service"},
    "Retry": {"pause_after"},
    "TestBroker": {"connect", "deliver_due", "fetch_retained", "listen", "raise_errors", "read_retained", "send"}
    | {"send_again", "unlisten", "until_next"},
    "TestEngine": {"runtime", "runtimes"},
    "Transaction": {"write"},
    "Trigger": {"is_watching", "run_id"},
}
INTERNAL_EVERYWHERE = {"CHANNEL", "subtopic"}
MADE_BY_THE_ENGINE = {"Handle", "Lifespan", "Memo", "SyncHandle", "SyncWorkflows", "TestBroker", "Transaction"}


@dataclass
class Member:
    heading: str
    doc: str | None
    is_field: bool = False


def public_names(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}


@cache
def definition(thing: Any) -> Any:
    """The syntax tree of a function or a class."""
    if not inspect.isclass(thing):
        return ast.parse(textwrap.dedent(inspect.getsource(thing.__code__))).body[0]
    # Classes that are stored claim `mqttflow` as their module, so `inspect` cannot find their source.
    [source] = [source for source in _sources() if re.search(rf"\nclass {thing.__name__}\b", source)]
    return next(node for node in ast.parse(source).body if getattr(node, "name", "") == thing.__name__)


@cache
def _sources() -> list[str]:
    folders = (PAGE.parents[1] / name for name in ("mqttflow", "runtime", "topics"))
    return [file.read_text(encoding="utf-8") for folder in folders for file in folder.rglob("*.py")]


def signature(name: str, node: Any) -> str:
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix(", /").removeprefix(", ")
    arguments = re.sub(r"(?<=\S)=", " = ", arguments)  # Every parameter has an annotation.
    returns = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    is_awaited = isinstance(node, ast.AsyncFunctionDef) and "AsyncGenerator" not in returns
    return f"{'async ' * is_awaited}{name}({arguments}){returns}"


def _fields(body: list[ast.stmt]) -> Iterator[tuple[str, Member]]:
    """The annotated names of a class, and the attributes that its `__init__` gives a docstring."""
    for node, following in pairwise([*body, None]):
        has_doc = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
        doc = following.value.value if has_doc else None
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield node.target.id, Member(ast.unparse(node), doc, is_field=True)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and doc:
            name = (node.targets[0] if isinstance(node, ast.Assign) else node.target).attr
            yield name, Member(name, doc, is_field=True)
        elif isinstance(node, ast.FunctionDef) and node.name == "__init__":
            yield from _fields(node.body)


def members(cls: type) -> dict[str, Member]:
    """Its own, and those of its bases, unless the page has an entry for that base."""
    found: dict[str, Member] = {}
    bases = [base for base in cls.__mro__ if base.__module__.startswith("mqttflow")]
    covered = {base for listed in _listed_bases(cls) for base in listed.__mro__}
    for base in reversed([base for base in bases if base not in covered]):
        found |= _fields(definition(base).body)
        for name, value in vars(base).items():
            if isinstance(value, property):
                found[name] = Member(f"{name}: {ast.unparse(definition(value.fget).returns)}", inspect.getdoc(value))
            elif inspect.isfunction(value) and not name.startswith("_"):
                heading = signature(name, definition(inspect.unwrap(value)))
                is_blocking = cls.__name__.startswith("Sync")
                doc = inspect.getdoc(value) or _inherited_doc(cls, name)
                found[name] = Member(heading.removeprefix("async ") if is_blocking else heading, doc)
    hidden = INTERNAL.get(cls.__name__, set()) | INTERNAL_EVERYWHERE
    return {name: member for name, member in found.items() if not name.startswith("_") and name not in hidden}


def _inherited_doc(cls: type, name: str) -> str | None:
    return next(filter(None, (inspect.getdoc(vars(base)[name]) for base in cls.__mro__ if name in vars(base))), None)


def _listed_bases(cls: type) -> list[type]:
    return [base for base in cls.__bases__ if base in public_names(mqttflow).values()]


def summary(thing: Any) -> str | None:
    """The docstring as it was written, and not one that `dataclass` made or a base class has."""
    if isinstance(thing, UnionType):
        return f"One of {', '.join(f'`{each.__name__}`' for each in get_args(thing))}."
    return ast.get_docstring(definition(thing)) if inspect.isclass(thing) else inspect.getdoc(thing)


def _declaration(name: str, thing: Any) -> Iterator[str]:
    if inspect.isfunction(thing):
        yield f"`{signature(name, definition(inspect.unwrap(thing)))}`"
    elif isinstance(thing, enum.EnumType):
        yield ", ".join(f"`{each.name}`" for each in thing)
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        bases = [base.__name__ for base in thing.__bases__ if base is not Exception]
        yield from (f"Its base class is `{base}`." for base in bases if not base.startswith("_"))
    elif inspect.isclass(thing):
        constructors = [node for node in definition(thing).body if getattr(node, "name", "") == "__init__"]
        if constructors and name not in MADE_BY_THE_ENGINE:
            yield f"`{signature(name, constructors[-1])}`"
        yield from (f"It has all that {_link(base.__name__, base)} has." for base in _listed_bases(thing))


def _title(name: str, thing: Any) -> str:
    """The first word also tells `Task` from `task` in an anchor."""
    if not inspect.isclass(thing):
        return name
    return f"{'exception' if issubclass(thing, Exception) else 'class'} {name}"


def _link(name: str, thing: Any) -> str:
    return f"[{name}](#{_title(name, thing).lower().replace(' ', '-')})"


def _entry(name: str, thing: Any) -> Iterator[str]:
    yield f"### {_title(name, thing)}"
    yield summary(thing) or ""
    yield from _declaration(name, thing)
    if inspect.isclass(thing) and (found := members(thing).values()):
        yield "\n".join(
            f"- `{each.heading}`" + (f"<br>{' '.join(each.doc.split())}" if each.doc else "") for each in found
        )


def page() -> str:
    paragraphs = [INTRODUCTION.strip()]
    for module in (mqttflow, mqttflow.testing):
        names = public_names(module)
        paragraphs += [f"## {module.__name__}", " · ".join(_link(*each) for each in names.items())]
        for name, thing in names.items():
            paragraphs += _entry(name, thing)
    return "\n\n".join(paragraphs) + "\n"


def undocumented() -> Iterator[str]:
    for module in (mqttflow, mqttflow.testing):
        for name, thing in public_names(module).items():
            if not summary(thing):
                yield name
            if inspect.isclass(thing):
                yield from (f"{name}.{key}" for key, each in members(thing).items() if not (each.doc or each.is_field))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
