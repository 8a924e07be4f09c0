"""`mqttflow start`, `run`, `signal`, `update`, `query`, `cancel`, `pause`, `resume` and `rerun`."""

import json
import os
import secrets
import sys
import time
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from ..runtime.model.names import pinned
from ..topics.commands import CANCEL, PAUSE, QUERY, RERUN, RESUME, SIGNAL, START, UPDATE
from .api import DEFAULT_SERVER, Api, JsonObject
from .exits import CommandFailed, Exit
from .following import wait_for_result
from .options import AsJson, File, RunId, ServerOption, TagOption, TimeoutOption, WaitOption
from .plans import show_plan
from .terminal import line, note, print_json, readable_json

LARGEST_PAYLOAD_BYTES = 2**28  # MQTT's own limit. A server's is usually far lower, and it says so.
POLL_SECONDS = 30.0  # How long one request waits for an update's answer.

_PAYLOAD = "JSON, or plain text where the workflow declares str; - reads standard input."

WorkflowName = Annotated[str, typer.Argument(help="The workflow's name.")]
PayloadArgument = Annotated[str | None, typer.Argument(help=_PAYLOAD)]
KeyOption = Annotated[str | None, typer.Option("--key", help="With a key, sending it again is harmless.")]
ReasonOption = Annotated[str | None, typer.Option("--reason", help="Why. The run's transcript keeps it.")]


def start(
    workflow: WorkflowName,
    input: PayloadArgument = None,
    file: File = None,
    id: Annotated[str | None, typer.Option("--id", help="The run's id. With it, starting again is harmless.")] = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
    tags: TagOption = None,
) -> None:
    """Start a run, and print its id."""
    api = Api(server)
    accepted = _send(api.sender(START, workflow=workflow, id=id, tags=tags), input, file)
    if accepted["duplicate"] and not as_json:
        note(f"Run {accepted['id']} was started before, with the same input.")
    if wait or timeout is not None:
        if not accepted["duplicate"] and not as_json:
            note(f"Started {accepted['id']}")
        wait_for_result(api, accepted["id"], timeout, as_json)
    elif as_json:
        print_json(accepted)
    else:
        line(accepted["id"])


def run(
    workflow: WorkflowName,
    input: PayloadArgument = None,
    file: File = None,
    id: Annotated[str | None, typer.Option("--id", help="The run's id. With it, running again is harmless.")] = None,
    timeout: TimeoutOption = None,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
    tags: TagOption = None,
) -> None:
    """Start a run, and print its result."""
    start(workflow, input, file, id, True, timeout, server, as_json, tags)


