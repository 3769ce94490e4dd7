import re
import signal
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
import zmq

from programs import bridge, run_flowgraph
from radio import random_labels, waveform, with_noise
from servers import UNSMEAR
from streams import framed, packets
from unsmear import Equalizer, Link
from unsmear.constellation import CONSTELLATIONS
from unsmear.references.patterns import Pattern


@contextmanager
def flowgraph_ends(bridged):
    """The two sockets that GNU Radio's blocks would open."""
    with zmq.Context() as context, context.socket(zmq.PUSH) as push, context.socket(zmq.PULL) as pull:
        push.linger, push.sndtimeo, pull.rcvtimeo = 0, 30_000, 120_000
        push.bind(bridged.source)
        pull.connect(bridged.sink)
        yield push, pull


def receive(pull, size):
    data = b""
    while len(data) < size:
        data += pull.recv()
    return data


def test_gnu_radio_gets_the_decisions_of_a_run_in_python(server, tmp_path):
    with bridge(server, "--datatype", "rf32", "--reference", "prbs23") as bridged:
        samples, decisions, _ = run_flowgraph(bridged, tmp_path, 2_000_000)
    sent = Pattern.of_prbs("prbs23", CONSTELLATIONS["bpsk"]).labels[: len(samples)]
    np.testing.assert_array_equal(decisions, Equalizer().process(samples, sent).decisions[:2_000_000])
    assert np.mean(decisions != sent[:2_000_000]) < 2e-3


def test_gnu_radios_own_qpsk_labels_work_and_another_map_is_reported(server, tmp_path):
    sent = Pattern.of_prbs("prbs23", CONSTELLATIONS["qpsk"]).labels[:50_000]

    def run(modulation):
        with bridge(server, "--datatype", "cf32", "--reference", "prbs23", modulation) as bridged:
            decisions = run_flowgraph(bridged, tmp_path, 50_000, "bridge_qpsk", "cf32")[1]
            bridged.send_signal(signal.SIGINT)
            return np.mean(decisions != sent), bridged.communicate(timeout=30)[0]

    round_the_circle = "--modulation=-1-1j,1-1j,1+1j,-1+1j"
    advice = re.search(r"Start again with (\S+)", run(round_the_circle)[1])[1]
    for modulation in (advice, "--modulation=qpsk"):  # the second is its mirror image, which training undoes
        wrong, said = run(modulation)
        assert (wrong < 5e-3, "reference" in said) == (True, False)


def test_several_streams_are_vectors(server, tmp_path):
    kind = {"modulation": "qpsk", "inputs": 2, "outputs": 2}
    samples, labels = Link(**kind).generate(6000)
    labels.tofile(tmp_path / "sent")
    expected = Equalizer(**kind).process(samples, labels).decisions.tobytes()
    options = [f"--{name}={value}" for name, value in kind.items()]
    with (
        bridge(server, "--datatype", "cf32", "--reference", tmp_path / "sent", *options) as bridged,
        flowgraph_ends(bridged) as (push, pull),
    ):
        for message in np.split(samples, [1, 2500]):
            push.send(message.tobytes())
        assert receive(pull, len(expected)) == expected
        push.send(samples[0, 0].tobytes())
        assert "Vector Length is 2" in bridged.communicate(timeout=30)[0]


def test_bursts_are_decoded_from_their_preamble_alone(server):
    preamble = random_labels(32, "qpsk", seed=1)
    clean, labels, _ = packets(preamble, 10)
    options = "--datatype", "cf32", "--modulation", "qpsk", "--preamble", ",".join(map(str, preamble))
    with bridge(server, *options) as bridged, flowgraph_ends(bridged) as (push, pull):
        push.send(with_noise(np.pad(clean, (0, 1000)), 26).astype(np.complex64).tobytes())
        decisions = np.frombuffer(receive(pull, len(labels)), np.uint8)[: len(labels)]
    np.testing.assert_array_equal(decisions[labels >= 0], labels[labels >= 0])


