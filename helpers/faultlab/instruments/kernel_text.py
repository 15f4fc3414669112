"""A Triton kernel's definition as one launch compiles it: without the branches that its arguments rule out."""

import ast
import copy
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from faultlab.evidence.findings import Frame
from faultlab.hooks.kernels import Kernel, Launch
from faultlab.instruments.sites import parsed

Given = Mapping[str, Any]  # by parameter: a number, a string, None, or a tensor's dtype

_PLAIN = (int, bool, float, str, type(None))
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}


def given_to(kernel: Kernel, launch: Launch) -> Given:
    """It keeps no tensor alive."""
    given = {}
    for name, argument in zip(kernel.names, launch.arguments, strict=False):
        if type(value := getattr(argument, "value", argument)) in _PLAIN:
            given[name] = value
        elif hasattr(argument, "data_ptr"):
            given[name] = argument.dtype
    return given


@lru_cache(maxsize=1024)
def definition_at(kernel: Frame) -> ast.FunctionDef | None:
    """Of the kernel that is defined at this line, or at the first `def` after its decorators."""
    named = [
        node
        for node in ast.walk(parsed(kernel.file))
        if isinstance(node, ast.FunctionDef) and node.name == kernel.function and node.lineno >= (kernel.line or 0) - 1
    ]
    return min(named, key=lambda node: node.lineno, default=None)


def as_launched(kernel: Frame, given: Given) -> ast.FunctionDef | None:
    if (definition := definition_at(kernel)) is None:
        return None
    tests, assigned, optional = _outline(definition)
    # The interpreter's launches have None for an argument that was left to its default.
    unsure = assigned | {name for name in optional if given.get(name) is None}
    known = {name: one for name, one in given.items() if name not in unsure}
    return _pruned(definition, tuple(_decided(test, known) for test in tests))


def _branches(definition: ast.AST) -> list[ast.If | ast.IfExp]:
    return [node for node in ast.walk(definition) if isinstance(node, ast.If | ast.IfExp)]


@lru_cache(maxsize=1024)
def _outline(definition: ast.FunctionDef) -> tuple[list[ast.expr], set[str], set[str]]:
    """Its conditions, the names that it assigns, and the parameters whose default is not None."""
    names = (node for node in ast.walk(definition) if isinstance(node, ast.Name))
    defaults = zip(reversed(definition.args.args), reversed(definition.args.defaults), strict=False)
    return (
        [branch.test for branch in _branches(definition)],
        {name.id for name in names if isinstance(name.ctx, ast.Store)},
        {parameter.arg for parameter, default in defaults if ast.unparse(default) != "None"},
    )


def _decided(test: ast.expr, known: Given) -> bool | None:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return known[node.id]
            case ast.UnaryOp(op=ast.Not()):
                return not value(node.operand)
            case ast.BoolOp():
                return (all if isinstance(node.op, ast.And) else any)(map(value, node.values))
            case ast.Compare(ops=[comparison], comparators=[right]):
                return _COMPARISONS[type(comparison)](value(node.left), value(right))
        raise KeyError

    try:
        return bool(value(test))
    except (KeyError, TypeError):
        return None


@lru_cache(maxsize=1024)
def _pruned(definition: ast.FunctionDef, outcomes: tuple[bool | None, ...]) -> ast.FunctionDef:
    definition = copy.deepcopy(definition)
    taken: dict[ast.AST, bool | None] = dict(zip(_branches(definition), outcomes, strict=True))

    class Pruner(ast.NodeTransformer):
        def visit(self, node: Any) -> Any:
            self.generic_visit(node)
            return node if (outcome := taken.get(node)) is None else node.body if outcome else node.orelse

    return Pruner().visit(definition)
