"""Runs jobs side by side on any `concurrent.futures` executor."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

_Result = TypeVar("_Result")
Job = Generator[Sequence[Callable[[], Any]], list[Any], _Result]
"""Yields rounds of tasks, is sent each round's results in order, and returns its own."""


def run_jobs(
    jobs: Sequence[Job[Any]], executor: Executor | None, progress: Callable[[int, int], None] | None = None
) -> list[Any]:
    """The result of each job. One job's wait for its round holds up no other."""
    if executor is None:  # threads suffice, as the kernels release the GIL
        with ThreadPoolExecutor(_usable_cores()) as threads:
            return run_jobs(jobs, threads, progress)

    results: dict[int, Any] = {}
    rounds: dict[int, list[Future[Any]]] = {}
    outstanding: dict[int, int] = {}
    finished: SimpleQueue[tuple[int, Future[Any]]] = SimpleQueue()

    def advance(index: int, answers: Any) -> None:
        try:
            tasks = jobs[index].send(answers)
        except StopIteration as end:
            results[index] = end.value
            return
        rounds[index], outstanding[index] = [executor.submit(task) for task in tasks], len(tasks)
        for future in rounds[index]:
            future.add_done_callback(lambda done: finished.put((index, done)))

    try:
        for index in range(len(jobs)):
            advance(index, None)
        while rounds:
            index, future = finished.get()
            future.result()  # a failure ends the sweep at once
            outstanding[index] -= 1
            if not outstanding[index]:
                advance(index, [future.result() for future in rounds.pop(index)])
            if progress:
                progress(len(results), len(jobs))
    finally:
        for futures in rounds.values():
            for future in futures:
                future.cancel()
    return [results[index] for index in range(len(jobs))]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
