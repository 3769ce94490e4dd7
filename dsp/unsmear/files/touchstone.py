"""A link's channel from the S-parameters in a Touchstone file."""

import io
import math
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.errors import UnsmearError
from unsmear.files.ports import LOW_BAND, Ports, UnclearPortsError, between, guessed_pairs
from unsmear.files.pulse import taps_of_response

_MODAL_NAME = re.compile(r"\bs[dc]{2}\d\d\b")
_MODAL_PORT = re.compile(r"\d\s*->\s*d\d+,\d+")  # as Rohde & Schwarz assigns them


def read_channel(
    path: str | os.PathLike[str], symbol_rate: float, ports: Sequence[int] | None = None
) -> NDArray[np.float64]:
    """The pulse response of a 2-port's S21 or a 4-port's SDD21, as taps for `Link`: one a symbol, through its peak.

    `ports` are the input and the output, or those of two pairs as in+, in-, out+, out-. They count from 1.
    """
    if not 0 < symbol_rate < math.inf:
        raise UnsmearError(f"symbol_rate must be a positive number of symbols a second, not {symbol_rate}")
    try:
        network = _network(Path(path))
        _check(network, symbol_rate)
        frequency = network.f / symbol_rate
        chosen = _found_ports(network, frequency) if ports is None else _given_ports(network, ports)
        return taps_of_response(frequency, between(network.s, chosen))
    except UnclearPortsError as error:
        raise UnclearPortsError(f"{path}: {error.cause}") from None
    except UnsmearError as error:
        raise UnsmearError(f"{path}: {error}") from None


def _network(path: Path) -> Any:
    try:
        import skrf
    except ImportError:
        raise UnsmearError("Touchstone files need an extra: pip install 'unsmear[touchstone]'") from None
    try:
        text = io.StringIO(_in_row_order(path.read_text("utf-8-sig", errors="replace")))
        text.name, network = path.name, skrf.Network()
        with warnings.catch_warnings(action="ignore"):
            network.read_touchstone(text)  # the constructor would try to unpickle it
    except OSError as error:
        raise UnsmearError(str(error.strerror)) from None
    except Exception as error:  # the parser raises anything from IndexError to TypeError
        raise UnsmearError(f"it cannot be read as a Touchstone file ({error})") from error
    return network


def _in_row_order(text: str) -> str:
    """Half a matrix has no order. Told of the other, scikit-rf mirrors the half of a 2-port that it never filled."""
    half = re.compile(r"(?im)^\s*\[matrix format\]\s+(upper|lower)\b.*")
    if not half.search(text):
        return text
    return half.sub(r"\g<0>\n[Two-Port Data Order] 12_21", re.sub(r"(?i)\[two-port data order\].*", "", text))


def _check(network: Any, symbol_rate: float) -> None:
    hertz = network.f
    if len(hertz) < 2 or not (np.diff(hertz) > 0).all() or not np.isfinite(network.s).all():
        raise UnsmearError("it must hold finite S-parameters at rising frequencies")
    if network.nports < 2:
        raise UnsmearError("it has one port, and a channel has two or more")
    lowest, nyquist = LOW_BAND * symbol_rate, symbol_rate / 2
    if hertz[0] > lowest or hertz[-1] < nyquist:
        covered, needed = f"{hertz[0]:.4g} to {hertz[-1]:.4g} Hz", f"{lowest:.4g} to {nyquist:.4g} Hz"
        raise UnsmearError(f"it covers {covered}, and {symbol_rate:.4g} symbols a second need at least {needed}")


def _given_ports(network: Any, ports: Sequence[int]) -> Ports:
    if len(ports) not in (2, 4) or len(set(ports) & set(range(1, network.nports + 1))) < len(ports):
        raise UnclearPortsError(f"the ports must be 2 or 4 different ones of its {network.nports}")
    chosen = tuple(int(port) - 1 for port in ports)
    if "D" not in network.port_modes:
        return chosen
    half = len(chosen) // 2
    pairs = min(chosen[:half]), min(chosen[half:])  # scikit-rf puts a pair's differential mode at its lower port
    if any(network.port_modes[port] != "D" for port in pairs):
        raise UnclearPortsError("those are not the pairs of its [Mixed-Mode Order]")
    return pairs


def _found_ports(network: Any, frequency: NDArray[np.float64]) -> Ports:
    if "D" in network.port_modes:
        if len(differential := np.flatnonzero(network.port_modes == "D")) != 2:
            raise UnclearPortsError(f"a channel has two differential ports, and it has {len(differential)}")
        return tuple(differential.tolist())
    comments = f"{network.comments}\n{network.comments_after_option_line}".lower()
    names, size = list(dict.fromkeys(_MODAL_NAME.findall(comments))), network.nports
    if len(names) == size**2:  # an analyser lists what it has saved, which is all that version 1 says of its modes
        if "sdd21" not in names:
            raise UnsmearError(f"it holds {', '.join(names)}, and no sdd21")
        row, column = divmod(names.index("sdd21"), size)
        return (row, column) if size == 2 else (column, row)  # only a 2-port is saved by columns
    if size == 2:
        return 0, 1
    if size != 4:
        raise UnclearPortsError(f"it has {size} ports")
    if names or _MODAL_PORT.search(comments):
        raise UnclearPortsError("its comments speak of mixed mode, but do not list the matrix")
    return guessed_pairs(frequency, network.s)
