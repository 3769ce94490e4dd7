"""The very symbol at which a session converged.

The history has points only where blocks ended, and reading the MSE after every symbol would slow the stream a
hundredfold. But an equalizer and a link that start from their seeds do the same again, so they are run once more.
"""

import time
from functools import partial
from weakref import WeakKeyDictionary

from unsmear import Equalizer, Link
from unsmear.settings import EqualizerSettings
from unsmear_client.protocol.rest import Convergence
from unsmear_service.sessions.record import Start
from unsmear_service.sessions.session import Session
from unsmear_service.viewing.conditions import Conditions

CONVERGED_MSE = 0.1
"""−10 dB, as in the AECBP paper."""

_BLOCK = 256  # symbols between two looks at the clock
_PATIENCE_SECONDS = 3.0  # of processor time, which is enough for some 100,000 symbols


class _Search:
    """A second run, which goes on where the last question left it. So asking again and again costs no more."""

    def __init__(self, settings: EqualizerSettings, start: Start) -> None:
        self._equalizer, self._link = Equalizer(settings), Link(start.link)
        self._equalizer.set_mode(start.mode)
        self._equalizer.compile()
        self._seconds_left = _PATIENCE_SECONDS

    def up_to(self, end: int, *, is_last: bool) -> Convergence:
        equalizer, link, deadline = self._equalizer, self._link, time.thread_time() + self._seconds_left
        while link.symbols < end and time.thread_time() < deadline:
            samples, labels = link.generate(min(_BLOCK, end - link.symbols))
            pilots = link.pilots(len(labels))
            for at in range(len(labels)):
                one = slice(at, at + 1)
                equalizer.process(samples[one], labels[one], None if pilots is None else pilots[one])
                metrics = equalizer.metrics
                if metrics.symbols and metrics.mse <= CONVERGED_MSE:
                    return Convergence(symbols=metrics.symbols, searched=metrics.symbols, final=True)
        self._seconds_left = deadline - time.thread_time()
        return Convergence(symbols=None, searched=equalizer.metrics.symbols, final=is_last or self._seconds_left <= 0)


_SEARCHES: WeakKeyDictionary[Conditions, _Search | Convergence] = WeakKeyDictionary()
"""Under way or done. A reset or an upload brings new conditions, and so a new search."""


async def find_convergence(session: Session, _: bytes) -> bytes:
    async with session.turn:
        engine = session.engine
        search = partial(_search, engine.settings, engine.history.conditions, session.info().samples)
    return (await session.host.workers.analyse(search)).model_dump_json().encode()


def _search(settings: EqualizerSettings, conditions: Conditions, sent: int) -> Convergence:
    """Among the symbols before anything was changed."""
    start = conditions.start
    if start is None or not sent:  # until the first symbol, a change is part of the start
        return Convergence(symbols=None, searched=0, final=start is None)
    search = _SEARCHES.get(conditions) or _Search(settings, start)
    if isinstance(search, Convergence):
        return search
    found = search.up_to(start.until or sent, is_last=start.until is not None)
    _SEARCHES[conditions] = found if found.final else search
    return found
