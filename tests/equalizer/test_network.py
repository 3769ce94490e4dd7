"""The network on the symbols' side of the trellis."""

import numpy as np
import pytest

from chance import draws, over_seeds
from radio import with_noise
from streams import error_rate, smeared, whole
from unsmear import Equalizer
from unsmear.detectors.network import Network
from unsmear.structures.geometry import Geometry
from unsmear.supervision.rehearsal import Rehearsal


def amplifier(x):
    power = abs(x) ** 2 / 2
    return x / (1 + power**2) ** 0.25 * np.exp(0.4j * power / (1 + power))


def each_rail(x):
    return np.tanh(0.8 * x.real) + 1j * np.tanh(0.8 * x.imag)


LINKS = {"pam4": ("pam4", np.tanh, 25), "amplifier": ("16qam", amplifier, 22), "modulator": ("16qam", each_rail, 22)}


def filtered_twice(count, modulation, bend, snr_db, seed):
    """With more memory on each side of the bend than any table of the trellis's branches has."""
    before = (draws(seed).uniform(0, 0.2), 1, draws(seed + 1).uniform(0.3, 0.45))
    bent, labels = smeared(count, 80, modulation, before, bend, seed=seed)
    clean = np.convolve(bent, 0.6 ** np.arange(8))[:count]
    return with_noise(clean / clean.std(), snr_db, seed=seed), labels


def mse(samples, labels, **settings):
    equalizer = Equalizer(**settings)
    decisions, soft = whole(equalizer, samples, labels[: equalizer.settings.training_symbols])
    points = equalizer.settings.constellation.points
    return np.mean(abs(soft - points[decisions])[-10_000:-40] ** 2), equalizer.metrics


@pytest.mark.parametrize("link", LINKS)
@over_seeds(3)
def test_it_leaves_less_than_a_table_alone(link, seed):
    modulation, bend, snr_db = LINKS[link]
    signal = filtered_twice(40_000, modulation, bend, snr_db, seed)
    ours, table = (mse(*signal, modulation=modulation, structure=each)[0] for each in ("mlp", "sequence"))
    assert ours < 0.95 * table


@over_seeds(4)
def test_the_error_stays_where_the_fit_left_it(seed):
    """The first symbols are louder than the rest, so the gain that they set is too low."""
    samples, labels = smeared(100_000, 13, bend=lambda x: x + 0.2 * x**2, seed=seed)
    samples[:32] *= 1.3
    equalizer = Equalizer()
    decisions, soft = whole(equalizer, samples, labels[:2000])
    errors = ((soft - (2.0 * decisions - 1))[4000:] ** 2).reshape(-1, 8000).mean(axis=1)
    assert equalizer.metrics.network_gain_db > 0
    assert errors.max() < 1.15 * errors.min()


@over_seeds(3)
def test_it_wakes_with_no_training_and_rests_again(seed):
    straight, labels = filtered_twice(90_000, "pam4", lambda x: 0.65 * x, 27, seed)
    bent = filtered_twice(90_000, "pam4", np.tanh, 27, seed)[0]
    samples, equalizer, gains = (
        np.r_[straight[:20_000], bent[20_000:60_000], straight[60_000:]],
        Equalizer(modulation="pam4"),
        [],
    )
    for start, stop in ((0, 20_000), (20_000, 60_000), (60_000, 90_000)):
        block = equalizer.process(samples[start:stop], None if start else labels[:2000])
        gains.append(equalizer.metrics.network_gain_db)
        assert np.mean((block.decisions != labels[block.start :][: len(block.decisions)])[8000:]) < 3e-3
    assert gains[0] == gains[2] == 0
    assert gains[1] > 3


