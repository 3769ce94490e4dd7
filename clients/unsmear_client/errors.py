"""The error for what the service refuses. Bad input raises `UnsmearError`, and no service at all `ConnectionError`."""


class ServiceError(Exception):
    """A refusal. `status` is its HTTP status, also where it came as a socket's close code."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
