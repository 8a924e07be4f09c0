"""`mqttflow migrate`: moves a stopped server's data folder to PostgreSQL."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from ..runtime.errors import SetupError, StoreError, printable
from .options import option


def migrate(
    store: Annotated[str, option("store", "An empty database, as postgresql://…", metavar="URL")],
    data: Annotated[Path, option("data", "The folder of the stopped server.", metavar="DIR")] = Path("data"),
) -> None:
    """Copy all runs and tables from a data folder to PostgreSQL, and check the copy."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TaskID

    from ..runtime import check_postgres

    check_postgres(store)
    from ..runtime import migrate as copy  # It needs psycopg.

    bars: dict[str, TaskID] = {}
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as progress:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = progress.add_task(stage, total=total)
            progress.update(bars[stage], completed=done)

        try:
            moved = asyncio.run(copy(data, store, show))
        except StoreError as error:
            raise SetupError(f"{error}; run the command again, and it starts afresh") from None
    counts = f"runs: {moved.runs:,}, unfinished: {moved.unfinished:,}, records: {moved.records:,}"
    typer.echo(f"Copied and checked ({counts}).")
    typer.echo(f"Serve with --store from now on; {printable(str(data))} is marked as moved, and is not served again.")
