"""`unsmear simulate`: one equalizer on one simulated link."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unsmear.link.settings import LinkSettings
from unsmear.settings import EqualizerSettings
from unsmear_cli.display import print_table, progress_bar, save_figure
from unsmear_cli.options import command

if TYPE_CHECKING:
    from unsmear.analysis.simulation import Simulation

NOT_SIMULATED = ("samples_per_symbol", "sample_rate", "symbol_rate", "carrier_frequency", "rolloff", "llrs")
"""Settings that have no bearing on a simulation."""


@command(without=NOT_SIMULATED)
def simulate(
    link: LinkSettings,
    equalizer: EqualizerSettings,
    symbols: Annotated[int, typer.Option(help="How many symbols to send.")] = 1_000_000,
    plot: Annotated[Path | None, typer.Option(help="Draw the curves in this PNG, SVG or PDF file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, curves included.")] = False,
) -> None:
    """Run an equalizer on a simulated link, and show how it learns."""
    from unsmear.analysis import bounds, simulation

    with progress_bar("Simulating") as progress:
        result = simulation.simulate(equalizer, link, symbols, progress)
        optimum = bounds.optimum_ber(link)
    (_print_json if as_json else _print_summary)(result, optimum)
    if plot:
        from unsmear.analysis.plots import simulation_figure

        save_figure(simulation_figure(result), plot)


def _print_json(result: "Simulation", optimum: float | None) -> None:
    report = {
        "link": result.link.model_dump(),
        "equalizer": result.equalizer.model_dump(),
        "metrics": asdict(result.metrics),
        "ber_interval": result.ber_interval,
        "optimum_ber": optimum,
        "history": [asdict(reading) for reading in result.history],
    }
    typer.echo(json.dumps(report))


def _print_summary(result: "Simulation", optimum: float | None) -> None:
    typer.echo(result.describe() + "\n")
    by_half_decade = {math.ceil(2 * math.log10(reading.symbols)): reading for reading in result.history}
    print_table(
        ("Mode", "Locked", "Symbols", "MSE (dB)", "Step", "Bit errors"),
        (
            (
                reading.mode,
                "yes" if reading.locked else "no",
                f"{reading.symbols:,}",
                f"{10 * math.log10(max(reading.mse, 1e-12)):.1f}",
                f"{reading.step_size:.2g}",
                f"{reading.bit_errors:,}" if reading.bits else "",
            )
            for reading in by_half_decade.values()
            if reading.symbols > 3 or reading is result.metrics
        ),
    )
    metrics, (low, high) = result.metrics, result.ber_interval
    if metrics.ber is None:
        typer.echo("\nNo BER: every symbol trained. Send more with --symbols.")
    else:
        typer.echo(f"\nBER {metrics.ber:.2e} in {metrics.bits:,} bits (95%: {low:.1e} to {high:.1e})")
    if metrics.phase_ambiguous:
        typer.echo("The start was blind, so the decisions may be inverted, rotated or shifted.")
    if optimum is not None:
        typer.echo(f"The optimum detector's is about {optimum:.1e}.")
