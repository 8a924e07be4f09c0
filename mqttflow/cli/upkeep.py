"""`mqttflow backup`, `compact` and `verify`, which work on the data folder itself."""

import multiprocessing
import signal
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ..runtime.errors import SetupError
from .exits import CommandFailed, Exit
from .options import AsJson, option
from .terminal import line, note, print_json, progress

Data = Annotated[Path, option("data", "The folder of the store.", metavar="DIR")]


def _in_child_process(command: Callable[..., None]) -> Callable[..., None]:
    """LMDB trusts its pages, so a damaged one can kill the process that reads it."""

    @wraps(command)
    def supervise(**given: Any) -> None:
        def child() -> None:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches both; the parent passes it on, once.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
            try:
                command(**given)
            except SetupError as error:
                note(f"mqttflow: {error}")
                sys.exit(Exit.ERROR)

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        try:
            process.join()
        finally:
            process.terminate()
            process.join()
        code = process.exitcode or 0
        if -code in (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT):
            why = f"reading it ended in {signal.Signals(-code).name}"
            raise CommandFailed(Exit.ERROR, f"{given['data']} is damaged: {why}; use a backup")
        raise typer.Exit(code if code >= 0 else 128 - code)

    return supervise


@_in_child_process
def backup(
    target: Annotated[Path, typer.Argument(help="A new folder. To restore, use it as a server's --data.")],
    data: Data = Path("data"),
    salvage: Annotated[
        bool,
        typer.Option("--salvage", help="Accept a missing or damaged data.wal, and lose the commits from there on."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Copy the store as it is at one moment. The server may be running."""
    from ..runtime import MOVED_FILE
    from ..runtime import backup as copy

    with progress(f"copying {data}") as say:
        size = copy(data, target, lambda done: say(f"copied {_size(done)}"), salvage=salvage)
    if as_json:
        print_json({"backup": str(target), "bytes": size})
    else:
        line(f"Copied {data} to {target} ({_size(size)})")
    if (data / MOVED_FILE).exists():
        note(f"{data} has moved to PostgreSQL, so this copy has nothing since then. Back that up with pg_dump.")


@_in_child_process
def compact(data: Data = Path("data"), as_json: AsJson = False) -> None:
    """Give the store's free space back to the disk. Stop the server first."""
    from ..runtime import compact as shrink

    with progress(f"compacting {data}") as say:
        before, after = shrink(data, lambda done: say(f"copied {_size(done)}"))
    if as_json:
        print_json({"bytes_before": before, "bytes": after})
    else:
        line(f"Compacted {data} from {_size(before)} to {_size(after)}")


@_in_child_process
def verify(data: Data = Path("data"), as_json: AsJson = False) -> None:
    """Check that the store's records are readable and agree with each other. The server may be running."""
    from ..runtime import verify as check

    with progress(f"checking {data}") as say:
        report = check(data, lambda done, total: say(f"checked {done:,} of {total:,} records"))
    if as_json:
        print_json(vars(report))
    else:
        for problem in report.problems:
            line(problem)
        verdict = f"{report.damage:,} problem{'s' * (report.damage > 1)}" if report.damage else "sound"
        line(f"{data}: {verdict} (runs: {report.runs:,}, records: {report.records:,})")
    if report.damage:
        sys.exit(Exit.ERROR)


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count / 2**10:,.0f} KiB"
