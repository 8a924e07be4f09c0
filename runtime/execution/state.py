"""What all parts of an execution share."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from ..api.workflow import Workflow
from ..errors import UnreadableValue, UsageError, printable
from ..model.backlog import InputEntry
from ..model.records import Caller, Checkpoint, CleanUp, Cost, Run
from ..model.requests import ReplyBody
from ..sandbox.asyncio_internals import running_loop
from ..sandbox.loop import RunLoop
from ..sandbox.reach import Reaches
from ..sandbox.watchdog import Watchdog
from ..settings import Settings
from ..structs import often_assigned
from ..values.cbor import decode
from .definition import Definition
from .late_input import InputQueue, Late, LateInput
from .mailbox import UnreadCounts
from .outcome import Outcome
from .waiting import Waits

logger = logging.getLogger("mqttflow")

_READ_BY_QUERIES = ("cost", "now")


@often_assigned
class RunState(Struct, eq=False):
    run: Run
    definition: Definition
    limits: Settings
    reaches: Reaches
    watchdog: Watchdog
    loop: RunLoop
    waits: Waits
    progress: bytes | None
    tags: dict[str, str] | None
    caller: Caller = Caller()
    is_replica: bool = False  # A replica only serves queries, so its replay may reach the run's end.
    is_preview: bool = False  # What the code does now is thrown away, and it will do it again.
    querying: bool = False
    # Where the code is in its journal.
    entry: int = 0
    attempt: int = 1
    cost: Cost | None = None
    replaying: bool = False
    recorded: deque[Checkpoint] | None = None  # What the code must ask for next, on replay.
    message_time: int | None = None  # While a `where` looks at a message.
    carrying: bool = False  # After `continue_as_new`, the code begins once all that was carried over is in.
    late: LateInput | None = None
    # What the code has made of it.
    workflow: Workflow | None = None
    unread: int = 0  # Signals, and messages in open inboxes.
    unread_counts: UnreadCounts = field(default_factory=UnreadCounts)  # Also of inboxes that are closed or gone.
    handling: int = 0  # Signal handlers that are under way.
    patches: dict[str, bool] = {}
    replies: tuple[tuple[str, ReplyBody], ...] = ()  # Of update handlers, by subject, for the driver to send.
    next_input: bytes | None = None  # Given to `continue_as_new`.
    cleaning_up: CleanUp | None = None
    outcome: Outcome | None = None

    def is_running(self) -> bool:
        return running_loop() is self.loop

    def read(self, data: bytes) -> Any:
        try:
            return decode(data)
        except UnreadableValue as error:
            self.loop.block("UnreadableValue", f"{error}. Restore the class, then resume.")

    def check_inside(self, method: str) -> None:
        if running_loop() is not self.loop:
            if self.querying:
                if method in _READ_BY_QUERIES:
                    return
                raise UsageError(f"a query may only read, so it cannot use ctx.{method}; make it an @on_update")
            raise UsageError(
                f"ctx.{method} belongs in `run`, not in a step or an atomic: "
                "call it there, and pass the result to the step as an argument"
            )

    def holds_back(
        self, entry: InputEntry, queue: InputQueue, leftover: tuple[str, str], deliver: Callable[[], None]
    ) -> bool:
        """Whether it came after a deadline whose timer still waits for other input. Then `deliver` comes later."""
        arrived = self.late.arrival_of(entry) if self.late else entry.arrived
        if not arrived or self.carrying or not self.loop.was_due_by(arrived):
            if self.late:
                self.late.let_pass(entry, queue)
            return False

        def release() -> None:
            self.unread -= 1
            self.unread_counts.add(leftover, -1)
            deliver()

        self.unread += 1
        self.unread_counts.add(leftover, 1)
        self.late = self.late or LateInput(self.loop)
        self.late.hold(Late(arrived, queue, entry, release))
        return True

    def report(self, context: dict[str, Any]) -> None:
        if not self.replaying:
            what = printable(f"{context['message']} ({type(context.get('exception')).__name__})")
            logger.warning("run %s: %s", self.run.id, what, extra=self.run.log_fields)
