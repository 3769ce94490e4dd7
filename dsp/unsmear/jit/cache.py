"""Keeps compiled code on disk, so that neither a damaged file nor a full disk stops a program."""

import contextlib
import os
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path

READY_MADE = Path(__file__).with_name("ready_made")
"""What a wheel brings along. A checkout has no such folder."""
SUFFIX = ".kept"


def read(name: str) -> bytes | None:
    return next(filter(None, (read_in(folder, name) for folder in (READY_MADE, *_folders()))), None)


def read_in(folder: Path, name: str) -> bytes | None:
    with contextlib.suppress(OSError, zlib.error):  # its checksum matters: damaged machine code would crash the process
        return zlib.decompress((folder / f"{name}{SUFFIX}").read_bytes())
    return None


def write(name: str, content: bytes) -> None:
    """To the first folder that takes it, if any does."""
    for folder in _folders():
        draft = folder / f"{name}.{secrets.token_hex(4)}"
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(zlib.compress(content))
                draft.replace(folder / f"{name}{SUFFIX}")
                return
            finally:
                draft.unlink(missing_ok=True)


@contextlib.contextmanager
def turn_at(name: str) -> Iterator[None]:
    """Wait for any other process that is making this file. Where there are no locks, both make it."""
    with contextlib.ExitStack() as held:
        for path in (folder / f"{name}.lock" for folder in _folders() if hasattr(os, "lockf")):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                os.lockf(held.enter_context(path.open("w")).fileno(), os.F_LOCK, 0)
                held.callback(path.unlink, missing_ok=True)
                break
        yield


def _folders() -> Iterator[Path]:
    """Those that numba would choose."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "unsmear")
    else:
        yield Path(__file__).with_name("__pycache__") / "kernels"
        from platformdirs import user_cache_path  # late: most starts never look there

        yield user_cache_path("unsmear") / "kernels"
