"""Tells a client of MQTT 5 how its command turned out: in the acknowledgement, and on the Response Topic."""

from typing import NamedTuple

from ...packets.codes import PUBACK, PUBREC, Reason
from ...packets.connect import ConnectPacket
from ...packets.message_properties import read_application_properties, write_application_properties
from ...packets.publish import PublishPacket, write_failed_ack
from ...runtime.errors import Code, Rejected, printable
from ...runtime.model.messages import Accepted
from ...runtime.model.records import Caller
from ...runtime.model.requests import ReplyTo
from ...runtime.model.responses import response_topic_fault
from ...topics.access import Principal
from ...topics.commands import RUN, START
from ...topics.grammar import reply_topic
from .broker import MqttBroker
from .message import EVENT_QOS, ApplicationMessage
from .pending_acks import PendingAcks
from .session import Session

REASONS = {
    Code.UNKNOWN_WORKFLOW: Reason.TOPIC_NAME_INVALID,
    Code.UNKNOWN_RUN: Reason.TOPIC_NAME_INVALID,
    Code.UNKNOWN_SIGNAL: Reason.TOPIC_NAME_INVALID,
    Code.UNKNOWN_UPDATE: Reason.TOPIC_NAME_INVALID,
    Code.UNKNOWN_QUERY: Reason.TOPIC_NAME_INVALID,
    Code.BAD_TOPIC: Reason.TOPIC_NAME_INVALID,
    Code.BAD_PAYLOAD: Reason.PAYLOAD_FORMAT_INVALID,
    Code.INVALID_INPUT: Reason.PAYLOAD_FORMAT_INVALID,
    Code.TOO_LARGE: Reason.QUOTA_EXCEEDED,
    Code.FORBIDDEN: Reason.NOT_AUTHORIZED,
}


class SenderRights(NamedTuple):
    """What the ACL lets the sender of one message do, besides sending it."""

    publishes_response: bool  # On the message's Response Topic.
    reads_answer: bool  # It could read all that the answer to this command says anyway.
    reads_reply: bool  # The sender could read the command's reply anyway, if it gets one.


ALL_RIGHTS, NO_RIGHTS = SenderRights(True, True, True), SenderRights(False, False, False)
ON_REPLY_TOPIC = ReplyTo()


