"""Finds the setting that a refusal is about, by trying the request without each.

A rule that joins several settings has no one place in pydantic's errors, and its words need not name any.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from unsmear.link.settings import SIGNAL_SETTINGS
from unsmear_service.refusal import RefusalError, refusing_bad_input

_PARTS = ("equalizer", "link")
_NAME = re.compile(r"\w{1,40}")  # a key that could be a setting's; no other is repeated to the client
_MOST_TRIALS = 24  # more settings than people give at once, and few enough that a refusal stays cheap

Body = dict[str, Any]
Result = TypeVar("Result")


def checked(use: Callable[[Body], Result], body: Body) -> Result:
    """Use a request's body, or refuse it with the field at fault."""
    try:
        with refusing_bad_input():
            return use(body)
    except RefusalError as refusal:
        refusal.field = field_at_fault(use, body)
        raise


def field_at_fault(use: Callable[[Body], object], body: Body) -> str | None:
    """The one without which the body is taken, or else meets another complaint. Those that it names come first."""
    complaint = _complaint(use, body)
    words = _NAME.findall(complaint or "")
    paths = [path for path in _paths(body) if _NAME.fullmatch(path[-1])]
    paths.sort(key=lambda path: words.index(path[-1]) if path[-1] in words else len(words))
    suspect = None
    for path in paths[:_MOST_TRIALS] if complaint else ():
        remaining = _complaint(use, _without(body, path))
        if remaining is None:
            return ".".join(path)
        if remaining != complaint:
            suspect = suspect or ".".join(path)
    return suspect


def _complaint(use: Callable[[Body], object], body: Body) -> str | None:
    try:
        with refusing_bad_input():
            use(body)
    except RefusalError as refusal:
        return refusal.message
    return None


def _paths(body: Body) -> Iterator[tuple[str, ...]]:
    for key, value in body.items():
        yield from ((key, name) for name in value) if key in _PARTS and isinstance(value, dict) else [(key,)]


def _without(body: Body, path: tuple[str, ...]) -> Body:
    """A setting of the signal goes from both parts, since either would give it to the other."""
    *within, name = path
    if not within:
        return {key: value for key, value in body.items() if key != name}
    parts = [part for part in (_PARTS if name in SIGNAL_SETTINGS else within) if isinstance(body.get(part), dict)]
    return body | {part: _without(body[part], (name,)) for part in parts}
