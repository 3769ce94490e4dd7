"""The simulated link's settings: one model for Python keywords, REST bodies, options and saved state."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from unsmear.constellation import Constellation
from unsmear.settings import NameOrPoints, Priors, constellation_of

ChannelName = Literal["paper", "proakis-a", "proakis-b", "proakis-c"]
Distortion = Literal["none", "cubic", "saturating", "folded", "amplifier"]
Tap = float | tuple[float, float]
"""A real tap, or a complex one as [re, im]."""

CHANNELS: dict[ChannelName, tuple[float, ...]] = {
    "paper": (0.3482, 0.8704, 0.3482),
    "proakis-a": (0.04, -0.05, 0.07, -0.21, -0.5, 0.72, 0.36, 0.0, 0.21, 0.03, 0.07),
    "proakis-b": (0.407, 0.815, 0.407),
    "proakis-c": (0.227, 0.460, 0.688, 0.460, 0.227),
}
SIGNAL_SETTINGS = ("modulation", "priors", "inputs", "outputs")
"""Those that a link and its equalizer both have, and must agree on."""
MAX_CHANNEL_TAPS = 512
_SYMBOLS_PER_PILOT = 3  # as in HF serial-tone modems, which send 16 known symbols after every 32 of data
_LARGEST_GAIN = 1e9  # so that squared samples stay well inside float32


def _as_complex(tap: Any) -> complex:
    if isinstance(tap, list | tuple):
        real, imaginary = tap
        return complex(real, imaginary)
    return complex(tap)


def _read_channel(channel: Any) -> Any:
    """A name as it is; taps, given as numbers, pairs or text with commas, in the form that JSON can hold."""
    if isinstance(channel, str) and channel in CHANNELS:
        return channel
    given = channel.split(",") if isinstance(channel, str) else channel
    expected = f"expected taps, such as 0.6,0.8 or 1,0.3+0.2j, or one of {', '.join(CHANNELS)}"
    if not isinstance(given, list | tuple | np.ndarray) or getattr(given, "ndim", 1) != 1:
        raise ValueError(expected)
    if not 1 <= len(given) <= MAX_CHANNEL_TAPS:
        raise ValueError(f"a channel has 1 to {MAX_CHANNEL_TAPS} taps, not {len(given)}")
    try:
        taps = [_as_complex(tap) for tap in given]
    except (TypeError, ValueError, OverflowError):
        raise ValueError(expected) from None
    if not 1 / _LARGEST_GAIN <= gain_of(np.array(taps)) <= _LARGEST_GAIN:
        raise ValueError("the taps must be finite and not all zero, with a gain from 1e-9 to 1e9")
    return tuple((tap.real, tap.imag) if tap.imag else tap.real for tap in taps)


Channel = Annotated[ChannelName | tuple[Tap, ...], BeforeValidator(_read_channel)]


def taps_of(channel: Channel) -> NDArray[np.complex128]:
    """The taps of a channel, first to arrive first."""
    return np.array(CHANNELS[channel] if isinstance(channel, str) else [_as_complex(tap) for tap in channel], complex)


def _name_of(channel: Channel) -> str:
    return channel if isinstance(channel, str) else f"{len(channel)}-tap"


def gain_of(taps: NDArray[np.complex128]) -> float:
    """The RMS output for symbols of unit power. NumPy's norm would sum in an order that depends on the processor."""
    return math.hypot(*taps.real, *taps.imag)


