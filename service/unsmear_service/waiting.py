"""Waiting for a condition on one event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class Bell:
    """Rung after a change of state, so that waiters test their conditions again."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def ring(self) -> None:
        self._event.set()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Whether the condition came true in time."""
        if condition():
            return True
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    self._event.clear()
                    await self._event.wait()
        except TimeoutError:
            return False
        return True


async def first_to_end(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run jobs until one returns or raises, then cancel the others and wait for them."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()
