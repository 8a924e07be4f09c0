"""OpenAPI 3.1. Beside the general routes, each workflow, signal, update and query has a path with its schema."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from ...runtime.model.records import Status
from ...runtime.model.rows import WatchState
from ...runtime.model.search import Order
from ...topics.commands import QUERY, SIGNAL, UPDATE, CommandSpec
from ...topics.events import DefinitionEvent, handlers_for
from .. import problems, transcript
from ..call import JSON, MOST_PAGE_ITEMS, PAGE_ITEMS
from ..paths import to_segment
from ..route import Route
from .schemas import Json, Schemas, info, key_for, object_with, option_schemas

_WHOLE = {"type": "integer", "minimum": 0}
# Generated clients know an operation by the module that it was in.
_MOVED = {"finding": "runs", "rejections": "operations"}
_REQUIRED = {("GET", "step"), ("DELETE", "topic"), ("GET", "runs")}
_PARAMETERS: dict[str, Json] = {
    "limit": {"type": "integer", "minimum": 1, "maximum": MOST_PAGE_ITEMS, "default": PAGE_ITEMS},
    "status": {"type": "string", "description": f"One of {', '.join(Status)}, or several with commas."},
    "prefix": {"type": "string", "description": "How the id begins."},
    "since": {"type": "string", "description": "Started then or later.", "examples": ["2h", "2027-01-01"]},
    "until": {"type": "string", "description": "Started before then.", "examples": ["2h", "2027-01-01T09:30Z"]},
    "order": {"type": "string", "enum": list(Order), "default": Order.NEWEST},
    "result": {"type": "string", "description": "Text in the result's JSON. After `!`, text that is not in it."},
    "results": {"type": "boolean", "default": False},
    "dry_run": {"type": "boolean", "default": False},
    "tag": {"type": "array", "items": {"type": "string", "pattern": "^[^:]+:"}, "description": "Each is name:value."},
    "state": {"type": "string", "enum": list(WatchState)},
    "wait": {"type": "string", "description": "How long to wait for the result.", "examples": ["30s"]},
    "after": _WHOLE,
    "history": {"type": "integer", "minimum": 1, "description": "Read this history from before a rerun."},
    "invocation": _WHOLE,
    "n": _WHOLE,
}


def describe(routes: Iterable[Route], definitions: list[DefinitionEvent], root: str) -> Json:
    document = _Document()
    signals: dict[str, list[Json]] = defaultdict(list)
    for each in definitions:
        for name, schema in each.signals.items():
            signals[name].append(document.schemas.users(f"{each.name}.signal.{name}", schema))
    for route in routes:
        path = route.path.replace(":path", "")
        if spec := route.command:
            document.add(route, path, f"commands_{spec.name}", _body_of(spec))
        elif route.in_bulk:
            document.add(route, path, f"bulk_{route.in_bulk.name}", _body_of(route.in_bulk))
        elif route.summary:
            module = route.handler.__module__.rpartition(".")[2]
            body = {"type": "object"} if route.method in ("PUT", "PATCH") else None
            body = document.schemas.ours(route.body) if route.body else body
            document.add(route, path, f"{_MOVED.get(module, module)}_{route.handler.__name__}", body)
        if spec and spec.starts_run:
            for each in definitions:
                input = document.schemas.users(f"{each.name}.input", each.input)
                operation = document.add(
                    route, path.replace("{name}", to_segment(each.name)), f"{spec.name}_{each.name}", input
                )
                operation |= {"summary": f"{spec.name.capitalize()} {each.name}", "description": each.description}
                if media_type := each.input.get("contentMediaType"):
                    operation["requestBody"]["content"][media_type] = {"schema": input}
        elif spec is SIGNAL:
            for name, choices in signals.items():
                value = choices[0] if len(choices) == 1 else {"anyOf": choices}
                operation = document.add(route, path.replace("{name}", to_segment(name)), f"signal_{name}", value)
                operation["summary"] = f"Send {name}"
        elif spec and spec in (UPDATE, QUERY):
            _add_handlers(document, route, spec, definitions)
    return {
        "openapi": "3.1.0",
        "info": info(),
        "servers": [{"url": root or "/"}],
        "security": [{"login": []}, {}],
        "paths": document.paths,
        "components": {
            "schemas": document.schemas.named,
            "securitySchemes": {"login": {"type": "http", "scheme": "basic"}},
        },
    }


def _add_handlers(document: "_Document", route: Route, spec: CommandSpec, definitions: list[DefinitionEvent]) -> None:
    """Add a path for each handler. Workflows can share a handler's name, and a path does not name the workflow."""
    by_name: dict[str, list[tuple[Json, Json, str]]] = defaultdict(list)
    for each in definitions:
        for name, handler in handlers_for(each, spec).items():
            stem, users = f"{each.name}.{spec.name}.{name}", document.schemas.users
            by_name[name].append(
                (users(stem, handler.value), users(f"{stem}.result", handler.result), handler.description)
            )
    for name, choices in by_name.items():
        values, results, descriptions = zip(*choices, strict=True)
        value, result = (each[0] if len(each) == 1 else {"anyOf": list(each)} for each in (values, results))
        operation = document.add(route, route.path.replace("{name}", to_segment(name)), f"{spec.name}_{name}", value)
        operation |= {"summary": f"{spec.name.capitalize()} {name}", "description": descriptions[0]}
        operation["responses"]["200"]["content"] = {JSON: {"schema": object_with("result", result)}}


