"""The password file in the place of amqtt's FileAuthPlugin, which reads it once and hashes on the event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from amqtt.plugins.authentication import FileAuthPlugin
from amqtt.plugins.base import BaseAuthPlugin

from ..auth.files import AccessFiles, FileSettings
from .identity import Identity

Authenticate = Callable[..., Awaitable[bool | None]]  # It takes the keyword `session`, as a plugin's method does.


async def _check_password_file(files: AccessFiles, *, session: Identity) -> bool | None:
    if not session.username:
        return None
    session.account = await files.log_in(session.username, session.password or "")
    return session.account is not None


async def _ask_on_thread(plugin: BaseAuthPlugin, files: AccessFiles, *, session: Identity) -> bool | None:
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(files.hashing, lambda: asyncio.run(plugin.authenticate(session=session)))


def with_password_file(settings: FileSettings, plugins: Sequence[BaseAuthPlugin]) -> FileSettings:
    """Without a `passwords` setting, the file is that of FileAuthPlugin."""
    for plugin in plugins:
        if type(plugin) is FileAuthPlugin and settings.passwords is None and plugin.config.password_file:
            return replace(settings, passwords=str(plugin.config.password_file))
    return settings


def authenticators(files: AccessFiles, plugins: Sequence[BaseAuthPlugin]) -> Iterator[tuple[str, Authenticate]]:
    """Each comes with a name for the log.

    A subclass may find its users otherwise, so it is still asked. One with a check of its own may need the loop.
    """
    if files.passwords:
        yield "PasswordFile", partial(_check_password_file, files)
    for plugin in plugins:
        if type(plugin).authenticate is not FileAuthPlugin.authenticate:
            yield type(plugin).__name__, plugin.authenticate
        elif type(plugin) is not FileAuthPlugin or not files.passwords:
            yield type(plugin).__name__, partial(_ask_on_thread, plugin, files)
