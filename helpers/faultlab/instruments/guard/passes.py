"""Checking a loop's evenly moving accesses once, before the loop.

Each thread works out for how many passes all such accesses stay inside their tensors. For that many it runs the
kernel's own instructions, and after that their checked copies. So the count may be too low but never too high, and
neither the length of the loop nor a mask that changes has to be known.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from faultlab.instruments.guard.affine import Affine, Code, Values
from faultlab.instruments.guard.checks import predicated, source_size
from faultlab.instruments.guard.control import Loop
from faultlab.instruments.guard.stretches import FEWEST_ACCESSES, Direct, Stretch, copyable

_MOST_PASSES = str(2**30)
_JUST_UNDER_ONE = "0f3F7FFFF0"  # 1 - 2**-20, which outweighs the rounding of a float32 quotient
_RANGES = {"s32": (str(-(2**31)), str(2**31 - 1)), "u32": ("0", str(2**32 - 1))}


@dataclass(frozen=True)
class CountedLoop:
    loop: Loop
    entry: str  # follows its label. Any other branch to that label counts again, which is right at any time.
    back: str  # replaces the branch that ends a pass
    stretches: tuple[Stretch, ...]


class _Walk(NamedTuple):
    """An access whose address moves evenly."""

    direct: Direct
    address: Affine
    zero_unless: tuple[str, ...]


def counted(loop: Loop, accesses: Mapping[int, Direct], types: Mapping[str, str]) -> CountedLoop | None:
    if not any(statement.start in accesses for statement in loop.body):
        return None
    passes, again = f"%fl_passes{loop.head.start}", f"$faultlab_again{loop.head.start}"
    code = Code(f"{passes}_")
    walks = dict(_walks(loop, Values(types, code, loop), accesses))
    runs = [run for run in copyable(loop.body, walks) if sum(s.start in walks for s in run) >= FEWEST_ACCESSES]
    if not runs:
        return None
    count = _safe_passes(code, [walks[s.start] for run in runs for s in run if s.start in walks])
    entry = "\n\t".join(["", *code.lines(count), f".reg .b32 {passes}; mov.b32 {passes}, {count};"]) + f"\n{again}:"
    back = f"add.s32 {passes}, {passes}, -1; max.s32 {passes}, {passes}, 0; "
    back += f"{predicated(loop.back)}{loop.back.opcode} {again};"
    return CountedLoop(loop, entry, back, tuple(Stretch(run, (f"setp.eq.u32 %fl_p, {passes}, 0;",)) for run in runs))


def _walks(loop: Loop, values: Values, accesses: Mapping[int, Direct]) -> Iterator[tuple[int, _Walk]]:
    for statement in values.walk(loop.body):
        direct = None if statement.start in loop.irregular else accesses.get(statement.start)
        if direct and (address := values.of(direct.access.register)):
            masks = filter(None, [statement.predicate, source_size(statement)])
            yield statement.start, _Walk(direct, address, sum(map(values.zero_unless, masks), ()))


def _safe_passes(code: Code, walks: list[_Walk]) -> str:
    """Values that share a step and a range leave it in order, so only the lowest and the highest of them matter."""
    limits = [_MOST_PASSES]
    addresses: dict[tuple[int, int, str], list[_Walk]] = defaultdict(list)
    narrow: dict[tuple[str, str], list[str]] = defaultdict(list)
    for walk in walks:
        addresses[walk.direct.parameter, walk.direct.access.size, walk.address.step].append(walk)
    for condition in dict.fromkeys(one for walk in walks for one in walk.address.provided):
        if isinstance(condition, str):
            limits.append(code("selp.b32", _MOST_PASSES, "0", condition))
        else:
            narrow[condition.kind, condition.step].append(condition.first)
    for (kind, step), firsts in narrow.items():
        ends = (reduce(partial(code, f"{pick}.{kind}"), firsts) for pick in ("min", "max"))
        lowest, highest = (code(f"cvt.{kind[0]}64.{kind}", end) for end in ends)
        limits.append(_passes_within(code, lowest, highest, code("cvt.s64.s32", step), *_RANGES[kind]))
    for (parameter, size, step), group in addresses.items():
        low, high = f"%fl_start{parameter}", code("sub.s64", f"%fl_end{parameter}", str(size))
        lowest = reduce(partial(code, "min.s64"), (_first_address(code, walk, high) for walk in group))
        highest = reduce(partial(code, "max.s64"), (_first_address(code, walk, low) for walk in group))
        limits.append(_passes_within(code, lowest, highest, step, low, high))
    return reduce(partial(code, "min.u32"), limits)


def _first_address(code: Code, walk: _Walk, otherwise: str) -> str:
    """`otherwise` stands in for an access that is masked in every pass, as in the rows past a matrix's edge."""
    address = code("add.s64", walk.address.first, str(walk.direct.access.displacement))
    if not walk.zero_unless:
        return address
    return code("selp.b64", address, otherwise, reduce(partial(code, "and.pred"), walk.zero_unless))


def _passes_within(code: Code, lowest: str, highest: str, step: str, low: str, high: str) -> str:
    """At most the number of passes before a value between `lowest` and `highest` is outside `low` to `high`."""
    inside = code("and.pred", code("setp.ge.s64", lowest, low), code("setp.le.s64", highest, high))
    if step == "0":
        return code("selp.b32", _MOST_PASSES, "0", inside)
    below, above = code("sub.s64", lowest, low), code("sub.s64", high, highest)
    room = code("selp.b64", below, above, code("setp.lt.s64", step, "0"))
    stride = code("max.u64", code("abs.s64", step), "1")
    # Dividing integers would be a call, and a call stops ptxas from overlapping matrix instructions.
    steps = code("div.approx.f32", code("cvt.rn.f32.u64", room), code("cvt.rn.f32.u64", stride))
    steps = code("min.u32", code("cvt.rzi.u32.f32", code("mul.f32", steps, _JUST_UNDER_ONE)), _MOST_PASSES)
    return code("selp.b32", code("add.s32", steps, "1"), "0", inside)