def signal(
    id: RunId,
    name: Annotated[str, typer.Argument(help="The signal's name.")],
    value: PayloadArgument = None,
    file: File = None,
    key: KeyOption = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """Send a signal to a run."""
    api = Api(server)
    accepted = _send(api.sender(SIGNAL, id=id, name=name, key=key), value, file)
    said = "Run {} has had a signal with this key; nothing changed." if accepted["duplicate"] else "Signalled {}"
    _report(api, id, accepted, said, wait, timeout, as_json)


def update(
    id: RunId,
    name: Annotated[str, typer.Argument(help="The update's name.")],
    value: PayloadArgument = None,
    file: File = None,
    key: Annotated[str | None, typer.Option("--key", help="With a key, a repeat only gets the same answer.")] = None,
    timeout: TimeoutOption = None,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """Send an update to a run, and print the answer."""
    api, key = Api(server), secrets.token_hex(8) if key is None else key
    deadline = float("inf") if timeout is None else time.monotonic() + timeout

    def post(payload: bytes) -> JsonObject:
        while True:
            seconds = max(min(deadline - time.monotonic(), POLL_SECONDS), 0)
            reply = api.sender(UPDATE, f"{seconds:.3f}s", id=id, name=name, key=key)(payload)
            if "result" in reply:
                return reply
            if time.monotonic() >= deadline:
                advice = f"the update stays with the run, so ask again with --key {key}"
                raise CommandFailed(Exit.TIMEOUT, f"run {id} has not answered within {timeout:g} s; {advice}")

    _print_reply(_send(post, value, file), as_json)


def query(
    id: RunId,
    name: Annotated[str, typer.Argument(help="The query's name.")],
    value: PayloadArgument = None,
    file: File = None,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """Ask a run about its state, and print the answer."""
    _print_reply(_send(Api(server).sender(QUERY, id=id, name=name), value, file), as_json)


def cancel(
    id: RunId,
    force: Annotated[bool, typer.Option("--force", help="Skip the run's clean-up.")] = False,
    reason: ReasonOption = None,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """Cancel a run. Its clean-up runs first."""
    api = Api(server)
    try:
        accepted = api.sender(CANCEL, id=id)(json.dumps({"force": force, "reason": reason}).encode())
    except CommandFailed as failure:
        raise CommandFailed(failure.exit, str(failure).replace('{"force": true}', "--force"), failure.code) from None
    said = "Run {} was cancelled before." if accepted["duplicate"] else "Cancelled {}" if force else "Cancelling {}"
    _report(api, id, accepted, said, False, None, as_json)


def pause(
    id: RunId, reason: ReasonOption = None, server: ServerOption = DEFAULT_SERVER, as_json: AsJson = False
) -> None:
    """Pause a run and its children, until `resume`."""
    api = Api(server)
    accepted = api.sender(PAUSE, id=id)(json.dumps({"reason": reason}).encode())
    said = "Run {} was paused before." if accepted["duplicate"] else "Paused {}"
    _report(api, id, accepted, said, False, None, as_json)


def rerun(
    id: RunId,
    step: Annotated[str | None, typer.Option("--from", metavar="STEP", help="Go back to before this step.")] = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Go back to the run's start.")] = False,
    invocation: Annotated[int | None, typer.Option(min=1, help="Which call of the step, if it has several.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would happen again.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Also repeat an atomic, or work that was undone.")] = False,
    key: KeyOption = None,
    reason: ReasonOption = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """Take a run back to before a step, and let it go on from there. Nothing is undone."""
    if (step is not None) == from_start:
        raise CommandFailed(Exit.USAGE, "give either --from STEP or --from-start")
    api = Api(server)
    options = {"from": step, "invocation": invocation, "force": force, "dry_run": dry_run, "reason": reason}
    try:
        accepted = api.sender(RERUN, id=id, key=key)(json.dumps(options).encode())
    except CommandFailed as failure:
        said = str(failure).replace('"force": true', "--force").replace('"from": null', "--from-start")
        raise CommandFailed(failure.exit, said.replace('"invocation"', "--invocation"), failure.code) from None
    if "plan" in accepted and not as_json:
        show_plan(accepted["plan"], dry_run)
    said = "Nothing has changed in {}." if dry_run else "Rerunning {}"
    said = "Run {} has had a rerun with this key; nothing changed." if accepted["duplicate"] else said
    _report(api, id, accepted, said, wait and not dry_run, None if dry_run else timeout, as_json)


def resume(
    id: RunId,
    reason: ReasonOption = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """Continue a paused or blocked run, or a failed one from its failed step."""
    api = Api(server)
    accepted = api.sender(RESUME, id=id)(json.dumps({"reason": reason}).encode())
    said = "Run {} has gone on by itself, with the new code." if accepted["duplicate"] else "Resumed {}"
    _report(api, id, accepted, said, wait, timeout, as_json)


def _print_reply(reply: JsonObject, as_json: bool) -> None:
    if as_json:
        print_json(reply)
    else:
        typer.echo(readable_json(reply["result"], indent=2))


def _report(
    api: Api, id: str, accepted: JsonObject, said: str, wait: bool, timeout: float | None, as_json: bool
) -> None:
    if not as_json:
        note(said.format(accepted["id"]))
    if wait or timeout is not None:
        wait_for_result(api, pinned(id, accepted["id"]), timeout, as_json)
    elif as_json:
        print_json(accepted)


def _send(post: Callable[[bytes], JsonObject], argument: str | None, file: Path | None) -> JsonObject:
    payload = read_payload_argument(argument, file)
    try:
        return post(payload)
    except CommandFailed as failure:
        # PowerShell writes UTF-16. Only the refusal shows that the workflow wants text, not these very bytes.
        if failure.code != "bad_payload" or not payload.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            raise
        try:
            return post(payload.decode("utf-16").encode())
        except UnicodeError:
            raise failure from None


def read_payload_argument(argument: str | None, file: Path | None) -> bytes:
    if argument is not None and file is not None:
        raise CommandFailed(Exit.USAGE, "give the value as an argument or with --file, not both")
    if file is None and argument != "-":
        return os.fsencode(argument or "")
    try:
        with sys.stdin.buffer if file is None or str(file) == "-" else file.open("rb") as source:
            payload = source.read(LARGEST_PAYLOAD_BYTES + 1)
    except OSError as error:
        raise CommandFailed(Exit.USAGE, f"cannot read {file or 'standard input'}: {error.strerror}") from None
    if len(payload) > LARGEST_PAYLOAD_BYTES:
        raise CommandFailed(Exit.REJECTED, f"the payload has over {LARGEST_PAYLOAD_BYTES:,} bytes", "too_large")
    return payload
