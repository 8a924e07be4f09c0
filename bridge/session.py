"""What we know of our session at the broker. It is stored, because the session outlives the process."""

from __future__ import annotations

from blake3 import blake3
from msgspec import msgpack

from ..runtime.core import Runtime
from ..runtime.devices.filters import FilterTree
from ..runtime.store.records import Note

FACTS, FILTERS = "bridge/session", "bridge/filters"


class Session:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.filters: FilterTree[str] = FilterTree()  # Those that the broker may hold.
        self.peeked: frozenset[str] = frozenset()  # Topics that it holds for a moment.
        self.sends_copies = False
        self.definitions: list[str] = []  # The topics on which one is retained.

    async def load(self) -> None:
        store = self._runtime.store
        for note in await store.rows(Note, FILTERS):
            topic_filter = (note.value or b"").decode()
            self.filters.put(topic_filter, topic_filter)
        for note in await store.rows(Note, FACTS):
            self.sends_copies, self.definitions = msgpack.decode(note.value or b"")

    def learn(self, sends_copies: bool, definitions: list[str]) -> None:
        if (sends_copies, definitions) != (self.sends_copies, self.definitions):
            self.sends_copies, self.definitions = sends_copies, definitions
            self._runtime.write([Note(FACTS, "facts", msgpack.encode((sends_copies, definitions)))])

    def add(self, topic_filter: str) -> None:
        if topic_filter not in self.filters.values:
            self.filters.put(topic_filter, topic_filter)
            self._write(topic_filter, topic_filter.encode())

    def remove(self, topic_filter: str) -> None:
        if topic_filter in self.filters.values:
            self.filters.remove(topic_filter)
            self._write(topic_filter, None)

    def peeking(self, topics: list[str], subscribed: bool) -> None:
        self.peeked = frozenset(topics if subscribed else ())

    def _write(self, topic_filter: str, value: bytes | None) -> None:
        self._runtime.write([Note(FILTERS, key_of(topic_filter), value)])


def key_of(topic: str) -> str:
    """A topic can be longer than a key may be."""
    return blake3(topic.encode()).hexdigest(16)
