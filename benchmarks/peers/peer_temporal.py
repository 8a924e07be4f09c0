"""Temporal: the development server on SQLite, with the worker in the client's process."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import timedelta
from typing import cast

from servers import HOST, PEERS_HOME, free_ports, scratch, server, until
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from workloads import LONG_STEPS, Engine, Kind, Step, step

QUEUE = "peer"
STEP_TIMEOUT = timedelta(minutes=1)
DYNAMIC_CONFIG = {
    "frontend.enableServerVersionCheck": "false",
    "system.enableEagerWorkflowStart": "true",
    "system.enableActivityEagerExecution": "true",
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
    "history.transferProcessorMaxPollRPS": "10000",  # The default adds up to 50 ms to a task.
    "frontend.rps": "100000",
    "frontend.namespaceRPS": "100000",
    "history.rps": "100000",
    "matching.rps": "100000",
}


@activity.defn
async def step_activity(i: int) -> Step:
    return step(i)


def run_step(i: int, local: bool) -> Awaitable[Step]:
    if local:
        return workflow.start_local_activity(step_activity, i, start_to_close_timeout=STEP_TIMEOUT)
    return workflow.start_activity(step_activity, i, start_to_close_timeout=STEP_TIMEOUT)


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, n: int, local: bool) -> list[Step]:
        return [await run_step(i, local) for i in range(n)]


@workflow.defn(name="fanout")
class Fanout:
    @workflow.run
    async def run(self, n: int, local: bool) -> list[Step]:
        return await asyncio.gather(*(run_step(i, local) for i in range(n)))


@workflow.defn(name="wait")
class Wait:
    def __init__(self) -> None:
        self._values: list[int] = []

    @workflow.run
    async def run(self, local: bool) -> list[Step]:
        await workflow.wait_condition(lambda: bool(self._values))
        return [await run_step(self._values[0], local)]

    @workflow.signal
    def go(self, value: int) -> None:
        self._values.append(value)


class Temporal:
    def __init__(self, client: Client, local: bool) -> None:
        self._client = client
        self._local = local

    async def run(self, kind: Kind, id: str, n: int) -> list[Step]:
        result = await self._client.execute_workflow(
            kind, args=[n, self._local], id=id, task_queue=QUEUE, request_eager_start=True
        )
        return cast(list[Step], result)

    async def start(self, id: str) -> None:
        await self._client.start_workflow(Wait.run, self._local, id=id, task_queue=QUEUE, request_eager_start=True)

    async def wait_parked(self, id: str) -> None:
        async def first_task_completed() -> bool:
            return (await self._client.get_workflow_handle(id).describe()).history_length >= 4

        await until(first_task_completed)

    async def signal(self, id: str, value: int) -> None:
        await self._client.get_workflow_handle(id).signal(Wait.go, value)

    async def result(self, id: str) -> list[Step]:
        return cast(list[Step], await self._client.get_workflow_handle(id).result())

    def pids(self) -> list[int]:
        return [os.getpid()]  # The server is a descendant.


@asynccontextmanager
async def launched(*, local: bool) -> AsyncIterator[Engine]:
    port, http_port, metrics_port = free_ports(3)
    command = [str(PEERS_HOME / "temporal/bin/temporal"), "server", "start-dev", "--headless"]
    command += [f"--ip={HOST}", f"--port={port}"]
    command += [f"--http-port={http_port}", f"--metrics-port={metrics_port}"]
    command += ["--db-filename=temporal.sqlite", "--log-level=error"]
    command += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
    command += [f"--dynamic-config-value={key}={value}" for key, value in DYNAMIC_CONFIG.items()]
    env = {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with scratch() as folder, server(command, folder, env=env):
        client = await until(lambda: Client.connect(f"{HOST}:{port}"), RuntimeError)
        async with Worker(
            client,
            task_queue=QUEUE,
            workflows=[Chain, Fanout, Wait],
            activities=[step_activity],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_workflow_tasks=LONG_STEPS,
            max_concurrent_activities=LONG_STEPS,
            max_concurrent_local_activities=LONG_STEPS,
        ):
            yield Temporal(client, local)


def with_activities() -> AbstractAsyncContextManager[Engine]:
    """Each step is on disk before the next begins, as with the other peers."""
    return launched(local=False)


def with_local_activities() -> AbstractAsyncContextManager[Engine]:
    """Faster, but steps are written together when their workflow task ends."""
    return launched(local=True)
