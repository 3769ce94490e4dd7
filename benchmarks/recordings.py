"""Times `unsmear equalize` on long files, each reader and the front end: the tables in the docs.

The long files need 2.3 GB in the temporary folder, and are deleted afterwards.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import sigmf
import soundfile
from tables import figure, machine, markdown, millions, publish

from unsmear import Equalizer, EqualizerSettings, Link
from unsmear.files.readers import read
from unsmear.files.samples import CHUNK, spans
from unsmear.frontend.front_end import FrontEnd

PATTERN = 125_000  # symbols: short enough for a pipe to see it loop


def fastest(work, repeats=3):
    """The least processor time that `work` takes."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def command(*arguments, stdin=None):
    """What `unsmear equalize` prints, its processor time, its wall time and its peak memory in MB."""
    start = time.perf_counter()
    words = [Path(sys.executable).with_name("unsmear"), "equalize", *arguments, "--json"]
    with subprocess.Popen(words, stdin=stdin, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return json.loads(printed), usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1e3


def piped(path, *options):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as source:
        return command("-", *options, stdin=source.stdout)


def long_files(folder):
    """A looped pattern at one sample a symbol, every symbol scored, beside `Equalizer.process` on the same samples."""
    samples, labels = Link(snr_db=16).generate(PATTERN)
    np.save(folder / "pattern.npy", labels)
    counts, rows = (40 * samples).round().astype(np.int8), []
    for datatype, turn, run in (("rf32_le", samples, command), ("ri8", counts, command), ("rf32_le", samples, piped)):
        options = [folder / "capture", "--datatype", datatype, "--reference", folder / "pattern.npy"]
        for megabytes in (4, 200, 2000):  # the first only fills the cache of compiled kernels
            with (folder / "capture").open("wb") as file:
                for _ in range(megabytes * 10**6 // turn.nbytes):
                    file.write(turn.data)
            printed, seconds, wall, memory = run(*options)
            if megabytes > 4:
                rate, own = printed["symbols"] / seconds, own_rate(printed["settings"], turn, labels)
                cells = [figure(wall), figure(seconds), figure(memory), millions(rate), f"{rate / own:.0%}"]
                name = f"{megabytes:,} MB of `{datatype}`{', through a pipe' if run is piped else ''}"
                rows.append([name, *cells, f"{printed['ber']:.1e}"])
    (folder / "capture").unlink()
    header = ["File", "Wall (s)", "CPU (s)", "Memory (MB)", "Million symbols/s", "Of the equalizer's own", "BER"]
    return markdown(header, rows)


def own_rate(settings, samples, labels):
    equalizer = Equalizer(**settings)
    equalizer.process(samples, labels)
    chunks = 800 * [samples]  # a long run, like the command's
    return len(chunks) * len(samples) / fastest(lambda: sum(equalizer.process(chunk).start for chunk in chunks), 1)


def readers(folder):
    values = np.random.default_rng(0).standard_normal(8_000_000).astype(np.float32)
    text = np.column_stack([np.arange(1_000_000) * 1e-9, values[:1_000_000]])
    counts = (values * 3000).astype("<i2")
    values.tofile(folder / "raw.f32")
    counts.tofile(folder / "raw.cs16")
    counts.tofile(folder / "pair.sigmf-data")
    recording = sigmf.SigMFFile(data_file=folder / "pair.sigmf-data", global_info={"core:datatype": "ci16_le"})
    recording.tofile(folder / "pair.sigmf-meta")
    soundfile.write(folder / "mono.wav", counts, 48_000)
    soundfile.write(folder / "mono.flac", counts, 48_000)
    np.save(folder / "array.npy", values)
    np.savez(folder / "arrays.npz", values)
    scipy.io.savemat(folder / "v5.mat", {"x": values})
    with h5py.File(folder / "v73.mat", "w", userblock_size=512) as file:
        file["x"] = values[None]
    with (folder / "v73.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    np.savetxt(folder / "commas.csv", text, fmt="%.6e", delimiter=",", header="time,volts", comments="")
    (folder / "semicolons.csv").write_text((folder / "commas.csv").read_text().replace(",", ";").replace(".", ","))
    kinds = {
        "raw.f32": "Raw `rf32_le`",
        "raw.cs16": "Raw `ci16_le`",
        "pair.sigmf-meta": "SigMF `ci16_le`, with its checksum verified",
        "mono.wav": "WAV, 16 bits",
        "mono.flac": "FLAC, 16 bits",
        "array.npy": ".npy",
        "arrays.npz": ".npz",
        "v5.mat": "MATLAB 5",
        "v73.mat": "MATLAB 7.3",
        "commas.csv": "CSV with a time column",
        "semicolons.csv": "The same with semicolons and decimal commas",
    }

    def read_all(name):
        samples = read(folder / name).samples
        return sum(len(samples[start:stop].copy()) for start, stop in spans(0, len(samples)))

    rows = [
        [kind, millions(read_all(name) / fastest(lambda name=name: read_all(name)))] for name, kind in kinds.items()
    ]
    return markdown(["Reader", "Million samples/s"], rows)


def front_end(_):
    rng, rows = np.random.default_rng(0), []
    cases = [
        ("Real baseband", 3.88, False, None),
        ("Real, on a carrier", 5, False, 1.25),
        ("Complex", 2, True, None),
        ("Complex", 8, True, None),
        ("Complex, on a carrier", 250, True, 30),
    ]
    for name, ratio, is_complex, carrier in cases:
        time_in_symbols = np.arange(8 * CHUNK) / ratio
        samples = rng.choice([-1.0, 1.0], len(time_in_symbols))[time_in_symbols.astype(int)]
        samples = samples * np.exp(2j * np.pi * (carrier or 0) * time_in_symbols)
        samples = samples.astype(np.complex64) if is_complex else samples.real.astype(np.float32)
        front = FrontEnd(EqualizerSettings(sample_rate=ratio, symbol_rate=1, carrier_frequency=carrier), is_complex)
        chunks = np.split(samples, 8)
        rate = len(samples) / fastest(lambda front=front, chunks=chunks: [list(front.steps(chunk)) for chunk in chunks])
        rows.append([name, f"{ratio:g}", millions(rate), millions(rate / ratio)])
    return markdown(["Front end", "Samples a symbol", "Million samples/s", "Million symbols/s"], rows)


def main():
    sections = {"long": long_files, "readers": readers, "frontend": front_end}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sections)
    parser.add_argument("--write", action="store_true", help="put the tables in the docs")
    options = parser.parse_args()
    print(f"{machine()}\n")
    for name in [options.only] if options.only else sections:
        with tempfile.TemporaryDirectory() as folder:
            table = sections[name](Path(folder))
        print(f"{table}\n", flush=True)
        if options.write:
            publish(f"recordings-{name}", table)


if __name__ == "__main__":
    main()
