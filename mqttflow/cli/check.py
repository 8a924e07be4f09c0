"""`mqttflow check`: says, before a deployment, which stored runs the new code would block."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..runtime.errors import SetupError, StoreError
from ..runtime.lint import Finding, direct_io
from ..runtime.loading import load_workflows
from ..runtime.names import printable
from ..runtime.settings import Settings
from ..runtime.store.base import Store
from ..runtime.store.lmdb import LmdbStore
from ..runtime.store.records import Run, Status
from ..runtime.values.failures import Failure
from ..runtime.workflow import Workflow

if TYPE_CHECKING:
    from ..testing.replay import Replayer

UNFINISHED = (Status.RUNNING, Status.WAITING, Status.BLOCKED)
PAGE = 256
SHOWN_IDS = 5
FOUND_PROBLEMS, COULD_NOT_CHECK = 1, 2


@dataclass
class Departure:
    id: str
    workflow: str
    status: Status
    type: str
    message: str


@dataclass
class Report:
    replayed: int = 0
    would_block: list[Departure] = field(default_factory=list)
    resumable: list[str] = field(default_factory=list)  # Blocked now, but this code fits their record.
    findings: list[Finding] = field(default_factory=list)


def check(
    app: Annotated[str, typer.Argument(help="A .py file, a folder or a module name.", envvar="MQTTFLOW_APP")],
    data: Annotated[
        Path | None,
        typer.Option(
            help="The folder of the store. Without one, only the code is read.",
            envvar="MQTTFLOW_DATA",
            metavar="DIR",
            show_default="data, if it exists",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Replay the stored unfinished runs against APP, and point out I/O outside steps. Changes nothing.

    Exits with 1 if it finds a problem, and with 2 if it could not check.
    """
    if data is None and Path("data", "data.mdb").exists():
        data = Path("data")
    try:
        workflows = load_workflows(app)
        report = Report() if data is None else asyncio.run(_replay_stored(workflows, data))
    except (SetupError, StoreError) as error:
        typer.echo(f"mqttflow: {error}", err=True)
        raise typer.Exit(COULD_NOT_CHECK) from None
    report.findings = sorted({finding for workflow in workflows for finding in direct_io(workflow)})
    if as_json:
        typer.echo(json.dumps(asdict(report), indent=2))
    else:
        _show(report, data)
    if report.would_block or report.findings:
        raise typer.Exit(FOUND_PROBLEMS)


async def _replay_stored(workflows: list[type[Workflow]], data: Path) -> Report:
    from rich.console import Console
    from rich.progress import Progress

    from ..testing.replay import Replayer

    report, console = Report(), Console(stderr=True)
    async with AsyncExitStack() as opened:
        store = LmdbStore(data, readonly=True)
        opened.push_async_callback(store.close)
        replayer = opened.enter_context(closing(Replayer(workflows, Settings())))
        progress = opened.enter_context(Progress(console=console, transient=True, disable=not console.is_terminal))
        total = sum(count for (_, status), count in (await store.counts()).items() if status in UNFINISHED)
        bar = progress.add_task("Replaying", total=total)
        async for run in _unfinished(store):
            if failure := await _departure(store, replayer, run):
                report.would_block.append(Departure(run.id, run.workflow, run.status, failure.type, failure.message))
            elif run.status is Status.BLOCKED:
                report.resumable.append(run.id)
            report.replayed += 1
            progress.advance(bar)
            if not console.is_terminal and report.replayed % 10_000 == 0:
                console.print(f"Replayed {report.replayed:,} of {total:,} runs")
    return report


async def _unfinished(store: Store) -> AsyncIterator[Run]:
    """Newest first. Each list is read twice, so that a run which a live server moves between them is not missed."""
    before = None
    while True:
        lists = [await store.list_runs(status=status, before=before, limit=PAGE) for status in UNFINISHED * 2]
        page = sorted({run.serial: run for runs in lists for run in runs}.items(), reverse=True)[:PAGE]
        if not page:
            return
        for _, run in page:
            yield run
        before = page[-1][0]


async def _departure(store: Store, replayer: Replayer, run: Run) -> Failure | None:
    failure = replayer.departure(run, await store.history(run.serial))
    # A running server may have replaced or deleted the history since the run was listed.
    now = failure and await store.find_run(run.id)
    if now and now.ended is None and now.nonce != run.nonce:
        return await _departure(store, replayer, now)
    return failure if now and now.ended is None else None


def _show(report: Report, data: Path | None) -> None:
    for finding in report.findings:
        typer.echo(f"{printable(finding.file)}:{finding.line}: {printable(finding.what)}\n  {finding.advice}")
    alike: dict[tuple[str, str], list[str]] = {}
    for each in report.would_block:
        alike.setdefault((each.workflow, each.message), []).append(each.id)
    for (workflow, message), ids in alike.items():
        typer.echo(f"{workflow}: {_some(ids)} would block\n  {printable(message)}")
    if report.resumable:
        typer.echo(f"Blocked now, but this code fits the record: {_some(report.resumable)}")
    if data is None:
        typer.echo("No runs were replayed; name a store with --data.")
    else:
        typer.echo(f"Unfinished runs replayed: {report.replayed:,}. Would block: {len(report.would_block):,}.")
    typer.echo(f"Findings in the code: {len(report.findings):,}.")


def _some(ids: list[str]) -> str:
    more = f" and {len(ids) - SHOWN_IDS:,} more" if len(ids) > SHOWN_IDS else ""
    return printable(", ".join(ids[:SHOWN_IDS])) + more