class LinkSettings(BaseModel):
    """Settings of a simulated link: symbols, FIR channel, distortion, a second filter, carrier and noise, in order."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    channel: Channel = Field(
        "paper", description="FIR taps, one a symbol, or a name: paper, proakis-a, proakis-b, proakis-c."
    )
    snr_db: float = Field(20, ge=-60, le=200, description="Power of the linear channel's output over the noise's.")
    modulation: NameOrPoints = Field("bpsk", description="The constellation: a name, or its points in label order.")
    priors: Priors | None = Field(None, description="The probability of each label, for a shaped constellation.")
    distortion: Distortion = Field("none", description="A nonlinearity after the channel.")
    after: Channel | None = Field(None, description="A filter after the distortion, given as a channel is.")
    drift_to: Channel | None = Field(None, description="A second channel, to which the first glides and back.")
    drift_period: float = Field(40_000, ge=2, le=1e15, description="Symbols for one glide there and back.")
    fading: float | None = Field(
        None, ge=0, le=0.1, description="Make each tap Rayleigh, with this Doppler spread in cycles a symbol."
    )
    carrier_offset: float = Field(0, ge=-0.5, le=0.5, description="Rotation of the samples, in cycles a symbol.")
    linewidth: float = Field(0, ge=0, le=0.1, description="Of the carrier's phase noise, in cycles a symbol.")
    pilot_symbols: int | None = Field(
        None, ge=0, description="Pilots at the end of each period. If null, a third with fading or linewidth, else 0."
    )
    pilot_period: int = Field(48, ge=2, le=10_000, description="Symbols from one group of pilots to the next.")
    inputs: int = Field(1, ge=1, le=8, description="Streams received: antennas, or 2 polarisations.")
    outputs: int = Field(1, ge=1, le=2, description="Streams sent: 2 are polarisations, and need 2 inputs.")
    rotation_rate: float = Field(0, ge=-0.5, le=0.5, description="Spin of two polarisations, in cycles a symbol.")
    complex_samples: bool = Field(False, description="Give complex samples even where real ones would do.")
    seed: int = Field(0, ge=0, le=2**53, description="Seed of everything that is random.")
    symbol_rate: float | None = Field(
        2000, ge=1, le=1e12, description="Symbols a second in a session; null is as fast as possible."
    )

    @model_validator(mode="after")
    def _check_constellation(self) -> Self:
        if spin := self.constellation.spin:
            raise ValueError(f"a link cannot turn its points: give the plain modulation, and carrier_offset={spin}")
        return self

    @model_validator(mode="after")
    def _leave_room_for_data(self) -> Self:
        if self.pilots_per_period >= self.pilot_period:
            raise ValueError(f"pilot_symbols must be less than pilot_period, {self.pilot_period}, or no data is sent")
        return self

    @model_validator(mode="after")
    def _pair_polarisations(self) -> Self:
        if self.outputs == 2 and self.inputs != 2:
            raise ValueError(f"2 outputs are two polarisations, which need 2 inputs, not {self.inputs}")
        if self.rotation_rate and self.outputs != 2:
            raise ValueError("rotation_rate spins two polarisations: set inputs and outputs to 2")
        return self

    @property
    def pilots_per_period(self) -> int:
        """`pilot_symbols`, or its default. Without pilots, nothing restores the phase after a deep fade or a slip."""
        if self.pilot_symbols is not None:
            return self.pilot_symbols
        return math.ceil(self.pilot_period / _SYMBOLS_PER_PILOT) if self.fading is not None or self.linewidth else 0

    def pilot_mask(self, start: int, count: int) -> NDArray[np.bool_]:
        """Which of the `count` symbols from `start` on are pilots.

        >>> LinkSettings(pilot_symbols=1, pilot_period=3).pilot_mask(1, 3).tolist()
        [False, True, False]
        """
        period = self.pilot_period
        marks = np.arange(period) >= period - self.pilots_per_period
        return np.tile(marks, count // period + 2)[start % period :][:count]

    @property
    def constellation(self) -> Constellation:
        """The points and priors."""
        return constellation_of(self.modulation, self.priors)

    @property
    def after_taps(self) -> NDArray[np.complex128]:
        """Those of `after`, scaled to leave the linear channel's power as it is, and so the SNR."""
        channel, after = taps_of(self.channel), taps_of(self.after or (1,))
        both = np.zeros(len(channel) + len(after) - 1, complex)
        for lag, tap in enumerate(after):  # NumPy's convolution and complex product vary by processor
            both[lag : lag + len(channel)] += tap.real * channel + 1j * tap.imag * channel
        return after * (gain_of(channel) / gain_of(both))

    @property
    def is_complex(self) -> bool:
        """Whether the samples are complex."""
        channels = filter(None, (self.channel, self.drift_to, self.after))
        return (
            self.complex_samples
            or self.constellation.is_complex
            or self.distortion == "amplifier"
            or self.inputs > 1
            or self.fading is not None
            or self.carrier_offset != 0
            or self.linewidth != 0
            or any(taps_of(channel).imag.any() for channel in channels)
        )

    def describe(self) -> str:
        """The link in a few words, its SNR aside.

        >>> LinkSettings(channel=[0.6, 0.8], distortion="cubic").describe()
        'bpsk, 2-tap channel, cubic'
        """
        channel, after = _name_of(self.channel), _name_of(self.after or ())
        features = {
            f"{self.inputs} {'polarisations' if self.outputs == 2 else 'antennas'}": self.inputs > 1,
            f"rotation {self.rotation_rate:g}": self.rotation_rate != 0,
            self.distortion: self.distortion != "none",
            f"then a {after} filter": self.after is not None,
            "drifting": self.drift_to is not None,
            f"fading {self.fading or 0:g}": self.fading is not None,
            f"carrier offset {self.carrier_offset:g}": self.carrier_offset != 0,
            f"linewidth {self.linewidth:g}": self.linewidth != 0,
            f"{self.pilots_per_period} pilots in {self.pilot_period}": self.pilots_per_period > 0,
        }
        return ", ".join([self.constellation.name, f"{channel} channel", *filter(features.get, features)])

    def replace(self, **changes: Any) -> Self:
        """A validated copy with these settings changed."""
        return self.model_validate(dict(self) | changes)
