"""What clients, triggers and other runs ask of a run, and the answers."""

from __future__ import annotations

from typing import NamedTuple

from ...errors import Code, Rejected
from ...values.payloads import Payload
from ..records import Caller, HeldAbove, Link
from ..requests import ReplyBody, ReplyTo
from ..reruns import RerunPlan
from .addressed import ToLeader, ToNode, ToRun


class Accepted(NamedTuple):
    id: str
    duplicate: bool = False
    reply: ReplyBody | None = None  # Of a command that has one, if it is known already.
    plan: RerunPlan | None = None


class Command(ToRun):
    """A request to a run, which is answered with `Accepted` or `Rejected`."""

    caller: Caller
    topic: str | None  # The topic that it arrived on, if its rejection should be kept.
    asker: Link | None  # The operation that awaits the outcome, if a run sent it.


class Start(Command):
    workflow: str
    payload: Payload
    hops: int = 0
    resume: bool = False  # The parent was resumed, so a child that failed goes on too.
    held_above: HeldAbove = ()
    tags: dict[str, str] | None = None  # From `tags.checked`.


class Signal(Command):
    name: str
    payload: Payload
    key: str | None = None
    arrived_after: int = 0  # A steady time before which it cannot have reached us.


class Invoke(Start):
    """A start whose reply is the run's result."""

    reply_to: ReplyTo | None = None


class Update(Command):
    name: str
    payload: Payload
    key: str | None = None
    arrived_after: int = 0
    reply_to: ReplyTo | None = None
    token: str | None = None  # For an update without a key: how a caller in this process recognises its reply.


class Query(Command):
    name: str
    payload: Payload
    key: str | None = None  # This key only names the reply topic.


class Cancel(Command):
    force: bool = False
    reason: str | None = None


class Resume(Command):
    reason: str | None = None


class Pause(Command):
    reason: str | None = None


class Rerun(Command):
    step: str | None  # None is the start.
    invocation: int | None = None
    force: bool = False
    dry_run: bool = False
    reason: str | None = None
    key: str | None = None


# Each has a row in `topics/commands.py`.
ClientCommand = Start | Invoke | Signal | Update | Query | Cancel | Resume | Pause | Rerun


class Triggered(Command):
    workflow: str
    message: bytes
    signal: bool
    hops: int
    arrived_after: int = 0
    restart: bool = False


class Answer(ToNode):
    """The outcome of a command that a node forwarded. Without a `code`, `text` is the accepted run's id."""

    request_id: int
    code: Code | None
    text: str
    duplicate: bool = False
    reply: ReplyBody | None = None
    plan: RerunPlan | None = None

    @classmethod
    def of(cls, reply: tuple[int, int], outcome: Accepted | Rejected) -> Answer:
        if isinstance(outcome, Rejected):
            return cls(*reply, outcome.code, outcome.message)
        return cls(*reply, None, outcome.id, outcome.duplicate, outcome.reply, outcome.plan)

    @property
    def outcome(self) -> Accepted | Rejected:
        if self.code:
            return Rejected(self.code, self.text)
        return Accepted(self.text, self.duplicate, self.reply, self.plan)


class Refused(ToLeader):
    at: int
    topic: str
    client_id: str | None
    code: Code
    message: str
    user: str | None = None
    payload: bytes | None = None
    payload_size: int = 0
