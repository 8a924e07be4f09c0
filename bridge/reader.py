"""The side of the bridge that exists once: it reads commands and device messages, answers, and sends the outbox."""

from __future__ import annotations

import asyncio
from collections import deque
from functools import partial

from msgspec.structs import replace

from ..packets.client import Incoming
from ..packets.message_properties import write_application_properties
from ..runtime.errors import Code, Rejected, SetupError, printable
from ..runtime.model.filters import matches
from ..runtime.model.messages import Accepted
from ..runtime.model.records import Caller, MessageProperties
from ..runtime.model.requests import ReplyTo
from ..runtime.model.responses import response_topic_fault
from ..runtime.model.rows import Outgoing, TransportRecord
from ..runtime.model.tags import tag_texts
from ..runtime.model.tracing import with_trace
from ..topics.access import TopicRights
from ..topics.commands import CBOR_SUFFIX, COMMANDS
from ..topics.grammar import is_engines
from ..topics.operating import Requester
from ..topics.service import Service
from .copies import Copies
from .events import KEPT_ANSWERS, Events
from .link import BridgeLink, OnAcknowledged, ReportRejection, logger
from .loopback import Loopback
from .options import BridgeOptions
from .outbox import Outbox
from .retain_flags import Empty, RetainFlags
from .retained_reads import OnRetained, TopicReads
from .session import BridgeSession, Facts
from .subscription_ids import came_live, subscription_id
from .subscriptions import BridgeSubscriptions, command_filters
from .workers import BridgeWorkers

CALLER = Caller(None, None, "mqtt")  # A broker does not say who published.
ON_REPLY_TOPIC = ReplyTo()
HELD_BYTES = 128 * 2**20  # Nothing slows down QoS 0, so while this much awaits its commit, more is dropped.
MENDING_SECONDS = 0.25  # Two servers on one prefix would otherwise correct each other at full speed.
DOUBTFUL = (
    "this broker hides the retain flag, so an empty message after a command that may have been retained is taken "
    "as clearing it; if it was meant as a command, send it again"
)


