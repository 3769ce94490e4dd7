"""The signals that all contenders get. Plain NumPy, so that none makes its own input.

Each function gives the samples and the sent points, which are zero where nothing was sent.
"""

import numpy as np

from unsmear.constellation import CONSTELLATIONS

SYMBOLS = 2**21
BURST_PERIOD, BURST_LENGTH = 800, 464


def signal(job):
    random, points = np.random.default_rng(0), CONSTELLATIONS[job.modulation].points
    clean, sent = LINKS[job.link](job, random, points)
    noise = gaussian(random, clean.shape) if np.iscomplexobj(sent) else random.standard_normal(clean.shape)
    samples = (clean + noise * 10 ** (-job.snr_db / 20)).astype(points.dtype)
    if job.link == "silent":
        samples[10_000:] = 0
    return samples, sent


def gaussian(random, shape):
    return (random.standard_normal(shape) + 1j * random.standard_normal(shape)) / np.sqrt(2)


def steady(job, random, points):
    sent = random.choice(points, SYMBOLS // job.samples_per_symbol)
    spaced = np.convolve(sent, job.channel)[: len(sent)]
    return np.interp(np.arange(SYMBOLS) / job.samples_per_symbol, np.arange(len(sent)), spaced), sent


def distorted(job, random, points):
    clean, sent = steady(job, random, points)
    return clean + 0.2 * clean**2, sent


def amplified(job, random, points):
    """Through a power amplifier, which squeezes the modulus and turns the phase."""
    clean, sent = steady(job, random, points)
    power = abs(0.7 * clean) ** 2
    return clean / (1 + power**2) ** 0.25 * np.exp(0.3j * power / (1 + power)), sent


def coded(job, random, points):
    """With an oscillator that is off by 1e-3 cycles a symbol, and has a linewidth of 1e-6."""
    clean, sent = steady(job, random, points)
    return clean * np.exp(1j * np.cumsum(random.normal(2e-3 * np.pi, np.sqrt(2e-6 * np.pi), len(clean)))), sent


def fading(job, random, points):
    return faded(random.choice(points, SYMBOLS // 8), random)


def hf(job, random, points):
    return faded(frames(job, random, points, SYMBOLS // 16), random)


def faded(sent, random):
    """CCIR's poor HF channel at 2,400 Bd: two Rayleigh paths 2 ms apart, with a spread of 1 Hz."""
    gains = np.fft.ifft(gaussian(random, (2, len(sent))) * np.exp(-((2400 * np.fft.fftfreq(len(sent))) ** 2)))
    return (gains * [sent, np.roll(sent, 5)]).sum(axis=0) / np.sqrt(2 * np.mean(abs(gains) ** 2)), sent


def bursts(job, random, points):
    """Packets amid noise, each with a channel of its own."""
    sent = random.choice(points, (SYMBOLS // 16 // BURST_PERIOD, BURST_PERIOD))
    sent[:, : job.preamble], sent[:, BURST_LENGTH:] = sent[0, : job.preamble], 0
    channels = [1, 0.4, 0.2] * np.exp(2j * np.pi * random.random((len(sent), 3)))
    return np.concatenate(
        [np.convolve(*pair)[:BURST_PERIOD] for pair in zip(sent, channels, strict=True)]
    ), sent.ravel()


def frames(job, random, points, symbols):
    """Each starts with the same known symbols."""
    sent = random.choice(points, (symbols // job.frame, job.frame))
    sent[:, : job.preamble] = sent[0, : job.preamble]
    return sent.ravel()


def framed(job, random, points):
    sent = frames(job, random, points, SYMBOLS)
    return np.convolve(sent, job.channel)[: len(sent)], sent


def coherent(job, random, points):
    """Two polarisations at two samples a symbol, mixed and skewed, with a laser of 1e-5 cycles a symbol, at 16 dB."""
    sent = random.choice(points, (SYMBOLS // 2, 2))
    frequency = 2 * np.fft.fftfreq(2 * len(sent))[:, None]
    pulse = np.cos(np.pi / 2 * np.clip((abs(frequency) - 0.45) / 0.1, 0, 1))
    spectrum = 2 * np.tile(np.fft.fft(sent, axis=0), (2, 1)) * pulse * np.exp(1j * np.pi * frequency * [0.3, -0.3])
    phase = np.cumsum(random.normal(0, np.sqrt(np.pi * 1e-5), frequency.shape), axis=0)
    return np.fft.ifft(spectrum, axis=0) @ [[0.8, 0.6j], [0.6j, 0.8]] * np.exp(1j * phase), sent


LINKS = {
    "steady": steady,
    "silent": steady,
    "distorted": distorted,
    "amplified": amplified,
    "coded": coded,
    "turbo": steady,
    "fading": fading,
    "hf": hf,
    "bursts": bursts,
    "framed": framed,
    "coherent": coherent,
}
