"""Bulk commands: one route for each command that works in bulk, and those that show and stop them."""

from functools import partial

from starlette.responses import Response

from ..topics.bulk import BulkList, BulkOperator, BulkRequest, BulkState
from ..topics.commands import CommandSpec
from ..topics.finding import FILTERS
from .call import JSON, HttpCall, answer
from .route import Route


def route_of(spec: CommandSpec) -> Route:
    summary, query = f"{spec.name.capitalize()} all runs that match", (*spec.levels, *FILTERS, "dry_run")
    answers = {200: BulkState, 202: BulkState}
    return Route("POST", f"/bulk/{spec.name}", partial(begin, spec), summary, query, answers, in_bulk=spec)


async def begin(spec: CommandSpec, call: HttpCall) -> Response:
    operator = await _operator(call)
    site, levels = call.site, {name: call.query[name] for name in spec.levels if name in call.query}
    request = BulkRequest(site.runtime, spec, call.filters, levels, await call.payload())
    if call.media_type == JSON:
        request.unquote(site.runtime)
    if not (dry_run := call.flag("dry_run")):
        site.check_writable()
    state = await operator.begin(request, call.idempotency_key, dry_run=dry_run)
    return answer(state, 200 if state.id is None else 202)


async def page(call: HttpCall) -> BulkList:
    return await (await _operator(call)).all()


async def state(call: HttpCall) -> BulkState:
    return await (await _operator(call)).get(call.path["id"])


async def stop(call: HttpCall) -> BulkState:
    call.site.check_writable()
    return await (await _operator(call)).stop(call.path["id"])


async def _operator(call: HttpCall) -> BulkOperator:
    await call.rights.require_subscribe(f"{call.site.prefix}/+/events/state")
    return BulkOperator(call.site.runtime, call.caller, call.rights)
