"""The pauses between attempts to reach a broker."""

import asyncio
import random

FIRST_PAUSE_SECONDS = 0.1


class Backoff:
    """Each pause is up to twice the last. Chance shortens it, so that clients cut off together spread out."""

    def __init__(self, longest_seconds: float) -> None:
        self._longest_seconds = longest_seconds
        self._seconds = FIRST_PAUSE_SECONDS

    def reset(self) -> None:
        """After a connection that lasted. One that is lost at once, as when two clients share an id, is a failure."""
        self._seconds = FIRST_PAUSE_SECONDS

    async def pause(self) -> None:
        await asyncio.sleep(self._seconds * random.uniform(0.5, 1))
        self._seconds = min(2 * self._seconds, self._longest_seconds)
