"""The ACL, asked about the topic that matches a request. What has no topic has a pseudo-topic."""

from ..runtime.errors import Code, Rejected
from ..runtime.names import escape
from ..topics.access import PSEUDO_TOPICS, Access, Principal

METRICS = f"{PSEUDO_TOPICS}metrics"
REJECTED = f"{PSEUDO_TOPICS}rejected"


def journal_topic(id: str) -> str:
    return f"{PSEUDO_TOPICS}journal/{id}"


def record_topic(table: str, id: str | None) -> str:
    return f"{PSEUDO_TOPICS}tables/{table}/{'+' if id is None else escape(id)}"


def edit_topic(table: str, id: str) -> str:
    return f"{PSEUDO_TOPICS}edit/{table}/{escape(id)}"


class Rights:
    """What one caller may do."""

    def __init__(self, access: Access | None = None, principal: Principal | None = None) -> None:
        self.user = principal.username if principal else None
        self._acl = (access, principal) if access and principal and access.restricts_topics else None

    async def may_subscribe(self, topic_filter: str) -> bool:
        return self._acl is None or await self._acl[0].may_subscribe(self._acl[1], topic_filter)

    async def may_receive(self, topic: str) -> bool:
        return self._acl is None or await self._acl[0].may_receive(self._acl[1], topic)

    async def may_read(self, topic: str) -> bool:
        """An MQTT client passes both checks before it sees a message, and a plugin may make only one."""
        return self._acl is None or (await self.may_subscribe(topic) and await self.may_receive(topic))

    async def require_subscribe(self, topic_filter: str) -> None:
        if not await self.may_subscribe(topic_filter):
            raise self._forbidden("subscribe to", topic_filter)

    async def require_read(self, topic: str) -> None:
        if not await self.may_read(topic):
            raise self._forbidden("subscribe to", topic)

    async def require_publish(self, topic: str) -> None:
        if self._acl is not None and not await self._acl[0].may_publish(self._acl[1], topic):
            raise self._forbidden("publish on", topic)

    def _forbidden(self, action: str, topic: str) -> Rejected:
        return Rejected(Code.FORBIDDEN, f"the ACL does not let {self.user or 'anonymous'} {action} {topic}")


class NoRights(Rights):
    """For a caller without a login, on the one route that needs none."""

    async def may_read(self, topic: str) -> bool:
        return False
