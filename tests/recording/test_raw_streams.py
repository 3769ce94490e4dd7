"""Raw samples as a stream: the head is acquired, and the equalizer then steers mixer and clock."""

import numpy as np
import pytest
from scipy.stats import norm

from chance import draws, over_seeds
from forking import Server
from radio import random_labels, turned, waveform, with_noise
from unsmear import CONSTELLATIONS, Block, Equalizer, EqualizerSettings, Link, equalize
from unsmear.recording.streaming import equalize_stream
from unsmear.training.search import checked_reference
from unsmear_client import Client


def whole(equalizer, samples, labels=None):
    return Block.join([equalizer.process(samples, labels), equalizer.flush()])


def any_signal(seed, count=12_000):
    """Any pulse, a carrier up to a tenth of the symbol rate off, and a crystal's clock."""
    random = draws(seed)
    modulation, rolloff = random.choice(["qpsk", "16qam"]), random.choice([0.02, 0.1, 0.35])
    labels, ratio = random_labels(count, modulation, seed), random.uniform(2, 4)
    symbols = np.convolve(CONSTELLATIONS[modulation].points[labels], [1, 0.3j])[:count]
    clean = waveform(symbols, ratio, rolloff=rolloff, ppm=random.uniform(-250, 250), start=0.1)
    samples = with_noise(turned(clean, random.uniform(-0.1, 0.1) / ratio), 25, ratio, seed).astype(np.complex64)
    return samples, labels, {"modulation": modulation, "sample_rate": ratio, "symbol_rate": 1, "rolloff": rolloff}


@over_seeds(8)
def test_a_stream_is_right_from_the_end_of_its_training(seed):
    samples, labels, settings = any_signal(seed)
    equalizer = Equalizer(**settings)
    assert np.array_equal(whole(equalizer, samples, labels[:2000]).decisions[2000:11_990], labels[2000:11_990])
    assert equalizer.metrics.snr_db > 23.5


@over_seeds(1)
def test_a_file_a_pipe_an_equalizer_and_a_session_agree(tmp_path, seed):
    samples, labels, settings = any_signal(seed, 40_000)
    given, piped, chunks = EqualizerSettings(**settings), [], np.array_split(samples, 17)
    sought = checked_reference(labels[:6000], given, None, False)
    equalize_stream(iter(chunks), sought, given, piped.append, lambda *_: None)
    with Server(tmp_path) as server, Client(server.url) as client:
        served = list(client.create(equalizer=settings).stream([(chunks[0], labels[:2000]), *chunks[1:]]))
    stream = whole(Equalizer(**settings), samples, labels[:2000])
    assert np.array_equal(np.concatenate([block.soft for block in served]), stream.soft)
    for each in (equalize(samples, labels[:6000], **settings), Block.join(piped), stream):
        assert np.array_equal(each.decisions[2000:39_990], labels[2000:39_990])
        assert np.std(each.soft[2000:39_990] - stream.soft[2000:39_990]) < 0.04  # the noise is 0.056


@pytest.mark.parametrize("known", [2000, 0])
@over_seeds(2)
def test_splitting_and_saving_change_no_bit(known, seed):
    samples, labels, settings = any_signal(seed)
    samples = turned(samples, 0, sweep=0.004)
    samples[15_000:19_000] = 0
    equalizer, expected = Equalizer(**settings), whole(Equalizer(**settings), samples, labels[:known])
    blocks = [equalizer.process(samples[:0], labels[:known])]
    for piece in np.split(samples, np.sort([1, 2, *draws(seed).integers(len(samples), size=10)])):
        blocks.append(equalizer.process(piece))
        equalizer = Equalizer.from_bytes(equalizer.to_bytes())
    assert np.array_equal(Block.join([*blocks, equalizer.flush()]).soft, expected.soft)


@over_seeds(2)
def test_scored_symbols_steer_neither_mixer_nor_clock(seed):
    samples, labels, settings = any_signal(seed)
    other = np.append(labels[:500], labels[:499:-1])
    first, second = (whole(Equalizer(training_symbols=500, **settings), samples, it) for it in (labels, other))
    assert np.array_equal(first.soft, second.soft)


