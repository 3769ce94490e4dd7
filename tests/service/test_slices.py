"""Long blocks run in slices, which change no bit, take turns with other work, and can be stopped."""

import contextlib
import json
import math
import os
import socket
import struct

import numpy as np
import pytest

from forking import Server
from radio import random_labels, waveform
from servers import wait_for
from streaming import RLS, chunks, next_of, signal, soft_of, unbroken
from unsmear import Block, Equalizer, UnsmearError
from unsmear_client import Client, ServiceError
from unsmear_client.protocol.frames import Push, encode_push
from unsmear_client.protocol.rest import NewSession
from unsmear_service.sessions.engine import Engine
from unsmear_service.sessions.fitting import first_record
from unsmear_service.sessions.slicing import SlicedBlock

HEAVY = RLS | {"taps": 512, "training_symbols": 2**20}
ENDLESS = signal(2**20)
"""A minute or more of work for `HEAVY`, which trains on all of it."""

THREADS = 2 * min(os.cpu_count(), 8)
"""As many as the server has, on all but large machines."""

RAW = {"sample_rate": 2.5, "symbol_rate": 1}
SPACED = {"samples_per_symbol": 2}

HOLDING = """
import os
from unsmear_service.sessions import engine

take_turn, seconds = engine.Engine._take_turn, engine._TURN_SECONDS

def take_turn_unless_held(self, sliced):
    engine._TURN_SECONDS = -1 if os.path.exists({hold!r}) else seconds
    return take_turn(self, sliced)

engine.Engine._take_turn = take_turn_unless_held
"""


@pytest.fixture(scope="module")
def holding(tmp_path_factory):
    """A client, and a context within which its server gets no further than a block's first slice."""
    folder = tmp_path_factory.mktemp("holding")
    hold = folder / "hold"

    @contextlib.contextmanager
    def held():
        hold.touch()
        try:
            yield
        finally:
            hold.unlink()

    with Server(folder, prelude=HOLDING.format(hold=str(hold))) as server, Client(server.url) as client:
        yield client, held


def outcome(equalizer, process):
    """What a call gives, or None if it is refused, and the state that it leaves."""
    with contextlib.suppress(UnsmearError):
        block = process()
        return block.soft.tobytes(), block.events, equalizer.flush().soft.tobytes(), equalizer.metrics
    return None, equalizer.to_bytes()


def in_slices(equalizer, samples, reference, symbols):
    sliced = SlicedBlock(equalizer, samples, reference)
    while len(sliced.samples):
        sliced.process(symbols)
    assert len(sliced.outputs) > 5
    return Block.join(sliced.outputs)


@pytest.mark.parametrize("before", [0, 1])
@pytest.mark.parametrize("known", [0, 50, 100, 101, 102])
def test_slices_give_and_refuse_what_the_whole_block_would(before, known):
    labels = random_labels(110)
    samples = np.repeat(2.0 * labels - 1, 2)
    whole, cut = Equalizer(**SPACED), Equalizer(**SPACED)
    for equalizer in whole, cut:
        equalizer.process(samples[:before])
    part = samples[before:][:201], labels[:known]
    assert outcome(cut, lambda: in_slices(cut, *part, 7)) == outcome(whole, lambda: whole.process(*part))


@pytest.mark.parametrize(("scale", "unknown"), [(1e61, 0), (1, -1)], ids=["scale", "signs"])
def test_what_shows_only_after_some_slices_refuses_the_whole_block(scale, unknown):
    labels = random_labels(300).astype(int)
    part, cut = (np.repeat(2.0 * labels - 1, 2) * scale, np.where(labels, 1, unknown)), Equalizer(**SPACED)
    assert outcome(cut, lambda: in_slices(cut, *part, 7)) == (None, Equalizer(**SPACED).to_bytes())