def test_two_streams_find_their_frame(server):
    frame, labels = framed(10_000, 32, 200, outputs=2)
    samples = with_noise((CONSTELLATIONS["qpsk"].points[labels] @ [[0.8, 0.6j], [0.6j, 0.8]]).ravel(), 22)[2 * 77 :]
    options = "--datatype", "cf32", "--modulation", "qpsk", "--inputs", "2", "--outputs", "2"
    rows = ";".join(f"{first},{second}" for first, second in frame)
    with bridge(server, *options, "--frame", rows) as bridged, flowgraph_ends(bridged) as (push, pull):
        push.send(samples.astype(np.complex64).tobytes())
        decisions = np.frombuffer(receive(pull, 16_000), np.uint8)[:16_000].reshape(-1, 2)
    np.testing.assert_array_equal(decisions[4000:], labels[4077:8077])


def test_messages_of_any_length_a_preamble_and_the_flush_on_stopping(server, client, tmp_path):
    samples, labels = Link(snr_db=14).generate(20_000)
    samples = np.round(3000 * samples).astype(np.int16)
    labels[:1500].tofile(tmp_path / "preamble")
    equalizer = Equalizer(training_symbols=1000)
    body, tail = equalizer.process(samples, labels[:1500]).soft.tobytes(), equalizer.flush().soft.tobytes()
    before = len(client.sessions())

    options = "--datatype", "ri16", "--output", "soft", "--training-symbols", 1000
    with (
        bridge(server, *options, "--reference", tmp_path / "preamble") as bridged,
        flowgraph_ends(bridged) as (push, pull),
    ):
        for message in np.split(samples, [0, 1, 2, 700, 1499, 1501, 9000]):
            push.send(message.tobytes())
        assert receive(pull, len(body)) == body
        bridged.send_signal(signal.SIGINT)
        assert receive(pull, len(tail)) == tail
        assert bridged.wait(30) == 0
        assert f"20,000 symbols, {equalizer.metrics.bit_errors} errors in 500 bits" in bridged.stdout.read()
    assert len(client.sessions()) == before


def test_a_looped_reference_keeps_pace_with_a_recovered_clock(server, tmp_path):
    pattern = random_labels(5000)
    pattern.tofile(tmp_path / "pattern")
    sent = np.tile(pattern, 12)
    samples = with_noise(waveform(2.0 * sent - 1, 5, ppm=300), 15).astype(np.float32)
    options = "--datatype", "rf32", "--sample-rate", 48_000, "--symbol-rate", 9600, "--loop"
    with (
        bridge(server, *options, "--reference", tmp_path / "pattern") as bridged,
        flowgraph_ends(bridged) as (push, pull),
    ):
        push.send(samples[:100].tobytes())
        push.send(samples[100:].tobytes())
        decisions = np.frombuffer(receive(pull, 55_000), np.uint8)
        bridged.send_signal(signal.SIGTERM)
        assert re.search(r" 0 errors in 5\d,\d{3} bits", bridged.communicate(timeout=30)[0])
    np.testing.assert_array_equal(decisions[2000:55_000], sent[2000:55_000])


def test_a_message_of_the_wrong_type_is_named_and_a_given_session_is_kept(server, client):
    session = client.create()
    with bridge(server, "--datatype", "rf32", "--session", session.id) as bridged, flowgraph_ends(bridged) as (push, _):
        push.send(bytes(6))
        assert bridged.wait(30) == 1
        assert "Error: a message of 6 bytes is no whole number of float32 samples" in bridged.stdout.read()
    assert session.refresh().samples == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--session", "any", "--taps", "5"], "either --session or"), (["--source", "nonsense"], "nonsense")],
)
def test_bad_options_get_one_line(server, options, cause):
    command = [UNSMEAR, "bridge", "--url", server.url, "--datatype", "rf32", *options]
    done = subprocess.run(command, env=server.variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
