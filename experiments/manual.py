"""Writes the parts of the manual that are made from code: the API reference, and the examples' pictures."""

import ast
import contextlib
import dataclasses
import inspect
import re
import runpy
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import unsmear
import unsmear_client
from unsmear.analysis.simulation import Simulation
from unsmear.analysis.sweep import LearningCurve, Point, Sweep
from unsmear.files.table import Capture
from unsmear.recording.bursts import Burst
from unsmear.recording.fec import FecMargin
from unsmear.recording.pipeline import Result
from unsmear.recording.scoring import ErrorRate
from unsmear.recording.summary import Output

DOCS = Path(__file__).parents[1] / "docs"
_RETURNED = (Capture, Result, Output, Burst, ErrorRate, FecMargin, Simulation, Sweep, Point, LearningCurve)


def reference() -> str:
    """The text of docs/api.md."""
    sections = ["# API reference", "`make manual` writes this page from the docstrings, which `help()` also shows."]
    for package in (unsmear, unsmear_client):
        sections.append(f"## `{package.__name__}`")
        for name in package.__all__:
            if callable(member := getattr(package, name)) and getattr(member, "__module__", "").startswith("unsmear"):
                sections += _described(name, member)
    sections.append("## What `read`, `equalize`, `simulate` and `sweep` return")
    for kind in _RETURNED:
        sections += _described(kind.__name__, kind)
    return "\n\n".join(filter(None, sections)) + "\n"


def _described(name: str, member: Any) -> Iterator[str]:
    yield f"### `{name}{'' if inspect.isclass(member) else _parameters(member)}`"
    yield _markdown(member.__doc__)
    if not inspect.isclass(member):
        return
    fields = dict(_fields(member))
    if rows := [f"| `{field}` | {' '.join(meaning.split())} |" for field, meaning in fields.items() if meaning]:
        yield "\n".join(["| Field | Meaning |", "|---|---|", *rows])
    if plain := [f"`{field}`" for field, meaning in fields.items() if not meaning]:
        yield f"{'Also' if rows else 'Fields'}: {', '.join(plain)}."
    for attribute, value in vars(member).items():
        if not attribute.startswith(("_", "model_")) and hasattr(value, "__get__") and (text := inspect.getdoc(value)):
            bound = getattr(member, attribute)
            yield f"#### `{name}.{attribute}{_parameters(bound) if callable(bound) else ''}`"
            yield _markdown(text)


def _parameters(function: Any) -> str:
    """Settings that come as keywords are listed under their own class."""
    declared = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(declared, ast.FunctionDef | ast.AsyncFunctionDef)
    for argument in ast.walk(declared.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"({re.sub(r'^(self|cls)(, |$)', '', ast.unparse(declared.args))})"


def _fields(kind: type) -> Iterator[tuple[str, str]]:
    if issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            default = "" if field.is_required() or field.default is None else f" Default: `{field.default!r}`."
            yield name, (field.description or "") + default
    elif dataclasses.is_dataclass(kind):
        yield from _fields(kind.__bases__[0])
        declared = ast.parse(inspect.getsource(kind)).body[0]
        assert isinstance(declared, ast.ClassDef)
        for node, following in pairwise([*declared.body, None]):
            if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
                yield name, str(ast.literal_eval(following.value)) if isinstance(following, ast.Expr) else ""


def _markdown(docstring: str | None) -> str:
    paragraphs = inspect.cleandoc(docstring or "").split("\n\n")
    kept = (each for each in paragraphs if not each.startswith(("Keywords:", "Settings in")))
    return "\n\n".join(f"```pycon\n{each}\n```" if each.startswith(">>>") else each for each in kept)


def main() -> None:
    (DOCS / "api.md").write_text(reference())
    with contextlib.chdir(DOCS / "images"):
        exec("".join(re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)), {})
        for example in ("decoder.py", "turbo.py"):
            runpy.run_path(str(DOCS.parent / "examples" / example))


if __name__ == "__main__":
    main()
