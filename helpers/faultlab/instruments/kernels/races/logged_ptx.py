"""Rewriting a kernel's PTX so that it logs its accesses. It needs only the standard library.

The new kernel takes four more 64-bit parameters: the log, how many records fit in it, a mask that samples addresses,
and the one program that is to run, or ALL. The log's first record holds the count, then whether a wait was given up.
"""

import re
from collections.abc import Collection, Mapping

from faultlab.errors import Inconclusive
from faultlab.instruments.guard.accesses import Access, classify
from faultlab.instruments.guard.provenance import POINTER, TABLE, Provenance
from faultlab.instruments.guard.ptx import NAME, Statement, parse
from faultlab.instruments.kernels.races.sites import AccessSite

RECORD_WORDS = 6  # two for the value, then the address, the program, the site and the step
ALL = 2**64 - 1
PARAMETERS = ("log", "capacity", "mask", "only")
_MAX_POLLS = 1 << 20  # in one thread
_TABLE = re.compile(r"(?m)^(?:\.visible )?\.global [^=;]*?([\w$]+)\[\d+\] = ")
_TENSOR_LOAD = re.compile(r"cp\.async\.bulk\.tensor\.\dd\.shared")


class LoggedPtx:
    """`names` are those of the pointer parameters, in order. Triton's own scratch pointers come after them."""

    def __init__(self, text: str, names: list[str], source_file: str | None = None) -> None:
        functions = parse(text, source_file)
        self._text, self.kernel = text, next(function for function in functions if function.is_kernel)
        positions = [at for at, parameter in enumerate(self.kernel.parameters) if parameter.is_pointer]
        if len(positions) != len(names) + 2:
            raise Inconclusive("its pointer parameters do not match its signature")
        self.cannot_repeat: str | None = "it prints" if "vprintf" in text else None
        self.reads_anything = False
        self.sites: list[AccessSite] = []
        self.accesses: list[tuple[Statement, Access]] = []
        self._find(dict(zip(positions, names, strict=False)))
        for function in functions:
            if not function.is_kernel and any(map(_is_global, function.statements)):
                self.cannot_repeat = "it uses memory in a function that is not inlined"

    def _find(self, names: Mapping[int, str]) -> None:
        provenance = Provenance(self.kernel, list(names), _TABLE.findall(self._text))
        used = {name for one in self.kernel.statements for name in sources(one)}
        for statement in self.kernel.statements:
            access = classify(statement)
            if isinstance(access, str) and _TENSOR_LOAD.match(statement.opcode):
                self.reads_anything = True
            elif isinstance(access, str):
                self.cannot_repeat = "it writes through a tensor descriptor, or with an instruction that is not known"
            elif access is not None and (origins := provenance.of(access.register)) != {TABLE}:
                if any(origin.kind != POINTER for origin in origins) or not origins:
                    self.reads_anything = True
                    if access.kind != "read":
                        self.cannot_repeat = "it writes to an address that does not come from a tensor argument"
                parts = set(statement.parts)
                is_volatile = access.kind == "read" and bool(parts & {"volatile", "acquire", "relaxed"})
                observes = is_volatile or (access.kind == "atomic" and not used.isdisjoint(statement.results))
                polls = is_volatile or (observes and bool(parts & {"cas", "exch"}))
                through = tuple(names[at] for at in provenance.parameters(access.register))
                self.sites.append(AccessSite(access.kind, access.size, through, statement.frames, observes, polls))
                self.accesses.append((statement, access))

    def rewrite(self, logged: Collection[str], keep_last: int) -> str:
        """Log what goes through these arguments. The new parameters go before the last `keep_last` of the old."""
        edits = [(self.kernel.body_start, _PROLOGUE)]
        for number, (site, (statement, access)) in enumerate(zip(self.sites, self.accesses, strict=True)):
            if site.observes or any(name in logged for name in site.names):
                edits.append((statement.start, "\n\t".join([*_record(number, site, statement, access), ""])))
        return self.edited(edits, PARAMETERS, keep_last)

    def edited(self, insertions: list[tuple[int, str]], parameters: Collection[str], keep_last: int) -> str:
        kernel, declared = self.kernel, ",".join(f"\n\t.param .u64 faultlab_{name}" for name in parameters)
        added = (
            (kernel.parameters[-keep_last].start, f"{declared},")
            if keep_last
            else (kernel.parameters_end, f"\t,{declared}\n")
        )
        pieces, done = [], 0
        for position, text in sorted([added, *insertions]):
            pieces += [self._text[done:position], text]
            done = position
        return "".join([*pieces, self._text[done:]])


def _is_global(statement: Statement) -> bool:
    return bool(classify(statement)) and "nc" not in statement.parts


