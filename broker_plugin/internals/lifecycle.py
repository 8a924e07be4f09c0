"""Takes over one broker instance, and starts and stops it."""

import asyncio
import signal
import sys
import threading
from contextlib import suppress

from amqtt.broker import BrokerContext
from amqtt.errors import BrokerError
from amqtt.events import BrokerEvents

from ...runtime import running_loop
from ...runtime.errors import SetupError
from .base import AdoptedBroker, Guest
from .config_file import check_file_of_amqtt_command, refuse_ignored_sections
from .hooks import Hooks
from .listeners import SocketListeners
from .plugin_api import PluginApi


def adopt(context: BrokerContext, guest: Guest) -> None:
    """Call while the broker loads its plugins, which is before anyone can have called its `start`."""
    stock = context._broker_instance
    if isinstance(stock, AdoptedBroker):
        raise SetupError("a broker can have only one WorkflowPlugin; give it a folder to serve several files")
    # `amqtt -c` builds the broker before it runs the loop. A program that embeds one does so in a coroutine.
    given = {"guest": guest, "owns_process": running_loop() is None}
    stock.__class__ = type(type(stock).__name__, (Lifecycle, SocketListeners, PluginApi, type(stock)), given)


class Lifecycle(AdoptedBroker):
    """`amqtt -c` starts the broker in a task that nobody awaits, and ignores SIGTERM."""

    _stopping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Replaces amqtt's, which logs a traceback and starts its own broadcast loop."""
        self.transitions.start()
        hooks = Hooks(self.plugins_manager, self._sessions)
        try:
            refuse_ignored_sections(self.config)
            if self.owns_process:
                check_file_of_amqtt_command()
            self.mqtt = await self.guest.open(self.plugins_manager, hooks, self.config)
            await hooks.require(BrokerEvents.PRE_START)
            await self._start_listeners()
            await self.guest.listen()
            await hooks.require(BrokerEvents.POST_START)
        except Exception as error:
            await self._close()
            await self.plugins_manager.close()  # A plugin with a thread of its own would keep the process alive.
            self.transitions.starting_fail()
            message = str(error) if isinstance(error, SetupError | BrokerError) else repr(error)
            if not self.owns_process:
                raise BrokerError(message) from error
            self._loop.call_soon(sys.exit, f"mqttflow: {message}")
        else:
            self.transitions.starting_success()
            if self.owns_process:
                self._handle_signals()

    async def shutdown(self) -> None:
        await self._close()
        self._sessions.clear()
        await super().shutdown()

    async def _close(self) -> None:
        await self.guest.close()
        for server in self._servers.values():
            with suppress(TimeoutError):  # From Python 3.12 on, it waits for clients that are still in a TLS handshake.
                await asyncio.wait_for(server.close_instance(), 2)
        self._servers.clear()

    def _handle_signals(self) -> None:
        """SIGINT stops it as SIGTERM does: as a KeyboardInterrupt it could strike in the middle of a commit."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGTERM, signal.SIGINT):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                self._loop.add_signal_handler(number, self._stop_process)
        if signal.getsignal(signal.SIGHUP) in (signal.SIG_DFL, signal.SIG_IGN):  # `nohup` leaves it ignored.
            self._loop.add_signal_handler(signal.SIGHUP, self.guest.access.files.reload)

    def _stop_process(self) -> None:
        if self._stopping is None:
            self._stopping = self._loop.create_task(self.shutdown())
            self._stopping.add_done_callback(lambda _: self._loop.stop())
