"""References in other conventions, against senders written from each convention's definition."""

import numpy as np
import pytest

from chance import over_seeds, seeds
from radio import random_labels, shift_register, with_noise
from unsmear import EqualizerSettings, UnsmearError, equalize
from unsmear.constellation import CONSTELLATIONS
from unsmear.files.samples import cyclic
from unsmear.references.conventions import conventions
from unsmear.references.patterns import Pattern
from unsmear.training.search import HEAD, Sought

GRAY, RISING = np.array([0, 1, 3, 2]), np.array([-3, -1, 1, 3])
PAM4 = CONSTELLATIONS["pam4"]


def smeared(points, snr_db=26, seed=0):
    clean = np.convolve(points, [0.2, 1, 0.4])[1 : len(points) + 1]
    return with_noise(clean / clean.std(), snr_db, seed=seed)


def precoded(levels, state):
    """IEEE 802.3's 1/(1+D) mod 4."""
    sent = []
    for level in levels:
        sent.append(state := (level - state) % 4)
    return np.array(sent)


def find(samples, reference, modulation):
    settings = EqualizerSettings(modulation=modulation)
    return Sought(reference, settings, None, False).find(samples, settings, lambda _: None, HEAD)


SENDERS = [
    ("bpsk", "1 is a change", lambda n: 1 - 2.0 * (np.cumsum(n) % 2)),
    ("bpsk", "NRZI", lambda n: 1 - 2.0 * (np.cumsum(1 - n) % 2)),
    ("pam4", "natural binary", lambda n: RISING[n]),
    ("pam4", "least significant bit first", lambda n: RISING[GRAY[n % 2 * 2 + n // 2]]),
    ("pam4", "precoding", lambda n: RISING[precoded(GRAY[n], 3)]),
    ("pam8", "natural binary", lambda n: 2 * n - 7),
    ("qpsk", "natural binary, counted round", lambda n: 1j**n),
    ("qpsk", "differential coding, counted round", lambda n: 1j ** (np.cumsum(n) % 4)),
    ("qpsk", "differential Gray", lambda n: 1j ** (np.cumsum(GRAY[n]) % 4)),
    ("8psk", "natural binary", lambda n: np.exp(-0.25j * np.pi * n)),
    ("8psk", "GNU Radio", lambda n: np.exp(0.125j * np.pi * np.array([1, 7, 15, 9, 3, 5, 13, 11])[n])),
    ("16qam", "rising order", lambda n: RISING[n // 4] - 1j * RISING[n % 4]),  # MATLAB's qammod with "bin"
    ("64qam", "rising order", lambda n: 2 * (n // 8) - 7 + 1j * (2 * (n % 8) - 7)),
]


@pytest.mark.parametrize(("modulation", "name", "send"), SENDERS)
def test_a_convention_is_recognised_and_undone(modulation, name, send):
    labels = random_labels(3000, modulation)
    pattern, place = find(smeared(send(labels.astype(int)), 32), labels, modulation)
    assert name in pattern.convention.name
    assert place.offset == 0
    assert np.array_equal(pattern.convention.decode(pattern.labels)[1:], labels[1:])


def test_gnu_radios_16qam_puts_each_label_where_its_decision_maker_does():
    convention = list(conventions(CONSTELLATIONS["16qam"]))[-1]
    labels = CONSTELLATIONS["16qam"].nearest(np.array([1 - 1j, -3 - 3j, 3 + 3j, -1 + 3j, -3 + 1j]) / 10**0.5)
    assert convention.decode(labels).tolist() == [0, 3, 9, 13, 15]


def test_matlabs_gray_qam_is_the_usual_one_mirrored():
    labels = random_labels(3000, "16qam")
    pattern, place = find(smeared(RISING[GRAY[labels // 4]] - 1j * RISING[GRAY[labels % 4]]), labels, "16qam")
    assert (pattern.convention, place.mirrored) == (None, True)


@pytest.mark.parametrize("length", [64, 3000])
@pytest.mark.parametrize("modulation", ["pam4", "qpsk", "16qam"])
@over_seeds(3)
def test_noise_does_not_pass_for_another_convention(modulation, length, seed):
    labels = random_labels(3000, modulation, seed=seed)
    assert (
        find(smeared(CONSTELLATIONS[modulation].points[labels], 10, seed=seed), labels[:length], modulation)[
            0
        ].convention
        is None
    )


def test_pilots_on_a_coded_link_do_not_pass_for_another_convention():
    place, mistaken = np.arange(60_000), 0
    for seed in seeds(20):
        rng, labels = np.random.default_rng(seed), random_labels(len(place), "16qam", seed)
        channel = np.append(1, 0.3 * rng.standard_normal(4).view(complex))
        clean = np.convolve(CONSTELLATIONS["16qam"].points[labels], channel / np.linalg.norm(channel))[: len(place)]
        phase = rng.uniform(-0.03, 0.03) * place + np.cumsum(0.003 * rng.standard_normal(len(place)))
        known = np.where((place < 2000) | (place % 32 == 0), labels.astype(int), -1)
        pattern, found = find(with_noise(clean * np.exp(1j * phase), 11.5, seed=seed), known, "16qam")
        mistaken += bool(pattern.convention or found.mirrored)
    assert mistaken == 0


def test_rails_that_are_a_symbol_apart_are_no_misfit():
    labels = random_labels(3000, "16qam")
    points = CONSTELLATIONS["16qam"].points[labels]
    assert find(smeared(points.real + 1j * np.roll(points.imag, 1)), labels, "16qam").place.offset in (0, 1)


@pytest.mark.parametrize(
    ("modulation", "table"),
    [
        ("pam4", [0, 1, 3, 3]),
        ("64qam", [1, 0, *range(2, 64)]),
        ("16qam", np.random.default_rng(0).permutation(16)),
    ],
)
def test_an_unusual_mapping_is_refused(modulation, table):
    labels = random_labels(6000, modulation)
    with pytest.raises(UnsmearError, match="fits the recording only in part"):
        find(smeared(CONSTELLATIONS[modulation].points[labels], 35), np.take(table, labels), modulation)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("prbs13q", "1031320220111130103121231210012102121023131112"),
        ("prbs31q", "22222222222222012222222222220002222222222201201222"),
    ],
)
def test_the_patterns_for_pam4_hold_the_examples_of_ieee_802_3(name, levels):
    labels = Pattern.of_prbs(name, PAM4).labels
    # The example of PRBS31Q starts after the run of ones, which ends on a whole symbol in the middle of the period.
    assert levels in "".join(map(str, GRAY[cyclic(labels, 2**30, 2**30 + 9000)]))


@pytest.mark.parametrize(("name", "lags"), [("prbs13q", (1, 2, 12, 13)), ("prbs31q", (28, 31))])
def test_a_precoded_prbs_is_decoded_for_as_long_as_it_runs(name, lags):
    bits = shift_register(lags, 60_000, random_labels(max(lags))) ^ (name == "prbs31q")
    labels = 2 * bits[::2] + bits[1::2]
    result = equalize(-smeared(RISING[precoded(GRAY[labels], 1)]), name, modulation="pam4", structure="linear")
    assert "precoding" in result.notes[0]
    assert result.after.bit_errors == 0
    assert result.after.bits > 43_000


def test_prbs13q_as_levels_counts_the_errors_that_its_name_does():
    labels = Pattern.of_prbs("prbs13q", PAM4).labels
    samples, settings = (
        smeared(PAM4.points[np.resize(labels, 40_000)], 16),
        {"modulation": "pam4", "structure": "linear"},
    )
    named, as_levels = (equalize(samples, reference, **settings) for reference in ("prbs13q", GRAY[labels]))
    assert as_levels.after == named.after
    assert named.after.bit_errors > 100


def test_errors_and_llrs_are_those_of_the_references_bits():
    labels = random_labels(12_000, "pam4")
    result = equalize(smeared(RISING[precoded(GRAY[labels], 0)], 16), labels, modulation="pam4", structure="linear")
    wrong = PAM4.to_bits(result.decisions ^ labels)[2001:]
    assert result.after.bit_errors == wrong.sum() > 100
    assert np.count_nonzero(((result.llrs < 0) != PAM4.to_bits(labels))[2001:]) < 1.4 * wrong.sum()


@pytest.mark.parametrize("period", [20, 100])
def test_a_short_loop_through_a_saturating_link_is_found_and_not_refused(period):
    loop = random_labels(period, "pam4", seed=3)
    clean = np.tanh(np.convolve(PAM4.points[np.resize(loop, 8000)], [0.18, 0.91, 0.37])[1:-1])
    pattern, place = find(with_noise(clean, 26), loop, "pam4")
    assert (pattern.convention, place.offset, place.known) == (None, 0, range(8000))


def test_a_test_pattern_keeps_the_receiver_and_gains_nothing_from_being_one():
    def result(labels, reference):
        clean = np.tanh(np.convolve(PAM4.points[labels], [0.18, 0.91, 0.37])[1:-1])
        return equalize(with_noise(clean, 25), reference, modulation="pam4")

    labels = random_labels(60_000, "pam4")
    guarded = result(np.resize(Pattern.of_prbs("prbs13q", PAM4).labels, 60_000), "prbs13q")
    assert (guarded.settings.structure, guarded.settings.detector) == ("mlp", "trellis")
    assert guarded.after.ber == pytest.approx(result(labels, labels).after.ber, rel=0.4)
