"""The arithmetic behind the offsets of a kernel's access, read from its source with one launch's arguments.

Each integer is followed as a range and a width. It runs nothing, and does not look into the functions that it calls.
"""

import ast
import math
from collections.abc import Sequence
from typing import NamedTuple

from faultlab.evidence.findings import Frame
from faultlab.hooks.frames import source_name
from faultlab.instruments.kernel_text import Given, as_launched

_LIMIT = 2**31
_KEEP_THE_VALUE = ("multiple_of", "max_contiguous", "max_constancy", "expand_dims", "reshape", "broadcast_to")
_KEEP_THE_WIDTH = ("min", "max", "minimum", "maximum", "cdiv", "where")


class Term(NamedTuple):
    """A product or a sum."""

    place: Frame
    text: str
    factors: tuple[int, ...]  # of a product, the operands that are known exactly
    reach: float  # its largest size; infinite if it is a product with something unknown
    is_narrow: bool  # it is known to be worked out in 32 bits


class _Value(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    bits: int | None = None  # 0 for a constant, which takes the width of whatever it meets
    terms: tuple[Term, ...] = ()  # that went into it, in order
    pointers: frozenset[str] = frozenset()  # the arguments that it may point into


def terms(kernel: Frame, given: Given, access: Sequence[Frame], name: str, program: Sequence[int] = ()) -> list[Term]:
    """Those in the address of an access through the argument `name`, in one program or in any."""
    if (definition := as_launched(kernel, given)) is None:
        return []
    reader = _Reader(kernel, definition, given, program)
    lines = {frame.line for frame in access if frame.file in (kernel.file, source_name(kernel.file or ""))}
    used = (value for call, value in reader.calls if lines & {*range(call.lineno, (call.end_lineno or 0) + 1)})
    return list(dict.fromkeys(term for value in used if name in value.pointers for term in value.terms))


def overflowing(found: Sequence[Term]) -> Term | None:
    """The first that leaves 32 bits. Failing that, the largest multiple of a 32-bit integer that is not known."""
    narrow = [term for term in found if term.is_narrow and term.reach >= _LIMIT]
    doubtful = (term for term in narrow if max(term.factors, default=0) > 1)
    certain = (term for term in narrow if math.isfinite(term.reach))
    return next(certain, None) or max(doubtful, key=lambda term: max(term.factors), default=None)


class _Reader:
    def __init__(self, kernel: Frame, definition: ast.FunctionDef, given: Given, program: Sequence[int]) -> None:
        self.calls: list[tuple[ast.Call, _Value]] = []  # each pointer that is passed to something
        self._kernel, self._given, self._program = kernel, given, program
        self._values: dict[str, _Value] = {}
        for parameter in definition.args.args:
            value, kind = given.get(parameter.arg), ast.unparse(parameter.annotation or ast.Constant(None))
            if isinstance(value, int):
                bits = 0 if "constexpr" in kind else 64 if "64" in kind or abs(value) >= _LIMIT else 32
                self._values[parameter.arg] = _Value(value, value, bits)
            else:
                self._values[parameter.arg] = _Value(pointers=frozenset([parameter.arg]))
        self._run(definition.body, certain=True)

    def _run(self, body: list[ast.stmt], *, certain: bool) -> None:
        for statement in body:
            match statement:
                case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=sources)):
                    for name, value in list(zip(names, map(self._value, sources), strict=False)):
                        self._assign(name, value, certain)
                case ast.Assign(targets=[name]) | ast.AnnAssign(target=name) if statement.value:
                    self._assign(name, self._value(statement.value), certain)
                case ast.AugAssign(target=name, op=op, value=right):
                    self._assign(name, self._arithmetic(statement, op, self._value(name), self._value(right)), certain)
                case ast.For(iter=ast.Call(args=bounds)):
                    self._assign(statement.target, _either([_Value(0, 0, 32), *map(self._value, bounds[:2])]), True)
                    self._run(statement.body, certain=certain)
                case ast.If() | ast.While():
                    self._run([*statement.body, *statement.orelse], certain=False)
                case ast.Expr():
                    self._value(statement.value)

    def _assign(self, target: ast.expr, value: _Value, certain: bool) -> None:
        for name in (node.id for node in ast.walk(target) if isinstance(node, ast.Name)):
            earlier = [self._values[name]] if not certain and name in self._values else []
            self._values[name] = _either([*earlier, value]) if isinstance(target, ast.Name) else _unknown([value])

    def _value(self, node: ast.AST) -> _Value:
        match node:
            case ast.Constant(value=int(number)):
                return _Value(number, number, 0)
            case ast.Name():
                return self._values.get(node.id, _Value())
            case ast.Subscript():
                return self._value(node.value)
            case ast.BinOp():
                return self._arithmetic(node, node.op, self._value(node.left), self._value(node.right))
            case ast.IfExp():
                return _either([self._value(node.body), self._value(node.orelse)])
            case ast.Call():
                return self._call(node)
        return _unknown([self._value(child) for child in ast.iter_child_nodes(node)])

    def _call(self, node: ast.Call) -> _Value:
        name, sources = ast.unparse(node.func).rpartition(".")[2], [*node.args, *(one.value for one in node.keywords)]
        given = [self._value(one) for one in sources]
        self.calls += [(node, value) for value in given if value.pointers]
        if not given:
            return _Value()
        if name == "program_id" and given[0].low in range(len(self._program)):
            return _Value(index := self._program[int(given[0].low)], index, 32)
        if name in ("program_id", "num_programs"):
            return _Value(bits=32)
        if name == "arange":
            return _Value(given[0].low, given[-1].high - 1, 32)
        if name == "load":
            widths = {_bits(str(self._given.get(pointer))) for pointer in given[0].pointers}
            return _Value(bits=widths.pop() if len(widths) == 1 else None)
        if name in ("to", "cast") and isinstance(node.func, ast.Attribute):
            value = given[0] if len(given) > 1 else self._value(node.func.value)
            return value._replace(bits=_bits(ast.unparse(sources[len(given) > 1])))
        if name in _KEEP_THE_VALUE and len(given) > 1:
            return given[0]
        return _unknown(given)._replace(bits=_either(given[-2:]).bits if name in _KEEP_THE_WIDTH else None)

    def _arithmetic(self, node: ast.BinOp | ast.AugAssign, op: ast.operator, left: _Value, right: _Value) -> _Value:
        both = _either([left, right])
        low, high = (-math.inf, math.inf) if both.pointers else _range(op, left, right)
        if both.pointers or both.bits == 0 or not isinstance(op, ast.Mult | ast.Add):
            return both._replace(low=low, high=high)
        factors = tuple(int(one.low) for one in (left, right) if one.low == one.high and isinstance(op, ast.Mult))
        place = Frame(self._kernel.function, source_name(self._kernel.file or ""), node.lineno)
        term = Term(place, ast.unparse(node), factors, max(-low, high), both.bits == 32)
        return both._replace(low=low, high=high, terms=(*both.terms, term))


