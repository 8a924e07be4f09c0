"""Which sessions a topic goes to."""

from collections import OrderedDict
from itertools import chain, islice

from ...packets.subscribe import SubscriptionOptions, split_share
from ...runtime.model.filters import FilterTree
from ...topics.access import Revoking
from .message import EVENT_QOS, ApplicationMessage
from .resources import Resources
from .session import Session, merge
from .session_store import Space
from .unrouted import Unrouted

MEMBERS_COMPARED = 8  # When a group's members are all behind, the least busy of so many gets the message.
CACHED_TOPICS, CACHED_TOPIC_CHARACTERS = 4096, 256


class ShareGroup:
    """The members of one shared subscription. Those that are connected take turns."""

    def __init__(self) -> None:
        self.members: dict[Session, SubscriptionOptions] = {}
        self.connected: OrderedDict[Session, None] = OrderedDict()

    def choose(self) -> Session:
        """If none is connected, one of them keeps the message for the first that comes back."""
        if not self.connected:
            return max(self.members, key=lambda member: self.members[member].qos)
        chosen = next(iter(self.connected))
        if chosen.deliveries.waiting_messages:
            candidates = list(islice(self.connected, MEMBERS_COMPARED))
            chosen = min(candidates, key=lambda member: member.deliveries.waiting_messages)
            for passed_over in candidates[: candidates.index(chosen)] or candidates[1:]:
                self.connected.move_to_end(passed_over)
        self.connected.move_to_end(chosen)
        return chosen


class FilterSubscribers:
    __slots__ = ("groups", "sessions")

    def __init__(self) -> None:
        self.sessions: dict[Session, SubscriptionOptions] = {}
        self.groups: dict[str, ShareGroup] = {}  # By the whole filter, with `$share` and the group's name.


