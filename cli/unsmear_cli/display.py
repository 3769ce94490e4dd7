"""How commands show their work: progress bars, tables and pictures. `serve` has none, so rich is imported late."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BAR_STEPS = 1000
_UNFOLDED = 1000  # columns, where a file or a pipe takes the table


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """A function to tell how much is done and the total. The bar shows only on a terminal, and leaves no trace."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal) as progress:
        task = progress.add_task("Compiling and starting", total=None)
        yield lambda done, total: progress.update(task, description=description, completed=done, total=total)


@contextmanager
def progress_stages() -> Iterator[Callable[[str, float], None]]:
    """A bar for one stage after another, given its name and the share that is done."""
    with ExitStack() as bar:
        current, show = "", bar.enter_context(progress_bar(""))

        def progress(stage: str, share: float) -> None:
            nonlocal current, show
            if stage != current:
                bar.close()
                current, show = stage, bar.enter_context(progress_bar(stage))
            show(round(_BAR_STEPS * share), _BAR_STEPS)

        yield progress


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Names in the first column and figures in the others. A narrow terminal folds cells, and cuts none."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(text, justify="right" if i else "left", overflow="fold") for i, text in enumerate(headings)]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNFOLDED
    console.print(table)


def save_figure(figure: "Figure", path: Path) -> None:
    """Draw it all before the file is opened, so that a failure leaves none."""
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix.removeprefix(".") or "png")
    path.write_bytes(picture.getvalue())
