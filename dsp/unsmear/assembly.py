"""From settings to the tree of parts that the kernel runs."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unsmear.constellation import BITS_PER_SYMBOL, UNKNOWN, is_complex, points
from unsmear.defaults import blind_step
from unsmear.kernels.carrier import Carrier
from unsmear.kernels.engine import SUMMARY_SIZE, Engine
from unsmear.kernels.hidden import HiddenLayer, LogisticLayer
from unsmear.kernels.intake import Intake
from unsmear.kernels.lanes import LANES, padded
from unsmear.kernels.least_squares import PRIOR, LeastSquares
from unsmear.kernels.level import GAIN, MISSING, VARIANCE, Level
from unsmear.kernels.linear import Linear
from unsmear.kernels.lock import LONGEST_CYCLE, REVIEW, LockDetector
from unsmear.kernels.memory import Memory
from unsmear.kernels.meter import Meter
from unsmear.kernels.networks import Network, PaperNetwork
from unsmear.kernels.parts import Floats
from unsmear.kernels.rails import STRIDE
from unsmear.kernels.rules import ErrorConstrained, Normalized, PerPattern, StepRule
from unsmear.kernels.schedule import BLIND_MODE, DECISION_DIRECTED, MODES, TRAINING, Schedule
from unsmear.kernels.sequence import CELL, ROW, Record, Sequence
from unsmear.kernels.slicer import MOST_LABELS, CircleSlicer, Slicer
from unsmear.kernels.structure import PENDING, RINGS, Structure
from unsmear.kernels.supervisor import Supervisor
from unsmear.kernels.taps import GENERATIONS, Taps, Weights
from unsmear.kernels.viterbi import PATH_BITS, Viterbi
from unsmear.settings import EqualizerSettings, as_complex
from unsmear.trellis_design import TrellisDesign


def floats(count: int) -> Floats:
    return np.zeros(count, np.float32)


def weights(initial: ArrayLike, dtype: type = np.float32) -> Weights:
    values = np.ravel(initial).astype(dtype)
    return Weights(size=values.size, values=np.tile(values, GENERATIONS))


def step_rule(settings: Any) -> StepRule:
    """The rule that resolved settings name."""
    match settings.rule:
        case "aecbp" | "zncbp" | "ncbp":
            return ErrorConstrained(
                base_step=settings.step,
                multiplier_step=settings.multiplier_step,
                multiplier_gain=settings.multiplier_gain,
                floor_step=settings.floor_step or 0.0,
                floor_decay=settings.floor_decay or 0.0,
                error_floor=settings.noise_variance or 0.0,
                **({} if settings.preset else {"least_boost": 0.5, "most_boost": 3.0}),
            )
        case "cil" | "coil":
            return PerPattern(base_step=settings.step, target_error=settings.target_error or 0.0)
        case "nlms":
            return Normalized(base_step=settings.step)
    return StepRule(base_step=settings.step)


@dataclass
class Assembly:
    """Builds each part for these settings, which `defaults.resolve` has filled in."""

    settings: Any

    def __post_init__(self) -> None:
        settings: EqualizerSettings = self.settings
        self.points = points(settings.modulation)
        self.bits = BITS_PER_SYMBOL[settings.modulation]
        self.rails = 2 if is_complex(settings.modulation) else 1
        self.channels = 2 if settings.complex_samples else 1
        self.advance = settings.samples_per_symbol * self.channels
        self.half_gap = float(abs(self.points[1:] - self.points[0]).min()) / 2
        self.published = settings.preset is not None
        self.latency = 0
        if settings.structure == "sequence":
            # The states must fill whole vectors, so a short memory gets a longer trellis whose oldest symbols weigh nothing.
            self.memory = max(self.settings.feedback_taps, -(-4 // self.bits))
            self.latency = self.memory + PATH_BITS // self.bits - 1
        self.reach: int = self.settings.delay + self.latency
        # Given taps are for raw samples, so they tell the samples' level.
        given = settings.initial_taps
        self.gain = 1.0 if given is None or self.published else float(np.linalg.norm(as_complex(given)))

    def engine(self) -> Engine:
        structure, supervisor = self.structure(), self.supervisor()
        return Engine(
            rails=self.rails,
            bits=self.bits,
            slicer=self.slicer(),
            intake=self.intake(structure.forward),
            structure=structure,
            supervisor=supervisor,
            meter=Meter(
                rails=self.rails,
                decisions=np.zeros(STRIDE, np.uint8),
                softs=floats(2 * STRIDE),
                outputs=floats(2 * STRIDE),
                truths=floats(2 * STRIDE),
                sums=floats(3 * LANES),
            ),
            summary=np.zeros(SUMMARY_SIZE),
            step_size=self.settings.step,
            reported_mode=supervisor.mode,
        )

    def slicer(self) -> Slicer:
        circle = self.settings.modulation == "8psk"
        place = np.angle(self.points * np.exp(0.1j)) % (2 * np.pi) if circle else self.points.astype(complex)
        levels = 2 ** (self.bits // self.rails)
        return (CircleSlicer if circle else Slicer)(
            rails=self.rails,
            binary=self.bits == self.rails,
            levels=levels,
            half_gap=self.half_gap,
            ranks_per_unit=0.5 / self.half_gap,
            middle_rank=levels / 2,
            points=np.resize(self.points.astype(np.complex64), MOST_LABELS).view(np.float32),
            labels=np.argsort(place).astype(np.uint8),
        )

    def supervisor(self) -> Supervisor:
        settings = self.settings
        given, after = settings.initial_taps is not None, MODES.index(settings.after_training)
        starts_blind = not (given or self.published)
        stage = TRAINING if settings.training_symbols else BLIND_MODE if starts_blind else after
        return Supervisor(
            active=not self.published,
            settling=max(256, 6 * (settings.taps * self.channels + settings.feedback_taps * self.rails)),
            cautious=settings.least_squares,
            schedule=Schedule(
                training_symbols=settings.training_symbols,
                after_training=after,
                retrains=settings.retrain,
                starts_blind=starts_blind,
                tracking_pace=settings.tracking_step / settings.step,
                stage=stage,
                budget=settings.training_symbols,
            ),
            lock=LockDetector(
                rails=self.rails,
                error_scale=self.half_gap**-2,
                limit=0.33 if self.bits == 1 else 0.28,
                on_circle=settings.modulation in ("qpsk", "8psk"),
                graded=bool(np.ptp(abs(self.points)) > 0.01),
                sums=floats(3 * LANES),
            ),
            mode=TRAINING if stage == TRAINING else DECISION_DIRECTED,
            trusting=given,
        )

    def intake(self, forward: Taps) -> Intake:
        settings, spacing = self.settings, self.settings.samples_per_symbol
        lead, shadow = padded(self.reach * self.advance), -(-settings.taps // spacing) + self.latency + 1
        readings = np.zeros(LANES)
        readings[GAIN], readings[VARIANCE] = self.gain, 0 if settings.initial_taps else 1
        fourth_moment = 0 if settings.modulation == "8psk" else float(np.mean(self.points.astype(complex) ** 4).real)
        return Intake(
            channels=self.channels,
            spacing=spacing,
            reach=self.reach,
            shadow=shadow,
            lead=lead,
            loudest=1e6 if self.published else 10.0,
            level=Level(
                channels=self.channels,
                symbols_per_review=REVIEW * STRIDE,
                readings=weights(readings, np.float64),
                offsets=np.zeros(LANES),
                moments=np.zeros(4 * LANES),
                acquired=self.published or settings.initial_taps is not None,
            ),
            carrier=Carrier(
                rails=self.rails,
                samples_per_symbol=spacing,
                shortest_memory=2.0 + 4 * (self.reach // (STRIDE // 2)),
                fourth_moment=fourth_moment,
                motion=weights(np.zeros(LANES), np.float64),
                channel=weights(floats(forward.width)),
                estimate=floats(forward.width),
            ),
            raw=np.full(lead + STRIDE * self.advance, MISSING),
            labels=np.full(STRIDE + self.reach, UNKNOWN, np.uint8),
            spoilt=np.zeros(STRIDE + shadow, np.uint8),
            filled=-self.reach * spacing,
            conditioned=-self.reach * spacing,
        )

    def taps(self, initial: ArrayLike, advance: int, behind: int = 0, history: int = 0) -> Taps:
        """Taps with a row of `initial` for each rail, whose window ends `behind` symbols before the newest input."""
        count = np.shape(initial)[1]
        width = max(padded(count), LANES)
        origin = padded(max(width + (behind + PENDING) * advance, history))
        return Taps(
            rails=self.rails,
            known_width=width if width <= 2 * LANES else 0,
            count=count,
            width=width,
            advance=advance,
            origin=origin,
            first_end=origin + (1 - behind) * advance,
            line=floats(origin + STRIDE * advance),
            adapts=(np.arange(width) >= width - count).astype(np.float32),
            weights=weights(np.pad(initial, ((0, 0), (width - count, 0)))),
        )

    def rows(self, coefficients: ArrayLike, floats_each: int) -> Floats:
        """Complex coefficients, newest input first, as a row of real weights for each rail, oldest input first."""
        backwards = np.asarray(coefficients, complex)[::-1]
        rows = np.array([[backwards.real, -backwards.imag], [backwards.imag, backwards.real]], np.float32)
        return rows[: self.rails, :floats_each].transpose(0, 2, 1).reshape(self.rails, -1)

    def structure(self) -> Structure:
        settings = self.settings
        forward = np.zeros(settings.taps, complex)
        if settings.initial_taps is not None:
            forward = as_complex(settings.initial_taps) / self.gain
        elif not self.published:  # a single tap, on the symbol's own first sample
            forward[min((settings.delay + 1) * settings.samples_per_symbol, settings.taps) - 1] = 1
        feedback = as_complex(settings.initial_feedback_taps or (0.0,) * settings.feedback_taps)
        sequence = settings.structure == "sequence"
        feedback = np.append(-1, feedback) if sequence else feedback
        common: dict[str, Any] = {
            "rails": self.rails,
            "has_feedback": len(feedback) > 0,
            "lag": settings.lag,
            "rule": step_rule(settings),
            "forward": self.taps(self.rows(forward, self.channels), self.advance, self.latency),
            "feedback": self.taps(self.rows(feedback, self.rails), self.rails, not sequence, LONGEST_CYCLE * self.rails),
            "pending": floats(2 * RINGS * PENDING),
        }
        if sequence:
            return self.sequence(common)
        if settings.structure != "mlp":
            return Linear(**common, **self.linear_path(common["forward"], common["feedback"]))
        if self.published:
            return PaperNetwork(**common, hidden=self.hidden(LogisticLayer), peak=float(self.points.real.max()))
        linear = self.linear_path(common["forward"], common["feedback"])
        return Network(
            **common,
            **linear,
            hidden=self.hidden(HiddenLayer),
            channels=self.channels,
            error_scale=self.half_gap**-2 / self.rails,
            linear_step=TUNE["lin"] / (settings.taps + settings.feedback_taps + 1),
            listening=settings.initial_taps is not None,
            step=settings.step,
        )

    def sequence(self, common: dict[str, Any]) -> Sequence:
        size, states = len(self.points), len(self.points) ** self.memory
        branches, capacity = size * states, min(self.settings.training_symbols, 2**14)
        common["feedback"].adapts[-self.rails :] = 0
        return Sequence(
            **common,
            **self.linear_path(common["forward"], common["feedback"]),
            latency=self.latency,
            own_sample=self.sample_place(0),
            digits=self.digits().ravel(),
            viterbi=Viterbi(
                rails=self.rails,
                size=size,
                bits=self.bits,
                states=states,
                newest_digit=float(size ** (self.latency - self.memory)),
                sources=(np.arange(branches) // size % LANES).astype(np.int32),
                means=floats(self.rails * branches),
                precisions=floats(branches),
                penalties=floats(branches),
                costs=floats(2 * states),
                survivors=floats(2 * states),
            ),
            record=Record(capacity=capacity, rows=floats(capacity * ROW)),
            table=weights(floats(CELL * branches)),
            offsets=floats(self.rails * branches),
        )

    def digits(self) -> Floats:
        """The value of each input of the sequence detector's feedback taps, oldest first, on each branch."""
        size, ages = len(self.points), np.arange(self.settings.feedback_taps, -1, -1)
        symbols = self.points[np.arange(size ** (self.memory + 1)) // size ** ages[:, None] % size]
        return np.stack([symbols.real, symbols.imag], axis=1)[:, : self.rails].reshape(-1, symbols.shape[1])

    def sample_place(self, shift: int) -> int:
        """Where the padded forward window holds the sample `shift` symbols after the symbol's own first."""
        count = self.settings.taps * self.channels
        return int(padded(count) - min((self.settings.delay + 1) * self.advance, count) + shift * self.advance)

    def design_trellis(self, memory: Memory[Engine]) -> None:
        """Choose the filter and span. One raw sample can stand in for the filter only if it holds the whole symbol."""
        shifts = range(self.settings.delay - self.settings.taps + 1, self.settings.delay + 1)
        raw_places = {shift: self.sample_place(shift) for shift in shifts if self.advance == self.rails}
        TrellisDesign(memory, self.digits(), len(self.points), self.rails).apply(raw_places)

    def linear_path(self, forward: Taps, feedback: Taps) -> dict[str, Any]:
        settings = self.settings
        factors = self.factors(forward) if settings.structure == "volterra" else []
        products = self.taps(np.zeros((self.rails, len(factors))), padded(len(factors)))
        count = forward.count + feedback.count + 1 + products.count
        solves = settings.least_squares or settings.rule == "rls"
        size = count if solves else 0
        moduli = abs(self.points) ** 2
        return {
            "has_products": bool(factors),
            "recursive": settings.rule == "rls",
            "acquires": solves,
            "acquiring": solves,
            "modulus": np.mean(moduli**2) / np.mean(moduli),
            "blind_step": settings.step if settings.rule == "cma" else blind_step(settings, settings.taps),
            "factors": np.array(factors, np.int32).ravel(),
            "biases": weights(floats(LANES)),
            "bias_input": 0.0 if self.published else 1.0,
            "products": products,
            "solver": LeastSquares(
                count=size,
                width=padded(size),
                growth=1 / (settings.forgetting or 1),
                inputs=np.zeros(padded(size)),
                gains=np.zeros(padded(size)),
                inverse=PRIOR * np.eye(size, padded(size)).ravel(),
            ),
        }

    def factors(self, forward: Taps) -> list[tuple[int, ...]]:
        """The products of two and of three among the symbol's own sample and the next two symbols'."""
        own = self.sample_place(0)
        samples = range(own, min(own + 3 * self.advance, forward.width), self.advance)
        places = [sample + channel for sample in samples for channel in range(self.channels)]
        pairs = [(*pair, -1) for pair in combinations_with_replacement(places, 2)]
        return pairs + list(combinations_with_replacement(places, 3))

    def hidden(self, layer: type[HiddenLayer]) -> Any:
        settings, random = self.settings, np.random.default_rng(self.settings.seed)
        width, seen = padded(settings.hidden), min(settings.hidden_taps, settings.taps) * self.channels
        present = np.arange(width) < settings.hidden
        rows = random.uniform(-1, 1, (self.rails + 1 + seen + settings.feedback_taps * self.rails, width)) * present
        if not self.published:
            rows[: self.rails] = 0  # so that the network starts as its linear path
            rows[self.rails + 1 :] *= TUNE["wi"] * np.sqrt(3 * self.channels / (len(rows) - self.rails - 1))
            rows[self.rails] *= TUNE["bi"]
        values = rows.reshape(len(rows), -1, LANES).transpose(1, 0, 2).ravel()
        if self.published:
            values = np.append(values, np.repeat(random.uniform(-1, 1, self.rails) / LANES, LANES))
        return layer(
            rails=self.rails,
            narrow=width == LANES,
            has_momentum=bool(settings.momentum),
            width=width,
            seen=seen,
            momentum=settings.momentum or 0.0,
            output_shares=(present * (1 if self.published else TUNE["outr"])).astype(np.float32),
            weights=weights(values),
            velocities=floats(len(values) if settings.momentum else 0),
            sums=floats(PENDING * width),
            focus=0 if self.published else settings.delay * self.advance - seen // self.channels // 2 * self.channels,
        )


TUNE = {"beta": 0.04, "lin": 10.0, "c": 0.3, "gmax": 2.5, "wi": 1.0, "bi": 1.0, "outr": 0.1}
