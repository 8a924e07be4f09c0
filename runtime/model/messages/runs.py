"""What the engine tells a run: the outcomes of its operations, the time, and trouble."""

from __future__ import annotations

from ...structs import often_assigned
from ...values.failures import Failure
from ..records import Cost, Link
from .addressed import ToLeader, ToNode, ToOperation, ToRun


class PauseChild(ToRun):
    """The run's parent was paused, or unless `paused`, goes on."""

    parent: str
    paused: bool
    reason: str | None = None


class Wake(ToRun):
    """Give the run the current time, and any entries that its code has not had yet."""


class Fault(ToRun):
    """The engine has failed on a message for this run, which is to be blocked."""


class Mismatched(ToRun):
    """The code cannot replay this run, and its workflow asks for a restart then."""


class Lost(ToRun):
    """A row of this run was damaged. With `lock`, the row was another run's if this one no longer holds that lock."""

    nonce: bytes
    what: str
    lock: tuple[str, int] | None = None


class Repeat(ToRun):
    """A damaged message may have been a request of this run, or the answer, so its open requests are sent again."""


@often_assigned
class Finish(ToOperation):
    """An operation has its outcome; with `pause`, only one attempt has."""

    output: bytes | None = None
    error: Failure | None = None
    cost: Cost | None = None
    pause: int | None = None

    @classmethod
    def of(
        cls, link: Link, output: bytes | None = None, error: Failure | None = None, cost: Cost | None = None
    ) -> Finish:
        return cls(link.run, link.nonce, link.step, link.invocation, output, error, cost)


class Spent(ToOperation):
    """A cost that is reported apart from its operation's outcome. For a child it is the total so far."""

    cost: Cost

    @classmethod
    def of(cls, link: Link, cost: Cost) -> Spent:
        return cls(link.run, link.nonce, link.step, link.invocation, cost)


class Probe(ToLeader):
    """Asks for a `Drained` once all input from before the steady time `at` has been passed on."""

    node: int
    at: int


class Drained(ToNode):
    """The answer to a `Probe`. It follows all messages from before `at`, or unless `fully`, those already submitted."""

    at: int
    fully: bool = True
