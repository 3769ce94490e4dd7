"""What a decoder knows goes in as `prior_llrs`, and what the samples add to that comes out."""

import numpy as np
import pytest

from chance import draws, over_seeds
from streams import PAPER, at_once, best_llrs, information, smeared
from unsmear import CONSTELLATIONS, Block, Equalizer


def decoded(labels, modulation, strength, seed=0):
    """The bits, and LLRs of them that are as sure as they should be."""
    bits = CONSTELLATIONS[modulation].to_bits(labels).reshape(len(labels), -1)
    return bits, strength**2 / 2 * (1.0 - 2 * bits) + strength * draws(seed).standard_normal(bits.shape)


@pytest.mark.parametrize(("modulation", "snr_db", "channel"), [("bpsk", 3, PAPER), ("pam4", 10, (1, 0.8))])
@over_seeds(2)
def test_the_llrs_are_nearly_the_best_extrinsic_ones(modulation, snr_db, channel, seed):
    samples, labels = smeared(12_000, snr_db, modulation, channel, seed=seed)
    bits, priors = decoded(labels, modulation, 3, seed)
    ours = at_once(samples, labels[:2000], priors, modulation=modulation, llrs=True).llrs
    best = best_llrs(samples, snr_db, CONSTELLATIONS[modulation], np.array(channel), priors)
    assert information(ours, bits) == pytest.approx(information(best, bits), abs=0.03)


@pytest.mark.parametrize("settings", [{}, {"structure": "linear"}], ids=str)
@over_seeds(2)
def test_priors_help_both_llrs_and_decisions(settings, seed):
    samples, labels = smeared(12_000, 4, seed=seed)
    bits, priors = decoded(labels, "bpsk", 3, seed)
    alone, helped = (at_once(samples, labels[:2000], each, llrs=True, **settings) for each in (None, priors))
    assert information(helped.llrs, bits) > information(alone.llrs, bits) + 0.05
    assert np.mean(helped.decisions != labels) < 0.7 * min(
        np.mean((priors < 0) != bits), np.mean(alone.decisions != labels)
    )


def test_blocks_and_saves_change_no_bit():
    samples, labels = smeared(5000, 5)
    priors, equalizer, blocks = decoded(labels, "bpsk", 2)[1], Equalizer(llrs=True), []
    for at in range(0, 5000, 333):
        blocks.append(equalizer.process(samples[at:][:333], labels[at:][:333], prior_llrs=priors[at:][:333]))
        equalizer = Equalizer.from_bytes(equalizer.to_bytes())
    expected = at_once(samples, labels, priors, llrs=True)
    np.testing.assert_array_equal(Block.join([*blocks, equalizer.flush()]).llrs, expected.llrs)


@pytest.mark.parametrize(
    ("priors", "llrs", "cause"),
    [
        (np.full((100, 1), np.nan), True, "NaN"),
        (np.zeros((100, 2)), True, "shape"),
        (np.zeros((101, 1)), True, "prior_llrs"),
        (np.zeros((100, 1)), False, "llrs"),
    ],
)
def test_bad_priors_are_refused_and_change_nothing(priors, llrs, cause):
    equalizer = Equalizer(llrs=llrs)
    before = equalizer.to_bytes()
    with pytest.raises(ValueError, match=cause):
        equalizer.process(smeared(100)[0], prior_llrs=priors)
    assert equalizer.to_bytes() == before