@over_seeds(3)
def test_its_gain_is_that_over_a_linear_dfe(seed):
    samples, labels = filtered_twice(20_000, "pam4", np.tanh, 25, seed)
    ours, metrics = mse(samples, labels, modulation="pam4")
    points = Equalizer(modulation="pam4").settings.constellation.points[labels]
    inputs = [np.roll(samples, late) for late in range(-16, 8)] + [np.roll(points, late) for late in range(1, 6)]
    linear = np.linalg.lstsq(np.column_stack(inputs), points)[1][0] / len(points)
    assert metrics.network_gain_db == pytest.approx(10 * np.log10(linear / ours), abs=1)


@pytest.mark.parametrize("settings", [{"structure": "sequence"}, {"detector": "slicer"}], ids=str)
def test_others_report_no_gain(settings):
    assert Equalizer(**settings).metrics.network_gain_db is None


@over_seeds(2)
def test_soft_values_behind_it_know_the_ber(seed):
    samples, labels = filtered_twice(60_000, "16qam", amplifier, 20, seed)
    equalizer = Equalizer(modulation="16qam", llrs=True)
    llrs = equalizer.process(samples, labels).llrs
    bits = equalizer.settings.constellation.to_bits(labels[: len(llrs)]).reshape(llrs.shape)
    assert np.mean(((llrs < 0) != bits)[2000:]) < 1.2 * equalizer.metrics.ber
    assert 0.5 < equalizer.metrics.estimated_ber / equalizer.metrics.ber < 2


@over_seeds(2)
def test_it_follows_a_carrier_and_a_clock_between_samples(seed):
    symbols, labels = smeared(60_000, 80, "16qam", (1,), seed=seed)
    pulses = np.convolve(np.kron(symbols, [1, 0]), [0.1, 0.6, 1, 0.6, 0.1])[2:-2]
    time = np.arange(len(pulses))
    clean = np.convolve(amplifier(pulses / pulses.std() * 1.2), [1, 0.5, 0.2])[:-2]
    samples = with_noise(np.interp(time * (1 + 4e-6), time, clean) * np.exp(0.002j * time), 20, seed=seed)
    settings = {"modulation": "16qam", "samples_per_symbol": 2}
    assert error_rate(samples, labels, **settings) < 0.3 * error_rate(samples, labels, structure="linear", **settings)


@pytest.mark.parametrize("modulation", ["pam4", "16qam"])
def test_a_stride_moves_the_weights_down_the_gradient(modulation):
    shape, random = Geometry(Equalizer(modulation=modulation).settings), np.random.default_rng(0)
    rails, windows = shape.rails, random.integers(2**24, size=32)
    rehearsal = Rehearsal(shape, Network.of(shape), windows, 1)
    network, misses = rehearsal.network, random.normal(0, 0.1, (32, rails))
    network.outer[:], network.tail[rails**2 :] = random.normal(0, 0.05, network.outer.shape), 0.3
    points = shape.points[windows[:, None] >> shape.bits * np.arange(network.span) & len(shape.points) - 1]
    inputs = np.column_stack([np.ones(32), points.view(np.float32)])

    def loss(inner, outer):
        sums = np.einsum("ti,riu->tru", inputs, inner.reshape(rails, -1, 16))
        units = sums * ((1 + (sums**2).sum(axis=1, keepdims=True)) ** -0.5 - 0.7)
        outputs = np.pad(np.einsum("tru,oru->to", units, outer.reshape(rails, rails, 16)), ((3, 0), (0, 0)))
        echoes = (
            outputs[3 - lag :][:32] @ matrix.T for lag, matrix in enumerate(network.tail.reshape(4, rails, rails))
        )
        return np.sum((misses - sum(echoes)) ** 2)

    before = [network.inner.astype(float), network.outer.astype(float)]
    rehearsal.go_through(misses, step=1e-3, passes=1)
    for layer, after in enumerate((network.inner, network.outer)):
        nudged = ([*before[:layer], before[layer] + nudge, *before[layer + 1 :]] for nudge in 1e-6 * np.eye(len(after)))
        gradient = np.array([loss(*weights) for weights in nudged]) - loss(*before)
        assert np.corrcoef(after - before[layer], -gradient)[0, 1] > 0.999
