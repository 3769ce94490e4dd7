"""Times one contender on the jobs that arrive on standard input, and checks that it converged on each.

Every contender runs in a process of its own, under its own Python, so this needs nothing but NumPy.
"""

import json
import sys
import time
from types import SimpleNamespace

import numpy as np

TRAINING_SYMBOLS = 4000
REPEATS = 5
SHORTEST_RUN = 3 * TRAINING_SYMBOLS
SCORED_RUN = 2**18
LONGEST_DELAY = 128


def timed(function, *arguments, **keywords):
    """The CPU time of a call, and its result."""
    start = time.process_time()
    result = function(*arguments, **keywords)
    return time.process_time() - start, result


def residual(output, sent):
    """Mean squared error over the last symbols, at the best delay, gain and phase."""
    end = len(output) - LONGEST_DELAY
    sent = sent[end - 2000 : end]
    windows = np.lib.stride_tricks.sliding_window_view(output[end - 2000 - LONGEST_DELAY :], len(sent))
    match = abs(windows @ sent.conj()) ** 2 / (np.sum(abs(windows) ** 2, axis=1) * np.sum(abs(sent) ** 2))
    return float(1 - match.max())


def bit_error_rate(output, sent):
    """Of Gray 16-QAM over the second half, at each column's best delay and gain."""
    rates, middle = [], slice(len(sent) // 2, -LONGEST_DELAY)
    for column, points in zip(output.T, sent.T, strict=True):
        shifted = max(
            (np.roll(column, lag)[middle] for lag in range(-8, 9)), key=lambda y: abs(np.vdot(y, points[middle]))
        )
        shifted = shifted / np.mean(shifted * points[middle].conj())
        ranks = [
            np.clip(np.floor(np.array([y.real, y.imag]) * 10**0.5 / 2 + 2), 0, 3).astype(int)
            for y in (shifted, points[middle])
        ]
        wrong = ranks[0] ^ ranks[1]
        rates.append(np.mean([(wrong ^ wrong >> 1) & 1, wrong >> 1]))
    return float(np.mean(rates))


def prior_llrs(sent):
    """What a decoder that is half way there says of BPSK's bits, with 0.49 bit of information in each."""
    return (np.random.default_rng(1).normal(0, 2, len(sent)) - 2 * sent).astype(np.float32)


def measure(equalize, job, seconds_a_run):
    """The timing of one run after another, each as long as suits the contender's pace."""

    def run(symbols):
        with np.load(job.signal) as signal:
            samples, sent = signal["samples"][: symbols * job.samples_per_symbol], signal["sent"][:symbols]
        return sent, *equalize(job, samples, sent)

    run(SHORTEST_RUN)  # compiles
    start = run(SHORTEST_RUN)[1]
    symbols = int(np.clip(SHORTEST_RUN * seconds_a_run / max(start, 1e-5), SHORTEST_RUN, 2**40))

    def timing():
        sent, seconds, output, *ber = run(symbols)
        result = {"rate": len(sent) / seconds, "start": start, "ber": ber[0] if ber else None}
        if sent.ndim == 1:
            return result | {"mse": residual(np.asarray(output).ravel(), sent)}
        sent, _, output, *_ = run(SCORED_RUN)
        return result | {"mse": residual(output[:, 0], sent[:, 0]), "ber": bit_error_rate(output, sent)}

    return (timing() for _ in range(REPEATS))


def serve(equalize, seconds_a_run=0.1):
    """Answer with `equalize(job, samples, sent)`, which returns its CPU time, its outputs, and perhaps its BER.

    The jobs take turns, so that a slow spell of the machine spoils only one run of each.
    """
    jobs = [SimpleNamespace(**job) for job in json.load(sys.stdin)]
    rounds = list(zip(*[measure(equalize, job, seconds_a_run) for job in jobs], strict=True))
    best = [max(runs, key=lambda timing: timing["rate"]) for runs in zip(*rounds, strict=True)]
    print(json.dumps({job.name: timing for job, timing in zip(jobs, best, strict=True)}))
