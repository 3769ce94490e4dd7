"""Turbo equalization on Proakis C: the equalizer and a decoder pass LLRs back and forth. Plots each pass's BER."""

import copy

import numpy as np
from matplotlib.figure import Figure

from unsmear import Block, Equalizer

CHANNEL = [0.227, 0.46, 0.688, 0.46, 0.227]
STATES, FRAMES, FRAME_BITS, TRAINING, PASSES = 4, 300, 200, 2000, 10
# What the (7, 5) code sends for each content of its register, whose lowest bit is the newest.
CODED = np.bitwise_count(np.arange(2 * STATES)[:, None] & [0o7, 0o5]) & 1


def decode(llrs):
    """Forward-backward, on all frames at once. Returns the bits, and what the code adds to each LLR."""
    llrs = llrs.reshape(FRAMES, FRAME_BITS, 2).swapaxes(0, 1).clip(-30, 30)
    branches, forward = np.exp(llrs @ (0.5 - CODED.T)), np.tile(np.eye(STATES)[0], (FRAMES, 1))
    ahead, backward = np.empty_like(branches), forward
    for bit in range(FRAME_BITS):
        ahead[bit] = forward.repeat(2, axis=1)
        forward = (ahead[bit] * branches[bit]).reshape(FRAMES, 2, STATES).sum(axis=1)
        forward /= forward.sum(axis=1, keepdims=True)
    for bit in reversed(range(FRAME_BITS)):
        branches[bit] *= np.tile(backward, 2)
        backward = branches[bit].reshape(FRAMES, STATES, 2).sum(axis=2)
        backward /= backward.sum(axis=1, keepdims=True)
    weights = ahead * branches + 1e-300
    extrinsic = np.log(weights @ (1 - CODED)) - np.log(weights @ CODED) - llrs
    return (weights[..., 1::2].sum(axis=2) > weights[..., ::2].sum(axis=2)).T, extrinsic.swapaxes(0, 1).ravel()


random = np.random.default_rng(0)
frames = random.integers(2, size=(FRAMES, FRAME_BITS))
frames[:, -2:] = 0  # which empties the register
coded = CODED[sum(np.roll(frames, age, axis=1) << age for age in range(3))].ravel()
places = TRAINING + random.permutation(len(coded))  # the interleaver
labels = random.integers(2, size=TRAINING + len(coded))
labels[places] = coded
clean = np.convolve(2 * labels - 1, CHANNEL)

snrs_db, fresh = np.arange(3, 5.1, 0.5), Equalizer(llrs=True)
bers, unsmeared = np.empty((PASSES, len(snrs_db))), []
for column, snr_db in enumerate(snrs_db):
    noise = 10 ** (-snr_db / 20) * random.standard_normal(len(clean))
    priors = np.zeros((len(labels), 1))
    for turn in range(PASSES):
        equalizer = copy.copy(fresh)  # each pass learns the channel anew, from better symbols
        block = Block.join([equalizer.process(clean + noise, labels[:TRAINING], prior_llrs=priors), equalizer.flush()])
        bits, priors[places, 0] = decode(block.llrs[places])
        bers[turn, column] = np.mean(bits != frames)
    direct = 2 * (1.0 - 2.0 * coded - noise[places]) * 10 ** (snr_db / 10)
    unsmeared.append(np.mean(decode(direct)[0] != frames))
    print(
        f"{snr_db} dB: first pass {bers[0, column]:.1e}, last {bers[-1, column]:.1e}, no smearing {unsmeared[-1]:.1e}"
    )

figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "Eb/N0 (dB)", "ylabel": "Decoded BER"})
for turn, values in enumerate(bers):
    label = f"pass {turn + 1}" if turn in (0, PASSES - 1) else None
    axes.plot(snrs_db, values, "o-", color="C0", alpha=0.25 + 0.75 * turn / (PASSES - 1), markersize=3, label=label)
axes.plot(snrs_db, unsmeared, "k--", label="no smearing")
axes.set_yscale("log", nonpositive="mask")
axes.legend()
axes.grid()
figure.savefig("turbo.png")