def _range(op: ast.operator, left: _Value, right: _Value) -> tuple[float, float]:
    if isinstance(op, ast.Mod) and 0 < right.low == right.high:
        return (left.low % right.low,) * 2 if 0 <= left.low == left.high else (0, right.low - 1)
    corners = [(one, other) for one in (left.low, left.high) for other in (right.low, right.high)]
    match op if all(math.isfinite(one + other) for one, other in corners) else None:
        case ast.Add():
            ends = [one + other for one, other in corners]
        case ast.Sub():
            ends = [one - other for one, other in corners]
        case ast.Mult():
            ends = [one * other for one, other in corners]
        case ast.FloorDiv() if right.low > 0:
            ends = [one // other for one, other in corners]
        case _:
            ends = [-math.inf, math.inf]
    return min(ends), max(ends)


def _either(values: Sequence[_Value]) -> _Value:
    """A constant that needs 64 bits widens what it meets."""
    widths = [64 if one.bits == 0 and max(-one.low, one.high) >= _LIMIT else one.bits for one in values]
    return _Value(
        min(one.low for one in values),
        max(one.high for one in values),
        64 if 64 in widths else None if None in widths else max(filter(None, widths), default=0),
        tuple(dict.fromkeys(term for one in values for term in one.terms)),
        frozenset().union(*(one.pointers for one in values)),
    )


def _unknown(sources: Sequence[_Value]) -> _Value:
    return _either([_Value(), *sources])._replace(bits=None)


def _bits(dtype: str) -> int | None:
    return {"int32": 32, "int64": 64, "uint64": 64}.get(dtype.rpartition(".")[2])
