"""`unsmear bridge`: a session of a running service, for a GNU Radio flowgraph."""

import signal
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from unsmear.settings import EqualizerSettings
from unsmear_cli.connection import Token, Url, connected
from unsmear_cli.options import command
from unsmear_client import DEFAULT_URL

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from unsmear_client.bridge import Reference

_SAMPLE_TYPES = {"cf32": "complex64", "rf32": "float32", "ri16": "int16"}


@command()
def bridge(
    datatype: Annotated[
        Literal["cf32", "rf32", "ri16"], typer.Option(help="The ZMQ PUSH Sink's type: complex, float or short.")
    ],
    settings: EqualizerSettings,
    source: Annotated[str, typer.Option(help="The ZMQ PUSH Sink's address.")] = "tcp://127.0.0.1:5555",
    sink: Annotated[str, typer.Option(help="The address for the ZMQ PULL Source.")] = "tcp://127.0.0.1:5556",
    output: Annotated[
        Literal["decisions", "soft", "llrs"], typer.Option(help="What goes back: bytes, float or complex, floats.")
    ] = "decisions",
    reference: Annotated[
        str | None, typer.Option(help="What is sent: prbs7 ... prbs31, or a file with a byte for each label.")
    ] = None,
    loop: Annotated[bool, typer.Option("--loop", help="The file's symbols are sent over and over.")] = False,
    session: Annotated[
        str | None, typer.Option(help="A session to use, in place of one that lasts for this run.")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Equalize for a GNU Radio flowgraph: samples come in over ZeroMQ, and decisions go back."""
    try:
        from unsmear_client.bridge import Bridge
    except ModuleNotFoundError:
        raise ValueError("the bridge needs an extra: pip install 'unsmear[bridge]'") from None
    if session is not None and settings.model_fields_set:
        raise ValueError("a session keeps its own settings: give either --session or equalizer options")

    with connected(url, token) as client, ExitStack() as cleanup:
        if session is None:
            used = client.create(settings.replace(llrs=True) if output == "llrs" else settings, name="GNU Radio")
            cleanup.callback(used.delete)
        else:
            used = client.session(session)
        labels = None if reference is None else _reference(reference, used.info.equalizer, loop)
        greeting = f"Bridging {source} to {sink}. Ctrl+C stops it.\n  Dashboard    {url}/#session={used.id}"
        carrier = Bridge(source, sink, _SAMPLE_TYPES[datatype], output, labels)
        metrics = carrier.run(used, _stop_on_signal(), on_ready=lambda: typer.echo(greeting))
    scored = f", {metrics.bit_errors:,} errors in {metrics.bits:,} bits" if metrics.bits else ""
    typer.echo(f"{metrics.symbols:,} symbols{scored}")


def _reference(name: str, settings: EqualizerSettings, loop: bool) -> "Reference":
    import numpy as np

    from unsmear.files.samples import cyclic
    from unsmear.references.patterns import Pattern, interpret
    from unsmear.references.prbs import NAMES
    from unsmear.training.division import unmistakable

    if name in NAMES:
        pattern = Pattern.of_prbs(name, settings.constellation)
    else:
        pattern = interpret(np.fromfile(name, np.uint8), settings.constellation, "labels")
    outputs = settings.outputs
    if not pattern.endless and len(pattern) % outputs:
        raise ValueError(f"{name} has {len(pattern):,} labels, which {outputs} outputs cannot share equally")

    def read(start: int, stop: int) -> "NDArray[Any]":
        """The outputs take labels in turn."""
        start, stop = start * outputs, stop * outputs
        labels = cyclic(pattern.labels, start, stop) if loop or pattern.endless else pattern.labels[start:stop]
        return unmistakable(labels.reshape(-1, outputs) if outputs > 1 else labels, settings.constellation)

    return read


def _stop_on_signal() -> threading.Event:
    """Set by the first Ctrl+C or SIGTERM. A second one ends the process at once."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return stop
