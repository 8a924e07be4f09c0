"""Something that a run has asked the engine to do, as the future that its code awaits, and how the engine does it."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from ..model.messages import EngineMessage
from ..model.records import Cause, Checkpoint, Kind, Link, Run
from ..sandbox.callbacks import Callback
from ..sandbox.loop import RunFuture, RunLoop
from .call import Call


class Action(Enum):
    """What a run's code wants done with an operation."""

    ISSUE = auto()
    RETRY = auto()
    STOP = auto()
    RELEASE = auto()


class Operation(RunFuture):
    __slots__ = ("actions", "backoff", "cancel_message", "cancelling", "checkpoint", "handler", "request")

    _loop: RunLoop
    handler: OperationHandler
    checkpoint: Checkpoint
    request: Call | EngineMessage
    actions: list[tuple[Action, Operation]]
    backoff: Callback | None
    cancelling: bool
    cancel_message: Any

    def cancel(self, msg: Any = None) -> bool:
        """Only requests the cancel. The awaiting task gets it once the work has really stopped."""
        if self.done():
            return False
        self.cancel_message = msg
        if not self.cancelling:
            self.cancelling = True
            self._loop.stopping += 1
            self.actions.append((Action.STOP, self))
        return True

    def confirm_cancel(self) -> None:
        super().cancel(self.cancel_message)
        self._loop.operation_stopped()


class Effects(Struct):
    """What a handler can have the engine do."""

    post: Callable[[EngineMessage], None]
    launch_body: Callable[[Run, Checkpoint, Call], bool]  # False if an attempt is under way already.
    cancel_body: Callable[[Link], bool]  # False if no attempt is under way.


class OperationHandler:
    """Everything that differs between the kinds of operation. `kinds/table.py` has one handler for each.

    The defaults suit an operation that is one message to the engine, which soon answers with a `Finish`.
    """

    cause = Cause.STEP
    """The cause of the turn that the operation's outcome begins."""
    is_wait = False
    """Whether the operation waits for somebody else, perhaps for days. Any other makes the run `running`."""
    runs_body = False
    """Whether its work is the user's function in this process. A restart cuts that short, unlike a stored message."""
    guards_bodies = False
    """Whether its release waits until the run's step bodies have stopped, even if the run is ended by force."""
    repeats_success = False
    """Whether a resume that goes back to before its outcome repeats it even if it succeeded."""
    is_repeatable = False
    """Whether its message may be sent again if it may have been lost. A signal or a publish would arrive twice."""
    awaits_run = False
    """Whether it lasts until its target run ends. That run reports its total cost, and is resumed with it."""
    holds = False
    """Whether its success gives the run something that lasts until it is released, and does nothing else."""
    writes_tables = False
    """Whether its body runs inside a commit and changes the tables, which no idempotency key keeps from repeating."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    @property
    def is_irrevocable(self) -> bool:
        """Whether it takes effect once it is launched, whatever becomes of its run."""
        return not (self.runs_body or self.is_repeatable or self.is_wait)

    def launch(self, effects: Effects, run: Run, operation: Operation) -> bool:
        """Begin an attempt, the first or a repeated one. False if none was begun."""
        assert not isinstance(operation.request, Call)
        effects.post(operation.request)
        return True

    def stop(self, effects: Effects, run: Run, checkpoint: Checkpoint) -> bool:
        """The code has cancelled it. True if it has stopped, and False if a `Finish` will say when."""
        return checkpoint.parked

    def release(self, run: Run, checkpoint: Checkpoint) -> EngineMessage | None:
        """The message that frees whatever it may hold outside its run. A repeat must do no harm."""
        return None
