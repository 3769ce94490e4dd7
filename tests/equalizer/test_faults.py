"""Whatever came before, outputs stay finite, the lock is told truly, and the errors go back to what they were."""

import numpy as np
import pytest

from chance import draws, over_seeds
from radio import with_noise
from streams import error_rate, smeared, whole
from unsmear import Equalizer, equalize

LENGTH, HEALING, COUNT = 10_000, 12_000, 34_000
FOUR_A_SYMBOL = {"sample_rate": 4, "symbol_rate": 1}
TIME = np.arange(LENGTH)
STRUCTURES = [
    {},
    {"structure": "linear", "rule": "nlms"},
    {"structure": "linear", "rule": "rls"},
]
LINKS = [
    *({"modulation": "pam4"} | each for each in STRUCTURES),
    {},
    {"structure": "sequence"},
    {"modulation": "16qam"},
]

OUTAGES = {
    "silence": lambda x, seed: 0 * x,
    "noise": lambda x, seed: with_noise(0 * x, 0, seed=seed + 1),
    "loud noise": lambda x, seed: with_noise(0 * x, -40, seed=seed + 1),
    "stuck converter": lambda x, seed: 0 * x + 3,
    "not a number": lambda x, seed: x * np.nan,
    "infinite": lambda x, seed: 0 * x + np.inf,
    "tone": lambda x, seed: 0 * x + 1.4 * np.cos(0.7 * TIME),
    # At the signal's own level it would be an idle pattern.
    "alternating": lambda x, seed: 0 * x + 3 * np.cos(np.pi * TIME),
}
DISTURBANCES = {
    "interference": lambda x, seed: x + 0.7 * np.cos(0.3 * TIME),
    "clipping": lambda x, seed: x / np.maximum(abs(x) / 0.5, 1),
    "spikes": lambda x, seed: np.where(TIME % 1000 == 0, 1e30, x),
}
STEPS = {f"gain {gain}": (gain, 0) for gain in (1e-6, 0.5, 0.8, 1.3, 1e6)} | {
    f"offset {at}": (1, at) for at in (0.4, 50)
}


def name(settings):
    return "-".join(settings.values()) or "default"


def signal(settings, seed):
    return smeared(COUNT, 28, settings.get("modulation", "bpsk"), seed=seed)


def spell(seed):
    """Where a fault starts and stops."""
    start = draws(seed).integers(5000, 7000)
    return start, start + LENGTH


@pytest.mark.parametrize("settings", LINKS, ids=name)
@pytest.mark.parametrize("fault", OUTAGES | DISTURBANCES)
@over_seeds(3)
def test_heals_without_new_training(fault, settings, seed):
    samples, labels = signal(settings, seed)
    start, stop = spell(seed)
    samples[start:stop] = (OUTAGES | DISTURBANCES)[fault](samples[start:stop], seed)
    assert error_rate(samples, labels, stop + HEALING, **settings) == 0


@pytest.mark.parametrize("settings", LINKS, ids=name)
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("between", [(600, 1200), (5000, 7000)], ids=["in training", "later"])
@over_seeds(2)
def test_follows_a_step_in_level(between, step, settings, seed):
    samples, labels = signal(settings, seed)
    start = draws(seed).integers(*between)
    samples[start:] = samples[start:] * STEPS[step][0] + STEPS[step][1]
    assert error_rate(samples, labels, 28_000, **settings) == 0


@pytest.mark.parametrize("settings", LINKS, ids=name)
@pytest.mark.parametrize("fault", OUTAGES)
@over_seeds(2)
def test_says_when_the_signal_is_gone_and_when_it_is_back(fault, settings, seed):
    samples, labels = signal(settings, seed)
    start, stop = spell(seed)
    samples[start:stop] = OUTAGES[fault](samples[start:stop], seed)
    equalizer = Equalizer(**settings)
    events = [event for event in equalizer.process(samples, labels[:2000]).events if event.kind == "lock"]
    assert [event.locked for event in events] == [True, False, True]
    assert start < events[1].symbol < start + 800
    assert stop < events[2].symbol < stop + 5000


@pytest.mark.parametrize("level", [1e-3, 1, 1e3])
@pytest.mark.parametrize("noise", [0, 0.1])
@over_seeds(2)
def test_a_signal_is_taken_up_at_once_after_a_long_pause(noise, level, seed):
    samples, labels = smeared(410_000, seed=seed)
    samples[5000:400_000] = noise * with_noise(np.zeros(395_000), 0, seed=seed + 1)
    samples[400_000:] *= level
    np.testing.assert_array_equal(whole(Equalizer(), samples, labels[:2000])[0][401_500:-40], labels[401_500:-40])


