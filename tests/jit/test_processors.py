"""A processor is given only code that it can run, and one without FMA is told why it gets none."""

import os
import platform
import subprocess
import sys

import pytest

from servers import UNSMEAR, free_port
from unsmear.jit import processors

AVX2 = "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16,+sahf,+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"


@pytest.mark.parametrize(
    ("features", "families"),
    [
        (f"{AVX2},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl", ["x86-64-v4", "x86-64-v3"]),
        (f"{AVX2},+avx512f,-avx512bw,+avx512cd,-avx512dq,-avx512vl", ["x86-64-v3"]),
        (AVX2.replace("+avx2", "-avx2"), []),
        ("+neon,+fp-armv8,+crc", ["generic"]),
    ],
)
def test_a_family_needs_all_its_features(monkeypatch, features, families):
    monkeypatch.setattr(processors, "_own", lambda: ("any", features))
    monkeypatch.setattr("numba.config.CPU_NAME", None)
    assert processors.families() == families


@pytest.mark.skipif(platform.machine() != "x86_64", reason="all others have FMA")
@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-c", "import unsmear; unsmear.Equalizer()"],
        [UNSMEAR, "simulate"],
        [UNSMEAR, "serve", "--host", "127.0.0.1", "--port", str(free_port())],
    ],
    ids=["Python", "command line", "service"],
)
def test_one_without_fma_is_refused_before_anything_is_compiled(tmp_path, command):
    old = {"NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(command, env=os.environ | old, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode
    assert "has no FMA instructions" in done.stderr
    assert ("Traceback" in done.stderr) == (command[0] == sys.executable)
    assert not list(tmp_path.iterdir())
