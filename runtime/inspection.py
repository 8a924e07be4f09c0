"""The facade's entry for the loader and the lint: how the engine reads an application's code."""

from .execution.definition import Definitions
from .origins import Origin, describe, dotted, file_of, locate, origin
from .sandbox.application import CONTAINERS, Application
from .sandbox.modules import application_modules
from .sandbox.proxies import real_of
from .sandbox.reach import Reaches, entry_points
from .sandbox.recorded import patch_for
from .sandbox.source import FunctionNode, changed_by, changes_in, definitions_of, path_of, step_function

__all__ = [
    "CONTAINERS",
    "Application",
    "Definitions",
    "FunctionNode",
    "Origin",
    "Reaches",
    "application_modules",
    "changed_by",
    "changes_in",
    "definitions_of",
    "describe",
    "dotted",
    "entry_points",
    "file_of",
    "locate",
    "origin",
    "patch_for",
    "path_of",
    "real_of",
    "step_function",
]
