"""The PTX that checks one access, and that tracks a pointer chosen at run time."""

from collections.abc import Iterator

from faultlab.instruments.guard.accesses import Access
from faultlab.instruments.guard.epilogue import choice_slot, slot
from faultlab.instruments.guard.provenance import MIXED, Flow, Provenance
from faultlab.instruments.guard.ptx import Statement, type_of

BITS = {"16": "b16", "32": "b32", "64": "b64"}


def open_run(site: int) -> str:
    """Before consecutive instructions of one site. `%fl_any` says whether this thread has already offended there."""
    return f"and.b32 %fl_bit, %fl_seen{site // 32}, {1 << site % 32}; setp.ne.u32 %fl_any, %fl_bit, 0;"


def close_run(site: int) -> str:
    return f"@%fl_any or.b32 %fl_seen{site // 32}, %fl_seen{site // 32}, {1 << site % 32};"


def checked(
    statement: Statement,
    access: Access,
    site: int,
    parameters: tuple[int, ...],
    choice: str | None,
    types: dict[str, str],
) -> Iterator[str]:
    """What replaces an access. `choice` is the register that says which of `parameters` it goes through, if needed."""
    yield f"add.s64 %fl_address, {access.register}, {access.displacement};"
    yield from _bounds(access.size, parameters, choice)
    yield from _wanted(statement)
    yield "setp.ge.and.s64 %fl_go, %fl_address, %fl_low, %fl_want;"
    yield "setp.le.and.s64 %fl_go, %fl_address, %fl_high, %fl_go;"
    yield "xor.pred %fl_bad, %fl_want, %fl_go;"
    yield "not.pred %fl_p, %fl_any; and.pred %fl_p, %fl_p, %fl_bad; or.pred %fl_any, %fl_any, %fl_bad;"
    yield f"@%fl_p st.local.b64 {slot(site)}, %fl_address;"
    if len(parameters) > 1:
        yield f"@%fl_p st.local.b32 {choice_slot(site)}, {choice};"
    operands = list(statement.operands)
    operands[access.operand] = "[%fl_address]"
    if statement.parts[0] == "cp":  # copying no bytes fills the destination with zeros
        size = source_size(statement)
        yield f"selp.b32 %fl_size, {size or access.size}, 0, %fl_go;"
        operands[3 : 4 if size else 3] = ["%fl_size"]
        yield f"{predicated(statement)}{statement.opcode} {', '.join(operands)};"
        return
    if statement.predicate is None:  # Triton has already given a masked load's results their `other` value
        for result in statement.results:
            bits = type_of(result, types)
            if bits[1:] in BITS and result not in ",".join(operands[1:]).replace(",", " ").split():
                yield f"mov.{BITS[bits[1:]]} {result}, 0;"
    yield f"@%fl_go {statement.opcode} {', '.join(operands)};"


def predicated(statement: Statement) -> str:
    return f"@{statement.predicate} " if statement.predicate else ""


def _bounds(size: int, parameters: tuple[int, ...], choice: str | None) -> Iterator[str]:
    """Set `%fl_low` and `%fl_high` to the first and the last address at which the access fits."""
    if choice is not None:
        yield f"mov.b64 %fl_low, 0; mov.b64 %fl_high, {2**63 - 1};"
    for position in parameters:
        when = ""
        if choice is not None:
            yield f"setp.eq.u32 %fl_p, {choice}, {position};"
            when = "@%fl_p "
        yield f"{when}mov.b64 %fl_low, %fl_start{position}; {when}sub.s64 %fl_high, %fl_end{position}, {size};"


def _wanted(statement: Statement) -> Iterator[str]:
    """Set `%fl_want` to whether the program means to make the access."""
    mask = statement.predicate or "-1"
    yield f"not.pred %fl_want, {mask[1:]};" if mask.startswith("!") else f"mov.pred %fl_want, {mask};"
    if size := source_size(statement):
        yield f"mov.b32 %fl_size, {size}; setp.ne.and.u32 %fl_want, %fl_size, 0, %fl_want;"


def source_size(statement: Statement) -> str | None:
    """The optional operand of a `cp.async` through which Triton masks it."""
    optional = statement.operands[3 : -1 if "cache_hint" in statement.opcode else None]
    return optional[0] if optional and statement.parts[0] == "cp" else None


class Choices:
    """Shadows each register that can have several origins with one that holds the parameter's position, or -1."""

    def __init__(self, provenance: Provenance) -> None:
        self._provenance = provenance
        self.shadows: dict[str, str] = {}
        self._pending: list[str] = []

    def of(self, operand: str) -> str:
        """A register or a constant."""
        parameters = self._provenance.parameters(operand)
        if not parameters or len(self._provenance.of(operand)) == 1:
            return str(parameters[0]) if parameters else "-1"
        if operand not in self.shadows:
            self.shadows[operand] = f"%fl_choice{len(self.shadows)}"
            self._pending.append(operand)
        return self.shadows[operand]

    def updates(self) -> Iterator[tuple[Statement, str]]:
        """The instruction to put beside each definition of the registers asked about so far."""
        while self._pending:
            for flow in self._provenance.definitions(self._pending.pop()):
                yield flow.statement, predicated(flow.statement) + self._update(flow)

    def _update(self, flow: Flow) -> str:
        shadow = self.shadows[flow.result]
        made = self._provenance.made_by(flow)
        carriers = [source for source in flow.sources if self._provenance.parameters(source)]
        if flow.rule == "select":
            return f"selp.b32 {shadow}, {', '.join(map(self.of, flow.sources))}, {flow.statement.operands[3]};"
        if len(made) == 1:
            (origin,) = made
            return f"mov.b32 {shadow}, {origin.parameter if origin.kind == 'pointer' else -1};"
        if len(carriers) == 1 and (flow.rule == "copy" or MIXED not in made):
            return f"mov.b32 {shadow}, {self.of(carriers[0])};"
        return f"mov.b32 {shadow}, -1;"
