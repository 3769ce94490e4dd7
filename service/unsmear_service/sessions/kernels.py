"""Compiles each kind of equalizer once, away from the event loop, and bounds how many kinds clients may ask for."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from unsmear import Equalizer, Link
from unsmear.settings import EqualizerSettings
from unsmear_service.refusal import too_many

MAX_COMPILATIONS = 8
"""Kinds of equalizer that may be waiting for the compiler at once."""

_LINK, _FADING, _MIXING = "link", "fading", "mixing"
_NOTICEABLE_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Kernels:
    """The kernels that one node has loaded, or is loading. They never leave memory."""

    def __init__(self, limit: int) -> None:
        self._threads = ThreadPoolExecutor(MAX_COMPILATIONS, "compile")
        self._jobs: dict[str, asyncio.Future[None]] = {}
        self._limit = limit

    async def admit(self, name: str, settings: EqualizerSettings, *, with_link: bool = False) -> None:
        """As `load`, for a kind of equalizer that a client has just asked for."""
        if name not in self._jobs:
            kinds = self._jobs.keys() - {_LINK, _FADING, _MIXING}
            if len(kinds) >= self._limit:
                raise too_many(f"this server has compiled {self._limit} kinds of equalizer: see --max-kernels")
            if sum(not self._jobs[kind].done() for kind in kinds) >= MAX_COMPILATIONS:
                raise too_many("too many kernels are being compiled: try again")
        await self.load(name, settings, with_link=with_link)

    async def load(self, name: str, settings: EqualizerSettings, *, with_link: bool = False) -> None:
        """See that the kernel of this name is loaded. An equalizer of its own does it, which no session is using."""
        what = f"the {settings.structure} kernel for {settings.rule}"
        loads = [self._share(name, what, lambda: Equalizer(settings).compile())]
        if with_link:
            loads.append(self._share(_LINK, "the link's kernel", lambda: Link().generate(0)))
        if with_link and settings.outputs > 1:
            loads.append(self._share(_MIXING, "the mixing kernel", lambda: Link(inputs=2, outputs=2).generate(0)))
        if with_link and settings.complex_samples:  # such a link may be made to fade at any time
            loads.append(self._share(_FADING, "the fading link's kernel", lambda: Link(fading=0).generate(0)))
        for load in loads:
            await asyncio.shield(load)

    async def idle(self) -> None:
        """Wait until no kernel is being loaded, since another would take cores from those."""
        while busy := [job for job in self._jobs.values() if not job.done()]:
            await asyncio.wait(busy)

    def _share(self, name: str, what: str, work: Callable[[], object]) -> asyncio.Future[None]:
        if name not in self._jobs:
            self._jobs[name] = asyncio.create_task(self._compile(name, what, work))
        return self._jobs[name]

    async def _compile(self, name: str, what: str, work: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()
        notice = loop.call_later(_NOTICEABLE_SECONDS, logger.info, "Compiling %s. It is kept for next time.", what)
        try:
            await loop.run_in_executor(self._threads, work)
        except Exception:
            del self._jobs[name]  # the next request tries again
            raise
        finally:
            notice.cancel()
