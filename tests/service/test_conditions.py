"""A session remembers its links, and can say exactly when it converged."""

import numpy as np

from servers import wait_for
from unsmear import Block, Equalizer, Link
from unsmear.link.settings import LinkSettings
from unsmear_client.protocol.rest import NewSession
from unsmear_service.sessions.engine import Engine
from unsmear_service.sessions.fitting import first_record
from unsmear_service.sessions.record import Change, Checkpoint, SavedHistory
from unsmear_service.viewing.conditions import MAX_LINKS

LINK = {"snr_db": 18, "seed": 3, "symbol_rate": 50_000}


def run_to(session, samples):
    session.update(running=True)
    wait_for(lambda: session.refresh().samples > samples)
    return session.update(running=False).samples


def convergence(server, session):
    return server.http.get(f"/v1/sessions/{session.id}/convergence").json()["symbols"]


def steps(links):
    return [(step.symbol, step.link.snr_db) for step in links]


def test_viewers_get_each_change_of_link_once_with_its_symbol(client):
    session = client.create(link=LINK, running=False)
    updates = session.watch()
    next(updates)
    changed_at = run_to(session, 1000)
    session.update(link={"symbol_rate": 40_000})
    session.update(link={"snr_db": 9})
    assert steps(session.history.links) == [(0, 18)]
    assert steps(next(update.links for update in updates if update.links)) == [(changed_at, 9)]

    next(session.watch())
    assert steps(session.history.links) == [(0, 18), (changed_at, 9)]
    session.reset()
    next(session.watch())
    assert steps(session.history.links) == [(0, 9)]


def test_links_are_stored_within_a_bound_and_an_older_history_starts_with_the_present_one():
    engine = Engine(first_record(NewSession(link=LinkSettings())).checkpoint, [])
    for number in range(1, 2 * MAX_LINKS):
        engine.schedule([Change(number=number, position=10 * number, link=LinkSettings(snr_db=number))])
        while engine.changes_applied < number:
            engine.simulate(10)
    stored = Checkpoint.model_validate_json(engine.checkpoint().model_dump_json())
    older = stored.model_copy(update={"history": SavedHistory.model_validate_json("{}")})
    kept, begun = (Engine(checkpoint, []).history.conditions for checkpoint in (stored, older))
    assert steps(kept.links(0, kept.links_seen)) == [(10 * n, n) for n in range(MAX_LINKS, 2 * MAX_LINKS)]
    assert (steps(begun.links(0, begun.links_seen)), begun.start) == (steps(kept.links(0, kept.links_seen))[-1:], None)


def test_convergence_is_exact_or_else_unknown(server, client):
    equalizer, link = Equalizer(), Link(**LINK)
    while not (equalizer.metrics.symbols and equalizer.metrics.mse <= 0.1):
        equalizer.process(*link.generate(1))
    session = client.create(link=LINK, running=False)
    assert convergence(server, session) is None

    session.update(mode="frozen")
    run_to(session, 1000)
    session.update(mode="training")
    run_to(session, 20_000)
    assert session.info.metrics.mse < 0.1
    assert convergence(server, session) is None  # the change came first

    session.reset()
    run_to(session, 1000)
    session.update(link={"snr_db": 0}, mode="frozen")
    assert convergence(server, session) == equalizer.metrics.symbols
    session.load_state(equalizer.to_bytes())
    assert convergence(server, session) is None
    assert convergence(server, client.create()) is None


def test_the_search_for_convergence_keeps_up_with_the_session_until_a_change_ends_it(server, client):
    session = client.create(link=LINK | {"snr_db": 0, "symbol_rate": 10_000}, running=False)
    path = f"/v1/sessions/{session.id}/convergence"
    for samples in 500, 1500:
        run_to(session, samples)
        assert server.http.get(path).json() == {
            "symbols": None,
            "searched": session.info.metrics.symbols,
            "final": False,
        }
    session.update(link={"snr_db": 30})
    assert server.http.get(path).json() == {"symbols": None, "searched": session.info.metrics.symbols, "final": True}


def test_a_link_that_starts_to_fade_gets_its_pilots_and_resumes_exactly_from_any_checkpoint():
    steady = LinkSettings(snr_db=15, complex_samples=True)
    changes = [Change(number=1, position=3001, link=steady.replace(fading=5e-4))]
    engine, blocks = Engine(first_record(NewSession(link=steady)).checkpoint, changes), []
    while engine.position < 20_000:
        blocks.append(engine.simulate(1777).block)
        engine = Engine(Checkpoint.model_validate_json(engine.checkpoint().model_dump_json()), changes)

    equalizer, link = Equalizer(), Link(steady)
    before = equalizer.process(*link.generate(3001))
    link.update(fading=5e-4)
    after = equalizer.process(*link.generate(engine.position - 3001), np.arange(3001, engine.position) % 48 >= 32)
    np.testing.assert_array_equal(Block.join(blocks).soft, Block.join([before, after]).soft)
    assert engine.metrics == equalizer.metrics
    assert engine.metrics.recent_ber < 0.02


def test_a_running_link_takes_an_amplifier_and_a_filter_after_it(client):
    session = client.create(link=LINK | {"complex_samples": True}, running=False)
    changed_at, changes = run_to(session, 1000), {"distortion": "amplifier", "after": [1, [0, 0.5]]}
    assert session.update(link=changes).link.after == (1, (0, 0.5))
    link = Link(**LINK, complex_samples=True)
    link.generate(changed_at)
    link.update(**changes)
    expected = link.generate(run_to(session, changed_at + 1000) - changed_at)[0][-256:]
    np.testing.assert_allclose(np.array(next(session.watch()).received) @ [1, 1j], expected, atol=2e-3)