@pytest.mark.parametrize(
    ("ahead", "known", "is_refused"),
    [(3000, 0, False), (3000, 40_000, False), (16_000, 38_000, False), (16_000, 46_000, True), (0, 9, True)],
)
def test_slices_of_raw_samples_keep_the_reference_in_step(ahead, known, is_refused):
    labels = random_labels(70_000)
    samples = waveform(2.0 * labels - 1, 2.5, ppm=-2000)
    whole, cut = Equalizer(**RAW), Equalizer(**RAW)
    for equalizer in whole, cut:
        equalizer.process(samples[:7500], labels[:ahead])
    part = samples[7500:107_500], labels[ahead:][:known]
    expected = outcome(whole, lambda: whole.process(*part))
    assert (expected[0] is None) == is_refused
    assert outcome(cut, lambda: in_slices(cut, *part, 900)) == expected


def test_quick_work_gets_longer_slices_within_a_bound(monkeypatch):
    engine = Engine(first_record(NewSession(link={})).checkpoint, ())
    monkeypatch.setattr(engine.history, "cut", lambda symbols, available: available)
    monkeypatch.setattr("unsmear_service.sessions.engine._TURN_SECONDS", -1)  # one slice a turn

    def slice_at(seconds_per_sample):
        engine.pace_slices(seconds_per_sample)
        start = engine.position
        return engine.simulate(2**20).position - start

    safe, inline = slice_at(math.inf), engine.short_samples
    assert slice_at(1e-3) == slice_at(0) == safe < slice_at(100e-9) < slice_at(1e-12) <= 4 * safe
    assert engine.short_samples == inline


def is_under_way(session, start=0):
    return start < session.refresh().samples < start + len(ENDLESS[0])


def test_a_block_that_turns_out_dear_lets_the_server_answer(holding):
    client, held = holding
    session = client.create(HEAVY)
    with session.connect() as stream:
        session.update(mode="frozen")
        for part in chunks(*signal(300_000), 100_000):
            stream.process(*part)
        session.update(mode="training")
        with held():
            stream.send(*signal(1500))
            wait_for(lambda: session.refresh().samples > 300_000)
            assert session.info.samples < 301_500
        assert stream.receive().metrics.trained_symbols > 1000


def test_endless_blocks_starve_nobody_and_end_with_their_sessions(server, client):
    heavy, parts = [client.create(HEAVY) for _ in range(THREADS + 2)], chunks(*signal(3000), 1000)
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(server.socket(f"/v1/sessions/{session.id}/stream")) for session in heavy]
        for stream in streams:
            stream.send(encode_push(Push(*ENDLESS)))
        wait_for(lambda: all(map(is_under_way, heavy)))
        np.testing.assert_array_equal(soft_of(client.create().stream(parts)), soft_of(unbroken(parts)))
        assert next(heavy[0].watch()).metrics.symbols < len(ENDLESS[0])
        for session in heavy:
            session.delete()
    with pytest.raises(ServiceError, match="no such session"):
        heavy[0].refresh()


@pytest.mark.parametrize("waiting", [0, 3])
def test_a_block_stops_when_its_client_has_gone(server, client, waiting):
    """With messages waiting the server does not read, and so does not see the connection end."""
    session = client.create(HEAVY)
    with server.socket(f"/v1/sessions/{session.id}/stream", close_timeout=0) as stream:
        stream.send(encode_push(Push(*ENDLESS)))
        wait_for(lambda: is_under_way(session))
        for _ in range(waiting):
            stream.send(json.dumps({"samples": [1]}))
        session.update(mode="frozen")
        stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        stream.socket.shutdown(socket.SHUT_RDWR)
    wait_for(lambda: not session.refresh().streaming)
    assert is_under_way(session)
    with server.socket(f"/v1/sessions/{session.id}/stream") as stream:
        stream.send(json.dumps({"samples": [1] * 100}))
        assert next_of(stream, "block")["metrics"]["mode"] == "frozen"


def test_a_change_made_within_a_block_applies_after_it(holding):
    client, held = holding
    parts, session = chunks(*signal(3000), 2000), client.create()
    with session.connect() as stream:
        with held():
            stream.send(*parts[0])
            wait_for(lambda: session.refresh().samples)
            assert session.update(mode="frozen").samples < 2000
        blocks = [stream.receive(), stream.process(*parts[1]), stream.flush()]
    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts, {1: "frozen"})))
