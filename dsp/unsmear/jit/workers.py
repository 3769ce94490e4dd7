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
_IDLE_SECONDS = 30.0  # a worker that is still there saves the next kind its imports
_BUSY_SECONDS = 30  # some five kinds, each of which adds 100 MB to a worker
_WATCH_SECONDS = 0.1  # for which a worker may outlive a program that was killed
_AT_WORK, _LOOK_SECONDS = 0.25, 0.5  # a program that uses this share of a core for so long is not just waiting
_NICER = 10  # which leaves the program nine tenths of a core that both want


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
        """Hand jobs to one worker, until there are none, or it has done its share, or it fails."""
        job, process, busy, patience = None, None, 0.0, _IDLE_SECONDS
        try:
            while busy < _BUSY_SECONDS:
                job, work = self._queue.get(timeout=patience)
                if not process:
                    process, connection = _start()
                    self._processes.add(process)
                started = time.monotonic()
                connection.send(work)
                if _gives_way(process, connection):
                    patience = _LOOK_SECONDS  # it cannot get its priority back, so later kinds get a new worker
                job.set_result(connection.recv())
                busy += time.monotonic() - started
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


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    """In a group of its own, so that Ctrl-C in a notebook loses none of its work."""
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import work; work({theirs.fileno()}, {os.getpid()})"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            process_group=0,
        )
    return process, ours


def _gives_way(process: subprocess.Popen[bytes], connection: Connection) -> bool:
    """Wait for its answer. Lower its priority if the program is at work, but not otherwise: others could starve it."""
    used, lowered = time.process_time(), False
    while not connection.poll(_LOOK_SECONDS):
        before, used = used, time.process_time()
        if used - before > _AT_WORK * _LOOK_SECONDS:
            os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + _NICER)
            lowered = True
    return lowered


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def work(descriptor: int, parent: int) -> None:
    """A worker's life."""
    _POOL.is_open, connection = False, Connection(descriptor)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    gc.disable()  # it would take a tenth of the time
    while True:
        connection.send(connection.recv()())


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(0)


_POOL = _Pool()
submit = _POOL.submit
