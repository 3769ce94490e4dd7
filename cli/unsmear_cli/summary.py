"""What `unsmear equalize` prints."""

import cmath
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import typer

from unsmear.recording.pipeline import Summary
from unsmear.recording.preparation import Prepared
from unsmear.recording.scoring import ErrorRate
from unsmear_cli.display import print_table

_CHOSEN = ("structure", "taps", "feedback_taps", "delay", "training_symbols")


def as_object(summary: Summary, others: Mapping[str, Summary | str]) -> dict[str, Any]:
    """The metrics, with what else was found beside them."""
    compared = {name: {"error": run} if isinstance(run, str) else as_object(run, {}) for name, run in others.items()}
    return asdict(summary.metrics) | {
        "offset": summary.offset,
        "ber_interval": summary.after and summary.after.interval,
        "before": summary.before and asdict(summary.before),
        "median_snr_db": summary.snr_db,
        "locked_share": summary.locked_share,
        "clock_offset_ppm": summary.clock_offset,
        "settings": summary.settings.model_dump(exclude_none=True),
        "notes": summary.notes,
        **({"comparison": compared} if compared else {}),
    }


def print_summary(job: Prepared, summary: Summary, others: Mapping[str, Summary | str]) -> None:
    for name, text in _lines(job, summary):
        typer.echo(f"{name:<12}{text}")
    runs = {name: run for name, run in others.items() if isinstance(run, Summary)}
    if runs:
        typer.echo()
        headings = ["Structure", "Taps", "Fed back", "SNR (dB)", "Locked", "Errors", "BER", "95% interval"]
        print_table(headings, (_row(name, run) for name, run in runs.items()))
    notes = dict.fromkeys(note for run in (summary, *runs.values()) for note in run.notes)
    for note in [*notes, *(f"{name} did not run: {run}" for name, run in others.items() if name not in runs)]:
        typer.echo(f"{'Note':<12}{note}")


def _lines(job: Prepared, summary: Summary) -> Iterator[tuple[str, str]]:
    metrics, settings = summary.metrics, summary.settings
    invalid = f", {metrics.invalid_samples:,} invalid samples" if metrics.invalid_samples else ""
    yield "Recording", f"{metrics.symbols:,} symbols of {settings.modulation}{invalid}"
    if found := job.found:
        turn = round(math.degrees(cmath.phase(found.gain)))
        pose = f", rotated by {turn} degrees" if isinstance(found.gain, complex) else ", inverted" if turn else ""
        extent = f"heard from {found.present.start:,} to {found.present.stop:,}"
        yield "Reference", f"at symbol {found.offset:,}, {extent}{pose}{', mirrored' if found.mirrored else ''}"
    else:
        yield "Reference", "none: a blind start, so the decisions may be inverted or rotated"
    if summary.clock_offset is not None:
        yield "Clock", f"{summary.clock_offset:+,.0f} ppm"
    if abs(metrics.carrier_offset) > 1e-6:
        rate = settings.symbol_rate or (settings.sample_rate or 0) / settings.samples_per_symbol
        hertz = f" ({metrics.carrier_offset * rate:+,.1f} Hz)" if rate else ""
        yield "Carrier", f"{metrics.carrier_offset:+.3g} cycles a symbol{hertz}"
    yield "Equalizer", " ".join(f"--{name.replace('_', '-')} {getattr(settings, name)}" for name in _CHOSEN)
    yield "Lock", f"{summary.locked_share:.0%} of the time, {'and' if metrics.locked else 'but not'} at the end"
    yield "SNR", f"{summary.snr_db:.1f} dB at the slicer"
    for name, rate_found in (("BER before", summary.before), ("BER after", summary.after)):
        if rate_found:
            counts = f"{rate_found.bit_errors:,} errors in {rate_found.bits:,} bits"
            yield name, f"{rate_found.ber:.3g} ({counts}; 95% interval {_interval(rate_found)})"


def _interval(rate: ErrorRate) -> str:
    return "{:.3g} to {:.3g}".format(*rate.interval)


def _row(name: str, run: Summary) -> list[str]:
    sizes = [str(run.settings.taps), str(run.settings.feedback_taps)]
    errors = [f"{run.after.bit_errors:,}", f"{run.after.ber:.3g}", _interval(run.after)] if run.after else ["-"] * 3
    return [name, *sizes, f"{run.snr_db:.1f}", f"{run.locked_share:.0%}", *errors]
