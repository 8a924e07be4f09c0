"""The commands `pause` and `rerun`. `runs/pausing.py` and `runs/rerunning.py` carry them out."""

from __future__ import annotations

from dataclasses import dataclass

from ..commit.participant import Handlers, Participant
from ..model.messages import Accepted, Pause, Rerun
from ..model.names import check_sent
from ..runs.commands import Commands, check_unfinished
from ..runs.component import RunComponent
from ..runs.pausing import Pauses
from ..runs.rerunning import Reruns


@dataclass(eq=False)
class OperatorCommands(RunComponent, Participant):
    _commands: Commands
    _pauses: Pauses
    _reruns: Reruns

    def handlers(self) -> Handlers:
        return {Pause: self._commands.answering(self._pause), Rerun: self._commands.answering(self._rerun)}

    async def _pause(self, pause: Pause) -> Accepted:
        loaded = await self._commands.find(pause.id)
        check_unfinished(loaded.run, "be paused")
        return Accepted(loaded.run.id, duplicate=not await self._pauses.pause(loaded, pause.caller, pause.reason))

    async def _rerun(self, rerun: Rerun) -> Accepted:
        loaded, key = await self._commands.find(rerun.id), None
        if rerun.key is not None:
            check_sent(rerun.key, "the rerun's key")
            key = f"/rerun/{rerun.key}"  # A signal's key begins with its name, which is never empty.
            if await self._runs.has_key(loaded, key):
                return Accepted(loaded.run.id, duplicate=True)
        return Accepted(loaded.run.id, plan=await self._reruns.rerun(loaded, rerun, key))
