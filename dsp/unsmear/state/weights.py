"""The way between a placed engine's weights and those of the model."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from unsmear.detectors.network import Network
from unsmear.detectors.table import CELL, COUNT, OFFSET, VARIANCE
from unsmear.engine.engine import Engine
from unsmear.engine.summary import replaced_dfe
from unsmear.engine.trellis import FILTERED
from unsmear.fields import mismatch, shaped
from unsmear.jit.memory import is_a
from unsmear.state import model as saved
from unsmear.structures.base import Structure
from unsmear.structures.geometry import Geometry
from unsmear.structures.hidden import HiddenLayer
from unsmear.structures.linear import Linear
from unsmear.structures.network import SlicedNetwork
from unsmear.structures.paper import PaperNetwork
from unsmear.structures.taps import GENERATIONS, INITIAL, LIVE
from unsmear.supervision.distortion import Front
from unsmear.supervision.fronts import keep_design, set_front

_LEAST_GAIN = 1e-3  # of the hidden layer, so that its inverse is finite


def weights_of(shape: Geometry, engine: Engine, generation: int) -> saved.Weights:
    """Its arrays may be views of the engine's."""
    structure, rails = engine.structure, shape.rails
    forward, feedback = (
        structure.forward.unpadded(shape.channels)[generation, ..., : shape.used],
        structure.feedback.unpadded(rails)[generation],
    )
    weights = saved.Weights(forward=forward, biases=_biases(shape, structure, generation))
    if shape.has_trellis:
        weights.trellis = _trellis(shape, engine, generation)
    else:
        weights.feedback = feedback
    if engine.slicer.measuring:
        weights.levels = _levels(shape, engine)[generation]
    if is_a(structure, Linear) and structure.has_products:
        factors, scales = _terms(shape, structure)
        products = structure.products.unpadded(1)[generation, :, ::-1, 0]
        weights.volterra = saved.Volterra(factors=factors, weights=products * scales)
    if is_a(structure, SlicedNetwork) or is_a(structure, PaperNetwork):
        weights.hidden = _hidden(shape, structure, generation)
    return weights


def install_weights(shape: Geometry, engine: Engine, weights: saved.Weights) -> None:
    """Every generation but the initial one, which a restart goes back to, takes these."""
    structure, settings, rails = engine.structure, shape.settings, shape.rails
    forward = shaped("weights.forward", weights.forward, rails, settings.taps, shape.used)
    structure.forward.unpadded(shape.channels)[:INITIAL] = shape.widened(forward)
    biases = shaped("weights.biases", weights.biases, rails)
    if is_a(structure, Linear):
        structure.biases.generations()[:INITIAL, :rails] = biases
    elif is_a(structure, PaperNetwork):
        _output_bias_rows(shape, structure.hidden)[:INITIAL] = biases[:, None] / structure.hidden.rows().shape[-1]
    if shape.has_trellis:
        _install_trellis(shape, engine, weights.trellis)
    else:
        feedback = shaped("weights.feedback", weights.feedback, rails, settings.feedback_taps, rails)
        structure.feedback.unpadded(rails)[:INITIAL] = feedback
    if engine.slicer.measuring and weights.levels is not None:
        _levels(shape, engine)[:INITIAL] = shaped("weights.levels", weights.levels, rails, engine.slicer.levels)
    if is_a(structure, Linear) and structure.has_products:
        volterra, (factors, scales) = weights.volterra, _terms(shape, structure)
        if volterra is None or not np.array_equal(volterra.factors, factors):
            raise mismatch("weights.volterra")
        products = shaped("volterra.weights", volterra.weights, rails, len(factors)) / scales
        structure.products.unpadded(1)[:INITIAL, :, ::-1, 0] = products
    if is_a(structure, SlicedNetwork) or is_a(structure, PaperNetwork):
        _install_hidden(shape, structure, weights.hidden)
        engine.status.distorted |= is_a(structure, SlicedNetwork) and bool(structure.hidden.rows()[LIVE, :rails].any())


def _levels(shape: Geometry, engine: Engine) -> NDArray[Any]:
    return engine.slicer.measured.values.reshape(GENERATIONS, 2, -1)[:, : shape.rails, : engine.slicer.levels]


def _biases(shape: Geometry, structure: Structure, generation: int) -> NDArray[Any]:
    if is_a(structure, Linear):
        return np.asarray(structure.biases.generations()[generation, : shape.rails])
    if is_a(structure, PaperNetwork):
        return np.asarray(_output_bias_rows(shape, structure.hidden)[generation].sum(axis=1))
    return np.zeros(shape.rails, np.float32)


def _output_bias_rows(shape: Geometry, layer: HiddenLayer) -> NDArray[Any]:
    return layer.weights.values.reshape(GENERATIONS, -1, layer.rows().shape[-1])[:, -shape.rails :]


def _terms(shape: Geometry, structure: Linear) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The model's factors, and the scale that the engine gives each product."""
    places, channels = structure.factors.reshape(-1, 3).astype(np.int64), shape.channels
    factors = (structure.forward.width - 1 - places) // channels * shape.used + places % channels
    return np.where(places < 0, -1, factors), np.where(places[:, 2] < 0, 0.5, 0.25).astype(np.float32)


