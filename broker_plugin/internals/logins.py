"""`Access`, answered by the broker's authentication and topic plugins."""

import asyncio
import hmac
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import cast

from amqtt.broker import BrokerContext
from amqtt.contexts import Action
from amqtt.plugins.authentication import AnonymousAuthPlugin, FileAuthPlugin
from amqtt.plugins.base import BaseAuthPlugin, BaseTopicPlugin
from amqtt.plugins.manager import PluginManager
from amqtt.plugins.topic_checking import TopicAccessControlListPlugin

from ...runtime.errors import SetupError
from ...topics.access import PSEUDO_TOPICS, Credentials, Principal, without_format
from .hooks import log_failure
from .identity import Identity

HASHING_THREADS = 2  # An Argon2 hash takes tens of megabytes while it runs.


def needs_login(plugins: PluginManager[BrokerContext]) -> bool:
    """The anonymous plugin checks no password: at best it asks for some user name."""
    lenient = [plugin for plugin in plugins._auth_plugins if isinstance(plugin, AnonymousAuthPlugin)]
    return len(plugins._auth_plugins) > len(lenient) and not any(plugin.config.allow_anonymous for plugin in lenient)


class PluginAccess:
    """Plugins are awaited in turn, without amqtt's task for each. One that raises has said no."""

    def __init__(self, plugins: PluginManager[BrokerContext], prefix: str) -> None:
        self._prefix = prefix
        self._auth_plugins = plugins._auth_plugins
        self._topic_plugins = plugins._topic_plugins
        self.restricts_topics = bool(self._topic_plugins)
        self.needs_login = needs_login(plugins)
        self._hashing = ThreadPoolExecutor(HASHING_THREADS, "mqttflow-passwords")
        self._secret = secrets.token_bytes(32)
        self._verified: dict[tuple[BaseAuthPlugin, str | None], bytes] = {}
        for plugin in self._auth_plugins:
            if isinstance(plugin, FileAuthPlugin):  # It takes a byte order mark for part of the first line.
                users = {name.removeprefix("\ufeff"): hashed for name, hashed in plugin._users.items()}
                plugin._users = {name: hashed for name, hashed in users.items() if not name.startswith("#")}
        for topic_plugin in self._topic_plugins:
            if isinstance(topic_plugin, TopicAccessControlListPlugin):
                vars(topic_plugin)["topic_ac"] = partial(_rule_covers, topic_plugin.topic_ac)
        if not self._auth_plugins:
            raise SetupError(
                "the broker has no authentication plugin, so it would refuse every client; "
                "add FileAuthPlugin or AnonymousAuthPlugin from amqtt.plugins.authentication"
            )

    async def login(self, credentials: Credentials) -> Principal | None:
        """As in amqtt, one plugin must accept and none refuse; None abstains."""
        identity, accepted = Identity(credentials), False
        for plugin in self._auth_plugins:
            try:
                if type(plugin).authenticate is FileAuthPlugin.authenticate:
                    verdict = await self._check_password(plugin, identity)
                else:
                    verdict = await plugin.authenticate(session=identity)
            except Exception as error:
                log_failure(f"{type(plugin).__name__}.authenticate", error)
                return None
            if verdict is not None and not verdict:
                return None
            accepted = accepted or bool(verdict)
        return identity if accepted else None

    async def may_publish(self, principal: Principal, topic: str) -> bool:
        return await self._permits(principal, without_format(self._prefix, topic), Action.PUBLISH)

    async def may_subscribe(self, principal: Principal, topic_filter: str) -> bool:
        return await self._permits(principal, topic_filter, Action.SUBSCRIBE)

    async def may_receive(self, principal: Principal, topic: str) -> bool:
        return await self._permits(principal, topic, Action.RECEIVE)

    async def _permits(self, principal: Principal, topic: str, action: Action) -> bool:
        identity = cast(Identity, principal)
        for plugin in self._topic_plugins:
            if not await _ask(plugin, identity, topic, action):
                return False
            # That plugin lets anything be received, and grants `a/#` to a user who may only have `a/+`.
            too_lax = action is Action.RECEIVE and isinstance(plugin, TopicAccessControlListPlugin)
            if too_lax and not await _ask(plugin, identity, topic, Action.SUBSCRIBE):
                return False
        return True

    async def _check_password(self, plugin: BaseAuthPlugin, identity: Identity) -> bool | None:
        """The plugin would hash on the loop. It reads its file once, so a good password stays good."""
        key = (plugin, identity.username)
        digest = hmac.digest(self._secret, (identity.password or "").encode(errors="surrogateescape"), "sha256")

        def check() -> bool | None:
            return known() or asyncio.run(plugin.authenticate(session=identity))

        def known() -> bool:
            return hmac.compare_digest(self._verified.get(key, b""), digest)

        if known():
            return True
        verdict = await asyncio.get_running_loop().run_in_executor(self._hashing, check)
        if verdict:
            self._verified[key] = digest
        return verdict


def _rule_covers(matches: Callable[[str, str], bool], topic: str, rule: str) -> bool:
    """Whoever wrote `#` or `+/+/+` meant MQTT traffic, not the application's tables. In MQTT they match no `$`."""
    return matches(topic, rule) and (rule.startswith(PSEUDO_TOPICS) or not topic.startswith(PSEUDO_TOPICS))


async def _ask(plugin: BaseTopicPlugin, identity: Identity, topic: str, action: Action) -> bool:
    try:
        return bool(await plugin.topic_filtering(session=identity, topic=topic, action=action))
    except Exception as error:
        log_failure(f"{type(plugin).__name__}.topic_filtering", error)
        return False
