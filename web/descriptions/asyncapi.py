"""AsyncAPI 3.0 for the MQTT topics. Its actions are the engine's: it receives commands and sends events."""

import re

from ...runtime.model.names import worker_stem
from ...topics import events
from ...topics.bulk import BulkState
from ...topics.commands import COMMANDS, MANY_RUNS, OPERATE, QUERY, SIGNAL, UPDATE
from ...topics.finding import Counts, RunPage
from ...topics.operating import ManyRunsRequest
from ...topics.workers.protocol import AttemptOffer, AttemptReport, WorkerReport, WorkOrder
from ..call import JSON
from .schemas import Json, Schemas, info, key_for, object_with, option_schemas

_EVENTS = {
    "state": ("{id}/events/state", events.StateEvent),
    "result": ("{id}/events/result", events.ResultEvent),
    "step": ("{id}/events/step/{step}/{n}", events.StepEvent),
    "turn": ("{id}/events/turn/{n}", events.TurnEvent),
    "stream": ("{id}/stream", events.StreamEvent),
    "accepted": ("{name_or_id}/accepted", events.AcceptedEvent),
    "rejected": ("{name_or_id}/rejected", events.RejectedEvent),
    "reply.run": ("{id}/reply/run", events.ReplyEvent),
    "definition": ("{name}/definition", events.DefinitionEvent),
}
_RETAINED = ("state", "result", "step", "turn", "definition", "status")
_AT_QOS_0 = ("stream", "worker.report", "worker.work")


class ReportMessage(WorkerReport):
    attempts: list[AttemptReport] | None = None  # type: ignore[assignment]


class WorkMessage(WorkOrder):
    start: list[AttemptOffer]  # type: ignore[assignment]


def describe(definitions: list[events.DefinitionEvent], prefix: str) -> Json:
    schemas = Schemas()
    channels: Json = {}
    operations: Json = {}

    def add(name: str, action: str, address: str, payload: Json, about: str = "", stem: str = f"{prefix}/") -> None:
        key, parameters = key_for(name, channels), re.findall(r"(?:^|/){(\w+)}", address)
        declared = schemas.named.get(payload.get("$ref", "").rpartition("/")[2], payload)
        message = {"contentType": declared.get("contentMediaType", JSON), "payload": payload}
        channels[key] = {"address": stem + address, "messages": {key: message}}
        if parameters:
            channels[key]["parameters"] = {parameter: {} for parameter in parameters}
        operations[key] = {
            "action": action,
            "channel": {"$ref": f"#/channels/{key}"},
            "bindings": {"mqtt": {"qos": 0 if name in _AT_QOS_0 else 1, "retain": name in _RETAINED}},
        } | ({"description": about} if about else {})

    def add_reply(name: str, address: str, result: Json) -> None:
        error = schemas.ours(events.ReplyError)
        add(f"{name}.reply", "send", address, {"oneOf": [object_with("result", result), object_with("error", error)]})

    for each in definitions:
        input = schemas.users(f"{each.name}.input", each.input)
        for spec in COMMANDS:
            if spec.starts_run:
                name, address = f"{each.name}.{spec.name}", spec.subtopic({"workflow": each.name})
                add(name, "receive", address, input, each.description)
                add(f"{name}Once", "receive", f"{address}/{{id}}", input, each.description)
        for signal, schema in each.signals.items():
            name, address = f"{each.name}.signal.{signal}", SIGNAL.subtopic({"id": "{id}", "name": signal})
            value = schemas.users(name, schema)
            add(name, "receive", address, value)
            add(f"{name}.once", "receive", f"{address}/{{key}}", value)
        for spec in (UPDATE, QUERY):
            for handled, handler in events.handlers_for(each, spec).items():
                name, fields = f"{each.name}.{spec.name}.{handled}", {"id": "{id}", "name": handled, "key": "{key}"}
                add(name, "receive", spec.subtopic(fields), schemas.users(name, handler.value), handler.description)
                add_reply(name, spec.reply_subtopic(fields), schemas.users(f"{name}.result", handler.result))
    if any(each.any_signal for each in definitions):
        add("signal", "receive", SIGNAL.template("{%s}"), {})
    for spec in COMMANDS:
        if not spec.starts_run and spec not in (SIGNAL, UPDATE, QUERY):
            options = {"type": ["object", "null"], "properties": option_schemas(spec)} if spec.options else {}
            options |= {"type": "object", "required": list(spec.required)} if spec.required else {}
            add(spec.name, "receive", address := spec.template("{%s}"), options)
            if spec.key:
                add(f"{spec.name}.once", "receive", f"{address}/{{key}}", options)
    request = {"type": "object", "properties": {name: {} for name in ManyRunsRequest.__struct_fields__}}
    for verb in ("list", "count", *(spec.name for spec in COMMANDS if spec.works_in_bulk), "progress", "stop"):
        levels, answer = f"{OPERATE}/{verb}/{{key}}", {"list": RunPage, "count": Counts}.get(verb, BulkState)
        add(f"runs.{verb}", "receive", f"{MANY_RUNS}/{levels}", request)
        add_reply(f"runs.{verb}", f"{MANY_RUNS}/reply/{levels}", schemas.ours(answer))
    for name, (address, event) in _EVENTS.items():
        add(name, "send", address, schemas.ours(event))
    add("status", "send", "status", {"enum": ["online", "offline"], "contentMediaType": "text/plain"})
    for kind, action, message in (("report", "receive", ReportMessage), ("work", "send", WorkMessage)):
        add(f"worker.{kind}", action, f"{{queue}}/{{worker}}/{kind}", schemas.ours(message), stem=worker_stem(prefix))
    return {
        "asyncapi": "3.0.0",
        "info": info(),
        "channels": channels,
        "operations": operations,
        "components": {"schemas": schemas.named},
    }
