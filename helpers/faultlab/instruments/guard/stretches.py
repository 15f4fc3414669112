"""Consecutive instructions that are left as they are, with a checked copy for a thread that might offend in them."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from faultlab.instruments.guard.accesses import Access, classify
from faultlab.instruments.guard.ptx import Statement

FEWEST_ACCESSES = 2  # the branch costs about as much as one check
_WIDEST_GAP = 48  # the most instructions between two accesses that are copied to save a branch
# What a thread may run apart from its neighbours: no barrier, shuffle or matrix instruction.
_SOLITARY = {
    *("mov", "cvt", "cvta", "selp", "setp", "prmt", "createpolicy", "ld", "st", "cp", "atom", "red"),
    *("add", "sub", "neg", "abs", "min", "max", "mul", "mad", "fma", "div", "rem"),
    *("and", "or", "xor", "not", "shl", "shr", "bfe", "bfi"),
}


class Direct(NamedTuple):
    """An access that always goes through the same parameter."""

    access: Access
    parameter: int


@dataclass(frozen=True)
class Stretch:
    statements: tuple[Statement, ...]
    test: tuple[str, ...]  # PTX that sets `%fl_p`, unless it is sure that every access stays inside its tensor

    def insertions(self) -> Iterator[tuple[int, str]]:
        first, last = self.statements[0], self.statements[-1]
        yield first.start, "\n\t".join([*self.test, f"@%fl_p bra $faultlab_checked{first.start};", ""])
        yield last.end, f"\n$faultlab_after{first.start}:"

    def copy(self, checked: Callable[[Statement], str]) -> str:
        name, lines = self.statements[0].start, "\n\t".join(map(checked, self.statements))
        return f"$faultlab_checked{name}:\n\t{lines}\n\tbra $faultlab_after{name};\n"


def copyable(statements: Iterable[Statement], accesses: Container[int]) -> Iterator[tuple[Statement, ...]]:
    """The longest runs that can be copied, from one of these accesses to another and with no other among them."""
    run: list[Statement] = []
    gap: list[Statement] = []
    for statement in statements:
        if statement.start in accesses and not statement.in_braces:
            run += [*gap, statement]
            gap = []
        elif run and len(gap) < _WIDEST_GAP and _is_solitary(statement) and not classify(statement):
            gap.append(statement)
        elif run:
            yield tuple(run)
            run, gap = [], []
    if run:
        yield tuple(run)


def _is_solitary(statement: Statement) -> bool:
    parts = statement.parts
    return parts[0] in _SOLITARY and "sync" not in parts and "aligned" not in parts and not statement.in_braces
