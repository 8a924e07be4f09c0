"""amqtt's FileAuthPlugin, without its hashing on the event loop and its silence about unusable lines."""

import asyncio
import hmac
import re
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor

from amqtt.plugins.authentication import FileAuthPlugin

from ..mqtt.link import log
from .identity import Identity

HASHING_THREADS = 2  # An Argon2 hash takes tens of megabytes while it runs.

_ARGON2 = re.compile(r"\$argon2(id|i|d)\$(v=\d+\$)?m=\d+,t=\d+,p=\d+\$[A-Za-z0-9+/]{11,}\$[A-Za-z0-9+/]{22,}")
_SHA512_CRYPT = re.compile(r"\$6\$(rounds=\d+\$)?[^$]*\$[A-Za-z0-9./]{86}")  # Python 3.13 cannot check these.


class PasswordFile:
    def __init__(self, plugin: FileAuthPlugin) -> None:
        self._plugin = plugin
        self._hashing = ThreadPoolExecutor(HASHING_THREADS, "mqttflow-passwords")
        self._secret = secrets.token_bytes(32)
        self._verified: dict[str | None, bytes] = {}
        lines, plugin._users = plugin._users, {}
        for user, hashed in lines.items():  # The plugin keeps a byte order mark, and spaces around the colon.
            self._add(user.removeprefix("\ufeff").strip(), hashed.strip())

    def _add(self, user: str, hashed: str) -> None:
        if user.startswith("#"):
            return
        if _ARGON2.fullmatch(hashed) or (_SHA512_CRYPT.fullmatch(hashed) and sys.version_info < (3, 13)):
            self._plugin._users[user] = hashed
        else:
            log.warning(
                "User %.200r cannot log in: what follows the colon in the password file is not an Argon2 hash alone. "
                "Set the password with `mqttflow passwd`",
                user,
            )

    async def authenticate(self, *, session: Identity) -> bool | None:
        """The file is read once, so a good password stays good, and is hashed only the first time."""
        digest = hmac.digest(self._secret, (session.password or "").encode(errors="surrogateescape"), "sha256")

        def check() -> bool | None:
            return known() or asyncio.run(self._plugin.authenticate(session=session))

        def known() -> bool:
            return hmac.compare_digest(self._verified.get(session.username, b""), digest)

        if known():
            return True
        verdict = await asyncio.get_running_loop().run_in_executor(self._hashing, check)
        if verdict:
            self._verified[session.username] = digest
        return verdict
