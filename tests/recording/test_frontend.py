"""The front end against a transmitter in plain NumPy."""

import numpy as np
import pytest

from chance import draws, over_seeds
from radio import random_labels, turned, waveform, with_noise
from unsmear import Equalizer, EqualizerSettings, UnsmearError
from unsmear.constellation import CONSTELLATIONS
from unsmear.frontend.front_end import FrontEnd
from unsmear.frontend.phasors import angle, phasor
from unsmear.recording.receiver import Receiver


def receiver(samples, ratio, **settings):
    """A front end with its acquisition, and no equalizer to steer it."""
    settings = {"rolloff": 0.35, "complex_samples": np.iscomplexobj(samples)} | settings
    return Receiver(EqualizerSettings(sample_rate=ratio, symbol_rate=1, **settings))


def received(front, samples):
    return np.concatenate([front.process(samples), front.flush()])


def snr_db(centres, symbols):
    """After one complex gain for the whole run, so that a single slip of clock or carrier ruins it."""
    gain = np.vdot(symbols, centres) / np.vdot(symbols, symbols)
    return -10 * np.log10(np.mean(abs(centres / gain - symbols) ** 2))


def test_polynomials_agree_with_trigonometry():
    turns = np.linspace(-0.499, 0.499, 999)
    assert np.allclose([phasor(turn + 3) for turn in turns], np.exp(2j * np.pi * turns), atol=2e-6)
    assert np.allclose([angle(7 * np.exp(2j * np.pi * turn)) for turn in turns], turns, atol=1e-6)


@pytest.mark.parametrize(("ratio", "ppm"), [(1.5, 0), (2, 5000), (3.8788, -5000), (5, 100), (104.17, -3000)])
@over_seeds(2)
def test_clock_is_recovered_within_half_a_decibel_of_the_matched_filter(ratio, ppm, seed):
    symbols = CONSTELLATIONS["pam4"].points[random_labels(6000, "pam4", seed)]
    samples = with_noise(waveform(symbols, ratio, ppm=ppm, drift_ppm=400), 20, power=ratio, seed=seed)
    front = receiver(samples, ratio, modulation="pam4")
    centres = received(front, samples)[::2]
    assert len(centres) - len(symbols) in (0, 1)
    assert front.front_end.clock_offset == pytest.approx(ppm + 200, abs=40)
    assert snr_db(centres[200:6000], symbols[200:] - symbols.mean()) > 19.5  # which looks like an offset


@over_seeds(4)
def test_each_burst_on_a_real_carrier_is_right_from_its_first_symbols(seed):
    bursts = [CONSTELLATIONS["bpsk"].points[random_labels(1500, seed=seed + k)] for k in range(3)]
    pieces = []
    for index, symbols in enumerate(bursts):  # each with its own clock phase, carrier and level
        burst = turned(waveform(symbols, 5, ppm=-3000, start=0.3 * index), 0.254 - index / 400, phase=index / 3)
        pieces += [np.zeros(5003), burst.real * (3 - index)]
    samples = with_noise(np.concatenate(pieces), 18, seed=seed) + 2048
    bits = received(receiver(samples, 5, carrier_frequency=1.25), samples)[::2].real > 0
    for symbols in bursts:
        wanted = symbols[8:-8] > 0
        assert wanted.tobytes() in bits.tobytes() or (~wanted).tobytes() in bits.tobytes()


def test_a_large_offset_costs_nothing():
    symbols = CONSTELLATIONS["bpsk"].points[random_labels(6000)]
    samples = waveform(symbols, 4.5, ppm=1000)
    plain, lifted = (received(receiver(samples, 4.5), samples + offset) for offset in (0, 1e8))
    assert np.allclose(lifted, plain, atol=1e-4)


def test_one_block_may_hold_any_length_with_its_reference_but_not_much_more_reference():
    labels = random_labels(300_000)
    samples, equalizer = np.repeat(2.0 * labels - 1, 2), Equalizer(sample_rate=2, symbol_rate=1)
    new = equalizer.to_bytes()
    with pytest.raises(UnsmearError, match="ahead of the samples"):
        equalizer.process(samples[:-50_000], labels)
    assert equalizer.to_bytes() == new
    equalizer.process(samples, labels)
    assert equalizer.metrics.bit_errors == 0 < 290_000 < equalizer.metrics.bits


