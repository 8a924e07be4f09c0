"""Who gets in: requests that no foreign web page has made, from callers with a login."""

import socket
from base64 import b64decode
from collections.abc import Collection, Mapping
from functools import lru_cache
from ipaddress import ip_address
from time import monotonic
from urllib.parse import urlsplit

from starlette.types import Scope

from ..runtime.errors import Code, Rejected
from ..runtime.values.payloads import excerpt
from ..topics.access import Access, Credentials, is_loopback, origin_allowed
from .problems import HttpCode, HttpError
from .rights import CHALLENGE, Rights, SessionRights
from .sessions import BrowserSessions, secrets_in

LOGIN_SECONDS = 60.0
REMEMBERED_LOGINS = 1024


class Gate:
    """Without `access`, it lets in anybody on this machine, or with `allow_anonymous` anybody at all."""

    def __init__(
        self,
        access: Access | None,
        sessions: BrowserSessions,
        allowed_origins: Collection[str],
        allow_anonymous: bool,
        name: str | None,
    ) -> None:
        self.sessions = sessions
        self._access = access
        self._origins = allowed_origins
        self._allow_anonymous = allow_anonymous
        machine = socket.gethostname().lower()
        self._names = {
            "localhost",
            name and name.lower(),
            machine,
            f"{machine}.local",
            *map(_name_in, allowed_origins),
        } - {None}
        self._is_ours = lru_cache(maxsize=64)(self._names_us)
        self._logins: dict[tuple[bytes | None, str | None], tuple[float, Rights]] = {}

    def is_named(self, headers: Mapping[bytes, bytes]) -> bool:
        return self._is_ours(_host(headers))

    async def needs_password(self, scope: Scope) -> bool:
        try:
            await self.check_password(scope, None)
        except HttpError:
            return True
        return False

    def check_origin(self, scope: Scope, headers: Mapping[bytes, bytes]) -> None:
        if not self._is_ours(host := _host(headers)):
            raise Rejected(
                Code.FORBIDDEN,
                f"this server does not go by the name {excerpt(host)}; use its address, or name it in --allow-origin",
            )
        origin = headers.get(b"origin")
        if origin is None and scope.get("method") not in ("GET", "HEAD"):
            # A browser that names no origin for a form still shows where the form was.
            origin = b"/".join(headers[b"referer"].split(b"/")[:3]) if b"referer" in headers else None
            if origin is None and headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
                origin = b"null"
        if origin is not None:
            page = origin.decode("latin-1")
            # The host is known to be ours, so the address that the request came in on adds nothing.
            if not origin_allowed(page, host, "", self._origins):
                raise Rejected(
                    Code.FORBIDDEN, f"pages from {excerpt(page)} may not use this server; name them in --allow-origin"
                )

    async def login(self, scope: Scope, headers: Mapping[bytes, bytes]) -> Rights:
        """A session counts before Basic authentication, which a browser may go on sending unasked."""
        if b"cookie" in headers and self._access is not None and self._may_use_cookie(headers):
            for secret in secrets_in(headers[b"cookie"]):
                if login := await self.sessions.login_of(secret):
                    try:
                        return SessionRights(await self.check_password(scope, login), self.sessions, secret)
                    except HttpError:  # The user is gone, or has a new password.
                        await self.sessions.end(secret)
        return await self.check_password(scope, headers.get(b"authorization"))

    def _may_use_cookie(self, headers: Mapping[bytes, bytes]) -> bool:
        """`--allow-origin *` lets any page send requests, but not in the name of its visitor."""
        if b"origin" not in headers or headers.get(b"sec-fetch-site") == b"same-origin":
            return True
        named = [origin for origin in self._origins if origin != "*"]
        return origin_allowed(
            headers[b"origin"].decode("latin-1"), headers.get(b"host", b"").decode("latin-1"), "", named
        )

    async def check_password(self, scope: Scope, authorization: bytes | None) -> Rights:
        if self._access is None:
            address, port = scope.get("server") or (None, None)  # A Unix socket has no port.
            if not (self._allow_anonymous or (address and port is None and address[0] == "/") or is_loopback(address)):
                raise Rejected(Code.FORBIDDEN, "without logins, only this machine is served; see allow_anonymous")
            return Rights()
        address, port = scope.get("client") or (None, None)
        key = (authorization, address)
        if (known := self._logins.get(key)) and known[0] > monotonic() and not known[1].revoked:
            return known[1].for_request()
        user, password = _basic(key[0])
        principal = await self._access.login(Credentials(user=user, password=password, address=address, port=port))
        if principal is None:
            why = "this server needs a login" if user is None else "the user name or the password is wrong"
            raise HttpError(HttpCode.UNAUTHORIZED, f"{why}; send the broker's login as Basic authentication", CHALLENGE)
        if len(self._logins) >= REMEMBERED_LOGINS:
            del self._logins[next(iter(self._logins))]
        rights = Rights(self._access, principal)
        self._logins[key] = (monotonic() + LOGIN_SECONDS, rights)
        return rights.for_request()

    def _names_us(self, host: str) -> bool:
        """Whether `host` names this server. A foreign page can point its name here, but not be served from here."""
        name = _name_in(f"//{host}")
        try:
            ip_address(name or "")
        except ValueError:
            return name in self._names or "*" in self._origins
        return True


def _host(headers: Mapping[bytes, bytes]) -> str:
    return headers.get(b"host", b"localhost").decode("latin-1")


def _name_in(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def _basic(header: bytes | None) -> tuple[str | None, str | None]:
    scheme, _, token = (header or b"").partition(b" ")
    if scheme.lower() != b"basic":  # Another scheme is meant for a proxy or a host application.
        return None, None
    try:
        user, _, password = b64decode(token.strip(), validate=True).decode().partition(":")
    except ValueError:
        raise HttpError(
            HttpCode.UNAUTHORIZED, "a Basic login is user:password in UTF-8 and base64", CHALLENGE
        ) from None
    return user, password
