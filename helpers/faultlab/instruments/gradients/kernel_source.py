"""A Triton kernel's source, read for which lines load, compute and store each argument. It runs nothing."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from faultlab.evidence.findings import Frame
from faultlab.hooks.frames import source_name
from faultlab.instruments.kernel_text import Given, as_launched, definition_at

_STORES = ("store", "atomic_add", "atomic_max", "atomic_min", "atomic_xchg", "atomic_cas", "atomic_or", "atomic_and")
_ROUNDS = ("round", "rint", "llrint", "nearbyint", "floor", "ceil", "trunc")
_NARROW = re.compile(r"\b(u?int8|float8\w*)$")
_BUILT_IN = ("min", "max", "range", "float", "int", "len")


class Value(NamedTuple):
    pointers: frozenset[str] = frozenset()  # the arguments that it may point into
    lines: frozenset[int] = frozenset()  # that computed it from loaded data
    loads: frozenset[str] = frozenset()  # the arguments that it was loaded from, with "" for any other memory


class KernelSource:
    def __init__(self, file: str, definition: ast.FunctionDef) -> None:
        self._file, self.name = source_name(file), definition.name
        self.parameters = [argument.arg for argument in definition.args.args]
        self.loads: dict[str, set[int]] = {}
        self.uses: dict[str, set[int]] = {}  # the lines that compute with what was loaded from each argument
        self.stores: dict[str, set[int]] = {}
        self.stored: dict[str, Value] = {}  # what goes into each argument
        self.rounds = False
        self._passed_on: set[str] = set()  # to a function whose source is not read
        self._values = {name: Value(frozenset([name])) for name in self.parameters}
        self._run(definition.body, certain=True)

    def may_load(self, name: str) -> bool:
        return name in self.loads or name in self._passed_on or name not in self.stores

    def may_store(self, name: str) -> bool:
        return name in self.stores or name in self._passed_on or name not in self.loads

    def frame(self, line: int) -> Frame:
        return Frame(self.name, self._file, line)

    def _run(self, body: list[ast.stmt], *, certain: bool) -> None:
        for statement in body:
            if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) and statement.value:
                self._assign(statement, statement.value, certain)
            elif isinstance(statement, ast.Expr):
                self._value(statement.value)
            elif isinstance(statement, ast.If | ast.For | ast.While | ast.With):
                self._run([*statement.body, *getattr(statement, "orelse", ())], certain=False)

    def _assign(self, statement: ast.stmt, source: ast.expr, certain: bool) -> None:
        targets = getattr(statement, "targets", None) or [statement.target]  # type: ignore[attr-defined]
        for target in targets:
            pairs = [(target, source)]
            if isinstance(target, ast.Tuple) and isinstance(source, ast.Tuple):
                pairs = list(zip(target.elts, source.elts, strict=False))
            for names, expression in pairs:
                value = self._value(expression)
                adds = isinstance(statement, ast.AugAssign)
                if value.loads and (adds or _computes(expression)):
                    value = self._computed(value, statement.lineno)
                for name in (node.id for node in ast.walk(names) if isinstance(node, ast.Name)):
                    earlier = self._values.get(name, Value()) if adds or not certain else Value()
                    self._values[name] = joined = _joined([earlier, value])
                    if adds and joined.loads and not joined.pointers - value.pointers:
                        self._values[name] = joined._replace(lines=joined.lines | {statement.lineno})

    def _computed(self, value: Value, line: int) -> Value:
        for name in value.loads:
            self.uses.setdefault(name, set()).add(line)
        return value._replace(lines=value.lines | {line})

    def _value(self, node: ast.AST) -> Value:
        if isinstance(node, ast.Name):
            return self._values.get(node.id, Value())
        if not isinstance(node, ast.Call):
            return _joined(map(self._value, ast.iter_child_nodes(node)))
        method = node.func.attr if isinstance(node.func, ast.Attribute) else None
        receiver = self._value(node.func)
        given = [self._value(one) for one in (*node.args, *(keyword.value for keyword in node.keywords))]
        pointer, *rest = [receiver, *given] if receiver.pointers or not given else given
        if method == "load":
            for name in pointer.pointers:
                self.loads.setdefault(name, set()).add(node.lineno)
            return Value(loads=pointer.pointers or frozenset([""]))
        if method in _STORES:
            data = _joined(rest[:2])
            data = self._computed(data, node.lineno) if any(map(_computes, node.args[1:2])) else data
            for name in pointer.pointers:
                self.stores.setdefault(name, set()).add(node.lineno)
                self.stored[name] = _joined([self.stored.get(name, Value()), data])
            return Value()
        value = _joined([receiver, *given])
        narrows = method in ("to", "cast") and any(_NARROW.search(ast.unparse(one)) for one in node.args)
        self.rounds |= bool(value.loads) and (narrows or method in _ROUNDS)
        if isinstance(node.func, ast.Name) and node.func.id not in _BUILT_IN:
            self._passed_on |= value.pointers
        return value


def _joined(values: Iterator[Value] | list[Value]) -> Value:
    return Value(*(frozenset().union(*parts) for parts in zip(*values, strict=True)))


def _computes(node: ast.AST) -> bool:
    """Whether an expression does more than load, rename or convert a value."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if node.func.attr == "load":
            return False
        return _computes(node.func.value) if node.func.attr == "to" else True
    if isinstance(node, ast.IfExp):
        return _computes(node.body) or _computes(node.orelse)
    return not isinstance(node, ast.Name | ast.Subscript)


def source_of(kernel: Frame, given: Given | None = None) -> KernelSource | None:
    """With a launch's arguments, only of the branches that it can take."""
    definition = definition_at(kernel) if given is None else as_launched(kernel, given)
    return _read(kernel.file or "", definition) if definition else None


_read = lru_cache(maxsize=1024)(KernelSource)
