"""The outside world as these tests' steps see it, and short ways to ask how a run turned out."""

import asyncio
import threading
from collections import defaultdict

import pytest

from mqttflow import Rejected, RunFailed, Workflow
from tests.support.polling import until

done = []  # What the step bodies have done, in order.
broken = set()
_gates = defaultdict(asyncio.Event)
_thread_gates = defaultdict(threading.Event)


def reset():
    for each in (done, broken, _gates, _thread_gates):
        each.clear()


def flow(run, name="Flow", **attributes):
    async def method(self, ctx):
        return await run(ctx)

    return type(name, (Workflow,), {"run": method, "__module__": run.__module__, **attributes})


async def work(what):
    done.append(what)
    if what in broken:
        raise ConnectionError(f"{what} is down")
    return what


async def held(what):
    """Works once its gate is open. It can be interrupted."""
    await _gates[what].wait()
    return await work(what)


def held_thread(what):
    """Nothing interrupts this one."""
    _thread_gates[what].wait(20)
    done.append(what)
    return what


def do(ctx, what, body=work, **options):
    return ctx.step(what, body, what, **options)


async def release(engine, *gates):
    for gate in gates:
        in_thread = gate in _thread_gates
        _gates[gate].set()
        _thread_gates[gate].set()
        if in_thread:
            await until(lambda: gate in done)  # noqa: B023
        await engine.settle()


def open_all():
    for gate in list(_thread_gates.values()):
        gate.set()


async def state(engine, id="r"):
    await engine.settle()
    return await engine.get(id)


async def status(engine, id="r"):
    return (await state(engine, id)).status


async def failure(engine, id="r"):
    with pytest.raises(RunFailed) as failed:
        await engine.result(id)
    return failed.value


async def blocked(engine, id="r"):
    now = await state(engine, id)
    assert now.status == "blocked"
    return now.error


async def refusal(command):
    with pytest.raises(Rejected) as rejected:
        await command
    return rejected.value


async def rerun(engine, step, id="r", **options):
    plan = await engine.rerun(id, step, **options)
    await engine.settle()
    return plan
