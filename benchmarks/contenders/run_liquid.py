"""liquid-dsp's LMS, RLS and blind equalizers, through the loop in liquid.c, whose library is the first argument."""

import ctypes
import sys

import numpy as np
from harness import TRAINING_SYMBOLS, serve, timed

library = ctypes.CDLL(sys.argv[1])
ARRAY = np.ctypeslib.ndpointer(flags="C")


def equalize(job, samples, sent):
    rule, step = ("rls", 0.999) if job.kind == "rls" else ("lms", 0.05)
    loop = library[f"{rule}_{job.modulation}"]
    loop.argtypes = [ARRAY, ARRAY, ctypes.c_size_t, ARRAY, ctypes.c_size_t, ctypes.c_int, ctypes.c_float]
    known = np.concatenate([np.zeros(job.taps // 2, sent.dtype), sent[:TRAINING_SYMBOLS]])
    output = np.ones_like(samples)
    seconds, _ = timed(loop, samples, output, len(samples), known, len(known) * (job.kind != "cma"), job.taps, step)
    return seconds, output


serve(equalize)
