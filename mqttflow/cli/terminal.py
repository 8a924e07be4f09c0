"""Output. Whatever comes from the server passes through `printable` here, and nothing is read as markup."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import typer
from rich.cells import cell_len, set_cell_size

from ..runtime.errors import printable

DIM, BOLD = "dim", "bold"
COLOURS = {
    "completed": "green",
    "failed": "red",
    "blocked": "magenta",
    "paused": "yellow",
    "cancelled": "yellow",
    "waiting": "cyan",
    "running": "blue",
    "pending": "blue",
}


class Span(NamedTuple):
    text: str
    style: str | None = None


TableRow = Sequence[Span | str]


def status(name: str) -> Span:
    return Span(name, COLOURS.get(name))


def line(*spans: Span | str, whole: bool = True) -> None:
    """Unless `whole`, the last span is cut where it would leave a terminal's line."""
    parts = [
        Span(printable(span)) if isinstance(span, str) else Span(printable(span.text), span.style) for span in spans
    ]
    if not whole and sys.stdout.isatty():
        *first, last = parts
        room = max(shutil.get_terminal_size().columns - sum(cell_len(part.text) for part in first), 20)
        if cell_len(last.text) > room:
            parts[-1] = Span(set_cell_size(last.text, room - 1) + "…", last.style)
    typer.echo("".join(map(_styled, parts)).rstrip())


def _styled(span: Span) -> str:
    if span.style is None or not span.text or os.environ.get("NO_COLOR"):
        return span.text
    if span.style in (DIM, BOLD):
        return typer.style(span.text, dim=span.style == DIM or None, bold=span.style == BOLD or None)
    return typer.style(span.text, fg=span.style)


def table(rows: Iterable[TableRow], *, whole: bool = False) -> None:
    """Aligned columns. Only the last is ever cut, so that ids can be copied."""
    cells = [[Span(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    lengths = [[cell_len(printable(cell.text)) for cell in row] for row in cells]
    widths = [min(max(column), 60) for column in zip(*lengths, strict=True)]
    for row, used in zip(cells, lengths, strict=True):
        spans: list[Span | str] = []
        for cell, length, width in zip(row[:-1], used, widths, strict=False):
            spans += [cell, " " * (max(width - length, 0) + 2 * bool(width))]
        line(*spans, row[-1], whole=whole)


def note(message: str) -> None:
    """Print to standard error, for the person and not for a pipe."""
    typer.echo(printable(message), err=True)


def print_json(document: Any) -> None:
    typer.echo(json.dumps(document, separators=(",", ":")).replace("\x7f", "\\u007f"))


def readable_json(value: Any, indent: int | None = None) -> str:
    """Still JSON, with letters as they are and all that a terminal might act on escaped."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    if text.replace("\n", "").isprintable():
        return text
    return "".join(
        c if c.isprintable() or c == "\n" else f"\\u{ord(c):04x}" if c < "\x80" else json.dumps(c)[1:-1] for c in text
    )


@contextmanager
def progress(text: str) -> Iterator[Callable[[str], None]]:
    """A spinner with the time so far, on standard error if that is a terminal. Yields a way to change its text."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as spinner:
        task = spinner.add_task(printable(text), total=None)
        yield lambda text: spinner.update(task, description=printable(text)[: max(spinner.console.width - 12, 20)])