def _hidden(shape: Geometry, structure: SlicedNetwork | PaperNetwork, generation: int) -> saved.Hidden:
    layer, settings, rails = structure.hidden, shape.settings, shape.rails
    units, end = settings.hidden, rails + 1 + layer.seen
    rows = layer.rows()[generation].reshape(-1, layer.width)[:, :units]
    return saved.Hidden(
        first_age=max(0, min(layer.focus // shape.channels, settings.taps - settings.hidden_taps)),
        sample_weights=rows[rails + 1 : end].reshape(-1, shape.channels, units)[::-1, : shape.used],
        feedback_weights=rows[end:].reshape(-1, rails, units)[::-1],
        biases=rows[rails],
        output_weights=rows[:rails],
        gain=structure.gain if is_a(structure, SlicedNetwork) else cast(PaperNetwork, structure).calibration,
    )


def _trellis(shape: Geometry, engine: Engine, generation: int) -> saved.Trellis:
    structure, trellis, network = engine.structure, engine.detector, engine.detector.soft.branches.network
    table = trellis.table.weights.generations()[generation].reshape(-1, CELL)[: None if trellis.table.in_use else 1]
    target = -structure.feedback.unpadded(shape.rails)[generation]
    model = saved.Trellis(
        target=target,
        offsets=table[:, OFFSET : OFFSET + shape.rails],
        variances=table[:, VARIANCE],
        counts=table[:, COUNT],
        filter_adapts=trellis.sample == FILTERED,
        lookahead=max(trellis.lookahead, 0),
    )
    if trellis.replaces_dfe():
        model.dfe_forward, model.dfe_feedback = replaced_dfe(shape, engine)
    if network.awake:
        model.network = saved.Network(**_network_weights(shape, network), taken_out=max(network.taken_out, 0))
    return model


def _network_weights(shape: Geometry, network: Network) -> dict[str, Any]:
    """Views, by their names in the model."""
    rails, units = shape.rails, shape.settings.hidden or 0
    return {
        "inner": network.inner.reshape(rails, 1 + network.span * rails, network.width)[..., :units],
        "outer": network.outer.reshape(rails, rails, network.width)[..., :units],
        "tail": network.tail.reshape(-1, rails, rails),
    }


def _install_trellis(shape: Geometry, engine: Engine, model: saved.Trellis | None) -> None:
    if model is None:
        raise mismatch("weights.trellis")
    structure, trellis, rails, fed_back = engine.structure, engine.detector, shape.rails, shape.settings.feedback_taps
    structure.feedback.unpadded(rails)[:INITIAL] = -shaped("trellis.target", model.target, rails, fed_back + 1, rails)
    table = trellis.table.weights.values.reshape(GENERATIONS, -1, CELL)[:INITIAL]
    rows = len(shaped("trellis.offsets", model.offsets, range(1, table.shape[1] + 1), rails))
    table[..., OFFSET : OFFSET + rails] = np.resize(model.offsets, (table.shape[1], rails))
    table[..., VARIANCE] = np.resize(shaped("trellis.variances", model.variances, rows), table.shape[1])
    table[..., COUNT] = np.resize(shaped("trellis.counts", model.counts, rows), table.shape[1])
    forward = structure.forward.unpadded(shape.channels)[LIVE]
    kept = forward, structure.feedback.unpadded(rails)[LIVE, :, 1:]
    if model.dfe_forward is not None:
        given = shaped("trellis.dfe_forward", model.dfe_forward, *forward.shape)
        kept = given, shaped("trellis.dfe_feedback", model.dfe_feedback, rails, fed_back, rails)
    trellis.dfe[:] = np.concatenate([weights.ravel() for weights in kept])
    if model.network:
        network = trellis.soft.branches.network
        for name, values in _network_weights(shape, network).items():
            values[:] = shaped(f"network.{name}", getattr(model.network, name), *values.shape)
        network.taken_out = model.network.taken_out
    # A pinned sample is the newest that has any weight.
    sample = FILTERED if model.filter_adapts else (len(forward[0]) - 1 - int(forward.any(axis=(0, 2)).argmax())) * rails
    set_front(shape, engine, Front(min(model.lookahead, fed_back), sample), rows > 1 or not model.filter_adapts)
    keep_design(engine)


def _install_hidden(shape: Geometry, structure: SlicedNetwork | PaperNetwork, hidden: saved.Hidden | None) -> None:
    if hidden is None:
        raise mismatch("weights.hidden")
    layer, settings, rails, units = structure.hidden, shape.settings, shape.rails, shape.settings.hidden
    seen = shaped("hidden.sample_weights", hidden.sample_weights, settings.hidden_taps, shape.used, units)
    pieces = [
        shaped("hidden.output_weights", hidden.output_weights, rails, units),
        shaped("hidden.biases", hidden.biases, units),
        shape.widened(seen.swapaxes(1, 2)).swapaxes(1, 2)[::-1],
        shaped("hidden.feedback_weights", hidden.feedback_weights, layer.fed_back // rails, rails, units)[::-1],
    ]
    rows = np.pad(np.concatenate([piece.reshape(-1, units) for piece in pieces]), ((0, 0), (0, layer.width - units)))
    layer.rows()[:INITIAL] = rows.reshape(layer.rows().shape[1:])
    layer.focus = min(hidden.first_age, settings.taps) * shape.channels
    if is_a(structure, PaperNetwork):
        structure.calibration = hidden.gain
    if is_a(structure, SlicedNetwork):
        structure.gain, structure.listening = hidden.gain, structure.listening or bool(hidden.output_weights.any())
        structure.sharpness = 1 / max(hidden.gain, _LEAST_GAIN)
