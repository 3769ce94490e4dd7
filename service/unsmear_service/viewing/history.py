"""A session's learning curves, bounded in size and fine where things happen quickly."""

import math
import secrets
import time
from dataclasses import asdict
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from unsmear.results import Event, Metrics
from unsmear_client.protocol.messages import Point
from unsmear_service.sessions.record import SavedHistory
from unsmear_service.viewing.conditions import Conditions

MAX_POINTS = 600
MAX_EVENTS = 100
FIRST_EVENTS = 10
"""Those of the start, which a lock that comes and goes must not push out."""

_FIELDS = tuple(Point.model_fields)
_ROW_OF = attrgetter(*_FIELDS)
_FINEST_GAP = 4
_GAP_GROWTH = 8  # each gap is this fraction of the symbols since the last event
_LONGEST_PAUSE = 0.25  # seconds
_CUTS_A_SECOND = 200  # a lock that flaps must not slow the stream


class Cursor(NamedTuple):
    """How much of a history a reader has."""

    edition: str
    symbols: int
    events: int
    links: int


class History:
    """Points at growing distances from the start and from each event, and a few each second between."""

    def __init__(self, saved: SavedHistory) -> None:
        columns = {name: np.frombuffer(column, "<f8") for name, column in saved.points.items()}
        self._count = len(columns.get("symbols", ()))
        self._points = np.empty((MAX_POINTS, len(_FIELDS)), "<f8")
        for index, name in enumerate(_FIELDS):
            self._points[: self._count, index] = columns.get(name, np.nan)
        self._newest = int(self._points[self._count - 1, 0]) if self._count else 0
        self._events = [Event(**event) for event in saved.events]
        self._events_seen = len(self._events)
        self._origin = saved.origin
        self.conditions = Conditions(saved.conditions)
        self._edition = secrets.token_hex(4)
        self._due_symbol = self._newest + _FINEST_GAP
        self._due_time = self._refill_time = 0.0
        self._cuts_left = _CUTS_A_SECOND

    def saved(self) -> SavedHistory:
        points = {name: self._points[: self._count, index].tobytes() for index, name in enumerate(_FIELDS)}
        return SavedHistory(
            points=points, events=[*map(asdict, self._events)], origin=self._origin, conditions=self.conditions.saved()
        )

    def cut(self, symbols: int, available: int) -> int:
        """How many of the `available` symbols to process before the next `note`, given `symbols` so far."""
        wanted = max(self._due_symbol - symbols, _FINEST_GAP)
        # A block that is not much longer than the gap between points gives its point by ending.
        if available <= max(wanted, 2 * (symbols - self._origin) // _GAP_GROWTH) or not self._cuts_left:
            return available
        self._cuts_left -= 1
        return wanted

    def refine(self, symbols: int) -> None:
        """Take points densely again from here on."""
        self._origin = self._due_symbol = symbols

    def note(self, metrics: Metrics, events: tuple[Event, ...]) -> None:
        """Take a point if one is due."""
        if events:
            self._events.extend(events)
            del self._events[FIRST_EVENTS : FIRST_EVENTS - MAX_EVENTS]
            self._events_seen += len(events)
            self.refine(events[-1].symbol)
        now = time.monotonic()
        if (metrics.symbols < self._due_symbol and now < self._due_time) or metrics.symbols <= self._newest:
            return
        if self._count == MAX_POINTS:
            self._thin()
        self._points[self._count] = _ROW_OF(metrics)  # None becomes NaN
        self._count, self._newest = self._count + 1, metrics.symbols
        self._due_symbol = metrics.symbols + max(_FINEST_GAP, (metrics.symbols - self._origin) // _GAP_GROWTH)
        self._due_time = now + _LONGEST_PAUSE
        if now > self._refill_time:
            self._cuts_left, self._refill_time = _CUTS_A_SECOND, now + 1

    @property
    def end(self) -> Cursor:
        return Cursor(self._edition, self._newest, self._events_seen, self.conditions.links_seen)

    def up_to(self, cursor: Cursor) -> tuple[list[Point], list[Event]]:
        """What a reader at `cursor` should have."""
        points, events = self._split(cursor)
        return self._as_points(0, points), self._events[:events]

    def after(self, cursor: Cursor) -> tuple[list[Point], list[Event]]:
        """What a reader at `cursor` lacks."""
        points, events = self._split(cursor)
        return self._as_points(points, self._count), self._events[events:]

    def _split(self, cursor: Cursor) -> tuple[int, int]:
        points = np.searchsorted(self._points[: self._count, 0], cursor.symbols, "right")
        return int(points), max(min(cursor.events, FIRST_EVENTS), cursor.events - self._events_seen + len(self._events))

    def _as_points(self, start: int, stop: int) -> list[Point]:
        return [
            Point.model_validate({name: None if math.isnan(x) else x for name, x in zip(_FIELDS, row, strict=True)})
            for row in self._points[start:stop].tolist()
        ]

    def _thin(self) -> None:
        """Drop the points that would leave the least gap, seen from the last event before them and from the end."""
        symbols = self._points[:, 0]
        origins = np.unique([0, self._origin, *(event.symbol for event in self._events)])
        inner = np.arange(1, MAX_POINTS - 1, 2)  # never two neighbours
        gap = symbols[inner + 1] - symbols[inner - 1]
        origin = origins[np.searchsorted(origins, symbols[inner], "right") - 1]
        weight = np.where(origin == 0, 20, 1)  # the first convergence is what a viewer most wants to see
        loss = weight * gap / (symbols[inner] - origin + 8 * _FINEST_GAP)
        loss += gap / (symbols[-1] - symbols[inner]) + 50 * gap / symbols[-1]
        kept = np.delete(self._points, inner[np.argsort(loss)[: MAX_POINTS // 8]], axis=0)
        self._count = len(kept)
        self._points[: self._count] = kept
