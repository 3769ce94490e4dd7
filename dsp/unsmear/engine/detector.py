"""What the loop asks of a detector. Each also has a part `soft`, with its `posteriors`."""

from typing import TYPE_CHECKING

from unsmear.jit.parts import Floats, Part, Size

if TYPE_CHECKING:
    from unsmear.engine.engine import Engine


class Detector(Part):
    """Drives the structure over a run of symbols, and leaves their decisions and outputs in the meter."""

    latency: Size
    """Symbols by which it works ahead of its decisions."""
    stale: bool = True
    """The weights have changed since `publish`."""
    primed: bool = False
    """It has taken in those symbols."""

    def decide(self, lead: "Engine", first: int, last: int) -> None:
        """For all the outputs, of which `lead` is the first."""
        raise NotImplementedError

    def outputs(self, engine: "Engine") -> Floats:
        """Those of this stride that the posteriors come from."""
        raise NotImplementedError

    def gain_error(self, engine: "Engine") -> float:
        """By what share the stride's samples were too small."""
        raise NotImplementedError

    def publish(self, engine: "Engine") -> None:
        """Take up the live weights for a stride. What it did between would depend on the blocks."""
        raise NotImplementedError

    def end_stride(self, angle: float) -> None:
        """Make room for the next stride. The samples that stay have been turned back by `angle`."""

    def copy_weights(self, source: int, target: int) -> None:
        """Copy one generation of everything learnt over another."""
