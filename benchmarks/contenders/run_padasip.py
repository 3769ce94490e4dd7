"""padasip's online network, LMS and RLS filters, which take one sample at a time."""

import numpy as np
import padasip
from harness import TRAINING_SYMBOLS, serve, timed


def adapt(predict, update, windows, sent):
    output = np.empty(len(windows))
    for k, window in enumerate(windows):
        output[k] = predict(window)
        update(sent[k] if k < TRAINING_SYMBOLS else np.sign(output[k]), window)
    return output


def equalize(job, samples, sent):
    before = (job.taps - 1) // 2
    padded = np.pad(samples.astype(float), (before, job.taps - 1 - before))
    windows = np.lib.stride_tricks.sliding_window_view(padded, job.taps)
    if job.kind == "mlp":
        np.random.seed(0)
        network = padasip.ann.NetworkMLP([16], job.taps, activation="tanh", mu=0.02)
        return timed(adapt, network.predict, lambda target, _: network.update(target), windows, sent)
    kind, mu = (padasip.filters.FilterRLS, 0.999) if job.kind == "rls" else (padasip.filters.FilterLMS, 0.01)
    linear = kind(job.taps, mu=mu, w="zeros")
    return timed(adapt, linear.predict, linear.adapt, windows, sent)


serve(equalize)
