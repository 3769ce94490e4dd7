"""What the equalizers are timed on."""

from dataclasses import dataclass, field

PAPER_CHANNEL = (0.3482, 0.8704, 0.3482)
MILD_CHANNEL = (0.2, 0.95, 0.2)

CONVERGED_MSE = 0.15
"""Without an equalizer the error on this channel is 0.25; the best 4-tap filter leaves about 0.1."""


@dataclass(frozen=True)
class Job:
    """One workload. Peers go by `kind` and the sizes; unsmear goes by `settings`."""

    name: str
    kind: str = ""
    modulation: str = "bpsk"
    taps: int = 11
    feedback_taps: int = 0
    settings: dict = field(default_factory=dict)
    samples_per_symbol: int = 1
    channel: tuple = PAPER_CHANNEL
    link: str = "steady"
    """One of `links.LINKS`."""
    preamble: int = 64
    """Known symbols at the start of each burst or frame."""
    frame: int = 256
    """The symbols in a frame."""


def filter_job(name, kind, modulation, taps, feedback_taps=0, *, structure="linear", rule="lms"):
    settings = {"structure": structure, "rule": rule, "taps": taps, "feedback_taps": feedback_taps}
    return Job(name, kind, modulation, taps, feedback_taps, settings)


MODULATIONS = ("bpsk", "qpsk")
DEFAULT = Job("Default")
LLRS = Job("Default with LLRs", settings={"llrs": True})
PAM4 = Job("Default, PAM-4", modulation="pam4", channel=MILD_CHANNEL)
QPSK = Job("Default, QPSK", modulation="qpsk")
QAM16 = Job("Default, 16-QAM", modulation="16qam", channel=MILD_CHANNEL)
SLICER = Job("Network with a slicer", settings={"detector": "slicer"})
FADING = Job("Default in fading", modulation="qpsk", link="fading")
BURSTS = Job("Default on bursts", modulation="qpsk", link="bursts")
DISTORTED = Job("Default under distortion", link="distorted")
ECHO = Job("Default on a late echo", modulation="qpsk", channel=(1, *[0] * 199, 0.5))
FRAMED = Job("Default on frames", modulation="qpsk", channel=(1, 0.4, 0.2), link="framed", preamble=32)
RAW = Job(
    "Default on raw samples",
    modulation="qpsk",
    settings={"sample_rate": 4, "symbol_rate": 1},
    samples_per_symbol=4,
    channel=(1, 0.4, 0.2),
)
BUTTERFLY = Job(
    "Butterfly", "butterfly", "16qam", 25, settings={"inputs": 2, "outputs": 2}, samples_per_symbol=2, link="coherent"
)
PAPER = Job("Paper's 4-16-1 network", "mlp", taps=4, settings={"preset": "paper"})
LMS = {(m, taps): filter_job(f"LMS {taps}, {m.upper()}", "lms", m, taps) for m in MODULATIONS for taps in (4, 11, 31)}
DFE = {m: filter_job(f"DFE 11 + 5, {m.upper()}", "dfe", m, 11, 5) for m in MODULATIONS}
RLS = {m: filter_job(f"RLS 11, {m.upper()}", "rls", m, 11, rule="rls") for m in MODULATIONS}
CMA = filter_job("CMA 11, QPSK", "cma", "qpsk", 11, rule="cma")
VOLTERRA = filter_job("Volterra 11, BPSK", "volterra", "bpsk", 11, structure="volterra")
SEQUENCE = {m: Job(f"Sequence, {m.upper()}", "viterbi", m, settings={"structure": "sequence"}) for m in MODULATIONS}


@dataclass(frozen=True)
class Race:
    """unsmear on `job` should run `target` times as fast as the fastest peer on `peer_job`."""

    job: Job
    target: float
    peer_job: Job
    peer: str | None = None
    """The one peer that counts, where it is not the fastest."""


RACES = [
    *(Race(job, 1.5, LMS["bpsk", 11], "liquid-dsp") for job in (DEFAULT, DISTORTED, SEQUENCE["bpsk"])),
    Race(DEFAULT, 2, DFE["bpsk"], "GNU Radio"),
    Race(PAM4, 2, DFE["bpsk"], "GNU Radio"),
    *(Race(job, 2, DFE["qpsk"], "GNU Radio") for job in (QPSK, QAM16)),
    Race(SLICER, 4, DFE["bpsk"], "GNU Radio"),
    *(Race(job, 2, RLS["qpsk"], "liquid-dsp") for job in (FADING, BURSTS)),
    Race(PAPER, 300, PAPER),
    *(Race(job, 2, job) for job in [*LMS.values(), CMA, VOLTERRA]),
    *(Race(job, 4, job) for job in [*DFE.values(), *RLS.values()]),
    *(Race(job, 2, job) for job in SEQUENCE.values()),
]

UNTUNED = [
    *(Job(f"{taps} taps", settings={"taps": taps}) for taps in (50, 100, 200)),
    *(
        Job(f"{hidden} hidden units, distorted", settings={"hidden": hidden}, link="distorted")
        for hidden in (32, 64, 128)
    ),
    Job("Half-symbol spacing", samples_per_symbol=2),
    Job("64-QAM", modulation="64qam", channel=(1,)),
    LLRS,
    DISTORTED,
    Job("Silence", link="silent"),
]
