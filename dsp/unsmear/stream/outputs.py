"""The engines of several outputs, as one."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.detectors.priors import Priors
from unsmear.engine.loop import NOTES
from unsmear.engine.summary import to_metrics
from unsmear.outputs.phase import LOOKAHEAD
from unsmear.outputs.separation import separate
from unsmear.outputs.smoothing import Smoothing, as_columns
from unsmear.results import Block, Metrics
from unsmear.settings import EqualizerSettings
from unsmear.state.saving import Saved
from unsmear.stream.core import Core, least_far_on
from unsmear.structures.defaults import Resolved
from unsmear.structures.geometry import Geometry
from unsmear.supervision.orders import GEAR

_SUMMED = ("bits", "bit_errors", "symbol_errors", "trained_symbols")
_AVERAGED = (
    "step_size",
    "mse",
    "recent_ber",
    "estimated_ber",
    "skipped_share",
    "carrier_offset",
    "gmi",
    "network_gain_db",
)


class Outputs(Core):
    """With a slicer and symbols on two rails, the engines' decisions only steer them: a `Smoothing` decides anew."""

    def __init__(self, settings: Resolved) -> None:
        shape = Geometry(settings)
        self.leaves_notes = shape.rails == 2 and not shape.has_trellis
        super().__init__(settings.model_copy(update={"llrs": False}) if self.leaves_notes else settings)
        self._smoothing = Smoothing(shape, self.engines) if self.leaves_notes else None
        if self._smoothing:
            self.memories += self._smoothing.memories
            self.latency += LOOKAHEAD

    def _prior_takers(self) -> list[Priors]:
        """A `Smoothing` takes them in place of the engines, whose decisions only steer."""
        return [each.priors for _, each in self._smoothing.scores] if self._smoothing else super()._prior_takers()

    @property
    def given_out(self) -> int:
        return self._smoothing.scores[0][0].symbols if self._smoothing else super().given_out

    def _attend(self) -> None:
        unlocked = sum(not engine.status.locked for engine in self.engines)
        due = any(engine.monitor.due for engine in self.engines) and self.engine.monitor.reviews % GEAR == 0
        for engine, supervisor in zip(self.engines, self.supervisors, strict=True):
            if engine.has_news():
                supervisor.attend()
        if due or sum(not engine.status.locked for engine in self.engines) < unlocked:
            separate(self.shape, self.engines, self.supervisors)

    def _cut(self, whole: Block, notes: NDArray[np.float32], count: int, flush: bool) -> Block:
        outputs, room = len(self.engines), len(whole.soft) // len(self.engines)

        def columns(values: NDArray[Any]) -> NDArray[Any]:
            rows = values.reshape(outputs, room, *values.shape[1:])
            return as_columns(rows[:, :count])

        if self._smoothing:
            soft, notes = whole.soft.reshape(outputs, room), notes.reshape(NOTES, outputs, room).swapaxes(0, 1)
            priors = self.priors.floats(self.given_out, room + LOOKAHEAD)
            block = self._smoothing.process(soft[:, :count], notes[..., :count], priors, flush)
            return replace(block, events=whole.events)
        llrs = None if whole.llrs is None else columns(whole.llrs)
        return Block(whole.start, columns(whole.decisions), columns(whole.soft), whole.events, llrs)

    def rewind(self) -> None:
        super().rewind()
        if self._smoothing:
            self._smoothing.rewind()

    def save(self, settings: EqualizerSettings) -> Saved:
        return replace(super().save(settings), smoothing=self._smoothing.to_model() if self._smoothing else None)

    def install(self, saved: Saved) -> None:
        super().install(saved)
        if self._smoothing:
            self._smoothing.install(saved.smoothing)

    def metrics(self) -> Metrics:
        scores = (
            self._smoothing.scores if self._smoothing else [(e.meter, e.detector.soft.posteriors) for e in self.engines]
        )
        each = [to_metrics(e, *score, self.shape.constellation) for e, score in zip(self.engines, scores, strict=True)]
        totals: dict[str, Any] = {name: sum(getattr(one, name) for one in each) for name in _SUMMED}
        for name in _AVERAGED:
            values = [value for one in each if (value := getattr(one, name)) is not None]
            totals[name] = fmean(values) if values else None
        return replace(
            each[0],
            mode=least_far_on([one.mode for one in each]),
            locked=all(one.locked for one in each),
            ber=totals["bit_errors"] / totals["bits"] if totals["bits"] else None,
            evm=fmean(one.evm**2 for one in each) ** 0.5,
            snr_db=-10 * float(np.log10(fmean(10 ** (-one.snr_db / 10) for one in each))),
            phase_ambiguous=any(one.phase_ambiguous for one in each),
            outputs=tuple(each),
            **totals,
        )
