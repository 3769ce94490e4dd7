"""A copy of the package, for tests that edit its sources."""

import os
import shutil
from pathlib import Path

import unsmear

_KERNELS = "jit/__pycache__/kernels"


class Copy:
    """A program with its `variables` imports it. It shares the checkout's cache, so only what differs is compiled."""

    def __init__(self, folder):
        original, self.root = Path(unsmear.__file__).parent, Path(folder, "unsmear")
        shutil.copytree(original, self.root, ignore=shutil.ignore_patterns("__pycache__"))
        (original / _KERNELS).mkdir(parents=True, exist_ok=True)
        (self.root / _KERNELS).parent.mkdir()
        (self.root / _KERNELS).symlink_to(original / _KERNELS)
        self.variables = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}

    def edit(self, file, old, new):
        source = (self.root / file).read_text()
        assert old in source
        (self.root / file).write_text(source.replace(old, new, 1))
