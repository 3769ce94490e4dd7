"""Errors against theory and against simpler equalizers, on links of each kind."""

import numpy as np
import pytest
from scipy.special import erfc

from chance import draws, over_seeds
from radio import random_labels, waveform, with_noise
from streams import best_llrs, error_rate, smeared, whole
from unsmear import Equalizer
from unsmear.constellation import CONSTELLATIONS

DFE = {"structure": "linear"}


def bent(x):
    return x + 0.5 * np.cos(np.pi * x)


@over_seeds(3)
def test_reaches_theory_with_no_smearing(seed):
    samples, labels = smeared(200_000, 7, channel=(1,), seed=seed)
    equalizer = Equalizer()
    whole(equalizer, samples, labels)
    metrics, theory = equalizer.metrics, erfc(np.sqrt(10**0.7 / 2)) / 2
    assert 0.93 * theory < metrics.ber < 1.25 * theory  # a count of 2,500 errors has a deviation of 2%
    assert metrics.snr_db == pytest.approx(7, abs=0.5)
    assert metrics.evm == pytest.approx((1 + 10**0.7) ** -0.5, rel=0.1)
    assert 0.6 < metrics.estimated_ber / theory < 1.6
    assert 0.6 < metrics.recent_ber / theory < 1.6


@over_seeds(2)
def test_snr_is_not_flattered_by_long_learning(seed):
    samples, labels = smeared(1_000_000, 16, channel=(1,), seed=seed)
    equalizer = Equalizer()
    equalizer.process(samples, labels[:2000])
    assert equalizer.metrics.snr_db == pytest.approx(16, abs=0.5)


@over_seeds(2)
def test_network_is_level_with_a_dfe_on_a_linear_link_and_better_on_a_bent_one(seed):
    straight, crooked = smeared(200_000, 11, seed=seed), smeared(100_000, 17, bend=bent, seed=seed)
    assert error_rate(*straight) < 1.15 * error_rate(*straight, **DFE)
    trained = {"start": 10_000, "training_symbols": 10_000}
    assert error_rate(*crooked, **trained) < 0.7 * error_rate(*crooked, **trained, **DFE)


@over_seeds(3)
def test_volterra_undoes_a_square_law(seed):
    link = smeared(40_000, 26, "pam4", (0.2, 1, 0.3), bend=lambda x: x + 0.15 * x**2, seed=seed)
    assert error_rate(*link, modulation="pam4", structure="volterra") < 0.2 * error_rate(
        *link, modulation="pam4", **DFE
    )


@over_seeds(2)
def test_sequence_detector_shortens_a_long_channel(seed):
    link = smeared(150_000, 15, channel=(0.1, 0.25, 0.5, 0.65, 0.45, 0.2, -0.1, 0.1, -0.05), seed=seed)
    assert error_rate(*link, structure="sequence") < 0.3 * error_rate(*link, **DFE)


@over_seeds(3)
def test_the_trellis_widens_with_its_channel(seed):
    """Half of the long channel's energy lies in its fourth tap, which 16 states would not hold."""
    qpsk, short, long = CONSTELLATIONS["qpsk"], np.array([1.0, 0.5]), np.array([1.0, 0, 0, 0.95])
    labels = random_labels(90_000, "qpsk", seed)
    share = np.interp(np.arange(len(labels)), [20_000, 50_000], [0, 1])
    before, after = (np.convolve(qpsk.points[labels], h / np.linalg.norm(h))[: len(labels)] for h in (short, long))
    samples, equalizer = with_noise((1 - share) * before + share * after, 10, seed=seed), Equalizer(modulation="qpsk")
    for start, stop, channel in ((0, 20_000, short), (20_000, 90_000, long)):
        block = equalizer.process(samples[start:stop], labels[start:2000])
        assert equalizer._chain.core.engine.detector.soft.branches.is_narrow == (channel is short)
        end = block.start + len(block.decisions)
        bits, best = (
            qpsk.to_bits(labels[end - 17_000 : end]),
            best_llrs(samples[stop - 18_000 : stop], 10, qpsk, channel),
        )
        fewest = np.sum((best[: end - stop][-17_000:] < 0) != bits)
        assert np.sum(qpsk.to_bits(block.decisions[-17_000:]) != bits) < 1.5 * fewest + 10


