"""What the supervisor knows. It lies in the engine's memory, so as to be saved with it."""

from unsmear.jit.parts import Part


class Status(Part):
    guards: bool
    """The setting `supervised`."""
    locked: bool = False
    trusted: bool = False
    """There are weights to go back to."""
    snapshots: bool = False
    """The kernel renews them while the errors are as usual."""
    learns_level: bool = False
    """And it renews the usual level."""
    may_doubt: bool = False
    """Posteriors are worth their time where decisions are in doubt."""
    audit_period: int = 1
    """Reviews from one audit of the decisions to the next."""
    announced_mode: int
    announced_lock: bool = False
    since: int = 0
    """The review in which the link last changed."""
    next_trial: int = 1
    """The review after which rivals are next tried."""
    unsettled: bool = False
    """The last trial gave reason for another soon."""
    least_error: float = 0.0
    """The NMSE at its least since training, or zero."""
    coding_gain: float = 1.0
    """The squared distance of the detector's nearest wrong sequence, over that of the nearest wrong point."""
    astray: bool = False
    """The model was found from doubtful decisions, so that it may be at another delay."""
    distorted: bool = False
    """The channel has been found nonlinear."""
    designed_on: int = 0
    """Symbols from which a trellis's model of that was fitted."""
    scored: int = 0
    """The meter's bits and errors at the last call."""
    bit_errors: int = 0
