"""`mqttflow check`: says, before a deployment, which stored runs the new code would block."""

from __future__ import annotations

import asyncio
import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..runtime import check_postgres
from ..runtime.errors import SetupError, StoreError, printable
from ..runtime.settings import Settings
from .exits import CommandFailed, Exit
from .hash_seed import restart_with_seed_of
from .options import AppArgument, option

if TYPE_CHECKING:
    from ..testing.deployment import DeploymentReport

SHOWN_IDS = 5
LOGGED_EVERY = 10_000  # Runs, where there is no terminal for a progress bar.
_DATA_HELP = "The folder of the store. Without one, only the code is read."


def _as_served(name: str) -> Any:
    return option(name, rich_help_panel="Give these as to `serve`: replay depends on them")


def check(
    app: AppArgument,
    data: Annotated[Path | None, option("data", _DATA_HELP, metavar="DIR", show_default="data, if it exists")] = None,
    store: Annotated[
        str | None, option("store", "A cluster's postgresql:// store, in place of --data.", metavar="URL")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    prefix: Annotated[str, _as_served("prefix")] = Settings.prefix,
    max_message_bytes: Annotated[int, _as_served("max_message_bytes")] = Settings.max_message_bytes,
    max_value_bytes: Annotated[int, _as_served("max_value_bytes")] = Settings.max_value_bytes,
    max_depth: Annotated[int, _as_served("max_depth")] = Settings.max_depth,
) -> None:
    """Replay the stored unfinished runs against APP, and point out I/O outside steps. Changes nothing.

    Exits with 1 if it finds a problem, and with 2 if it could not check.
    """
    if store and data:
        raise CommandFailed(
            Exit.USAGE, "both --data and --store are given, perhaps by MQTTFLOW_* variables; leave one out"
        )
    place = store or data or (Path("data") if Path("data", "data.mdb").exists() else None)
    if isinstance(place, Path):
        restart_with_seed_of(place)
    try:
        if store:
            check_postgres(store)
        settings = Settings(
            prefix=prefix, max_message_bytes=max_message_bytes, max_value_bytes=max_value_bytes, max_depth=max_depth
        )
        report = _examine(app, place, settings)
    except (SetupError, StoreError) as error:
        raise CommandFailed(Exit.USAGE, str(error)) from None
    if as_json:
        typer.echo(json.dumps(asdict(report)))
    else:
        _show(report, place)
    if report.would_block or report.findings:
        raise typer.Exit(Exit.ERROR)


def _examine(app: str, place: Path | str | None, settings: Settings) -> DeploymentReport:
    from rich.console import Console
    from rich.progress import Progress

    from ..loading import load_workflows
    from ..testing.deployment import examine

    def advance(replayed: int, total: int) -> None:
        progress.update(bar, completed=replayed, total=total)
        if not console.is_terminal and replayed % LOGGED_EVERY == 0:
            console.print(f"Replayed {replayed:,} of {total:,} runs")

    console = Console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    with redirect_stdout(sys.stderr), progress:  # What the application prints must not end up in the report.
        bar = progress.add_task("Replaying", total=None)
        return asyncio.run(examine(load_workflows(app), place, settings, advance))


def _show(report: DeploymentReport, place: Path | str | None) -> None:
    for finding in report.findings:
        typer.echo(f"{printable(finding.file)}:{finding.line}: {printable(finding.what)}\n  {finding.advice}")
    alike: dict[tuple[str, str], list[str]] = {}
    for each in report.would_block:
        alike.setdefault((each.workflow, each.message), []).append(each.id)
    for (workflow, message), ids in alike.items():
        typer.echo(f"{workflow}: {_some(ids)} would block\n  {printable(message)}")
    if report.would_restart:
        typer.echo(f"Would start anew, as their on_mismatch asks: {_some(report.would_restart)}")
    if report.resumable:
        typer.echo(f"Blocked now, but this code fits the record: {_some(report.resumable)}")
    if place is None:
        typer.echo("No runs were replayed; name a store with --data or --store.")
    else:
        typer.echo(f"Unfinished runs replayed: {report.replayed:,}. Would block: {len(report.would_block):,}.")
    typer.echo(f"Findings in the code: {len(report.findings):,}.")


def _some(ids: list[str]) -> str:
    more = f" and {len(ids) - SHOWN_IDS:,} more" if len(ids) > SHOWN_IDS else ""
    return printable(", ".join(ids[:SHOWN_IDS])) + more