@pytest.mark.parametrize("modulation", CONSTELLATIONS)
@over_seeds(2)
def test_each_constellation(modulation, seed):
    link, sizes = (
        smeared(8000, 40, modulation, seed=seed),
        {"modulation": modulation, "taps": 25},
    )  # which share their kernels
    assert error_rate(*link, **sizes, **DFE) == 0
    assert modulation == "256qam" or error_rate(*link, **sizes, detector="trellis", feedback_taps=8) == 0


@pytest.mark.parametrize("settings", [{"modulation": "qpsk"}, {"modulation": "16qam"}, {}], ids=str)
@pytest.mark.parametrize("offset", [-0.008, 0.0005, 0.004])
@over_seeds(3)
def test_carrier_offset_and_phase_noise(offset, settings, seed):
    samples, labels = smeared(30_000, 28, settings.get("modulation", "bpsk"), seed=seed)
    random = draws(seed)
    wander = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, 0.003, 30_000))
    equalizer = Equalizer(**settings)
    decisions = whole(
        equalizer, samples * np.exp(1j * (2 * np.pi * offset * np.arange(30_000) + wander)), labels[:2000]
    )[0]
    assert (decisions == labels)[2000:-40].all()
    assert equalizer.metrics.carrier_offset == pytest.approx(offset, abs=1e-4)


@pytest.mark.parametrize("modulation", ["16qam", "64qam"])  # with a trellis and with a slicer
@pytest.mark.parametrize("wander", [0, 0.003])
@over_seeds(2)
def test_skewed_rails_at_the_sender(modulation, wander, seed):
    samples, labels = smeared(100_000, 34, modulation, seed=seed)
    phases = np.cumsum(draws(seed).normal(wander / 3, wander, 100_000))
    skewed = (np.roll(samples.real, 1) + 0.8j * samples.imag) * np.exp(1j * phases)
    assert error_rate(skewed, labels, modulation=modulation) == 0


