"""Who wants which device message. Finding out costs the same for ten thousand `match` values as for one."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from ...api.trigger import Trigger
from ...errors import Rejected, printable
from ...model.filters import FilterTree
from ...model.match import Paths, Values, decode_match, values_at
from ...model.records import Subscription
from ...settings import Settings
from ...values import flawed_json
from ...values.payloads import read_json
from .watchers import Watcher

logger = logging.getLogger("mqttflow")

QUIET_SECONDS = 10

SubscriptionId = tuple[bytes, int]

_UNREAD: Any = object()


@dataclass(slots=True)
class OnFilter:
    triggers: list[tuple[str, Trigger]] = field(default_factory=list)
    watchers: list[Watcher] = field(default_factory=list)
    subscriptions: dict[Paths, dict[Values, dict[SubscriptionId, Subscription]]] = field(default_factory=dict)


class Listeners:
    def __init__(self, limits: Settings) -> None:
        self._limits = limits
        self.tree: FilterTree[OnFilter] = FilterTree()
        self.subscriptions: dict[SubscriptionId, Subscription] = {}
        self._quiet_until = 0.0

    def add(self, subscription: Subscription) -> None:
        identity = (subscription.nonce, subscription.invocation)
        paths, values = decode_match(subscription.match)
        self.subscriptions[identity] = subscription
        by_values = self.on(subscription.filter).subscriptions.setdefault(paths, {})
        by_values.setdefault(values, {})[identity] = subscription

    def remove(self, identity: SubscriptionId) -> None:
        subscription = self.subscriptions.pop(identity)
        paths, values = decode_match(subscription.match)
        on = self.on(subscription.filter)
        by_values = on.subscriptions[paths]
        del by_values[values][identity]
        if not by_values[values]:
            del by_values[values]
        if not by_values:
            del on.subscriptions[paths]
        if not (on.subscriptions or on.triggers or on.watchers):
            self.tree.remove(subscription.filter)

    def watchers(self, topic: str) -> list[Watcher]:
        return [watcher for on in self.tree.match(topic) for watcher in on.watchers]

    def find(
        self, filters: list[OnFilter], topic: str, payload: bytes
    ) -> tuple[list[Subscription], list[tuple[str, Trigger]]]:
        subscriptions: list[Subscription] = []
        triggers: list[tuple[str, Trigger]] = []
        document = _UNREAD
        for on in filters:
            triggers += on.triggers
            for paths, by_values in on.subscriptions.items():
                if paths and document is _UNREAD:
                    document = self.parse(topic, payload)
                if found := by_values.get(values_at(document, paths)):
                    subscriptions += found.values()
        return subscriptions, triggers

    def parse(self, topic: str, payload: bytes) -> Any:
        try:
            return read_json(payload, self._limits)
        except Rejected:
            document, complete = flawed_json.read(payload, self._limits.max_depth)
        if not complete and monotonic() >= self._quiet_until:
            self._quiet_until = monotonic() + QUIET_SECONDS
            logger.warning(
                "`match` can read %s of a message on %s (%d bytes), as it is not JSON; others go unreported for %d s",
                "none" if document is flawed_json.UNKNOWN else "only the beginning",
                printable(topic[:200]),
                len(payload),
                QUIET_SECONDS,
            )
        return document

    def on(self, topic_filter: str) -> OnFilter:
        return self.tree.get(topic_filter) or self.tree.put(topic_filter, OnFilter())
