"""Every route. The app dispatches by this table, and the OpenAPI document is written from it."""

from functools import partial
from typing import Any

from ..runtime.values.payloads import excerpt
from ..topics.commands import COMMANDS, QUERY, CommandSpec
from ..topics.events import AcceptedEvent, ReplyEvent, ResultEvent
from ..topics.finding import FILTERS
from . import (
    bulk,
    commands,
    finding,
    histories,
    interventions,
    journal,
    limits,
    login,
    operations,
    permissions,
    rejections,
    runs,
    static,
    tables,
    transcript,
    waits,
    watches,
    workers,
)
from .call import HttpCall
from .paths import from_segment
from .problems import HttpCode, HttpError
from .route import Route


async def _openapi(call: HttpCall) -> object:
    from .descriptions.openapi import describe

    return describe(ROUTES, await runs.visible_definitions(call), call.root)


async def _asyncapi(call: HttpCall) -> object:
    from .descriptions.asyncapi import describe

    return describe(await runs.visible_definitions(call), call.site.prefix)


def _route_of(spec: CommandSpec) -> Route:
    answers: dict[int, Any] = {200: ReplyEvent} if spec.replies else {200: ResultEvent} if spec.starts_run else {}
    query = ["id", "tag"] if spec.starts_run else []
    if spec is not QUERY:  # A query has no `wait`, and so never ends with a mere acceptance.
        query += ["wait"] if answers else []
        answers[202] = AcceptedEvent
    return Route("POST", spec.route, partial(commands.send, spec), spec.summary, tuple(query), answers, spec)


_PAGED = ("limit", "cursor")
_OF_RUN = ("history", *_PAGED)
_RESULT = {200: ResultEvent, 202: runs.Unfinished}
_VALUE = {200: Any}
_RECORD = {200: dict[str, Any]}
_STREAM = {200: transcript.EVENT_STREAM}
_HEALTH = {200: operations.Health, 503: operations.Health}

# The first match wins, so the busiest come first.
ROUTES = (
    *map(_route_of, COMMANDS),
    Route("GET", "/runs/{id}", runs.state, "A run's state", ("history",)),
    Route("GET", "/runs/{id}/result", runs.result, "A run's result", ("wait", "history"), _RESULT),
    Route("GET", "/runs", finding.page, "Find runs", (*FILTERS, "id", "result", "order", "results", *_PAGED)),
    Route("GET", "/runs/{id}/steps", transcript.steps, "A run's steps", _OF_RUN),
    Route(
        "GET", "/runs/{id}/steps/{invocation}/output", transcript.output, "A step's output", ("step", "history"), _VALUE
    ),
    Route("GET", "/runs/{id}/turns", transcript.turns, "A run's turns", _OF_RUN),
    Route("GET", "/runs/{id}/events", transcript.events, "Follow a run", ("after",), {**_STREAM, 204: None}),
    Route("GET", "/runs/{id}/journal", journal.page, "A run's journal", ("after", *_OF_RUN)),
    Route("GET", "/runs/{id}/journal/{n}/value", journal.value, "A journal entry's value", ("history",), _VALUE),
    Route("GET", "/runs/{id}/histories", histories.listing, "What reruns have replaced"),
    Route(
        "GET",
        "/runs/{id}/interventions",
        interventions.page,
        "A run's blocks, pauses, resumes, cancels and reruns",
        ("after", *_PAGED),
    ),
    Route("GET", "/runs/{id}/waits", waits.keys, "Keys for the signals that a run awaits"),
    Route("GET", "/runs/{id}/permissions", permissions.of_run, "Commands that the ACL denies"),
    Route("GET", "/events", transcript.events_of_many, "Follow several runs", ("runs",), _STREAM),
    Route("GET", "/limits", limits.page, "Limits and their queues", ("min_waiting", *_PAGED)),
    Route("GET", "/permissions", permissions.general, "What the ACL denies", ("table", "id", "topic")),
    Route("GET", "/session", login.current, "Who is logged in"),
    Route("POST", "/session", login.begin, "Log in", (), {200: login.LoginState}, needs_login=False, body=login.Login),
    Route("DELETE", "/session", login.end, "Log out", answers={204: None}, needs_login=False),
    Route("GET", "/workflows", runs.workflows, "The workflows", answers={200: runs.WorkflowList}),
    Route("GET", "/counts", finding.counts, "Runs by workflow and status", FILTERS),
    *(bulk.route_of(spec) for spec in COMMANDS if spec.works_in_bulk),
    Route("GET", "/bulk", bulk.page, "Bulk commands, newest first"),
    Route("GET", "/bulk/{id}", bulk.state, "A bulk command's progress"),
    Route("POST", "/bulk/{id}/stop", bulk.stop, "Stop a bulk command"),
    Route("GET", "/rejected", rejections.rejected, "Refused commands", _PAGED),
    Route("GET", "/watches", watches.page, "Topics that triggers watch", ("workflow", "state", "topic", *_PAGED)),
    Route("DELETE", "/watches", watches.forget, "Forget a watched topic", ("topic",)),
    Route("GET", "/workers", workers.queues, "Task queues and their workers"),
    Route("GET", "/tables", tables.names, "The tables"),
    Route("GET", "/tables/{table}", tables.page, "A table's records", ("prefix", *_PAGED)),
    Route("GET", "/tables/{table}/{id:path}", tables.get, "A record", answers=_RECORD),
    Route("PUT", "/tables/{table}/{id:path}", tables.put, "Store a record", answers=_RECORD),
    Route("PATCH", "/tables/{table}/{id:path}", tables.patch, "Change fields of a record", answers=_RECORD),
    Route("DELETE", "/tables/{table}/{id:path}", tables.delete, "Delete a record"),
    Route("GET", "/healthz", operations.health, "Health", answers=_HEALTH, needs_login=False),
    Route("GET", "/metrics", operations.metrics, "Prometheus metrics", answers={200: "text/plain"}),
    Route("GET", "/openapi.json", _openapi),
    Route("GET", "/asyncapi.json", _asyncapi),
    Route("GET", "/", static.file, needs_login=False),
    Route("GET", "/dashboard/{file:path}", static.file, needs_login=False),
)


def find(method: str, path: str) -> tuple[Route, dict[str, str]]:
    wanted = "GET" if method == "HEAD" else method
    for route in ROUTES:
        if route.method == wanted and (found := route.pattern.fullmatch(path)) and all(found.groups()):
            return route, {name: from_segment(text) for name, text in found.groupdict().items()}
    others = {route.method for route in ROUTES if route.pattern.fullmatch(path)}
    if others and wanted not in others:
        allowed = ", ".join(sorted(others))
        raise HttpError(HttpCode.METHOD_NOT_ALLOWED, f"this route takes {allowed}", {"allow": allowed})
    raise HttpError(HttpCode.NOT_FOUND, f"there is no route {excerpt(path)}; /openapi.json lists them")
