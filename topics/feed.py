"""Live events for one consumer. Nothing is rendered that none of its filters can match."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container
from operator import attrgetter

from ..runtime import Batch, Change
from ..runtime.model.names import escape
from ..runtime.settings import Settings
from .events import Event, result_of, state_of, step_of, to_json, turn_of
from .grammar import Channel, reply_channel, select

DeliverEvent = Callable[[str, bytes, bool], None]
DeliverChunk = Callable[[str, bytes], None]

_by_seq = attrgetter("seq")
_STEP, _TURN, _STATE, _RESULT = Channel.STEP, Channel.TURN, Channel.STATE, Channel.RESULT


def events_of(change: Change, channels: Container[Channel], max_bytes: int | None) -> list[Event]:
    """What a committed change shows, in the order of `seq`."""
    run = change.run
    events: list[Event] = []
    if _STEP in channels:
        events += [step_of(run, checkpoint) for checkpoint in change.checkpoints.values()]
    if _TURN in channels:
        events += [turn_of(run, turn) for turn in (*change.earlier_turns, run.turn) if turn.seq > change.since]
    if events:
        events.sort(key=_by_seq)
    if change.state and not change.removed:
        if _STATE in channels:
            events.append(state_of(run))
        if run.ended is not None and _RESULT in channels:
            events.append(result_of(run, change.blobs, max_bytes))
    return events


def clears_result(change: Change) -> bool:
    """Whether a run that had ended was resumed or rerun."""
    if change.taken_back:
        return change.run.ended is None and change.taken_back.result
    return change.run.ended is None and change.before is not None and change.before.ended is not None


class Feed:
    def __init__(
        self,
        settings: Settings,
        deliver: DeliverEvent,
        close: Callable[[Feed], None],
        deliver_chunk: DeliverChunk | None = None,
        *,
        all_replies: bool = False,
    ) -> None:
        """A consumer on MQTT gets the replies to MQTT's callers from the outbox. Any other needs `all_replies`."""
        self._all_replies = all_replies
        self.deliver_chunk = deliver_chunk  # Without it, the consumer gets nothing of what steps emit.
        self._prefix = settings.prefix
        self._max_bytes = settings.max_message_bytes
        self._deliver = deliver
        self._close = close
        self._for_all: Counter[Channel] = Counter()
        self._for_id: dict[str, Counter[Channel]] = {}

    def watch(self, topic_filter: str) -> None:
        if selection := select(self._prefix, topic_filter):
            counts = self._for_all if selection.id is None else self._for_id.setdefault(selection.id, Counter())
            counts.update(selection.channels)

    def unwatch(self, topic_filter: str) -> None:
        if selection := select(self._prefix, topic_filter):
            counts = self._for_all if selection.id is None else self._for_id[selection.id]
            counts -= Counter(selection.channels)
            if not counts and selection.id is not None:
                del self._for_id[selection.id]

    def close(self) -> None:
        self._close(self)

    def wants(self, id: str, channel: Channel) -> bool:
        return channel in self._for_all or channel in self._for_id.get(id, ())

    def send(self, subtopic: str, payload: bytes, retained: bool) -> None:
        self._deliver(f"{self._prefix}/{subtopic}", payload, retained)

    def show(self, batch: Batch) -> None:
        for_all, for_id = self._for_all, self._for_id
        if not (for_all or for_id):
            return
        detailed = _STEP in for_all or _TURN in for_all
        states = _STATE in for_all
        messages: list[tuple[str, bytes]] = []
        replies: list[tuple[str, bytes]] = []
        for change in batch.changes:
            id = change.run.id
            if change.replies:
                replies += self._replies(change)
            if id in for_id:
                channels = for_all | for_id[id]
            elif detailed or (change.state and (states or change.run.ended is not None or clears_result(change))):
                channels = for_all
            else:
                continue
            if clears_result(change) and _RESULT in channels:
                messages.append((f"{id}/events/result", b""))
            if (back := change.taken_back) and _STEP in channels:
                messages += [(f"{id}/events/step/{escape(step)}/{n}", b"") for step, n in back.steps]
            if back and _TURN in channels:
                messages += [(f"{id}/events/turn/{n}", b"") for n in back.turns]
            for event in events_of(change, channels, self._max_bytes):
                messages.append((event.subtopic, to_json(event)))
        for subtopic, payload in messages:  # Two short loops are faster than one long one.
            self.send(subtopic, payload, True)
        for subtopic, payload in replies:
            self.send(subtopic, payload, False)

    def _replies(self, change: Change) -> list[tuple[str, bytes]]:
        bodies = {each.request.subtopic: each.body for each in change.replies}
        in_outbox = {each.request.subtopic for each in change.replies if each.request.reply_to}
        return [
            (subtopic, body.to_json(self._max_bytes))
            for subtopic, body in bodies.items()
            if subtopic and (self._all_replies or subtopic not in in_outbox) and self.wants(*reply_channel(subtopic))
        ]
