"""Decides how far timers may fire, so that input which came before a deadline is handled before it.

When a timer falls due, the engine sends a `Probe` along the path that input takes: through its own sources and
queue, to the leader, through the leader's sources, and back through the stored messages. When that returns as
`Drained`, all input from before the probe has been handled, and timers up to that time may fire.

If the probe is slow to return, because of a flood or a broker that is away, only the runs that await outside input
go on waiting for it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol

from ..model.messages import Drained, EngineMessage, Job, Probe
from .commits import Commits
from .participant import Handlers, Participant

PATIENCE_SECONDS = 1.0


class Source(Protocol):
    """Where outside input waits before the engine gets it, such as a broker's sockets."""

    def drain(self, done: Callable[[], None]) -> None:
        """Call `done` once, when all input that has reached the source by now has been submitted to the engine."""


def _drain_all(sources: list[Source], done: Callable[[], None]) -> None:
    undrained = len(sources) + 1  # One more, so that `done` is also called if there are no sources.

    def drained() -> None:
        nonlocal undrained
        undrained -= 1
        if not undrained:
            done()

    for source in sources:
        source.drain(drained)
    drained()


class Deadlines(Participant):
    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        # Both are steady times. `settled` is never behind `heard`.
        self.heard = 0  # The timers of a run that awaits outside input may fire up to this time. 0 after a start.
        self.settled = 0  # The timers of any other run may fire up to this time.

        # This node's own probe. One is under way at a time.
        self._wanted = 0
        self._probed: int | None = None
        self.is_overdue = False  # Whether it is slow to return.
        self._patience: asyncio.TimerHandle | None = None
        self._own_sources: list[Source] = []

        # The leader's side: the newest probe of each node that waits for the next drain of the sources.
        self._sources: list[Source] = []
        self._probes: dict[int, int] = {}
        self._draining: dict[int, int] = {}
        self._term = 0

    def handlers(self) -> Handlers:
        return {Probe: self._take_probe}

    def heard_with(self, arrived_after: int) -> int:
        """The value of `heard` while such input is handled. If all input comes in one queue, nothing older is left."""
        commits = self._commits
        if arrived_after <= self.heard or self._sources or commits.queue.backlog or not commits.store.shards.all:
            return self.heard
        return arrived_after

    def add_source(self, source: Source, *, on_every_node: bool = False) -> None:
        """Unless `on_every_node`, it has input only while this node leads."""
        self._sources.append(source)
        if on_every_node:
            self._own_sources.append(source)

    def after_input(self, done: Callable[[], None]) -> None:
        """On the leader: call `done` when all input that has reached its sources by now has been submitted."""
        _drain_all(self._sources, done)

    def ask(self) -> None:
        """Have `heard` and `settled` move on to the present."""
        self._wanted = self._commits.clock.steady()
        if self._probed is None:
            self._probed = self._wanted
            self._probe()
        elif self.is_overdue:
            self._settle_without_input()

    def advance(self, drained: Drained) -> None:
        """From the handler of `Drained`."""
        self._commits.after_failure.append(partial(self._move, self.heard, self.settled))
        at = min(drained.at, self._commits.steady)
        self._move(max(self.heard, at if drained.fully else 0), max(self.settled, at))
        if drained.fully:
            self._commits.after_commit.append(partial(self._probe_returned, drained.at))

    def reset(self) -> None:
        """Between batches: this node has taken over runs whose stored messages no probe has followed yet."""
        self._move(0, 0)

    def close(self) -> None:
        if self._patience:
            self._patience.cancel()

    def _move(self, heard: int, settled: int) -> None:
        self.heard, self.settled = heard, settled

    def _probe(self) -> None:
        store = self._commits.store
        send = partial(self._send_after_queue, Probe(store.node, self._wanted))
        _drain_all([] if store.shards.leads else self._own_sources, send)
        self._patience = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._lose_patience)

    def _lose_patience(self) -> None:
        """Send the probe again, because a leader that dies takes the probes that it holds with it."""
        if not self.is_overdue:
            self.is_overdue = True
            self._settle_without_input()
        self._probe()

    def _settle_without_input(self) -> None:
        self._send_after_queue(Drained(self._commits.store.node, self._wanted, fully=False))

    def _probe_returned(self, at: int) -> None:
        if self._probed is not None and at >= self._probed:
            self.close()
            self._probed, self.is_overdue = None, False
            if self._wanted > at:
                self.ask()

    def _send_after_queue(self, message: EngineMessage) -> None:
        self._commits.submit(self._commits.posting(message))

    async def _take_probe(self, probe: Probe) -> None:
        self._probes[probe.node] = max(probe.at, self._probes.get(probe.node, 0))
        self._commits.after_commit.append(self._drain_sources)

    def _drain_sources(self) -> None:
        if self._draining or not self._probes:
            return
        self._draining, self._probes, self._term = self._probes, {}, self._commits.store.shards.term
        self.after_input(self._answer_probes)

    def _answer_probes(self) -> None:
        probes, term, shards = self._draining, self._term, self._commits.store.shards

        async def answer() -> None:
            if shards.leads and shards.term == term:  # A deposed leader has dropped the input that it had read.
                for node, at in probes.items():
                    self._commits.post(Drained(node, at))

        self._commits.submit(Job(answer))
        self._draining = {}
        self._drain_sources()
