"""What the equalizers are timed on."""

from dataclasses import dataclass, field, replace

PAPER_CHANNEL = (0.3482, 0.8704, 0.3482)
MILD_CHANNEL = (0.2, 0.95, 0.2)

PROAKIS_C = (0.227, 0.460, 0.688, 0.460, 0.227)
ECHO_CHANNEL = (0.894, 0.447)

CONVERGED_MSE = 0.15
"""Without an equalizer the error on the paper's channel is 0.25; the best 4-tap filter leaves about 0.1."""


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
    snr_db: float = 20
    most_ber: float | None = None
    """Beyond which a run has failed. Without it, a run must reach `CONVERGED_MSE`."""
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
NEAR_1E_3 = {"most_ber": 2e-3}
DEFAULT = Job("Default, BPSK", snr_db=11.5, **NEAR_1E_3)
CLEAR = Job("Default, BPSK, clear")
LLRS = replace(DEFAULT, name="Default with LLRs", settings={"llrs": True})
PAM4 = Job("Default, PAM-4", modulation="pam4", channel=MILD_CHANNEL, snr_db=17, **NEAR_1E_3)
QPSK = replace(DEFAULT, name="Default, QPSK", modulation="qpsk")
QAM16 = replace(PAM4, name="Default, 16-QAM", modulation="16qam")
CODED = [
    Job(
        f"Coded {name}",
        "",
        modulation,
        settings={"llrs": True},
        channel=ECHO_CHANNEL,
        snr_db=snr_db,
        most_ber=0.12,
        link="coded",
    )
    for name, modulation, snr_db in [("QPSK", "qpsk", 3), ("16-QAM", "16qam", 9.5)]
]
TURBO = Job(
    "One turbo pass", "siso", settings={"llrs": True}, channel=PROAKIS_C, snr_db=5.5, most_ber=0.07, link="turbo"
)
HF = [
    Job(
        f"HF, {rate} bit/s", "", modulation, snr_db=snr_db, most_ber=0.05, link="hf", preamble=probe, frame=probe + data
    )
    for rate, modulation, snr_db, data, probe in [
        ("1,200", "qpsk", 12, 20, 20),
        ("2,400", "8psk", 19, 32, 16),
        ("4,800", "8psk", 20, 256, 32),
        ("9,600", "64qam", 32, 256, 32),
    ]
]
SLICER = Job("Network with a slicer", settings={"detector": "slicer"})
FADING = Job("Default in fading", modulation="qpsk", link="fading")
BURSTS = Job("Default on bursts", modulation="qpsk", link="bursts")
DISTORTED = replace(DEFAULT, name="Distorted BPSK", link="distorted", snr_db=12.5)
DISTORTED_PAM4 = replace(PAM4, name="Distorted PAM-4", link="distorted", snr_db=20)
DISTORTED_QAM16 = replace(QAM16, name="Distorted 16-QAM", link="amplified", snr_db=18.7)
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
    "Butterfly",
    "butterfly",
    "16qam",
    25,
    settings={"inputs": 2, "outputs": 2},
    samples_per_symbol=2,
    snr_db=13,
    link="coherent",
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
    Race(DEFAULT, 2, LMS["bpsk", 11], "liquid-dsp"),
    *(Race(job, 1.5, LMS["bpsk", 11], "liquid-dsp") for job in (CLEAR, DISTORTED, SEQUENCE["bpsk"])),
    *(Race(job, 2, DFE["bpsk"], "GNU Radio") for job in (DEFAULT, PAM4)),
    *(Race(job, 2, DFE["qpsk"], "GNU Radio") for job in (QPSK, QAM16)),
    *(Race(job, 1.2, DFE["bpsk"], "GNU Radio") for job in (DISTORTED, DISTORTED_PAM4)),
    Race(DISTORTED_QAM16, 1.2, DFE["qpsk"], "GNU Radio"),
    *(Race(job, target, DFE["qpsk"], "GNU Radio") for job, target in zip(CODED, (1, 0.5), strict=True)),
    Race(TURBO, 4, TURBO),
    *(Race(job, 1, RLS["qpsk"], "liquid-dsp") for job in HF),
    Race(SLICER, 4, DFE["bpsk"], "GNU Radio"),
    *(Race(job, 2, RLS["qpsk"], "liquid-dsp") for job in (FADING, BURSTS)),
    Race(PAPER, 300, PAPER),
    *(Race(job, 2, job) for job in [*LMS.values(), CMA, VOLTERRA]),
    *(Race(job, 4, job) for job in [*DFE.values(), *RLS.values()]),
    *(Race(job, 2, job) for job in SEQUENCE.values()),
]

UNTUNED = [
    *(replace(DEFAULT, name=f"{taps} taps", settings={"taps": taps}) for taps in (50, 100, 200)),
    *(
        replace(DISTORTED, name=f"{hidden} hidden units, distorted", settings={"hidden": hidden})
        for hidden in (32, 64, 128)
    ),
    Job("Half-symbol spacing", samples_per_symbol=2),
    Job("8-PSK", modulation="8psk", channel=MILD_CHANNEL, snr_db=15, **NEAR_1E_3),
    Job("64-QAM", modulation="64qam", channel=(1,), snr_db=22.5, **NEAR_1E_3),
    replace(QPSK, name="QPSK on Proakis C, which needs all 64 states", channel=PROAKIS_C, snr_db=15.5),
    LLRS,
    Job("Silence", link="silent"),
]
