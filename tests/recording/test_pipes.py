"""Recordings that are still coming in, and the command's standard input and output."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from radio import random_labels, through_channel, turned, waveform, with_noise
from streams import packets
from unsmear import EqualizerSettings, equalize
from unsmear.constellation import CONSTELLATIONS
from unsmear.recording.streaming import equalize_stream
from unsmear.results import Block
from unsmear.training.search import checked_reference

LABELS = random_labels(100_000)
SAMPLES = through_channel(LABELS).astype("<f4")


def streamed(samples, reference, size=7001, pilots=False, **settings):
    blocks, chunks = [], iter(np.split(samples, range(size, len(samples), size)))
    given = EqualizerSettings(**settings)
    sought = checked_reference(reference, given, None, pilots)
    _, summary = equalize_stream(chunks, sought, given, blocks.append, lambda *_: None)
    return Block.join(blocks), summary


@pytest.mark.parametrize("size", [999, 100_000])
def test_a_stream_gives_what_the_file_gives_however_it_is_cut(size):
    labels = np.tile(LABELS[:40_000], 3)[5000:]
    samples = through_channel(labels, snr_db=11)
    whole, (block, summary) = equalize(samples, LABELS[:40_000]), streamed(samples, LABELS[:40_000], size)
    assert np.array_equal(block.decisions, whole.decisions)
    assert (summary.metrics.symbols, summary.after.bits) == (len(labels), whole.after.bits)
    assert summary.after.bit_errors == whole.after.bit_errors > 0


def test_a_late_reference_is_awaited_and_a_slip_is_followed():
    samples = np.concatenate([through_channel(random_labels(50_000, seed=1)), np.delete(SAMPLES, 90_000)])
    _, summary = streamed(samples, LABELS)
    assert (summary.offset, summary.slips) == (50_000, (pytest.approx(140_000, abs=20),))
    assert summary.after.bit_errors < 20 < 97_000 < summary.after.bits


def test_the_front_end_and_the_mirror_run_on_past_the_head():
    labels, rates = random_labels(50_000, "qpsk"), {"sample_rate": 3, "symbol_rate": 1}
    samples = with_noise(turned(waveform(CONSTELLATIONS["qpsk"].points[labels], 3, ppm=300), 0.002), 20).conj()
    block, summary = streamed(samples, labels[:3000], modulation="qpsk", structure="linear", **rates)
    assert np.array_equal(block.decisions[:-5], labels[: len(block.decisions) - 5])
    assert (len(block.decisions), summary.clock_offset) == (pytest.approx(50_000, abs=2), pytest.approx(300, abs=10))


@pytest.fixture
def command(tmp_path):
    np.save(tmp_path / "sent.npy", LABELS[:2000])
    started = []

    def start(options):
        words = [Path(sys.executable).with_name("unsmear"), "equalize", "-", "--datatype", "rf32_le", *options.split()]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen([*words, "--reference", "sent.npy"], cwd=tmp_path, **pipes))
        return started[0]

    yield start
    with started[0]:
        started[0].kill()


def test_decisions_come_out_while_the_input_is_open_and_ctrl_c_keeps_the_summary(command):
    process = command("--output - --json")
    with ThreadPoolExecutor() as threads:
        early = threads.submit(process.stdout.read, len(LABELS) - 3000)  # the preamble may come again
        process.stdin.write(SAMPLES.tobytes())
        process.stdin.flush()
        try:
            decisions = early.result(timeout=200)
        finally:
            process.send_signal(signal.SIGINT)
            process.stdin.close()
    assert decisions + process.stdout.read() == LABELS.tobytes()
    assert (json.loads(process.stderr.read())["symbols"], process.wait()) == (len(LABELS), 0)


def test_sigterm_leaves_no_draft(command, tmp_path):
    process = command("--output out.npy")
    while not list(tmp_path.glob(".*.part")):
        assert process.poll() is None
        time.sleep(0.05)
    process.terminate()
    assert (process.wait(), [path.name for path in tmp_path.iterdir()]) == (-signal.SIGTERM, ["sent.npy"])


def test_pilots_train_past_the_head():
    reference = np.where(np.arange(len(LABELS)) % 100 < 30, LABELS, 255)
    samples = SAMPLES * np.where(np.arange(len(LABELS)) < 80_000, 1, -1)  # only a pilot can tell
    block, summary = streamed(samples, reference, pilots=True)
    assert (summary.metrics.trained_symbols, summary.after) == (30_000, None)
    assert np.array_equal(block.decisions[82_000:], LABELS[82_000:])


def test_bursts_are_listed_past_the_head():
    preamble = random_labels(64, "qpsk", seed=1)
    clean, sent, starts = packets(preamble, 12, gaps=(3000, 4000))
    block, summary = streamed(with_noise(clean, 22), preamble, modulation="qpsk")
    assert [burst.start for burst in summary.bursts] == starts
    assert min(burst.snr_db for burst in summary.bursts) > 20
    assert np.array_equal(block.decisions[sent >= 0], sent[sent >= 0])


def test_bursts_that_lie_further_apart_than_the_head_are_all_found():
    preamble = random_labels(64, "qpsk", seed=1)
    clean, sent, starts = packets(preamble, 4, gaps=(40_000, 50_000))
    block, summary = streamed(with_noise(clean[starts[0] - 500 :], 22), preamble, modulation="qpsk")
    assert [burst.start + starts[0] - 500 for burst in summary.bursts] == starts
    assert np.array_equal(block.decisions[sent[starts[0] - 500 :] >= 0], sent[sent >= 0])
