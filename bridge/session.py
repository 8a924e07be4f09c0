"""What we know of our session at the broker. It is stored, because the session outlives the process."""

from __future__ import annotations

from blake3 import blake3
from msgspec import Struct, msgpack

from ..runtime import Runtime
from ..runtime.model.filters import FilterTree
from ..runtime.model.rows import TransportRecord
from .dots import DottedFilters

FACTS, FILTERS = "bridge/session", "bridge/filters"


class Facts(Struct, array_like=True, frozen=True):
    """What we know of the broker. The session's backlog needs this, and arrives before a connection can find it out."""

    sends_copies: bool = False
    definitions: tuple[str, ...] = ()  # The topics on which a definition is retained.
    changes_dots: bool = False
    keeps_flags: bool = False  # The runs' filters were subscribed with Retain As Published.


class BridgeSession:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.exists = False  # Whether the broker has had a session for us.
        self.facts = Facts()
        self.filters: FilterTree[str] = FilterTree()  # Those that the broker may hold.
        self.dotted = DottedFilters()
        self.peeked: frozenset[str] = frozenset()  # Topics that are subscribed for a moment, to see what is retained.

    async def load(self) -> None:
        store = self._runtime.store
        for record in await store.rows(TransportRecord, FILTERS):
            self._put((record.value or b"").decode())
        for record in await store.rows(TransportRecord, FACTS):
            self.exists, self.facts = True, msgpack.decode(record.value or b"", type=Facts)

    def learn(self, facts: Facts) -> None:
        if facts != self.facts or not self.exists:
            self.exists, self.facts = True, facts
            self._runtime.write([TransportRecord(FACTS, "facts", msgpack.encode(facts))])

    def add(self, topic_filter: str) -> None:
        self._put(topic_filter)
        self._write(topic_filter, topic_filter.encode())

    def remove(self, topic_filter: str) -> None:
        if topic_filter in self.filters.values:
            self.filters.remove(topic_filter)
            self.dotted.remove(topic_filter)
            self._write(topic_filter, None)

    def peeking(self, topics: list[str], subscribed: bool) -> None:
        self.peeked = frozenset(topics if subscribed else ())

    def _put(self, topic_filter: str) -> None:
        self.filters.put(topic_filter, topic_filter)
        self.dotted.add(topic_filter)

    def _write(self, topic_filter: str, value: bytes | None) -> None:
        self._runtime.write([TransportRecord(FILTERS, key_of(topic_filter), value)])


def key_of(topic: str) -> str:
    """A hash of the topic, which can be longer than a key may be."""
    return blake3(topic.encode()).hexdigest(16)
