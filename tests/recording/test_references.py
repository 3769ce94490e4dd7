"""Patterns, and finding them."""

import numpy as np
import pytest
import scipy.signal

from chance import draws, over_seeds
from radio import random_labels, through_channel, turned, with_noise
from unsmear import EqualizerSettings, UnsmearError, equalize
from unsmear.constellation import CONSTELLATIONS
from unsmear.recording.notes import observations
from unsmear.recording.preparation import prepare
from unsmear.references import prbs
from unsmear.references.alignment import align
from unsmear.references.patterns import Pattern, interpret
from unsmear.training.search import checked_reference


@pytest.mark.parametrize("name", prbs.POLYNOMIALS)
def test_prbs_is_scipys_sequence_from_any_place(name):
    order, *lags = prbs.POLYNOMIALS[name]
    wanted = scipy.signal.max_len_seq(order, length=3000, taps=[order - lag for lag in lags])[0]
    if order != 23:
        assert np.array_equal(Pattern.of_prbs(name, CONSTELLATIONS["bpsk"]).labels[100:127], wanted[100:127])
    seed = prbs.advance(wanted[2000:][:order].astype(np.uint8), (order, *lags), -2000)
    assert np.array_equal(prbs.extend(seed, (order, *lags), 3000), wanted)


def test_the_place_in_a_prbs_is_found_through_errors():
    bits = Pattern.of_prbs("prbs31", CONSTELLATIONS["bpsk"]).labels[10**9 : 10**9 + 20_000]
    wrong = np.random.default_rng(0).random(len(bits)) < 0.15
    assert np.array_equal(prbs.find_seed(bits ^ wrong, (31, 28)), bits[:31])
    assert prbs.find_seed(random_labels(20_000), (31, 28)) is None
    assert prbs.find_seed(np.zeros(20_000, np.uint8), (31, 28)) is None


def test_what_a_network_could_learn():
    assert Pattern.of_prbs("prbs15", CONSTELLATIONS["bpsk"], inverted=True).learnable_span(repeated=True) == 16
    assert Pattern.of_prbs("prbs15", CONSTELLATIONS["pam4"]).learnable_span(repeated=True) == 8
    assert interpret(random_labels(200), CONSTELLATIONS["bpsk"]).learnable_span(repeated=True) == 8
    assert interpret(random_labels(200), CONSTELLATIONS["bpsk"]).learnable_span(repeated=False) is None
    assert interpret(random_labels(9000, "64qam"), CONSTELLATIONS["64qam"]).learnable_span(repeated=True) is None


@pytest.mark.parametrize("modulation", ["bpsk", "pam4", "pam8", "qpsk", "8psk", "16qam", "64qam"])
def test_bits_labels_and_levels_mean_the_same(modulation):
    labels = random_labels(600, modulation)
    forms = [
        (labels, None),
        (CONSTELLATIONS[modulation].to_bits(labels), "bits"),
        (CONSTELLATIONS[modulation].points[labels] * 0.013, None),
    ]
    for values, kind in forms:
        assert np.array_equal(interpret(values, CONSTELLATIONS[modulation], kind).labels, labels)


@pytest.mark.parametrize("levels", [[-3, -1, 1, 3], [0.0, 1.0, 2.0, 3.0], np.sqrt([0, 1, 2, 3]), [0, 85, 170, 255]])
def test_levels_at_any_scale_and_spacing(levels):
    ranks = random_labels(100, "pam4")
    assert np.array_equal(interpret(np.asarray(levels)[ranks], CONSTELLATIONS["pam4"]).labels, ranks ^ (ranks >> 1))


@pytest.mark.parametrize(
    ("values", "modulation", "cause"),
    [
        (random_labels(100), "pam4", "may be bits or labels"),
        (random_labels(100, "pam4"), "bpsk", "4 different values"),
        (random_labels(100, "16qam"), "qpsk", "only 0 to 3"),
        (random_labels(8), "bpsk", "at least 16"),
        (np.ones(100), "bpsk", "one value"),
        (np.ones((50, 2)), "bpsk", "vector"),
    ],
)
def test_an_unclear_reference_is_refused(values, modulation, cause):
    with pytest.raises(UnsmearError, match=cause):
        interpret(values, CONSTELLATIONS[modulation])


@pytest.mark.parametrize(("start", "length"), [(0, 64), (777, 100), (131_000, 500), (140_000, 10_000)])
def test_a_preamble_is_found_anywhere_under_inverted_polarity(start, length):
    labels = random_labels(150_000)
    found = align(5 - through_channel(labels), 1, interpret(labels[start : start + length], CONSTELLATIONS["bpsk"]))
    assert (found.offset, found.known, found.present) == (start, *[range(start, start + length)] * 2)
    assert found.gain < 0