@over_seeds(4)
def test_learns_nothing_from_noise(seed):
    samples, labels = smeared(5000, seed=seed)
    equalizer = Equalizer()
    equalizer.process(np.append(samples, with_noise(np.zeros(1000), 0, seed=seed)), labels[:2000])
    before = equalizer.feedback_taps
    equalizer.process(with_noise(np.zeros(30_000), 0, seed=seed + 1))
    np.testing.assert_array_equal(equalizer.feedback_taps, before)
    assert equalizer.metrics.step_size == 0


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: (x * 30 + 128).round().astype(np.uint8),
        lambda x: (x * 50 + 2**30).round().astype(np.int32),
        lambda x: x.astype(np.float16),
        lambda x: x * 1e-45,
        lambda x: x * -1e45 + 1e50,
        lambda x: x.tolist(),
        lambda x: np.repeat(x, 2).astype(">f4")[::2],
    ],
)
def test_any_level_and_number_type(convert):
    samples, labels = smeared(10_000, 28, "pam4")
    assert error_rate(convert(samples), labels, modulation="pam4") == 0


@pytest.mark.parametrize("size", [1, 50, 1000])
@pytest.mark.parametrize(
    ("scale", "rates"), [(1e61, {}), (1e-100, {}), (1e19, FOUR_A_SYMBOL), (1e-45, FOUR_A_SYMBOL)], ids=str
)
def test_a_scale_beyond_the_limits_is_refused_in_blocks_of_any_size(scale, rates, size):
    equalizer, samples = Equalizer(**rates), np.append(np.zeros(500), smeared(500, 20)[0] * scale)
    with pytest.raises(ValueError, match="samples are of a scale near"):
        [equalizer.process(samples[at : at + size]) for at in range(0, 1000, size)]
    with pytest.raises(ValueError, match="samples are of a scale near"):
        equalize(samples, "prbs7", **rates)


@over_seeds(4)
def test_a_glitch_or_a_dying_tail_is_no_such_scale(seed):
    samples, labels = smeared(6000, 20, seed=seed)
    samples = np.concatenate([[1e300] * 10, samples[10:], 0.5 ** np.arange(1000)])
    equalizer = Equalizer()
    blocks = [equalizer.process(samples[at : at + 5], labels[at : at + 5]) for at in range(0, 7000, 5)]
    assert np.array_equal(np.concatenate([block.decisions for block in blocks])[2000:5900], labels[2000:5900])


@pytest.mark.parametrize("scale", [1e-60, 1e55])
def test_the_taps_hold_at_any_scale(scale):
    samples, labels = smeared(3000, 20)
    usual, scaled = Equalizer(), Equalizer()
    usual.process(samples, labels)
    scaled.process(samples.astype(float) * scale, labels)
    np.testing.assert_allclose(scaled.taps * scale, usual.taps, atol=1e-3)


@over_seeds(4)
def test_a_deep_slow_fade_costs_no_errors(seed):
    samples, labels = smeared(60_000, 28, "16qam", seed=seed)
    assert error_rate(samples * np.geomspace(1, 0.05, 60_000), labels, modulation="16qam") == 0


@pytest.mark.parametrize("noise", [0, 1e-3, 1])
@over_seeds(5)
def test_a_preamble_after_silence_or_noise_trains(noise, seed):
    before = noise * with_noise(np.zeros(5000), 0, seed=seed + 1)
    samples, labels = smeared(6000, 28, "pam4", seed=seed)
    reference = np.concatenate([np.full(5000, 255), labels[:400]])
    decisions = whole(Equalizer(modulation="pam4", training_symbols=400), np.append(before, samples), reference)[0]
    np.testing.assert_array_equal(decisions[5400:-40], labels[400:-40])


@over_seeds(4)
def test_invalid_samples_are_counted_and_spoil_only_their_neighbours(seed):
    samples, labels = smeared(8000, 28, "qpsk", seed=seed)
    samples[[3, 1000, 5000]] = np.nan, complex(np.inf, np.nan), complex(0, -np.inf)
    equalizer = Equalizer(modulation="qpsk")
    wrong = np.flatnonzero(whole(equalizer, samples, labels)[0] != labels)
    assert equalizer.metrics.invalid_samples == 3
    assert (abs(wrong[(wrong > 2000) & (wrong < 7990)] - 5000) < 10).all()


@pytest.mark.parametrize("structure", ["mlp", "sequence"])
@pytest.mark.parametrize("retrain", [False, True])
@over_seeds(4)
def test_retrains_on_a_new_channel_only_if_asked(retrain, structure, seed):
    first, second = smeared(6000, seed=seed), smeared(9000, channel=(-0.3, 0.2, 0, -1, 0.5), seed=seed + 1)
    samples, labels = (np.concatenate(pair) for pair in zip(first, second, strict=True))
    equalizer = Equalizer(structure=structure, retrain=retrain)
    decisions = whole(equalizer, samples, labels)[0]
    assert equalizer.metrics.trained_symbols == (4000 if retrain else 2000)
    assert (decisions == labels)[9000:-40].all() == retrain
