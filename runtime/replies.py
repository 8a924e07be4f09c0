"""How the sender of a message hears of its outcome, after the commit."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .errors import Rejected, StoreError

logger = logging.getLogger("mqttflow")

T = TypeVar("T")
Done = Callable[[Any], object]

_FAILED = "a callback failed after its commit"


class Reply:
    """A `done` that somebody awaits."""

    def __init__(self) -> None:
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def __call__(self, result: Any) -> None:
        if isinstance(result, Rejected | StoreError):
            self.fail(result)
        elif not self.future.done():
            self.future.set_result(result)

    def fail(self, error: Exception) -> None:
        if not self.future.done():
            self.future.set_exception(error)


def harmlessly(callback: Callable[..., object], *args: Any) -> None:
    try:
        callback(*args)
    except Exception:
        logger.exception(_FAILED)


def tell_all(listeners: Iterable[Callable[[T], object]], news: T) -> None:
    """`harmlessly`, for many listeners at the cost of one call."""
    for listener in listeners:
        try:
            listener(news)
        except Exception:
            logger.exception(_FAILED)