@over_seeds(5)
def test_one_sample_a_symbol_passes_unfiltered_and_loses_only_its_carrier_offset(seed):
    symbols = CONSTELLATIONS["qpsk"].points[random_labels(4000, "qpsk", seed=seed)]
    samples = turned(symbols, 0.07, phase=draws(seed).random())
    front = receiver(samples, 1, modulation="qpsk")
    centres = received(front, samples)
    assert front.front_end.carrier_offset == pytest.approx(0.07, abs=2e-5)
    assert snr_db(centres, symbols) > 30


def test_retuning_holds_from_the_next_symbol_on_with_no_jump_in_phase():
    tone = np.exp(0.1j * np.arange(12_000))[:, None]
    front, outputs = FrontEnd(EqualizerSettings(sample_rate=3, symbol_rate=1), complex_samples=True), []
    front.stages.offset.taken[:] = 1e9
    for output, pauses in front.steps(tone):
        outputs.append(output[::2])
        if pauses and len(outputs) == 2:
            front.retune(0.01)
    steps = np.diff(np.unwrap(np.angle(np.concatenate(outputs))))
    change = sum(map(len, outputs[:2]))
    assert steps[20 : change - 1] == pytest.approx(0.3, abs=3e-3)
    assert steps[change:] == pytest.approx(0.3 - 0.02 * np.pi, abs=0.03)  # two symbols straddle the mixer's change
    assert steps[change:].mean() == pytest.approx(0.3 - 0.02 * np.pi, abs=1e-4)


def test_a_second_burst_follows_a_flush():
    symbols = CONSTELLATIONS["bpsk"].points[random_labels(3000)]
    samples = waveform(symbols, 4.5, ppm=1000)
    front = receiver(samples, 4.5)
    received(front, samples)
    assert snr_db(received(front, samples)[::2], symbols) > 25
    assert not len(front.flush())


@over_seeds(3)
def test_invalid_samples_and_spikes_pass_without_lasting_harm(seed):
    symbols = CONSTELLATIONS["bpsk"].points[random_labels(6000, seed=seed)]
    samples = turned(waveform(symbols, 4), 0.002)
    samples[4000:4004] = np.nan, np.inf, 1e30, 1e12
    front = receiver(samples, 4)
    centres = received(front, samples)[::2]
    assert np.isfinite(centres).all()
    assert front.front_end.stages.offset.invalid == 3
    assert snr_db(centres[-3000:], turned(symbols, 0.008 - front.front_end.carrier_offset)[-3000:]) > 25


@pytest.mark.parametrize("seed", range(30))
def test_hostile_state_stays_inside_its_memory(seed):
    rng = np.random.default_rng(seed)
    samples = turned(rng.standard_normal(6000), 0)
    front = FrontEnd(EqualizerSettings(sample_rate=2.5, symbol_rate=1, carrier_frequency=0.3), complex_samples=True)
    memory, tables = front.memory, front.stages.matched.pulses.tobytes()
    is_state = np.zeros(len(memory), bool)
    for path, (_, offset, _) in memory.layout.items():
        state = memory.pieces[path]
        largest = 2**62 if state.dtype.kind != "f" else np.finfo(state.dtype).max
        state[:] = rng.choice(np.array([-largest, -1, 0, 3, 12345, largest]).astype(state.dtype), len(state))
        is_state[offset : offset + state.nbytes] = True
    assert len(front.whole(samples)) < 3 * len(samples)
    assert tables in memory._block[~is_state].tobytes()
    assert all(np.isfinite(offset or 0) for offset in (front.clock_offset, front.carrier_offset))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"symbol_rate": 1}, "need sample_rate"),
        ({"symbol_rate": 2, "sample_rate": 1}, "1 to 1,000,000 times"),
        ({"symbol_rate": 1, "sample_rate": 4, "modulation": "qpsk"}, "complex samples"),
    ],
)
def test_impossible_settings_are_refused(settings, cause):
    with pytest.raises(UnsmearError, match=cause):
        FrontEnd(EqualizerSettings(**settings), complex_samples=False)
