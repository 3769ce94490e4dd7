"""Builds the package: hatchling, with ready-made kernels in a wheel. An editable install needs and gets none."""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_NOT_NEEDED_TO_COMPILE = ("fastapi", "httpx", "matplotlib", "sigmf", "soundfile", "starlette", "typer", "uvicorn")
"""The larger dependencies that a build can do without."""


def get_requires_for_build_wheel(config_settings=None):
    """hatchling's own setting for these would have an editable install fetch them too."""
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [each for each in project["dependencies"] if not each.startswith(_NOT_NEEDED_TO_COMPILE)]


class ReadyMadeKernels(BuildHookInterface):
    def initialize(self, version, build_data):
        self._cache = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        path = os.pathsep.join(filter(None, [str(Path(self.root, "dsp")), os.environ.get("PYTHONPATH")]))
        variables = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        variables |= {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "", "NUMBA_CACHE_DIR": self._cache.name}
        if subprocess.run([sys.executable, Path(self.root, "deploy/common_kernels.py")], env=variables).returncode:
            self.app.display_warning("Some kernels are not ready-made. They will be compiled at their first use.")
        for file in Path(self._cache.name).rglob("*.kept"):
            build_data["force_include"][str(file)] = f"unsmear/jit/ready_made/{file.name}"

    def finalize(self, version, build_data, artifact_path):
        self._cache.cleanup()
