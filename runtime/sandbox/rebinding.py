"""Replaces the values that a module's classes and functions hold: class attributes, defaults and default factories."""

from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, get_args

from pydantic import BaseModel

Replace = Callable[[Any], Any]


def _definitions(namespace: Any, module: str, prefix: str = "") -> Iterator[Any]:
    """The classes and functions that were defined in a module or a class, nested ones too."""
    for name, value in list(vars(namespace).items()):
        if type(value) in (staticmethod, classmethod):
            value = value.__func__
        if type(value) is FunctionType and value.__module__ == module:
            yield value
        elif issubclass(type(value), type) and value.__module__ == module and value.__qualname__ == prefix + name:
            yield value
            yield from _definitions(value, module, f"{prefix}{name}.")


def _replace_in_function(function: FunctionType, replace: Replace) -> None:
    """Covers `def f(clock=time.time)`, and the default factories in a dataclass's `__init__`."""
    if function.__defaults__:
        function.__defaults__ = tuple(map(replace, function.__defaults__))
    if function.__kwdefaults__:
        function.__kwdefaults__ = {name: replace(value) for name, value in function.__kwdefaults__.items()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name.startswith(("_dflt_", "__dataclass_dflt_")):
            cell.cell_contents = replace(cell.cell_contents)


def _replace_in_models(models: list[type[BaseModel]], replace: Replace) -> None:
    """A validator holds its default factories and those of nested models, so rebuild from the inside out."""
    changed: dict[type, bool] = {}

    def visit(annotation: Any) -> bool:
        if annotation not in models:
            return sum(map(visit, get_args(annotation))) > 0
        if annotation not in changed:
            changed[annotation] = False
            for field in annotation.model_fields.values():
                factory = replace(field.default_factory)
                changed[annotation] |= visit(field.annotation) or factory is not field.default_factory
                field.default_factory = factory
            if changed[annotation]:
                annotation.model_rebuild(force=True, raise_errors=False)
        return changed[annotation]

    for model in models:
        visit(model)


def replace_in_definitions(modules: list[ModuleType], replace: Replace) -> None:
    models = []
    for module in modules:
        for definition in _definitions(module, module.__name__):
            if isinstance(definition, FunctionType):
                _replace_in_function(definition, replace)
            elif issubclass(definition, BaseModel):
                models.append(definition)
            else:
                for name, value in list(vars(definition).items()):
                    if (replacement := replace(value)) is not value:
                        setattr(definition, name, replacement)
    _replace_in_models(models, replace)
