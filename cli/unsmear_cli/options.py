"""What every command shares: options made from the settings models, and errors as one line."""

import functools
import gc
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import typer
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from unsmear.settings import FRONT_END, EqualizerSettings

Command = Callable[..., None]

_UNIONS = (Union, UnionType)
_OF_THE_SIGNAL = {"modulation", "priors", "samples_per_symbol", *FRONT_END}


def command(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command an option for each field of the pydantic models among its parameters, and one-line errors.

    The command receives validated models whose `model_fields_set` holds the options given. A field that two models
    have is one option that sets both. Fields named in `without`, or like another parameter, get no option.
    """

    def decorate(function: Command) -> Command:
        hints = get_type_hints(function, include_extras=True)
        models = {name: hint for name, hint in hints.items() if inspect.isclass(hint) and issubclass(hint, BaseModel)}
        own = {
            name: parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hints[name])
            for name, parameter in inspect.signature(function).parameters.items()
            if name not in models
        }
        options: dict[str, inspect.Parameter] = {}
        for model in models.values():
            for name, field in model.model_fields.items():
                if name not in without and name not in own:
                    options.setdefault(name, _option(name, field, _panel(model, name)))
        options = dict(sorted(options.items(), key=lambda option: option[0] not in _OF_THE_SIGNAL))

        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            given = {name: arguments[name] for name in options if arguments[name] is not None}
            with one_line_errors():
                settings = {
                    name: model(**{key: value for key, value in given.items() if key in model.model_fields})
                    for name, model in models.items()
                }
                function(**{name: arguments[name] for name in own}, **settings)

        parameters = own | options
        run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        run.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
        return run

    return decorate


def _panel(model: type[BaseModel], name: str) -> str:
    """The heading in `--help`. What a user must say about a signal stands apart from what may be tuned."""
    is_signal = model is EqualizerSettings and name in _OF_THE_SIGNAL
    return "Signal" if is_signal else model.__name__.removesuffix("Settings")


def _option(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    """A flag, or an option whose text is left for pydantic to convert and check."""
    kinds = get_args(field.annotation) if type(None) in get_args(field.annotation) else (field.annotation,)
    kind = kinds[0]
    is_flag = kind is bool
    forms = _forms(kind)
    choices = [name for form in forms if get_origin(form) is Literal for name in get_args(form)]
    is_list = any(get_origin(form) is tuple for form in forms)
    hints = [f"One of {', '.join(choices)}."] if len(choices) > 1 and choices[-1] not in str(field.description) else []
    hints += [f"{'Or numbers' if choices else 'Numbers'} with commas between."] if is_list else []
    option = typer.Option(
        *([f"--{name.replace('_', '-')}"] if field.default is False else []),  # no --no- twin where it is off anyway
        help=" ".join([field.description or "", *hints]),
        metavar=None if is_flag else f"<{kind.__name__ if kind in (int, float) else 'str'}>",
        show_default=not is_flag and field.default is not None and str(field.default),
        rich_help_panel=panel,
        parser=(_name_or_numbers if choices else _rows) if is_list else None,
    )
    annotation = Annotated[bool | None, option] if is_flag else Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _forms(kind: Any) -> list[Any]:
    """The types that a union joins, without their annotations."""
    if get_origin(kind) is Annotated:
        return _forms(get_args(kind)[0])
    return [form for each in get_args(kind) for form in _forms(each)] if get_origin(kind) in _UNIONS else [kind]


def _name_or_numbers(text: str) -> str | list[complex]:
    try:
        return numbers(text)
    except ValueError:
        return text


def _rows(text: str) -> list[complex] | list[list[complex]]:
    """A semicolon parts the rows of a table."""
    return [numbers(row) for row in text.split(";")] if ";" in text else numbers(text)


def numbers(text: str) -> list[complex]:
    """Real or complex numbers, separated by commas."""
    return [value if value.imag else value.real for value in map(complex, text.split(","))]


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so the collector is spared them, now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def one_line_errors() -> Iterator[None]:
    """End with status 1 and a line that names the cause, where input or a file is at fault."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has had enough, and typer ends quietly
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {cause_of(error)}", err=True)
        raise typer.Exit(1) from None


def cause_of(error: ValueError | OSError) -> str:
    """What went wrong, in one line."""
    return " ".join(_cause(error).splitlines())


def _cause(error: ValueError | OSError) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(
            ": ".join([*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")])
            for fault in error.errors()
        )
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
