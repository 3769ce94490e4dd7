import itertools

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from chance import over_seeds
from unsmear import Link, LinkSettings
from unsmear.analysis.bounds import Trellis, optimum_ber, yardstick_errors, yardsticks_for
from unsmear.analysis.intervals import ber_interval
from unsmear.constellation import CONSTELLATIONS
from unsmear.link.settings import CHANNELS

PAPER = np.array(CHANNELS["paper"])


def measured(yardstick, symbols=200_000, **link):
    link = LinkSettings(**link)
    return yardstick_errors(yardstick, link, symbols) / symbols / link.constellation.bits


def ber_with_interference(main, others, deviation):
    interference = np.array(list(itertools.product([-1, 1], repeat=len(others)))) @ others
    return norm.sf((main + interference) / deviation).mean()


@pytest.mark.parametrize("yardstick", ["no equalizer", "best linear", "optimum"])
@pytest.mark.parametrize(
    ("link", "theory"),
    [
        ({"channel": [0, 0, -5, 0], "snr_db": 6}, norm.sf(10**0.3)),
        ({"channel": [1], "snr_db": 3, "carrier_offset": 0.01}, norm.sf(2**0.5 * 10**0.15)),
        ({"channel": [1], "snr_db": 3, "linewidth": 0.01}, norm.sf(2**0.5 * 10**0.15)),
        ({"channel": [1 + 2j], "snr_db": 13, "modulation": "16qam"}, 0.75 * norm.sf(10**0.65 / 5**0.5)),
    ],
    ids=["bpsk", "carrier", "linewidth", "16qam"],
)
def test_without_interference_every_yardstick_meets_theory(yardstick, link, theory):
    assert measured(yardstick, **link) == pytest.approx(theory, rel=0.05)


def test_the_optimum_of_three_points_meets_theory():
    link = LinkSettings(channel=[1], modulation=[-1, 0, 1], snr_db=12)
    crossing = norm.sf(10**0.6 * (3 / 8) ** 0.5)
    theory = 2 * (1 + 2) * crossing / 3 / 2  # labels 0 and 1 differ in one bit, and 1 and 2 in both
    assert optimum_ber(link) == pytest.approx(theory, rel=0.1)
    assert Trellis.of(link).union_bound() == pytest.approx(theory, rel=0.1)


@pytest.mark.parametrize(("modulation", "bits"), [("bpsk", 1), ("qpsk", 2)])
@pytest.mark.parametrize("channel", [[2], [3, 0, 4j]], ids=str)
def test_the_matched_filter_bound_is_that_of_maximal_ratio_combining(channel, modulation, bits):
    snrs = [10**0.7 / bits * abs(tap / np.linalg.norm(channel)) ** 2 for tap in channel if tap]
    shares = [np.prod([snr / (snr - other) for other in snrs if other != snr]) for snr in snrs]
    theory = sum(share * (1 - np.sqrt(snr / (1 + snr))) / 2 for share, snr in zip(shares, snrs, strict=True))
    link = {"channel": channel, "modulation": modulation, "snr_db": 7, "fading": 1e-4}
    assert yardsticks_for(LinkSettings(**link)) == ("matched filter",)
    assert measured("matched filter", **link) == pytest.approx(theory, rel=0.05)


@over_seeds(3)
def test_no_equalizer_suffers_all_the_interference(seed):
    theory = ber_with_interference(PAPER[1], PAPER[::2], 10**-0.6)
    assert measured("no equalizer", snr_db=12, seed=seed) == pytest.approx(theory, rel=0.04)


@over_seeds(3)
def test_best_linear_is_the_wiener_filter(seed):
    variance = 10**-1.2
    channel = np.array([np.convolve(row, PAPER) for row in np.eye(31)])
    weights = np.linalg.solve(channel @ channel.T + variance * np.eye(31), channel[:, 16])
    response = weights @ channel
    theory = ber_with_interference(response[16], np.delete(response[10:23], 6), variance**0.5 * np.linalg.norm(weights))
    assert measured("best linear", snr_db=12, seed=seed) == pytest.approx(theory, rel=0.06)


