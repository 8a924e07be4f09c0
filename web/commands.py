"""Start, signal, cancel and resume. A request becomes the command of its topic."""

from base64 import b64decode
from typing import Any

from starlette.responses import Response

from ..runtime.errors import Code, Rejected, StoreError
from ..runtime.messages import Accepted, Cancel, Resume, Signal, Start
from ..runtime.names import check_sent
from ..runtime.store.records import Alias
from ..runtime.values.payloads import Format, Payload, read_json
from ..topics.events import AcceptedEvent
from ..topics.grammar import read_force
from ..topics.retained import stored_result
from .call import JSON, Call, answer
from .runs import wait_for_end

CBOR = "application/cbor"


async def start(call: Call) -> Response:
    site, name, seconds = call.site, call.path["name"], call.wait_seconds
    check_sent(name, "the workflow's name")
    topic = f"{site.prefix}/{name}/start"
    id = call.query["id"] if "id" in call.query else _idempotency_key(call)
    if id is None:
        id = site.runtime.new_id()
    else:
        check_sent(id, "the run's id")
        topic = f"{topic}/{id}"
    await call.rights.require_publish(topic)
    if seconds:
        await call.rights.require_read(f"{site.prefix}/{id}/events/result")
    definition = site.definitions.get(name)
    payload = await _payload(call, definition.input if definition else {})
    accepted = await _ask(call, Start(id, call.caller, None, None, name, payload))
    if seconds and (run := await wait_for_end(call, id, seconds)):
        return answer(await stored_result(site.store, run, None))
    return _accepted(topic, accepted)


async def signal(call: Call) -> Response:
    id, name, key = call.path["id"], call.path["name"], _idempotency_key(call)
    check_sent(name, "the signal's name")
    if key is not None:
        check_sent(key, "the Idempotency-Key")
    topic = await _permitted_topic(call, f"signal/{name}" if key is None else f"signal/{name}/{key}")
    payload = await _payload(call, await _signal_schema(call, id, name))
    return _accepted(topic, await _ask(call, Signal(id, call.caller, None, None, name, payload, key)))


async def cancel(call: Call) -> Response:
    topic = await _permitted_topic(call, "cancel")
    force = read_force(await call.body(), call.site.settings)
    return _accepted(topic, await _ask(call, Cancel(call.path["id"], call.caller, None, None, force)))


async def resume(call: Call) -> Response:
    topic = await _permitted_topic(call, "resume")
    return _accepted(topic, await _ask(call, Resume(call.path["id"], call.caller, None, None)))


async def _permitted_topic(call: Call, verb: str) -> str:
    check_sent(call.path["id"], "the run's id")
    topic = f"{call.site.prefix}/{call.path['id']}/{verb}"
    await call.rights.require_publish(topic)
    return topic


async def _ask(call: Call, command: Start | Signal | Cancel | Resume) -> Accepted:
    pump = call.site.runtime.pump
    if pump.failure is not None:  # Each retry of a caller that gave up would wait in memory, and act later.
        raise StoreError(pump.failure)
    accepted: Accepted = await pump.ask(command)
    return accepted


def _accepted(topic: str, accepted: Accepted) -> Response:
    return answer(AcceptedEvent(topic, None, accepted.id, accepted.duplicate), 202)


def _idempotency_key(call: Call) -> str | None:
    """The header's specification puts it in quotes, and most clients do not."""
    if (raw := call.headers.get(b"idempotency-key")) is None:
        return None
    key = raw.decode(errors="surrogateescape")
    return key[1:-1] if len(key) > 1 and key[0] == key[-1] == '"' else key


async def _signal_schema(call: Call, id: str, name: str) -> dict[str, Any]:
    """Only a signal that is declared as text or bytes is worth looking the run up for."""
    site = call.site
    schemas = {workflow: each.signals.get(name, {}) for workflow, each in site.definitions.items()}
    if not any("contentMediaType" in schema for schema in schemas.values()):
        return {}
    ids = [id, *(f"{id}~{alias.n}" for alias in await site.store.rows(Alias, id))]
    return next((schemas.get(run.workflow, {}) for run in (await site.store.find_runs(ids)).values()), {})


async def _payload(call: Call, schema: dict[str, Any]) -> Payload:
    body, declared = await call.body(), schema.get("contentMediaType")
    if declared and call.media_type == JSON:
        body = _unquoted(call, body, base64=declared != "text/plain")
    return Payload(Format.CBOR if call.media_type == CBOR else Format.JSON, body)


def _unquoted(call: Call, body: bytes, *, base64: bool) -> bytes:
    """The engine takes text and bytes as they are, but this caller says that it has wrapped them in JSON."""
    text = read_json(body, call.site.settings)
    if not isinstance(text, str | None):
        raise Rejected(Code.INVALID_INPUT, f"this takes a JSON string, not a {type(text).__name__}")
    try:
        return b64decode(text or "", validate=True) if base64 else (text or "").encode()
    except ValueError:
        raise Rejected(Code.INVALID_INPUT, "bytes in JSON are base64; or send application/octet-stream") from None
