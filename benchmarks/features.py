"""Each feature through each interface, on a short and a long signal. Times are on the wall clock."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from contenders.briefing import briefing
from contenders.harness import TRAINING_SYMBOLS
from interfaces import command, seconds
from jobs import BURSTS, BUTTERFLY, DISTORTED, ECHO, FADING, FRAMED, LLRS, RAW
from links import signal
from serving import UNSMEAR, running
from tables import duration, markdown

from unsmear import CONSTELLATIONS, Block, Equalizer
from unsmear_client import Client

FEATURES = {
    "LLRs": replace(LLRS, snr_db=20),
    "Fading, with pilots": FADING,
    "Bursts": BURSTS,
    "Butterfly": BUTTERFLY,
    "Distortion": replace(DISTORTED, snr_db=20),
    "Late echo": ECHO,
    "Frame": FRAMED,
    "Raw samples": RAW,
}
SIZES, BLOCK, REPEATS = (20_000, 1_000_000), 5000, 3
MOST_WRONG = 0.05
"""The share of symbols beyond which a run has failed, and its time means nothing."""


def best(work):
    """The time of the quickest of a few calls, of which the first may compile, and the last one's result."""
    results = []
    return min(seconds(lambda: results.append(work()), REPEATS)), results[-1]


class Case:
    """A job's signal, cut or repeated to so many symbols."""

    def __init__(self, job, symbols):
        samples, sent = signal(job)
        self.job, spacing = job, job.samples_per_symbol
        self.samples = np.resize(samples, (symbols * spacing, *samples.shape[1:]))
        self.sent = np.resize(sent, (symbols, *sent.shape[1:]))
        self.settings, self.mode, self.known = briefing(job, self.sent, TRAINING_SYMBOLS)
        self.chunks = [
            (self.samples[at * spacing :][: BLOCK * spacing], self.known[at:][:BLOCK])
            for at in range(0, symbols, BLOCK)
        ]

    def in_python(self):
        equalizer = Equalizer(**self.settings)
        equalizer.set_mode(self.mode)
        return Block.join([*(equalizer.process(*chunk) for chunk in self.chunks), equalizer.flush()]).decisions

    def new_session(self, client):
        session = client.create(self.settings)
        if self.mode != "auto":
            session.update(mode=self.mode)
        return session

    def through_socket(self, session):
        return np.concatenate([block.decisions for block in session.stream(self.chunks)])

    def arguments(self, folder):
        """For `unsmear equalize`, whose files this writes. It finds the rest out by itself."""
        job = self.job
        np.save(capture := Path(folder, "capture.npy"), self.samples)
        np.save(
            reference := Path(folder, "known.npy"),
            self.settings.get("preamble", self.settings.get("frame", self.known)),
        )
        rate = ["--symbol-rate", "1", "--sample-rate"] if job is RAW else ["--samples-per-symbol"]
        options = ["--modulation", job.modulation, *rate, str(job.samples_per_symbol)]
        options += ["--pilots"] * (job in (FADING, FRAMED)) + ["--write", "llrs"] * (job is LLRS)
        return ["equalize", capture, "--reference", reference, *options]

    def check(self, decisions):
        labels = CONSTELLATIONS[self.job.modulation].nearest(self.sent)
        wrong = np.mean((decisions != labels)[self.sent != 0])
        assert wrong < MOST_WRONG, f"{self.job.name}: {wrong:.1%} of {len(labels):,} symbols are wrong"


def timings(case, client):
    in_python, decisions = best(case.in_python)
    case.check(decisions)

    sessions = [case.new_session(client) for _ in range(REPEATS)]
    used, unused = sessions[0], iter(sessions)
    through_socket, served = best(lambda: case.through_socket(next(unused)))
    assert np.array_equal(served, decisions)
    through_rest, _ = best(lambda: client.create(case.settings).load_state(used.state()))

    with tempfile.TemporaryDirectory() as folder:
        arguments, output = case.arguments(folder), Path(folder, "output.npy")
        as_command, summary = best(lambda: command(UNSMEAR, *arguments, "--output", output, "--json"))
        written = np.load(output)
    offset = np.max(json.loads(summary)["offset"] or 0)
    case.check(np.roll(written < 0 if case.job is LLRS else written, -offset, axis=0))
    return in_python, through_socket, through_rest, as_command


def table(wanted):
    with running() as server, Client(server.url) as client:
        rows = [
            [name, f"{symbols:,}", *map(duration, timings(Case(job, symbols), client))]
            for name, job in FEATURES.items()
            if wanted(name)
            for symbols in SIZES
        ]
    return markdown(["Feature", "Symbols", "Python", "WebSocket", "REST", "`unsmear equalize`"], rows)
