"""A seeded link whose stream is the same however it is split, saved or restored."""

import math
from itertools import accumulate
from typing import Any, Literal, NamedTuple, Self, Unpack, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unsmear.constellation import Constellation, Labels, Signal
from unsmear.errors import UnsmearError
from unsmear.keywords import LinkKeywords, shows_settings
from unsmear.link.channel import LinkPlan, Rails, transmit
from unsmear.link.fading import KNOT, Fading, clock_step
from unsmear.link.polarisation import mix, random_jones
from unsmear.link.randomness import random_normals
from unsmear.link.settings import SIGNAL_SETTINGS, Channel, Distortion, LinkSettings, gain_of, taps_of

_TURN = 2**64  # phases are whole numbers, so that they wrap exactly
_WORDS = 2**64  # values that a random word can take
_GLIDE = 4000  # symbols in which fading ends: slow enough to track, with pilots to spare if it passes through a fade


class _State(BaseModel):
    """All there is to save, since symbols and noise are functions of their index, and fading of its clock."""

    model_config = ConfigDict(extra="forbid")

    version: Literal[1] = 1
    settings: LinkSettings
    symbols: int = Field(0, ge=0, le=2**61)
    carrier_phase: int = Field(0, ge=0, lt=_TURN)
    """Extrapolated back to symbol 0, as are the drift's and the rotation's."""
    drift_phase: int = Field(0, ge=0, lt=_TURN)
    rotation_phase: int = Field(0, ge=0, lt=_TURN)
    fading_clock: int = Field(0, ge=0, le=2**61 * KNOT)
    fading_onset: int = Field(-1, ge=-1)
    glide_end: int = Field(0, ge=0, le=2**61 + _GLIDE)
    """Up to this symbol the taps glide from faded to plain, or back if fading has been turned on again."""


class _Keys(NamedTuple):
    """Of an input's random numbers."""

    symbols: np.uint64
    noise: np.uint64
    phase_noise: np.uint64
    fading: np.uint64
    placement: np.uint64
    """An antenna's phases, or the Jones matrix."""


