"""Computing addresses ahead of their place in the PTX, and finding those that move evenly through a loop."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from faultlab.instruments.guard.control import Loop
from faultlab.instruments.guard.ptx import NAME, Statement, type_of

_INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]+|\d+)")
_CONSTANT = re.compile(r"%n?(?:tid|ctaid)\.[xyz]|\[[^%]*\]")  # where the thread is, or a parameter
_PURE = re.compile(
    r"(?:mov|add|sub|neg|abs|min|max|div|rem|and|or|xor|not|shl|shr|bfe|selp|(?:mul|mad)\.(?:lo|hi|wide)"
    r"|ld\.param|cvt\.[su](?:32|64)|setp\.(?:eq|ne|lt|le|gt|ge))\.(?:[bsu](?:32|64)|pred)"
)


class Code:
    """Instructions to run ahead. Each result has a register of its own, and equal instructions share one."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._registers: dict[tuple[str, ...], str] = {}
        self._sums: dict[str, tuple[str, int]] = {}

    def __call__(self, opcode: str, *operands: str) -> str:
        register = self._registers.setdefault((opcode, *operands), f"{self._prefix}{len(self._registers)}")
        if opcode == "add.s64" and re.fullmatch(r"0|-?[1-9]\d{0,8}", operands[1]):
            base, distance = self.split(operands[0])
            self._sums[register] = base, distance + int(operands[1])
        return register

    def split(self, register: str) -> tuple[str, int]:
        """A 64-bit value as the sum of a register and a small constant."""
        return self._sums.get(register, (register, 0))

    def lines(self, wanted: str) -> list[str]:
        """Those that `wanted` depends on."""
        needed, lines = {wanted}, []
        for (opcode, *operands), register in reversed(self._registers.items()):
            if register in needed:
                needed.update(operands)
                lines.append(f".reg .{_result_type(opcode)} {register}; {opcode} {register}, {', '.join(operands)};")
        return lines[::-1]


class Unwrapped(NamedTuple):
    """A 32-bit value that is widened. The wide one moves evenly only until this one leaves the range of its type."""

    kind: str  # "s32" or "u32"
    first: str
    step: str


class Affine(NamedTuple):
    """`first + n * step` in pass n, in the wrapping arithmetic of its register, as long as all of `provided` hold."""

    first: str
    step: str = "0"
    provided: tuple[Unwrapped | str, ...] = ()  # a string is a predicate


