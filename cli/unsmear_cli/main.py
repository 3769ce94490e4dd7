"""The `unsmear` command: one thin module for each subcommand."""

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """A streaming adaptive equalizer: a small neural network trained online by AECBP."""
