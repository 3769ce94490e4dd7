"""`unsmear simulate`: one equalizer on one simulated link."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unsmear.errors import UnsmearError
from unsmear.link.settings import LinkSettings
from unsmear.settings import FRONT_END, EqualizerSettings
from unsmear_cli.display import print_table, progress_bar, save_figure
from unsmear_cli.options import command, importing
from unsmear_cli.targets import check_not_read

if TYPE_CHECKING:
    from unsmear.analysis.simulation import Simulation

NOT_SIMULATED = ("samples_per_symbol", "llrs", "preamble", "frame", *FRONT_END)
"""Settings that have no bearing on a simulation."""

Touchstone = Annotated[
    Path | None, typer.Option(help="Take the channel from this .s2p or .s4p file.", rich_help_panel="Link")
]
SymbolRate = Annotated[float | None, typer.Option(help="For --touchstone: symbols a second.", rich_help_panel="Link")]
Ports = Annotated[
    str | None, typer.Option(help="For --touchstone: in,out or in+,in-,out+,out-, if unclear.", rich_help_panel="Link")
]

_LEAST_MSE = 1e-12  # keeps the logarithm finite
_FIRST_SHOWN = 4  # symbols: earlier readings say nothing


def with_touchstone(
    link: LinkSettings, touchstone: Path | None, symbol_rate: float | None, ports: str | None, plot: Path | None
) -> LinkSettings:
    """The link, with the file's channel if one is named. The `plot` must not replace that file."""
    if touchstone is None and symbol_rate is None and ports is None:
        return link
    if touchstone is None or symbol_rate is None or "channel" in link.model_fields_set:
        raise UnsmearError("--touchstone and --symbol-rate go together, in place of --channel")
    from unsmear.files.ports import UnclearPortsError
    from unsmear.files.touchstone import read_channel

    check_not_read([plot] if plot else [], [touchstone])
    try:
        numbers = None if ports is None else [int(port) for port in ports.split(",")]
    except ValueError:
        raise UnclearPortsError(f"{ports!r} are no port numbers", "--ports") from None
    try:
        return link.replace(channel=read_channel(touchstone, symbol_rate, numbers))
    except UnclearPortsError as error:
        raise UnclearPortsError(error.cause, "--ports") from None


@command(without=NOT_SIMULATED)
def simulate(
    link: LinkSettings,
    equalizer: EqualizerSettings,
    touchstone: Touchstone = None,
    symbol_rate: SymbolRate = None,
    ports: Ports = None,
    symbols: Annotated[int, typer.Option(help="How many symbols to send.")] = 1_000_000,
    plot: Annotated[Path | None, typer.Option(help="Draw the curves in this PNG, SVG or PDF file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, curves included.")] = False,
) -> None:
    """Run an equalizer on a simulated link, and show how it learns."""
    with importing():
        from unsmear.analysis import bounds, simulation

    link = with_touchstone(link, touchstone, symbol_rate, ports, plot)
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
                f"{10 * math.log10(max(reading.mse, _LEAST_MSE)):.1f}",
                f"{reading.step_size:.2g}",
                f"{reading.bit_errors:,}" if reading.bits else "",
            )
            for reading in by_half_decade.values()
            if reading.symbols >= _FIRST_SHOWN or reading is result.metrics
        ),
    )
    metrics, (low, high) = result.metrics, result.ber_interval
    if metrics.ber is None:
        typer.echo("\nNo BER: every symbol trained. Send more with --symbols.")
    else:
        typer.echo(f"\nBER {metrics.ber:.2e} in {metrics.bits:,} bits (95%: {low:.1e} to {high:.1e})")
    if metrics.network_gain_db is not None:
        gain = metrics.network_gain_db
        typer.echo(
            f"The network takes out {gain:.1f} dB of error." if gain else "The network rests: it has nothing to add."
        )
    if metrics.phase_ambiguous:
        typer.echo("The start was blind, so the decisions may be inverted, rotated or shifted.")
    if optimum is not None:
        typer.echo(f"The optimum detector's is about {optimum:.1e}.")
