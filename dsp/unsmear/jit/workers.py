"""Processes that compile, so that every core helps and no thread of the program waits for the GIL.

The usual pools will not do: they import the program's `__main__`, cannot start inside another pool's process, or
finish their work before the program may end.
"""

import atexit
import gc
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from multiprocessing.connection import Connection, Pipe
from typing import Any

_MOST_WORKERS = 8  # a kind of equalizer has work for no more
_IDLE_SECONDS = 30  # a worker that is still there saves the next kind its imports
_WATCH_SECONDS = 0.1  # for which a worker may outlive a program that was killed


class _Pool:
    def __init__(self) -> None:
        self.clear()
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.clear)

    def clear(self) -> None:
        self._lock, self._threads, self.is_open = threading.Lock(), 0, True
        self._jobs: dict[str, Future[Any]] = {}
        self._queue: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._processes: set[subprocess.Popen[bytes]] = set()

    def submit(self, name: str, work: Callable[[], Any]) -> Future[Any] | None:
        """Have a worker call `work`, once for each name. The job, or its result, is None if no worker can."""
        with self._lock:
            if self.is_open and name not in self._jobs:
                self._jobs[name] = Future()
                self._queue.put((self._jobs[name], work))
                self._staff()
            return self._jobs[name] if self.is_open else None

    def _staff(self) -> None:
        if self.is_open and self._threads < min(sum(not job.done() for job in self._jobs.values()), _cores()):
            threading.Thread(target=self._attend, name="compile", daemon=True).start()
            self._threads += 1

    def _attend(self) -> None:
        """Hand jobs to one worker, until there are none or it fails."""
        job, process = None, None
        try:
            job, work = self._queue.get(timeout=_IDLE_SECONDS)
            ours, theirs = Pipe()
            with ours:
                with theirs:
                    self._processes.add(process := _start(theirs.fileno()))
                while True:
                    ours.send(work)
                    job.set_result(ours.recv())
                    job, work = self._queue.get(timeout=_IDLE_SECONDS)
        except Exception:  # whoever waits does the work itself, and so meets any error that lies in it
            if job and not job.done():
                job.set_result(None)
        finally:
            if process:
                _end(process)
                self._processes.discard(process)
            with self._lock:
                self._threads -= 1
                self._staff()

    def _stop(self) -> None:
        self.is_open = False
        for process in list(self._processes):
            _end(process)


def offer(name: str, work: Callable[[], None]) -> None:
    """Work that nobody waits for. With one core, it would hold up work that somebody does."""
    if _cores() > 1:
        submit(name, work)


@cache
def _cores() -> int:
    from loky import cpu_count  # late: most programs compile nothing. It knows of a container's quota.

    return min(int(cpu_count()), _MOST_WORKERS)


def _start(connection: int) -> subprocess.Popen[bytes]:
    """In a group of its own, so that Ctrl-C in a notebook loses none of its work."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import work; work({connection}, {os.getpid()})"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[connection],
        process_group=0,
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def work(descriptor: int, parent: int) -> None:
    """A worker's life."""
    _POOL.is_open, connection = False, Connection(descriptor)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    gc.disable()  # nearly all that the compiler makes stays in use
    while True:
        connection.send(connection.recv()())


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(0)


_POOL = _Pool()
submit = _POOL.submit