@over_seeds(3)
def test_half_symbol_spacing_takes_any_timing_and_any_split(seed):
    labels = smeared(8000, seed=seed)[1]
    samples = with_noise(waveform(2.0 * labels - 1, 2, start=draws(seed).random()), 18, seed=seed)
    decisions, soft = whole(Equalizer(samples_per_symbol=2), samples, labels[:2000])
    assert (decisions[2000:7950] == labels[2000:7950]).all()
    equalizer, pieces = Equalizer(samples_per_symbol=2), []
    for at in range(0, len(samples), 7):
        pieces.append(equalizer.process(samples[at : at + 7], labels[:2000][(at + 1) // 2 : (at + 8) // 2]).soft)
    np.testing.assert_array_equal(np.concatenate([*pieces, equalizer.flush().soft]), soft)


@pytest.mark.parametrize("structure", ["mlp", "sequence"])
@over_seeds(2)
def test_follows_a_drifting_channel(structure, seed):
    labels = smeared(80_000, seed=seed)[1]
    sent, drift = 2.0 * labels - 1, np.linspace(0.6, -0.6, 80_000)
    samples = with_noise(drift * sent + np.roll(sent, 1) - drift * np.roll(sent, 2), 18, seed=seed)
    assert error_rate(samples, labels, structure=structure) < 1e-4
    assert error_rate(samples, labels, structure=structure, after_training="frozen") > 0.01


@over_seeds(4)
def test_pilots_alone_train(seed):
    samples, labels = smeared(20_000, seed=seed)
    equalizer = Equalizer()
    equalizer.set_mode("training")
    decisions = whole(equalizer, samples, np.where(np.arange(20_000) % 100 < 10, labels, 255))[0]
    assert (decisions == labels)[10_000:-40].all()
    assert (equalizer.metrics.trained_symbols, equalizer.metrics.bits) == (2000, 0)


@pytest.mark.parametrize(
    "modulation",
    [
        "bpsk",
        "pam4",
        "qpsk",
        "16apsk",
        "16qam",
    ],
)
@over_seeds(6)
def test_blind_start_hands_over_and_owns_up_to_its_ambiguity(modulation, seed):
    samples, labels = smeared(30_000, 28, modulation, seed=seed)
    if np.iscomplexobj(samples):
        samples = samples * np.exp(2j * np.pi * draws(seed).random() + 0.0005j * np.arange(30_000))
    equalizer = Equalizer(modulation=modulation)
    block = equalizer.process(samples)
    assert [event.mode for event in block.events if event.kind == "mode"] == ["blind", "decision_directed"]
    assert equalizer.metrics.phase_ambiguous
    decided, sent = (
        CONSTELLATIONS[modulation].points[block.decisions[20_000:29_000]],
        CONSTELLATIONS[modulation].points[labels],
    )
    fits = [
        abs(np.vdot(sent[20_000 + shift :][:9000], decided)) / np.vdot(decided, decided).real for shift in range(-3, 4)
    ]
    assert max(fits) == pytest.approx(1, abs=1e-4)


def test_cma_scores_a_reference_and_never_trains_on_it():
    equalizer = Equalizer(structure="linear", rule="cma")
    whole(equalizer, *smeared(5000, channel=(1, 0.4)))
    metrics = equalizer.metrics
    assert (metrics.mode, metrics.trained_symbols, metrics.bits) == ("decision_directed", 0, 5000)


@over_seeds(4)
def test_taps_can_be_read_and_started_from(seed):
    samples, labels = smeared(8000, 28, "qpsk", seed=seed)
    trained = Equalizer(modulation="qpsk")
    trained.process(samples * 300, labels[:2000])
    taps = {"initial_taps": trained.taps, "initial_feedback_taps": trained.feedback_taps}
    assert error_rate(samples * 300, labels, 0, modulation="qpsk", training_symbols=0, **taps) == 0


@over_seeds(3)
def test_llrs_are_calibrated(seed):
    samples, labels = smeared(100_000, 13, "pam4", channel=(1,), seed=seed)
    block = Equalizer(modulation="pam4", llrs=True, structure="linear", rule="rls").process(samples, labels[:2000])
    llrs, bits = block.llrs[5000:], CONSTELLATIONS["pam4"].to_bits(labels[5000 : len(block.llrs)])
    clear = abs(llrs) > 0.3  # the slicer and the posteriors each place a threshold by their own measurements
    np.testing.assert_array_equal((llrs < 0)[clear], CONSTELLATIONS["pam4"].to_bits(block.decisions[5000:])[clear])
    assert np.mean(1 / (1 + np.exp(abs(llrs.astype(float))))) == pytest.approx(np.mean((llrs < 0) != bits), rel=0.25)


def test_raw_samples_stream_through_the_front_end_and_survive_saving():
    labels = smeared(12_000)[1]
    samples = with_noise(waveform(2.0 * labels - 1, 3.7, ppm=2000), 15)
    equalizer, pieces = Equalizer(sample_rate=37e3, symbol_rate=1e4), []
    for part, known in zip(np.array_split(samples, 12), np.split(labels, 12), strict=True):
        pieces.append(equalizer.process(part, known).soft)
        equalizer = Equalizer.from_bytes(equalizer.to_bytes())
    unbroken = whole(Equalizer(sample_rate=37e3, symbol_rate=1e4), samples, labels)[1]
    np.testing.assert_array_equal(np.concatenate([*pieces, equalizer.flush().soft]), unbroken)
    assert equalizer.metrics.bits > 9900
    assert equalizer.metrics.bit_errors == 0
