"""Runs a session's blocks: on the event loop if they are sure to be short, and otherwise in turns on a thread."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from unsmear import UnsmearError
from unsmear_service import monitoring
from unsmear_service.refusal import RefusalError, moved
from unsmear_service.sessions.engine import Output
from unsmear_service.sessions.owner import Owner
from unsmear_service.sessions.workers import timed

if TYPE_CHECKING:
    from unsmear_service.sessions.session import Session

_INLINE_SECONDS = 800e-6  # a hop to a thread costs a tenth of this
_LONE_INLINE_SECONDS = 3e-3  # with no other session at work, a thread would free no core for anyone
_OVERHEAD_SAMPLES = 1000  # a call of the engine costs about as much as these

Step = Callable[[], Output | None]


class Runner:
    """Takes one session's turns at its engine, and learns what they cost."""

    def __init__(self, session: "Session") -> None:
        self._session, self._workers = session, session.host.workers
        self._seconds_per_sample = self._last_seconds_per_sample = math.inf

    async def push(self, owner: Owner, samples: NDArray[Any] | None, reference: NDArray[Any] | None) -> Output:
        """Process a client's block, or flush. A long block is given up if the client leaves."""
        session, engine = self._session, self._session.engine
        step: Step = partial(engine.push, samples, reference)
        try:
            if not engine.has_run:
                await self.load_kernels(complex_samples=samples is not None and samples.dtype.kind == "c")
            while True:
                async with session.turn:
                    if session.owner is not owner or (engine.unfinished is not None and not owner.is_connected()):
                        raise owner.dismissal or moved()
                    if (output := await self.take_turn(step, 0 if samples is None else len(samples))) is not None:
                        return output
                step = engine.go_on
        except Exception as error:
            if isinstance(error, RefusalError) or (isinstance(error, UnsmearError) and engine.unfinished is None):
                raise
            raise await session.fail(error) from None

    async def load_kernels(self, *, complex_samples: bool) -> None:
        """Get ready for an engine's first samples, which may make it complex. Others may use it meanwhile."""
        engine = self._session.engine
        if complex_samples and engine.settings.complex_samples is None and not engine.metrics.symbols:
            await self._workers.admit_complex(engine.settings)
        else:
            await self._workers.kernels.load(engine.kernel_name, engine.settings, with_link=engine.link is not None)

    async def take_turn(self, step: Step, samples: int) -> Output | None:
        """Run a step of the engine on a block of this many samples. The caller holds the session's `turn`."""
        session, engine = self._session, self._session.engine
        if session.writer.is_in_doubt:  # or it might answer without a change that another node has accepted
            await session.writer.confirm()
        session.autosave.later()
        is_first, start = engine.unfinished is None, engine.position
        is_short = is_first and samples < engine.short_samples
        limit = _LONE_INLINE_SECONDS if self._workers.is_alone(session.id) else _INLINE_SECONDS
        if is_short and engine.is_steady and (samples + _OVERHEAD_SAMPLES) * self._seconds_per_sample < limit:
            started = time.perf_counter()  # processor time would cost two system calls
            output, seconds = step(), time.perf_counter() - started
        else:
            engine.pace_slices(self._seconds_per_sample)
            is_long = not is_first or (engine.link is not None and not is_short)
            output, seconds = await self._workers.run(partial(timed, step), is_long=is_long)
        if output is None:
            self._seconds_per_sample = self._last_seconds_per_sample = math.inf
        elif is_first:
            self._learn(seconds, samples if engine.link is None else output.position - start)
        else:
            session.bell.ring()  # a checkpoint may be waiting for the end of this block
        monitoring.WORK.count(None if output is None else output.block, seconds)
        return output

    def _learn(self, seconds: float, samples: int) -> None:
        """One slow block means nothing: it was interrupted, or the supervisor was called. Two in a row do."""
        latest = seconds / (samples + _OVERHEAD_SAMPLES)
        self._seconds_per_sample, self._last_seconds_per_sample = min(latest, self._last_seconds_per_sample), latest
