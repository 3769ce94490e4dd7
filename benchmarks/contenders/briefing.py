"""What unsmear is told about a job's signal."""

import numpy as np

from unsmear import CONSTELLATIONS

HF_TRAINING = 576


def briefing(job, sent, training_symbols):
    """The equalizer's settings, its mode, and the labels that it is given from the first symbol on."""
    nearest, place = CONSTELLATIONS[job.modulation].nearest, np.arange(len(sent))
    if job.link == "bursts":
        return {"modulation": job.modulation, "preamble": nearest(sent[: job.preamble])}, "auto", nearest(sent[:0])
    if job.link in ("framed", "hf"):
        frame = np.where(place < job.preamble, nearest(sent).astype(np.int16), -1)[: job.frame]
        if job.link == "hf":
            settings = {"modulation": job.modulation, "frame": frame, "llrs": True, "training_symbols": HF_TRAINING}
            return settings, "auto", nearest(sent[:HF_TRAINING])
        return {"modulation": job.modulation, "frame": frame}, "auto", nearest(sent[:0])
    spacing = {} if "sample_rate" in job.settings else {"samples_per_symbol": job.samples_per_symbol}
    settings = {"modulation": job.modulation, "training_symbols": training_symbols} | spacing | job.settings
    if job.link in ("fading", "coded"):
        known = (
            (place < 200) | (place % 48 >= 32)
            if job.link == "fading"
            else (place < training_symbols) | (place % 32 == 0)
        )
        return settings, "training", np.where(known, nearest(sent).astype(np.int16), -1)
    return settings, "auto", nearest(sent[: 0 if job.kind == "cma" else training_symbols])