class Subscriptions:
    def __init__(self, resources: Resources) -> None:
        self._store = resources.store
        self._feed = resources.service.feed(self._route_event, self.route_at_qos_0)
        self._unrouted = Unrouted(resources.service, resources.store)
        access = resources.access
        self._acl = access if access.restricts_topics and isinstance(access, Revoking) else None
        self._groups: dict[str, ShareGroup] = {}
        self.tree: FilterTree[FilterSubscribers] = FilterTree()
        self._matches: dict[str, list[FilterSubscribers]] = {}  # What `tree` gave for recent topics.

    async def route_stored_events(self) -> None:
        await self._unrouted.restore(self._route_event)

    def close(self) -> None:
        self._feed.close()

    def add(self, session: Session, topic_filter: str, options: SubscriptionOptions) -> None:
        if session.persistent and session.subscriptions.get(topic_filter) != options:
            self._store.put(Space.SUBSCRIPTIONS, (*session.key, topic_filter), options)
        self.index(session, topic_filter, options)

    def index(self, session: Session, topic_filter: str, options: SubscriptionOptions) -> None:
        name, matching = split_share(topic_filter)
        if (subscribers := self.tree.get(matching)) is None:
            subscribers = self.tree.put(matching, FilterSubscribers())
            self._matches.clear()
            self._feed.watch(matching)
        if session.persistent and topic_filter not in session.subscriptions:
            self._unrouted.feed.watch(matching)
        session.subscriptions[topic_filter] = options
        if name is None:
            subscribers.sessions[session] = options
        else:
            group = self._groups[topic_filter] = subscribers.groups.setdefault(topic_filter, ShareGroup())
            group.members[session] = options
            session.shares.add(topic_filter)

    def remove(self, session: Session, topic_filter: str) -> bool:
        """False if there was no such subscription."""
        if session.subscriptions.pop(topic_filter, None) is None:
            return False
        name, matching = split_share(topic_filter)
        if session.persistent:
            self._store.delete(Space.SUBSCRIPTIONS, (*session.key, topic_filter))
            self._unrouted.feed.unwatch(matching)
        subscribers = self.tree.values[matching]
        if name is None:
            del subscribers.sessions[session]
        else:
            session.shares.remove(topic_filter)
            group = self._groups[topic_filter]
            del group.members[session]
            group.connected.pop(session, None)
            if not group.members:
                del self._groups[topic_filter], subscribers.groups[topic_filter]
        if not subscribers.sessions and not subscribers.groups:
            self.tree.remove(matching)
            self._matches.clear()
            self._feed.unwatch(matching)
        return True

    def remove_all(self, session: Session) -> None:
        """The session ends. The other members of its groups get what it has not acknowledged."""
        for topic_filter in list(session.subscriptions):
            self.remove(session, topic_filter)
        self._hand_on(session, session.deliveries.shares_served & self._groups.keys())

    def join_groups(self, session: Session, shares: set[str]) -> None:
        """The session is connected. In a group where nobody else was, it gets what the others have kept."""
        for share in shares:
            group = self._groups[share]
            was_unserved = not group.connected
            group.connected[session] = None
            for member in group.members if was_unserved else ():
                if member is not session:
                    self._hand_on(member, {share})

    def leave_groups(self, session: Session) -> None:
        """The session has lost its connection."""
        for share in session.shares:
            self._groups[share].connected.pop(session, None)
        groups, served = self._groups, session.deliveries.shares_served
        self._hand_on(session, {each for each in served if each in groups and groups[each].connected})

    def is_stored(self, topic: str) -> bool:
        """Whether a message on this topic at QoS 1 or 2 may go to the disk."""
        return any(
            options.qos and session.persistent
            for each in self.tree.match(topic)
            for members in (each.sessions, *(group.members for group in each.groups.values()))
            for session, options in members.items()
        )

    def route(self, message: ApplicationMessage, retain: bool = False, sender: Session | None = None) -> None:
        # With No Local, the sender would otherwise still get the older retained message.
        if retain and sender is not None and sender.snapshots is not None:
            sender.snapshots.supersede(message.topic)
        if (matches := self._matches.get(topic := message.topic)) is None:
            matches = self.tree.match(topic)
            if sender and len(topic) <= CACHED_TOPIC_CHARACTERS:  # The topics of a run's events seldom recur.
                if len(self._matches) == CACHED_TOPICS:
                    self._matches.clear()
                self._matches[topic] = matches
        if len(matches) == 1:
            for session, options in matches[0].sessions.items():
                if session is not sender or not options.no_local:  # [3.8.3-3]
                    session.offer(message, options, retain)
        elif matches:
            matched: dict[Session, list[SubscriptionOptions]] = {}
            for subscribers in matches:
                for session, options in subscribers.sessions.items():
                    if session is not sender or not options.no_local:
                        matched.setdefault(session, []).append(options)
            for session, overlapping in matched.items():
                session.offer(message, merge(overlapping), retain)
        if self._groups:
            for subscribers in matches:
                for share, group in subscribers.groups.items():
                    member = self._choose(group, message.topic)
                    member.offer(message, group.members[member], retain, share)

    def route_to(self, session: Session | None, message: ApplicationMessage) -> None:
        """To this session alone, if it subscribes to the topic. A shared subscription could hand it to another."""
        matches = self.tree.match(message.topic)
        if session and (own := [each.sessions[session] for each in matches if session in each.sessions]):
            session.offer(message, merge(own), False)

    def route_at_qos_0(self, topic: str, payload: bytes) -> None:
        """For chunks and for messages to workers, which no session is to store."""
        self.route(ApplicationMessage(topic, payload, 0))

    def _choose(self, group: ShareGroup, topic: str) -> Session:
        """A member that the ACL file does not let read the topic is passed over, or the message would be lost."""
        chosen = group.choose()
        if self._acl is None or not self._acl.rules_out(*chosen.key, topic, publishing=False):
            return chosen
        for member in chain(group.connected, group.members):
            if not self._acl.rules_out(*member.key, topic, publishing=False):
                if member in group.connected:
                    group.connected.move_to_end(member)
                return member
        return chosen

    def _route_event(self, topic: str, payload: bytes, retained: bool) -> None:
        self.route(ApplicationMessage(topic, payload, EVENT_QOS), retained)

    def _hand_on(self, session: Session, shares: set[str]) -> None:
        for delivery in session.deliveries.give_back(shares):
            group = self._groups[delivery.share]
            options = group.members[member := self._choose(group, delivery.topic)]
            delivery.qos, delivery.identifiers = min(delivery.qos, options.qos), options.identifiers
            member.deliveries.enqueue(delivery)
