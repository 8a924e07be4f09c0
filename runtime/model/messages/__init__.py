"""The messages that the commit loop carries between the parts of the engine. It may import what `model` may.

They can be stored, so their class names and fields are part of the data format. Work that only makes sense in this
process, such as "the alarm rang", is a `Job`. Others import them from here.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from ..records import CANCELLED as CANCELLED
from .addressed import *  # noqa: F403
from .attempts import *  # noqa: F403
from .bulk import *  # noqa: F403
from .commands import *  # noqa: F403
from .devices import *  # noqa: F403
from .limits import *  # noqa: F403
from .runs import *  # noqa: F403


class Job(NamedTuple):
    """Work that the commit loop calls inside a batch. It is called again if that batch cannot be committed."""

    work: Callable[[], Awaitable[Any]]
    run: str | None = None  # The one run that it works on, which is blocked if the job cannot be done.
    finishes_step_of: str | None = None  # It only records an outcome for this run, so it is grouped as a `Finish` is.