@pytest.mark.parametrize(("frequency", "mirrored"), [(0, False), (0.003, True), (-0.21, False)])
def test_rotation_carrier_offset_and_mirroring(frequency, mirrored):
    labels = random_labels(9000, "16qam")
    samples = turned(through_channel(labels, "16qam"), frequency, phase=0.4)
    found = align(samples.conj() if mirrored else samples, 1, interpret(labels[5000:5300], CONSTELLATIONS["16qam"]))
    assert (found.offset, found.mirrored) == (5000, mirrored)
    assert found.frequency == pytest.approx(frequency, abs=3e-4)


def test_a_message_that_began_before_the_recording():
    labels = random_labels(300_000)
    found = align(through_channel(labels)[280_000:290_000], 1, interpret(labels, CONSTELLATIONS["bpsk"]))
    assert (found.offset, found.known) == (-280_000, range(10_000))


@pytest.mark.parametrize("period", [127, 5000, 40_000])
def test_a_loop_is_followed_from_where_it_starts_to_where_it_stops(period):
    pattern = random_labels(period)
    sent = through_channel(np.resize(np.roll(pattern, 60), 50_000))
    found = align(with_noise(np.pad(sent, (7000, 9000)), 20), 1, interpret(pattern, CONSTELLATIONS["bpsk"]))
    assert found.offset % period == 7060 % period
    assert 7000 <= found.known.start < 7100
    assert 56_900 < found.known.stop <= 57_000


def test_a_piece_of_a_prbs_is_not_taken_for_one_that_resembles_it():
    pattern = Pattern.of_prbs("prbs20", CONSTELLATIONS["bpsk"])
    samples = through_channel(pattern.labels[900_000:940_000], channel=[1, 0.3])
    assert align(samples, 1, pattern).offset == -900_000
    assert align(samples, 1, interpret(pattern.labels[:200_000], CONSTELLATIONS["bpsk"])) is None


def test_a_shared_header_is_no_find():
    sent, other = random_labels(9000), random_labels(9000, seed=1)
    other[:200] = sent[:200]
    assert align(through_channel(sent), 1, interpret(other, CONSTELLATIONS["bpsk"])) is None


def test_the_strongest_of_several_samples_a_symbol():
    labels = random_labels(5000)
    samples = scipy.signal.upfirdn([0.1, 0.3, 0.6, 0.8, 0.9, 1, 0.7, 0.2], CONSTELLATIONS["bpsk"].points[labels], up=4)
    found = align(samples, 4, interpret(labels[1000:3000], CONSTELLATIONS["bpsk"]))
    assert (found.offset, found.phase) == (1001, 1)


@pytest.mark.parametrize("modulation", ["bpsk", "qpsk"])
@pytest.mark.parametrize("length", [16, 64, 20_000])
@pytest.mark.parametrize("run", [1, 16])
def test_an_unrelated_pattern_is_not_found(modulation, length, run):
    samples = through_channel(random_labels(20_000 // run, modulation).repeat(run), modulation)
    assert (
        align(samples, 1, interpret(random_labels(length, modulation, seed=1).repeat(run), CONSTELLATIONS[modulation]))
        is None
    )


@pytest.mark.parametrize(
    ("modulation", "name", "is_noted"), [("bpsk", "prbs7", False), ("pam4", "prbs9", True), ("pam4", "prbs10", False)]
)
def test_a_loop_too_short_to_learn_distortion_from_is_noted(modulation, name, is_noted):
    settings = EqualizerSettings(modulation=modulation)
    labels = np.resize(Pattern.of_prbs(name, settings.constellation).labels, 10_000)
    samples = through_channel(labels, modulation, (1, 0.2), snr_db=25)
    job = prepare(samples, checked_reference(name, settings, None, False), settings, lambda *_: None)
    assert any("a longer pattern" in note for note in observations(job, [], 0)) == is_noted


@pytest.mark.parametrize("name", ["prbs7", "prbs9"])
@over_seeds(12, may_fail=1)
def test_distortion_is_learnt_from_the_half_of_a_short_loop_that_trains(name, seed):
    pam4 = CONSTELLATIONS["pam4"]
    labels = np.resize(Pattern.of_prbs(name, pam4).labels, 13_000)[draws(seed).integers(1000) :]
    smeared = np.convolve(pam4.points[labels], [0.18, 0.91, 0.37], "same")
    assert equalize(with_noise(np.tanh(smeared), 26, seed=seed), name, modulation="pam4").after.ber < 0.006
