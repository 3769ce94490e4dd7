"""What every structure and every rule must do. A new one joins by being listed in `STRUCTURES`."""

import copy
from dataclasses import asdict

import numpy as np
import pytest

from streams import MILD, mixed, smeared, whole
from unsmear import Equalizer
from unsmear.kinds import STRUCTURES
from unsmear.state import saving

# Every rule once, and every structure with its default: the other pairs share their code.
EQUALIZERS = [
    *({"rule": rule} | ({"noise_variance": 0.01} if rule == "ncbp" else {}) for rule in STRUCTURES["mlp"].rules),
    *({"structure": "linear", "rule": rule, "training_symbols": 2000} for rule in STRUCTURES["linear"].rules[1:]),
    {"structure": "linear", "rule": "nlms", "feedback_taps": 5},  # trained by the gradient, on the default's kernel
    *({"structure": structure} for structure in STRUCTURES if structure != "mlp"),
    {"preset": "paper"},
    {"modulation": "qpsk"},
    {"modulation": "qpsk", "inputs": 2},
    {"modulation": "qpsk", "inputs": 2, "outputs": 2, "llrs": True},
]
pytestmark = pytest.mark.parametrize("settings", EQUALIZERS, ids=lambda settings: "-".join(map(str, settings.values())))


def signal(settings, count=6000, snr_db=22):
    modulation = settings.get("modulation", "bpsk")
    if "inputs" in settings:
        return mixed(count, snr_db, modulation, settings.get("outputs", 1))
    return smeared(count, snr_db, modulation, MILD if modulation == "bpsk" else None)


def test_learns_and_gives_one_decision_for_each_symbol(settings):
    samples, labels = signal(settings)
    equalizer = Equalizer(**settings)
    decisions, soft = whole(equalizer, samples, labels[:2000])
    assert decisions.dtype == np.uint8
    assert len(decisions) == len(soft) == equalizer.metrics.symbols == 6000
    np.testing.assert_array_equal(decisions[2000:-40], labels[2000:-40])
    assert (equalizer.metrics.mode, equalizer.metrics.locked) == ("decision_directed", True)


def test_splitting_and_saving_change_no_bit(settings):
    samples, labels = signal(settings, 9000, 12)
    samples[[7, 2500]], samples[4000:5500], samples[7000:] = np.nan, 0, samples[7000:] * 3
    reference, random = Equalizer(**settings), np.random.default_rng(0)
    expected = [reference.process(samples, labels), reference.flush()]
    edges = np.sort(np.concatenate([np.arange(80), np.arange(1990, 2060), random.integers(9000, size=150)]))
    equalizer, blocks = Equalizer(**settings), []
    for index, chunk in enumerate(zip(np.split(samples, edges), np.split(labels, edges), strict=True)):
        blocks.append(equalizer.process(*chunk))
        if index % 23 == 5:
            equalizer = Equalizer.from_bytes(equalizer.to_bytes())
    blocks.append(equalizer.flush())
    for field in ("decisions", "soft"):
        np.testing.assert_array_equal(*(np.concatenate([getattr(b, field) for b in run]) for run in (blocks, expected)))
    assert [event for block in blocks for event in block.events] == [*expected[0].events, *expected[1].events]
    assert [block.start for block in blocks[1:]] == np.cumsum([len(block.soft) for block in blocks[:-1]]).tolist()
    assert equalizer.metrics == reference.metrics


def test_latency_is_fixed(settings):
    samples, labels = signal(settings)
    equalizer = Equalizer(**settings)
    equalizer.process(samples[:1950], labels[:1950])
    assert {len(equalizer.process(samples[k : k + 1], labels[k : k + 1]).decisions) for k in range(1950, 2100)} == {1}


def test_scored_symbols_reach_the_metrics_alone(settings):
    samples, labels = signal(settings, snr_db=6)
    misled, unscored = Equalizer(**settings), Equalizer(**settings)
    lies = np.concatenate([labels[:2000], labels[2000:] ^ 1])
    decisions, soft = whole(misled, samples, lies)
    np.testing.assert_array_equal(soft, whole(unscored, samples, labels[:2000])[1])
    assert misled.metrics.bit_errors == np.unpackbits((decisions ^ lies)[2000:]).sum()
    assert misled.metrics.symbol_errors == (decisions != lies)[2000:].sum()
    assert (unscored.metrics.bits, unscored.metrics.ber) == (0, None)


def test_frozen_weights_stay(settings):
    samples, labels = signal(settings, snr_db=15)  # with less noise, no error is large enough for coil to learn from
    equalizer = Equalizer(**settings)
    if equalizer.settings.hidden:  # on a linear link, the layer would rest
        samples = samples + 0.2 * samples**2
    equalizer.process(samples[:3001], labels[:2000])
    equalizer.set_mode("frozen")
    twin = copy.deepcopy(equalizer)

    def weights(of):
        learnt = saving.unpack(of.to_bytes()).model.weights
        if settings.get("preset"):
            learnt.hidden.gain = None  # it calibrates the metrics alone
        return learnt

    before = weights(equalizer)
    equalizer.process(samples[3001:])
    assert equalizer.metrics.mode == "frozen"
    np.testing.assert_equal(asdict(weights(equalizer)), asdict(before))
    twin.set_mode("decision_directed")
    twin.process(samples[3001:])
    after = weights(twin)
    if before.hidden:  # it is what a network's rule governs
        assert (after.hidden.output_weights != before.hidden.output_weights).any()
    elif equalizer.settings.hidden:
        assert (after.trellis.network.outer != before.trellis.network.outer).any()
    else:
        assert (after.biases != before.biases).all()


def test_a_new_burst_keeps_the_weights_and_goes_on_counting(settings):
    samples, labels = signal(settings)
    equalizer = Equalizer(**settings)
    whole(equalizer, samples[:3333], labels[:2000])
    assert len(equalizer.flush().decisions) == 0
    assert equalizer.process(samples[:0]).start == 3333
    np.testing.assert_array_equal(whole(equalizer, samples[:500])[0][:-5], labels[:495])


def test_a_step_far_too_large_gives_finite_figures(settings):
    samples, labels = signal(settings)
    equalizer = Equalizer(**settings, step=10, tracking_step=10)
    assert np.isfinite(whole(equalizer, samples, labels)[1]).all()
    metrics = Equalizer.from_bytes(equalizer.to_bytes()).metrics
    assert np.isfinite([metrics.mse, metrics.step_size, metrics.evm, metrics.snr_db, metrics.estimated_ber]).all()