def _body_of(spec: CommandSpec) -> Json | None:
    if spec.options:
        required = {"required": list(spec.required)} if spec.required else {}
        return {"type": "object", "properties": option_schemas(spec), "additionalProperties": False, **required}
    return {} if spec.takes_value else None


def _answers_of(route: Route) -> dict[int, Any]:
    returned = route.handler.__annotations__["return"]
    return {204 if returned is None else 200: returned}


def _headers_of(route: Route) -> tuple[str, ...]:
    if route.in_bulk:
        return ("Idempotency-Key",)
    if route.command and route.command.key:
        return ("Idempotency-Key", "traceparent") if route.command.starts_run else ("Idempotency-Key",)
    return ("Last-Event-ID",) if route.handler is transcript.events else ()


class _Document:
    def __init__(self) -> None:
        self.schemas = Schemas()
        self.paths: dict[str, Json] = {}
        self._ids: set[str] = set()
        self._problem = {problems.MEDIA_TYPE: {"schema": self.schemas.ours(problems.Problem)}}

    def add(self, route: Route, path: str, name: str, body: Json | None) -> Json:
        self._ids.add(id := key_for(name, self._ids))
        places = {"path": re.findall(r"{(\w+)}", path), "query": route.query, "header": _headers_of(route)}
        operation = {
            "operationId": id,
            "summary": route.summary,
            "parameters": [
                {
                    "name": parameter,
                    "in": place,
                    "required": place == "path" or (route.method, parameter) in _REQUIRED,
                    "schema": _PARAMETERS.get(parameter, {"type": "string"}),
                }
                for place, parameters in places.items()
                for parameter in parameters
            ],
            "responses": self._responses(route.answers or _answers_of(route)),
        }
        if body is not None:
            operation["requestBody"] = {"content": {JSON: {"schema": body}}}
        self.paths.setdefault(path, {})[route.method.lower()] = operation
        return operation

    def _responses(self, answers: Mapping[int, Any]) -> Json:
        responses: Json = {}
        for status, kind in answers.items():
            response: Json = {"description": HTTPStatus(status).phrase}
            if isinstance(kind, str):
                response["content"] = {kind: {"schema": {"type": "string"}}}
            elif kind is not None:
                response["content"] = {JSON: {"schema": self.schemas.ours(kind)}}
            responses[str(status)] = response
        return responses | {"default": {"description": "A problem", "content": self._problem}}
