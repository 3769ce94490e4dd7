"""`unsmear equalize`: recordings, from their files to summaries, output files and pictures."""

import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from unsmear.errors import UnsmearError
from unsmear.settings import EqualizerSettings
from unsmear_cli.options import command, importing
from unsmear_cli.targets import PICTURES, STANDARD_STREAM, check_targets, discarding_drafts_if_killed, target_for

_FILES_HELP = "SigMF, sound, .npy, .npz, .mat, text, CSV or raw samples; or - for raw samples on standard input."
_INPUTS_HELP = "Streams received, each a column or two as I,Q; by default, the channels or complex columns."
_OUTPUT_HELP = "Where to write: .npy, .csv, .txt, raw .bin, or - for standard output. {} is each file's name."


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False)


@command(without=("llrs", "retrain", "complex_samples"))
def equalize(
    files: Annotated[list[Path], typer.Argument(help=_FILES_HELP)],
    settings: EqualizerSettings,
    datatype: Annotated[str | None, _option("Recording", "For a raw file, SigMF's name: ri8, ci16_le, ...")] = None,
    variable: Annotated[str | None, _option("Recording", "Which array of a .npz or .mat file; or I,Q.")] = None,
    column: Annotated[str | None, _option("Recording", "Which column or channel, by name or from 0; or I,Q.")] = None,
    inputs: Annotated[int | None, _option("Recording", _INPUTS_HELP)] = None,
    outputs: Annotated[int | None, _option("Reference", "Streams sent; by default, the reference's columns.")] = None,
    reference: Annotated[str | None, _option("Reference", "A file with what was sent, or prbs7 ... prbs31q.")] = None,
    reference_kind: Annotated[
        Literal["bits", "labels", "levels"] | None, _option("Reference", "Needed only where it is unclear.")
    ] = None,
    reference_datatype: Annotated[str | None, _option("Reference", "As --datatype.")] = None,
    reference_variable: Annotated[str | None, _option("Reference", "As --variable.")] = None,
    reference_column: Annotated[str | None, _option("Reference", "As --column.")] = None,
    pilots: Annotated[bool, _option("Reference", "Train on every known symbol, and score none.", "--pilots")] = False,
    pilot_mask: Annotated[
        Path | None, _option("Reference", "A file with 1 for each symbol that trains, else 0.")
    ] = None,
    load: Annotated[Path | None, _option("Recording", "A saved equalizer, to apply with no training.")] = None,
    save: Annotated[Path | None, _option("Results", "Where to keep the trained equalizer.")] = None,
    output: Annotated[Path | None, _option("Results", _OUTPUT_HELP)] = None,
    write: Annotated[
        Literal["decisions", "bits", "soft", "llrs"], _option("Results", "What --output holds; decisions by default.")
    ] = "decisions",
    report: Annotated[Path | None, _option("Results", "Where to draw the report: .png, .pdf or .svg.")] = None,
    taps_output: Annotated[Path | None, _option("Results", "Where to write the trained taps: .csv or .npz.")] = None,
    plot: Annotated[Path | None, _option("Results", "Where to draw BER against a number in the files' names.")] = None,
    plot_against: Annotated[str | None, _option("Results", "Which number, if several vary: such as {}dBm.")] = None,
    compare: Annotated[bool, _option("Results", "Also run the other structures.", "--compare")] = False,
    as_json: Annotated[bool, _option("Results", "Print a line of JSON for each file.", "--json")] = False,
) -> None:
    """Equalize recordings: find the reference in each, recover clock and carrier, choose sizes, and count errors."""
    with importing():
        from unsmear.files.writers import SUFFIXES, TAPS_SUFFIXES
        from unsmear_cli import batch, runs, summary

    is_piped, is_batch = output == STANDARD_STREAM, len(files) > 1 or plot is not None
    if is_batch and (is_piped or STANDARD_STREAM in files):
        raise UnsmearError("standard input and output are for one recording: - goes with no other file and no --plot")
    if plot is None and plot_against is not None:
        raise UnsmearError("--plot-against needs --plot")
    if plot and reference is None:
        raise UnsmearError("--plot needs --reference, without which there is no BER")
    if pilots and pilot_mask:
        raise UnsmearError("--pilots trains on every known symbol, so it goes with no --pilot-mask")
    if load and compare:
        raise UnsmearError("--compare trains each structure, and with --load nothing is trained")
    if plot and pilots:
        raise UnsmearError("--plot needs a BER, and with --pilots no symbol is scored")
    is_named = reference is not None and re.fullmatch(r"(?i)prbs-?\d+q?", reference) and not Path(reference).exists()
    pattern_file = None if reference is None or is_named else Path(reference)
    templates = [(None if is_piped else output, SUFFIXES), (report, PICTURES), (taps_output, TAPS_SUFFIXES), (save, ())]
    targets = [(target_for(template, file), suffixes) for template, suffixes in templates if template for file in files]
    sources = [*files, *filter(None, (pattern_file, pilot_mask, load))]
    check_targets([*targets, (plot, PICTURES)] if plot else targets, sources)

    if outputs is not None:
        settings = settings.replace(inputs=outputs, outputs=outputs)  # until a file shows its inputs
    if inputs is not None:
        settings = settings.replace(inputs=inputs)
    elif pattern_file and any(file.resolve() == pattern_file.resolve() for file in files) and not variable:
        inputs = 1  # or the reference's own column would be taken for an input
    loaded = None
    if load:
        loaded, settings = runs.load(load, settings)
        inputs = inputs or (settings.inputs if settings.inputs > 1 else None)
    reading = {"datatype": datatype, "variable": variable, "column": column, "inputs": inputs}
    of_reference = {"datatype": reference_datatype, "variable": reference_variable, "column": reference_column}
    sent = runs.read_reference(pattern_file, settings.constellation, **of_reference) if pattern_file else reference
    sought = runs.sought(sent, settings, reference_kind, runs.read_mask(pilot_mask) if pilot_mask else pilots)
    request = runs.Request(settings, reading, sought, output, write, report, taps_output, compare, loaded, save)
    with discarding_drafts_if_killed():
        if is_batch:
            batch.run_all(request, files, as_json, plot, plot_against)
            return
        run = request.run(files[0])
    with redirect_stdout(sys.stderr if is_piped else sys.stdout):
        if as_json:
            typer.echo(json.dumps(summary.as_object(run)))
        else:
            summary.print_summary(run)
