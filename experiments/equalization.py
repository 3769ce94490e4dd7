"""The AECBP paper's figures 2 to 5, on the product's equalizer: 1,000 runs of 10,000 symbols at 20 dB."""

from typing import Any

from matplotlib.figure import Figure

from experiments.report import report_figure, report_table
from unsmear import sweep
from unsmear.analysis.plots import draw_bers, draw_mse, draw_steps
from unsmear.analysis.sweep import LearningCurve

SYMBOLS, SNR_DB = 10_000, 20
PAPER: dict[str, Any] = {"preset": "paper", "training_symbols": SYMBOLS, "after_training": "frozen"}

CONSTRAINED = {
    "AECBP": PAPER,
    "ZNCBP": PAPER | {"rule": "zncbp"},
    "NCBP": PAPER | {"rule": "ncbp", "noise_variance": 10 ** (-SNR_DB / 10)},
}
BASELINES = {"BP, step 0.01": PAPER | {"rule": "bp"}, "LMS, 4 taps": PAPER | {"structure": "linear", "rule": "lms"}}
LARGE_STEPS = {f"BP, step {step}": PAPER | {"rule": "bp", "step": step} for step in (0.1, 0.2)}
OURS: dict[str, dict[str, Any]] = {
    "default": {"training_symbols": SYMBOLS},
    "its linear path": {"training_symbols": SYMBOLS, "step": 1e-9},
}


def run(runs: int = 1000) -> None:
    equalizers = CONSTRAINED | BASELINES | LARGE_STEPS | OURS
    learning = sweep(equalizers, [], curve_snr_db=SNR_DB, curve_runs=runs, curve_symbols=SYMBOLS)
    curves = {curve.name: curve for curve in learning.curves}
    report_table(
        "Learning curves",
        ("Equalizer", "Symbols to MSE 0.1", "Final MSE", "Largest step", "Final step"),
        (_learning_row(curve) for curve in curves.values()),
    )

    contest = {name: equalizers[name] for name in ("AECBP", "ZNCBP", *LARGE_STEPS)}
    # Networks differ much from one training to the next, so each point rests on many short runs.
    effort: dict[str, Any] = {"run_symbols": 20_000, "max_symbols": runs * 4000, "target_errors": 10**9}
    points = sweep(contest, range(8, 21, 2), yardsticks=False, curve_runs=0, **effort).points
    shown = (12, 16, 20)
    cells = {(point.name, point.snr_db): f"{point.ber:.1e} ({point.low:.1e} to {point.high:.1e})" for point in points}
    report_table(
        "BER after training",
        ("Equalizer", *(f"{snr_db} dB" for snr_db in shown)),
        ((name, *(cells[name, snr_db] for snr_db in shown)) for name in contest),
    )

    figure = Figure(figsize=(10, 10), layout="constrained")
    panels = figure.subplots(3, 2).ravel()
    draw_mse(panels[0], [curves[name] for name in CONSTRAINED])
    draw_steps(panels[1], [curves[name] for name in CONSTRAINED])
    draw_mse(panels[2], [curves[name] for name in ("AECBP", "ZNCBP", *BASELINES)])
    draw_mse(panels[3], [curves[name] for name in ("AECBP", *OURS)])
    draw_mse(panels[4], [curves[name] for name in contest])
    draw_bers(panels[5], points)
    titles = "The constrained rules", "Their steps", "Beside BP and LMS", "Beside our default", "Beside larger steps"
    for axes, title in zip(panels, (*titles, "Their BER"), strict=True):
        axes.set_title(title)
        axes.legend(frameon=False)
    report_figure("papers-equalization.png", figure)


def _learning_row(curve: LearningCurve) -> tuple[object, ...]:
    figures = curve.final_mse, curve.step_size.max(), curve.step_size[-1]
    return curve.name, curve.symbols_to(0.1) or "not reached", *(f"{figure:.2g}" for figure in figures)
