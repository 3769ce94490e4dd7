"""Compiles the kernels that a wheel carries, for each family of processors whose code this machine runs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from unsmear import Equalizer, Link
from unsmear.analysis.bounds import optimum_ber
from unsmear.jit.processors import families

# The default, as in the README; on complex samples, as in the dashboard; on QPSK; and the dashboard's first race.
KINDS = [{}, {"complex_samples": True}, {"modulation": "qpsk"}, {"preset": "paper"}, {"preset": "paper", "rule": "bp"}]


def compile_links():
    Link().generate(1)
    Link(fading=0).generate(1)
    optimum_ber(Link().settings)


def compile_all():
    with ThreadPoolExecutor(len(KINDS) + 1) as threads:  # each only waits for a worker
        jobs = [threads.submit(compile_links), *(threads.submit(Equalizer(**kind).compile) for kind in KINDS)]
        for job in jobs:
            job.result()


if __name__ == "__main__":
    if "NUMBA_CPU_NAME" in os.environ:
        compile_all()
    for family in families():  # numba compiles for one in each process
        variables = os.environ | {"NUMBA_CPU_NAME": family, "NUMBA_CPU_FEATURES": ""}
        subprocess.run([sys.executable, __file__], env=variables, check=True)
