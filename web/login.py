"""`/session`: how a browser logs in and out, and learns who it is."""

from base64 import b64encode

import msgspec
from starlette.responses import Response

from ..runtime.errors import Code, Rejected
from ..topics.events import Part
from .call import HttpCall, answer
from .rights import SessionRights
from .sessions import COOKIE, SESSION_SECONDS

LOGIN_BYTES = 8192


class Login(Part):
    user: str
    password: str


class LoginState(Part):
    user: str | None
    can_log_in: bool  # The caller is anonymous, and a login may give it more rights.
    can_log_out: bool  # False for Basic authentication, which only the caller can stop sending.


async def current(call: HttpCall) -> LoginState:
    rights = call.rights
    return LoginState(rights.user, rights.user is None and rights.is_restricted, isinstance(rights, SessionRights))


async def begin(call: HttpCall) -> Response:
    try:
        given = msgspec.json.decode(await call.body(LOGIN_BYTES), type=Login)
    except (ValueError, RecursionError):
        raise Rejected(Code.BAD_PAYLOAD, 'a login is {"user": "…", "password": "…"}') from None
    gate, login = call.site.gate, b"Basic " + b64encode(f"{given.user}:{given.password}".encode())
    user = (await gate.check_password(call.scope, login)).user
    if not user:
        raise Rejected(Code.INVALID_INPUT, "a session needs a user name, and a server that has logins")
    await _end_current(call)
    secret = await gate.sessions.begin(user, login)
    return _with_cookie(call, answer(LoginState(user, False, True)), secret, SESSION_SECONDS)


async def end(call: HttpCall) -> Response:
    await _end_current(call)
    return _with_cookie(call, Response(status_code=204), "", 0)


async def _end_current(call: HttpCall) -> None:
    if isinstance(call.rights, SessionRights):
        await call.site.gate.sessions.end(call.rights.secret)


def _with_cookie(call: HttpCall, response: Response, secret: str, seconds: int) -> Response:
    """A proxy may hide the scheme, the port and a path prefix from us, so all three are left to the browser.

    Without `Path`, the cookie is for the folder in which the browser found `session`. The port is in its name, or
    two servers on one host would replace each other's.
    """
    origin = call.headers.get(b"origin", b"")
    port = origin.rpartition(b":")[2]
    name = f"{COOKIE}_{port.decode()}" if port.isdigit() else COOKIE
    secure = "; Secure" if origin.startswith(b"https:") or call.scope.get("scheme") == "https" else ""
    response.headers["set-cookie"] = f"{name}={secret}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"
    return response