def sources(statement: Statement) -> list[str]:
    operands = statement.operands[1:] if statement.results else statement.operands
    return [] if statement.opcode.startswith(".") else NAME.findall(" ".join(operands))


def _record(number: int, site: AccessSite, statement: Statement, access: Access) -> list[str]:
    if site.kind != "read" and site.size > 16:
        raise Inconclusive("it stores more than 16 bytes at once")
    predicate = statement.predicate
    wanted = "setp.eq.u64 %fk_go, %fk_log, %fk_log;"
    if predicate:
        wanted = f"{'not' if predicate.startswith('!') else 'mov'}.pred %fk_go, {predicate.lstrip('!')};"
    lines = [wanted, "add.u64 %fk_step, %fk_step, 1;", f"add.s64 %fk_at, {access.register}, {access.displacement};"]
    if site.observes:  # a thread that spins logs one try, and gives up in the end
        lines += [
            "add.u32 %fk_polls, %fk_polls, 1;",
            f"setp.gt.u32 %fk_p, %fk_polls, {_MAX_POLLS};",
            "@%fk_p st.global.u64 [%fk_log+8], 1;",
            "@%fk_p exit;",
            f"xor.b64 %fk_t, %fk_at, {(number + 1) << 48};",
            "setp.ne.and.u64 %fk_go, %fk_t, %fk_last, %fk_go;",
            "@%fk_go mov.b64 %fk_last, %fk_t;",
        ]
    elif site.kind == "atomic" and "f" not in statement.parts[-1]:  # one of integers may release a lock
        lines.append("mov.b64 %fk_last, 0;")
    else:  # addresses are sampled in lines of 256 bytes, by a hash
        lines += [
            "mov.b64 %fk_last, 0;",
            "shr.u64 %fk_t, %fk_at, 8;",
            "mul.lo.u64 %fk_t, %fk_t, 0x9E3779B97F4A7C15;",
            "shr.u64 %fk_t, %fk_t, 40;",
            "and.b64 %fk_t, %fk_t, %fk_mask;",
            "setp.eq.and.u64 %fk_go, %fk_t, 0, %fk_go;",
        ]
    if site.kind == "read" and not site.observes:  # every thread loads a scalar; one of each warp logs it
        lines += [
            "activemask.b32 %fk_r; selp.b64 %fk_t, %fk_at, 0, %fk_go; match.any.sync.b64 %fk_r, %fk_t, %fk_r;",
            "and.b32 %fk_r, %fk_r, %fk_below; setp.eq.and.u32 %fk_go, %fk_r, 0, %fk_go;",
        ]
    lines += [
        "mov.b64 %fk_t, 0;",
        "@%fk_go atom.global.add.u64 %fk_t, [%fk_log], 1;",
        "setp.lt.and.u64 %fk_go, %fk_t, %fk_capacity, %fk_go;",
        "add.u64 %fk_t, %fk_t, 1;",
        f"mad.lo.u64 %fk_record, %fk_t, {8 * RECORD_WORDS}, %fk_log;",
        "@%fk_go st.global.v2.u64 [%fk_record+16], {%fk_at, %fk_program};",
        f"mov.b64 %fk_t, {number};",
        "@%fk_go st.global.v2.u64 [%fk_record+32], {%fk_t, %fk_step};",
    ]
    if site.kind == "write" or (site.kind == "atomic" and not site.observes and "cas" not in statement.parts):
        # The same instruction puts its value in the record, which is zero.
        operands = list(statement.operands)
        operands[access.operand] = "[%fk_record]"
        lines.append(f"@%fk_go {statement.opcode} {', '.join(operands)};")
    return lines


_PROLOGUE = "\n\t".join(
    [
        "",
        ".reg .pred %fk_go, %fk_p;",
        ".reg .b32 %fk_r, %fk_polls, %fk_below; mov.u32 %fk_below, %lanemask_lt;",
        ".reg .b64 %fk_at, %fk_t, %fk_record, %fk_program, %fk_step, %fk_last;",
        *(f".reg .b64 %fk_{name}; ld.param.b64 %fk_{name}, [faultlab_{name}];" for name in PARAMETERS),
        "mov.b64 %fk_step, 0; mov.b64 %fk_last, 0; mov.b32 %fk_polls, 0; mov.b64 %fk_program, 0;",
        *(
            f"mov.u32 %fk_r, %ctaid.{axis}; cvt.u64.u32 %fk_t, %fk_r; shl.b64 %fk_t, %fk_t, {shift}; "
            "or.b64 %fk_program, %fk_program, %fk_t;"
            for axis, shift in zip("xyz", (0, 32, 48), strict=True)
        ),
        "setp.ne.s64 %fk_p, %fk_only, -1;",
        "setp.ne.and.u64 %fk_p, %fk_only, %fk_program, %fk_p;",
        "@%fk_p ret;",
    ]
)
