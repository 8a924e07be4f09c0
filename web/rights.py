"""The ACL, asked about the topic that matches a request. What has no topic has a pseudo-topic."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from copy import copy
from typing import Self

from ..runtime.model.names import escape
from ..topics.access import PSEUDO_TOPICS, Access, Principal, Revoking, TopicRights, forbidden
from .problems import HttpCode, HttpError
from .sessions import BrowserSessions

METRICS = f"{PSEUDO_TOPICS}metrics"
REJECTED = f"{PSEUDO_TOPICS}rejected"
LIMITS = f"{PSEUDO_TOPICS}limits"
WATCHES = f"{PSEUDO_TOPICS}watches"
WORKERS = f"{PSEUDO_TOPICS}workers"
CHALLENGE = {"www-authenticate": 'Basic realm="mqttflow", charset="UTF-8"'}
SESSION_CHECK_SECONDS = 1.0  # A session can end on another node, so an open stream looks it up this often.


def journal_topic(id: str) -> str:
    return f"{PSEUDO_TOPICS}journal/{id}"


def record_topic(table: str, id: str | None) -> str:
    return f"{PSEUDO_TOPICS}tables/{table}/{'+' if id is None else escape(id)}"


def edit_topic(table: str, id: str) -> str:
    return f"{PSEUDO_TOPICS}edit/{table}/{escape(id)}"


def forget_topic(topic: str) -> str:
    return f"{PSEUDO_TOPICS}forget/{topic}"


class Rights(TopicRights):
    """What one caller may do. It remembers what a request has required, in case the rules change meanwhile."""

    def __init__(self, access: Access | None = None, principal: Principal | None = None) -> None:
        super().__init__(access, principal)
        self._login = (access, principal) if principal and isinstance(access, Revoking) else None
        self._required_filters: tuple[str, ...] = ()
        self._required_topics: tuple[str, ...] = ()

    def for_request(self) -> Self:
        return copy(self)

    @property
    def revoked(self) -> bool:
        return self._login is not None and self._login[0].is_revoked(self._login[1])

    def require_login(self) -> None:
        if self.revoked:
            raise HttpError(HttpCode.UNAUTHORIZED, "this login has been deleted, or has a new password", CHALLENGE)

    async def changes(self) -> AsyncIterator[None]:
        """Yields now, and whenever the logins or the ACL have changed. It never ends."""
        while True:
            changed = self._login[0].next_change() if self._login else asyncio.Event()
            yield
            await self._wait_for(changed)

    async def _wait_for(self, changed: asyncio.Event) -> None:
        await changed.wait()

    async def watch(self) -> None:
        """Raises the refusal once the login is gone, or a right to read that was required."""
        async for _ in self.changes():
            self.require_login()
            for topic_filter in self._required_filters:
                if not await self.may_subscribe(topic_filter):
                    raise forbidden(self.user, "subscribe to", topic_filter)
            for topic in self._required_topics:
                if not await self.may_read(topic):
                    raise forbidden(self.user, "subscribe to", topic)

    async def require_subscribe(self, topic_filter: str) -> None:
        if not await self.may_subscribe(topic_filter):
            raise forbidden(self.user, "subscribe to", topic_filter)
        self._required_filters += (topic_filter,)

    async def require_read(self, topic: str) -> None:
        if not await self.may_read(topic):
            raise forbidden(self.user, "subscribe to", topic)
        self._required_topics += (topic,)

    async def require_publish(self, topic: str) -> None:
        if not await self.may_publish(topic):
            raise forbidden(self.user, "publish on", topic)


class SessionRights(Rights):
    """Of a browser that has logged in. What it holds open ends with its session."""

    def __init__(self, login: Rights, sessions: BrowserSessions, secret: str) -> None:
        super().__init__()
        self.user, self._acl, self._login = login.user, login._acl, login._login
        self._sessions = sessions
        self.secret = secret

    async def _wait_for(self, changed: asyncio.Event) -> None:
        while not changed.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), SESSION_CHECK_SECONDS)
            if await self._sessions.login_of(self.secret) is None:
                raise HttpError(HttpCode.UNAUTHORIZED, "this session has ended", CHALLENGE)


class NoRights(Rights):
    """For a caller without a login, on a route that needs none."""

    async def may_read(self, topic: str) -> bool:
        return False
