"""`Access`, answered by the password and ACL files and by the broker's authentication and topic plugins."""

import asyncio
import copy
from collections.abc import Callable
from functools import partial
from typing import Self, cast

from amqtt.broker import BrokerContext
from amqtt.contexts import Action
from amqtt.plugins.authentication import AnonymousAuthPlugin
from amqtt.plugins.manager import PluginManager
from amqtt.plugins.topic_checking import TopicAccessControlListPlugin

from ...packets.codes import PacketError, Reason
from ...runtime.errors import SetupError
from ...topics.access import PSEUDO_TOPICS, Credentials, Principal, further_right, without_format, without_key
from ..auth.acl import READ, WRITE
from ..auth.files import AccessFiles, FileSettings
from .hooks import log_failure
from .identity import Identity
from .passwords import authenticators, with_password_file

# A client cannot connect again until its last packet has been decided on, so no topic plugin may take for ever.
ACL_SECONDS = 30


def needs_login(plugins: PluginManager[BrokerContext], *, has_passwords: bool) -> bool:
    """The anonymous plugin checks no password: at best it asks for some user name."""
    lenient = [plugin for plugin in plugins._auth_plugins if isinstance(plugin, AnonymousAuthPlugin)]
    checked = has_passwords or len(plugins._auth_plugins) > len(lenient)
    return checked and not any(plugin.config.allow_anonymous for plugin in lenient)


class PluginAccess:
    """Plugins are awaited in turn, without amqtt's task for each. One that raises has said no."""

    def __init__(self, plugins: PluginManager[BrokerContext], prefix: str, settings: FileSettings) -> None:
        self._prefix = prefix
        self.files = AccessFiles(with_password_file(settings, plugins._auth_plugins))
        self._authenticators = list(authenticators(self.files, plugins._auth_plugins))
        self._topic_plugins = plugins._topic_plugins
        self.restricts_topics = bool(self._topic_plugins or self.files.acl)
        self._serves_mqtt = False
        self.needs_login = needs_login(plugins, has_passwords=self.files.passwords is not None)
        for topic_plugin in self._topic_plugins:
            if isinstance(topic_plugin, TopicAccessControlListPlugin):
                vars(topic_plugin)["topic_ac"] = partial(_rule_covers, topic_plugin.topic_ac)
        if not self._authenticators:
            raise SetupError(
                "the broker has no authentication plugin, so it would refuse every client; "
                "give WorkflowPlugin `passwords`, or add FileAuthPlugin or AnonymousAuthPlugin "
                "from amqtt.plugins.authentication"
            )

    def for_mqtt(self) -> Self:
        """A message that is denied is gone for good. So where the ACL cannot answer, this raises `PacketError`."""
        access = copy.copy(self)
        access._serves_mqtt = True
        return access

    async def login(self, credentials: Credentials) -> Principal | None:
        """As in amqtt, one plugin must accept and none refuse; None abstains."""
        identity, accepted = Identity(credentials), False
        for name, authenticate in self._authenticators:
            try:
                verdict = await authenticate(session=identity)
            except Exception as error:
                log_failure(f"{name}.authenticate", error)
                return None
            if verdict is not None and not verdict:
                return None
            accepted = accepted or bool(verdict)
        return identity if accepted else None

    def next_change(self) -> asyncio.Event:
        return self.files.next_change

    def is_revoked(self, principal: Principal) -> bool:
        account = cast(Identity, principal).account
        return account is not None and account is not self.files.account(principal.username)

    def has_account(self, user: str) -> bool:
        return self.files.account(user) is not None

    def rules_out(self, user: str | None, client_id: str | None, topic: str, *, publishing: bool) -> bool:
        if (acl := self.files.acl) is None:
            return False
        if publishing:
            further = further_right(self._prefix, topic)
            if further and self.rules_out(user, client_id, further, publishing=True):
                return True
            topic = without_format(self._prefix, topic)
        right = WRITE if publishing else READ
        return not acl.rules.allows(user or None, client_id, topic, right, without_key(self._prefix, topic))

    def reads_all(self, user: str | None, topic_filter: str) -> bool:
        acl = self.files.acl
        return not self._topic_plugins and acl is not None and acl.rules.reads_all(user or None, topic_filter)

    def named_filters(self, user: str | None) -> list[str]:
        named = self.files.acl.rules.named_filters(user or None) if self.files.acl else []
        for plugin in self._topic_plugins:
            if isinstance(plugin, TopicAccessControlListPlugin):
                named += (plugin._get_config_option("publish-acl") or {}).get(user or "anonymous", [])
        return named

    async def may_publish(self, principal: Principal, topic: str) -> bool:
        """The will of a revoked login is refused here."""
        further = further_right(self._prefix, topic)
        if self.is_revoked(principal) or (further and not await self._permits(principal, further, Action.PUBLISH)):
            return False
        return await self._permits(principal, without_format(self._prefix, topic), Action.PUBLISH)

    async def may_subscribe(self, principal: Principal, topic_filter: str) -> bool:
        return await self._permits(principal, topic_filter, Action.SUBSCRIBE)

    async def may_receive(self, principal: Principal, topic: str) -> bool:
        return await self._permits(principal, topic, Action.RECEIVE)

    async def _permits(self, principal: Principal, topic: str, action: Action) -> bool:
        identity = cast(Identity, principal)
        # Mosquitto grants every SUBSCRIBE, and checks each message. Over HTTP a granted filter opens a listing.
        if (action is not Action.SUBSCRIBE or not self._serves_mqtt) and self.rules_out(
            identity.username, identity.client_id, topic, publishing=action is Action.PUBLISH
        ):
            return False
        if not self._topic_plugins or await self._plugins_permit(identity, topic, action):
            return True
        keyless = without_key(self._prefix, topic)
        return keyless is not None and await self._plugins_permit(identity, keyless, action)

    async def _plugins_permit(self, identity: Identity, topic: str, action: Action) -> bool:
        for plugin in self._topic_plugins:
            try:
                if isinstance(plugin, TopicAccessControlListPlugin):
                    allowed = await plugin.topic_filtering(session=identity, topic=topic, action=action)
                    # amqtt's ACL plugin lets anything be received, and grants `a/#` to a user who may only have `a/+`.
                    if allowed and action is Action.RECEIVE:
                        allowed = await plugin.topic_filtering(session=identity, topic=topic, action=Action.SUBSCRIBE)
                else:
                    async with asyncio.timeout(ACL_SECONDS):
                        allowed = await plugin.topic_filtering(session=identity, topic=topic, action=action)
            except Exception as error:
                log_failure(f"{type(plugin).__name__}.topic_filtering", error)
                if self._serves_mqtt and action is not Action.SUBSCRIBE:
                    raise PacketError(
                        f"the ACL gave no answer about {topic[:200]!r}", Reason.UNSPECIFIED_ERROR
                    ) from None
                return False
            if not allowed:
                return False
        return True


def _rule_covers(matches: Callable[[str, str], bool], topic: str, rule: str) -> bool:
    """Whether an ACL rule covers a topic. As in MQTT, `#` and `+/+/+` match no `$` topic, and so open no table."""
    return matches(topic, rule) and (rule.startswith(PSEUDO_TOPICS) or not topic.startswith(PSEUDO_TOPICS))
