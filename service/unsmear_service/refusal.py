"""How the service says no."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from pydantic import ValidationError


class RefusalError(Exception):
    """A request that is not carried out. A socket is closed with the code 4000 + `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


def not_found() -> RefusalError:
    return RefusalError(HTTPStatus.NOT_FOUND, "there is no such session")


def moved() -> RefusalError:
    return RefusalError(HTTPStatus.MISDIRECTED_REQUEST, "the session has moved: connect again")


def describe(faults: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's first few complaints, as one line that quotes no input."""
    lines = (
        f"{'.'.join(str(part)[:40] for part in fault['loc'])}: {fault['msg'].removeprefix('Value error, ')}"
        for fault, _ in zip(faults, range(5), strict=False)
    )
    return "; ".join(line.removeprefix(": ") for line in lines)


def cause(error: ValueError) -> str:
    """What was wrong with the input, in words."""
    return describe(error.errors(include_input=False)) if isinstance(error, ValidationError) else str(error)


@contextmanager
def refusing_bad_input() -> Iterator[None]:
    """Turn the library's complaints about input into status 422."""
    try:
        yield
    except ValueError as error:
        raise RefusalError(HTTPStatus.UNPROCESSABLE_ENTITY, cause(error)) from None
