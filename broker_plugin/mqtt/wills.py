"""Wills that wait for their Will Delay Interval. They have passed the ACL, and outlive a restart."""

import asyncio
from collections.abc import Callable

from ...packets.publish import PublishPacket
from .session_store import SessionKey, SessionStore, Space


class DelayedWills:
    def __init__(self, store: SessionStore, publish: Callable[[SessionKey, PublishPacket], None]) -> None:
        self._store = store
        self._publish = publish
        self._waiting: dict[SessionKey, tuple[PublishPacket, asyncio.TimerHandle]] = {}

    async def restore(self) -> None:
        """Each delay begins again, since no client could come back while the broker was down."""
        for (user, client_id), (seconds, will) in await self._store.read(Space.WILLS, tuple[int, PublishPacket]):
            self._wait((user, client_id), will, seconds)

    def close(self) -> None:
        for _, timer in self._waiting.values():
            timer.cancel()

    def delay(self, key: SessionKey, will: PublishPacket, seconds: int) -> None:
        self._store.put(Space.WILLS, key, (seconds, will))
        self._wait(key, will, seconds)

    def reconnected(self, key: SessionKey, *, resumed: bool) -> None:
        """A client that resumes its session withdraws the will, and one that ends the session sends it [3.1.2-8]."""
        if key in self._waiting:
            self._end(key, publish=not resumed)

    def withdraw(self, is_denied: Callable[[SessionKey, str], bool]) -> None:
        for key, (will, _) in list(self._waiting.items()):
            if is_denied(key, will.topic):
                self._end(key, publish=False)

    def _wait(self, key: SessionKey, will: PublishPacket, seconds: int) -> None:
        self._waiting[key] = will, asyncio.get_running_loop().call_later(seconds, self._end, key, True)

    def _end(self, key: SessionKey, publish: bool) -> None:
        will, timer = self._waiting.pop(key)
        timer.cancel()
        self._store.delete(Space.WILLS, key)
        if publish:
            self._publish(key, will)
