"""`mqttflow show`: a run's state, and a timeline of its turns and steps."""

from bisect import bisect_right
from collections import defaultdict
from datetime import datetime
from typing import Annotated, Any

import typer

from ..runtime.model.names import pinned
from . import phrases
from .api import DEFAULT_SERVER, Api, JsonObject, segment
from .exits import CommandFailed, Exit
from .options import AsJson, RunId, ServerOption
from .terminal import BOLD, COLOURS, DIM, Span, TableRow, line, print_json, progress, status, table

# The kinds of journal entry that are interventions too.
INTERVENTIONS = {"cancelled": "cancel", "resumed": "resume", "paused": "pause", "reran": "rerun"}


def show(
    id: RunId,
    history: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show what the Nth rerun has replaced.")
    ] = None,
    server: ServerOption = DEFAULT_SERVER,
    as_json: AsJson = False,
) -> None:
    """Show a run: its state, its turns and steps, and who did what."""
    api, path = Api(server), f"/runs/{segment(id)}"
    with progress(f"reading {id}"):
        state = api.get(path, history=history)
        path = f"/runs/{segment(pinned(id, state['id']))}"
        turns = _readable(api, f"{path}/turns", "turns", history=history)
        steps = _readable(api, f"{path}/steps", "steps", history=history)
        steps = list({(each["step"], each["invocation"]): each for each in steps}.values())
        journal = _readable(api, f"{path}/journal", "entries", history=history)
        interventions = _readable(api, f"{path}/interventions", "interventions")
        if history:  # They are the whole run's.
            interventions = [each for each in interventions if each["attempt"] <= state["attempt"]]
        result = _result(api, path, history) if state["status"] in ("completed", "failed", "cancelled") else None
    if as_json:
        parts = {"turns": turns, "steps": steps, "journal": journal, "interventions": interventions}
        print_json({"state": state, **parts, "result": result})
        return
    line(Span(state["id"], BOLD), f"  {state['workflow']}  ", status(state["status"]))
    table(((Span(f"  {name}", DIM), text) for name, text in _facts(state, journal, result) if text), whole=True)
    line()
    table(_timeline(state, turns, steps, _with_interventions(journal, interventions)))
    if state["error"] and state["error"]["traceback"]:
        line()
        for text in state["error"]["traceback"].splitlines():
            line(Span(text, DIM))


def _readable(api: Api, path: str, field: str, **query: Any) -> list[JsonObject]:
    """Read what this login may: an ACL can allow a run's state and deny the rest."""
    try:
        return list(api.pages(path, field, **query))
    except CommandFailed as failure:
        if failure.exit is not Exit.FORBIDDEN:
            raise
        return []


def _result(api: Api, path: str, history: int | None) -> JsonObject | None:
    try:
        result = api.get(f"{path}/result", history=history)
    except CommandFailed as failure:
        if failure.exit is not Exit.FORBIDDEN:
            raise
        return None
    return result if "result" in result else None  # It may have been resumed just now.


def _facts(state: JsonObject, journal: list[JsonObject], result: JsonObject | None) -> list[tuple[str, Any]]:
    began = journal[0] if journal else None
    return [
        ("started", f"{phrases.local_time(state['started_at'])} {phrases.caller(began) if began else ''}"),
        ("took", result and phrases.time_between(state["started_at"], result["completed_at"])),
        ("attempt", state["attempt"] > 1 and str(state["attempt"])),
        ("parent", state["parent"]),
        ("tags", "  ".join(f"{name}:{value}" for name, value in state["tags"].items())),
        ("input", began and phrases.value(began, "value")),
        ("waiting for", phrases.waits(state)),
        ("times out", phrases.deadlines(state)),
        ("cleaning up", state.get("cleaning_up") and f"after its {state['cleaning_up']}"),
        ("progress", state["progress"] is not None and phrases.brief(state["progress"])),
        ("cost", phrases.cost(state["cost"])),
        ("result", state["status"] == "completed" and result and phrases.brief(result["result"])),
        ("error", state["error"] and phrases.error(state["error"])),
        ("resume", "is accepted" if state.get("resumable") else state.get("resume_refusal")),
    ]


