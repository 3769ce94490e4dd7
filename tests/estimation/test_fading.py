"""The fit of a fading channel between probes."""

import numpy as np

from chance import over_seeds
from radio import with_noise
from streams import framed, rayleigh
from unsmear import CONSTELLATIONS
from unsmear.estimation.channel import EARLY, SPAN
from unsmear.estimation.fading import DELAYS, Fading, Profile


@over_seeds(8, may_fail=1)
def test_it_keeps_only_the_paths_that_there_are(seed):
    """Neither the taps of a stale profile stay, nor any that make up for the mean having been taken out."""
    frame, labels = framed(1536 + len(DELAYS) - 1, 20, 40, seed=seed)
    sent, is_known = CONSTELLATIONS["qpsk"].points[labels].astype(complex), np.resize(frame, len(labels)) >= 0
    clean = sum(
        rayleigh(2**15, 4e-4, seed + delay)[:1536] * sent[SPAN - 1 - delay : -EARLY - delay] for delay in (0, 5)
    )
    samples = with_noise(clean / clean.std(), 25, seed=seed)
    stale = Profile(np.where(np.isin(DELAYS, [-3, 0, 9]), 0.3, 0), 9, 0.01)
    for start in (None, stale):
        fit = Fading(samples - samples.mean(), 0, sent * is_known, 1.0 * ~is_known, 40, start)
        fit.refit(sent, np.zeros(len(sent)))
        assert DELAYS[fit.delays].tolist() == [0, 5]
        assert fit.noise < 1.3 * 10**-2.5
