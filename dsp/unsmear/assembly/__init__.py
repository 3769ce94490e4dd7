"""From resolved settings to the tree of parts that the kernel runs."""

from unsmear.assembly.engine import build_engine
from unsmear.assembly.geometry import Geometry
from unsmear.assembly.sequence import design_trellis
from unsmear.assembly.structures import step_rule

__all__ = ["Geometry", "build_engine", "design_trellis", "step_rule"]
