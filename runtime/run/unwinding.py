"""Takes a run's code out of memory without effect. Left to the garbage collector, `finally` blocks would run later."""

from __future__ import annotations

from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from .loop import Halt, RunLoop

MOST_SUSPENSIONS = 1000


def unwind(loop: RunLoop) -> None:
    loop.halted = True
    for task in loop.live_tasks():
        task._log_destroy_pending = False  # type: ignore[attr-defined]
        _exhaust(loop, task.get_coro(), Halt())  # type: ignore[arg-type]
    while loop.generators and (generators := loop.generators.take_unfinished()):
        for generator in generators:
            _exhaust(loop, generator.aclose(), None)


def _exhaust(loop: RunLoop, coroutine: Coroutine[Any, Any, Any], halt: Halt | None) -> None:
    """`close()` would give up at the first clean-up that awaits."""
    loop.halts = 0
    with suppress(BaseException):
        for _ in range(MOST_SUSPENSIONS):
            awaited = coroutine.throw(halt) if halt else coroutine.send(None)
            halt = None if awaited is None else Halt()
