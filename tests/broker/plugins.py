"""Other people's amqtt plugins, as the tests need them."""

import asyncio

from amqtt.plugins.base import BaseAuthPlugin, BasePlugin, BaseTopicPlugin


class SlowAcl(BaseTopicPlugin):
    """Yields before it answers, as one that asks a database does."""

    async def topic_filtering(self, *, session=None, topic=None, action=None):
        await asyncio.sleep(0)
        if topic == "acl/broken":
            raise RuntimeError("the ACL's database is down")
        return not (topic.startswith("secret/") and session.username != "admin")


class Logins(BaseAuthPlugin):
    async def authenticate(self, *, session):
        return session.username is None or session.password == f"{session.username}-password"


class CertificateLogin(BaseAuthPlugin):
    async def authenticate(self, *, session):
        return bool(session.ssl_object and session.ssl_object.getpeercert())


class Recorder(BasePlugin):
    seen = None  # A test sets this to a queue.

    def __getattr__(self, name):
        if not name.startswith("on_"):
            raise AttributeError(name)

        async def hook(**arguments):
            Recorder.seen.put_nowait((name, arguments))

        return hook


class BrokenHook(BasePlugin):
    async def on_broker_client_subscribed(self, client_id, topic, qos):
        if topic == "hook/broken":
            raise RuntimeError("this hook is broken")


class BrokenStart(BasePlugin):
    async def on_broker_pre_start(self):
        raise RuntimeError("this plugin cannot start")
