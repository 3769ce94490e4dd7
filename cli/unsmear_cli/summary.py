"""What `unsmear equalize` prints."""

import cmath
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import typer

from unsmear.constellation import Filter
from unsmear.recording.fec import THRESHOLDS, FecMargin
from unsmear.recording.preparation import Prepared
from unsmear.recording.scoring import ErrorRate
from unsmear.recording.summary import Output, Summary
from unsmear.references.alignment import Alignment
from unsmear.results import Metrics
from unsmear_cli.display import print_table
from unsmear_cli.runs import Run

HEADINGS = ["Structure", "Taps", "Fed back", "SNR (dB)", "Locked", "Errors", "BER", "95% interval", "GMI"]
HEADINGS += [f"{name} (dB)" for name in THRESHOLDS]

_CHOSEN = ("structure", "detector", "taps", "feedback_taps", "trellis_memory", "delay", "training_symbols")
_OF_ERRORS = ("ber_by_bit", "error_bursts", "fec_margins")
_NAME_WIDTH = 12
_LEAST_CARRIER_OFFSET = 1e-5  # cycles a symbol: less is the loop's own jitter
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))
_MOST_BURST_LENGTHS = 5  # listed one by one
_MOST_BURSTS = 10  # likewise


def as_object(run: Run) -> dict[str, Any]:
    """The metrics, with what else was found beside them."""
    compared = {name: {"error": it} if isinstance(it, str) else _figures(it) for name, it in run.others.items()}
    return {"file": str(run.file)} | _figures(run.summary) | ({"comparison": compared} if compared else {})


def _figures(summary: Summary) -> dict[str, Any]:
    each = zip(summary.metrics.outputs or (), summary.outputs or (), strict=True)
    return _own_figures(summary.metrics, summary) | {
        "outputs": [_own_figures(*output) for output in each] or None,
        "bursts": [asdict(burst) for burst in summary.bursts],
        "ngmi": summary.ngmi,
        "locked_share": summary.locked_share,
        "clock_offset_ppm": summary.clock_offset,
        "settings": summary.settings.model_dump(exclude_none=True),
        "taps": _listed(summary.taps),
        "feedback_taps": _listed(summary.feedback_taps),
        "notes": summary.notes,
    }


def _own_figures(metrics: Metrics, output: Summary | Output) -> dict[str, Any]:
    after = asdict(output.after) if output.after else {}
    return asdict(metrics) | {
        "offset": output.offset,
        "slips": output.slips,
        "ber_interval": after.get("interval"),
        **{name: after.get(name) for name in _OF_ERRORS},
        "before": output.before and asdict(output.before),
        "median_snr_db": output.snr_db,
    }


def _listed(taps: Filter) -> Any:
    """Complex ones as [re, im] pairs, as everywhere in JSON."""
    return (np.stack([taps.real, taps.imag], axis=-1) if np.iscomplexobj(taps) else taps).tolist()


def print_summary(run: Run) -> None:
    """A line for each figure, then any comparison, then the notes."""
    for name, text in _lines(run.job, run.summary):
        typer.echo(f"{name:<{_NAME_WIDTH}}{text}")
    if rows := [row(name, other) for name, other in run.others.items() if isinstance(other, Summary)]:
        typer.echo()
        print_table(HEADINGS, rows)
    print_notes(notes_of(run))


def notes_of(run: Run) -> list[str]:
    """Those of every structure, each once."""
    notes = list(run.summary.notes)
    for name, other in run.others.items():
        notes += other.notes if isinstance(other, Summary) else [f"{name} did not run: {other}"]
    return list(dict.fromkeys(notes))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(f"{'Note':<{_NAME_WIDTH}}{note}")