def _with_interventions(journal: list[JsonObject], interventions: list[JsonObject]) -> list[JsonObject]:
    """The journal has some of them too. For a parent's cancel, and a run from format 1, it alone has."""
    recorded = {each["at"] for each in interventions}
    entries = [
        entry | {"kind": None if entry["at"] in recorded else INTERVENTIONS[entry["kind"]]}
        if entry["kind"] in INTERVENTIONS
        else entry
        for entry in journal
    ]
    return interventions + entries


def _timeline(
    state: JsonObject, turns: list[JsonObject], steps: list[JsonObject], journal: list[JsonObject]
) -> list[TableRow]:
    def offset(at: str) -> Span:
        return Span(f"+{phrases.time_between(state['started_at'], at)}".rjust(8), DIM)

    def turn_at(at: str) -> int:
        begun = bisect_right(beginnings, datetime.fromisoformat(at))
        return turns[begun - 1]["turn"] if begun else 0  # An intervention can be older than the history.

    by_number = {turn["turn"]: turn for turn in turns}
    turns = [by_number[number] for number in sorted(by_number)]
    beginnings = [datetime.fromisoformat(turn["started_at"]) for turn in turns]
    restarts = [turn for turn in turns if turn["cause"] in ("resume", "recovery", "rerun")]
    # Within a turn, by time. What came in goes before the step that it led to in the same commit.
    placed: defaultdict[int, list[tuple[datetime, int, TableRow]]] = defaultdict(list)
    withdrawn = {n for entry in journal for n in entry.get("withdrawn", ())}
    for entry in journal:
        if entry["kind"] == "finished" and entry["n"] not in withdrawn:
            continue  # The row of its step shows it.
        if told := _tell(entry):
            at = entry["at"]
            placed[turn_at(at)].append((datetime.fromisoformat(at), -1, (offset(at), told[0], "", told[1])))
    for step in steps:
        outcome = phrases.step_status(step)
        name = Span(f"  {phrases.MARKS[outcome]} {phrases.step_name(step)}", COLOURS[outcome])
        at, number = step["started_at"], step["turn"]
        if step["attempt"] > 1 and step["completed_at"]:  # It goes after the attempts that failed.
            at, number = step["completed_at"], turn_at(step["completed_at"])
            taken_up = (t["started_at"] for t in reversed(restarts) if step["turn"] < t["turn"] <= number)
            if step["kind"] != "child":  # The time in which the run stood still is not the step's.
                step = step | {"started_at": next(taken_up, step["started_at"])}
        row = offset(at), name, Span(phrases.step_time(step).rjust(6), DIM), phrases.step_outcome(step)
        placed[number].append((datetime.fromisoformat(at), step["seq"], row))

    rows: list[TableRow] = []
    for number in sorted(by_number.keys() | placed.keys()):
        if turn := by_number.get(number):
            title = Span(f"turn {number}: {turn['cause']}", BOLD)
            took = Span(phrases.step_time(turn).rjust(6), DIM)
            rows.append((offset(turn["started_at"]), title, took, Span(phrases.cost(turn["cost"]), DIM)))
        rows += [row for *_, row in sorted(placed[number], key=lambda item: item[:2])]
    return rows


def _tell(entry: JsonObject) -> tuple[Span, str] | None:
    match entry["kind"]:
        case "signalled":
            told = f"({phrases.caller(entry)}) {phrases.value(entry, 'value')}"
            return Span(f"  ← signal {entry['name']}", "cyan"), told
        case "delivered":
            return Span("  ← message", "cyan"), f"({entry['topic']}) {phrases.value(entry, 'value')}"
        case "backed_off":
            told = f"(retry at {phrases.local_time(entry['due'])}) {phrases.error(entry['error'])}"
            return Span(f"  ↻ {phrases.step_name(entry)}", "yellow"), told
        case "finished" if "error" in entry:
            return Span(f"  {phrases.MARKS['failed']} {phrases.step_name(entry)}", "red"), phrases.error(entry["error"])
        case "block":
            return Span("  ! blocked", COLOURS["blocked"]), phrases.error(entry["error"])
        case "cancel" | "pause" | "resume" | "rerun" | "restart" as kind:
            since = f" from {phrases.step_name(entry) if entry.get('step') else 'the start'}" * (kind == "rerun")
            name = Span(f"  ← {kind}{since}{' by force' * entry.get('force', False)}", "yellow")
            after = f"after {phrases.error(entry['error'])}" if "error" in entry else ""
            return name, " ".join(filter(None, (f"({phrases.caller(entry)})", entry.get("reason"), after)))
    return None
