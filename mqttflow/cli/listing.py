"""`mqttflow list`, `rejected`, `watched` and `forget`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated

import typer

from . import phrases
from .api import DEFAULT_SERVER, Api, JsonObject
from .filters import ParentFilter, PrefixFilter, SinceFilter, StatusFilter, TagFilter, UntilFilter, filter_query
from .options import AsJson, ServerOption
from .terminal import BOLD, DIM, Span, TableRow, note, print_json, progress, status, table

HowMany = Annotated[int, typer.Option("--limit", "-n", min=0, metavar="N", help="How many to show; 0 is all.")]


def list_runs(
    workflow: Annotated[str | None, typer.Argument(help="Only the runs of this workflow.")] = None,
    only: StatusFilter = None,
    prefix: PrefixFilter = None,
    tag: TagFilter = None,
    parent: ParentFilter = None,
    since: SinceFilter = None,
    until: UntilFilter = None,
    order: Annotated[str, typer.Option(help="newest, oldest, or changed: by when they ended or stopped.")] = "newest",
    count: Annotated[bool, typer.Option("--count", help="Only count them, by workflow and status.")] = False,
    limit: HowMany = 50,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""

    def row(run: JsonObject) -> TableRow:
        return run["id"], run["workflow"], status(run["status"]), dim_time(run["started_at"]), phrases.situation(run)

    def tally(each: JsonObject) -> TableRow:
        return each["workflow"], status(each["status"]), f"{each['count']:,}"

    api = Api(server)
    query = filter_query(
        workflow=workflow, status=only, prefix=prefix, tag=tag, parent=parent, since=since, until=until
    )
    if count:
        found = print_list(api.get("/counts", **query)["counts"], 0, as_json, ("WORKFLOW", "STATUS", "RUNS"), tally)
    else:
        runs = api.pages("/runs", "runs", limit + 1 if limit else None, order=order, **query)
        titles, which = ("ID", "WORKFLOW", "STATUS", "STARTED", "DETAIL"), "newest" if order == "newest" else "first"
        found = print_list(runs, limit, as_json, titles, row, whole=False, which=which)
    if not found:
        names = [each["name"] for each in api.get("/workflows")["workflows"]]
        needs_hint = workflow not in names and (workflow or not query)
        hint = f" The workflows are: {', '.join(names) or 'none'}." if needs_hint else ""
        note(f"No runs{' match' if query else ' yet'}.{hint}")


def rejected(limit: HowMany = 20, server: ServerOption = DEFAULT_SERVER, as_json: AsJson = False) -> None:
    """List the MQTT commands that were refused, newest first, and why."""

    def row(each: JsonObject) -> TableRow:
        why = each["message"] + (f" ({each['count']:,} times)" if each["count"] > 1 else "")
        return dim_time(each["at"]), each["client_id"] or "-", each["topic"], Span(each["code"], "red"), why

    refusals = Api(server).pages("/rejected", "rejected", limit + 1 if limit else None)
    if not print_list(refusals, limit, as_json, ("TIME", "CLIENT", "TOPIC", "CODE", "WHY"), row):
        note("No command has been rejected.")


def watched(
    workflow: Annotated[str | None, typer.Argument(help="Only those of this workflow.")] = None,
    state: Annotated[str | None, typer.Option(help="holding, reporting, overdue or fired.")] = None,
    topic: Annotated[str | None, typer.Option(help="Only this topic.")] = None,
    limit: HowMany = 50,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """List the topics that held_for and silent_for remember."""

    def row(each: JsonObject) -> TableRow:
        return each["topic"], each["workflow"], each["kind"] or "-", each["state"], dim_time(each["changed_at"])

    most, titles = limit + 1 if limit else None, ("TOPIC", "WORKFLOW", "KIND", "STATE", "SINCE")
    watches = Api(server).pages("/watches", "watches", most, workflow=workflow, state=state, topic=topic)
    if not print_list(watches, limit, as_json, titles, row, which="first"):
        note(f"No {'such ' * bool(workflow or state or topic)}topic is watched.")


def forget(topic: str, server: ServerOption = DEFAULT_SERVER) -> None:
    """Stop watching a topic until it is heard again, as when its device is retired."""
    Api(server).delete("/watches", topic=topic)


def dim_time(instant: str) -> Span:
    return Span(phrases.local_time(instant), DIM)


def print_list(
    items: Iterable[JsonObject],
    limit: int,
    as_json: bool,
    titles: Sequence[str],
    row: Callable[[JsonObject], TableRow],
    *,
    whole: bool = True,
    which: str = "newest",
) -> bool:
    """`items` holds one more than the limit, if there are more. Returns whether there were any."""
    if as_json:
        for count, item in enumerate(items, 1):
            if not limit or count <= limit:
                print_json(item)
            else:
                note(f"These are the {which} {limit:,}; --limit 0 shows all.")
        return True
    rows = []
    with progress("reading") as say:
        for item in items:
            rows.append(row(item))
            if len(rows) % 1000 == 0:
                say(f"read {len(rows):,}")
    if rows:
        table([[Span(title, BOLD) for title in titles], *rows[: limit or None]], whole=whole)
    if 0 < limit < len(rows):
        note(f"These are the {which} {limit:,}; --limit 0 shows all.")
    return bool(rows)
