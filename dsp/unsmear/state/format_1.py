"""Reads format 1, which held the memory of version 0.1's kernels, as a header of format 2.

This file is frozen: it describes that engine, and must import nothing from today's. Arrays were padded to 16 floats on
their old side, weights came in five generations, and symbols were numbered within a stride of 32.
"""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tree = dict[str, Any]

_LANES, _STRIDE, _LONGEST_CYCLE, _SURVIVOR_BITS = 16, 32, 16, 24
_GENERATIONS, _LIVE, _TRUSTED = 5, 0, 2
_MISSING = 1e70
_MODES = dict(enumerate(("training", "decision_directed", "frozen", "blind", "auto")))
_BITS_AND_RAILS = {
    **{"bpsk": (1, 1), "pam4": (2, 1), "pam8": (3, 1)},
    **{"qpsk": (2, 2), "8psk": (3, 2), "16qam": (4, 2), "64qam": (6, 2)},
}


def migrate(header: Tree, state: memoryview) -> Tree:
    settings, layouts = header["settings"], header["layouts"]
    migrate_settings(settings)
    memories = {name: _Memory(layout, state) for name, layout in layouts.items()}
    with np.errstate(all="ignore"):
        tree = {"settings": settings, "model": _Engine(settings, memories["core"]).model()}
    if "front_end" in memories:
        tree["front_end"] = _front_end(memories["front_end"], memories["waiting"])
    return tree


def migrate_settings(settings: Tree) -> None:
    """Add the settings that it lacked, with the values that it behaved by."""
    settings["detector"] = "trellis" if settings["structure"] == "sequence" else "slicer"
    settings["supervised"] = not settings.get("preset")
    if settings["detector"] == "trellis":
        settings["trellis_memory"] = settings.get("feedback_taps")


class _Memory:
    def __init__(self, layout: Tree, state: memoryview) -> None:
        self._layout, self._state = layout, state

    def __contains__(self, path: str) -> bool:
        return path in self._layout

    def array(self, path: str) -> NDArray[Any]:
        dtype, offset, length = self._layout[path]
        if dtype not in ("<f4", "<f8", "<i8", "|u1", "|b1") or length < 0:
            raise ValueError(f"{path} has an impossible type or length")
        values = np.frombuffer(self._state, dtype, length, offset)
        return np.nan_to_num(values, posinf=0, neginf=0) if path.startswith("structure.") else values

    def number(self, path: str) -> Any:
        return self.array(path).item()

    def numbers(self, prefix: str, **paths: str) -> Tree:
        return {name: self.number(prefix + path) for name, path in paths.items()}


