"""`unsmear sweep`: BER against SNR, and learning curves, for several equalizers."""

import csv
import json
import math
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args

import typer

from unsmear.analysis.settings import SweepSettings
from unsmear.errors import UnsmearError
from unsmear.kinds import STRUCTURES, Detector, Rule
from unsmear.link.settings import LinkSettings
from unsmear.settings import EqualizerSettings
from unsmear_cli.display import print_table, progress_bar, save_figure
from unsmear_cli.options import command
from unsmear_cli.simulate import NOT_SIMULATED, Ports, SymbolRate, Touchstone, with_touchstone

if TYPE_CHECKING:
    from unsmear.analysis.sweep import Sweep

_KEY_OF_WORD = (
    dict.fromkeys(STRUCTURES, "structure")
    | dict.fromkeys(get_args(Rule), "rule")
    | dict.fromkeys(get_args(Detector), "detector")
)
_KEY_OF_WORD["paper"] = "preset"
_MOST_SNRS = 1000
_SNR_DECIMALS = 9  # beyond these, steps such as 0.1 add up to rounding error
_CONVERGED_MSE = 0.1  # low enough for the eye of BPSK to be open
_CONNECT_SECONDS = 10
_EQUALIZER_HELP = (
    "An equalizer, such as sequence, paper,bp or linear,rls,taps=15. Repeat it to compare several. "
    "The options under Equalizer apply to all of them."
)


@command(without=NOT_SIMULATED)
def sweep(
    effort: SweepSettings,
    link: LinkSettings,
    shared: EqualizerSettings,
    equalizer: Annotated[list[str] | None, typer.Option("--equalizer", "-e", help=_EQUALIZER_HELP)] = None,
    touchstone: Touchstone = None,
    symbol_rate: SymbolRate = None,
    ports: Ports = None,
    snr_db: Annotated[str, typer.Option(help="SNRs, as a list (8,10,13) or as first:last:step.")] = "4:16:2",
    form: Annotated[Literal["table", "csv", "json"], typer.Option("--format", help="What to print.")] = "table",
    plot: Annotated[Path | None, typer.Option(help="Draw the curves in this PNG, SVG or PDF file.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="Run on the Dask cluster at this address.")] = None,
) -> None:
    """Measure BER against SNR, and learning curves, for several equalizers on one link."""
    equalizers = {text: _read_equalizer(text, shared) for text in equalizer or [shared.structure]}
    snrs, link = _read_snrs(snr_db), with_touchstone(link, touchstone, symbol_rate, ports, plot)

    from unsmear.analysis.sweep import sweep as measure

    with _executor(scheduler) as executor, progress_bar("Sweeping") as progress:
        result = measure(equalizers, snrs, link, executor=executor, progress=progress, **effort.model_dump())
    {"table": _print_tables, "csv": _print_csv, "json": _print_json}[form](result)
    if plot:
        from unsmear.analysis.plots import sweep_figure

        save_figure(sweep_figure(result), plot)


def _read_equalizer(text: str, shared: EqualizerSettings) -> EqualizerSettings:
    settings = shared.model_dump(exclude_unset=True)
    for item in text.split(","):
        key, equals, value = (part.strip() for part in item.partition("="))
        if equals:
            settings[key.replace("-", "_")] = value
        elif key in _KEY_OF_WORD:
            settings[_KEY_OF_WORD[key]] = key
        else:
            raise UnsmearError(f"{key!r} in --equalizer is neither setting=value nor one of {', '.join(_KEY_OF_WORD)}")
    return EqualizerSettings(**settings)


def _read_snrs(text: str) -> list[float]:
    try:
        if ":" not in text:
            return [float(item) for item in text.split(",")]
        first, last, step = map(float, text.split(":"))
        count = math.floor((last - first) / step + 10**-_SNR_DECIMALS) + 1
    except (ValueError, ArithmeticError):
        raise UnsmearError(f"--snr-db takes a list such as 8,10,13 or a range such as 4:16:2, not {text!r}") from None
    if not 1 <= count <= _MOST_SNRS:
        raise UnsmearError(f"--snr-db {text} must hold from 1 to {_MOST_SNRS} values")
    return [round(first + index * step, _SNR_DECIMALS) for index in range(count)]


@contextmanager
def _executor(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise UnsmearError("--scheduler needs Dask: install unsmear[dask]") from None
    with Client(scheduler, timeout=_CONNECT_SECONDS) as client:  # type: ignore[no-untyped-call]
        yield client.get_executor(pure=False)


def _print_tables(result: "Sweep") -> None:
    typer.echo(result.link.describe() + "\n")
    print_table(
        ("Equalizer", "SNR (dB)", "BER", "95% from", "to", "Errors", "Bits"),
        (
            (
                point.name,
                f"{point.snr_db:g}",
                *(f"{ber:.2e}" if ber else "0" for ber in (point.ber, point.low, point.high)),
                f"{point.bit_errors:,}",
                f"{point.bits:,}",
            )
            for point in result.points
        ),
    )
    if result.curves:
        typer.echo()
        print_table(
            (f"Learning at {result.link.snr_db:g} dB", f"Symbols to MSE {_CONVERGED_MSE}", "Final MSE", "Final step"),
            (
                (
                    curve.name,
                    str(curve.symbols_to(_CONVERGED_MSE) or "not reached"),
                    f"{curve.final_mse:.2g}",
                    f"{curve.step_size[-1]:.2g}",
                )
                for curve in result.curves
            ),
        )


def _print_csv(result: "Sweep") -> None:
    """One row for each point, then one for each checkpoint of a learning curve."""
    columns = [field.name for field in fields(result.points[0])]
    writer = csv.DictWriter(sys.stdout, [*columns, "symbols", "mse", "step_size"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(asdict(point) for point in result.points)
    for curve in result.curves:
        writer.writerows(
            {"name": curve.name, "snr_db": curve.snr_db, "symbols": symbols, "mse": mse, "step_size": step}
            for symbols, mse, step in zip(curve.checkpoints, curve.coarse_mse, curve.step_size, strict=True)
        )


def _print_json(result: "Sweep") -> None:
    report = asdict(result) | {"link": result.link.model_dump()}
    typer.echo(json.dumps(report, default=lambda array: array.tolist()))
