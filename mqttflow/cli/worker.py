"""`mqttflow worker`: runs the tasks of one queue for an engine that it reaches through a broker."""

import asyncio
import os
import secrets
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from ..runtime.durations import to_microseconds
from ..runtime.errors import SetupError
from ..runtime.model.names import fault_in
from ..runtime.settings import Settings
from .logs import LogFormat, LogLevel, set_up_logging
from .options import AppArgument, option
from .process import Ready, run_service

if TYPE_CHECKING:
    from ..remote.wire import Endpoint
    from ..worker.worker import WorkerOptions


def worker(
    app: AppArgument,
    queue: Annotated[str, option("queue", "The queue to take tasks from.")],
    broker: Annotated[str, option("broker", "mqtt://, mqtts://, ws:// or wss://.", metavar="URL")] = "mqtt://127.0.0.1",
    concurrency: Annotated[int, option("concurrency", "How many attempts to run at once.")] = 1,
    processes: Annotated[bool, option("processes", "Run each in a process, and not in a thread.")] = False,
    name: Annotated[str | None, option("name", "Its name and client id, which must be unique.", "WORKER_NAME")] = None,
    lease: Annotated[str, option("lease", "How long it may be silent.", "WORKER_LEASE", metavar="DURATION")] = "30s",
    prefix: Annotated[str, option("prefix", "The engine's prefix.")] = Settings.prefix,
    broker_user: Annotated[str | None, option("broker_user", "The user name there.")] = None,
    broker_password_file: Annotated[
        Path | None, option("broker_password_file", "Its password. Or set MQTTFLOW_BROKER_PASSWORD.")
    ] = None,
    broker_ca_file: Annotated[Path | None, option("broker_ca_file", "The authorities to trust.")] = None,
    broker_cert_file: Annotated[Path | None, option("broker_cert_file", "A client certificate.")] = None,
    broker_key_file: Annotated[Path | None, option("broker_key_file", "That certificate's key.")] = None,
    log_level: Annotated[LogLevel, option("log_level", "How much to log.")] = LogLevel.INFO,
    log_format: Annotated[LogFormat, option("log_format", "`json` is one object a line.")] = LogFormat.TEXT,
) -> None:
    """Run APP's tasks of one queue. SIGTERM or Ctrl-C lets it finish what it has, and a second one does not."""
    from ..topics.workers.protocol import WorkerAddress
    from ..worker.worker import WorkerOptions

    set_up_logging(log_level, log_format)
    name = name or f"{socket.gethostname().partition('.')[0][:40]}-{secrets.token_hex(3)}"
    for flag, value in (("--queue", queue), ("--name", name)):
        if fault := fault_in(value):
            raise SetupError(f"{flag} {fault}")
    files = {
        "password_file": broker_password_file,
        "ca_file": broker_ca_file,
        "cert_file": broker_cert_file,
        "key_file": broker_key_file,
    }
    options = WorkerOptions(
        endpoint=_endpoint(broker, broker_user, files),
        prefix=Settings(prefix=prefix).prefix,
        address=WorkerAddress(queue, name),
        concurrency=concurrency,
        lease_seconds=_seconds(lease),
    )
    run_service(_working(app, options, processes), log_format)


def _endpoint(url: str, user: str | None, files: dict[str, Any]) -> "Endpoint":
    from ..bridge.options import PASSWORD_ADVICE
    from ..remote.wire import Endpoint

    endpoint = Endpoint.parse(url, user, os.environ.get("MQTTFLOW_BROKER_PASSWORD"), None)
    if urlsplit(url).password is not None:
        raise SetupError(f"a password in the broker's URL shows in the list of processes; {PASSWORD_ADVICE}")
    return replace(endpoint, **files)


def _seconds(lease: str) -> float:
    try:
        return to_microseconds(lease) / 1e6
    except ValueError as error:
        raise SetupError(f"--lease: {error}") from None


@asynccontextmanager
async def _working(app: str, options: "WorkerOptions", processes: bool) -> AsyncIterator[Ready]:
    from ..worker.calling import opened_caller
    from ..worker.worker import RemoteWorker

    queue = options.address.queue
    async with opened_caller(app, options.address, options.concurrency if processes else 0) as caller:
        worker = RemoteWorker(options, caller)
        async with worker.serving():
            greeting = f"Tasks of the queue {queue}: {', '.join(caller.names)}\nConnected to {options.endpoint}"
            yield Ready(greeting, lambda: caller.failure is not None)
            finishing = asyncio.create_task(worker.finish())
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, finishing.cancel)
            await asyncio.wait([finishing])