def _lines(job: Prepared, summary: Summary) -> Iterator[tuple[str, str]]:
    metrics, settings = summary.metrics, summary.settings
    invalid = f", {metrics.invalid_samples:,} invalid samples" if metrics.invalid_samples else ""
    streams = f", {settings.inputs} inputs" if settings.inputs > 1 else ""
    yield "Recording", f"{metrics.symbols:,} symbols of {settings.constellation}{streams}{invalid}"
    if bursts := summary.bursts:
        yield "Preamble", f"found {len(bursts):,} time{'s' * (len(bursts) > 1)}"
        yield from (("", f"at symbol {it.start:,}, SNR {it.snr_db:.1f} dB") for it in bursts[:_MOST_BURSTS])
        if rest := [burst.snr_db for burst in bursts[_MOST_BURSTS:]]:
            yield "", f"and {len(rest):,} more, SNR {min(rest):.1f} to {max(rest):.1f} dB, which --json lists"
    elif job.sent:
        for index, (sent, own) in enumerate(zip(job.sent, summary.each_output, strict=True)):
            place = _place(sent.found, own, goes_on=sent.found.present.stop == job.symbols < metrics.symbols)
            yield f"Reference {index}" if summary.outputs else "Reference", place
    else:
        start = "a loaded equalizer" if job.loaded else "a blind start"
        yield "Reference", f"none: {start}, so the decisions may be inverted or rotated"
    if summary.clock_offset is not None:
        yield "Clock", f"{round(summary.clock_offset):+,} ppm"
    if abs(metrics.carrier_offset) > _LEAST_CARRIER_OFFSET:
        rate = settings.symbol_rate or (settings.sample_rate or 0) / settings.samples_per_symbol
        hertz = f" ({_hertz(metrics.carrier_offset * rate)})" if rate else ""
        yield "Carrier", f"{metrics.carrier_offset:+.3g} cycles a symbol{hertz}"
    if settings.dispersion:
        yield "Dispersion", f"{settings.dispersion:+,.0f} ps/nm"
    chosen = settings.model_dump(include=set(_CHOSEN), exclude_none=True)
    yield "Equalizer", " ".join(f"--{name.replace('_', '-')} {chosen[name]}" for name in _CHOSEN if name in chosen)
    if metrics.network_gain_db:
        yield "Network", f"takes out {metrics.network_gain_db:.1f} dB of error"
    yield "Lock", f"{summary.locked_share:.0%} of the time, {'and' if metrics.locked else 'but not'} at the end"
    yield "SNR", f"{summary.snr_db:.1f} dB {'in the median burst' if summary.bursts else 'at the slicer'}"
    for name, rate_found in (("BER before", summary.before), ("BER after", summary.after)):
        if rate_found:
            counts = f"{rate_found.bit_errors:,} error{'s' * (rate_found.bit_errors != 1)} in {rate_found.bits:,} bits"
            yield name, f"{rate_found.ber:.3g} ({counts}; 95% interval {_interval(rate_found)})"
    for index, (own, figures) in enumerate(zip(summary.outputs or (), metrics.outputs or (), strict=True)):
        errors = f", BER {own.after.ber:.3g} ({own.after.bit_errors:,} in {own.after.bits:,} bits)" if own.after else ""
        gmi = "" if figures.gmi is None else f", GMI {figures.gmi:.4f}"
        yield f"Output {index}", f"SNR {own.snr_db:.1f} dB{errors}{gmi}"
    if after := summary.after:
        if len(after.ber_by_bit) > 1:
            yield "BER by bit", ", ".join(f"{ber:.3g}" for ber in after.ber_by_bit) + ", from the most significant"
        if after.error_bursts:
            yield "Bursts", _bursts(after.error_bursts)
        if metrics.gmi is not None:
            yield (
                "GMI",
                f"{metrics.gmi:.4f} of {settings.constellation.entropy:.5g} bit/symbol, {summary.ngmi:.4f} normalised",
            )
        margins = (f"{_margin(it)} dB to {name} ({it.threshold:.1e})" for name, it in after.fec_margins.items())
        yield "FEC margin", ", ".join(margins)


def _place(found: Alignment, output: Summary | Output, goes_on: bool) -> str:
    """With `goes_on`, the reference lasts past the head of a stream."""
    turn = round(math.degrees(cmath.phase(found.gain)))
    pose = f", rotated by {turn} degrees" if isinstance(found.gain, complex) else ", inverted" if turn else ""
    extent = f"detected from {found.present.start:,} {'on' if goes_on else f'to {found.present.stop:,}'}"
    if slips := len(output.slips):
        extent = f"with {slips:,} slip{'s' * (slips > 1)}"
    return f"at symbol {output.offset:,}, {extent}{pose}{', mirrored' if found.mirrored else ''}"


def _hertz(value: float) -> str:
    scale, prefix = next(((scale, prefix) for scale, prefix in _PREFIXES if abs(value) >= scale), (1, ""))
    return f"{value / scale:+.4g} {prefix}Hz"


def _bursts(counts: dict[int, int]) -> str:
    """The counts of the shortest bursts, and of all the longer ones together."""
    lengths = list(counts)
    parts = [f"{counts[length]:,} of {length}" for length in lengths[:_MOST_BURST_LENGTHS]]
    if longer := lengths[_MOST_BURST_LENGTHS:]:
        span = f"{longer[0]} to {longer[-1]:,}" if len(longer) > 1 else f"{longer[0]:,}"
        parts.append(f"{sum(counts[length] for length in longer):,} of {span}")
    return f"of errors, by length: {', '.join(parts)} symbol{'s' * (lengths[-1] > 1)}"


def _margin(margin: FecMargin) -> str:
    """With no error, only a bound is known."""
    if margin.margin_db is not None:
        return f"{margin.margin_db:+.2f}"
    return "-inf" if margin.least_margin_db is None else f">{margin.least_margin_db:+.2f}"


def _interval(rate: ErrorRate) -> str:
    return "{:.3g} to {:.3g}".format(*rate.interval)


def row(name: str, summary: Summary) -> list[str]:
    """The cells under `HEADINGS`."""
    settings, gmi = summary.settings, summary.metrics.gmi
    cells = [name, f"{settings.taps}", f"{settings.feedback_taps}", f"{summary.snr_db:.1f}"]
    cells.append(f"{summary.locked_share:.0%}")
    if after := summary.after:
        cells += [f"{after.bit_errors:,}", f"{after.ber:.3g}", _interval(after), "-" if gmi is None else f"{gmi:.4f}"]
        cells += map(_margin, after.fec_margins.values())
    return cells + ["-"] * (len(HEADINGS) - len(cells))
