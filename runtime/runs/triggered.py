"""What a trigger asks for: a new run under the next free id, or a signal or a restart for the one that has it."""

from __future__ import annotations

from dataclasses import dataclass

from ..api.message import Message
from ..api.trigger import Trigger
from ..commit.participant import Handlers, Participant
from ..errors import Code, Rejected
from ..execution.definition import Definition
from ..model.messages import Accepted, Triggered
from ..model.names import MAX_BYTES, TRIGGER_SIGNAL, check_sent
from ..model.records import RUN_TRIGGER_HOPS, Restart
from ..model.rows import Alias
from ..model.tags import Tags, from_parameters
from ..values.cbor import decode
from .commands import Commands, has_not_begun
from .component import RunComponent
from .replays import Replays

MAX_TRIGGER_HOPS = 100


@dataclass(eq=False)
class TriggerCommands(RunComponent, Participant):
    _replays: Replays
    _commands: Commands

    def handlers(self) -> Handlers:
        return {Triggered: self._commands.answering(self._trigger)}

    async def _trigger(self, trigger: Triggered) -> Accepted:
        definition = self._runner.definitions[trigger.workflow]
        check_sent(trigger.id, f"the id that a trigger of {trigger.workflow} made")
        alias = await self._commits.row(Alias, trigger.id) or Alias(trigger.id, 1)
        while True:
            id = trigger.id if alias.n == 1 else f"{trigger.id}~{alias.n}"
            loaded = await self._runs.find(id)
            if loaded and (trigger.signal or trigger.restart) and not loaded.execution:
                await self._replays.wake(loaded)
                loaded = await self._runs.find(id)  # Waking may have continued it as new.
            if loaded is None or loaded.run.ended is None:
                break
            alias = Alias(alias.id, alias.n + 1)
        if loaded is None:
            if trigger.hops % RUN_TRIGGER_HOPS > MAX_TRIGGER_HOPS:
                raise Rejected(
                    Code.TOO_LARGE,
                    f"{MAX_TRIGGER_HOPS} runs in a row have triggered the next, so {trigger.workflow} "
                    "was not started; break the loop, or repeat with ctx.continue_as_new()",
                )
            if len(id.encode()) > MAX_BYTES:
                raise Rejected(Code.BAD_TOPIC, f"the id {id!r} is over {MAX_BYTES} bytes; shorten the trigger's id")
            numbered = Triggered(id, trigger.caller, None, None, trigger.workflow, b"", False, trigger.hops)
            self._commands.create(numbered, definition, trigger.message, (), None, _tags_of(trigger, definition))
            if alias.n > 1:
                self._commits.batch.put(alias)
        elif loaded.run.workflow != trigger.workflow:
            raise Rejected(Code.CONFLICT, f"run {id} exists, and is a {loaded.run.workflow}; change the trigger's id")
        elif trigger.restart:
            self._runs.change(loaded)
            # Only the newest restart counts.
            loaded.run.restart = Restart(trigger.message, trigger.caller, trigger.hops)
            if has_not_begun(loaded.run):
                self._commands.record_cancel(loaded, trigger.caller, force=False)
                await self._driver.endings.force(loaded)
            elif not loaded.run.cancelling:
                self._commands.record_cancel(loaded, trigger.caller, force=False)
        elif trigger.signal:
            # If the run is past reading it, its end passes it on to the next, behind those that came before.
            self._commands.deliver(loaded, TRIGGER_SIGNAL, trigger.message, trigger)
        return Accepted(id)


def _tags_of(trigger: Triggered, definition: Definition) -> Tags | None:
    if not any(isinstance(each, Trigger) and each.pattern.names for each in definition.cls.triggers):
        return None
    message = decode(trigger.message)
    return from_parameters(message.params) if isinstance(message, Message) else None
