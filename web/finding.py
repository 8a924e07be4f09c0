"""Lists and counts of runs."""

from ..runtime import find_stored
from ..runtime.model.names import fault_in
from ..runtime.model.records import Run
from ..runtime.model.search import Order, PagePosition, RunFilter
from ..topics.events import result_of, state_of
from ..topics.finding import Count, Counts, Finder, RunPage, cursor_after, read_cursor, read_filter, read_order
from .call import HttpCall
from .rights import METRICS

LISTED_RESULT_BYTES = 4096  # A result that makes its event larger is listed as a reference.
SEARCHED_RESULTS = 2000  # No index has results, so one request for them reads no more runs than this.


async def page(call: HttpCall) -> RunPage:
    site, limit, may_read = call.site, call.limit, call.rights.may_read
    wanted, order = read_filter(call.filters, site.runtime.clock.wall()), read_order(call.query.get("order"))
    after = read_cursor(call.query.get("cursor"), order)
    if "id" in call.query:
        run, cursor = await _pasted(call, call.query["id"]), None
        runs = [run] if run and wanted.matches(run) and await may_read(f"{site.prefix}/{run.id}/events/state") else []
        runs = [run for run in runs if await _has_result(call, run)]
    elif call.query.get("result"):
        runs, cursor = await _page_by_result(call, wanted, order, after)
    else:
        runs, cursor = await Finder(site.runtime, call.rights).page(wanted, order, after, limit)
    listed = RunPage(list(map(state_of, runs)), cursor)
    if call.flag("results"):
        listed.results = {
            run.id: result_of(run, {}, LISTED_RESULT_BYTES)
            for run in runs
            if run.ended is not None and await may_read(f"{site.prefix}/{run.id}/events/result")
        }
    return listed


async def counts(call: HttpCall) -> Counts:
    """The totals by workflow and status are metrics. Any narrower count says something about single runs."""
    wanted = read_filter(call.filters, call.site.runtime.clock.wall())
    if wanted != RunFilter(wanted.workflow):
        return await Finder(call.site.runtime, call.rights).counts(wanted)
    await call.rights.require_read(METRICS)
    stored = sorted((await call.site.store.counts()).items())
    return Counts([Count(*key, count) for key, count in stored if count and wanted.workflow in (None, key[0])])


async def _page_by_result(
    call: HttpCall, wanted: RunFilter, order: Order, after: PagePosition | None
) -> tuple[list[Run], str | None]:
    limit, found = call.limit, list[Run]()
    runs, cursor = await Finder(call.site.runtime, call.rights).page(wanted, order, after, SEARCHED_RESULTS)
    for run in runs:
        if await _has_result(call, run):
            if len(found) == limit:
                return found, cursor_after(found[-1], order)
            found.append(run)
    return found, cursor


async def _has_result(call: HttpCall, run: Run) -> bool:
    """Only a result that a page would show is searched. That of a failed or cancelled run is `null`."""
    if not (text := call.query.get("result", "")):
        return True
    if run.ended is None or not await call.rights.may_read(f"{call.site.prefix}/{run.id}/events/result"):
        return False
    event = result_of(run, {}, LISTED_RESULT_BYTES)
    is_found = event.result_ref is None and text.removeprefix("!").encode() in bytes(event.result or b"null")
    return is_found != text.startswith("!")


async def _pasted(call: HttpCall, text: str) -> Run | None:
    for id in dict.fromkeys((text, text.strip())):
        if not fault_in(id) and (run := await find_stored(call.site.store, id)):
            return run
    return None
