"""Draws the structures' BER against SNR for docs/choosing.md, as `unsmear sweep` measures it."""

from typing import Any

from matplotlib.figure import Figure

from experiments.report import report_figure, report_table
from unsmear import LinkSettings, sweep
from unsmear.analysis.plots import LEGEND_BELOW, draw_bers

EQUALIZERS: dict[str, dict[str, Any]] = {
    "mlp": {},
    "sequence": {"structure": "sequence"},
    "mlp, slicer": {"detector": "slicer"},
    "linear": {"structure": "linear"},
    "volterra": {"structure": "volterra"},
    "volterra, trellis": {"structure": "volterra", "detector": "trellis"},
}
AFTER = (1, 0.6, 0.36, 0.22, 0.13)
LINKS = {  # the SNRs to draw, and the one to tabulate
    LinkSettings(): (range(6, 17, 2), 12),
    LinkSettings(channel="proakis-c"): (range(10, 23, 2), 16),
    LinkSettings(distortion="folded"): (range(10, 27, 4), 18),
    LinkSettings(modulation="pam4", channel=(0.2, 1, 0.4), distortion="cubic"): (range(14, 31, 4), 26),
    LinkSettings(modulation="16qam", channel=((0, 0.2), 1, (0.3, 0.3))): (range(10, 21, 2), 18),
    LinkSettings(drift_to=(0.6, 0.8, -0.1)): (range(6, 17, 2), 12),
    LinkSettings(modulation="pam4", channel=(0.2, 1, 0.4), distortion="saturating", after=AFTER): (
        range(20, 33, 2),
        28,
    ),
    LinkSettings(modulation="16qam", channel=(1, 0.4), distortion="amplifier", after=AFTER): (range(18, 29, 2), 24),
}
COLUMNS = (*EQUALIZERS, "best linear", "optimum")


def main() -> None:
    figure = Figure(figsize=(10, 13), layout="constrained")
    panels, rows = figure.subplots(4, 2).ravel(), []
    for axes, (link, (snrs, tabulated)) in zip(panels, LINKS.items(), strict=True):
        points = sweep(EQUALIZERS, snrs, link, curve_runs=0, run_symbols=125_000, max_symbols=4_000_000).points
        draw_bers(axes, points)
        axes.set(title=link.describe(), ylim=(1e-5, 0.6))
        bers = {point.name: f"{point.ber:.1e}" for point in points if point.snr_db == tabulated}
        rows.append((link.describe(), tabulated, *(bers.get(name, "") for name in COLUMNS)))
    figure.legend(*panels[0].get_legend_handles_labels(), **LEGEND_BELOW | {"ncols": 4})
    report_figure("choosing.png", figure)
    report_table("BER by structure", ("Link", "SNR (dB)", *COLUMNS), rows)


if __name__ == "__main__":
    main()
