"""Workflows, and a run's state and result."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from starlette.responses import Response

from ..runtime.model.names import check_sent, pinned
from ..runtime.model.records import Run, Status
from ..runtime.model.reruns import EarlierHistory
from ..topics.events import DefinitionEvent, Part, StateEvent, state_of
from ..topics.following import Follower
from ..topics.retained import stored_result
from .call import HttpCall, answer
from .paths import to_segment
from .problems import HttpCode, HttpError

UNWATCHED_SECONDS = 0.5  # Most waits are over by then, and never pay for watching the connection.


# Generated clients know this schema by the name that the Python interface has.
WorkflowList = msgspec.defstruct("Workflows", [("workflows", list[DefinitionEvent])], bases=(Part,))


class Unfinished(Part):
    id: str
    status: Status


async def visible_definitions(call: HttpCall) -> list[DefinitionEvent]:
    site, may_read = call.site, call.rights.may_read
    return [each for name, each in site.definitions.items() if await may_read(f"{site.prefix}/{name}/definition")]


async def workflows(call: HttpCall) -> object:
    return WorkflowList(await visible_definitions(call))


async def state(call: HttpCall) -> StateEvent:
    run, site = await readable_run(call, "state"), call.site
    await site.runtime.add_details(run, shown := state_of(run))
    for wait in shown.waiting_for:
        if wait.holders:
            wait.holders = [id for id in wait.holders if await call.rights.may_read(f"{site.prefix}/{id}/events/state")]
    return shown


async def result(call: HttpCall) -> Response:
    seconds, run = call.wait_seconds, await readable_run(call, "result")
    if run.ended is None and seconds and "history" not in call.query:
        with call.site.service.followers.following(run.id) as follower:
            run = await wait_for_end(call, follower, seconds) or await call.site.service.followers.reread(run.id)
    if run.ended is None:
        return answer(Unfinished(run.id, run.status), 202)
    return answer(await stored_result(call.site.store, run, None))


async def wait_for_end(call: HttpCall, follower: Follower, seconds: float) -> Run | None:
    if not follower.behind and follower.ended is None:
        timer = asyncio.get_running_loop().call_later(min(seconds, UNWATCHED_SECONDS), follower.changed.set)
        await follower.changed.wait()
        timer.cancel()
        seconds -= 0 if follower.behind else UNWATCHED_SECONDS
    if follower.ended is not None and not follower.behind:
        return follower.ended
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await call.while_connected(call.site.service.followers.end_of(follower))
    return None


async def permitted_run(call: HttpCall, require: Callable[[str], Awaitable[object]]) -> Run:
    """The run that the path's id means. The caller needs the right for that id, and for the run's own."""
    id = call.path["id"]
    check_sent(id, "the run's id")
    await require(id)
    run = await call.site.service.followers.find(id)
    if run.id != id:
        await require(run.id)
    if (n := call.number("history")) is None:
        return run
    for row in await call.site.store.rows(EarlierHistory, run.id, n) if 0 < n <= run.histories else ():
        return row.old
    raise HttpError(HttpCode.NOT_FOUND, f"run {run.id} has no earlier history {n}; it was rerun {run.histories} times")


def link_to(call: HttpCall, run_id: str) -> str:
    """The path of the run that this call has found, from the API's root."""
    return f"runs/{to_segment(pinned(call.path['id'], run_id))}"


def in_history(call: HttpCall, href: str) -> str:
    """A link that stays in the history that this call reads."""
    n = call.number("history")
    return href if n is None else f"{href}{'&' if '?' in href else '?'}history={n}"


async def readable_run(call: HttpCall, event: str) -> Run:
    return await permitted_run(call, lambda id: call.rights.require_read(f"{call.site.prefix}/{id}/events/{event}"))
