"""Starts the runs of scheduled workflows. A tick is part of its run's id, and is handled in one commit.

Only the leader does this. To learn whether the last run has ended it looks at that run, on whichever node.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from ..api.cron import Cron
from ..commit.alarms import Alarms
from ..commit.clock import LONGEST_DOWNTIME, MINUTE, PLAUSIBLE_FROM
from ..commit.participant import Participant
from ..durations import from_datetime, to_datetime
from ..model.messages import Start
from ..model.names import MAX_BYTES, shorten
from ..model.records import Caller
from ..model.rows import Schedule
from ..runs.component import RunComponent
from ..store.batch import Batch
from ..store.shards import shard_of
from ..values.cbor import encode
from ..values.payloads import Format, Payload

logger = logging.getLogger("mqttflow")

TICKS_AT_ONCE = 100  # The most ticks that one commit starts, and that may wait for their turn.
LONGEST_WAIT = 180 * MINUTE  # Set back by less than this, a schedule waits for the date and repeats no tick.


@dataclass(eq=False)
class Schedules(RunComponent, Participant):
    _alarms: Alarms

    def __post_init__(self) -> None:
        self._crons = {name: cron for name, each in self._runner.definitions.items() if (cron := each.cls.schedule)}
        self._awaited: dict[str, str] = {}  # By workflow: the run for whose end ticks wait.
        self._posted: set[str] = set()  # The ids of the runs that the open batch is to start.

    async def open(self) -> None:
        """Call from the commit loop."""
        if not self._commits.store.shards.leads:
            return
        for schedule in await self._commits.store.rows(Schedule):
            if schedule.workflow not in self._crons:  # If it comes back, it has missed nothing.
                self._commits.batch.delete(schedule)
        for workflow in self._crons:
            await self._tick(workflow)

    def batch_committed(self, batch: Batch) -> None:
        for change in batch.changes if self._awaited else ():
            if change.run.ended is not None and self._awaited.get(change.run.workflow) == change.run.id:
                self._set_alarm(change.run.workflow, 0)

    committed_elsewhere = batch_committed

    def changes_missed(self) -> None:
        for workflow in self._awaited:
            self._set_alarm(workflow, 0)

    def batch_closed(self, committed: bool) -> None:
        self._posted.clear()

    def _set_alarm(self, workflow: str, due: int) -> None:
        self._alarms.set(f"schedule {workflow}", due, partial(self._tick, workflow), wall=True)

    async def _tick(self, workflow: str) -> None:
        commits, cron = self._commits, self._crons[workflow]
        self._awaited.pop(workflow, None)
        if not commits.store.shards.leads:
            return
        upcoming = PLAUSIBLE_FROM
        if (now := commits.wall) >= PLAUSIBLE_FROM:  # Otherwise the board does not know the date yet.
            schedule = _corrected(await commits.row(Schedule, workflow) or Schedule(workflow, now), now)
            _take_due_ticks(schedule, cron, now)
            await self._start_runs(schedule, cron)
            commits.batch.put(schedule)
            following = next(cron.ticks(to_datetime(schedule.handled_at)), None)
            if following is None:
                return
            # A full queue is looked at again when the last run ends, and now and then in case its start was refused.
            upcoming = now + MINUTE if len(schedule.waiting) == TICKS_AT_ONCE else from_datetime(following)
        commits.after_commit.append(partial(self._set_alarm, workflow, upcoming))

    async def _start_runs(self, schedule: Schedule, cron: Cron) -> None:
        """Start or skip those of its waiting ticks that need not wait any longer."""
        workflow, ticks, schedule.waiting = schedule.workflow, schedule.waiting, ()
        for n, tick in enumerate(ticks):
            last = schedule.last_run
            if last and cron.overlap == "wait":
                self._awaited[workflow] = last  # Before the read, since another node may end that run meanwhile.
            if not last or cron.overlap == "allow" or not await self._is_unfinished(last, workflow):
                schedule.last_run = self._start(workflow, tick)
            elif cron.overlap == "wait":
                schedule.waiting = ticks[n:]
                return
            else:
                skipped = "the schedule of %s skips the tick at %s, because run %s has not ended"
                self._commits.after_commit.append(partial(logger.info, skipped, workflow, to_datetime(tick), last))
        self._awaited.pop(workflow, None)

    def _start(self, workflow: str, at: int) -> str:
        tick = to_datetime(at)
        id = f"{shorten(workflow, MAX_BYTES - 17)}-{tick:%Y%m%dT%H%M%SZ}"
        payload = Payload(Format.STORED, encode(tick, self._runner.limits))
        self._commits.post(Start(id, Caller(via="schedule"), f"schedule of {workflow}", None, workflow, payload))
        self._posted.add(id)
        return id

    async def _is_unfinished(self, id: str, workflow: str) -> bool:
        if id in self._posted:
            return True
        if (loaded := await self._runs.look_up(id)) is None:  # It is past its retention, or its start is on its way.
            for stored in await self._commits.store.stored_messages_for(shard_of(id)):
                if isinstance(start := self._commits.queue.read(stored), Start) and start.id == id:
                    return True
            loaded = await self._runs.look_up(id)
        return loaded is not None and loaded.run.ended is None and loaded.run.workflow == workflow


def _take_due_ticks(schedule: Schedule, cron: Cron, now: int) -> None:
    """Ticks for which there is no room stay behind `handled_at`, as if the server had been down."""
    if room := TICKS_AT_ONCE - len(schedule.waiting):
        ticks = [from_datetime(tick) for tick in cron.due(to_datetime(schedule.handled_at), to_datetime(now), room)]
        schedule.waiting += tuple(ticks)
        schedule.handled_at = ticks[-1] if len(ticks) == room else max(now, schedule.handled_at)


def _corrected(last: Schedule, now: int) -> Schedule:
    """A copy that says where a schedule goes on, given that either its last date or the present one may be wrong."""
    if last.handled_at - now > LONGEST_WAIT:
        return replace(last, handled_at=now, latest=last.handled_at)
    since = max(last.handled_at, last.latest) if last.latest <= now else last.handled_at
    if now - since > LONGEST_DOWNTIME:  # Years of ticks were not missed.
        since = now - MINUTE
    return replace(last, handled_at=since)
