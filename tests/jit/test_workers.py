"""Other processes compile, whatever the program is like, and end with it."""

import os
import subprocess
import sys

import psutil
import pytest

from servers import wait_for

# It has no `__main__` guard. It says whether it did the compiling itself, and which processes it has.
PROGRAM = """
import os, sys, numpy, psutil
from unsmear.jit import kernels, sources, workers
from unsmear.link.randomness import random_word
with open("runs", "a") as runs:
    runs.write("run ")
sources.of_module("unsmear")  # from the usual cache, which saves parsing
os.environ["NUMBA_CACHE_DIR"] = {cache!r}
{before}
assert random_word(numpy.uint64(0), 0) == 0xE220A8397B1DCDAF
print(len(random_word.stats.cache_misses), *(child.pid for child in psutil.Process().children()), flush=True)
{after}
"""


def outcome(folder, before="", after="", cache="cache"):
    (folder / "program.py").write_text(PROGRAM.format(before=before, after=after, cache=cache))
    done = subprocess.run([sys.executable, "program.py"], cwd=folder, capture_output=True, text=True, timeout=100)
    assert not done.stderr
    assert (folder / "runs").read_text() == "run "
    compiled_itself, *workers = map(int, done.stdout.split())
    return compiled_itself, workers


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_worker_compiles_with_no_folder_to_write_to_and_ends_with_the_program(tmp_path):
    compiled_itself, (worker,) = outcome(tmp_path, cache=f"{os.devnull}/cache")
    assert not compiled_itself
    assert not psutil.pid_exists(worker)


def test_a_busy_worker_ends_with_a_program_that_is_killed(tmp_path):
    job = "f'import os, time; os.kill({os.getpid()}, 9); time.sleep(60)'"
    after = f"import functools; workers.submit('long', functools.partial(exec, {job})).result()"
    _, (worker,) = outcome(tmp_path, after=after)
    wait_for(lambda: is_gone(worker))


@pytest.mark.parametrize(
    "before",
    ["sys.executable = os.devnull", "sys.executable = '/bin/false'", "sources.STAMP = 'of older sources'"],
    ids=["cannot start", "dies", "has other sources"],
)
def test_the_program_compiles_for_itself_if_a_worker(tmp_path, before):
    assert outcome(tmp_path, before)[0]
    assert list(tmp_path.glob("cache/*/random_word*"))


def test_a_forked_child_does_not_wait_for_its_parents_worker(tmp_path):
    before = """
import warnings; warnings.simplefilter("ignore")  # of forking with threads
assert kernels.start(random_word, numpy.uint64(0), 0)
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1])
"""
    assert not outcome(tmp_path, before)[0]


def test_a_worker_gives_way_to_a_program_that_is_at_work(tmp_path):
    after = """
import functools, time
(worker,) = psutil.Process().children()
workers.submit("long", functools.partial(time.sleep, 90))
time.sleep(2 * workers._LOOK_SECONDS)
assert worker.nice() == os.nice(0)
workers._AT_WORK /= 10  # the other tests leave it little of a core
while worker.nice() < min(os.nice(0) + 1, 19):
    pass
"""
    outcome(tmp_path, after=after)
