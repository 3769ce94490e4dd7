"""A kernel runs whatever has become of its cache, and takes ready-made code only if that fits."""

import resource

import numba
import numpy as np
import pytest

from unsmear.jit import cache, processors
from unsmear.jit.kernels import Kernel
from unsmear.link.randomness import random_word

FIRST_WORD = 0xE220A8397B1DCDAF  # of SplitMix64


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "READY_MADE", tmp_path / "ready")


def is_compiled(function=random_word.py_func):
    kernel = Kernel.of(function)
    assert kernel(np.uint64(0), 0) == FIRST_WORD
    return bool(kernel.stats.cache_misses)


def with_a_hole(content):
    """As a crash can leave a file."""
    return content[: len(content) // 2] + bytes(64) + content[len(content) // 2 + 64 :]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda content: content[:-9], with_a_hole], ids=["empty", "cut short", "hole"]
)
def test_a_damaged_file_is_compiled_again_and_replaced(tmp_path, damage):
    assert is_compiled()
    (path,) = tmp_path.rglob("random_word*")
    path.write_bytes(damage(path.read_bytes()))
    assert [is_compiled(), is_compiled()] == [True, False]


def test_on_a_full_disk_a_kernel_runs_uncached(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        compiled = [is_compiled(), is_compiled()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert compiled == [True, True]
    assert not list(tmp_path.rglob("random_word*"))


def test_code_from_outside_the_package_is_not_kept_since_its_edits_would_go_unseen():
    def outside(key, index):
        return random_word(key, index)

    assert [is_compiled(outside), is_compiled(outside)] == [True, True]


@pytest.mark.parametrize(
    ("families", "version", "fits"),
    [(["fast", "usual"], numba.__version__, True), (["fast"], numba.__version__, False), (["usual"], "0.1", False)],
    ids=["fits", "another processor", "another numba"],
)
def test_ready_made_code_is_taken_if_it_fits(tmp_path, monkeypatch, families, version, fits):
    monkeypatch.setattr(processors, "targets", processors.targets.__wrapped__)
    with monkeypatch.context() as build:
        build.setattr(processors, "_own", lambda: ("usual", ""))
        assert is_compiled()
    (tmp_path / "unsmear").rename(cache.READY_MADE)
    monkeypatch.setattr(processors, "families", lambda: families)
    monkeypatch.setattr(numba, "__version__", version)
    assert is_compiled() != fits
