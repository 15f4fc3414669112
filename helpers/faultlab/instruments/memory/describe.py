"""Growth, and running out of memory, as findings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from faultlab.evidence.findings import Finding, Frame, Site
from faultlab.instruments import sites
from faultlab.instruments.memory.growth import Growth
from faultlab.instruments.memory.holders import CYCLE, GRAPH, UNKNOWN, Holder
from faultlab.instruments.memory.keepers import autograd_hooks, keepers
from faultlab.instruments.memory.lines import OWN, Line, whose
from faultlab.instruments.memory.timeline import Timeline

_MAX_OTHERS = 3
_CAUSES = {
    "oversized": "it is too large, even with nothing else there",
    "too_large": "it is too large beside the tensors that are in use, and nothing was growing",
    "fragmented": "memory is fragmented",
    "shared_gpu": "another process has taken the memory",
}


def amount(size: int) -> str:
    unit, name = next(
        pair for pair in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (0, "")) if size >= pair[0]
    )
    return f"{size / unit:.1f} {name}" if unit else f"{size} bytes"


def place(finding: Finding) -> str:
    return sites.place(Site("", finding.file, finding.line))


def held_by(holder: Holder) -> str:
    name = f"`{holder.name}`" + (f" in {holder.function}()" if holder.function else "")
    if holder.kind == CYCLE:
        return f"a reference cycle: {holder.name} -> the same {holder.type}"
    if holder.kind == GRAPH:
        return f"the autograd graph behind {name}"
    if holder.kind == UNKNOWN:
        return "something that no Python variable leads to"
    return f"the {holder.type} {name}" + (", through small views of whole tensors" if holder.holds_slices else "")


def excuse(growth: Growth) -> str:
    """Why growth that had not stopped is no finding."""
    if growth.holder.holds_arrays:
        return "these are arrays of NumPy or another library, whose use cannot be seen"
    return "it is slow" if growth.is_slow else "the program seems to mean to keep this"


def leak(growth: Growth, timeline: Timeline) -> Finding:
    holder, rate = growth.holder, sum(growth.rates.values())
    (line, _), *others = _by_own_line(growth.rates)
    related = [_site("in a library", line.library)] if line.library else []
    files = [one.file for one in line.stack if one.file and whose(one.file) == OWN]
    if holder.kind != CYCLE:
        related += autograd_hooks(files) if holder.kind == UNKNOWN else keepers(holder.name, files)
    related += [_site(f"also {amount(size)} a step", other.own) for other, size in others[:_MAX_OTHERS]]
    return Finding(
        "faultlab",
        "leak",
        f"{_memory(growth.device)} grows by {amount(rate)} a step, held by {held_by(holder)}",
        space="host" if growth.device < 0 else "global",
        size=rate,
        function=line.own.function,
        file=line.own.file,
        line=line.own.line,
        frames=line.stack,
        related=tuple(related),
        details={
            "cause": "slices" if holder.holds_slices else holder.kind,
            "holder": holder.name or None,
            "bytes_per_step": rate,
            "bytes": growth.gained,
            "steps": growth.steps,
            "timeline": timeline.to_json(growth.device, [line.label, *(other.label for other, _ in others)]),
        },
    )


def explained(
    read: Finding, asker: Line, growths: Sequence[Growth], lines: Sequence[Line], timeline: Timeline
) -> Finding:
    """The finding that was read from the allocator's message, with its line and whether memory was growing."""
    cause = read.details.get("cause")
    largest = _by_own_line({line: line.live for line in lines if line.device == asker.device and line.live})
    gained = sum(growth.gained for growth in growths)
    if cause != "oversized" and growths and gained >= max(read.size or 0, sum(size for _, size in largest) // 10):
        cause, rate = "growing", sum(sum(growth.rates.values()) for growth in growths)
        why = f"memory had been growing by {amount(rate)} a step"
    else:
        cause = cause if cause in _CAUSES else "too_large"
        why = _CAUSES[cause]
    return replace(
        read,
        tool="faultlab",
        summary=f"{read.summary}: {why}",
        space="host" if asker.device < 0 else "global",
        function=asker.own.function,
        file=asker.own.file,
        line=asker.own.line,
        frames=asker.stack,
        related=tuple(_site(f"holds {amount(size)}", line.own) for line, size in largest[:_MAX_OTHERS]),
        details=read.details | {"cause": cause, "timeline": timeline.to_json(asker.device)},
    )


def _by_own_line(sizes: dict[Line, int]) -> list[tuple[Line, int]]:
    """Sizes summed by the user's line, largest first. Each sum is under the largest library line that it includes."""
    totals: Counter[Frame] = Counter()
    largest = {}
    for line in sorted(sizes, key=sizes.__getitem__):
        totals[line.own] += sizes[line]
        largest[line.own] = line
    return [(largest[own], size) for own, size in totals.most_common()]


def _site(role: str, at: Frame) -> Site:
    return Site(role, at.file, at.line, at.function)


def _memory(device: int) -> str:
    return "the host's memory" if device < 0 else f"GPU {device}'s memory"
