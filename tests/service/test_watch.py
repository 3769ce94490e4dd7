"""The watch socket and the history behind it."""

import contextlib
import itertools
import time

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from streaming import chunks, next_of, settled, signal, soft_of
from unsmear import Equalizer
from unsmear.results import Event
from unsmear_service.sessions.record import SavedHistory
from unsmear_service.viewing.history import FIRST_EVENTS, MAX_EVENTS, MAX_POINTS, History


@pytest.mark.parametrize("size", [50, 3000, 20_000])
def test_a_viewer_sees_the_newest_symbols_beside_what_was_sent(client, size):
    samples, labels = signal(2 * size + 2500, snr_db=6)
    session = client.create()
    with session.connect() as stream:
        soft = soft_of(stream.process(*part) for part in chunks(samples, labels, size))
        update = next(session.watch())
    assert (update.start, len(update.decisions)) == (len(soft) - 256, 256)
    np.testing.assert_allclose(update.soft, soft[-256:], atol=1e-3)
    np.testing.assert_allclose(update.received, samples[-256:], atol=1e-3)
    assert update.reference == labels[update.start : len(soft)].tolist()


def test_a_late_viewer_gets_fine_curves_of_one_large_block(client):
    samples, labels = signal(100_000)
    session = client.create()
    list(session.stream([(samples, labels)]))
    next(session.watch())
    at = np.array([point.symbols for point in session.history.points])
    assert np.sum(at <= 100) >= 8
    assert np.all(np.diff(at) > 0)
    assert (2000, "decision_directed") in [(event.symbol, event.mode) for event in session.history.events]
    assert np.sum((at > 2000) & (at < 4000)) >= 5

    local, point = Equalizer(), session.history.points[10]
    local.process(samples[: point.symbols + local.latency], labels[: point.symbols + local.latency])
    assert (point.symbols, point.mse) == (local.metrics.symbols, local.metrics.mse)


def test_viewers_follow_changes_a_reset_and_the_end(server, client):
    session = client.create(link={"symbol_rate": 5000})
    with contextlib.ExitStack() as stack:
        viewers = [stack.enter_context(server.socket(f"/v1/sessions/{session.id}/watch")) for _ in range(2)]
        for viewer in viewers:
            assert [next_of(viewer, "session", "history", "update")["type"] for _ in range(3)] == [
                "session",
                "history",
                "update",
            ]
        session.update(mode="frozen")
        for viewer in viewers:
            assert next_of(viewer, "session")["session"]["mode"] == "frozen"
            events = itertools.chain.from_iterable(next_of(viewer, "update")["events"] for _ in range(40))
            assert any(event["mode"] == "frozen" for event in events)
        session.update(running=False)
        session.reset()
        assert next_of(viewers[0], "history")["points"] == []
        session.delete()
        with pytest.raises(ConnectionClosed, match="4404"):
            next_of(viewers[1])


def test_a_slow_reader_gets_the_newest_update_and_every_point(client):
    session = client.create(link={"symbol_rate": 1000}, running=False)
    with contextlib.closing(session.watch()) as updates:
        next(updates)
        session.update(running=True)
        time.sleep(0.4)
        symbols = session.update(running=False).metrics.symbols
        time.sleep(0.5)
        update = next(updates)
    next(session.watch())
    assert (update.metrics.symbols, update.points) == (symbols, session.history.points)


def test_the_demo_is_shared_and_runs_only_while_watched(client):
    demo = client.demo()
    assert client.demo().id == demo.id
    time.sleep(0.1)
    assert demo.refresh().samples == 0
    with contextlib.closing(demo.watch()) as updates:
        assert any(update.metrics.symbols > 100 for update in itertools.islice(updates, 100))
    assert settled(demo) < 20_000


def test_the_history_stays_bounded_and_keeps_its_start_and_its_last_event():
    history, metrics = History(SavedHistory()), Equalizer().metrics
    for burst in range(300):
        history.note(metrics, (Event(metrics.symbols, "lock", "decision_directed", burst % 2 == 0),))
        last_event = metrics.symbols
        for gap in np.geomspace(4, 1e5, 60).astype(int).tolist():
            metrics.symbols += gap
            history.note(metrics, ())
    points, events = history.up_to(history.end)
    at = np.array([point.symbols for point in points])
    assert (len(at) <= MAX_POINTS, len(events)) == (True, MAX_EVENTS)
    assert np.sum(at < 300) >= 4
    assert np.sum((at > last_event) & (at < last_event + 300)) >= 4
    assert np.diff(at).max() < at[-1] / 10


def test_the_first_events_outlast_any_number_of_later_ones_and_no_reader_gets_one_twice():
    history, metrics, cursors = History(SavedHistory()), Equalizer().metrics, []
    for symbol in range(300):
        cursors.append(history.end)
        history.note(metrics, (Event(symbol, "lock", "decision_directed", symbol % 2 == 0),))
    kept = [*range(FIRST_EVENTS), *range(300 - MAX_EVENTS + FIRST_EVENTS, 300)]
    for seen, cursor in enumerate(cursors):
        assert [event.symbol for event in history.after(cursor)[1]] == [symbol for symbol in kept if symbol >= seen]
