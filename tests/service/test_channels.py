"""Viewers get the learnt channel, and the link's true one."""

import numpy as np
import pytest

from chance import over_seeds
from servers import wait_for
from unsmear import Equalizer, Link
from unsmear_service.viewing.channels import present_taps


def test_the_true_taps_of_two_filters_are_their_convolution():
    both = np.convolve([3, 4j], [1, 0, -0.5])
    taps = present_taps(Link(channel=[3, 4j], after=[1, 0, -0.5], snr_db=0))
    np.testing.assert_allclose(taps[:, 0, 0], 5 * both / np.linalg.norm(both), atol=1e-3)


@pytest.mark.parametrize("streams", [{}, {"inputs": 3}, {"inputs": 2, "outputs": 2, "rotation_rate": 1e-4}], ids=str)
@over_seeds(2)
def test_the_true_taps_of_a_moving_link_give_its_next_samples(streams, seed):
    moving = {"fading": 1e-4, "drift_to": "proakis-c", "carrier_offset": 0.0123, "linewidth": 1e-6}
    link = Link(**moving, **streams, modulation="qpsk", snr_db=200, seed=seed)
    earlier = link.generate(9876)[1]
    taps = present_taps(Link.from_bytes(link.to_bytes()))
    samples, labels = link.generate(1)
    sent = link.settings.constellation.points[np.concatenate([earlier, labels])[::-1][:5]].reshape(5, -1)
    np.testing.assert_allclose(np.einsum("dio,do->i", taps, sent), samples.ravel(), atol=2e-3)


def test_a_link_that_is_too_long_to_fit_has_no_true_taps():
    assert present_taps(Link(channel=[1] * 512, after="paper")) is None


def test_a_viewer_gets_the_channel_on_joining_and_then_only_when_it_is_new(client):
    session = client.create(link={"channel": [0.8, 0, -0.6], "symbol_rate": 50_000})
    wait_for(lambda: session.refresh().samples > 3000)
    session.update(running=False)
    expected, updates = Equalizer.from_bytes(session.state()).channel, session.watch()
    for channel in next(updates).channel, next(session.watch()).channel:
        assert channel.learnt.delays == expected.delays.tolist()
        assert channel.learnt.taps == pytest.approx(expected.taps, abs=1e-3)
        assert (channel.true.delays, channel.true.taps) == ([0, 1, 2], [0.8, 0, -0.6])
    assert any(next(updates).channel is None for _ in range(3))

    session.update(link={"channel": [2]})
    assert next(update.channel for update in updates if update.channel).true.taps == pytest.approx([2], abs=1e-3)
    assert next(client.create().watch()).channel.true is None
