"""Work that would stall the event loop: large blocks, and compiling kernels."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from http import HTTPStatus
from typing import TypeVar

from unsmear import Equalizer, Link
from unsmear.link.settings import LinkSettings
from unsmear.settings import EqualizerSettings
from unsmear_service.refusal import RefusalError

MAX_COMPILATIONS = 16
"""Kinds of equalizer that may be waiting for the compiler at once."""

MAX_OPTIMA = 32

_MAX_REMEMBERED = 4096
_NOTICEABLE_SECONDS = 1.0

Result = TypeVar("Result")
logger = logging.getLogger(__name__)


class Workers:
    """The threads of one node."""

    def __init__(self) -> None:
        # More threads than cores, so that a few very long blocks cannot make short ones queue.
        self._blocks = ThreadPoolExecutor(8 + 2 * (os.cpu_count() or 1), "block")
        self._compiler = ThreadPoolExecutor(MAX_COMPILATIONS, "compile")
        self._builder = ThreadPoolExecutor(1, "build")
        self._analyst = ThreadPoolExecutor(1, "optimum")
        self._optima_waiting = 0
        self._compiling: dict[str, asyncio.Future[None]] = {}
        self._compiled: set[str] = set()

    async def run(self, work: Callable[[], Result]) -> tuple[Result, float]:
        """Run `work` in a thread. Also gives its processor time, which leaves out any wait for the GIL."""

        def timed() -> tuple[Result, float]:
            started = time.thread_time()
            return work(), time.thread_time() - started

        return await _to_completion(self._blocks, timed)

    async def build(self, work: Callable[[], Result]) -> Result:
        """Run work that holds the GIL. One thread does all of it, so that the event loop keeps its share."""
        return await _to_completion(self._builder, work)

    async def compile(self, settings: EqualizerSettings, *, with_link: bool = False) -> None:
        """See that the kernel for these settings is loaded. Requests for the same settings share one job."""
        kind = f"{settings.model_dump_json(exclude={'seed'})}{with_link}"
        if kind in self._compiled:
            return
        if kind not in self._compiling:
            if len(self._compiling) >= MAX_COMPILATIONS:
                raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "too many kernels are being compiled: try again")
            self._compiling[kind] = asyncio.create_task(self._compile(kind, settings, with_link))
        await asyncio.shield(self._compiling[kind])

    async def optimum_ber(self, link: LinkSettings) -> float | None:
        """The yardstick for a link. It is simulated, so one is worked out at a time."""
        if self._optima_waiting >= MAX_OPTIMA:
            raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "too many optima are being worked out: try again")
        self._optima_waiting += 1
        try:
            return await _to_completion(self._analyst, lambda: _optimum_ber(link))
        finally:
            self._optima_waiting -= 1

    async def _compile(self, kind: str, settings: EqualizerSettings, with_link: bool) -> None:
        loop = asyncio.get_running_loop()
        notice = f"Compiling the {settings.structure} kernel for {settings.rule}. It is kept for next time."
        reminder = loop.call_later(_NOTICEABLE_SECONDS, logger.info, notice)
        try:
            await loop.run_in_executor(self._compiler, lambda: Equalizer(settings).compile())
            if with_link:
                await loop.run_in_executor(self._compiler, Link().generate, 0)
        finally:
            reminder.cancel()
            del self._compiling[kind]
        if len(self._compiled) >= _MAX_REMEMBERED:
            self._compiled.clear()
        self._compiled.add(kind)


def _optimum_ber(link: LinkSettings) -> float | None:
    from unsmear.analysis.bounds import optimum_ber  # late: it loads scipy

    return optimum_ber(link)


async def _to_completion(executor: Executor, work: Callable[[], Result]) -> Result:
    future = asyncio.get_running_loop().run_in_executor(executor, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])  # a thread cannot be stopped, and the caller's lock must outlast it
        raise
