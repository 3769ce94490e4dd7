"""The threads for work that would stall the event loop."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

from unsmear import Equalizer, EqualizerSettings, LinkSettings
from unsmear_service.refusal import too_many
from unsmear_service.sessions.kernels import Kernels
from unsmear_service.waiting import Rota

MAX_ANALYSES = 32
"""Optima and other simulated figures that may be waiting to be worked out."""

_ALONE_SECONDS = 0.1  # without a block of another session

Result = TypeVar("Result")


class Workers:
    """The threads of one node, and the rota for the work that stays on its event loop."""

    def __init__(self, max_kernels: int) -> None:
        self.kernels = Kernels(max_kernels)
        self.rota = Rota()
        cores = os.cpu_count() or 1
        # Long jobs queue for half of the threads, so however many there are, a short one finds a thread at once.
        self._threads = ThreadPoolExecutor(2 * cores, "block")
        self._long_jobs = asyncio.Semaphore(cores)
        self._builder = ThreadPoolExecutor(1, "build")
        self._analyst = ThreadPoolExecutor(1, "analyse")
        self._analyses_waiting = 0
        self._last_session, self._shared_at = "", -math.inf

    def is_alone(self, session_id: str) -> bool:
        """Note that this session has a block to process, and say whether no other has had one lately."""
        now = time.monotonic()
        if session_id != self._last_session:
            self._last_session, self._shared_at = session_id, now if self._last_session else -math.inf
        return now > self._shared_at + _ALONE_SECONDS

    async def run(self, work: Callable[[], Result], *, is_long: bool = False) -> Result:
        """Run a short piece of a session's work: all of a job, or one turn of a long one."""
        async with self._long_jobs if is_long else contextlib.nullcontext():
            return await _to_completion(self._threads, work)

    async def build(self, work: Callable[[], Result]) -> Result:
        """Run work that holds the GIL. One thread does all of it, so that the event loop keeps its share."""
        return await _to_completion(self._builder, work)

    async def admit_complex(self, settings: EqualizerSettings) -> None:
        """Load the kernel of what an equalizer with these settings becomes if its first samples are complex."""
        twin = await self.build(lambda: Equalizer(settings, complex_samples=True))
        await self.kernels.admit(twin.kernel_name, twin.settings)

    async def optimum_ber(self, link: LinkSettings) -> float | None:
        """The yardstick for a link."""
        return await self.analyse(lambda: _optimum_ber(link))

    async def analyse(self, work: Callable[[], Result]) -> Result:
        """Work out a figure by simulation. One is done at a time."""
        if self._analyses_waiting >= MAX_ANALYSES:
            raise too_many("too many figures are being worked out: try again")
        self._analyses_waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._analyst, work)
        finally:
            self._analyses_waiting -= 1


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """With its seconds of processor time, which leave out interruptions and any wait for the GIL."""
    started = time.thread_time()
    return work(), time.thread_time() - started


def _optimum_ber(link: LinkSettings) -> float | None:
    from unsmear.analysis.bounds import optimum_ber  # late: it loads scipy

    return optimum_ber(link)


async def _to_completion(executor: Executor, work: Callable[[], Result]) -> Result:
    future = asyncio.get_running_loop().run_in_executor(executor, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():  # a thread cannot be stopped, and the caller's lock must outlast it
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise
