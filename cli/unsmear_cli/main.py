"""The `unsmear` command: one thin module for each subcommand."""

import gc

import typer

from unsmear_cli.bridge import bridge
from unsmear_cli.equalize import equalize
from unsmear_cli.serve import serve
from unsmear_cli.simulate import simulate
from unsmear_cli.sweep import sweep
from unsmear_cli.watch import watch

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(equalize)
app.command()(serve)
app.command()(simulate)
app.command()(sweep)
app.command()(watch)
app.command()(bridge)


@app.callback()
def main() -> None:
    """A streaming adaptive equalizer: a small neural network trained online by AECBP."""
    gc.set_threshold(10_000, 10, 100)  # a command's imports make many objects and no garbage