class BridgeReader:
    """Serves from one start to the next stop, over any number of connections. It is the engine's `Gateway`."""

    def __init__(self, service: Service, options: BridgeOptions, report: ReportRejection, events: Events) -> None:
        self.caught_up_at: int | None = None  # A steady time. What arrives from now on reached the broker after it.
        self._service = service
        self._report = report
        self._events = events
        self._response_topics = options.response_topics
        self._stem = f"{service.prefix}/"
        self._max_bytes = service.runtime.settings.max_message_bytes
        filters = command_filters(service.prefix, all_of_it=options.protocol == "5")  # MQTT 5 has No Local.
        self._command_ids = {subscription_id(each) for each in filters}
        self._session = BridgeSession(service.runtime)
        for spec in COMMANDS:
            if spec.takes_value:
                self._session.dotted.add(f"{self._stem}+/{spec.name}{CBOR_SUFFIX}/#")
        self._copies = Copies(self._session)
        self._subscriptions = BridgeSubscriptions(filters, self._session, self._copies.subscribed, report)
        self._outbox = Outbox(service.runtime, self._session, self._subscriptions)
        self._reads = TopicReads(self._outbox, self._subscriptions)
        self._workers = BridgeWorkers(service.runtime, self._subscriptions)
        self._own_stems = (self._stem, self._workers.channel.stem)
        self._answers: deque[tuple[str, bytes, bool, bytes]] = deque(maxlen=KEPT_ANSWERS)
        self._flags = RetainFlags(service.runtime, self._session, lambda topic: self._answer(topic, b"", True))
        self._forged: set[str] = set()
        self._status = b"offline"
        self._reading = True
        self._link: BridgeLink | None = None
        # The broker has let the sender publish its request, and tells us no more.
        self._requester = Requester(TopicRights(), lambda topic, payload: self._answer(topic, payload, False))
        self._feed = service.feed(self._answer_after_events)

    @property
    def idle(self) -> bool:
        return not self._answers and self._outbox.idle

    def had_session(self) -> bool:
        return self._session.exists

    def copies_withheld(self, topic: str) -> int:
        """At most how many copies of a message, one for each filter, an MQTT 3.1.1 broker numbers and does not send."""
        if self._link is None or self._link.is_v5:
            return 0
        return len(self._session.filters.match(topic)) + 1

    async def start(self) -> None:
        for answers in ("accepted", "rejected", "reply/#"):
            self._feed.watch(f"{self._stem}+/{answers}")
        await self._session.load()
        await self._flags.load()
        await self._service.runtime.attach(self)

    def stop_reading(self) -> None:
        """What arrives from now on is not acknowledged, so the broker keeps it for the next start."""
        self._reading = False
        self._workers.close()

    def stop(self) -> None:
        self._service.runtime.detach(self)
        self._workers.close()
        self._feed.close()

    def attach(self, link: BridgeLink) -> None:
        """Call before the link connects, since the session's backlog follows the CONNACK at once."""
        self._link = link
        self._copies.forget()
        link.senders += [self._subscriptions.send, self._flags.send, self._send_answers, self._outbox.send]
        if not link.is_v5:
            self._outbox.expect_old_echoes()

    async def open(self, link: BridgeLink, loopback: Loopback) -> None:
        session, definitions = self._session, self._service.definitions
        sends_copies = not link.has_ids and await loopback.sends_copies()
        for topic in {*session.facts.definitions, *definitions}:
            self._answer(topic, definitions.get(topic, b""), True)
        changes_dots = session.facts.changes_dots if link.changes_dots is None else link.changes_dots
        session.learn(facts := Facts(sends_copies, tuple(definitions), changes_dots, session.facts.keeps_flags))
        self._subscriptions.open(link, loopback)
        await self._subscriptions.settled()
        if self._subscriptions.refused_commands:
            raise SetupError(f"the broker does not let the bridge subscribe to {self._stem}#; change its ACL")
        if link.has_ids and link.session_present and not facts.keeps_flags:
            await self._subscriptions.renew()
        session.learn(replace(facts, keeps_flags=link.has_ids))
        self._flags.open(link, loopback)
        self._outbox.open(link, loopback)
        self._workers.open(link)
        self.announce(b"online")

    def announce(self, status: bytes) -> None:
        self._status = status
        self._answer(f"{self._stem}status", status, True)

    def detach(self) -> None:
        self._link = self.caught_up_at = None
        self._status = b"offline"
        self._session.peeking([], False)
        self._workers.close()
        self._flags.close()
        self._subscriptions.close()
        self._outbox.close()
        self._answers = deque((answer for answer in self._answers if not answer[2]), KEPT_ANSWERS)

    def receive(self, link: BridgeLink, message: Incoming) -> None:
        if not self._reading:
            return
        if self._session.facts.changes_dots:
            message.topic = self._session.dotted.restore(message.topic)
        is_command = message.topic.startswith(self._stem)
        if not is_command:
            replayed = message.retain and not came_live(message.subscriptions)
            if replayed:
                self._copies.replayed(message)
                self._reads.replayed(message.topic, message.payload, _properties_of(message))
        elif self._command_ids.isdisjoint(message.subscriptions):
            # With identifiers, it came by a run's filter such as `#`, or by ours from before a change of settings.
            replayed = message.retain or (bool(message.subscriptions) and self._is_covered(message))
        else:
            replayed = False  # On our own subscription, the retain flag is the publisher's.
        if not replayed and (self._copies.is_copy(message) or self._outbox.is_echo(message)):
            link.acknowledge(message)
        elif message.topic.startswith(self._workers.channel.stem):
            if not replayed:
                self._workers.channel.receive(message.topic, message.payload, CALLER)
            link.acknowledge(message)
        elif not message.packet_id and link.held_bytes > HELD_BYTES:
            self._report(message.topic, Rejected(Code.TOO_LARGE, "the store is behind, so a QoS 0 message was dropped"))
        elif is_command:
            self._command(link, message, replayed)
        else:
            self._message(link, message, replayed)

    # The engine's gateway. No run hears the engine's own topics.

    def listen(self, topic_filter: str) -> None:
        if not topic_filter.startswith(self._own_stems):
            self._subscriptions.listen(topic_filter)

    def unlisten(self, topic_filter: str) -> None:
        if not topic_filter.startswith(self._own_stems):
            self._subscriptions.unlisten(topic_filter)

    def fetch_retained(self, topic_filter: str, done: OnAcknowledged) -> None:
        if topic_filter.startswith(self._own_stems):
            done()
        else:
            self._subscriptions.fetch_retained(topic_filter, done)

    def read_retained(self, topic: str, done: OnRetained) -> None:
        self._reads.read(topic, done)

    def send(self, outgoing: Outgoing) -> None:
        self._outbox.add(outgoing)

    def _is_covered(self, message: Incoming) -> bool:
        """Whether a copy comes by a subscription to commands, with the retain flag as it was published."""
        return any(subscription_id(each) in self._command_ids for each in self._session.filters.match(message.topic))

    def _command(self, link: BridgeLink, message: Incoming, replayed: bool) -> None:
        topic, payload = message.topic, message.payload
        if is_engines(topic[len(self._stem) :].split("/")):
            if link.is_v5 and not replayed and (message.retain or not link.has_ids):
                self._mend_soon(topic, payload)  # MQTT 5 does not send our own messages back.
            link.acknowledge(message)
            return
        if replayed:
            if not link.has_ids:
                self._flags.replayed(link, topic)
            link.acknowledge(message)
            return
        kind, done = Empty.COMMAND, link.hold(message)
        records: list[TransportRecord] = []
        if link.has_ids:
            if message.retain and payload:
                self._answer(topic, b"", True)
        elif payload:
            records = self._flags.command(topic)
            link.wake()
        else:
            kind, records = self._flags.empty(topic)
        self._check_response_topic(message)
        on_outcome, reply_to, respond = None, ON_REPLY_TOPIC, None
        if response_topic := message.response_topic:
            on_outcome = partial(self._respond, message)
            if not response_topic_fault(response_topic, self._service.prefix):
                reply_to, respond = ReplyTo(response_topic, message.correlation), partial(self._send_response, message)
        if kind is Empty.COMMAND:
            caller = with_trace(CALLER, properties := _properties_of(message))
            self._service.command(
                topic,
                payload,
                caller,
                done,
                retain=message.retain,
                records=records,
                on_outcome=on_outcome,
                reply_to=reply_to,
                respond=respond,
                requester=self._requester,
                tags=tag_texts(properties.user_properties) if properties else (),
                waited=self._waited(),
            )
        elif kind is Empty.ECHO:
            self._service.runtime.write(records, done)
        else:
            self._service.refuse(
                topic, CALLER, Rejected(Code.BAD_PAYLOAD, DOUBTFUL), done, records=records, on_outcome=on_outcome
            )

    def _mend_soon(self, topic: str, payload: bytes) -> None:
        if topic == f"{self._stem}status" and payload == self._status:
            return  # Our own "offline" from before this connection.
        if not self._forged:
            asyncio.get_running_loop().call_later(MENDING_SECONDS, self._mend)
        if len(self._forged) < KEPT_ANSWERS:
            self._forged.add(topic)

    def _mend(self) -> None:
        """Publish the right message again where another client has retained something on the engine's topics."""
        forged, self._forged = self._forged, set()
        logger.warning("another client published on %s; forbid that in the ACL", printable(min(forged)[:300]))
        fixed = {f"{self._stem}status": self._status, **self._service.definitions}
        for topic in forged:
            if topic in fixed:
                self._answer(topic, fixed[topic], True)
            else:
                self._events.mend(topic)

    def _message(self, link: BridgeLink, message: Incoming, replayed: bool) -> None:
        topic, payload = message.topic, message.payload
        if message.retain and not payload:  # That clears the topic, and is no reading.
            link.acknowledge(message)
        elif len(payload) > self._max_bytes:
            why = f"a message of {len(payload):,} bytes reached no run, as the limit is {self._max_bytes:,}"
            self._report(topic, Rejected(Code.TOO_LARGE, why))
            link.acknowledge(message)
        elif replayed or link.held_bytes or self._service.wants(topic, payload, partial(_properties_of, message)):
            # With bytes held, a command under way may yet subscribe to it.
            self._check_response_topic(message)
            self._service.message(
                topic,
                payload,
                CALLER,
                link.hold(message),
                retained=replayed,
                waited=None if replayed else self._waited(),
                properties=_properties_of(message),
            )
        else:
            link.acknowledge(message)

    def _waited(self) -> float | None:
        return self.caught_up_at and (self._service.runtime.clock.steady() - self.caught_up_at) / 1e6

    def _check_response_topic(self, message: Incoming) -> None:
        """Answers go out with the bridge's rights, so a Response Topic that the operator has not allowed is removed."""
        topic, allowed = message.response_topic, self._response_topics
        if topic and allowed != "#" and not matches(allowed, topic):
            message.response_topic = None
            why = f"its Response Topic is not under {allowed} (--broker-response-topics), so none was used"
            self._report(message.topic, Rejected(Code.FORBIDDEN, why))

    def _respond(self, command: Incoming, outcome: Accepted | Rejected, payload_hash: str | None) -> None:
        topic = command.response_topic or ""
        if fault := response_topic_fault(topic, self._service.prefix):
            self._report(command.topic, Rejected(Code.BAD_TOPIC, f"{fault}, so none was used"))
        elif payload := self._service.response(command.topic, CALLER, outcome, payload_hash):
            self._send_response(command, payload)

    def _send_response(self, command: Incoming, payload: bytes) -> None:
        properties = write_application_properties(correlation_data=command.correlation)
        self._answer_after_events(command.response_topic or "", payload, False, properties)

    def _answer_after_events(self, topic: str, payload: bytes, retain: bool, properties: bytes = b"") -> None:
        """Send an answer after the commit's events, so that a client never reads an older state after `accepted`."""
        answer = partial(self._answer, topic, payload, retain, properties)
        asyncio.get_running_loop().call_soon(self._events.then, answer)

    def _answer(self, topic: str, payload: bytes, retain: bool, properties: bytes = b"") -> None:
        self._answers.append((topic, payload, retain, properties))
        if self._link:
            self._link.wake()

    def _send_answers(self) -> None:
        link, answers = self._link, self._answers
        while link and answers and link.room > 0:
            topic, payload, retain, properties = answers.popleft()
            link.publish(topic, payload, retain, None, 1, properties)


def _properties_of(message: Incoming) -> MessageProperties | None:
    """The bridge cannot know what the sender may publish, so no run hears a reply to it."""
    sent = (message.response_topic, message.correlation, message.content_type, message.user_properties)
    return None if sent == (None, None, None, ()) else MessageProperties(*sent, reply_only_to=CALLER)
