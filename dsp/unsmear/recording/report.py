"""One picture of what the equalizer did to a recording."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Constellation
from unsmear.files.samples import centred, columns
from unsmear.recording.eye import draw_eye, draw_histogram
from unsmear.recording.preparation import Prepared
from unsmear.recording.scoring import ErrorRate, Score, level
from unsmear.recording.summary import Summary, Trace, own_metrics

_BEFORE, _AFTER, _FAULT, _FAINT = "#8a8f98", "#1f6fb4", "#c8402f", "#eceef1"
_LEAST_LEVELLED = 64  # known symbols to fit a gain on; with fewer, the samples are scaled to unit power
_LEAST_REACH = 1.4  # of the outermost level, on the level axis
_SHOWN_SHARE = 0.998  # of the values: a spike must not squeeze the picture
_LEAST_MSE = 1e-9  # keeps the logarithm finite
_FREQUENCIES = 513
_DEEPEST_DB = -50  # of the response


def draw(job: Prepared, summary: Summary, title: str) -> Figure:
    """Symbols, eyes and levels before and after, errors over time, the learning curve, step size and response."""
    settings, trace, per_symbol = summary.settings, summary.trace, job.settings.samples_per_symbol
    figure = Figure(figsize=(14, 8 + 4 * settings.outputs), dpi=110, layout="constrained")
    sizes = f"{settings.structure}, {settings.taps} taps, {settings.feedback_taps} fed back"
    symbols = f"{settings.constellation}, {summary.metrics.symbols:,} symbols"
    figure.suptitle(f"{title}   ·   {symbols}   ·   {sizes}", parse_math=False)
    *rows, (*eyes, levels), (learning, step, response) = figure.subplots(2 + settings.outputs, 3)
    for output, (row, own, soft) in enumerate(zip(rows, summary.each_output, columns(trace.soft), strict=True)):
        waveform = _unequalized(job, trace.shown, output)
        reach = max(_reach(values, settings.constellation) for values in (waveform, soft[:]))
        for name, values, spacing, rate, colour, scatter, eye in (
            ("before", waveform, per_symbol, own.before, _BEFORE, row[0], eyes[0]),
            ("after", soft[:], 1, own.after, _AFTER, row[1], eyes[1]),
        ):
            _symbols(scatter, values[::spacing], settings.constellation, colour)
            scatter.set_title((f"Output {output} {name}" if summary.outputs else name.title()) + _caption(rate))
            if not output:
                draw_eye(eye, values, spacing, reach, colour)
                draw_histogram(levels, values[::spacing], reach, colour, name)
                eye.set_title(f"Eye {name}{', output 0' * bool(summary.outputs)}")
        if own.after:
            _errors(row[2], trace.scores[output], own.after)
        else:
            _snr(row[2], trace, output)
    levels.set_title("Histogram of levels")
    levels.legend(loc="upper right")
    _curve(learning, trace, [10 * np.log10(max(metrics.mse, _LEAST_MSE)) for metrics in trace.history])
    learning.set(title="Learning curve", ylabel="MSE (dB)")
    _curve(step, trace, [metrics.step_size for metrics in trace.history])
    step.set(title=f"Step size ({settings.rule})", ylim=(0, 1.2 * step.get_ylim()[1]))
    _response(response, summary.taps, per_symbol)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure


def _caption(rate: ErrorRate | None) -> str:
    return f": BER {rate.ber:.2g} ({rate.bit_errors:,} of {rate.bits:,} bits)" if rate else ""


def _unequalized(job: Prepared, shown: range, output: int) -> NDArray[Any]:
    """The samples on the constellation's scale, from the strongest of the first symbol shown."""
    step, found = job.settings.samples_per_symbol, job.sent[output].found if job.sent else None
    column, phase = (found.column, found.phase) if found else (output, 0)
    samples = columns(job.samples)[column][shown.start * step + phase : shown.stop * step]
    labels = np.full(len(samples), NO_LABEL, np.int16)
    if job.scored:
        labels[::step] = columns(job.scored)[output][shown.start : shown.stop]
    is_known = np.count_nonzero(labels != NO_LABEL) >= _LEAST_LEVELLED
    return level(samples, labels, job.settings.constellation) if is_known else centred(samples)


