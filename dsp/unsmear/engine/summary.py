"""From the engine's state to what users read: `Metrics`, and the taps."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Constellation, Filter
from unsmear.detectors.posteriors import Posteriors
from unsmear.engine.carrier import FREQUENCY
from unsmear.engine.engine import Engine
from unsmear.engine.level import GAINS
from unsmear.engine.meter import Meter
from unsmear.engine.schedule import MODES
from unsmear.estimation.channel import SPAN
from unsmear.results import Metrics
from unsmear.structures.geometry import Geometry
from unsmear.structures.taps import LIVE

_UNSEEN_ERRORS = 3  # an audit that expects no error still leaves room for so many, at 95% confidence


def to_metrics(engine: Engine, meter: Meter, posteriors: Posteriors, constellation: Constellation) -> Metrics:
    """A service calls this for every block, so it calls little else."""
    status, schedule, intake = engine.status, engine.schedule, engine.intake
    bits, neighbours, margin = _error_curve(constellation)
    symbols, scored, bit_errors, recent_symbols = meter.symbols, meter.scored, meter.bit_errors, meter.recent_symbols
    judged = scored - posteriors.unjudged if posteriors.wanted else 0
    error = _within(meter.unsaturated_mse, 1e-12, 1e12) if symbols else 1.0
    # A least-squares output is shrunk towards zero, which hides one unit of the ratio's noise.
    snr = _within(1 / error - 1, 1e-3, 1e12)
    gaussian_ber = neighbours * math.erfc(margin * math.sqrt(snr * max(status.coding_gain, 0))) / 2 / bits

    mode: Any = MODES[schedule.mode()]
    step_size, mse = _within(engine.step_size, -1e30, 1e30), _within(meter.mse, 0, 1e30)
    ber = bit_errors / scored / bits if scored >= 1 else None
    recent_ber = round(_within(meter.recent_errors / recent_symbols / bits, 0, 1), 12) if recent_symbols >= 1 else None
    evm, snr_db, estimated_ber = math.sqrt(error), 10 * math.log10(snr), _estimated_ber(posteriors, gaussian_ber)
    skipped_share = engine.structure.skipped / symbols if symbols >= 1 else 0.0
    carrier_offset = _within(intake.carrier.motion.values.item(FREQUENCY), -0.5, 0.5)
    gmi = (
        _within(constellation.entropy - surprise(posteriors) / math.log(2) / judged, -1e3, bits) if judged > 0 else None
    )
    return Metrics(  # by position, since Python passes this many keywords through a dictionary
        symbols,
        mode,
        status.locked,
        step_size,
        intake.invalid_samples,
        mse,
        scored * bits,
        bit_errors,
        meter.symbol_errors,
        ber,
        recent_ber,
        schedule.trained,
        evm,
        snr_db,
        estimated_ber,
        skipped_share,
        carrier_offset,
        engine.monitor.alignment.verdict < 1,
        gmi,
        _network_gain_db(engine) if engine.detector.latency else None,
    )


def _network_gain_db(engine: Engine) -> float | None:
    network, noise = engine.detector.soft.branches.network, _within(engine.detector.soft.posteriors.noise, 1e-9, 1e9)
    if not network.width:
        return None
    return 10 * math.log10(1 + _within(network.taken_out, 0, 1e9) / noise) if network.awake else 0.0


def surprise(posteriors: Posteriors) -> float:
    """Minus the logarithm of the probability that the LLRs have given to the scored bits."""
    return posteriors.surprise - math.log(_within(posteriors.product, 1e-300, 1))


def meets_errors(posteriors: Posteriors) -> bool:
    """Whether the audits expect errors enough to give a BER."""
    return posteriors.expected_errors >= 1 / _UNSEEN_ERRORS


def _estimated_ber(posteriors: Posteriors, extrapolated: float) -> float:
    """What the audited posteriors expect. Errors too rare for an audit to meet are extrapolated from the noise."""
    errors, bits = posteriors.expected_errors, max(posteriors.audited_bits, 1)
    seen = errors / bits if meets_errors(posteriors) else 0.0
    return _within(max(seen, min(extrapolated, (errors + _UNSEEN_ERRORS) / bits)), 0, 0.5)


def _within(value: float, least: float, most: float) -> float:
    """Too large a step, or restored state, can make a figure anything. A NaN gives `most`."""
    return least if value < least else value if value < most else most


@lru_cache
def _error_curve(constellation: Constellation) -> tuple[int, float, float]:
    """`bits`, `neighbours` and `margin`: in Gaussian noise, the BER is neighbours erfc(margin √SNR) / 2 / bits."""
    return constellation.bits, constellation.neighbours, constellation.half_gap * math.sqrt(constellation.rails / 2)


def coefficients(shape: Geometry, engine: Engine) -> tuple[Filter, Filter]:
    """The DFE in force, as filters for the samples as given and for past decisions, newest first."""
    structure, gains = engine.structure, engine.intake.level.settings.values[GAINS:][: shape.channels : shape.parts]
    if engine.tracker.active:
        forward, feedback = _tracked(shape, engine)
    else:
        rows = structure.forward.unpadded(shape.channels)[LIVE]
        fed_back = structure.feedback.unpadded(shape.rails)[LIVE, :, int(shape.has_trellis) :]
        if shape.has_trellis and engine.detector.replaces_dfe():
            rows, fed_back = replaced_dfe(shape, engine)
        forward, feedback = _complex_part(rows.reshape(shape.rails, -1, shape.parts)), _complex_part(fed_back)
    forward = (forward.reshape(-1, shape.slots) * gains)[:, slice(shape.inputs) if shape.inputs > 1 else 0]
    return (
        np.array(forward if shape.is_complex else forward.real),
        np.array(feedback if shape.rails == 2 else feedback.real),
    )


def replaced_dfe(shape: Geometry, engine: Engine) -> tuple[NDArray[Any], NDArray[Any]]:
    """Its forward and feedback weights, shaped as `Taps.unpadded` has them."""
    forward, feedback = np.split(engine.detector.dfe, [shape.rails * engine.structure.forward.count])
    return forward.reshape(shape.rails, -1, shape.channels), feedback.reshape(
        shape.rails, shape.settings.feedback_taps, shape.rails
    )


def _complex_part(rows: NDArray[Any]) -> NDArray[np.complex128]:
    """The inverse of `Geometry.rows`, for weights of shape (rails, inputs, floats in an input)."""
    rails, _, floats = rows.shape
    part: NDArray[np.complex128] = np.array([1, 1j])[:rails] @ (rows @ np.array([1, -1j])[:floats]) / rails
    return part


def _tracked(shape: Geometry, engine: Engine) -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
    tracker, settings = engine.tracker, shape.settings
    weights = np.array([1, 1j]) @ tracker.forward.reshape(-1, 2, SPAN)
    ages = (settings.delay + tracker.precursors + 1) * shape.spacing - 1 - np.arange(SPAN * shape.spacing)
    forward, inside = np.zeros((settings.taps, shape.slots), complex), (ages >= 0) & (ages < settings.taps)
    forward[ages[inside]] = weights.T.reshape(-1, shape.slots)[inside]
    feedback = -(np.array([1, 1j]) @ tracker.feedback.reshape(2, SPAN))[::-1]
    return forward, np.pad(feedback, (0, settings.feedback_taps))[: settings.feedback_taps]