@pytest.mark.parametrize("seed", range(10))
def test_map_decisions_are_those_of_an_exhaustive_search(seed):
    taps = np.array([0.6, 0.8j])
    link = LinkSettings(channel=taps, modulation="qpsk", distortion="saturating", snr_db=3, seed=seed)
    samples = Link(link).generate(6)[0]
    messages = np.array(list(itertools.product(range(4), repeat=7)), np.uint8)
    sent = CONSTELLATIONS["qpsk"].points[messages]
    clean = taps[0] * sent[:, 1:] + taps[1] * sent[:, :-1]
    clean = np.tanh(clean.real) + 1j * np.tanh(clean.imag)
    likelihood = np.exp(-(abs(samples - clean) ** 2).sum(axis=1) * 10**0.3)
    bits = CONSTELLATIONS["qpsk"].to_bits(messages[:, 1:].ravel()).reshape(len(messages), -1)
    expected = likelihood @ bits > likelihood.sum() / 2
    np.testing.assert_array_equal(CONSTELLATIONS["qpsk"].to_bits(Trellis.of(link).decide(samples)).ravel(), expected)


@pytest.mark.parametrize("distortion", ["amplifier", "folded"])
def test_the_trellis_spans_both_filters_and_holds_the_links_own_samples(distortion):
    link = LinkSettings(channel=[0, 3, 4j], distortion=distortion, after=[1, 0, -0.5], modulation="qpsk", snr_db=200)
    (samples, labels), trellis = Link(link).generate(2000), Trellis.of(link)
    windows = np.convolve(labels, 4 ** np.arange(4), "valid")
    assert (len(trellis.means), trellis.lag) == (4**4, 1)
    np.testing.assert_allclose(trellis.means[windows[:-1]], samples[4:], atol=1e-5)


@pytest.mark.parametrize("yardstick", ["no equalizer", "best linear", "optimum"])
def test_without_distortion_two_filters_have_the_yardsticks_of_their_convolution(yardstick):
    both = measured(yardstick, 50_000, channel=np.convolve([1, 0.4], [0.3, 0, 1]), snr_db=6)
    assert measured(yardstick, 50_000, channel=[1, 0.4], after=[0.3, 0, 1], snr_db=6) == pytest.approx(both, rel=0.01)


@pytest.mark.parametrize("link", [{"fading": 1e-4}, {"inputs": 2}], ids=str)
def test_the_matched_filter_bound_declines_a_second_filter(link):
    assert yardsticks_for(LinkSettings(**link, after="paper")) == ()


@pytest.mark.parametrize("link", [{"snr_db": 12}, {"snr_db": 14.5, "distortion": "saturating"}], ids=str)
def test_the_union_bound_meets_the_measured_optimum_where_errors_are_rare(link):
    assert Trellis.of(LinkSettings(**link)).union_bound() == pytest.approx(measured("optimum", 10**6, **link), rel=0.25)


@pytest.mark.parametrize("snr_db", [0, 8, 16, 24])
def test_optimum_ber_holds_whether_or_not_errors_can_be_counted(snr_db):
    theory = norm.sf(10 ** (snr_db / 20))
    assert optimum_ber(LinkSettings(channel=[3], snr_db=snr_db)) == pytest.approx(theory, rel=0.1, abs=0)


@pytest.mark.parametrize(
    "link",
    [
        {"drift_to": "proakis-b"},
        {"fading": 0},
        {"pilot_symbols": 1},
        {"channel": [1] * 512, "modulation": "64qam"},
        {"after": "proakis-a"},
    ],
)
def test_there_is_no_optimum_with_a_moving_channel_or_pilots_or_a_huge_trellis(link):
    assert "optimum" not in yardsticks_for(LinkSettings(**link))
    assert optimum_ber(LinkSettings(**link)) is None


@pytest.mark.parametrize("errors", [0, 7, 1000])
def test_one_stretch_gets_the_exact_binomial_interval(errors):
    assert ber_interval(errors, 1000) == pytest.approx(tuple(binomtest(errors, 1000).proportion_ci()))


@pytest.mark.parametrize("burst", [1, 10])
@pytest.mark.parametrize("stretches", [8, 100])
def test_the_interval_covers_the_true_ber_also_with_bursts(burst, stretches):
    rng, bits, covered = np.random.default_rng(0), 10**5, []
    for _ in range(1000):
        errors = [rng.geometric(1 / burst, bursts).sum() for bursts in rng.poisson(50 / stretches, stretches)]
        low, high = ber_interval(errors, bits)
        covered.append(low < 50 / stretches * burst / bits < high)
    assert 0.93 < np.mean(covered) < 0.995
