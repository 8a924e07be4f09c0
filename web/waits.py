"""Idempotency keys for a run's waits for signals, so that of two people who answer one wait only the first counts."""

import asyncio

from ..runtime.model.entries import Signalled
from ..topics.events import Part
from .call import HttpCall
from .runs import readable_run

READ_ENTRIES = 256  # How many entries of the journal are read between two turns of the event loop.


class WaitKeys(Part):
    keys: dict[str, str]  # By the signal's name.


async def keys(call: HttpCall) -> WaitKeys:
    """A key names the history and its last signal of that name, so it stays the same until another one arrives."""
    run = await readable_run(call, "state")
    names = [wait.name for wait in run.waiting_for if wait.kind == "signal" and wait.name is not None]
    last: dict[str, int] = {}
    end = run.entries
    while end > 0 and not all(name in last for name in names):
        first = max(0, end - READ_ENTRIES)
        entries = enumerate(await call.site.store.journal(run.serial, first, end - first), first)
        last = {entry.name: n for n, entry in entries if isinstance(entry, Signalled)} | last
        end = first
        await asyncio.sleep(0)
    return WaitKeys({name: f"wait-{run.serial}-{last.get(name, 0)}" for name in names})
