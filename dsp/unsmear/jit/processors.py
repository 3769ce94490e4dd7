"""Which machine code this processor runs."""

import platform
import sys
from functools import cache

import numba
from llvmlite import binding
from numba.core.registry import cpu_target

from unsmear.errors import UnsmearError

_V3 = "sse3 ssse3 sse4.1 sse4.2 popcnt cx16 sahf avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_FAMILIES = {
    "x86-64-v4": f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl",
    "x86-64-v3": _V3,
    "generic": "neon fp-armv8",  # any 64-bit Arm
}
"""LLVM's names for the usual processors, the fastest first, and the features that their code may use."""

_ONE_FMA = """
define float @one(float %x) {
  %y = call float @llvm.fma.f32(float %x, float %x, float %x)
  ret float %y
}
"""


def _own() -> tuple[str, str]:
    """The name and the features that numba compiles for."""
    _, name, features = cpu_target.target_context.codegen().magic_tuple()
    return name, features


def has(feature: str) -> bool:
    """Whether the code that is being compiled may use it. A family's name implies its features."""
    name, features = _own()
    return f"+{feature}" in features.split(",") or feature in _FAMILIES.get(name, "").split()


def families() -> list[str]:
    """Those whose code runs here. None stands in for a processor that `NUMBA_CPU_NAME` asks for."""
    present = set() if numba.config.CPU_NAME else set(_own()[1].split(","))
    return [name for name, needs in _FAMILIES.items() if present.issuperset(f"+{each}" for each in needs.split())]


@cache
def targets() -> list[str]:
    """What code must have been made for, to run here: each family, and last this very processor.

    Python's version is no part of it, since the code calls only stable functions of Python's.
    """
    system = sys.platform, platform.machine(), getattr(sys, "abiflags", ""), numba.__version__
    return [repr((processor, system)) for processor in (*((name, "") for name in families()), _own())]


@cache
def require_fma() -> None:
    """Without the instruction, each use is a library call. Leaving it out would give other bits."""
    name, features = _own()
    if name == "generic" or "+fma" in features.split(","):
        return
    machine = binding.Target.from_default_triple().create_target_machine(name, features)
    if "fmaf" in machine.emit_assembly(binding.parse_assembly(_ONE_FMA)):
        raise UnsmearError(
            f"this processor ({name}) has no FMA instructions, without which the equalizer is about 300 times slower: "
            "give a virtual machine the host's processor type, or set NUMBA_CPU_NAME=generic to run at that speed"
        )
