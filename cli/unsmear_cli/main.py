"""The `unsmear` command: one thin module for each subcommand."""

import atexit
import gc
import io
import sys
from importlib import metadata
from typing import Annotated, Any

import typer

from unsmear_cli.bridge import bridge
from unsmear_cli.equalize import equalize
from unsmear_cli.serve import serve
from unsmear_cli.simulate import simulate
from unsmear_cli.sweep import sweep
from unsmear_cli.watch import watch

_COLLECTOR_THRESHOLDS = 10_000, 10, 100
"""Imports make many objects and no garbage, and in the service a full collection holds up every stream."""


class _Program(typer.Typer):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Set the process up before anything is parsed, since `--help` runs no command."""
        gc.set_threshold(*_COLLECTOR_THRESHOLDS)
        atexit.register(gc.freeze)  # or the interpreter takes numba's objects apart, for a fifth of a second
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors=stream.errors)  # a Windows code page lacks Greek letters
        return super().__call__(*arguments, **options)


app = _Program(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(equalize)
app.command()(serve)
app.command()(simulate)
app.command()(sweep)
app.command()(watch)
app.command()(bridge)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"unsmear {metadata.version('unsmear')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A streaming adaptive equalizer: a small neural network trained online by AECBP."""
