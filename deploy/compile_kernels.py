"""Fills numba's cache with what a first visit to the dashboard and a first stream need."""

from unsmear import Equalizer, Link
from unsmear.analysis.bounds import optimum_ber

for settings in ({}, {"modulation": "qpsk"}, {"preset": "paper"}, {"preset": "paper", "rule": "bp"}):
    equalizer = Equalizer(**settings)
    equalizer.process(*Link(modulation=equalizer.settings.modulation).generate(100))
optimum_ber(Link().settings)
