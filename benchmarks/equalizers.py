"""The equalizers in process: against the peers, and at settings that nobody tuned for."""

from contenders import PEERS, UNSMEAR, MissingPeerError
from jobs import BUTTERFLY, DEFAULT, RACES, UNTUNED
from tables import duration, figure, machine, markdown, millions, verdict

BUTTERFLY_TARGETS = {"QAMpy": 2, "OptiCommPy": 10}
AVX2_ONLY = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}


def against_peers(wanted, peers=PEERS):
    races = [race for race in RACES if wanted(race.job.name)]
    ours = UNSMEAR.timings([race.job for race in races])
    theirs, missing = {}, []
    for peer in peers:
        try:
            theirs[peer.name] = peer.timings([race.peer_job for race in races if peer.does(race.peer_job)])
        except MissingPeerError as reason:
            missing.append(f"\n\n{peer.name} is missing, so no ratio counts it: {reason}.")
    header = ["Job", "dB", "BER", "unsmear", *theirs, "Ratio", "Target"]
    return markdown(header, [race_row(race, ours[race.job.name], theirs) for race in races]) + "".join(missing)


def race_row(race, timing, theirs):
    job, ours = race.peer_job.name, timing.rate
    rivals = {peer: jobs[job].rate for peer, jobs in theirs.items() if job in jobs and race.peer in (None, peer)}
    fastest = max(filter(None, rivals.values()), default=None)
    return [
        job if race.job is race.peer_job else f"{race.job.name}, against {job}",
        f"{race.job.snr_db:g}",
        "" if race.job.kind == "cma" else f"{timing.ber:.1e}" if timing.ber else "0",
        millions(ours),
        *(millions(rivals[peer]) if peer in rivals else "" for peer in theirs),
        *(verdict(ours / fastest, race.target) if ours and fastest else ["", f"≥ {race.target:g}"]),
    ]


def butterflies(peers):
    ours = UNSMEAR.timings([BUTTERFLY])[BUTTERFLY.name]
    rows = [["unsmear", millions(ours.rate), f"{ours.ber:.2e}", "", ""]]
    for peer in (peer for peer in peers if peer.does(BUTTERFLY)):
        try:
            theirs = peer.timings([BUTTERFLY])[BUTTERFLY.name]
        except MissingPeerError as reason:
            rows.append([peer.name, f"missing: {reason}", "", "", ""])
            continue
        ratio = (
            verdict(ours.rate / theirs.rate, BUTTERFLY_TARGETS[peer.name]) if ours.rate and theirs.rate else ["", ""]
        )
        rows.append([peer.name, millions(theirs.rate), f"{theirs.ber:.2e}", *ratio])
    return markdown(["Contender", "Million pairs of symbols a second", "BER", "Our speed over it", "Target"], rows)


def untuned(wanted):
    timings = UNSMEAR.timings([DEFAULT, *(job for job in UNTUNED if wanted(job.name))])
    if wanted(name := "Compiled for AVX2 only") and "AVX-512" in machine():
        timings[name] = UNSMEAR.timings([DEFAULT], **AVX2_ONLY)[DEFAULT.name]
    default = timings[DEFAULT.name].rate
    rows = [
        [name, millions(case.rate), figure(default / case.rate) if case.rate and default else "", duration(case.start)]
        for name, case in timings.items()
    ]
    return markdown(["Case", "Million symbols a second", "Cost against the default", "First 12,000 symbols"], rows)
