"""One recording's way from its file, or from standard input, to the files that were asked for."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import typer

from unsmear.constellation import NO_LABEL, Constellation
from unsmear.equalizer import Equalizer
from unsmear.errors import UnsmearError
from unsmear.files import writers
from unsmear.files.readers import read, read_columns
from unsmear.files.samples import columns
from unsmear.files.table import ChoiceNeededError
from unsmear.kinds import STRUCTURES
from unsmear.recording.loading import loaded_settings
from unsmear.recording.pipeline import decode
from unsmear.recording.preparation import Prepared, Progress, prepare
from unsmear.recording.streaming import equalize_stream
from unsmear.recording.summary import Summary
from unsmear.references.patterns import ReferenceKind, are_rails, as_written
from unsmear.results import Block
from unsmear.settings import MAX_OUTPUTS, EqualizerSettings
from unsmear.training.design import OF_THE_SIGNAL
from unsmear.training.search import Sought, checked_reference
from unsmear_cli.display import progress_stages
from unsmear_cli.standard_input import StandardInput
from unsmear_cli.targets import STANDARD_STREAM, target_for

_SHARED_IN_COMPARISON = {"taps", "delay", "feedback_taps", "after_training", "seed", "preamble", "frame"}


class Run(NamedTuple):
    """What became of one recording."""

    file: Path
    job: Prepared
    summary: Summary
    others: dict[str, Summary | str]
    """With --compare, each structure's summary, or why it cannot run on this recording."""


@dataclass(frozen=True)
class Request:
    """What is to be done with each recording."""

    settings: EqualizerSettings
    reading: dict[str, Any]
    """The keywords of `read`."""
    reference: tuple[Sought, ...]
    output: Path | None
    content: writers.Content
    report: Path | None
    taps_output: Path | None
    compare: bool
    loaded: Equalizer | None
    save: Path | None

    def run(self, file: Path) -> Run:
        """Equalize one. Its files appear together at the end, or not at all."""
        with ExitStack() as drafts, progress_stages() as progress, _asking("--"):

            def draft(template: Path) -> BinaryIO:
                return drafts.enter_context(writers.replacing(target_for(template, file)))

            take, report = self._writer(draft), self.report and draft(self.report)
            taps = self.taps_output and draft(self.taps_output)
            saved = self.save and draft(self.save)
            is_piped = file == STANDARD_STREAM
            job, summary = (
                self._equalize_input(take, progress) if is_piped else self._equalize_file(file, take, progress)
            )
            others = _other_structures(job, summary, progress) if self.compare else {}
            if self.report and report:
                from unsmear.recording.report import draw

                draw(job, summary, file.name).savefig(report, format=self.report.suffix[1:].lower())
            if self.taps_output and taps:
                writers.write_taps(taps, self.taps_output.suffix, summary.taps, summary.feedback_taps)
            if saved:
                saved.write(summary.equalizer.to_bytes())
        return Run(file, job, summary, others)

    def _writer(self, draft: Callable[[Path], BinaryIO]) -> Callable[[Block], None]:
        if self.output is None:
            return lambda _: None
        is_piped = self.output == STANDARD_STREAM
        file = typer.get_binary_stream("stdout") if is_piped else draft(self.output)
        suffix = ".bin" if is_piped else self.output.suffix
        return writers.Writer(file, suffix, self.content, self.settings.constellation).write

    def _equalize_file(self, file: Path, take: Callable[[Block], None], progress: Progress) -> tuple[Prepared, Summary]:
        capture, settings = read(file, **self.reading), self.settings
        if settings.sample_rate is None and capture.sample_rate:
            settings = settings.replace(sample_rate=capture.sample_rate)
        if settings.sample_rate is None and settings.has_front_end:
            raise UnsmearError(f"{file}: it states no sample rate: pass --sample-rate")
        if not self.loaded:
            settings = settings.replace(inputs=len(columns(capture.samples)))
        job = prepare(capture.samples, self.reference, settings, progress, self.loaded)
        return job, decode(job, job.settings, take, progress)

    def _equalize_input(self, take: Callable[[Block], None], progress: Progress) -> tuple[Prepared, Summary]:
        if self.compare:
            raise UnsmearError("--compare reads the recording again, which standard input does not allow")
        source = StandardInput(**self.reading)
        with closing(source.chunks()) as chunks:
            job, summary = equalize_stream(chunks, self.reference, self.settings, take, progress, self.loaded)
        return job, replace(summary, notes=summary.notes + source.notes)


def read_reference(path: Path, constellation: Constellation, **reading: Any) -> Any:
    """What was sent, from a file. Real columns need no choice if they are labels, or else I and Q."""
    with _asking("--reference-"):
        try:
            return as_written(read(path, inputs=None, **reading).samples[:])
        except ChoiceNeededError as choice:
            if choice.option not in ("column", "inputs"):
                raise
            values = as_written(read_columns(path, **reading)[:])
            are_labels = values.dtype.kind in "iu" and values.min() >= NO_LABEL and values.shape[1] <= MAX_OUTPUTS
            if are_labels or are_rails(values, constellation):
                return values
            if choice.option == "inputs":
                raise UnsmearError(f"{path}: those columns are neither labels nor I and Q of {constellation}") from None
            raise


def read_mask(path: Path) -> Any:
    """Which of the reference's symbols are pilots, from a file."""
    return read(path).samples[:]


def load(path: Path, given: EqualizerSettings) -> tuple[Equalizer, EqualizerSettings]:
    """A saved equalizer, and the settings with which it is applied."""
    try:
        equalizer = Equalizer.from_bytes(path.read_bytes())
    except UnsmearError as error:
        raise UnsmearError(f"{path}: {error}") from None
    return equalizer, loaded_settings(equalizer, given.model_dump(exclude_unset=True))


def sought(sent: Any, settings: EqualizerSettings, kind: ReferenceKind | None, pilots: Any) -> tuple[Sought, ...]:
    """The reference, checked once for all the recordings."""
    with _asking("--"):
        return checked_reference(sent, settings, kind, pilots)


def _other_structures(job: Prepared, summary: Summary, progress: Progress) -> dict[str, Summary | str]:
    given = job.settings.model_dump(include=_SHARED_IN_COMPARISON | OF_THE_SIGNAL, exclude_unset=True)
    results: dict[str, Summary | str] = {}
    for structure in STRUCTURES:
        try:
            is_done = structure == summary.settings.structure
            settings = EqualizerSettings(structure=structure, **given)
            results[structure] = summary if is_done else decode(job, settings, lambda _: None, progress)
        except UnsmearError as error:
            results[structure] = str(error)
    return results


@contextmanager
def _asking(prefix: str) -> Iterator[None]:
    """Name the option, where a question names a Python argument."""
    try:
        yield
    except ChoiceNeededError as choice:
        raise ChoiceNeededError(choice.question, prefix + choice.option.replace("_", "-"), choice.choices) from None
