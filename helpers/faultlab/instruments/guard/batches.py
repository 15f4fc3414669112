"""Checking several accesses with one test before the first, where their addresses and masks are known by then."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial, reduce

from faultlab.instruments.guard.affine import Code, Values
from faultlab.instruments.guard.checks import source_size
from faultlab.instruments.guard.ptx import Statement
from faultlab.instruments.guard.stretches import FEWEST_ACCESSES, Direct, Stretch, copyable

_MOST_BASES = 8  # each is an address that has to be kept in registers from the test to its access


def batches(
    statements: Iterable[Statement], accesses: Mapping[int, Direct], types: Mapping[str, str]
) -> Iterator[Stretch]:
    for run in copyable(statements, accesses):
        while run:
            stretch = _longest(run, accesses, types)
            if stretch and sum(s.start in accesses for s in stretch.statements) >= FEWEST_ACCESSES:
                yield stretch
            run = run[len(stretch.statements) if stretch else 1 :]
            run = next((run[n:] for n, statement in enumerate(run) if statement.start in accesses), ())


def _longest(run: tuple[Statement, ...], accesses: Mapping[int, Direct], types: Mapping[str, str]) -> Stretch | None:
    code = Code(f"%fl_batch{run[0].start}_")
    values = Values(types, code)
    # Accesses with one mask, at constant distances from one address, need only the ends of their span checked.
    spans: dict[tuple[int, str, tuple[str, ...]], list[int]] = defaultdict(list)
    length = 0
    for n, statement in enumerate(values.walk(run), 1):
        if statement.start in accesses:
            access, parameter = accesses[statement.start]
            address, masks = values.of(access.register), _masks(statement, values, code)
            if address is None or masks is None:
                break
            base, distance = code.split(address.first)
            if (parameter, base, masks) not in spans and len(spans) == _MOST_BASES:
                break
            distance += access.displacement
            spans[parameter, base, masks] += distance, distance + access.size
            length = n
    if not spans:
        return None
    outside = []
    for (parameter, base, masks), edges in spans.items():
        first = code("add.s64", base, str(min(edges)))
        high = code("sub.s64", f"%fl_end{parameter}", str(max(edges) - min(edges)))
        off = code("or.pred", code("setp.lt.s64", first, f"%fl_start{parameter}"), code("setp.gt.s64", first, high))
        outside.append(reduce(partial(code, "and.pred"), masks, off))
    any_outside = reduce(partial(code, "or.pred"), outside)
    return Stretch(run[:length], (*code.lines(any_outside), f"mov.pred %fl_p, {any_outside};"))


def _masks(statement: Statement, values: Values, code: Code) -> tuple[str, ...] | None:
    """The predicates that all hold when the access is made. None if one cannot be known yet."""
    masks = []
    if statement.predicate:
        if not (value := values.of(statement.predicate.lstrip("!"))):
            return None
        masks.append(code("not.pred", value.first) if statement.predicate[0] == "!" else value.first)
    if size := source_size(statement):
        if not (value := values.of(size)):
            return None
        masks.append(code("setp.ne.u32", value.first, "0"))
    return tuple(masks)
