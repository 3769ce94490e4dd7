"""A stream that is given its frame, and no reference."""

import numpy as np
import pytest

from chance import draws, over_seeds
from radio import with_noise
from streams import at_once, framed, in_saved_blocks, rayleigh
from unsmear import CONSTELLATIONS, Equalizer
from unsmear.settings import MAX_FRAME


def starts(block):
    return [event.symbol for event in block.events if event.kind == "frame"]


def through(labels, channel, modulation="qpsk"):
    return np.convolve(CONSTELLATIONS[modulation].points[labels], channel)[: len(labels)]


def two_paths(labels, modulation, snr_db, seed, spread=4e-4):
    first, second = (rayleigh(len(labels), spread, seed + path) for path in range(2))
    clean = first * through(labels, [1], modulation) + second * through(labels, [0, 0, 0, 0, 0, 1], modulation)
    return with_noise(clean, snr_db, seed=seed)


@pytest.mark.parametrize(("modulation", "probe", "period"), [("qpsk", 16, 48), ("16qam", 32, 500), ("bpsk", 64, 1000)])
@over_seeds(4)
def test_the_frame_is_found_from_any_start_and_again_after_dropped_samples(modulation, probe, period, seed):
    frame, labels = framed(30_000, probe, period, modulation, seed=seed)
    late, random = draws(seed).integers(period), draws(seed + 1)
    turns = random.random() + random.uniform(-2e-4, 2e-4) * np.arange(len(labels))
    samples = with_noise(through(labels, [1, 0.4j], modulation) * np.exp(2j * np.pi * turns), 26, seed=seed)
    samples, labels = (np.delete(each[late:], np.s_[15_000:15_030]) for each in (samples, labels))
    block = at_once(samples, modulation=modulation, frame=frame)
    assert [(start + late) % period for start in starts(block)] == [0, period - 30]
    for span in (np.s_[6000:14_900], np.s_[23_000:-64]):
        np.testing.assert_array_equal(block.decisions[span], labels[span])


@over_seeds(3)
def test_two_streams_come_back_in_the_frames_order(seed):
    frame, labels = framed(12_000, 32, 256, outputs=2, seed=seed)
    angle = draws(seed).uniform(0, np.pi)
    mixing = [[np.cos(angle), 1j * np.sin(angle)], [1j * np.sin(angle), np.cos(angle)]]
    samples = with_noise((CONSTELLATIONS["qpsk"].points[labels] @ mixing).ravel(), 20, seed=seed).reshape(-1, 2)
    block = at_once(samples[100:], modulation="qpsk", inputs=2, outputs=2, frame=frame)
    assert starts(block) == [156]
    np.testing.assert_array_equal(block.decisions[8000:-64], labels[8100:-64])


@over_seeds(3)
def test_the_frame_stays_put_while_two_paths_take_turns(seed):
    frame, labels = framed(30_000, 32, 288, seed=seed)
    block = at_once(two_paths(labels, "qpsk", 22, seed), labels[:576], modulation="qpsk", frame=frame)
    assert starts(block) == [0]
    assert np.mean(block.decisions != labels) < 0.01


@over_seeds(3)
def test_waiting_for_the_next_probe_saves_most_errors_in_fading(seed):
    frame, labels = framed(20_000, 32, 288, "16qam", seed=seed)
    samples, known = two_paths(labels, "16qam", 26, seed, 6e-4), np.resize(frame, len(labels))
    known[:576] = labels[:576]
    waiting = at_once(samples, labels[:576], modulation="16qam", frame=frame, training_symbols=576)
    prompt = Equalizer(modulation="16qam")
    prompt.set_mode("training")
    decisions = prompt.process(samples, known).decisions
    errors = [np.sum(each[1000:19_000] != labels[1000:19_000]) for each in (waiting.decisions, decisions)]
    assert errors[0] < min(errors[1] / 2 + 20, 400)


def test_blocks_and_saves_change_no_bit_and_latency_is_a_bound():
    frame, labels = framed(8000, 16, 64)
    samples, settings = two_paths(labels, "qpsk", 15, 0)[20:], {"modulation": "qpsk", "frame": frame, "llrs": True}
    expected, block = at_once(samples, **settings), in_saved_blocks(samples, 397, **settings)
    np.testing.assert_array_equal(block.llrs, expected.llrs)
    assert block.events == expected.events
    equalizer = Equalizer(**settings)
    for at in range(0, len(samples) - 100, 100):
        equalizer.process(samples[at : at + 100])
        assert equalizer.metrics.symbols >= at + 100 - equalizer.latency


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"frame": [0, 1, 1] + [-1] * 500}, "too few known symbols"),
        ({"frame": [0, 1] * 20, "preamble": [0, 1] * 20}, "neither preamble"),
        ({"frame": [0, 2] * 20}, "has 2"),
        ({"frame": [0, 1] * 20, "inputs": 2, "outputs": 2}, "a column for each"),
        ({"frame": [0, 1] * MAX_FRAME}, "at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_frame_that_cannot_serve_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Equalizer(**settings)
