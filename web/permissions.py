"""What the ACL would refuse the caller, so that a page need not offer it. Each command is checked again when sent."""

from ..runtime.model.filters import matches
from ..runtime.model.names import fault_in
from ..runtime.model.records import Run
from ..topics.commands import COMMANDS, SIGNAL, START, CommandFields, CommandSpec
from ..topics.events import Part, value_schemas
from .call import HttpCall
from .rights import edit_topic, forget_topic, record_topic
from .runs import readable_run, visible_definitions

ANY = "+"


class Permissions(Part, omit_defaults=True):
    denied: list[str]
    ids: dict[str, list[str]] | None = None  # By workflow, where the caller may start it only with one of these.


async def general(call: HttpCall) -> Permissions:
    """`start/<workflow>` and `tables`; for `topic` also `forget`, and for `table` and `id` also `edit`."""
    rights, query = call.rights, call.query
    allowed, ids = {}, {}
    for name in [each.name for each in await visible_definitions(call)]:
        is_free = await _may_start(call, name, None) or await _may_start(call, name, ANY)
        if not is_free and (fixed := await _fixed_ids(call, name)):
            ids[name] = fixed
        allowed[f"start/{name}"] = is_free or name in ids
    allowed["tables"] = await rights.may_subscribe(record_topic(ANY, None))
    if "topic" in query:
        allowed["forget"] = await rights.may_publish(forget_topic(query["topic"]))
    if "table" in query:
        topic = edit_topic(query["table"], query.get("id", ""))
        allowed["edit"] = await rights.may_read(topic) and await rights.may_publish(topic)
    return Permissions([name for name in allowed if not allowed[name]], ids or None)


async def of_run(call: HttpCall) -> Permissions:
    """Each command's name, followed by `/<name>` for a signal, an update or a query."""
    run = await readable_run(call, "state")
    allowed = {}
    for spec in COMMANDS:
        if not spec.starts_run:
            for levels in await _levels(call, run, spec):
                fields = {"id": call.path["id"], spec.key or "key": spec.key and ANY, **levels}
                allowed["/".join([spec.name, *levels.values()])] = await _may_send(call, spec, fields)
    return Permissions([name for name in allowed if not allowed[name]])


async def _levels(call: HttpCall, run: Run, spec: CommandSpec) -> list[dict[str, str]]:
    if not spec.levels:
        return [{}]
    known = [each for each in await visible_definitions(call) if each.name == run.workflow]
    names = [name for definition in known for name in value_schemas(definition, spec)]
    if spec is SIGNAL:
        names += [ANY, *(wait.name for wait in run.waiting_for if wait.kind == "signal" and wait.name)]
    return [{"name": name} for name in names]


async def _fixed_ids(call: HttpCall, workflow: str) -> list[str]:
    """Of the ids that the rules name. A plugin may not tell its rules, and often grants the caller's name."""
    stem, named = f"{call.site.prefix}/{workflow}/{START.name}", call.rights.named_filters()
    ids = [id for each in named if matches(each, f"{stem}/{(id := each.removesuffix('/#').rpartition('/')[2])}")]
    candidates = dict.fromkeys([*ids, call.rights.user])
    return [id for id in candidates if id and not fault_in(id) and await _may_start(call, workflow, id)]


async def _may_start(call: HttpCall, workflow: str, id: str | None) -> bool:
    return await _may_send(call, START, {"workflow": workflow, "id": id})


async def _may_send(call: HttpCall, spec: CommandSpec, fields: CommandFields) -> bool:
    prefix, rights = call.site.prefix, call.rights
    if spec.replies and not await rights.may_read(f"{prefix}/{spec.reply_subtopic(fields)}"):
        return False
    return await rights.may_publish(f"{prefix}/{spec.subtopic(fields)}")