@pytest.mark.parametrize("known", [2000, 0])
@pytest.mark.parametrize(
    ("modulation", "snr_db", "offset", "sweep"),
    [("bpsk", 15, -0.1, 0.3), ("qpsk", 16, 0.05, -0.15), ("16qam", 22, -0.03, 0.005)],
)
@over_seeds(2)
def test_doppler_is_followed_beyond_the_filters_band(modulation, snr_db, offset, sweep, known, seed):
    labels, points = random_labels(20_000, modulation, seed), CONSTELLATIONS[modulation].points
    clean = turned(waveform(points[labels], 4.3, ppm=2000), offset / 4.3, sweep / 4.3, draws(seed).random())
    equalizer = Equalizer(modulation=modulation, sample_rate=4.3, symbol_rate=1, rolloff=0.35)
    decisions = whole(equalizer, with_noise(clean, snr_db, 4.3, seed), labels[:known]).decisions
    assert abs(np.mean(points[decisions[8000:19_900]] / points[labels[8000:19_900]])) > 0.998  # no slip
    assert equalizer.metrics.carrier_offset == pytest.approx(offset + sweep, abs=0.01)


@over_seeds(3)
def test_a_signal_that_comes_back_on_another_carrier_is_found_again(seed):
    labels, points = random_labels(24_000, "qpsk", seed), CONSTELLATIONS["qpsk"].points
    clean = waveform(points[labels], 3, start=0)[:72_000]
    parts = [turned(clean[:24_000], -0.04 / 3), np.zeros(12_000), turned(clean[36_000:], 0.05 / 3)]
    equalizer = Equalizer(modulation="qpsk", sample_rate=3, symbol_rate=1, rolloff=0.35)
    decisions = whole(equalizer, with_noise(np.concatenate(parts), 18, 3, seed), labels[:2000]).decisions
    # Counted from the end, since nothing tells how many symbols the gap held.
    assert abs(np.mean(points[decisions[-10_000:-100]] / points[labels[-10_000:-100]])) > 0.998
    assert equalizer.metrics.carrier_offset == pytest.approx(0.05, abs=1e-3)


@over_seeds(2)
def test_a_clock_with_no_line_costs_next_to_nothing_in_much_noise(seed):
    labels = random_labels(20_000, "qpsk", seed)
    clean = waveform(CONSTELLATIONS["qpsk"].points[labels], 2.5, rolloff=0.01, ppm=100, start=0)
    samples, settings = with_noise(clean, 7, 2.5, seed), {"sample_rate": 2.5, "symbol_rate": 1, "rolloff": 0.01}
    equalizer = Equalizer(modulation="qpsk", **settings)
    equalizer.process(samples[:25_000], labels[:12_000])
    equalizer.process(samples[25_000:], labels[12_000:])
    for metrics in (equalizer.metrics, equalize(samples, labels, modulation="qpsk", **settings).metrics):
        assert metrics.ber < norm.sf(10 ** (6.4 / 20))


@over_seeds(2)
def test_the_front_end_does_no_harm_in_fading(seed):
    faded, labels = Link(modulation="qpsk", channel=[1, 0, 0, 1], fading=4e-4, snr_db=60, seed=seed).generate(20_000)
    is_known = (np.arange(20_000) < 400) | (np.arange(20_000) % 48 < 16)
    pilots = np.where(is_known, labels.astype(int), -1)
    raw, errors = with_noise(turned(waveform(faded, 3, start=0), 0.02 / 3), 15, 3, seed), []
    rates = {"sample_rate": 3, "symbol_rate": 1, "rolloff": 0.35}
    for samples, settings in ((with_noise(faded, 15, seed=seed), {}), (raw, rates)):
        equalizer = Equalizer(modulation="qpsk", **settings)
        equalizer.set_mode("training")
        errors.append(
            np.sum((whole(equalizer, samples, pilots).decisions[:19_900] != labels[:19_900])[~is_known[:19_900]])
        )
    result = equalize(raw, pilots, pilots=True, modulation="qpsk", **rates)
    errors.append(np.sum((np.roll(result.decisions, -result.offset)[:19_900] != labels[:19_900])[~is_known[:19_900]]))
    assert max(errors[1:]) < 1.5 * errors[0] + 40
