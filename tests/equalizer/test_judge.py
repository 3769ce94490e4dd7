"""The judge by itself: the evidence against theory, the odds, and trials among rivals that are made by hand."""

import numpy as np
import pytest

from chance import over_seeds
from radio import with_noise
from streams import smeared
from unsmear import CONSTELLATIONS, Equalizer
from unsmear.engine.past import recall
from unsmear.estimation.evidence import SURE, Odds
from unsmear.structures.geometry import REVIEW
from unsmear.supervision.judge import Rival, Trial

COUNT = 15 * REVIEW


def at_a_review(samples, labels, **settings):
    """An equalizer that has just ended a review, with what it takes to try rivals on it."""
    equalizer = Equalizer(**settings)
    count = (len(samples) - equalizer.latency) // REVIEW * REVIEW + equalizer.latency
    equalizer.process(samples[:count], labels[:count])
    return equalizer, equalizer._chain.core


def trial_of(core):
    return Trial(core.shape, core.memories[0], recall(core.shape, core.engine, COUNT))


def same(core, name="same", **terms):
    controls = core.supervisors[0].controls
    return Rival(name, lambda: controls.try_out(controls.noise), **terms)


@pytest.mark.parametrize(
    ("modulation", "snr_db"), [("bpsk", 3), ("bpsk", 20), ("qpsk", 4), ("16qam", 11), ("16qam", 25)]
)
@over_seeds(4, may_fail=1)
def test_the_evidence_is_the_log_likelihood_over_that_of_gaussian_noise(modulation, snr_db, seed):
    samples, labels = smeared(30_000, snr_db, modulation, channel=(1,), seed=seed)
    equalizer, core = at_a_review(samples, labels[:2000], modulation=modulation)
    points, half, noise = CONSTELLATIONS[modulation].points, core.shape.rails / 2, 10 ** (-snr_db / 10)
    tried = samples[: equalizer.metrics.symbols][-COUNT:]
    told = np.log(np.exp(-half * abs(tried[:, None] - points) ** 2 / noise).mean(axis=1) / noise**half)
    gaussian = -half * (abs(tried) ** 2 / (1 + noise) + np.log(1 + noise))
    assert recall(core.shape, core.engine, COUNT).evidence == pytest.approx(np.sum(told - gaussian), rel=0.04, abs=25)


@pytest.mark.parametrize("snr_db", [4, 20])
@over_seeds(6)
def test_a_trial_that_no_rival_wins_changes_nothing(snr_db, seed):
    samples, labels = smeared(20_000, snr_db, "qpsk", seed=seed)
    equalizer, core = at_a_review(samples, labels[:2000], modulation="qpsk")
    before, trial = equalizer.to_bytes(), trial_of(core)
    assert trial.hear(same(core, margin=5 * SURE)) == pytest.approx(trial.past.evidence, rel=0.02, abs=20)
    assert trial.hear(Rival("untrained", core.supervisors[0].controls.restart)) < trial.past.evidence
    assert not trial.close()
    assert equalizer.to_bytes() == before


@over_seeds(6)
def test_the_winner_goes_on_with_the_stream_s_own_counts(seed):
    samples, labels = smeared(12_000, 20, "qpsk", seed=seed)
    equalizer, core = at_a_review(samples[:8000], labels, modulation="qpsk")
    before, taken, trial = equalizer.metrics, equalizer.samples_taken, trial_of(core)
    trial.hear(same(core, turns=[0.25], margin=-np.inf))
    assert trial.close()
    core.supervisors[0].instruct()
    assert (equalizer.metrics.symbols, equalizer.metrics.bits, equalizer.samples_taken) == (
        before.symbols,
        before.bits,
        taken,
    )
    block, points = equalizer.process(samples[taken:]), CONSTELLATIONS["qpsk"].points
    np.testing.assert_allclose(
        points[block.decisions] * 1j, points[labels[block.start :][: len(block.soft)]], atol=1e-6
    )


@pytest.mark.parametrize("snr_db", [3, 20])
@over_seeds(6)
def test_only_pilots_tell_a_model_from_its_turned_twin(snr_db, seed):
    samples, labels = smeared(8000, snr_db, "qpsk", seed=seed)
    pilots = np.where((np.arange(8000) < 2000) | (np.arange(8000) % 32 == 0), labels.astype(int), -1)
    for reference, told in ((labels[:2000], False), (pilots, True)):
        core = at_a_review(samples, reference, modulation="qpsk", training_symbols=2000 + 200 * told)[1]
        trial = trial_of(core)
        right, turned = (trial.hear(same(core, turns=[turn])) for turn in (0, 0.25))
        assert (right - turned > SURE + 0.1 * right) == told  # the symbols before the first are not turned with it


@over_seeds(6)
def test_on_noise_no_rival_wins_whatever_its_margin(seed):
    samples, labels = smeared(9000, 20, "qpsk", seed=seed)
    samples[4000:] = with_noise(0 * samples[4000:], 0, seed=seed + 1)
    core = at_a_review(samples, labels[:2000], modulation="qpsk")[1]
    trial = trial_of(core)
    assert trial.hear(same(core, turns=np.arange(8) / 32, margin=-np.inf)) < 0
    assert not trial.close()


def test_chance_overturns_a_verdict_no_more_often_than_its_margin_says():
    """A true log-likelihood ratio has a variance of twice its mean. Wald's bound holds for each run from the margin."""
    random, odds, overturned = np.random.default_rng(0), Odds(), 0
    for evidence in random.normal(0.5, 1, 100_000):
        odds.add(evidence)
        overturned += odds.verdict < 0
    assert (odds.verdict, overturned) == (1, 0)
    steps = [odds.add(evidence) or odds.verdict for evidence in random.normal(-0.5, 1, 200)]
    assert 2 * SURE < steps.index(-1) < 8 * SURE
