"""Values, times and parts of events in a few words."""

import json
from collections import Counter
from datetime import datetime
from typing import Any

from .api import JsonObject

MARKS = {"completed": "✓", "failed": "✗", "cancelled": "⊘", "pending": "…"}
_BRIEF_CHARACTERS = 300


def brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _BRIEF_CHARACTERS else f"{text[:_BRIEF_CHARACTERS]}…"


def local_time(instant: str) -> str:
    return f"{datetime.fromisoformat(instant).astimezone():%Y-%m-%d %H:%M:%S}"


def time_between(start: str, end: str) -> str:
    seconds = (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d{hours:02}h" if days else f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def error(failure: JsonObject) -> str:
    return f"{failure['type']}: {failure['message']}" if failure["message"] else str(failure["type"])


def cost(amounts: JsonObject) -> str:
    return " ".join(f"{name}={round(amount, 6):,}" for name, amount in amounts.items())


def waits(state: JsonObject) -> str:
    """If the state lists only some waits, the others are counted."""
    listed = Counter(wait["kind"] for wait in state["waiting_for"])
    unlisted: Counter[str] = Counter(state.get("wait_counts")) - listed
    more = [f"{n:,} more of kind {kind}" for kind, n in unlisted.items()]
    signals_first = sorted(state["waiting_for"], key=lambda wait: bool(more) and wait["kind"] != "signal")
    return ", ".join([*map(_wait, signals_first), *more])


def _wait(wait: JsonObject) -> str:
    until = wait["until"] and f"until {local_time(wait['until'])}"
    holders = wait.get("holders") and f"(held by {', '.join(wait['holders'])})"
    return " ".join(filter(None, (wait["kind"], wait["name"], until, holders)))


def deadlines(state: JsonObject) -> str:
    return ", ".join(f"{local_time(each['until'])} ({each['kind']})" for each in state.get("deadlines", ()))


def situation(state: JsonObject) -> str:
    """What holds the run up, or how far it has come."""
    if state["error"]:
        return error(state["error"])
    progress = "" if state["progress"] is None else f"progress {brief(state['progress'])}"
    return "; ".join(filter(None, (state.get("cleaning_up") and "cleaning up", waits(state), progress)))


def step_name(step: JsonObject) -> str:
    return str(step["step"]) + (f" #{step['invocation']}" if step["invocation"] > 1 else "")


def step_status(step: JsonObject) -> str:
    return "cancelled" if step.get("cancelled") else str(step["status"])


def step_time(step: JsonObject) -> str:
    return time_between(step["started_at"], step["completed_at"]) if step["completed_at"] else ""


def step_outcome(step: JsonObject) -> str:
    kind = "" if step["kind"] == "step" else " ".join(filter(None, (step["kind"], step.get("target"))))
    attempt = f"attempt {step['attempt']}" if step["attempt"] > 1 else ""
    remarks = ", ".join(filter(None, (kind, attempt, cost(step["cost"]))))
    outcome = error(step["error"]) if step["error"] else value(step, "output")
    if step.get("cancelled"):
        outcome = "no longer awaited" if step.get("detached") and outcome.startswith("CancelledError") else "cancelled"
    return f"({remarks}) {outcome}".rstrip() if remarks else outcome


def value(holder: JsonObject, field: str) -> str:
    if reference := holder.get(f"{field}_ref"):
        return f"<{reference['size']:,} bytes>"
    return "" if holder.get(field) is None else brief(holder[field])


def caller(entry: JsonObject) -> str:
    who = entry["caller"]
    name = who.get("user") or who.get("client_id")
    return f"by {name} via {who['via']}" if name else f"via {who['via']}"
