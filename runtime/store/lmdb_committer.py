"""Where a commit runs: on the event loop while the disk is quick, and on a thread while it is slow.

A hop to a thread costs about as much as a sync on an SSD, but a sync on an SD card would stall
every client.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import lmdb

SLOW_SYNC_SECONDS = 0.01
QUICK_SYNCS_TO_TRUST = 20


class Committer:
    def __init__(self, env: lmdb.Environment) -> None:
        self._env = env
        self._thread = ThreadPoolExecutor(1, "mqttflow-commit")
        self._quick_syncs = 0

    async def commit(self, stage: Callable[[lmdb.Transaction], None]) -> None:
        if self._quick_syncs >= QUICK_SYNCS_TO_TRUST:
            self._transact(stage, None)
            return
        staged = threading.Event()
        done = asyncio.get_running_loop().run_in_executor(self._thread, self._transact, stage, staged)
        # py-lmdb gives up the GIL at every put, and would wait for a busy loop each time to get it back.
        staged.wait()
        await done

    def close(self) -> None:
        self._thread.shutdown()

    def _transact(self, stage: Callable[[lmdb.Transaction], None], staged: threading.Event | None) -> None:
        try:
            with self._env.begin(write=True) as txn:
                stage(txn)
                if staged:
                    staged.set()
                began = perf_counter()
        finally:
            if staged:
                staged.set()
        self._quick_syncs = self._quick_syncs + 1 if perf_counter() - began < SLOW_SYNC_SECONDS else 0
