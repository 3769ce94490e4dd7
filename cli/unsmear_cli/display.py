"""How commands show their work: progress bars, tables and pictures."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """A function to tell how much is done and the total. The bar shows only on a terminal, and leaves no trace."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Compiling and starting", total=None)
        yield lambda done, total: progress.update(task, description=description, completed=done, total=total)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Names in the first column and figures in the others. A narrow terminal folds cells, and cuts none."""
    columns = [Column(text, justify="right" if i else "left", overflow="fold") for i, text in enumerate(headings)]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False)
    if not console.is_terminal:
        console.width = 1000
    console.print(table)


def save_figure(figure: "Figure", path: Path) -> None:
    """Draw it all before the file is opened, so that a failure leaves none."""
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix.removeprefix(".") or "png")
    path.write_bytes(picture.getvalue())
