"""IT++'s `SISO::equalizer`, which is told the channel and the noise, through the library that is the first argument."""

import ctypes
import sys

import numpy as np
from harness import prior_llrs, serve, timed

ARRAY = np.ctypeslib.ndpointer(float, flags="C")
siso = ctypes.CDLL(sys.argv[1]).equalize
siso.argtypes = [ARRAY, ARRAY, ARRAY, ctypes.c_int, ARRAY, ctypes.c_int, ctypes.c_double]


def equalize(job, samples, sent):
    priors, llrs, taps = prior_llrs(sent).astype(float), np.empty(len(sent)), np.array(job.channel)
    seconds, _ = timed(siso, samples.astype(float), priors, llrs, len(sent), taps, len(taps), 10 ** (-job.snr_db / 10))
    decisions = -np.sign(llrs + priors)
    return seconds, decisions, np.mean(decisions != sent)


serve(equalize)
