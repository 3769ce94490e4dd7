"""What unsmear is told about a job's signal."""

import numpy as np

from unsmear import CONSTELLATIONS


def briefing(job, sent, training_symbols):
    """The equalizer's settings, its mode, and the labels that it is given from the first symbol on."""
    nearest, place = CONSTELLATIONS[job.modulation].nearest, np.arange(len(sent))
    if job.link == "bursts":
        return {"modulation": job.modulation, "preamble": nearest(sent[: job.preamble])}, "auto", nearest(sent[:0])
    if job.link == "framed":
        frame = np.where(place < job.preamble, nearest(sent).astype(np.int16), -1)[: job.frame]
        return {"modulation": job.modulation, "frame": frame}, "auto", nearest(sent[:0])
    spacing = {} if "sample_rate" in job.settings else {"samples_per_symbol": job.samples_per_symbol}
    settings = {"modulation": job.modulation, "training_symbols": training_symbols} | spacing | job.settings
    if job.link == "fading":
        return settings, "training", np.where((place < 200) | (place % 48 >= 32), nearest(sent).astype(np.int16), -1)
    return settings, "auto", nearest(sent[: 0 if job.kind == "cma" else training_symbols])
