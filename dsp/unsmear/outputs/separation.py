"""Keeps the outputs of a blind start on different streams. The modulus is as good on one as on another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.engine.engine import Engine
from unsmear.engine.level import MISSING
from unsmear.engine.summary import coefficients
from unsmear.estimation.blocks import fitting
from unsmear.structures.geometry import HISTORY, Geometry
from unsmear.supervision.supervisor import Supervisor

_ALIKE = 0.55  # a correlation that different streams reach at five deviations, over the history
_FLOOR = 0.002  # of a filter's mean power: at a frequency with less, its direction is chance


def separate(shape: Geometry, engines: list[Engine], supervisors: list[Supervisor]) -> None:
    """Start a blind output again if it follows the same stream as one that is further on."""
    if not any(_is_ambiguous(engine) for engine in engines):
        return
    ranked = sorted(
        zip(engines, supervisors, strict=True), key=lambda pair: (_is_ambiguous(pair[0]), not pair[0].status.locked)
    )
    filters: list[NDArray[Any]] = []
    signals: list[NDArray[Any]] = []
    raw = supervisors[0].leveller.raw(-HISTORY, shape.reach)
    samples = np.ascontiguousarray(np.where(raw < MISSING, raw, 0)[:, : shape.used]).view(shape.number)
    with fitting():
        samples = samples - samples.mean(axis=0)
        for engine, supervisor in ranked:
            taps = np.nan_to_num(coefficients(shape, engine)[0].astype(shape.number))
            signal = _filtered(samples, taps, shape.spacing)
            if _is_ambiguous(engine) and any(_likeness(signal, other) > _ALIKE for other in signals):
                gains = supervisor.leveller.gains[: shape.used : shape.parts]
                supervisor.reopen(_orthogonal_to([each / gains for each in filters], samples * gains, shape))
            else:
                filters.append(taps)
                signals.append(signal)


def _is_ambiguous(engine: Engine) -> bool:
    return engine.monitor.alignment.verdict < 1


def _filtered(samples: NDArray[Any], taps: NDArray[Any], spacing: int) -> NDArray[Any]:
    outputs = [np.convolve(column, weights)[: len(samples)] for column, weights in zip(samples.T, taps.T, strict=True)]
    signal: NDArray[Any] = np.sum(outputs, axis=0)[spacing - 1 :: spacing]
    return signal


def _likeness(one: NDArray[Any], other: NDArray[Any]) -> float:
    """At the delay where they are most alike."""
    return float(abs(np.correlate(one, other, "full")).max() / np.linalg.norm(one) / np.linalg.norm(other))


def _orthogonal_to(filters: list[NDArray[Any]], samples: NDArray[Any], shape: Geometry) -> NDArray[Any]:
    """A single tap, less what makes its output like these filters' at each frequency. It takes the best input."""
    covariance = samples.conj().T @ samples / len(samples)
    spectra = np.fft.fft(np.stack(filters, axis=-1), axis=0)
    shared = spectra.conj().swapaxes(1, 2) @ covariance
    gram = shared @ spectra
    inside = gram.trace(axis1=1, axis2=2).real  # outside the signal's band, all of any tap is left
    floor = (_FLOOR * inside.mean() + 1e-30) * np.eye(len(filters))
    rests = np.eye(shape.inputs) - spectra @ np.linalg.solve(gram + floor, shared)
    powers = inside @ (rests.conj() * (covariance @ rests)).sum(axis=1).real / inside.sum()
    taps = np.fft.ifft(rests[..., powers.argmax()], axis=0) / np.sqrt(powers.max())
    centred: NDArray[Any] = np.nan_to_num(np.roll(taps, shape.own_tap, axis=0))
    return centred if shape.is_complex else centred.real
