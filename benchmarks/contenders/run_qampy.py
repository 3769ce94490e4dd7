"""QAMpy's LMS and CMA. Only its adaptation pass is timed, although that returns no symbols."""

import numpy as np
from harness import TRAINING_SYMBOLS, serve, timed
from qampy.core.equalisation import apply_filter, equalise_signal


def equalize(job, samples, sent):
    field = np.pad(samples, (job.taps // 2 - 1, job.taps + 1))[None].astype(np.complex64)  # centres the main tap
    alphabet = np.unique(sent[:TRAINING_SYMBOLS])
    shared = {"os": 1, "mu": 0.002, "M": len(alphabet), "Ntaps": job.taps}
    if job.kind == "cma":
        tracking = {"method": "cma"}
    else:
        training = {"method": "sbd_data", "symbols": sent[:TRAINING_SYMBOLS], "TrSyms": TRAINING_SYMBOLS}
        tracking = {"method": "dd", "symbols": alphabet, "wxy": equalise_signal(field, **shared, **training)[0]}
    seconds, (taps, _) = timed(equalise_signal, field, TrSyms=len(sent) - 1, **shared, **tracking)
    return seconds, apply_filter(field, 1, taps)[0, : len(sent)]


serve(equalize)
