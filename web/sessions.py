"""Browsers' sessions. They are in the store, so every node of a cluster knows them, also after a restart.

An `Access` can only be asked with a password, so a session stands for the Basic login that began it. The store has
that login encrypted with the cookie's secret, and of the secret only a hash. Neither gives the password away alone.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import msgspec
from blake3 import blake3
from starlette.requests import cookie_parser

from ..runtime import Runtime
from ..runtime.errors import StoreError
from ..runtime.model.rows import TransportRecord
from ..topics.access import Access, Revoking

SPACE = "http sessions"
COOKIE = "mqttflow_session"
SESSION_SECONDS = 7 * 86_400
MOST_FOR_A_USER = 100
MOST_SESSIONS = 10_000  # A broker that allows anonymous clients takes any user name.
MOST_COOKIES = 10
RETRY_SECONDS = 1.0
PADDED_BYTES = 128  # A stored login is a multiple of this, to hide the password's length.


class _Stored(msgspec.Struct, array_like=True):
    user: str
    expires: int
    login: bytes
    has_account: bool = False  # The user was in the password file, and not only known to a plugin.


_decode = msgspec.msgpack.Decoder(_Stored).decode


class BrowserSessions:
    def __init__(self, runtime: Runtime, access: Access | None) -> None:
        self._runtime = runtime
        self._accounts = access if isinstance(access, Revoking) else None

    async def begin(self, user: str, login: bytes) -> str:
        """Returns the secret. The expired sessions end with this, and the oldest if there are too many."""
        now, secret = self._runtime.clock.wall(), secrets.token_urlsafe(32)
        has_account = self._accounts is not None and self._accounts.has_account(user)
        stored = await self._read_all()
        newest = sorted(stored, key=lambda key: -stored[key].expires)
        own = [key for key in newest if stored[key].user == user]
        expired = [key for key in stored if stored[key].expires <= now]
        ended = [*expired, *own[MOST_FOR_A_USER - 1 :], *newest[MOST_SESSIONS - 1 :]]
        padded = login + b" " * (-len(login) % PADDED_BYTES)
        session = _Stored(user, now + SESSION_SECONDS * 10**6, _crypt(secret, padded), has_account)
        await self._write(dict.fromkeys(ended) | {_key(secret): msgspec.msgpack.encode(session)})
        return secret

    async def login_of(self, secret: str) -> bytes | None:
        """The Authorization header that the session stands for. None if there is no such session."""
        for row in await self._runtime.store.rows(TransportRecord, SPACE, _key(secret)):
            if (stored := _decode(row.value or b"")).expires > self._runtime.clock.wall():
                return _crypt(secret, stored.login).rstrip()
        return None

    async def end(self, secret: str) -> None:
        await self._write({_key(secret): None})

    @asynccontextmanager
    async def watching_accounts(self) -> AsyncIterator[None]:
        """Ends a deleted user's sessions at once, or adding the user again would revive those not used meanwhile."""
        if self._accounts is None:
            yield
            return
        task = asyncio.create_task(self._watch(self._accounts), name="mqttflow-http-sessions")
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _watch(self, accounts: Revoking) -> None:
        while True:
            changed = accounts.next_change()
            try:
                stored = (await self._read_all()).items()
                if ended := [key for key, each in stored if each.has_account and not accounts.has_account(each.user)]:
                    await self._write(dict.fromkeys(ended))
            except StoreError:
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await changed.wait()

    async def _read_all(self) -> dict[str, _Stored]:
        return {row.key: _decode(row.value or b"") for row in await self._runtime.store.rows(TransportRecord, SPACE)}

    async def _write(self, values: Mapping[str, bytes | None]) -> None:
        if (failure := self._runtime.failure) is not None:
            raise StoreError(failure)
        written = asyncio.Event()
        self._runtime.write([TransportRecord(SPACE, key, value) for key, value in values.items()], written.set)
        await written.wait()


def secrets_in(header: bytes) -> list[str]:
    """A browser sends a cookie to every port of a host, so some of these may be for another server."""
    cookies = cookie_parser(header.decode("latin-1"))
    return [value for name, value in cookies.items() if name.startswith(COOKIE)][:MOST_COOKIES]


def _key(secret: str) -> str:
    return blake3(secret.encode(), derive_key_context="mqttflow session id").hexdigest()


def _crypt(secret: str, data: bytes) -> bytes:
    """Encrypts and decrypts. A secret is random and serves one login, so its key stream is never used twice."""
    stream = blake3(secret.encode(), derive_key_context="mqttflow session login").digest(len(data))
    return bytes(a ^ b for a, b in zip(data, stream, strict=True))
