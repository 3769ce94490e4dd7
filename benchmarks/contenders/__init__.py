"""Installs the peers and runs each contender, unsmear among them, in a process of its own."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jobs import CONVERGED_MSE
from links import signal

HERE = Path(__file__).parent
TOOLS = HERE.parents[1] / ".tools"
SYSTEM_PYTHON = "/usr/bin/python3"


class MissingPeerError(Exception):
    """A peer is not installed, and could not be."""


def succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def from_debian(packages, *check):
    """Make the command `check` succeed. Only root installs; anyone else is told what to."""
    install = ["apt-get", "install", "-y", "--no-install-recommends", *packages]
    if succeeds(*check):
        return
    if not (os.geteuid() == 0 and succeeds("apt-get", "update") and succeeds(*install) and succeeds(*check)):
        raise MissingPeerError(f"needs `{' '.join(install)}`")


def from_pypi(name, *installs):
    """The Python of an environment of its own, filled by these runs of `uv pip install`."""
    folder = TOOLS / "peers" / name
    python, done = folder / "bin/python", folder / "installed"
    if not done.exists():
        print(f"Installing {name} in {folder}", file=sys.stderr)
        uv = shutil.which("uv", path=TOOLS / "bin") or "uv"
        steps = [["venv", "--allow-existing", "--python", "3.11", folder]]
        steps += [["pip", "install", "--python", python, *install.split()] for install in installs]
        if not all(succeeds(uv, *step) for step in steps):
            raise MissingPeerError(f"could not install {installs[-1]} for Python 3.11")
        done.touch()
    return python


def gnuradio():
    from_debian(["gnuradio"], SYSTEM_PYTHON, "-c", "import gnuradio.digital")
    return [SYSTEM_PYTHON, HERE / "run_gnuradio.py"]


def liquid():
    library = TOOLS / "peers/liquid.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    build = ["cc", "-O3", "-march=native", "-shared", "-fPIC", HERE / "liquid.c", "-lliquid", "-o", library]
    from_debian(["gcc", "libc6-dev", "libliquid-dev"], *build)
    return [sys.executable, HERE / "run_liquid.py", library]


def itpp():
    library = TOOLS / "peers/itpp.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    build = ["c++", "-O3", "-march=native", "-shared", "-fPIC", HERE / "itpp.cpp", "-litpp", "-o", library]
    from_debian(["g++", "libitpp-dev"], *build)
    return [sys.executable, HERE / "run_itpp.py", library]


def qampy():
    # It builds only with the tools of its day, and takes some minutes over it.
    tools = "numpy==1.24.4 scipy==1.10.1 pythran==0.12.1 beniget==0.4.1 gast==0.5.3 setuptools<70 wheel sphinx"
    return [from_pypi("qampy", tools, "--no-build-isolation qampy==0.5.1"), HERE / "run_qampy.py"]


def opticommpy():
    return [from_pypi("opticommpy", "opticommpy==0.11.0"), HERE / "run_opticommpy.py"]


def padasip():
    return [from_pypi("padasip", "numpy padasip==1.2.2"), HERE / "run_padasip.py"]


@dataclasses.dataclass(frozen=True)
class Timing:
    rate: float | None
    """Symbols a second, or None if the contender did not converge."""
    start: float
    """Seconds for the first 12,000 symbols, which include the training."""
    ber: float | None
    """After training or, for a butterfly, over the second half of the run."""

    @classmethod
    def checked(cls, job, rate, start, mse, ber):
        has_converged = ber < job.most_ber if job.most_ber else mse < CONVERGED_MSE
        return cls(rate if has_converged or job.link == "silent" else None, start, ber)


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    install: Callable[[], list]
    """Installs it where need be, and returns the command that runs it."""
    kinds: tuple[str, ...] = ()
    real_only: bool = False

    def does(self, job):
        return job.kind in self.kinds and (job.modulation == "bpsk" or not self.real_only)

    def timings(self, jobs, **environment):
        """The timing of each job, by its name."""
        jobs = {job.name: job for job in jobs}.values()
        if not jobs:
            return {}
        command = self.install()
        with tempfile.TemporaryDirectory() as folder:
            orders = [dataclasses.asdict(job) | {"signal": saved_signal(job, folder)} for job in jobs]
            one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
            answer = subprocess.check_output(
                command, input=json.dumps(orders), text=True, env=os.environ | one_thread | environment
            )
        results = json.loads(answer.splitlines()[-1])
        return {job.name: Timing.checked(job, **results[job.name]) for job in jobs}


def saved_signal(job, folder):
    path = Path(
        folder, f"{hash((job.modulation, job.samples_per_symbol, job.channel, job.link, job.snr_db, job.frame))}.npz"
    )
    if not path.exists():
        samples, sent = signal(job)
        np.savez(path, samples=samples, sent=sent)
    return str(path)


UNSMEAR = Contender("unsmear", lambda: [sys.executable, HERE / "run_unsmear.py"])
PADASIP = Contender("padasip", padasip, ("lms", "rls", "mlp"), real_only=True)
PEERS = [
    Contender("GNU Radio", gnuradio, ("lms", "dfe", "cma")),
    Contender("liquid-dsp", liquid, ("lms", "rls", "cma")),
    Contender("QAMpy", qampy, ("lms", "cma", "butterfly")),
    Contender("OptiCommPy", opticommpy, ("lms", "dfe", "rls", "cma", "volterra", "viterbi", "butterfly")),
    PADASIP,
    Contender("IT++", itpp, ("siso",)),
]
