"""The lines that add to a holder, found by its name in the source. They are where a leak is usually mended."""

import ast
import re
from collections.abc import Callable, Iterable
from functools import partial

from faultlab.evidence.findings import Site
from faultlab.instruments.sites import parsed

_ADDS = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put")
_HOOKS = ("register_hook", "register_prehook")
_MOST = 3  # with more, the name is too common to tell by


def keepers(holder: str, files: Iterable[str]) -> list[Site]:
    """`holder` is an expression, such as `trainer.history['loss']`."""
    name = re.sub(r"\[[^\]]*\]", "", holder).rpartition(".")[2]
    return _few("kept", partial(_lines_adding_to, name), files)


def autograd_hooks(files: Iterable[str]) -> list[Site]:
    """A hook on a tensor or a node keeps what it refers to, in a way that Python's collector may not see."""
    return _few("hook that may keep it", _lines_with_hooks, files)


def _few(role: str, lines_in: Callable[[str], list[int]], files: Iterable[str]) -> list[Site]:
    found = [Site(role, file, line) for file in dict.fromkeys(files) for line in lines_in(file)]
    return found if len(found) <= _MOST else []


def _lines_with_hooks(file: str) -> list[int]:
    return [node.lineno for node in ast.walk(parsed(file)) if isinstance(node, ast.Attribute) and node.attr in _HOOKS]


def _lines_adding_to(name: str, file: str) -> list[int]:
    grown = [target for node in ast.walk(parsed(file)) for target in _grown_by(node)]
    return sorted({target.lineno for target in grown if _name_of(target) == name})


def _grown_by(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _ADDS:
        return [node.func.value]
    if isinstance(node, ast.AugAssign):
        return [node.target]
    return [one for one in node.targets if isinstance(one, ast.Subscript)] if isinstance(node, ast.Assign) else []


def _name_of(target: ast.expr) -> str | None:
    while isinstance(target, ast.Subscript):
        target = target.value
    return getattr(target, "id", None) or getattr(target, "attr", None)
