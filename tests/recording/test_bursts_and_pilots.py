"""Recordings of packets, and of channels that fade between pilots."""

import numpy as np
import pytest

from chance import over_seeds
from radio import random_labels, through_channel, turned, waveform, with_noise
from streams import packets
from unsmear import Link, UnsmearError, equalize
from unsmear.constellation import CONSTELLATIONS, UNKNOWN

PREAMBLE = random_labels(64, "qpsk", seed=1)


@pytest.mark.parametrize("form", ["reference", "mirrored", "preamble"])
@over_seeds(3, may_fail=1)
def test_every_burst_is_listed_with_its_snr_and_decoded(form, seed):
    clean, sent, starts = packets(PREAMBLE, 12, seed=seed)
    samples = with_noise(clean, 22, seed=seed)
    given = {"preamble" if form == "preamble" else "reference": PREAMBLE}
    result = equalize(samples.conj() if form == "mirrored" else samples, modulation="qpsk", **given)
    assert ([burst.start for burst in result.bursts], result.offset, result.after) == (starts, starts[0], None)
    assert np.array_equal(result.decisions[sent >= 0], sent[sent >= 0])
    snrs = [22 + 10 * np.log10(clean[start : start + 64].var()) for start in starts]
    assert [burst.snr_db for burst in result.bursts] == pytest.approx(snrs, abs=2)
    assert result.metrics.trained_symbols == 12 * 64


@pytest.mark.parametrize("form", ["reference", "preamble"])
@pytest.mark.parametrize("first_gain", [1, 0])
@over_seeds(2)
def test_bursts_are_decoded_from_two_antennas_of_which_one_may_be_silent(form, first_gain, seed):
    clean, sent, starts = packets(PREAMBLE, 12, seed=seed)
    antennas = [
        first_gain * with_noise(clean, 22, seed=seed + 1),
        with_noise(0.7j * np.roll(clean, 1), 22, seed=seed + 2),
    ]
    result = equalize(np.column_stack(antennas), modulation="qpsk", **{form: PREAMBLE})
    assert [burst.start for burst in result.bursts] == pytest.approx(starts, abs=1)
    for burst, start in zip(result.bursts, starts, strict=True):
        assert np.array_equal(result.decisions[burst.start :][:464], sent[start:][:464])
        assert burst.snr_db > 15


@over_seeds(2)
def test_a_weak_burst_keeps_its_snr_under_a_large_carrier_offset_and_invalid_samples(seed):
    clean, _, starts = packets(PREAMBLE, 12, seed=seed)
    samples = turned(with_noise(clean, 22, seed=seed), 0.1)
    samples[np.add(starts, 30)] = np.nan
    snrs = [22 + 10 * np.log10(clean[start : start + 64].var()) for start in starts]
    weakest = int(np.argmin(snrs))
    assert equalize(samples, PREAMBLE, modulation="qpsk").bursts[weakest].snr_db == pytest.approx(snrs[weakest], abs=2)


def test_pilots_that_a_long_slip_has_moved_are_noted():
    labels = random_labels(12_000)
    reference = np.where(np.arange(12_000) % 100 < 30, labels, UNKNOWN)
    result = equalize(np.delete(through_channel(labels), range(8000, 8500)), reference, pilots=True)
    assert "unsafe" in result.notes[0]


@over_seeds(6, may_fail=2)
def test_bursts_come_through_the_front_end(seed):
    clean, sent, starts = packets(PREAMBLE, 12, seed=seed)
    samples = with_noise(waveform(clean, 4, ppm=100), 15, seed=seed)
    result = equalize(samples, PREAMBLE, modulation="qpsk", sample_rate=4, symbol_rate=1)
    assert [burst.start for burst in result.bursts] == pytest.approx(starts, abs=2)
    for burst, start in zip(result.bursts, starts, strict=True):
        assert np.array_equal(result.decisions[burst.start :][:464], sent[start:][:464])


@pytest.mark.parametrize("starts", [[3000], [3000, 5000, 7000]])
@over_seeds(2)
def test_frames_are_decoded_from_before_the_first_preamble(starts, seed):
    labels, preamble = random_labels(9000, seed=seed), random_labels(100, seed=seed + 1)
    for start in starts:
        labels[start : start + 100] = preamble
    result = equalize(through_channel(labels, seed=seed), preamble)
    wrong = np.flatnonzero(result.decisions[:-2] != labels[:-2])
    assert set(wrong) <= set(range(3000, 3100)) if len(starts) == 1 else not wrong.size  # errors while it first learns
    assert [burst.start for burst in result.bursts] == starts * (len(starts) > 1)


