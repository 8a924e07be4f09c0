"""Who may come in, and what they may do. Every transport asks the same questions."""

import asyncio
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from ipaddress import IPv6Address, ip_address
from ssl import SSLObject
from typing import Protocol, runtime_checkable
from urllib.parse import urlsplit

from ..runtime.errors import Code, Rejected
from .commands import CBOR_SUFFIX, COMMANDS

PSEUDO_TOPICS = "$mqttflow/"  # Under it, an ACL guards what has no topic, such as tables.
_OPERATING = frozenset(spec.name for spec in COMMANDS if spec.operates)
_CBOR_SPELLINGS = {spec.name + CBOR_SUFFIX: spec.name for spec in COMMANDS if spec.takes_value}
_KEYED = "|".join(spec.name + "/[^/]+" * len(spec.levels) for spec in COMMANDS if spec.key == "key")
_match_keyed = re.compile(f"(/[^/]+/(?:reply/)?(?:{_KEYED}))/[^/]+").fullmatch


@dataclass(frozen=True, slots=True, kw_only=True)
class Credentials:
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    client_id: str | None = None
    address: str | None = None
    port: int | None = None
    tls: SSLObject | None = None


class Principal(Protocol):
    """Someone who has logged in. Only the `Access` that made it looks further inside."""

    @property
    def username(self) -> str | None: ...


class Access(Protocol):
    @property
    def restricts_topics(self) -> bool:
        """If false, the three questions about topics need not be asked: the answer is always yes."""

    async def login(self, credentials: Credentials) -> Principal | None: ...

    async def may_publish(self, principal: Principal, topic: str) -> bool: ...

    async def may_subscribe(self, principal: Principal, topic_filter: str) -> bool: ...

    async def may_receive(self, principal: Principal, topic: str) -> bool:
        """Ask this for every message: a granted filter can match topics that are denied."""


@runtime_checkable
class Revoking(Protocol):
    """An `Access` whose logins and rules can change while clients are connected."""

    def next_change(self) -> asyncio.Event:
        """Set at the next change. Take it before you check a right, so that no change goes unseen."""

    def is_revoked(self, principal: Principal) -> bool:
        """Whether the user has been deleted, or given another password, since this login."""

    def has_account(self, user: str) -> bool:
        """Whether the user is among the logins that can change."""

    def rules_out(self, user: str | None, client_id: str | None, topic: str, *, publishing: bool) -> bool:
        """Whether the rules that can change deny this. It needs no login, so it serves for clients that are away."""


@runtime_checkable
class NamingTopics(Protocol):
    """An `Access` that can tell which topic filters its rules name."""

    def named_filters(self, user: str | None) -> list[str]:
        """Those of the rules that concern this user. Ask `may_publish` whether one is granted."""

    def reads_all(self, user: str | None, topic_filter: str) -> bool:
        """True only if the rules are sure to let this user read every topic of a filter, which has no `#`."""


def operate_topic(id: str) -> str:
    return f"{PSEUDO_TOPICS}operate/{id}"


def forbidden(user: str | None, action: str, topic: str) -> Rejected:
    return Rejected(Code.FORBIDDEN, f"the ACL does not let {user or 'anonymous'} {action} {topic}")


class TopicRights:
    """What one caller may do. Without an `access` that restricts topics, it may do everything."""

    def __init__(self, access: Access | None = None, principal: Principal | None = None) -> None:
        self.user = principal.username if principal else None
        self._acl = (access, principal) if access and principal and access.restricts_topics else None

    @property
    def is_restricted(self) -> bool:
        return self._acl is not None

    def named_filters(self) -> list[str]:
        return self._acl[0].named_filters(self.user) if self._acl and isinstance(self._acl[0], NamingTopics) else []

    def reads_all(self, topic_filter: str) -> bool:
        """If false, `may_read` must be asked about each topic."""
        if self._acl is None:
            return True
        return isinstance(self._acl[0], NamingTopics) and self._acl[0].reads_all(self.user, topic_filter)

    async def may_subscribe(self, topic_filter: str) -> bool:
        return self._acl is None or await self._acl[0].may_subscribe(self._acl[1], topic_filter)

    async def may_receive(self, topic: str) -> bool:
        return self._acl is None or await self._acl[0].may_receive(self._acl[1], topic)

    async def may_publish(self, topic: str) -> bool:
        return self._acl is None or await self._acl[0].may_publish(self._acl[1], topic)

    async def may_read(self, topic: str) -> bool:
        """An MQTT client passes both checks before it sees a message, and a plugin may make only one."""
        return self._acl is None or (await self.may_subscribe(topic) and await self.may_receive(topic))


def without_format(prefix: str, topic: str) -> str:
    """The topic that an ACL is asked about. A command needs the same right in CBOR as in JSON."""
    if CBOR_SUFFIX in topic and topic.startswith(f"{prefix}/"):
        match topic[len(prefix) + 1 :].split("/"):
            case [target, spelling, *rest] if spelling in _CBOR_SPELLINGS:
                return "/".join([prefix, target, _CBOR_SPELLINGS[spelling], *rest])
    return topic


def without_key(prefix: str, topic: str) -> str | None:
    """For a command or a reply with an idempotency key, its topic without that. A rule for either applies to it.

    Clients add a key unasked, and it gives no further power. A start's id is no such key, since it chooses the run.
    """
    found = _match_keyed(topic, len(prefix)) if topic.startswith(prefix) else None
    return prefix + found[1] if found else None


def further_right(prefix: str, topic: str) -> str | None:
    """What the ACL must also grant to one who publishes on this topic, so that no rule for the prefix is enough."""
    if topic.startswith(f"{prefix}/"):
        match topic[len(prefix) + 1 :].split("/", 2):
            case [id, name, *_] if name in _OPERATING:
                return operate_topic(id)
    return None


def is_loopback(host: str | None) -> bool:
    """Whether a name or address can only mean this machine. No name is looked up, since DNS can lie."""
    if not host:
        return False
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return (mapped or address).is_loopback


def origin_allowed(origin: str | None, host: str | None, local_address: str, allowed: Collection[str]) -> bool:
    """Whether to serve a request with these Origin and Host headers, which came in on `local_address`.

    Browsers let any page open a WebSocket to any address, and name that page in Origin. Other clients
    send none, or the address that they dialled.
    """
    if origin is None or "*" in allowed or origin.lower() in (entry.lower().rstrip("/") for entry in allowed):
        return True
    try:
        page, target = urlsplit(origin), urlsplit(f"//{host or ''}")
        usual_port = 443 if page.scheme in ("https", "wss") else 80
        same = (page.hostname, page.port or usual_port) == (target.hostname, target.port or usual_port)
    except ValueError:
        return False
    # A page can point its own name at 127.0.0.1, so there a matching name proves nothing.
    return same and bool(page.hostname) and (is_loopback(page.hostname) or not is_loopback(local_address))
