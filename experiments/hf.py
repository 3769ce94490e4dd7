"""The lowest SNR at which each of eight HF waveforms meets its limit, for docs/frames.md."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from experiments.report import report_table
from unsmear import CONSTELLATIONS, Block, Equalizer
from unsmear.constellation import Modulation

BAUD, BANDWIDTH, BITS, TRAINING = 2400, 3000, 1_000_000, 576
STATES = 64
CODED = np.bitwise_count(np.arange(2 * STATES)[:, None] & [0o133, 0o171]) & 1  # by the register, newest bit lowest
SENT = {"1/2": [True, True], "3/4": [True, True, True, False, False, True]}


class Waveform(NamedTuple):
    bits_a_second: int
    modulation: Modulation
    code: str
    data: int
    probe: int
    interleaver: int
    """In symbols."""
    delay_ms: int
    spread_hz: int
    limit: float
    snr_db: int
    """At which the standard sets that limit."""


WAVEFORMS = [
    Waveform(1200, "qpsk", "1/2", 20, 20, 5760, 2, 1, 1e-5, 11),
    Waveform(2400, "8psk", "1/2", 32, 16, 7680, 2, 1, 1e-5, 18),
    Waveform(2400, "8psk", "1/2", 32, 16, 7680, 2, 5, 1e-3, 30),
    Waveform(2400, "8psk", "1/2", 32, 16, 7680, 5, 1, 1e-5, 30),
    Waveform(3200, "qpsk", "3/4", 256, 32, 16_384, 2, 1, 1e-5, 14),
    Waveform(4800, "8psk", "3/4", 256, 32, 16_384, 2, 1, 1e-5, 19),
    Waveform(6400, "16qam", "3/4", 256, 32, 16_384, 2, 1, 1e-5, 23),
    Waveform(9600, "64qam", "3/4", 256, 32, 16_384, 2, 1, 1e-5, 31),
]


def viterbi(llrs: NDArray[Any]) -> NDArray[Any]:
    """With a row for each block, which starts and ends in state 0."""
    costs, choices = np.tile(np.where(np.arange(STATES), 1e9, 0), (len(llrs), 1)), []
    for pairs in llrs.reshape(len(llrs), -1, 2).swapaxes(0, 1):
        rivals = (costs.repeat(2, axis=1) + pairs @ CODED.T).reshape(-1, 2, STATES)
        costs = rivals.min(axis=1)
        choices.append(rivals[:, 1] < rivals[:, 0])
    path = [np.zeros(len(llrs), int)]
    for choice in choices[:0:-1]:
        path.append(choice[np.arange(len(llrs)), path[-1]] * (STATES // 2) + (path[-1] >> 1))
    return np.asarray(np.transpose(path[::-1]) & 1)


def watterson(points: NDArray[Any], waveform: Waveform, snr_db: float, random: np.random.Generator) -> NDArray[Any]:
    """Two Rayleigh paths of equal power with Gaussian spectra, and noise."""
    white = random.standard_normal((3, len(points), 2)) @ np.array([1, 1j]) / np.sqrt(2)
    gains = np.fft.ifft(white[:2] * np.exp(-((np.fft.fftfreq(len(points), 1 / BAUD) / waveform.spread_hz) ** 2)))
    paths = gains * [points, np.roll(points, round(waveform.delay_ms * BAUD / 1000))]
    clean = (paths / paths.std(axis=1, keepdims=True)).sum(axis=0) / np.sqrt(2)
    return np.asarray(clean + white[2] * np.sqrt(BAUD / BANDWIDTH / 10 ** (snr_db / 10)))


def decoded_ber(waveform: Waveform, snr_db: float) -> float:
    random, constellation = np.random.default_rng(0), CONSTELLATIONS[waveform.modulation]
    pattern, length = SENT[waveform.code], waveform.interleaver * constellation.bits
    places = random.permutation(np.flatnonzero(np.resize(pattern, length * len(pattern) // sum(pattern))))
    messages = random.integers(2, size=(2 * BITS // places.max() + 1, places.max() // 2 + 1))
    messages[:, -6:] = 0  # which empties the register
    coded = CODED[sum(np.roll(messages, age, axis=1) << age for age in range(7))].reshape(len(messages), -1)
    payload = coded[:, places].reshape(-1, constellation.bits) @ 2 ** np.arange(constellation.bits)[::-1]

    probes = random.integers(len(constellation), size=(1000, waveform.probe))
    flattest = probes[abs(np.fft.fft(constellation.points[probes])).min(axis=1).argmax()]
    frame = np.append(flattest, [-1] * waveform.data)
    labels = np.resize(frame, 2 * TRAINING + len(payload) * len(frame) // waveform.data + len(frame))
    is_data = labels < 0
    carriers = TRAINING + np.flatnonzero(is_data[TRAINING:])[: len(payload)]
    labels[is_data] = random.integers(len(constellation), size=is_data.sum())
    labels[carriers] = payload

    equalizer = Equalizer(modulation=waveform.modulation, frame=frame, training_symbols=TRAINING, llrs=True)
    samples, llrs = watterson(constellation.points[labels], waveform, snr_db, random), np.zeros(coded.shape)
    block = Block.join([equalizer.process(samples, labels[:TRAINING]), equalizer.flush()])
    llrs[:, places] = np.asarray(block.llrs)[carriers].reshape(len(llrs), -1)
    return float(np.mean(viterbi(llrs) != messages))


def lowest_snr(waveform: Waveform) -> int:
    """By bisection, in whole decibels."""
    fails, meets = 5, waveform.snr_db + 4
    while meets - fails > 1:
        middle = max((fails + meets) // 2, meets - (6 if waveform.snr_db < 30 else 8))
        fails, meets = (fails, middle) if decoded_ber(waveform, middle) <= waveform.limit else (middle, meets)
    return meets


def main() -> None:
    names = "Bit/s", "Symbols, code", "Data + probe", "Delay, spread", "BER", "Standard's SNR (dB)", "Lowest SNR (dB)"
    rows = [
        (
            f"{each.bits_a_second:,}",
            f"`{each.modulation}`, {each.code}",
            f"{each.data} + {each.probe}",
            f"{each.delay_ms} ms, {each.spread_hz} Hz",
            f"{each.limit:.0e}",
            each.snr_db,
            lowest_snr(each),
        )
        for each in WAVEFORMS
    ]
    report_table("HF waveforms", names, rows)


if __name__ == "__main__":
    main()
