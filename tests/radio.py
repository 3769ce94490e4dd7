"""A transmitter in plain NumPy, to test the front end and whole recordings against."""

import numpy as np
import scipy.signal

from unsmear.constellation import CONSTELLATIONS

_FINE = 64


def random_labels(count, modulation="bpsk", seed=0):
    return np.random.default_rng(seed).integers(len(CONSTELLATIONS[modulation].points), size=count, dtype=np.uint8)


def wrong_bits(decisions, labels):
    return int(np.bitwise_count(decisions ^ labels).sum())


def with_noise(clean, snr_db, power=1.0, seed=0):
    rng = np.random.default_rng(seed + 1000)
    noise = rng.standard_normal(len(clean))
    if np.iscomplexobj(clean):
        noise = (noise + 1j * rng.standard_normal(len(clean))) / np.sqrt(2)
    return clean + noise * np.sqrt(power) * 10 ** (-snr_db / 20)


def through_channel(labels, modulation="bpsk", channel=(0.3482, 0.8704, 0.3482), snr_db=20, seed=0):
    """One sample a symbol, with symbol k strongest in sample k."""
    peak = np.argmax(np.abs(channel))
    clean = np.convolve(CONSTELLATIONS[modulation].points[labels], channel)[peak:][: len(labels)]
    return with_noise(clean, snr_db, seed=seed)


def waveform(symbols, ratio, *, rolloff=0.35, ppm=0.0, drift_ppm=0.0, start=0.3):
    """Root-raised-cosine pulses, shaped in the frequency domain, with symbol k at time `k + start`."""
    padded = np.concatenate([symbols, np.zeros(64 + len(symbols) % 2)])
    frequency = abs(np.fft.fftfreq(4 * len(padded), 1 / 4))
    response = np.cos(np.pi / 2 * np.clip((frequency - (1 - rolloff) / 2) / rolloff, 0, 1))
    shaped = np.fft.ifft(np.tile(np.fft.fft(padded), 4) * response) * 4
    fine = scipy.signal.resample(shaped, _FINE * len(padded))
    nominal = np.arange(int(1.02 * ratio * len(symbols))) / ratio
    time = nominal * (1 + 1e-6 * (ppm + drift_ppm * nominal / len(symbols) / 2)) - start
    samples = np.interp(time[time < len(symbols) - start] * _FINE, np.arange(len(fine)), fine, period=len(fine))
    return samples if np.iscomplexobj(symbols) else samples.real


def turned(samples, frequency, sweep=0.0, phase=0.1):
    """`frequency` is in cycles a sample, and grows by `sweep` from the first sample to the last."""
    n = np.arange(len(samples))
    return samples * np.exp(2j * np.pi * (phase + frequency * n + sweep * n**2 / (2 * len(samples))))


def polarised(labels, modulation, ratio, *, snr_db=20, delay=0.0, ppm=0.0, frequency=0.0, seed=0):
    """Two columns of labels through a fibre that delays one by `delay` symbols, and mixes them.

    The mix is the one in which the fourth power of each input has no line.
    """
    points = CONSTELLATIONS[modulation].points[labels]
    first, second = (waveform(points[:, k], ratio, ppm=ppm, start=0.1 + k * delay) for k in range(2))
    first, second = first[: len(second)], second[: len(first)] * np.exp(0.25j * np.pi)
    mixed = [turned(first + sign * second, frequency / ratio) / np.sqrt(2) for sign in (1, -1)]
    return np.column_stack([with_noise(each, snr_db, ratio, seed + k) for k, each in enumerate(mixed)])


def dispersed(samples, ps_per_nm, sample_rate, metres=1550e-9):
    """Agrawal's linear fibre, as OptiCommPy's `linearFiberChannel` has it."""
    beta_2 = -ps_per_nm * 1e-3 * metres**2 / (2 * np.pi * 299_792_458)
    omega = 2 * np.pi * np.fft.fftfreq(len(samples), 1 / sample_rate)
    return np.fft.ifft(np.fft.fft(samples.T) * np.exp(0.5j * beta_2 * omega**2)).T


def shift_register(lags, count, seed=None):
    """The bits that follow `seed`, or a run of ones."""
    bits = [1] * max(lags) if seed is None else list(seed)
    for _ in range(count):
        bits.append(sum(bits[-lag] for lag in lags) % 2)
    return np.array(bits[max(lags) :])


def fm_bursts(payloads, snr_db, seed=0):
    """What a discriminator makes of FSK at five samples a symbol: loud noise, and bursts with offsets of their own."""
    rng, pieces = np.random.default_rng(seed), []
    for bits in payloads:
        frequency = np.convolve(np.repeat(2.0 * bits - 1, 5), np.ones(4) / 4, "same") + rng.uniform(-0.4, 0.4)
        pieces += [np.zeros(rng.integers(4000, 9000)), np.exp(0.12j * np.pi * np.cumsum(frequency))]
    field = with_noise(np.concatenate([*pieces, np.zeros(2000)]), snr_db, power=5, seed=seed)
    field = np.convolve(field, scipy.signal.firwin(41, 0.17, fs=1), "same")
    return np.angle(field[1:] * field[:-1].conj())


def holds(decisions, bits):
    """Whether the bits are among the decisions, in either polarity."""
    return (bits[1:] ^ bits[:-1]).tobytes() in (decisions[1:] ^ decisions[:-1]).tobytes()
