"""The streaming equalizer."""

import threading
from dataclasses import replace
from typing import Any, Self, Unpack, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear.constellation import Filter, Reference
from unsmear.errors import UnsmearError
from unsmear.inputs import as_labels, as_priors, as_samples, with_pilots
from unsmear.keywords import EqualizerKeywords, shows_settings
from unsmear.results import Block, Channel, Metrics, ModeSetting
from unsmear.settings import EqualizerSettings
from unsmear.state import saving
from unsmear.stream.chain import Chain
from unsmear.stream.core import NO_LABELS
from unsmear.vetting import Vetting


class Equalizer:
    """Turns smeared samples back into symbols, learning the channel as they stream.

    One thread may use it at a time: a second gets an `UnsmearError`, and changes nothing.

    >>> from unsmear import Link
    >>> equalizer = Equalizer()
    >>> block = equalizer.process(*Link(snr_db=20).generate(10_000))
    >>> equalizer.metrics.mode, equalizer.metrics.bit_errors
    ('decision_directed', 0)
    """

    settings: EqualizerSettings
    """The settings, with all that were left out filled in."""

    @shows_settings(EqualizerSettings)
    def __init__(self, settings: EqualizerSettings | None = None, /, **keywords: Unpack[EqualizerKeywords]) -> None:
        """Takes `EqualizerSettings`, keywords, or both. Settings left at None are chosen to work untuned."""
        given = EqualizerSettings.model_validate(keywords) if settings is None else settings.replace(**keywords)
        self._chain = Chain(given)
        self.settings = self._chain.settings
        self._lock = threading.Lock()
        self._vetting = Vetting()

    def __repr__(self) -> str:
        settings, metrics = self.settings, self.metrics
        kind = f"{settings.preset}'s {settings.structure}" if settings.preset else settings.structure
        sizes = ", ".join(f"{name}={getattr(settings, name)}" for name in ("taps", "feedback_taps", "delay"))
        state = f"{metrics.symbols:,} symbols, {metrics.mode}, {'locked' if metrics.locked else 'not locked'}"
        return f"<Equalizer {kind}, {settings.detector}, {settings.rule}, {settings.constellation}, {sizes}: {state}>"

    def _alone(self) -> threading.Lock:
        """The lock to hold while the state changes. Kernels release the GIL, and two at once could loop for ever."""
        if self._lock.locked():
            raise UnsmearError("another thread is using this equalizer: give each its own, or have them take turns")
        return self._lock

    def compile(self) -> None:
        """Compile the kernels, or load them from the cache, now rather than in the first `process`.

        >>> Equalizer().compile()
        """
        self._chain.compile()

    @property
    def kernel_name(self) -> str:
        """Equal for two equalizers exactly when they run the same compiled code."""
        return self._chain.kernel_name()

    def process(
        self,
        samples: ArrayLike,
        reference: ArrayLike | None = None,
        pilots: ArrayLike | None = None,
        *,
        prior_llrs: ArrayLike | None = None,
    ) -> Block:
        """Equalize a block of any length. `reference` holds the first symbols that start in it.

        Several streams are columns: samples of shape (n, `inputs`), and a reference of shape (n, `outputs`).
        `pilots` is true for those of the reference that train even in `decision_directed`, where the rest are scored.
        `prior_llrs`, shaped like `llrs`, are a decoder's for the first symbols. The LLRs returned are then extrinsic.

        Returns the symbols that could be decided: those still inside the delay come with a later block, or `flush`.

        >>> from unsmear import Link
        >>> samples, labels = Link().generate(5000)
        >>> block = Equalizer().process(samples, labels[:2000])
        >>> block.start, bool((block.decisions[2000:4000] == labels[2000:4000]).all())
        (0, True)
        """
        block, labels, vetting = self._checked(samples, reference)
        labels = labels if pilots is None else with_pilots(labels, pilots)
        priors = None if prior_llrs is None else as_priors(prior_llrs, self.settings)
        with self._alone():
            is_usual = (block.dtype.kind == "c") == bool(self.settings.complex_samples)
            chain, block = (self._chain, block) if is_usual else self._for_other_kind(block)
            result = chain.process(block, labels) if priors is None else chain.process_informed(block, labels, priors)
            self.settings, self._chain, self._vetting = chain.settings, chain, vetting  # last: the block may be refused
            return result

    def check(self, samples: ArrayLike, reference: ArrayLike | None = None) -> Reference:
        """Check the values in a block that is to be cut into several, as `process` would, and change nothing.

        The reference's length, and whether the samples may be complex, are left to `process`.
        Returns the reference as labels, with -1 for "unknown".

        >>> Equalizer().check([0.2, -0.9], [1.0, -1.0]).tolist()
        [1, 0]
        """
        return self._checked(samples, reference)[1]

    def _checked(self, samples: ArrayLike, reference: ArrayLike | None) -> tuple[NDArray[Any], Reference, Vetting]:
        settings = self.settings
        block = as_samples(samples, settings.inputs)
        vetting = self._vetting.after_samples(block, settings)
        if reference is None:
            return block, NO_LABELS, vetting
        labels = as_labels(reference, settings.constellation, settings.outputs)
        return block, labels, vetting.after_reference(reference, settings)

    def _for_other_kind(self, block: NDArray[Any]) -> tuple[Chain, NDArray[Any]]:
        """The first samples say whether the stream is complex, unless the settings have."""
        settings, used = self.settings, self.samples_taken or self.metrics.trained_symbols
        if settings.complex_samples:
            if len(block) and not used and settings.constellation.needs_complex_samples:
                raise UnsmearError(f"{settings.constellation} needs complex samples, and these are {block.dtype}")
            return self._chain, block.astype(complex)
        if not len(block):
            return self._chain, block.real
        if used or settings.complex_samples is False:
            raise UnsmearError("these samples are complex, but the stream is real: set complex_samples from the start")
        chain = Chain(settings.replace(complex_samples=True))
        chain.set_mode(self.mode_setting)
        return chain, block

    def flush(self) -> Block:
        """End the burst, and return the symbols still inside the delay. What was learnt stays, and indices go on.

        >>> from unsmear import Link
        >>> equalizer = Equalizer()
        >>> block = equalizer.process(*Link().generate(1000))
        >>> len(block.decisions) + len(equalizer.flush().decisions)
        1000
        """
        with self._alone():
            return self._chain.flush()

    def rewind(self) -> None:
        """Get ready to see the same signal again: what was learnt stays, and indices and scores start from zero.

        >>> from unsmear import Link
        >>> samples, labels = Link().generate(3000)
        >>> equalizer = Equalizer()
        >>> _ = equalizer.process(samples, labels)
        >>> equalizer.rewind()
        >>> block = equalizer.process(samples)
        >>> block.start, bool((block.decisions[:100] == labels[:100]).all())
        (0, True)
        """
        with self._alone():
            self._chain.rewind()

    @property
    def metrics(self) -> Metrics:
        """How it is doing, as of the last symbol decided.

        >>> Equalizer().metrics.symbols
        0
        """
        return self._chain.metrics()

    @property
    def latency(self) -> int:
        """Symbols from a symbol's own sample to its decision. With a front end, bursts or frames, the most it may be.

        >>> Equalizer().latency, Equalizer(detector="slicer").latency
        (47, 10)
        """
        return self._chain.latency

    @property
    def samples_taken(self) -> int:
        """How many samples `process` has been given."""
        return self._chain.samples_taken

    @property
    def mode_setting(self) -> ModeSetting:
        """What `set_mode` was last given. `metrics.mode` is the mode in force."""
        return self._chain.mode_setting

    def set_mode(self, mode: ModeSetting) -> None:
        """Hold this mode from the next symbol decided, or go back to `auto`.

        >>> equalizer = Equalizer()
        >>> equalizer.set_mode("frozen")
        >>> equalizer.metrics.mode
        'frozen'
        """
        if mode not in get_args(ModeSetting):
            raise UnsmearError(f"there is no mode {mode!r}: use {', '.join(get_args(ModeSetting))}")
        if mode == "blind" and self.settings.preset:
            raise UnsmearError("the paper's preset has no blind mode")
        with self._alone():
            self._chain.set_mode(mode)

    @property
    def channel(self) -> Channel:
        """The channel, as the latest 2,000 symbols show it, or as it is being tracked. It has no taps before the 128th.

        >>> from unsmear import Link
        >>> equalizer = Equalizer()
        >>> _ = equalizer.process(*Link(channel=[0.8, 0, -0.6]).generate(3000))
        >>> equalizer.channel.delays.tolist(), equalizer.channel.taps.round(1).tolist()
        ([0, 2], [0.8, -0.6])
        """
        return self._chain.core.channel()

    @property
    def taps(self) -> Filter:
        """The linear path's forward taps, as an FIR filter for the samples as given: the newest sample's first.

        For complex samples this is the part that a complex filter can express, without the `carrier_phase`.
        Several inputs add an axis, and several outputs another.

        >>> Equalizer(taps=5).taps.shape
        (5,)
        """
        return self._chain.coefficients()[0]

    @property
    def feedback_taps(self) -> Filter:
        """The weights with which past decisions are added to the output, the latest's first.

        >>> Equalizer(feedback_taps=2).feedback_taps.shape
        (2,)
        """
        return self._chain.coefficients()[1]

    @property
    def carrier_phase(self) -> float | NDArray[np.float64]:
        """The radians by which the carrier loop now turns the samples back, ahead of `taps`: one for each output.

        >>> Equalizer(modulation="qpsk").carrier_phase
        0.0
        """
        return self._chain.carrier_phase()

    def to_bytes(self) -> bytes:
        """Everything needed to go on, in a versioned form that is no pickle.

        This version of unsmear goes on from it bit for bit, and any later one with no new training and no symbol lost.

        >>> Equalizer().to_bytes()[:7]
        b'UNSMEAR'
        """
        with self._alone():
            return saving.pack(replace(self._chain.save(), vetting=self._vetting))

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets `copy` and `multiprocessing` work."""
        return self.from_bytes, (self.to_bytes(),)

    @classmethod
    def from_bytes(cls, saved: bytes) -> Self:
        """The equalizer that `to_bytes` saved. The bytes need not be trusted.

        >>> from unsmear import Link
        >>> equalizer = Equalizer()
        >>> _ = equalizer.process(*Link().generate(3000))
        >>> Equalizer.from_bytes(equalizer.to_bytes()).metrics == equalizer.metrics
        True
        """
        contents = saving.unpack(saved)
        equalizer = cls(contents.settings)
        equalizer._chain.load(contents)
        equalizer._vetting = contents.vetting
        return equalizer
