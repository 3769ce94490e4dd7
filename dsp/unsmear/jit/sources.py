"""Digests of the package's code. Each covers a definition and all that it names, however indirectly.

They are made from syntax trees, so comments, docstrings, layout, paths and Python's version have no part in them.
"""

import ast
import builtins
import hashlib
import json
import threading
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from unsmear.jit import cache as disk

_ROOT = Path(__file__).parents[1]
# Read now, since a file that is edited later is no longer what this process runs.
_SOURCES = {
    ".".join(("unsmear", *path.relative_to(_ROOT).with_suffix("").parts)): path.read_bytes()
    for path in sorted(_ROOT.rglob("*.py"))
    if path.stem.isidentifier()  # unlike an editor's lock
}
STAMP = hashlib.sha256(repr(list(_SOURCES)).encode() + b"\0".join(_SOURCES.values())).hexdigest()[:24]
"""Changes with every byte."""
_COMPILER = "unsmear.jit."
_PARSING = threading.Lock()


def hashed(*things: object) -> str:
    return hashlib.sha256(ascii(things).encode()).hexdigest()[:24]


def of_module(name: str) -> str | None:
    """None for one outside the package."""
    return _digests().get(name)


def of_definition(definition: Any) -> str | None:
    """Of a class, a method or a decorated function. None for one outside the package."""
    return _digests().get(f"{definition.__module__}:{definition.__qualname__.partition('.')[0]}")


@cache
def _digests() -> dict[str, str]:
    """Parsing takes a second, so the result is kept."""
    with _PARSING:
        if not (kept := disk.read(f"sources.{STAMP}")):
            disk.write(f"sources.{STAMP}", kept := json.dumps(_Graph().digests()).encode())
    return dict(json.loads(kept))


class _Graph:
    """Its nodes are `module:name`, `module:` for what a module does besides defining names, and `module` for all."""

    def __init__(self) -> None:
        self._code: dict[str, list[str]] = {}
        self._uses: dict[str, set[str]] = {}
        self._wanted: list[str] = []
        for path, source in _SOURCES.items():
            self._add_module(path.removesuffix(".__init__"), path.rpartition(".")[0], ast.parse(source))

    def digests(self) -> dict[str, str]:
        """The compiler is in each, since it reaches kernels through numba's registries rather than by name."""
        own = {node: hashed(node, code) for node, code in self._code.items()}
        compiler = self._reach({node for node in own if node.startswith(_COMPILER)}, set())
        base = hashed(sorted(own[node] for node in compiler))
        return {
            node: hashed(base, sorted(own[each] for each in self._reach({node}, compiler))) for node in self._wanted
        }

    def _reach(self, nodes: set[str], known: set[str]) -> set[str]:
        reached: set[str] = set()
        while nodes := {node for node in nodes - reached if node in self._code and node not in known}:
            reached |= nodes
            nodes = set().union(*(self._uses[node] for node in nodes))
        return reached

    def _add_module(self, module: str, package: str, tree: ast.Module) -> None:
        self._wanted.append(module)
        self._add(module, module, "", "")
        for statement in filter(_has_effect, tree.body):
            found: list[ast.AST] = []
            code = _plain(statement, found)
            for name, origin in (pair for node in found for pair in _imports(node, package)):
                self._add(module, f"{module}:{name}", origin, origin, origin.replace(":", "."))
            uses = [f"{module}:{node.id}" for node in found if isinstance(node, ast.Name)]
            for name in _defined(statement):
                self._add(module, f"{module}:{name}", code, *uses)
            if isinstance(statement, ast.ClassDef) or getattr(statement, "decorator_list", None):
                self._wanted.append(f"{module}:{_defined(statement)[0]}")

    def _add(self, module: str, node: str, code: str, *uses: str) -> None:
        self._code.setdefault(node, []).append(code)
        self._uses.setdefault(node, {f"{module}:"}).update(uses)
        self._uses[module].add(node)


def _has_effect(node: object) -> bool:
    return not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _imports(node: ast.AST, package: str) -> Iterator[tuple[str, str]]:
    """Each name that it binds, and the node that this comes from."""
    if isinstance(node, ast.Import):
        yield from ((each.asname or each.name.partition(".")[0], each.name) for each in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from ((each.asname or each.name, f"{module}:{each.name}") for each in node.names)


def _defined(statement: ast.stmt) -> list[str]:
    """A statement such as a loop or `TABLE[0] = 1` could change any name. It gets the empty one, which all use."""
    match statement:
        case ast.Import() | ast.ImportFrom():
            return []
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Assign(targets=[ast.Name(id=name)]):
            return [name]
        case ast.Assign(targets=[ast.Tuple(elts=targets)]) if all(isinstance(each, ast.Name) for each in targets):
            return [each.id for each in targets if isinstance(each, ast.Name)]
    return [""]


def _plain(node: object, found: list[ast.AST], typed: bool = True) -> str:
    """A tree as text, with its nodes added to `found`. Fields that are empty differ between Python's versions.

    A function's annotations count only if a decorator could read them, as `shared` does and `classmethod` does not.
    """
    if isinstance(node, list):
        return f"[{','.join(_plain(each, found, typed) for each in node if _has_effect(each))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    found.append(node)
    if isinstance(node, ast.FunctionDef):
        typed = any(not hasattr(builtins, getattr(each, "id", "")) for each in node.decorator_list)
    fields = (
        f"{name}={_plain(value, found, typed)}"
        for name, value in ast.iter_fields(node)
        if (value or name == "value") and (typed or name not in ("annotation", "returns"))
    )
    return f"{type(node).__name__}({','.join(fields)})"
