"""The files that commands write: their names, and that none is left half written."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from unsmear.errors import UnsmearError

STANDARD_STREAM = Path("-")
PICTURES = (".png", ".pdf", ".svg")

_STANDARD_INPUT = Path("/dev/stdin")  # leads to the file, if the shell has redirected one
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def target_for(template: Path, file: Path) -> Path:
    """The template, with the file's name less its extension in place of `{}`."""
    return Path(str(template).replace("{}", file.stem))


def check_targets(targets: Sequence[tuple[Path, Sequence[str]]], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, a target that is an input, that another would replace, or that has a wrong suffix."""
    from unsmear.files.sigmf import paired_files

    named = [_STANDARD_INPUT if path == STANDARD_STREAM else path for path in inputs]
    check_not_read([target for target, _ in targets], [file for path in named for file in (path, *paired_files(path))])
    taken = set()
    for target, suffixes in targets:
        if (identity := _identity(target)) in taken:
            raise UnsmearError(f"{target} would be written twice: put {{}} in it, for each file's own distinct name")
        if suffixes and target.suffix.lower() not in suffixes:
            raise UnsmearError(f"{target} must end in one of {', '.join(suffixes)}")
        taken.add(identity)


def check_not_read(targets: Sequence[Path], read: Sequence[Path]) -> None:
    """Refuse a target that is one of the files read, by any name or link."""
    sources = set(map(_identity, read))
    for target in targets:
        if _identity(target) in sources:
            raise UnsmearError(f"{target} is an input, and will not be overwritten")


def _identity(path: Path) -> object:
    """Equal for two names of one file."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


@contextmanager
def discarding_drafts_if_killed() -> Iterator[None]:
    """The handler raises nothing, since the compiler's callbacks would swallow it: it tidies up and dies."""
    from unsmear.files.writers import discard_drafts

    def die(number: int, _: FrameType | None) -> None:
        discard_drafts()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    fatal = [number for number in _ENDING_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]  # unlike under nohup
    for number in fatal:
        signal.signal(number, die)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
