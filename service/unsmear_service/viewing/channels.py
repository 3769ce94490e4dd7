"""The channel that a session's equalizer has learnt, and its link's true one. Both are fits, so they are paced."""

import math
import time
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unsmear import Equalizer, Link
from unsmear.estimation.least_squares import least_squares
from unsmear.link.settings import taps_of
from unsmear_client.protocol.messages import Channels, Response
from unsmear_service.sessions.encoding import to_brief_numbers
from unsmear_service.sessions.session import Session
from unsmear_service.sessions.workers import timed
from unsmear_service.viewing.history import History

_PERIOD_SECONDS = 0.2  # quick enough to look live
_SHARE_OF_A_CORE = 0.02  # for all the watched sessions of a node together
_LONGEST_PAUSE_SECONDS = 10.0  # for each of them, since one fit may have had to load a kernel
_WATCHED_SECONDS = 2.0  # after a viewer's last look
_MOST_UNKNOWNS = 512  # the fit's cost grows with their square
_FITTED_SYMBOLS = 2 * _MOST_UNKNOWNS  # also enough that distortion moves a tap by only a percent or so
_STILL_AND_CLEAN = {"carrier_offset": 0, "linewidth": 0, "rotation_rate": 0, "drift_period": 1e15, "snr_db": 200}

Stamp = tuple[int, int]
"""The symbols decided, and the changes applied."""


@dataclass
class Fitted:
    channels: Channels | None = None
    stamp: Stamp | None = None
    due: float = -math.inf


_FITTED: WeakKeyDictionary[History, Fitted] = WeakKeyDictionary()
"""A reset or an upload brings a new history, and so a new fit."""


async def fitted_channels(session: Session) -> Fitted:
    """The latest, made anew if the session has moved on and there is time for it."""
    engine, workers = session.engine, session.host.workers
    fitted, now = _FITTED.setdefault(engine.history, Fitted()), time.monotonic()
    if now < fitted.due or fitted.stamp == (engine.metrics.symbols, engine.changes_applied):
        return fitted
    fitted.due = now + _PERIOD_SECONDS
    async with session.turn:
        stamp, link = (engine.metrics.symbols, engine.changes_applied), engine.link and engine.link.to_bytes()
        learnt, seconds = await workers.run(lambda: timed(lambda: _learnt(engine.equalizer)))
    true, more_seconds = await workers.run(lambda: timed(lambda: _true(link) if link else None))
    fitted.channels, fitted.stamp = Channels.model_construct(learnt=learnt, true=true), stamp
    watched = sum(other.watched_at > now - _WATCHED_SECONDS for other in session.host.sessions.values())
    pause = min((seconds + more_seconds) / _SHARE_OF_A_CORE, _LONGEST_PAUSE_SECONDS)
    fitted.due = max(fitted.due, now + watched * pause)
    return fitted


def _learnt(equalizer: Equalizer) -> Response:
    channel = equalizer.channel
    return _response(channel.delays, channel.taps)


def _true(saved_link: bytes) -> Response | None:
    taps = present_taps(Link.from_bytes(saved_link))
    return None if taps is None else _response(np.arange(len(taps)), taps)


def present_taps(spare: Link) -> NDArray[Any] | None:
    """Of shape (delays, inputs, outputs). The link is held still and rid of noise, and what it then sends is fitted."""
    settings = spare.settings
    span = max(len(taps_of(settings.channel)), len(taps_of(settings.drift_to or ())))
    span += len(taps_of(settings.after or (1,))) - 1
    if span * settings.outputs > _MOST_UNKNOWNS:
        return None
    spare.update(**dict(settings.replace(**_STILL_AND_CLEAN, fading=None if settings.fading is None else 0)))
    samples, labels = spare.generate(_FITTED_SYMBOLS + span - 1)
    sent = settings.constellation.points[labels].reshape(len(labels), -1)
    windows = sliding_window_view(sent, span, axis=0)[..., ::-1].reshape(_FITTED_SYMBOLS, -1)
    with_offset = np.column_stack([windows, np.ones(_FITTED_SYMBOLS)])  # which distortion may add
    weights = least_squares(with_offset, samples.reshape(len(samples), -1)[span - 1 :])
    return weights[:-1].reshape(settings.outputs, span, settings.inputs).transpose(1, 2, 0)


def _response(delays: NDArray[Any], taps: NDArray[Any]) -> Response:
    paths = math.prod(taps.shape[1:])
    columns = taps.reshape(len(taps), paths) if paths > 1 else taps.ravel()
    return Response.model_construct(delays=delays.tolist(), taps=to_brief_numbers(columns))