class Link:
    """Random symbols through a channel, with white Gaussian noise.

    >>> samples, labels = Link(channel="paper", snr_db=14).generate(1000)
    >>> samples.dtype, labels.dtype
    (dtype('float32'), dtype('uint8'))
    >>> samples, labels = Link(modulation="16qam", inputs=2, outputs=2).generate(1000)
    >>> samples.shape, labels.shape
    ((1000, 2), (1000, 2))
    """

    @shows_settings(LinkSettings)
    def __init__(self, settings: LinkSettings | None = None, /, **keywords: Unpack[LinkKeywords]) -> None:
        """Takes `LinkSettings`, keywords, or both."""
        self._enter(_State(settings=(settings or LinkSettings()).replace(**keywords)))

    def __repr__(self) -> str:
        return f"<Link {self.settings.describe()}, {self.settings.snr_db:g} dB: {self.symbols:,} symbols sent>"

    def _enter(self, state: _State) -> None:
        keys = _keys(state.settings)
        self._state = state
        self._inputs = [(_plan(state, own, is_first=own is keys[0]), _fading(state, own)) for own in keys]
        self._jones = random_jones(keys[0].placement) if state.settings.outputs == 2 else None

    def _present_state(self) -> _State:
        """The state, with what the kernel has moved on since: the same for every input."""
        plan, fading = self._inputs[0]
        knot, ticks = (0, 0) if fading is None else fading.clock.tolist()
        moved = {"carrier_phase": int(plan.carrier_phase[0]), "fading_clock": knot * KNOT + ticks}
        return self._state.model_copy(update=moved)

    @property
    def settings(self) -> LinkSettings:
        """Those in force."""
        return self._state.settings

    @property
    def symbols(self) -> int:
        """How many symbols have been sent."""
        return self._state.symbols

    def generate(self, count: int) -> tuple[Signal, Labels]:
        """The next `count` received samples, one a symbol, and the labels that were sent. Streams are columns.

        >>> samples, labels = Link(channel=[1], snr_db=60).generate(100)
        >>> bool(((samples > 0) == labels).all())
        True
        """
        _check_count(count)
        start = self._state.symbols
        streams = [self._receive(plan, fading, count) for plan, fading in self._inputs]
        self._state.symbols += int(count)
        if len(streams) == 1:
            return streams[0]
        received, sent = zip(*streams, strict=True)
        samples = np.column_stack(received)
        if self._jones is None:
            return samples, sent[0]
        # Mixing may come last: it commutes with the carrier, and leaves white noise white.
        phase, step = self._state.rotation_phase, _step(self.settings.rotation_rate)
        mix(self._jones, np.uint64(phase), np.uint64(step), start, samples)
        return samples, np.column_stack(sent)

    def _receive(self, plan: LinkPlan, fading: Fading | None, count: int) -> tuple[Signal, Labels]:
        start, fades = self.symbols, self.settings.fading is not None
        if start >= self._state.glide_end:
            return _transmit(plan, fading if fades else None, start, count)
        plain, _ = _transmit(plan._replace(carrier_phase=plan.carrier_phase.copy()), None, start, count)
        faded, labels = _transmit(plan, fading, start, count)
        left = np.clip((self._state.glide_end - start - np.arange(count)) / _GLIDE, 0, 1).astype(np.float32)
        old, new = (plain, faded) if fades else (faded, plain)
        return left * old + (1 - left) * new, labels  # both have the same noise

    def pilots(self, count: int) -> NDArray[np.bool_] | None:
        """Which of the last `count` symbols are pilots, as `Equalizer.process` takes it; None if the link sends none.

        >>> link = Link(pilot_symbols=1, pilot_period=3)
        >>> samples, labels = link.generate(5)
        >>> link.pilots(len(labels)).tolist()
        [False, False, True, False, False]
        """
        _check_count(count)
        settings, start, end = self.settings, self.symbols - int(count), self._state.glide_end
        mask = settings.pilot_mask(start, int(count)) if settings.pilots_per_period else None
        if mask is None and settings.pilot_symbols is None and max(start, 0) < end:
            mask = settings.model_copy(update={"fading": 0}).pilot_mask(start, int(count))
            mask[end - start :] = False
        return mask

    def update(self, **changes: Unpack[LinkKeywords]) -> None:
        """Change settings from the next symbol on. Symbols, noise, fading and all phases run on unbroken.

        >>> link = Link()
        >>> link.update(channel="proakis-b", snr_db=12)
        >>> link
        <Link bpsk, proakis-b channel, 12 dB: 0 symbols sent>
        """
        old, new = self.settings, self.settings.replace(**changes)
        for name in (*SIGNAL_SETTINGS, "seed"):
            if getattr(new, name) != getattr(old, name):
                raise UnsmearError(f"{name} cannot change while a link runs: start a new link")
        if new.is_complex and not old.is_complex:
            raise UnsmearError("this change would make real samples complex: start the link with complex_samples")
        if old.is_complex and not new.is_complex:
            new = new.replace(complex_samples=True)

        now, state = self.symbols, self._present_state()
        carrier = state.carrier_phase + now * _step(old.carrier_offset)
        drift = state.drift_phase + now * _step(1 / old.drift_period)
        rotation = state.rotation_phase + now * _step(old.rotation_rate)
        if (new.channel, new.drift_to) != (old.channel, old.drift_to):
            drift = 0  # a new drift sets out from `channel`
        clock, onset, glide_end = state.fading_clock, state.fading_onset, state.glide_end
        if now and (old.fading is None) != (new.fading is None):
            if new.fading is None or now < glide_end:
                glide_end = now + _GLIDE - max(glide_end - now, 0)  # a glide under way turns back
            else:
                clock, onset = now * KNOT + KNOT // 2, now  # knots are slower than symbols, so these are yet unused
        self._enter(
            _State(
                settings=new,
                symbols=now,
                carrier_phase=(carrier - now * _step(new.carrier_offset)) % _TURN,
                drift_phase=(drift - now * _step(1 / new.drift_period)) % _TURN,
                rotation_phase=(rotation - now * _step(new.rotation_rate)) % _TURN,
                fading_clock=clock,
                fading_onset=onset,
                glide_end=glide_end,
            )
        )

    def to_bytes(self) -> bytes:
        """The link's state, as a few hundred bytes of JSON.

        >>> Link().to_bytes()[:12]
        b'{"version":1'
        """
        return self._present_state().model_dump_json().encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """A link that continues bit for bit from `to_bytes()`.

        >>> link = Link()
        >>> twin = Link.from_bytes(link.to_bytes())
        >>> bool((twin.generate(100)[0] == link.generate(100)[0]).all())
        True
        """
        try:
            state = _State.model_validate_json(data)
        except ValidationError as error:
            raise UnsmearError(f"not a saved link of format version 1: {error.errors()[0]['msg']}") from None
        if (state.carrier_phase or state.glide_end) and not state.settings.is_complex:
            raise UnsmearError("not a saved link: its samples are real, but it has a carrier phase or has faded")
        if state.fading_onset * KNOT > state.fading_clock:
            raise UnsmearError("not a saved link: its fading sets in later than its clock reads")
        link = cls.__new__(cls)
        link._enter(state)
        return link


