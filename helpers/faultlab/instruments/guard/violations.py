"""Turning a recorded row into a finding, and findings into text."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from faultlab.evidence.findings import Finding, Frame, Site
from faultlab.hooks.frames import source_name
from faultlab.hooks.inductor_lines import LaunchSite
from faultlab.instruments import offsets
from faultlab.instruments.guard.layout import AccessSite
from faultlab.instruments.kernel_text import Given
from faultlab.instruments.sites import place

_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates"}
_OVERFLOWED = "A 32-bit offset may have overflowed: cast it to tl.int64 before multiplying."
_EXPANDED = (
    "{name} was an expanded view: a stride of 0 repeats its elements, as in the gradient of sum() or mean(). "
    "Pass {name}.contiguous(), or index it by its strides."
)


def finding(
    kernel: str,
    name: str,
    site: AccessSite,
    row: Mapping[str, int],
    element_size: int,
    launch: LaunchSite,
    *,
    expanded: bool = False,
) -> Finding:
    """An access through the argument `name`. In the interpreter, a row has no thread."""
    extent = row["extent"]
    # A vector access that straddles the end is reported at its first bad byte.
    offset = row["offset"] if row["offset"] < 0 else max(row["offset"], extent)
    element, elements = offset // element_size, extent // element_size
    away, side = (-element, "before the start") if offset < 0 else (element - elements + 1, "past the end")
    where = site.frames[0] if site.frames else Frame()
    frames = site.frames
    related = []
    sources = launch.user_lines(where) if launch.wrapper else []
    if len(sources) == 1:
        related.append(Site("generated code", where.file, where.line, kernel))
        where, frames = sources[0], (*frames, sources[0])
    else:
        related += [Site("possible source", line.file, line.line, line.function) for line in sources]
    if launch.frames:
        caller = launch.frames[0]
        related.append(Site("first launch", caller.file, caller.line, caller.function, launch.frames))
    return Finding(
        tool="faultlab",
        kind="out_of_bounds",
        summary=f"{kernel} {_VERBS[site.access]} {name}[{element}], {_elements(away)} {side} of {name}, "
        f"which spans {_elements(elements)}" + " (it is expanded, with a stride of 0)" * expanded,
        access=site.access,
        space="global",
        size=site.size,
        address=(row["base"] + offset) % 2**64,
        function=kernel,
        file=where.file and source_name(where.file),
        line=where.line,
        thread=tuple(row[f"thread_{axis}"] for axis in "xyz") if "thread_x" in row else None,
        block=tuple(row[f"block_{axis}"] for axis in "xyz"),
        tensor=name,
        count=max(row["threads"], 1),
        allocation_address=row["base"],
        allocation_size=extent,
        distance=offset if offset < 0 else offset - extent,
        frames=frames,
        related=tuple(related),
        details={"element_offset": element, "elements": elements, "element_size": element_size},
        hints=(_EXPANDED.format(name=name),) if expanded else _hints(element, elements),
        next_steps=(
            f"Compare this line's offsets and mask with the shape and strides of {name}.",
            "After the fix, run it again: faultlab guard -- COMMAND",
        ),
    )


def with_its_overflow(found: Finding, kernel: Frame, given: Given) -> Finding:
    """If an offset seems to have wrapped, add the arithmetic that can do so in the offending program."""
    if _OVERFLOWED not in found.hints:
        return found
    term = offsets.overflowing(offsets.terms(kernel, given, found.frames, found.tensor or "", found.block or ()))
    if term is None:
        return found
    site = Site("overflow", term.place.file, term.place.line, term.place.function)
    size = f"reaches {term.reach:,}" if math.isfinite(term.reach) else "may pass 2**31"
    hint = f"At {place(site)}, `{term.text}` {size} and is worked out in 32 bits."
    return replace(found, related=(*found.related, site), hints=(*found.hints, hint))


def _elements(count: int) -> str:
    return f"{count:,} element{'' if count == 1 else 's'}"


def _hints(element: int, elements: int) -> tuple[str, ...]:
    if -(2**31) <= element < 0 and (elements > 2**31 or element <= -(2**30)):
        return (_OVERFLOWED,)
    if element in (-1, elements):
        return ("The nearest bad access touches the tensor's edge, as when a mask is missing or off by one.",)
    return ()


def identity(found: Finding) -> Hashable:
    return found.function, found.frames, found.tensor, found.access


def folded(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """One finding for each line and argument, however many compiled variants of the kernel offended there."""
    kept: dict[object, Finding] = {}
    for new in findings:
        key = identity(new)
        if old := kept.get(key):
            new = replace(min(old, new, key=lambda one: abs(one.distance or 0)), count=old.count + new.count)
        kept[key] = new
    return tuple(kept.values())


def described(found: Finding) -> str:
    place = f"{found.file}:{found.line}" if found.line else "an unknown line"
    threads = f"one of {found.count:,} threads" if found.count > 1 else "the only thread"
    who = f"block {found.block}, thread {found.thread} ({threads})" if found.thread else f"program {found.block}"
    lines = [found.summary, f"at {place}, in {who}"]
    lines += [f"{site.role}: {site.file}:{site.line}" for site in found.related]
    return "\n    ".join([*lines, *found.hints])
