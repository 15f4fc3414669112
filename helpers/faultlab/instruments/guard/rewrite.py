"""Rewriting a kernel's PTX so that it checks each global access against the argument that the pointer came from.

The new kernel takes these 64-bit parameters after its own: the extent in bytes of each argument in the layout, then
`counters` and `records`, two zeroed buffers (or one, twice) with a row for each site.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby

from faultlab.errors import BadInput
from faultlab.evidence.report import Unchecked
from faultlab.instruments.guard import checks, epilogue
from faultlab.instruments.guard.accesses import Access, classify
from faultlab.instruments.guard.batches import batches
from faultlab.instruments.guard.control import Control
from faultlab.instruments.guard.layout import AccessSite, Layout
from faultlab.instruments.guard.passes import counted
from faultlab.instruments.guard.provenance import POINTER, TABLE, Provenance
from faultlab.instruments.guard.ptx import Function, Statement, parse
from faultlab.instruments.guard.stretches import Direct, Stretch

_TABLE = re.compile(r"(?m)^(?:\.visible )?\.global [^=;]*?([\w$]+)\[\d+\] = ")
_NO_ORIGIN = (
    "does not come from a tensor argument: it is loaded from memory, passed as a number or made from two pointers"
)


class Rewriter:
    def __init__(self, text: str, source_file: str | None = None) -> None:
        functions = parse(text, source_file)
        kernels = [function for function in functions if function.is_kernel]
        if len(kernels) != 1:
            raise BadInput(f"expected PTX with one kernel (.entry), and found {len(kernels)}")
        if "faultlab_counters" in text:
            raise BadInput("this PTX has been rewritten by the guard already")
        self._text = text
        self._helpers = [function for function in functions if not function.is_kernel]
        self.kernel = kernels[0]

    def rewrite(
        self, arguments: Mapping[int, str], keep_last: int = 0, *, in_place: bool = False
    ) -> tuple[str, Layout]:
        """Guard the parameters at these positions. The new parameters go before the last `keep_last` of the old.

        With `in_place`, there are no shortcuts: every access is checked each time, on the register that it uses.
        """
        kernel = self.kernel
        provenance = Provenance(kernel, list(arguments), _TABLE.findall(self._text))
        accesses: dict[int, tuple[Access, int]] = {}  # by the statement's start
        sites: dict[AccessSite, int] = {}
        unchecked = list(self._in_helpers())
        for statement in kernel.statements:
            access = classify(statement)
            if isinstance(access, str):
                unchecked.append(self._unchecked(statement, f"the access {access}"))
            elif access is not None and provenance.of(access.register) != {TABLE}:
                parameters = provenance.parameters(access.register)
                if not parameters or any(origin.kind != POINTER for origin in provenance.of(access.register)):
                    how = "the address sometimes" if parameters else "the address"
                    unchecked.append(self._unchecked(statement, f"{how} {_NO_ORIGIN}"))
                if parameters:
                    site = AccessSite(access.kind, access.size, parameters, statement.frames, statement.column)
                    accesses[statement.start] = access, sites.setdefault(site, len(sites))
        layout = Layout(kernel.name, dict(arguments), tuple(sites), tuple(dict.fromkeys(unchecked)))
        edits = _Edits(self._text)
        _add_parameters(edits, kernel, layout, keep_last)
        if sites:
            choices = checks.Choices(provenance)
            direct = {
                start: Direct(access, layout.sites[site].parameters[0])
                for start, (access, site) in accesses.items()
                if len(provenance.of(access.register)) == 1
            }
            stretches = (
                [] if in_place else _shortcuts(edits, Control(self._text, kernel), direct, kernel.register_types())
            )
            checked = _checked(kernel, layout, accesses, choices, stretches)
            copies = _add_checks(edits, kernel, checked, choices, stretches)
            edits.insert(kernel.body_start, _prologue(kernel, layout, len(choices.shadows)))
            edits.insert(kernel.body_end, epilogue.epilogue(kernel, layout, _report_at_exits(edits, kernel)) + copies)
        return edits.apply(), layout

    def _in_helpers(self) -> Iterator[Unchecked]:
        for helper in self._helpers:
            for statement in filter(classify, helper.statements):
                yield self._unchecked(statement, "the access is in a function that is not inlined (noinline=True)")

    def _unchecked(self, statement: Statement, why: str) -> Unchecked:
        frame = statement.frames[0] if statement.frames else None
        place = f" at {frame.file}:{frame.line}" if frame and frame.line else ""
        return Unchecked(f"{self.kernel.name}{place}", why)


class _Edits:
    """Changes to a text, all in terms of its original offsets."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._inserted: dict[int, list[str]] = defaultdict(list)
        self._replaced: dict[int, tuple[int, str]] = {}

    def insert(self, position: int, text: str) -> None:
        self._inserted[position].append(text)

    def replace(self, statement: Statement, text: str) -> None:
        self._replaced[statement.start] = statement.end, text

    def original(self, statement: Statement) -> str:
        return self._text[statement.start : statement.end]

    def apply(self) -> str:
        pieces, done = [], 0
        for position in sorted({*self._inserted, *self._replaced}):
            end, replacement = self._replaced.get(position, (position, ""))
            pieces += [self._text[done:position], *self._inserted[position], replacement]
            done = end
        return "".join([*pieces, self._text[done:]])


