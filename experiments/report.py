"""Shows the results, and puts them in the docs."""

import io
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure
from PIL import Image

from benchmarks.tables import DOCS, markdown, publish


def report_table(section: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print it, and replace the table between the section's markers."""
    table = markdown(headings, [[str(cell) for cell in row] for row in rows])
    print(f"\n{section}\n\n{table}", flush=True)
    publish(section, table)


def report_figure(name: str, figure: Figure) -> None:
    """Save it with a palette, at a third of the size."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=90)
    Image.open(picture).convert("RGB").quantize(256).save(DOCS / "images" / name, optimize=True)
