"""How the service says no."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from itertools import islice
from typing import Any

from pydantic import ValidationError

from unsmear_client.protocol.rest import Problem

_MAX_COMPLAINTS = 5
_MAX_KEY_LENGTH = 40  # an unknown key is the one piece of input that a complaint repeats


class RefusalError(Exception):
    """A request that is not carried out. A socket is closed with the code 4000 + `status`."""

    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.field = field

    @property
    def problem(self) -> Problem:
        return Problem(detail=self.message, field=self.field)


def not_found() -> RefusalError:
    return RefusalError(HTTPStatus.NOT_FOUND, "there is no such session")


def moved() -> RefusalError:
    return RefusalError(HTTPStatus.MISDIRECTED_REQUEST, "the session has moved: connect again")


def too_many(message: str) -> RefusalError:
    return RefusalError(HTTPStatus.TOO_MANY_REQUESTS, message)


def describe(faults: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's first few complaints, as one line that quotes no input."""
    lines = []
    for fault in islice(faults, _MAX_COMPLAINTS):
        place = ".".join(str(part)[:_MAX_KEY_LENGTH] for part in fault["loc"])
        lines.append(f"{place}: {fault['msg'].removeprefix('Value error, ')}")
    return "; ".join(line.removeprefix(": ") for line in lines)


def cause(error: Exception) -> str:
    """What went wrong, in words."""
    if isinstance(error, ValidationError):
        return describe(error.errors(include_input=False))
    return str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"


@contextmanager
def refusing_bad_input() -> Iterator[None]:
    """Turn the library's complaints about input into status 422."""
    try:
        yield
    except ValueError as error:
        raise RefusalError(HTTPStatus.UNPROCESSABLE_ENTITY, cause(error)) from None
    except ArithmeticError as error:
        message = f"a setting is too large or too small to compute with: {error}"
        raise RefusalError(HTTPStatus.UNPROCESSABLE_ENTITY, message) from None