@over_seeds(3, may_fail=1)
def test_pilots_carry_a_recording_through_fades(seed):
    samples, labels = Link(channel=[1, 0, 1], fading=4e-4, modulation="qpsk", seed=seed).generate(20_000)
    known = (np.arange(20_000) < 200) | (np.arange(20_000) % 48 < 16)
    result = equalize(samples, np.where(known, labels.astype(int), -1), modulation="qpsk", pilots=True)
    assert (result.after, result.notes, result.offset in (0, 2)) == (None, (), True)
    assert result.metrics.trained_symbols == known[: 20_000 - result.offset].sum()
    assert np.mean(np.roll(result.decisions, -result.offset)[~known] != labels[~known]) < 0.01


@pytest.mark.parametrize("form", ["reference", "frame"])
@over_seeds(1)
def test_one_frame_of_pilots_stands_for_all(form, seed):
    frame = np.append(random_labels(24, "qpsk", seed=seed + 1), np.full(72, UNKNOWN, np.uint8))
    pilots = np.resize(np.roll(frame, 40), 12_000)
    labels = np.where(pilots == UNKNOWN, random_labels(12_000, "qpsk", seed=seed), pilots)
    points, turn = CONSTELLATIONS["qpsk"].points[labels], np.arange(12_000) / 12_000 * np.pi / 2
    samples = with_noise(
        np.cos(turn) * points + 1j * np.sin(turn) * np.roll(points, 3), 22, seed=seed
    )  # the first path dies
    result = equalize(samples, modulation="qpsk", pilots=form == "reference", **{form: frame})
    assert (result.offset, result.metrics.trained_symbols) == (40, np.count_nonzero(pilots != UNKNOWN))
    assert np.count_nonzero(result.decisions != labels) < 12


def framed(seed, count=12_000):
    frame = np.append(random_labels(16, "qpsk", seed=seed + 1), np.full(80, -1))
    pilots = np.resize(np.roll(frame, 40), count)
    return frame, np.where(pilots < 0, random_labels(count, "qpsk", seed=seed), pilots)


@over_seeds(2)
def test_frames_are_found_again_after_a_long_slip_that_turns_the_phase(seed):
    frame, labels = framed(seed, 16_000)
    labels = np.delete(labels, range(11_000, 11_050))
    samples = through_channel(labels, "qpsk", (1, 0.4j), seed=seed) * 1j ** (np.arange(len(labels)) >= 11_000)
    wrong = np.flatnonzero(equalize(samples, modulation="qpsk", frame=frame).decisions != labels)
    assert set(wrong) <= set(range(10_000, 14_000))


@over_seeds(1)
def test_beside_a_reference_the_frames_pilots_train_and_are_not_scored(seed):
    frame, labels = framed(seed)
    result = equalize(through_channel(labels, "qpsk", (1, 0.4j), seed=seed), labels, modulation="qpsk", frame=frame)
    pilots = np.count_nonzero(np.resize(np.roll(frame, 40), 12_000)[2000:] >= 0)
    assert (result.after.bits, result.after.bit_errors) == (2 * (10_000 - pilots), 0)
    assert result.metrics.trained_symbols == 2000 + pilots


@pytest.mark.parametrize(("ahead", "length"), [(0, 12), (100, 16)])
@over_seeds(2)
def test_a_short_word_may_have_data_on_both_sides(ahead, length, seed):
    preamble = np.append(random_labels(ahead, "qpsk", seed=seed + 1), random_labels(length, "qpsk", seed=seed + 2))
    clean, sent, starts = packets(preamble, 8, channel=(1, 0.3), offset=3e-4, payload=100, seed=seed)
    word = np.where(np.arange(len(preamble)) < ahead, -1, preamble.astype(int))
    result = equalize(with_noise(clean, 22, seed=seed), modulation="qpsk", preamble=word)
    assert ([burst.start for burst in result.bursts], result.offset) == (starts, starts[0])
    assert np.mean(result.decisions[sent >= 0] != sent[sent >= 0]) < 2e-3
    assert min(burst.snr_db for burst in result.bursts) > 15


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"pilots": True}, "pilots needs a reference"),
        ({"reference": PREAMBLE, "pilots": True, "training_symbols": 0}, "training_symbols 0"),
        ({"reference": PREAMBLE, "pilots": np.ones(63, bool)}, "boolean for each of the reference's 64"),
        ({"reference": PREAMBLE, "pilots": np.arange(64)}, "boolean for each"),
        ({"reference": PREAMBLE, "pilots": np.zeros(64, bool)}, "marks no symbol"),
        ({"reference": PREAMBLE, "preamble": PREAMBLE}, "not both"),
        ({"preamble": random_labels(64, "qpsk", seed=2)}, "preamble is not in the recording"),
    ],
)
def test_what_cannot_train_is_refused(arguments, cause):
    with pytest.raises(UnsmearError, match=cause):
        equalize(with_noise(packets(PREAMBLE, 12)[0], 22), modulation="qpsk", **arguments)


def test_pilots_that_may_be_signs_draw_a_question():
    with pytest.raises(ValueError, match="signs, or pilots"):
        equalize(np.ones(1000), np.resize([1, -1, -1], 1000), pilots=True)
