"""`--all`, which sends a command to every run that matches, and `mqttflow bulk`, which shows and stops those."""

import inspect
import json
import sys
import time
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Annotated, Any, get_args

import typer

from ..runtime.errors import printable
from ..topics.commands import CommandSpec
from .api import DEFAULT_SERVER, Api, JsonObject, segment
from .exits import CommandFailed, Exit
from .filters import FILTER_OPTIONS, PANEL, filter_query
from .listing import dim_time, print_list
from .options import AsJson, ServerOption
from .sending import read_payload_argument
from .terminal import Span, TableRow, line, note, print_json, progress, table

POLL_SECONDS = 0.2
_TITLES = ("ID", "COMMAND", "STATUS", "STARTED", "RUNS", "FILTERS")


def _flag(*names: str, help: str) -> Any:
    return Annotated[bool, typer.Option(*names, help=help, rich_help_panel=PANEL)]


_FLAGS = {
    "to_all": _flag("--all", help="In place of an id: act on all runs that match the filters."),
    "yes": _flag("--yes", "-y", help="With --all, do not ask first."),
    "dry_run": _flag("--dry-run", help="With --all, only count the runs."),
}


def with_all(spec: CommandSpec, command: Callable[..., None]) -> Callable[..., None]:
    """The command for one run, with `--all` and the filters as further options."""
    own = inspect.signature(command).parameters
    added = {name: kind for name, kind in (_FLAGS | FILTER_OPTIONS).items() if name not in own}

    @wraps(command)
    def either(**given: Any) -> None:
        filters = filter_query(**{name: given[name] for name in FILTER_OPTIONS})
        if given["to_all"]:
            return _send_to_all(spec, filters, given)
        if filters or any(given[name] for name in added):
            raise CommandFailed(Exit.USAGE, "filters, --yes and --dry-run go with --all, in place of an id")
        if missing := [name for name in spec.topic_fields if given[name] is None]:
            raise CommandFailed(
                Exit.USAGE, f"Missing argument {missing[0].upper()!r}; see `mqttflow {spec.name} --help`"
            )
        return command(**{name: given[name] for name in own})

    parameters = [_optional(each) if each.name in spec.topic_fields else each for each in own.values()]
    for name, kind in added.items():
        default = False if name in _FLAGS else None
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind))
    either.__annotations__ = {each.name: each.annotation for each in parameters}
    either.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return either


def bulk(
    id: Annotated[str | None, typer.Argument(help="Show this one, and wait for its end.")] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Stop it. Runs that it has not reached are left alone.")] = False,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """List the commands that were sent with --all, or follow or stop one."""
    api = Api(server)
    if id is not None:
        path = f"/bulk/{segment(id, 'the id')}"
        _follow(api, api.post(f"{path}/stop") if stop else api.get(path), None, as_json)
    elif stop:
        raise CommandFailed(Exit.USAGE, "--stop needs an id; `mqttflow bulk` lists them")
    elif not print_list(api.get("/bulk")["bulks"], 0, as_json, _TITLES, _row):
        note("No bulk commands yet.")


def _optional(argument: inspect.Parameter) -> inspect.Parameter:
    return argument.replace(default=None, annotation=Annotated[str | None, copy(get_args(argument.annotation)[1])])


def _send_to_all(spec: CommandSpec, filters: JsonObject, given: JsonObject) -> None:
    # Without an id, each argument stands one place earlier.
    *words, surplus = (given[name] for name in (*spec.topic_fields, *["value"] * spec.takes_value))
    if surplus is not None:
        raise CommandFailed(Exit.USAGE, "--all takes filters in place of an id")
    query = filters | dict(zip(spec.levels, words, strict=False))
    body = read_payload_argument(words[-1], given["file"]) if spec.takes_value else _options(spec, given)
    api, path = Api(given["server"]), f"/bulk/{spec.name}"
    if given["dry_run"] or not given["yes"]:
        counted = api.post(path, body, **query, dry_run="true")
        denied = f", and the ACL denies you {counted['refused']:,} of them" if counted["refused"] else ""
        matching = f"{counted['total']:,} {'run matches' if counted['total'] == 1 else 'runs match'}{denied}."
        if given["dry_run"] or not counted["total"]:
            return print_json(counted) if given["as_json"] else line(matching)
        _confirm(f"{matching} {spec.name.capitalize()} {'it' if counted['total'] == 1 else 'them'}?")
    state = api.post(path, body, given.get("key"), **query)
    if not given["as_json"]:
        note(f"It goes on without this terminal. To stop it: mqttflow bulk {state['id']} --stop")
    return _follow(api, state, given.get("timeout"), given["as_json"])


def _options(spec: CommandSpec, given: JsonObject) -> bytes:
    options = {name: given[name] for name in spec.options if given.get(name) and name != "dry_run"}
    if "from" in spec.options:
        if (given["step"] is not None) == given["from_start"]:
            raise CommandFailed(Exit.USAGE, "give either --from STEP or --from-start")
        options["from"] = given["step"]
    return json.dumps(options).encode()


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise CommandFailed(Exit.USAGE, f"{question} There is no terminal to answer on, so add --yes.")
    if not typer.confirm(printable(question), err=True):
        raise CommandFailed(Exit.ERROR, "nothing was sent")


def _follow(api: Api, state: JsonObject, timeout: float | None, as_json: bool) -> None:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    with progress(_tally(state)) as say:
        while state["status"] == "running":
            if time.monotonic() >= deadline:
                raise CommandFailed(Exit.TIMEOUT, f"{_tally(state)} so far; `mqttflow bulk {state['id']}` follows it")
            time.sleep(POLL_SECONDS)
            state = api.get(f"/bulk/{segment(state['id'])}")
            say(_tally(state))
    if as_json:
        print_json(state)
    else:
        line(f"{state['status'].capitalize()}: {_tally(state)}")
        table((f"  {each['id']}", Span(each["code"], "red"), each["message"]) for each in state["refusals"])
    if state["refused"]:
        raise typer.Exit(Exit.REJECTED)


def _tally(state: JsonObject) -> str:
    others = "".join(f", {state[name]:,} {name}" for name in ("refused", "skipped") if state[name])
    return f"{state['done']:,} of {state['total']:,} done{others}"


def _row(state: JsonObject) -> TableRow:
    lists = {name: value if isinstance(value, list) else [value] for name, value in state["filters"].items()}
    filters = " ".join(f"{name}={value}" for name, values in lists.items() for value in values)
    return state["id"], state["command"], state["status"], dim_time(state["started_at"]), _tally(state), filters
