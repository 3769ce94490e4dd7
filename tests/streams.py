"""Signals for the equalizer's tests, made without the product's link, and ways to run an equalizer over them."""

import dataclasses

import numpy as np

from radio import random_labels, with_noise
from unsmear import Block, Equalizer
from unsmear.constellation import CONSTELLATIONS
from unsmear.state import saving

PAPER = (0.3482, 0.8704, 0.3482)
MILD = (0.25, 1, 0.35)
MILD_COMPLEX = (0.15 - 0.15j, 1, 0.4j)


def smeared(count, snr_db=20, modulation="bpsk", channel=None, bend=None, seed=0):
    """Samples and labels. Symbol k starts at sample k; `bend` distorts the channel's output."""
    channel = np.array(
        channel or (PAPER if modulation == "bpsk" else MILD_COMPLEX if CONSTELLATIONS[modulation].is_complex else MILD)
    )
    labels = random_labels(count, modulation, seed)
    clean = np.convolve(CONSTELLATIONS[modulation].points[labels], channel / np.linalg.norm(channel))[:count]
    return with_noise(bend(clean) if bend else clean, snr_db, seed=seed), labels


def mixed(count, snr_db=22, modulation="qpsk", outputs=2, spin=0.0, linewidth=0.0, seed=0):
    """Two inputs that hear a rotation of two streams, or of one and silence, with a skew and a laser's phase noise."""
    random, time = np.random.default_rng(seed), np.arange(count)
    labels = random_labels(count * outputs, modulation, seed).reshape(count, outputs)
    first, second = np.pad(CONSTELLATIONS[modulation].points[labels], ((0, 0), (0, 2 - outputs))).T
    angle = random.uniform(0.4, 1.1) + 2 * np.pi * spin * time
    cosine, sine = np.cos(angle), np.sin(angle) * np.exp(2j * np.pi * random.random())
    clean = np.column_stack([cosine * first - sine.conj() * second, np.roll(sine * first + cosine * second, 1)])
    clean *= np.exp(1j * np.cumsum(random.normal(0.003 * bool(linewidth), np.sqrt(2 * np.pi * linewidth), count)))[
        :, None
    ]
    return with_noise(clean.ravel(), snr_db, seed=seed).reshape(count, 2), labels.squeeze()


def packets(
    preamble, count, modulation="qpsk", channel=(1, 0.4, 0.2), offset=1e-3, gaps=(50, 600), payload=400, seed=0
):
    """Bursts with no noise, the label at each place or -1, and where each starts. Without an offset they are real."""
    random, points = np.random.default_rng(seed), CONSTELLATIONS[modulation].points
    pieces, sent, starts = [], [], []
    for _ in range(count):
        labels, gap = np.append(preamble, random.integers(len(points), size=payload)), random.integers(*gaps)
        labels[labels < 0] = random.integers(len(points), size=np.sum(labels < 0))
        burst = np.convolve(points[labels], channel)[np.argmax(channel) :][: len(labels) + 1] * random.uniform(1, 30)
        turns = random.random() + random.uniform(-offset, offset) * np.arange(len(burst)) if offset else None
        starts.append(sum(map(len, pieces)) + int(gap))
        pieces += [np.zeros(gap), burst * (np.exp(2j * np.pi * turns) if offset else random.choice([-1, 1]))]
        sent += [np.full(gap, -1), labels, [-1]]
    return np.concatenate(pieces), np.concatenate(sent), starts


def framed(count, probe, period, modulation="qpsk", outputs=1, seed=0):
    """A frame that starts with so many known symbols, and labels that repeat it."""
    labels = random_labels((period + count) * outputs, modulation, seed).astype(int).reshape(-1, outputs)
    frame = np.where(np.arange(period)[:, None] < probe, labels[:period], -1)
    known = np.resize(frame, (count, outputs))
    return frame.squeeze(), np.where(known < 0, labels[period:], known).squeeze()


def rayleigh(count, spread, seed=0):
    """A gain of unit power, with a Gaussian spectrum of twice this deviation in cycles a symbol."""
    white = np.random.default_rng([seed, 2]).normal(size=(count, 2)) @ [1, 1j]
    gain = np.fft.ifft(white * np.exp(-((np.fft.fftfreq(count) / spread) ** 2)))
    return gain / np.sqrt(np.mean(abs(gain) ** 2))


def in_saved_blocks(samples, size, reference=(), **settings):
    """All that comes out of an equalizer that is saved and loaded after each block."""
    equalizer, blocks = Equalizer(**settings), []
    for at in range(0, len(samples), size):
        blocks.append(equalizer.process(samples[at : at + size], np.array(reference[at : at + size], int)))
        equalizer = Equalizer.from_bytes(equalizer.to_bytes())
    return Block.join([*blocks, equalizer.flush()])


def at_once(samples, reference=None, prior_llrs=None, **settings):
    equalizer = Equalizer(**settings)
    return Block.join([equalizer.process(samples, reference, prior_llrs=prior_llrs), equalizer.flush()])


def whole(equalizer, samples, reference=None):
    """The decisions and soft outputs of one burst."""
    blocks = equalizer.process(samples, reference), equalizer.flush()
    return np.concatenate([block.decisions for block in blocks]), np.concatenate([block.soft for block in blocks])


def error_rate(samples, labels, start=2000, **settings):
    """The share of wrong symbols from `start` on, for an equalizer that is shown only its training symbols."""
    equalizer = Equalizer(**settings)
    decisions, soft = whole(equalizer, samples, labels[: equalizer.settings.training_symbols])
    assert np.isfinite(soft).all()
    return np.mean((decisions != labels)[start:-40])


def resaved(equalizer, **changes):
    """Its saved bytes, with these changes to the exact form and a checksum that is good."""
    saved = saving.unpack(equalizer.to_bytes())
    saved.exact = dataclasses.replace(saved.exact, **changes)
    return saving.pack(saved)


def best_llrs(samples, snr_db, constellation, channel, priors=None):
    """By the forward-backward algorithm, which is told the channel. They leave out a bit's own prior."""
    size = len(constellation)
    branches = np.arange(size ** len(channel))
    windows = constellation.points[branches[:, None] // size ** np.arange(len(channel)) % size]
    distances = abs(samples[:, None] - windows @ (channel / np.linalg.norm(channel))) ** 2
    steps = np.exp(-distances * 10 ** (snr_db / 10) * constellation.rails / 2) + 1e-100
    states, bits = len(branches) // size, constellation.to_bits(np.arange(size))
    priors = np.zeros((len(samples), constellation.bits)) if priors is None else priors
    steps *= np.exp(priors @ (0.5 - bits.T))[:, branches % size]
    forward, backward, posteriors = [np.ones(states)], np.ones(states), []
    for step in steps:
        reached = (forward[-1].repeat(size) * step).reshape(size, states).sum(axis=0)
        forward.append(reached / reached.sum())
    for step, before in zip(steps[::-1], forward[-2::-1], strict=True):
        later = (step * np.tile(backward, size)).reshape(states, size)
        posteriors.append(before @ later)
        backward = later.sum(axis=1) / later.sum()
    return np.log(posteriors[::-1] @ (1 - bits) + 1e-300) - np.log(posteriors[::-1] @ bits + 1e-300) - priors


def information(llrs, bits):
    """In bits a bit, after the training and before the last few."""
    return 1 - np.logaddexp(0, (2.0 * bits - 1) * llrs)[2000:-64].mean() / np.log(2)