def _check_count(count: int) -> None:
    if not isinstance(count, int | np.integer) or count < 0:
        raise UnsmearError(f"the count of symbols must be an integer of 0 or more, not {count!r}")


def _step(cycles_per_symbol: float) -> int:
    return round(cycles_per_symbol * _TURN) % _TURN


def _rails(values: NDArray[Any], count: int) -> Rails:
    return np.array([values.real, values.imag][:count], np.float32)


def _transmit(plan: LinkPlan, fading: Fading | None, start: int, count: int) -> tuple[Signal, Labels]:
    samples: Signal = np.empty(count, "complex64" if len(plan.taps) == 2 else "float32")
    labels = np.empty(count, np.uint8)
    transmit(plan, fading, start, samples.view(np.float32), labels)
    return samples, labels


def _keys(settings: LinkSettings) -> list[_Keys]:
    """For each input. All share the carrier, antennas also the symbols, and polarisations also the channel."""
    words = np.random.SeedSequence(settings.seed).generate_state(settings.inputs * len(_Keys._fields), np.uint64)
    keys = [_Keys(*row) for row in words.reshape(settings.inputs, -1)]
    shared = ("phase_noise", "symbols") if settings.outputs == 1 else ("phase_noise", "fading")
    return [own._replace(**{name: getattr(keys[0], name) for name in shared}) for own in keys]


def _fading(state: _State, keys: _Keys) -> Fading | None:
    if state.settings.fading is None and not state.glide_end:
        return None
    clock = np.array(divmod(state.fading_clock, KNOT), np.int64)
    return Fading(keys.fading, clock, clock_step(state.settings.fading or 0), state.fading_onset)


def _turned(taps: NDArray[np.complex128], key: np.uint64) -> NDArray[np.complex128]:
    """The same paths at another antenna: as strong, each at a random phase. NumPy's product varies by processor."""
    draws = [draw or 1 for draw in random_normals(key, 0, 2 * len(taps)).view(np.complex64).tolist()]
    return np.array([tap * (draw / abs(draw)) for tap, draw in zip(taps.tolist(), draws, strict=True)], complex)


def _label_bounds(constellation: Constellation) -> NDArray[np.uint64]:
    is_plain = constellation.takes_any_bits and not constellation.is_shaped
    below = () if is_plain else accumulate(constellation.priors[:-1].tolist(), initial=0.0)
    return np.array([min(int(share * _WORDS), _WORDS - 1) for share in below], np.uint64)


def _plan(state: _State, keys: _Keys, *, is_first: bool) -> LinkPlan:
    settings = state.settings
    is_further_antenna = settings.outputs == 1 and not is_first
    rails = 2 if settings.is_complex else 1
    constellation = settings.constellation.points

    def at_unit_gain(channel: Channel) -> Rails:
        taps = taps_of(channel)
        return _rails(_turned(taps, keys.placement) if is_further_antenna else taps, rails) / np.float32(gain_of(taps))

    gain = gain_of(taps_of(settings.channel))
    first = at_unit_gain(settings.channel)
    second = _rails(np.empty(0), rails) if settings.drift_to is None else at_unit_gain(settings.drift_to)
    shared = min(first.shape[1], second.shape[1])
    return LinkPlan(
        symbol_key=keys.symbols,
        noise_key=keys.noise,
        points=_rails(constellation, 2 if np.iscomplexobj(constellation) else 1),
        label_bounds=_label_bounds(settings.constellation),
        taps=first,
        drift_taps=second,
        drift_overlap=np.float32(math.fsum((first[:, :shared] * second[:, :shared]).flat)),
        drift_phase=np.uint64(state.drift_phase),
        drift_step=np.uint64(_step(1 / settings.drift_period)),
        distortion=get_args(Distortion).index(settings.distortion),
        after_taps=_rails(settings.after_taps if settings.after else np.empty(0), rails),
        carrier_phase=np.array([state.carrier_phase], np.uint64),
        carrier_step=np.uint64(_step(settings.carrier_offset)),
        phase_noise_key=keys.phase_noise,
        phase_noise_deviation=np.float32(math.sqrt(settings.linewidth / math.tau)),  # a variance of 2π linewidth rad²
        gain=np.float32(gain),
        noise_deviation=np.float32(gain * 10 ** (-settings.snr_db / 20) / math.sqrt(rails)),
    )
