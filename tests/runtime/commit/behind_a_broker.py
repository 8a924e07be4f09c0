"""An engine whose broker has input that it has not yet read."""

import pytest

from mqttflow.runtime.commit import deadlines
from mqttflow.runtime.model.records import Caller
from mqttflow.testing import TestEngine


class Backlog:
    """A broker that holds what devices have sent until the test lets it through."""

    def __init__(self):
        self.engine = None
        self.waiting = []
        self.drains = []
        self.is_open = True

    def drain(self, done):
        self.drains.append(done)
        if self.is_open:
            self.flush()

    def send(self, topic, payload=b"null"):
        self.waiting.append((topic, payload))

    def flush(self):
        service, self.is_open = self.engine.service, True
        while self.waiting:
            topic, payload = self.waiting.pop(0)
            (service.command if service.owns(topic) else service.message)(topic, payload, Caller("device"), None)
        while self.drains:
            self.drains.pop(0)()


class BehindABroker(TestEngine):
    def __init__(self, *args, **settings):
        super().__init__(*args, **settings)
        self.backlog = Backlog()

    def _make_runtime(self, *parts):
        runtime = super()._make_runtime(*parts)
        self.backlog.engine, self.backlog.drains = self, []
        runtime.add_source(self.backlog)
        return runtime


@pytest.fixture
async def site(cached_runs, monkeypatch):
    monkeypatch.setattr(deadlines, "PATIENCE_SECONDS", 0.05)
    engines = []

    async def site(*workflows):
        engines.append(await BehindABroker(workflows, cached_runs=cached_runs).__aenter__())
        await engines[-1].start(workflows[0], id="r")
        await engines[-1].settle()
        engines[-1].backlog.is_open = False
        return engines[-1]

    yield site
    for engine in engines:
        await engine.__aexit__()
