"""Going blind on request, and going over a signal again."""

import numpy as np
import pytest

from chance import over_seeds
from radio import waveform, with_noise
from streams import MILD, smeared, whole
from unsmear import Equalizer, UnsmearError


@over_seeds(5)
def test_blind_mode_opens_the_eye_without_a_reference_and_holds_until_it_is_set_again(seed):
    samples, labels = smeared(30_000, 25, channel=(1, 0.6, 0.45), seed=seed)
    assert np.mean((samples > 0) != labels) > 0.1
    told, untold = Equalizer(), Equalizer()
    for each in (told, untold):
        each.set_mode("blind")
    block = told.process(samples[:25_000], labels[:25_000])
    np.testing.assert_array_equal(block.soft, untold.process(samples[:25_000]).soft)
    metrics = told.metrics
    assert (metrics.mode, metrics.phase_ambiguous) == ("blind", True)
    assert (metrics.trained_symbols, metrics.bits) == (0, len(block.decisions))
    sent, decided = 2.0 * labels - 1, 2.0 * block.decisions[20_000:24_000] - 1
    assert abs(np.correlate(sent[19_990:24_010], decided)).max() == len(decided)

    told.set_mode("decision_directed")
    events = told.process(samples[25_000:]).events
    assert (events[0].kind, events[0].mode, events[0].symbol) == ("mode", "decision_directed", metrics.symbols)
    assert told.metrics.locked


@over_seeds(5)
def test_blind_mode_starts_afresh_on_a_trained_equalizer(seed):
    equalizer = Equalizer()
    equalizer.process(*smeared(3000, channel=MILD, seed=seed))
    assert not equalizer.metrics.phase_ambiguous
    equalizer.set_mode("blind")
    equalizer.process(smeared(20_000, 25, channel=(1, -0.5), seed=seed + 1)[0])
    assert (equalizer.metrics.mode, equalizer.metrics.locked, equalizer.metrics.phase_ambiguous) == (
        "blind",
        True,
        True,
    )


@pytest.mark.parametrize(
    ("settings", "mode", "cause"), [({}, "asleep", "use auto"), ({"preset": "paper"}, "blind", "no blind")]
)
def test_a_mode_that_does_not_exist_is_refused(settings, mode, cause):
    with pytest.raises(UnsmearError, match=cause):
        Equalizer(**settings).set_mode(mode)


@pytest.mark.parametrize("settings", [{}, {"sample_rate": 3.7, "symbol_rate": 1}], ids=str)
@over_seeds(3)
def test_rewinding_keeps_what_was_learnt_and_counts_from_zero(settings, seed):
    samples, labels = smeared(5000, seed=seed)
    if settings:
        samples = with_noise(waveform(2.0 * labels - 1, 3.7), 20, seed=seed)
    equalizer = Equalizer(**settings)
    equalizer.process(np.append(samples, np.nan), labels)
    equalizer.rewind()
    metrics = equalizer.metrics
    assert (metrics.symbols, metrics.bits, metrics.invalid_samples, equalizer.samples_taken) == (0, 0, 0, 0)
    assert equalizer.process([]).start == 0
    decisions = whole(equalizer, samples, labels)[0]
    np.testing.assert_array_equal(decisions[:4900], labels[:4900])
    assert (equalizer.metrics.trained_symbols, equalizer.metrics.bits) == (2000, len(decisions))


@pytest.mark.parametrize("detector", ["trellis", "slicer"])
def test_a_flush_keeps_the_step_size(detector):
    equalizer = Equalizer(detector=detector)
    equalizer.process(*smeared(5000, 20))
    step = equalizer.metrics.step_size
    equalizer.flush()
    assert equalizer.metrics.step_size == step > 0
