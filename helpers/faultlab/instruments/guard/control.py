"""The branches of a kernel's PTX: where they lead, and which of them make loops."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from faultlab.instruments.guard.ptx import NAME, Function, Statement


@dataclass(frozen=True)
class Loop:
    """One that is entered only at the top."""

    head: Statement  # its label
    back: Statement  # the branch to that label
    body: tuple[Statement, ...]  # what lies between them
    irregular: frozenset[int]  # the starts of the statements that a pass may skip or repeat, or that are in braces


class Control:
    def __init__(self, text: str, kernel: Function) -> None:
        targets = {name for statement in kernel.statements for name in _targets(statement)}
        names = {s.start: text[s.start : s.end - 1].strip() for s in kernel.statements if s.opcode == "label"}
        # Most labels only mark places for the debugger.
        self.statements = tuple(s for s in kernel.statements if s.opcode != "label" or names[s.start] in targets)
        labels = {names[s.start]: n for n, s in enumerate(self.statements) if s.opcode == "label" and not s.in_braces}
        self._jumps: dict[int, list[int]] = defaultdict(list)  # to each label, from where
        for n, statement in enumerate(self.statements):
            for name in labels.keys() & _targets(statement):
                self._jumps[labels[name]].append(n if statement.parts[0] == "bra" else -1)

    def loops(self) -> Iterator[Loop]:
        statements = self.statements
        for head, sources in sorted(self._jumps.items()):
            back = next((n for n in sources if n > head), None)
            if back is None or statements[back].in_braces:
                continue
            inside = range(head + 1, back)
            inner = [(source, label) for label in self._jumps if label in inside for source in self._jumps[label]]
            if all(source in inside for source, _ in inner):
                irregular = {n for jump in inner for n in range(min(jump), max(jump) + 1)}
                starts = (statements[n].start for n in inside if n in irregular or statements[n].in_braces)
                yield Loop(statements[head], statements[back], statements[head + 1 : back], frozenset(starts))


def _targets(statement: Statement) -> list[str]:
    """A table of labels counts as a branch from outside every loop."""
    branches = statement.parts[0] == "bra" or statement.opcode == ".branchtargets"
    return NAME.findall(" ".join(statement.operands)) if branches else []
