"""Several recordings in one command: a row or a line of JSON for each, and BER against a number in their names."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import typer

from unsmear.errors import UnsmearError
from unsmear.files.writers import replacing
from unsmear.recording import waterfall
from unsmear.recording.scoring import ErrorRate
from unsmear.recording.summary import Summary
from unsmear_cli import summary
from unsmear_cli.display import print_table
from unsmear_cli.options import cause_of
from unsmear_cli.runs import Request


def run_all(request: Request, files: Sequence[Path], as_json: bool, plot: Path | None, against: str | None) -> None:
    """A file that fails is reported, the others go on, and the exit status is then 1."""
    template, numbers = _numbers(files, against) if plot else ("", [0.0] * len(files))
    rows, notes, failed = [], [], False
    curves: dict[str, list[tuple[float, ErrorRate]]] = defaultdict(list)
    with ExitStack() as drafts:
        picture = plot and drafts.enter_context(replacing(plot))
        for file, number in zip(files, numbers, strict=True):
            try:
                run = request.run(file)
            except (ValueError, OSError) as error:
                _report_failure(file, error, as_json)
                rows.append([str(file), "failed"])
                failed = True
                continue
            if as_json:
                typer.echo(json.dumps(summary.as_object(run)))
            notes += [f"{file}: {note}" for note in summary.notes_of(run)]
            for name, result in (run.others or {run.summary.settings.structure: run.summary}).items():
                if isinstance(result, Summary):
                    rows.append([str(file), *summary.row(name, result)])
                    if result.after:
                        curves[name].append((number, result.after))
        if not as_json:
            print_table(["File", *summary.HEADINGS], rows)
            summary.print_notes(notes)
        if plot and picture:
            if not curves:
                raise UnsmearError("no file gave a BER, so there is nothing to plot")
            waterfall.draw(curves, template).savefig(picture, format=plot.suffix[1:].lower())
    if failed:
        raise typer.Exit(1)


def _numbers(files: Sequence[Path], against: str | None) -> tuple[str, list[float]]:
    try:
        return waterfall.numbers_in([str(file) for file in files], against)
    except UnsmearError as error:
        raise UnsmearError(f"--plot-against: {error}") from None


def _report_failure(file: Path, error: ValueError | OSError, as_json: bool) -> None:
    cause = cause_of(error).removeprefix(f"{file}: ")
    typer.echo(f"Error: {file}: {cause}", err=True)
    if as_json:
        typer.echo(json.dumps({"file": str(file), "error": cause}))
