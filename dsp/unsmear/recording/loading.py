"""Keeps the equalizer that a recording has trained, and applies one to another recording."""

from copy import copy
from dataclasses import replace
from itertools import chain, product
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from unsmear.equalizer import Equalizer
from unsmear.errors import UnsmearError
from unsmear.files.samples import Lazy, held
from unsmear.frontend.model import to_model
from unsmear.frontend.raw_input import RawInput
from unsmear.recording.synchronisation import Synchronised
from unsmear.results import Block
from unsmear.settings import FRONT_END, EqualizerSettings
from unsmear.state import saving
from unsmear.training.division import Training

Stream = TypeVar("Stream", bound=Synchronised)

_OF_RAW_SAMPLES = {*FRONT_END, "modulation", "samples_per_symbol", "complex_samples"}
_WARM_UP = 4096  # symbols, in which it finds the level and the carrier
_GLANCE = 256  # symbols that show whether it starts at the right phase
_PHASES = 8  # tried between two that the constellation cannot tell apart
_AS_GOOD = 1.1  # times the least error


def behind(equalizer: Equalizer, settings: EqualizerSettings) -> Equalizer:
    """What it has learnt, at the start of a burst of the samples that these settings describe."""
    (equalizer := copy(equalizer)).rewind()
    saved = saving.unpack(equalizer.to_bytes())
    changed = saved.settings.replace(**settings.model_dump(include={*_OF_RAW_SAMPLES, "llrs"}))
    front_end = to_model(RawInput(changed)) if changed.has_front_end else None
    return Equalizer.from_bytes(saving.pack(replace(saved, settings=changed, front_end=front_end, exact=None)))


def loaded_settings(equalizer: Equalizer, given: dict[str, Any]) -> EqualizerSettings:
    """Its own, with no training. Only the rates of the new recording may be given."""
    own = equalizer.settings
    if not (equalizer.metrics.locked or equalizer.metrics.trained_symbols or own.initial_taps):
        raise UnsmearError("the loaded equalizer has learnt nothing: train it before it is saved")
    free = {*(FRONT_END if own.has_front_end else ("sample_rate",)), "llrs"}
    settings = own.replace(**given)
    if fixed := [name for name in given if name not in free and getattr(settings, name) != getattr(own, name)]:
        raise UnsmearError(f"the loaded equalizer has {fixed[0]} {getattr(own, fixed[0])}, which cannot be changed")
    dispersion = settings.dispersion if own.has_front_end else 0
    return settings.replace(training_symbols=0, dispersion=dispersion, llrs=given.get("llrs", True))


def aligned(stream: Stream, loaded: Equalizer, present: int | None) -> tuple[Stream, Equalizer, Training]:
    """The samples in the pose that suits the equalizer best; that, ready for them; and some of its decisions.

    A reference is `present` from that symbol on, and has then settled whether the spectrum is mirrored.
    """
    step, start, is_complex = stream.settings.samples_per_symbol, present or 0, np.iscomplexobj(stream.samples[:1])
    if is_complex != bool(loaded.settings.complex_samples or loaded.settings.carrier_frequency):
        raise UnsmearError(
            f"the loaded equalizer is for {'real' if is_complex else 'complex'} samples, and these are not"
        )
    if loaded.settings.has_front_end and step != 2 - (loaded.settings.sample_rate == loaded.settings.symbol_rate):
        raise UnsmearError("with a loaded equalizer, the rates must be equal exactly if they were when it was trained")
    equalizer = behind(loaded, stream.settings.replace(complex_samples=is_complex))
    equalizer.set_mode(equalizer.settings.after_training)
    flips: list[Any] = [np.asarray, *([np.conj][: present is None] if is_complex else [np.negative])]
    poses = [_posed(stream, *pose) for pose in product(range(1 if stream.receiver else step), flips)]
    trials = [_tried(equalizer, pose.samples[start * step : (start + _WARM_UP) * step]) for pose in poses]
    least = min(error for error, _, _ in trials)
    stream, (_, equalizer, block) = next(it for it in zip(poses, trials, strict=True) if it[1][0] <= _AS_GOOD * least)
    if is_complex:
        turns = np.exp(2j * np.pi * np.arange(_PHASES) / _PHASES / stream.settings.constellation.symmetry).tolist()
        turn = min(turns, key=lambda turn: _tried(equalizer, stream.samples[: _GLANCE * step] * turn)[0])
        stream = stream.mapped(lambda samples, _: samples * turn)
    half = len(block.decisions) // 2
    return stream, equalizer, Training(start + half, block.decisions[half:].astype(np.int16), half)


def _tried(equalizer: Equalizer, samples: NDArray[Any]) -> tuple[float, Equalizer, Block]:
    """The mean squared error of a copy, that copy ready for another start, and its output."""
    trial = copy(equalizer)
    block = Block.join([trial.process(samples), trial.flush()])
    trial.rewind()
    return float(np.mean(abs(block.soft - trial.settings.constellation.points[block.decisions]) ** 2)), trial, block


def _posed(stream: Stream, late: int, flip: Any) -> Stream:
    """With its samples so many later, and inverted or mirrored."""
    source, count = stream.samples, len(stream.samples)
    samples = Lazy(count, lambda start, stop: held(source, start - late, stop - late))
    later = replace(
        stream, samples=samples, continued=lambda rest: chain([source[count - late :]], stream.continued(rest))
    )
    return later.mapped(lambda values, _: flip(values.astype(np.result_type(values, np.float32), copy=False)))
