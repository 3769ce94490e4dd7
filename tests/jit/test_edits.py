"""What an edit to the sources does to the cache, and to the fingerprint that lets a stream go on bit for bit."""

import json
import subprocess
import sys

import pytest

from copies import Copy

OBSERVING = """
import numba
from unsmear import Equalizer
from unsmear.engine.loop import run
from unsmear.estimation.sparsity import _shrink

chain = Equalizer()._chain
result = {
    "fingerprint": chain.save().exact.fingerprint,
    "loop": run.names((numba.typeof(chain.core.memories[0].root),)),
    "shrink": _shrink.names(()),
}
"""
SHRINKING = """
import numpy as np
from unsmear.estimation.sparsity import sparse_taps

result = sparse_taps(np.eye(2, dtype=complex), np.full((2, 1), 3 + 4j), 1.0, 1e-3).real.item(0)
"""


def before_and_after(folder, program, *edits):
    exec(program, here := {})
    copy = Copy(folder)
    for edit in edits:
        copy.edit(*edit)
    command = [sys.executable, "-c", f"{program}import json; print(json.dumps(result))"]
    return here["result"], json.loads(subprocess.check_output(command, env=copy.variables))


WORDING = [
    ("engine/loop.py", "    outputs, taken, news =", "    # A comment.\n\n    outputs, taken, news  ="),
    ("engine/loop.py", '"""Work until', '"""Go on until'),
    ("jit/parts.py", '"""Parts:', '"""The parts:'),
    ("supervision/supervisor.py", '"""The kernel calls', '"""The loop calls'),
    ("files/text.py", "{32,}", "{33,}"),  # code, but none that a stream runs
]


@pytest.mark.parametrize(
    ("edits", "changed"),
    [
        (WORDING, set()),
        ([("supervision/supervisor.py", "_WRONG = ", "_WRONG = 0.5 * ")], {"fingerprint"}),
        ([("settings.py", "SHORTEST_PREAMBLE = ", "SHORTEST_PREAMBLE = 1 + ")], {"fingerprint", "loop"}),
        ([("detectors/viterbi.py", "(Part):", "(Part, object):")], {"fingerprint", "loop"}),
        ([("jit/buffers.py", "inbounds=True", "inbounds=False")], {"fingerprint", "loop", "shrink"}),
    ],
    ids=["wording", "the supervisor", "another module's constant", "a part that the loop never names", "the compiler"],
)
def test_an_edit_changes_only_what_depends_on_it(tmp_path, edits, changed):
    before, after = before_and_after(tmp_path, OBSERVING, *edits)
    assert {name for name in before if before[name] != after[name]} == changed


def test_a_kernel_follows_an_edit_to_what_it_calls(tmp_path):
    edit = "estimation/cholesky.py", "return value.real * value.real +", "return 0 * value.real +"
    before, after = before_and_after(tmp_path, SHRINKING, edit)
    assert after < before
