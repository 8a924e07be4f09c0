"""The topics that `held_for` and `silent_for` remember. No payload is shown, so one right covers the list."""

from datetime import datetime
from typing import Literal

from ..runtime.durations import to_datetime
from ..runtime.model.filters import is_topic
from ..runtime.model.rows import WatchedTopic, WatchQuery, WatchState
from ..runtime.values.payloads import excerpt
from ..topics.events import Part
from ..topics.finding import read_choice
from .call import HttpCall
from .problems import HttpCode, HttpError
from .rights import WATCHES, forget_topic


class ShownWatch(Part):
    workflow: str
    topic: str
    kind: Literal["held_for", "silent_for"] | None  # None if this node's code lacks the trigger.
    state: WatchState
    changed_at: datetime


class WatchPage(Part):
    watches: list[ShownWatch]
    cursor: str | None


async def page(call: HttpCall) -> WatchPage:
    await call.rights.require_read(WATCHES)
    limit, topic, state = call.limit, call.query.get("topic"), call.query.get("state")
    wanted = read_choice("state", state, WatchState) if state else None
    query = WatchQuery(
        after=call.number("cursor") or 0,
        limit=limit + 1,
        workflow=call.query.get("workflow") or None,
        state=wanted,
        topic=_checked(topic) if topic else None,
    )
    found = await call.site.runtime.watched(query)
    shown = [_shown(call, each) for each in found[:limit]]
    return WatchPage(shown, str(found[limit - 1].n) if len(found) > limit else None)


async def forget(call: HttpCall) -> None:
    topic = call.query.get("topic", "")
    await call.rights.require_publish(forget_topic(topic and _checked(topic)))
    await call.site.runtime.forget(_checked(topic))


def _shown(call: HttpCall, watch: WatchedTopic) -> ShownWatch:
    kind = call.site.runtime.kind_of(watch)
    return ShownWatch(watch.workflow, watch.topic, kind, watch.state, to_datetime(watch.changed_at))


def _checked(topic: str) -> str:
    if not is_topic(topic):
        raise HttpError(HttpCode.BAD_REQUEST, f"topic is {excerpt(topic)}, and must be one topic, without '+' or '#'")
    return topic