class Answers:
    def __init__(self, broker: MqttBroker, session: Session, acks: PendingAcks, request: ConnectPacket) -> None:
        self._broker = broker
        self._prefix = broker.service.prefix
        self._session = session
        self._acks = acks
        self._caller = Caller(session.key[1], session.key[0], "mqtt")
        self._room_for_reasons = request.max_packet_bytes if request.wants_reasons else 0

    async def ask_rights(self, principal: Principal, packet: PublishPacket) -> SenderRights:
        """Asked before the message is handled, since an answer cannot wait for the ACL."""
        topic = read_application_properties(packet.properties).response_topic if packet.properties else None
        publishes = topic is None or await self._broker.access.may_publish(principal, topic)
        is_answered = (packet.qos or topic is not None) and self._broker.service.owns(packet.topic)
        if not is_answered:
            return SenderRights(publishes, True, True)
        replied = reply_topic(packet.topic[len(self._prefix) + 1 :].split("/"))
        if replied is None:
            return SenderRights(publishes, await self._may_read_answer(principal, packet.topic), True)
        reads_reply = await self._may_read(principal, replied.subtopic)
        if replied.spec is RUN and not reads_reply:
            reads_reply = await self._may_read(principal, replied.subtopic.replace("/reply/run", "/events/result"))
        return SenderRights(publishes, reads_reply or await self._may_read_answer(principal, packet.topic), reads_reply)

    def way_back(self, command: PublishPacket, rights: SenderRights) -> ReplyTo:
        """Where a command's reply goes. Raises `Rejected` if its Response Topic would show what the sender may not
        read.
        """
        topic, correlation_data, _, _ = read_application_properties(command.properties)
        if topic is None or response_topic_fault(topic, self._prefix):
            return ON_REPLY_TOPIC
        replied = None if rights.reads_reply else reply_topic(command.topic[len(self._prefix) + 1 :].split("/"))
        if replied and replied.spec is not RUN:
            where = f"{self._prefix}/{replied.subtopic[:500]}"
            raise Rejected(Code.FORBIDDEN, f"the ACL does not let this client read the reply, on {where}")
        return ReplyTo(
            topic, correlation_data, None if rights.publishes_response else self._session.key, rights.reads_reply
        )

    def respond(self, to: ReplyTo, payload: bytes) -> None:
        broker, properties = self._broker, write_application_properties(correlation_data=to.correlation_data)
        response = ApplicationMessage(to.response_topic or "", payload, EVENT_QOS, properties=properties)
        if to.only_for is None:
            broker.subscriptions.route(response)
        else:
            broker.subscriptions.route_to(broker.sessions.by_key.get(self._session.key), response)

    def answer(
        self,
        command: PublishPacket,
        rights: SenderRights,
        outcome: Accepted | Rejected,
        payload_hash: str | None,
    ) -> None:
        """Call just before the command's commit is reported to `PendingAcks`."""
        if not rights.reads_answer and payload_hash is not None:  # Without a hash, no run was looked at.
            outcome = self._discreet(command.topic, outcome)
        if isinstance(outcome, Rejected) and command.packet_id:
            self._refuse(command, outcome)
        if command.properties:
            self._respond(command, rights, outcome, payload_hash)

    def _refuse(self, command: PublishPacket, why: Rejected) -> None:
        reason = REASONS.get(why.code, Reason.IMPLEMENTATION_SPECIFIC_ERROR)
        kind, text = PUBACK if command.qos == 1 else PUBREC, printable(str(why)[:1000])
        self._acks.replace_oldest(write_failed_ack(kind, command.packet_id, reason, text, self._room_for_reasons))
        # A refusal frees the packet id [4.3.3-9], and no crash may make its next use look like a repeat.
        if command.qos == 2 and self._session.release_received(command.packet_id):
            self._broker.store.commit(self._acks.postpone())

    def _respond(
        self, command: PublishPacket, rights: SenderRights, outcome: Accepted | Rejected, payload_hash: str | None
    ) -> None:
        broker, (topic, correlation_data, _, _) = self._broker, read_application_properties(command.properties)
        if topic is None:
            return
        if fault := response_topic_fault(topic, self._prefix):
            why = Rejected(Code.BAD_TOPIC, f"{fault}, so none was used")
            broker.service.runtime.reject(command.topic, self._caller, why)
            return
        if payload := broker.service.response(command.topic, self._caller, outcome, payload_hash):
            only_for = None if rights.publishes_response else self._session.key
            self.respond(ReplyTo(topic, correlation_data, only_for), payload)

    def _levels(self, topic: str) -> tuple[str, bool, list[str]]:
        """A command's target, whether it is a start, and the levels after its target."""
        target, *rest = topic[len(self._prefix) + 1 :].split("/")
        return target, bool(rest) and rest[0] in (*START.spellings, *RUN.spellings), rest

    async def _may_read_answer(self, principal: Principal, topic: str) -> bool:
        target, is_start, rest = self._levels(topic)
        if is_start and (len(rest) != 2 or await self._may_read(principal, f"{rest[1]}/events/state")):
            return True
        return all([await self._may_read(principal, f"{target}/{each}") for each in ("accepted", "rejected")])

    async def _may_read(self, principal: Principal, subtopic: str) -> bool:
        access, topic = self._broker.access, f"{self._prefix}/{subtopic}"
        return await access.may_subscribe(principal, topic) and await access.may_receive(principal, topic)

    def _discreet(self, topic: str, outcome: Accepted | Rejected) -> Accepted | Rejected:
        """Says only whether the command was taken, and nothing of the run that it names."""
        target, is_start, rest = self._levels(topic)
        why = f"the ACL does not let this client read {self._prefix}/{target}/rejected, which says why"
        if rest == ["get"]:
            return Rejected(Code.FORBIDDEN, f"the ACL does not let this client read the answers under {target}")
        if isinstance(outcome, Accepted):
            return Accepted(rest[1] if is_start and len(rest) == 2 else outcome.id if is_start else target)
        if outcome.code is Code.BAD_TOPIC or (is_start and outcome.code is not Code.CONFLICT):
            return outcome
        return Rejected(Code.CONFLICT, f"the command was refused; {why}")