class Values:
    """What registers hold along some statements, in terms of what they held before the first.

    With a `loop`, the statements are its body, and the values are those of every pass.
    """

    def __init__(self, types: Mapping[str, str], code: Code, loop: Loop | None = None) -> None:
        self._types, self._code = types, code
        self._irregular = loop.irregular if loop else frozenset()
        self._known: dict[str, Affine | None] = {}  # the registers that are written; None where that is all we know
        self._masks: dict[str, tuple[str, ...]] = {}
        if loop:
            self._known = dict.fromkeys(register for statement in loop.body for register in _written_by(statement))
            for find in self._counters, self._followers:
                known = dict(self._known)
                self._known, self._masks = known | find(loop), {}

    def walk(self, statements: Iterable[Statement]) -> Iterator[Statement]:
        """`of` and `zero_unless` speak of the moment before the statement that this last yielded."""
        for statement in statements:
            yield statement
            plain = self._is_plain(statement)
            value, mask = (self._value(statement), self._mask(statement)) if plain else (None, ())
            for register in _written_by(statement):
                self._known[register], self._masks[register] = value, mask

    def of(self, operand: str) -> Affine | None:
        if operand in self._known:
            return self._known[operand]
        return Affine(operand) if _INTEGER.fullmatch(operand) or self._type(operand) else None

    def zero_unless(self, mask: str) -> tuple[str, ...]:
        """Predicates that never change in the loop. If one is false, so is this predicate, or this number is 0."""
        fixed = self._fixed(mask)
        return (fixed,) if fixed and self._type(mask) == "pred" else self._masks.get(mask, ())

    def _counters(self, loop: Loop) -> dict[str, Affine]:
        """The registers that end a pass as they began it, plus an amount that never changes."""
        moved = {register: (register, "0") for register in self._known}  # from which register, and how far
        for statement in self.walk(loop.body):
            found = self._move(statement, moved) if self._is_plain(statement) else None
            for register in _written_by(statement):
                moved.pop(register, None)
                if found:
                    moved[register] = found
        return {name: Affine(name, step) for name, (origin, step) in moved.items() if origin == name}

    def _followers(self, loop: Loop) -> dict[str, Affine]:
        """The registers that take a counter's next value into the next pass. They must start one step behind it."""
        unknown = [register for register, value in self._known.items() if value is None]
        deque(self.walk(loop.body), maxlen=0)
        followers = {}
        for register in unknown:
            if (end := self._known[register]) and end.step != "0":
                bits = self._type(register)[1:]
                fits = self._code(f"setp.eq.s{bits}", self._code(f"add.s{bits}", register, end.step), end.first)
                followers[register] = Affine(register, end.step, (*end.provided, fits))
        return followers

    def _move(self, statement: Statement, moved: Mapping[str, tuple[str, str]]) -> tuple[str, str] | None:
        name, sources = statement.parts[0], statement.operands[1:]
        if name == "mov":
            return moved.get(sources[0])
        for source, other in {"add": [sources, sources[::-1]], "sub": [sources]}.get(name, []):
            if source in moved and (amount := self._fixed(other)):
                origin, distance = moved[source]
                return origin, self._sum(name, statement.opcode[-2:], distance, amount)
        return None

    def _is_plain(self, statement: Statement) -> bool:
        """Whether it runs once in every pass, and only computes one integer or predicate of its register's width."""
        if statement.predicate or statement.start in self._irregular or not _PURE.fullmatch(statement.opcode):
            return False
        if len(statement.operands) != _OPERANDS.get(statement.parts[0], 3):
            return False
        return self._type(statement.operands[0])[1:] == _result_type(statement.opcode)[1:]

    def _mask(self, statement: Statement) -> tuple[str, ...]:
        if statement.opcode == "and.pred" or (statement.parts[0] == "selp" and statement.operands[2] == "0"):
            return tuple(one for operand in statement.operands[1:] for one in self.zero_unless(operand))
        return ()

    def _value(self, statement: Statement) -> Affine | None:
        if _CONSTANT.fullmatch(statement.operands[1]):
            return Affine(self._code(statement.opcode, statement.operands[1]))
        sources = [value for operand in statement.operands[1:] if (value := self.of(operand))]
        return self._apply(statement.opcode, *sources) if len(sources) == len(statement.operands) - 1 else None

    def _apply(self, opcode: str, *sources: Affine) -> Affine | None:
        name, *modifiers = opcode.split(".")
        if name == "mov":
            return sources[0]
        moving = [source.step != "0" for source in sources]
        if any(moving) and name == "mad":
            product = self._apply(opcode.replace("mad", "mul"), *sources[:2])
            return product and self._apply(f"add.s{_result_type(opcode)[1:]}", product, sources[2])
        if any(moving) and opcode.startswith("mul.wide"):
            kind = modifiers[-1]
            left, right = (self._apply(f"cvt.{kind[0]}64.{kind}", source) for source in sources)
            return left and right and self._apply("mul.lo.s64", left, right)
        code, bits = self._code, opcode[-2:]
        first = code(opcode, *(source.first for source in sources))
        provided = tuple(dict.fromkeys(one for source in sources for one in source.provided))
        steps = [source.step for source in sources]
        if not any(moving):
            return Affine(first, "0", provided)
        if name in ("add", "sub"):
            return Affine(first, self._sum(name, bits, *steps), provided)
        if name == "neg" or opcode in ("cvt.u32.u64", "cvt.s32.s64"):
            return Affine(first, code(opcode, *steps), provided)
        if name == "cvt" and modifiers[0][1:] == "64" and bits == "32":
            narrow, step = (code("cvt.u32.u32", part) for part in sources[0][:2])  # its register may be wider
            return Affine(first, code("cvt.s64.s32", step), (*provided, Unwrapped(modifiers[1], narrow, step)))
        if sum(moving) != 1 or len(sources) != 2:
            return None
        step, fixed = steps[moving.index(True)], sources[moving.index(False)].first
        if opcode.startswith("mul.lo") or (name == "shl" and moving[0]):
            return Affine(first, code(opcode, step, fixed), provided)
        if name == "or":  # LLVM writes a sum like this when the bits cannot overlap. The step must leave them alone.
            below = code(f"sub.s{bits}", code(f"and.b{bits}", step, code(f"neg.s{bits}", step)), "1")
            return Affine(first, step, (*provided, code(f"setp.le.u{bits}", fixed, below)))
        return None

    def _sum(self, name: str, bits: str, left: str, right: str) -> str:
        if right == "0" or (left == "0" and name == "add"):
            return left if right == "0" else right
        return self._code(f"{name}.s{bits}", left, right)

    def _fixed(self, operand: str) -> str | None:
        value = self.of(operand)
        return value.first if value and value.step == "0" and not value.provided else None

    def _type(self, register: str) -> str:
        return type_of(register, self._types)


_OPERANDS = {"ld": 2, "mov": 2, "neg": 2, "abs": 2, "not": 2, "cvt": 2, "mad": 4, "selp": 4, "bfe": 4}


def _written_by(statement: Statement) -> list[str]:
    return NAME.findall("".join(statement.operands[:1])) if statement.parts[0] == "call" else statement.results


def _result_type(opcode: str) -> str:
    name, *modifiers = opcode.split(".")
    kind = modifiers[-2 if name == "cvt" else -1]
    return "pred" if name == "setp" or kind == "pred" else "b64" if "wide" in modifiers else f"b{kind[1:]}"
