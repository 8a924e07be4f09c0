"""What the app and the OpenAPI document know of one route. `routes` lists them."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from starlette.routing import compile_path

from ..topics.commands import CommandSpec
from .call import HttpCall


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[[HttpCall], Awaitable[object]]  # It returns a `Response`, a value to send as JSON, or None.
    summary: str = ""  # A route without one is not in the OpenAPI document.
    query: tuple[str, ...] = ()
    # By status: a type, a media type, or None. Without this, the handler's return type says what it answers.
    answers: Mapping[int, Any] | None = None
    command: CommandSpec | None = None
    in_bulk: CommandSpec | None = None  # The command that it sends to many runs.
    needs_login: bool = True
    body: Any = None  # The type of the body, for a route that is no command.

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(compile_path(self.path)[0].pattern.removesuffix("$"), re.DOTALL)
