"""The error for input that cannot be used."""


class UnsmearError(ValueError):
    """Bad samples, a bad reference, a bad file or bad saved state. The message names the cause."""
