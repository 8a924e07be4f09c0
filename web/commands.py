"""The handler of every command's route. A request becomes the command of its topic."""

from blake3 import blake3
from msgspec import msgpack
from starlette.responses import Response

from ..runtime.model.messages import Accepted, Invoke, Query, Update
from ..runtime.model.tags import read_tags
from ..topics.access import operate_topic
from ..topics.commands import CommandFields, CommandSpec
from ..topics.events import AcceptedEvent
from ..topics.grammar import check_fields, make_command, read_payload
from ..topics.retained import stored_result
from .call import JSON, HttpCall, answer
from .intake import command_is_in
from .payloads import WithValue, may_be_quoted, unquote
from .replies import await_reply
from .runs import wait_for_end


async def send(spec: CommandSpec, call: HttpCall) -> Response:
    site, seconds = call.site, call.wait_seconds if spec.starts_run else 0
    fields: CommandFields = {each: call.path[parameter] for each, parameter in spec.parameters.items()}
    if spec.key:
        fields[spec.key] = call.query.get(spec.key, call.idempotency_key)
    check_fields(spec, fields, "the Idempotency-Key")
    topic = f"{site.prefix}/{spec.subtopic(fields)}"
    if spec.starts_run and fields["id"] and "id" not in call.query and not await call.rights.may_publish(topic):
        # An ACL may allow a start, but not the choice of its id. The key then gives an id that nobody can choose.
        topic = f"{site.prefix}/{spec.subtopic(fields | {'id': None})}"
        fields["id"] = blake3(msgpack.encode([call.rights.user, topic, fields["id"]])).hexdigest(16)
    if fields["id"] is None:
        fields["id"] = site.runtime.new_id()
    if "tag" in call.query:
        fields["tags"] = read_tags(call.tags)
    if spec.operates:  # The next check covers it too, but would not name it.
        await call.rights.require_publish(operate_topic(fields["id"]))
    await call.rights.require_publish(topic)
    if spec.replies:
        await call.rights.require_read(f"{site.prefix}/{spec.reply_subtopic(fields)}")
    elif seconds:
        await call.rights.require_read(f"{site.prefix}/{fields['id']}/events/result")
    if spec.takes_value or spec.options:
        fields |= read_payload(spec, await call.payload(), site.settings)
    command = make_command(spec, fields, call.caller)
    if isinstance(command, WithValue) and may_be_quoted(site, command) and call.media_type == JSON:
        await unquote(site, command)
    site.check_writable()
    if isinstance(command, Update | Query | Invoke):
        replied = await await_reply(call, command)
        return _accepted(topic, replied) if isinstance(replied, Accepted) else replied
    if not seconds:
        return _accepted(topic, await site.service.ask(command))
    with site.service.followers.following(command.id) as follower:
        follower.behind = False
        accepted: Accepted = await site.service.ask(command)
        command_is_in(call.scope)
        follower.behind |= accepted.duplicate
        run = await wait_for_end(call, follower, seconds)
    return answer(await stored_result(site.store, run, None)) if run else _accepted(topic, accepted)


def _accepted(topic: str, accepted: Accepted) -> Response:
    return answer(AcceptedEvent(topic, None, accepted.id, accepted.duplicate, accepted.plan), 202)
