"""Routes device messages to subscriptions and triggers, and keeps the outbox."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from ...api.trigger import Trigger
from ...commit.commits import Commits
from ...commit.participant import Handlers, Participant
from ...commit.replies import Done
from ...execution.inbox import STEP
from ...model.messages import Deliver, Finish, Job, Listen, Publish, PublishReply, Unlisten
from ...model.records import Caller, Link, MessageProperties, Subscription
from ...model.rows import Outgoing, TransportRecord
from ...model.tracing import with_trace
from .gateway import Gateway
from .listeners import Listeners, SubscriptionId
from .retained import RetainedReads
from .screening import Routing, Screening
from .triggering import DeviceMessage, Triggers
from .watches import Watches

ReadProperties = Callable[[], MessageProperties | None]  # Read on demand, since few messages need their properties.
Recipients = tuple[list[Subscription], list[tuple[str, Trigger]]]


@dataclass(eq=False)
class Devices(Participant):
    _commits: Commits
    _listeners: Listeners
    _triggers: Triggers
    _watches: Watches
    _reads: RetainedReads
    _screening: Screening

    def __post_init__(self) -> None:
        self._gateway: Gateway | None = None
        self._announced: set[str] = set()
        self._last_outgoing = 0
        # Subscriptions that still await retained messages, and the topics on which they have had one.
        self._priming: dict[SubscriptionId, set[str]] = {}
        # What the open batch does. A subscription listens from its first moment, and until its end is committed.
        self._added: list[Subscription] = []
        self._ended: dict[SubscriptionId, Subscription] = {}
        self._outgoing: list[Outgoing] = []
        for workflow, trigger in self._triggers.all:
            if not trigger.is_watching:
                self._listeners.on(trigger.pattern.filter).triggers.append((workflow, trigger))
        for watcher in self._watches.watchers.values():
            self._listeners.on(watcher.trigger.pattern.filter).watchers.append(watcher)

    def handlers(self) -> Handlers:
        return {Listen: self._listen, Unlisten: self._unlisten, Publish: self._publish, PublishReply: self._send_reply}

    def attach(self, gateway: Gateway) -> None:
        """Before `open`. Without a gateway, what runs publish stays in the outbox for a later server."""
        self._gateway = gateway

    async def take_over(self, gateway: Gateway) -> None:
        """Attach while the engine runs. The gateway is told every filter, and given all that the outbox holds."""

        async def read_outbox() -> None:
            batch = self._commits.batch
            rows = await self._commits.store.rows(Outgoing)
            outbox = [row for row in rows if (Outgoing, row.identity) not in batch.rows]
            self._commits.after_commit.append(partial(begin, outbox))

        def begin(outbox: list[Outgoing]) -> None:
            listeners = self._listeners
            self._gateway, self._announced = gateway, set()
            self._tell_gateway(list(listeners.tree.values), list(listeners.subscriptions.values()), outbox)
            self._reads.use(gateway)

        await self._commits.ask(Job(read_outbox))

    def detach(self, gateway: Gateway) -> None:
        if self._gateway is gateway:
            self._gateway = None
            self._reads.use(None)

    async def open(self) -> None:
        subscriptions = await self._commits.store.rows(Subscription)
        outbox = await self._commits.store.rows(Outgoing)
        await self._reads.open()
        await self._watches.open()
        for subscription in subscriptions:
            self._add(subscription)
        self._last_outgoing = outbox[-1].n if outbox else 0
        self._tell_gateway(list(self._listeners.tree.values), subscriptions, outbox)
        self._reads.use(self._gateway)

    def forget(self) -> None:
        """Between batches: another node leads now, and has the subscriptions."""
        for identity in list(self._listeners.subscriptions):
            self._listeners.remove(identity)
        self._gateway, self._announced, self._priming = None, set(), {}
        self._watches.close()
        self._reads.forget()

    def wants(self, topic: str, payload: bytes, properties: ReadProperties | None = None) -> bool:
        """Whether a live message must be passed to `receive`. If not, it has counted as its topic's newest reading."""
        listeners = self._listeners
        if not listeners.tree.values:
            return False
        filters, wanted, is_routed = listeners.tree.match(topic), False, False
        for on in filters:
            if on.watchers and self._watches.note(on.watchers, topic, payload, properties and properties()):
                wanted = True
            if on.triggers or on.subscriptions:
                is_routed = True
        return wanted or (is_routed and any(listeners.find(filters, topic, payload)))

    def receive(
        self,
        topic: str,
        payload: bytes,
        caller: Caller,
        done: Done | None,
        retained: bool,
        records: Sequence[TransportRecord] = (),
        arrived_after: int = 0,
        properties: MessageProperties | None = None,
    ) -> None:
        """`retained` marks a message that the broker kept, rather than one that was just published."""
        message = DeviceMessage(topic, payload, properties, with_trace(caller, properties), retained, 0, arrived_after)
        watchers = self._watches.watchers and not retained and self._listeners.watchers(topic)
        updates, shards = self._watches.take(watchers, message) if watchers else [], self._commits.store.shards
        term = shards.term

        async def route(routing: Routing) -> None:
            if shards.leads:
                subscriptions, triggers = self._recipients(message, None)
                if subscriptions:
                    subscriptions = await self._screening.may_want(routing, subscriptions)
                self._route(message, subscriptions, triggers)
                if updates and shards.term == term:
                    self._watches.write(updates)

        self._commits.submit(Job(Routing(message, route)), done, records)

    def handed_over(self, outgoing: Outgoing, records: Sequence[TransportRecord] = ()) -> None:
        async def forget() -> None:
            if self._commits.store.shards.leads:
                self._commits.batch.delete(outgoing)

        self._commits.submit(Job(forget), None, records)

    async def _listen(self, listen: Listen) -> None:
        subscription = listen.subscription
        identity = (subscription.nonce, subscription.invocation)
        if identity not in self._listeners.subscriptions:
            self._add(subscription)
            self._added.append(subscription)
        elif subscription.wants_retained:  # The next history of its run has taken it over.
            self._priming[identity] = set()
            self._commits.after_failure.append(partial(self._priming.pop, identity, None))
            self._commits.after_commit.append(partial(self._tell_gateway, [], [subscription], []))
        self._ended.pop(identity, None)
        self._commits.batch.put(subscription)
        asker = listen.asker or Link(subscription.run, subscription.nonce, STEP, subscription.invocation)
        self._commits.post(Finish.of(asker))

    async def _unlisten(self, unlisten: Unlisten) -> None:
        identity = (unlisten.nonce, unlisten.invocation)
        if subscription := self._listeners.subscriptions.get(identity):
            self._ended[identity] = subscription
            self._commits.batch.delete(subscription)

    async def _publish(self, publish: Publish) -> None:
        commits, sender = self._commits, publish.sender
        expires_at = None if publish.expires is None else commits.steady + publish.expires
        topic, payload, properties, only_for = publish.topic, publish.payload, publish.properties, publish.only_for
        self._put_in_outbox(Outgoing(0, topic, payload, publish.qos, publish.retain, expires_at, properties, only_for))
        only_clears = publish.retain and not payload
        if only_for is None and not only_clears:
            caller = with_trace(Caller(sender.run, via="run"), properties)
            message = DeviceMessage(topic, payload, properties, caller, hops=publish.hops)
            self._route(message, *self._recipients(message, sender.run))
            if watchers := self._watches.watchers and self._listeners.watchers(topic):
                self._watches.take_published(watchers, message)
        commits.post(Finish.of(sender))

    async def _send_reply(self, reply: PublishReply) -> None:
        self._put_in_outbox(Outgoing(0, reply.topic, reply.payload, 1, False, None, reply.properties, reply.only_for))

    def _put_in_outbox(self, outgoing: Outgoing) -> None:
        outgoing.n = self._last_outgoing = self._last_outgoing + 1
        self._commits.batch.put(outgoing)
        self._outgoing.append(outgoing)

    def _recipients(self, message: DeviceMessage, sender: str | None) -> Recipients:
        topic, payload, properties, _, retained, *_ = message
        subscriptions, triggers = self._listeners.find(self._listeners.tree.match(topic), topic, payload)
        correlation, all_new = properties.correlation_data if properties else None, not (retained or self._priming)
        subscriptions = [
            each
            for each in subscriptions
            if (not each.correlations or correlation in each.correlations)
            and each.run != sender
            and (all_new or self._is_new((each.nonce, each.invocation), topic, retained))
        ]
        return subscriptions, [] if retained else triggers

    def _route(
        self, message: DeviceMessage, subscriptions: list[Subscription], triggers: list[tuple[str, Trigger]]
    ) -> None:
        topic, payload, properties, caller, retained, _, after = message
        sender = None if retained else caller
        for each in subscriptions:
            self._commits.post(
                Deliver(each.run, each.nonce, each.invocation, topic, payload, retained, after, properties, sender)
            )
        for workflow, trigger in triggers:
            if self._triggers.holds(workflow, trigger, topic, payload, properties):
                self._triggers.fire(workflow, trigger, message)

    def _is_new(self, identity: SubscriptionId, topic: str, retained: bool) -> bool:
        """Whether to deliver a message. A retained one counts once, and never after a live one on its topic."""
        seen = self._priming.get(identity)
        if seen is None or topic in seen:
            return not retained
        seen.add(topic)
        self._commits.after_failure.append(partial(seen.discard, topic))
        return True

    def _add(self, subscription: Subscription) -> None:
        self._listeners.add(subscription)
        if subscription.wants_retained:
            self._priming[subscription.nonce, subscription.invocation] = set()

    def batch_closed(self, committed: bool) -> None:
        if not (self._added or self._ended or self._outgoing):
            return
        added, ended, outgoing = self._added, self._ended, self._outgoing
        self._added, self._ended, self._outgoing = [], {}, []
        for identity in ended if committed else [(each.nonce, each.invocation) for each in added]:
            self._listeners.remove(identity)
            self._priming.pop(identity, None)
        if committed:
            self._tell_gateway([each.filter for each in (*added, *ended.values())], added, outgoing)

    def _tell_gateway(self, filters: list[str], added: list[Subscription], outbox: list[Outgoing]) -> None:
        gateway = self._gateway
        for topic_filter in filters:
            if topic_filter not in self._listeners.tree.values:
                if gateway and topic_filter in self._announced:
                    gateway.unlisten(topic_filter)
                self._announced.discard(topic_filter)
            elif topic_filter not in self._announced:
                self._announced.add(topic_filter)
                if gateway:
                    gateway.listen(topic_filter)
        if gateway is None:
            return
        priming: dict[str, list[SubscriptionId]] = {}
        for each in added:
            if (each.nonce, each.invocation) in self._priming:
                priming.setdefault(each.filter, []).append((each.nonce, each.invocation))
        for topic_filter, identities in priming.items():
            gateway.fetch_retained(topic_filter, partial(self._commits.submit, Job(partial(self._primed, identities))))
        now = self._commits.clock.steady()
        for outgoing in outbox:
            if outgoing.expires_at is not None and outgoing.expires_at < now:
                self.handed_over(outgoing)
            else:
                gateway.send(outgoing)

    async def _primed(self, identities: list[SubscriptionId]) -> None:
        for identity in identities:
            subscription = self._listeners.subscriptions.get(identity)
            if subscription and identity not in self._ended:
                self._commits.batch.put(replace(subscription, wants_retained=False))
                self._commits.after_commit.append(partial(self._priming.pop, identity, None))