def _padded(count: int) -> int:
    return -(-count // _LANES) * _LANES


class _Engine:
    def __init__(self, settings: Tree, memory: _Memory) -> None:
        self.settings, self.memory, self.has_trellis = settings, memory, settings["detector"] == "trellis"
        self.bits, self.rails = _BITS_AND_RAILS[settings["modulation"]]
        sizes = [settings[name] for name in ("taps", "feedback_taps", "delay", "samples_per_symbol")]
        if not all(type(size) is int and 0 <= size <= 512 for size in sizes):
            raise ValueError("a size is out of range")
        self.taps, self.fed_back, self.delay, self.spacing = sizes
        self.channels = 2 if settings.get("complex_samples") or settings.get("carrier_frequency") else 1
        if "sample_rate" in settings and ("symbol_rate" in settings or "carrier_frequency" in settings):
            symbol_rate = settings.get("symbol_rate") or settings["sample_rate"] / self.spacing
            self.spacing = 1 if settings["sample_rate"] / symbol_rate == 1 else 2
        latency = max(self.fed_back, -(-4 // self.bits)) + _SURVIVOR_BITS // self.bits - 1 if self.has_trellis else 0
        self.reach, self.position = self.delay + latency, memory.number("position")
        self.first = (self.position - self.reach) * self.spacing
        self.filled = memory.number("intake.filled")
        if not (0 <= self.position < _STRIDE and self.first <= self.filled < _STRIDE * self.spacing):
            raise ValueError("its counters disagree")
        self.generation = _TRUSTED if memory.number("supervisor.trial") > 0 and self._trusting() else _LIVE
        self.readings = memory.array("intake.level.readings.values").reshape(_GENERATIONS, _LANES)
        self.phase, frequency = memory.array("intake.carrier.motion.values")[:2].tolist()
        self.frequency = frequency / _STRIDE

    def _trusting(self) -> bool:
        return bool(self.memory.number("supervisor.trusting"))

    def model(self) -> Tree:
        memory, summary = self.memory, self.memory.array("summary").tolist()
        modes = memory.numbers(
            "",
            setting="supervisor.schedule.setting",
            stage="supervisor.schedule.stage",
            entered="supervisor.mode",
            announced="reported_mode",
        )
        rule = {"step": "structure.step"}
        rule |= {name: f"structure.rule.{name}" for name in ("multiplier", "error_floor", "mean_error")}
        return {
            "weights": self._weights(),
            "rule": {name: memory.number(path) for name, path in rule.items() if path in memory},
            "level": self._level() if memory.number("intake.level.acquired") else None,
            "carrier": self._carrier() if self.channels == 2 else {},
            "modes": {name: _MODES[number] for name, number in modes.items()}
            | memory.numbers("supervisor.schedule.", training_left="budget", learnt="learnt"),
            "lock": memory.numbers("supervisor.lock.", locked="locked", error="blur", usual_error="usual")
            | memory.numbers("supervisor.", phase_ambiguous="ambiguous", trusted="trusting")
            | memory.numbers("supervisor.", least_error="clearest"),
            "counters": {"mse": summary[0], "unsaturated_mse": summary[1], "step_size": summary[13]}
            | memory.numbers("intake.", samples="samples_taken", invalid_samples="invalid_samples")
            | memory.numbers("meter.", symbols="symbols", scored_symbols="scored", recent_symbols="recent_symbols")
            | memory.numbers("meter.", bit_errors="bit_errors", symbol_errors="symbol_errors")
            | memory.numbers("meter.", recent_bit_errors="recent_errors")
            | memory.numbers("", trained_symbols="supervisor.schedule.trained", skipped_updates="structure.skipped"),
            "stream": self._stream(),
        }

    def _learnt(self, name: str) -> NDArray[Any]:
        values: NDArray[Any] = self.memory.array(f"structure.{name}.values").reshape(_GENERATIONS, -1)[self.generation]
        return values

    def _taps(self, name: str, count: int, floats_each: int) -> NDArray[Any]:
        rows = self._learnt(f"{name}.weights").reshape(self.rails, max(_padded(count * floats_each), _LANES))
        return rows[:, rows.shape[1] - count * floats_each :].reshape(self.rails, count, floats_each)[:, ::-1]

    def _weights(self) -> Tree:
        weights: Tree = {"forward": self._taps("forward", self.taps, self.channels)}
        if "structure.biases.values" in self.memory:
            weights["biases"] = self._learnt("biases")[: self.rails]
        else:  # the paper's network kept each as a row that sums to it
            weights["biases"] = self._learnt("hidden.weights").reshape(-1, _LANES)[-self.rails :].sum(axis=1)
        if self.has_trellis:
            weights["trellis"] = self._trellis()
        else:
            weights["feedback"] = self._taps("feedback", self.fed_back, self.rails)
        if self.settings["structure"] == "volterra":
            weights["volterra"] = self._volterra()
        if self.settings["structure"] == "mlp":
            weights["hidden"] = self._hidden()
        return weights

    def _trellis(self) -> Tree:
        table = self._learnt("table").reshape(-1, 4)[: max(self.memory.number("structure.cells"), 1)]
        return {
            "target": -self._taps("feedback", self.fed_back + 1, self.rails),
            "offsets": table[:, : self.rails],
            "variances": table[:, 2],
            "counts": table[:, 3],
            "filter_adapts": bool(self.memory.array("structure.forward.adapts")[-1]),
        }

    def _volterra(self) -> Tree:
        taps, spacing, delay = self.taps, self.spacing, self.delay
        shifts = range(-min(max(taps // spacing - delay - 1, 0), 1), min(delay, (taps - 1) // spacing, 2) + 1)
        ages = [min((delay + 1) * spacing, taps) - 1 - shift * spacing for shift in shifts]
        samples = [range(age * self.channels, (age + 1) * self.channels) for age in ages]
        pairs = combinations_with_replacement([place for sample in samples for place in sample], 2)
        factors: list[tuple[int, ...]] = [(*pair, -1) for pair in pairs]
        if self.bits > self.rails:
            factors += [triple for sample in samples for triple in combinations_with_replacement(sample, 3)]
        scales = np.array([0.5 if third < 0 else 0.25 for *_, third in factors], np.float32)
        return {"factors": np.array(factors), "weights": self._taps("products", len(factors), 1)[:, ::-1, 0] * scales}

    def _hidden(self) -> Tree:
        memory, rails, units, seen = self.memory, self.rails, self.settings["hidden"], self.settings["hidden_taps"]
        end = rails + 1 + seen * self.channels
        count = end + self.fed_back * rails
        vectors = self._learnt("hidden.weights")[: count * _padded(units)].reshape(-1, count, _LANES)
        rows = vectors.transpose(1, 0, 2).reshape(count, -1)[:, :units]
        return {
            "first_age": max(0, min(memory.number("structure.hidden.focus") // self.channels, self.taps - seen)),
            "sample_weights": rows[rails + 1 : end].reshape(seen, self.channels, units)[::-1],
            "feedback_weights": rows[end:].reshape(self.fed_back, rails, units)[::-1],
            "biases": rows[rails],
            "output_weights": rows[:rails],
            "gain": memory.number("structure.calibration" if "preset" in self.settings else "structure.softness"),
        }

    def _level(self) -> Tree:
        memory, live = self.memory, self.readings[_LIVE]
        tracking = memory.number("supervisor.lock.locked") and not memory.number("supervisor.shaken")
        holding = self._trusting() and (not tracking or _MODES[memory.number("supervisor.mode")] == "frozen")
        then = self.readings[_TRUSTED if holding else _LIVE]
        growth = then[0] / live[0]
        mean = live[2:4] + (then[4:6] - then[2:4]) * growth
        return {"gain": live[0], "offset": tuple(live[2:4]), "mean": tuple(mean), "variance": then[1] * growth**2}

    def _carrier(self) -> Tree:
        return {"phase": self.phase + self.frequency * (self.position - self.reach), "frequency": self.frequency}

    def _stream(self) -> Tree:
        memory, channels, spacing = self.memory, self.channels, self.spacing
        past = max(self.taps - (self.delay + 1) * spacing, 0)
        numbers = np.arange(self.first - past, self.filled)
        if memory.number("intake.level.acquired"):
            line = memory.array("structure.forward.line").reshape(-1, channels)
            samples = line[len(line) - _STRIDE * spacing + numbers].astype(float)
            erased = ~samples.any(axis=1) & (memory.array("intake.spoilt")[np.maximum(numbers // spacing, 0)] > 0)
            if channels == 2:
                turn = np.exp(2j * np.pi * (self.phase + self.frequency * numbers / spacing))
                samples = (samples.view(complex) * turn[:, None]).view(float)
            samples = samples / self.readings[_LIVE, 0] + self.readings[_LIVE, 2 : 2 + channels]
        else:
            raw = memory.array("intake.raw").reshape(-1, channels)
            samples, past = raw[len(raw) - _STRIDE * spacing + numbers[past:]], 0
            erased = (samples >= _MISSING).any(axis=1)
        points = memory.array("structure.feedback.line").reshape(-1, self.rails)
        return {
            "decisions": points[: len(points) - _STRIDE + self.position][-max(self.fed_back, _LONGEST_CYCLE) :],
            "history": samples[:past],
            "pending": np.where(erased[:, None], 0, samples)[past:],
            "erased": erased[past:].astype(np.uint8),
            "labels": memory.array("intake.labels")[self.position :][: -(-(len(samples) - past) // spacing)],
        }


def _front_end(memory: _Memory, waiting: _Memory) -> Tree:
    def latest(path: str, count: int) -> NDArray[Any]:
        ring = memory.array(f"{path}.values").reshape(-1, 2)
        return np.roll(ring, -(count % len(ring)), axis=0)[len(ring) - min(count, len(ring)) :]

    def line(stage: str) -> Tree:
        tracker = f"{stage}.tracker."
        return (
            memory.numbers(tracker, count="count", phase="phase", blocks_heard="settled")
            | memory.numbers(tracker, blocks_seen="blocks_seen", turns_seen="turns_seen")
            | memory.numbers(tracker, frequency="finder.frequency", found="finder.ever_found")
            | {"spectrum": memory.array(f"{tracker}finder.average")}
            | {"points": latest(f"{tracker}points", memory.number(f"{tracker}count"))}
        )

    count = waiting.number("count")
    return {
        "offset": {"mean": (memory.number("offset.real"), memory.number("offset.imag"))}
        | memory.numbers("offset.", deviation="swing", samples="taken"),
        "mixer": memory.numbers("mixer.", phase="phase", frequency="steering", sweep="sweep"),
        "matched_filter": {
            "outputs": memory.array("matched.sums").reshape(2, -1).T,
            "position": memory.number("matched.position"),
        },
        "clock": {
            "line": line("clock"),
            "samples": latest("clock.samples", memory.number("clock.count")),
            "next_point": (memory.number("clock.real"), memory.number("clock.imag")),
        }
        | memory.numbers("clock.", count="count", phase="until_next"),
        "carrier": {
            "line": line("carrier"),
            "samples": latest("carrier.symbols", 2 * memory.number("carrier.tracker.count")),
            "phase": memory.number("carrier.phase"),
        },
        "labels": waiting.array("labels")[: max(count, 0)],
        "unlabelled": max(-count, 0),
        "samples": waiting.number("samples_taken"),
        "invalid_samples": memory.number("offset.invalid"),
    }
