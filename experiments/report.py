"""Tables for the terminal, in Markdown so that the docs can take them as they are, and small pictures."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headings, ["---"] * len(headings), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)


def save(figure: Figure, path: Path) -> None:
    """As a PNG with a palette, a third of the size."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=90)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(picture).convert("RGB").quantize(256).save(path, optimize=True)