def _reach(values: NDArray[Any], constellation: Constellation) -> float:
    """How far from zero the level axis goes."""
    outermost = np.abs(constellation.points.real).max()
    return 1.1 * float(max(_LEAST_REACH * outermost, np.quantile(np.abs([values.real, values.imag]), _SHOWN_SHARE)))


def _symbols(axes: Axes, values: NDArray[Any], constellation: Constellation, colour: str) -> None:
    """A constellation, or levels against time."""
    table, reach = constellation.points, _reach(values, constellation)
    if constellation.is_complex:
        axes.plot(values.real, values.imag, ".", color=colour, markersize=2.5, alpha=0.5)
        axes.plot(table.real, table.imag, "k+", markersize=6)
        axes.set(xlabel="I", ylabel="Q", xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    else:
        axes.plot(values.real, ".", color=colour, markersize=2.5, alpha=0.5)
        axes.set(xlabel="Symbol, within one stretch", ylabel="Level", ylim=(-reach, reach), yticks=table)
        axes.yaxis.set_major_formatter("{x:.2f}")


def _errors(axes: Axes, score: Score, total: ErrorRate) -> None:
    edges = np.arange(len(score.errors) + 1) * score.stretch
    top = max(score.errors.max(), 3) * 1.2
    axes.stairs(top * (score.bits == 0), edges, fill=True, color=_FAINT, label="not scored")
    axes.stairs(score.errors, edges, fill=True, color=_FAULT)
    if not total.bit_errors:
        axes.text(0.5, 0.5, "no errors", transform=axes.transAxes, ha="center")
    axes.set(title="Errors over time", xlabel="Symbol", ylabel=f"Bit errors in {score.stretch:,} symbols")
    axes.set(ylim=(0, top), xlim=(0, edges[-1]))
    axes.locator_params(axis="y", integer=True)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(loc="upper right")


def _snr(axes: Axes, trace: Trace, output: int) -> None:
    """What stands in for errors where none can be counted."""
    edges = [part.start for part, _ in trace.timeline] + [trace.timeline[-1][0].stop]
    seen = [own_metrics(metrics, output) for _, metrics in trace.timeline]
    snrs = np.array([metrics.snr_db for metrics in seen])
    top = max(snrs.max(), 0) + 5
    unlocked = top * np.array([not metrics.locked for metrics in seen])
    axes.stairs(unlocked, edges, fill=True, color=_FAINT, label="not locked")
    axes.stairs(snrs, edges, baseline=None, color=_AFTER, linewidth=1.5)
    axes.set(ylim=(0, top), xlim=(0, edges[-1]))
    axes.set(title="SNR over time (no errors can be counted)", xlabel="Symbol", ylabel="SNR at the slicer (dB)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(loc="lower right")


def _curve(axes: Axes, trace: Trace, values: list[float]) -> None:
    points = [(metrics.symbols, value) for metrics, value in zip(trace.history, values, strict=True) if metrics.symbols]
    axes.plot(*zip(*points, strict=True), color=_AFTER)
    if trace.training:
        axes.axvspan(0, len(trace.training), color=_FAINT, label="training", zorder=0)
        axes.legend(loc="upper right")
    axes.set(xscale="log", xlabel="Symbols since training began", xlim=(10, None))


def _response(axes: Axes, taps: NDArray[Any], per_symbol: int) -> None:
    frequency = np.linspace(-0.5 if np.iscomplexobj(taps) else 0, 0.5, _FREQUENCIES)
    paths = taps.reshape(len(taps), -1)  # from each input to each output
    gain = np.abs(np.exp(-2j * np.pi * np.outer(frequency, np.arange(len(taps)))) @ paths) + 1e-30
    axes.plot(frequency * per_symbol, 20 * np.log10(gain / gain.max()), color=_AFTER if taps.ndim == 1 else None)
    axes.set(title="Response of the forward taps", xlabel="Frequency (symbol rates)", ylabel="Gain (dB)")
    axes.locator_params(axis="x", nbins=5)
    axes.set_ylim(max(axes.get_ylim()[0], _DEEPEST_DB), 2)
