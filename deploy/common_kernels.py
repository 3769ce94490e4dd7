"""Compiles the kernels that a wheel carries, for each family of processors whose code this machine runs."""

import operator
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from unsmear import Equalizer, Link
from unsmear.analysis.bounds import optimum_ber
from unsmear.jit.processors import families


def compile_links():
    Link().generate(1)
    Link(fading=0).generate(1)
    optimum_ber(Link().settings)


def compile_all(is_lowest):
    """Code for the lowest family runs on the others too, a little slower. Each kind adds seconds to every build."""
    kinds = [{}, {"modulation": "qpsk"}]
    dashboard = [{"complex_samples": True}, {"preset": "paper"}, {"preset": "paper", "rule": "bp"}]
    tasks = [Equalizer(**kind).compile for kind in kinds + dashboard * is_lowest] + [compile_links] * is_lowest
    with ThreadPoolExecutor(len(tasks)) as threads:  # each only waits for a worker
        list(threads.map(operator.call, tasks))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        compile_all(sys.argv[1] == "lowest")
    for family in families():  # numba compiles for one in each process, which then sees no families
        variables = os.environ | {"NUMBA_CPU_NAME": family, "NUMBA_CPU_FEATURES": ""}
        rank = "lowest" if family == families()[-1] else "higher"
        subprocess.run([sys.executable, __file__, rank], env=variables, check=True)