def _add_parameters(edits: _Edits, kernel: Function, layout: Layout, keep_last: int) -> None:
    names = [*(f"extent{position}" for position in layout.arguments), "counters", "records"]
    declared = ",".join(f"\n\t.param .u64 faultlab_{name}" for name in names)
    if keep_last:
        edits.insert(kernel.parameters[-keep_last].start, declared + ",")
    elif kernel.parameters:
        edits.insert(kernel.parameters_end, f"\t,{declared}\n")
    else:
        raise BadInput(f"{kernel.name} has no parameters, so there is nothing to check its accesses against")


def _shortcuts(edits: _Edits, control: Control, direct: dict[int, Direct], types: dict[str, str]) -> list[Stretch]:
    """Loops get the first pick of the accesses. Returns the stretches in the order of the text."""
    stretches: list[Stretch] = []
    for loop in control.loops():
        if found := counted(loop, direct, types):
            edits.insert(loop.head.end, found.entry)
            edits.replace(loop.back, found.back)
            stretches += found.stretches
            taken = {statement.start for stretch in found.stretches for statement in stretch.statements}
            direct = {start: one for start, one in direct.items() if start not in taken}
    stretches += batches(control.statements, direct, types)
    return sorted(stretches, key=lambda stretch: stretch.statements[0].start)


def _checked(
    kernel: Function,
    layout: Layout,
    accesses: dict[int, tuple[Access, int]],
    choices: checks.Choices,
    stretches: list[Stretch],
) -> dict[int, str]:
    """Each access with its checks, by the statement's start."""
    types = kernel.register_types()
    stretch_of = {s.start: n for n, stretch in enumerate(stretches) for s in stretch.statements}
    checked = {}

    def run_of(statement: Statement) -> tuple[int, int | None] | None:
        return (accesses[statement.start][1], stretch_of.get(statement.start)) if statement.start in accesses else None

    ends_run = ("label", "bra", "brx", "ret", "exit", "trap", "call")
    marks = (s for s in kernel.statements if s.start in accesses or s.parts[0] in ends_run)
    for key, statements in groupby(marks, run_of):
        if key is None:
            continue
        site, run = key[0], list(statements)
        for statement in run:
            access = accesses[statement.start][0]
            choice = choices.of(access.register)
            parameters = layout.sites[site].parameters
            lines = checks.checked(statement, access, site, parameters, choice if "%" in choice else None, types)
            before = [checks.open_run(site)] if statement is run[0] else []
            after = [checks.close_run(site)] if statement is run[-1] else []
            checked[statement.start] = "\n\t".join([*before, *lines, *after])
    return checked


def _add_checks(
    edits: _Edits, kernel: Function, checked: dict[int, str], choices: checks.Choices, stretches: list[Stretch]
) -> str:
    """Returns the checked copies of the stretches."""
    updates: dict[int, str] = defaultdict(str)
    for statement, update in choices.updates():
        edits.insert(statement.end, " " + update)
        updates[statement.start] += " " + update
    copied = {s.start for stretch in stretches for s in stretch.statements}
    for statement in kernel.statements:
        if statement.start in checked and statement.start not in copied:
            edits.replace(statement, checked[statement.start])
    for stretch in stretches:
        for position, text in stretch.insertions():
            edits.insert(position, text)

    def copy(statement: Statement) -> str:
        return checked.get(statement.start, edits.original(statement)) + updates[statement.start]

    return "".join(stretch.copy(copy) for stretch in stretches)


def _report_at_exits(edits: _Edits, kernel: Function) -> int:
    """Send every way out through the epilogue. Returns how many come back from it, to fail an assertion."""
    resumes = 0
    for statement in kernel.statements:
        if statement.parts[0] in ("ret", "exit"):
            edits.replace(statement, f"{checks.predicated(statement)}bra {epilogue.LABEL};")
        elif statement.parts[0] == "call" and not statement.predicate and "__assertfail" in statement.operands:
            resumes += 1
            detour = f"mov.b32 %fl_resume, {resumes}; bra {epilogue.LABEL};\n$faultlab_resume{resumes}:\n\t"
            edits.insert(statement.outer_start, detour)
    return resumes


def _prologue(kernel: Function, layout: Layout, shadows: int) -> str:
    lines = [
        "",
        f".local .align 8 .b64 faultlab_addresses[{len(layout.sites)}];",
        ".reg .pred %fl_p, %fl_want, %fl_go, %fl_bad, %fl_any;",
        f".reg .b32 %fl_bit, %fl_size, %fl_resume, %fl_choice<{shadows + 1}>;",
        ".reg .b64 %fl_address, %fl_low, %fl_high;",
        "mov.b32 %fl_resume, 0;",
        *(f".reg .b32 %fl_seen{word}; mov.b32 %fl_seen{word}, 0;" for word in epilogue.words(layout)),
        *(f"mov.b32 %fl_choice{number}, -1;" for number in range(shadows)),
    ]
    if any(len(site.parameters) > 1 for site in layout.sites):
        lines.append(f".local .align 4 .b32 faultlab_choices[{len(layout.sites)}];")
    for n in layout.arguments:
        lines += [
            f".reg .b64 %fl_start{n}, %fl_end{n};",
            f"ld.param.b64 %fl_start{n}, [{kernel.parameters[n].name}];",
            f"ld.param.b64 %fl_end{n}, [faultlab_extent{n}]; add.s64 %fl_end{n}, %fl_end{n}, %fl_start{n};",
        ]
    return "\n\t".join(lines)
