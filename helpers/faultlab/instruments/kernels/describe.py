"""The kernel check's findings, in words."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from faultlab.evidence.findings import Finding, Frame, Site
from faultlab.evidence.report import Unchecked
from faultlab.hooks.autotuning import TunedCall
from faultlab.hooks.extents import span
from faultlab.hooks.frames import source_name
from faultlab.hooks.kernels import Kernel
from faultlab.hooks.relaunching import Promise
from faultlab.instruments.kernels.races.sites import AccessSite
from faultlab.instruments.kernels.shadows import Trail
from faultlab.instruments.offsets import Term
from faultlab.instruments.sites import place, site

if TYPE_CHECKING:
    from faultlab.instruments.kernels.races.conflicts import Conflict
    from faultlab.instruments.kernels.races.rehearsals import Rehearser

LATER_LAUNCHES = Unchecked(
    "races in most later launches", "of each kernel, the first launches, new shapes and ever fewer others are searched"
)
NO_WARPS = Unchecked("races between the warps of one program", "Triton's interpreter has no warps")
_AGAIN = "After the fix, run it again: faultlab check --only kernels -- COMMAND"
_WRITE_IT = (
    "Allocate it with zeros, or write every element that is read, or mask the rest away with `where`: "
    "multiplying by 0 keeps a NaN."
)
_INDUCTORS_BUFFER = (
    "The graph asks for no `empty` memory, so suspect Inductor. To find the switch that cures it, run "
    "faultlab check --only compiled -- COMMAND"
)
_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates"}


def is_generated(kernel: Kernel) -> bool:
    """Whether Inductor wrote it, rather than copied it."""
    return kernel.site.wrapper is not None and kernel.name.startswith("triton_")


def site_in(kernel: Kernel, access: AccessSite | None, role: str) -> Site | None:
    """An access's line in a kernel. For one of Inductor's, the last of the user's lines behind it."""
    if access is None or not access.frames:
        return None
    where = access.frames[0]
    if kernel.site.wrapper:
        lines = kernel.site.user_lines(where) or list(kernel.site.frames[:1]) or [where]
        where = lines[-1]
    return Site(role, where.file and source_name(where.file), where.line, kernel.name, access.frames)


def line_in(kernel: Kernel, access: AccessSite) -> str:
    return place(site_in(kernel, access, "") or Site(""))


def _finding(kind: str, summary: str, at: Site, *related: Site | None, advice: str, **more: Any) -> Finding:
    return Finding(
        "faultlab",
        kind,
        summary,
        function=at.function,
        file=at.file,
        line=at.line,
        frames=at.frames,
        related=tuple(filter(None, related)),
        next_steps=(advice, _AGAIN),
        **more,
    )


def _at(frame: Frame, role: str = "") -> Site:
    return Site(role, frame.file and source_name(frame.file), frame.line, frame.function)


def unwritten(trail: Trail, what: str, share: tuple[int, int] | None, noticed: Site) -> Finding:
    what += f" ({share[0]:,} of its {share[1]:,} elements)" if share and share[1] > 1 else ""
    born = site("allocation", trail.stack)
    if trail.tuned:
        return _finding(
            "wrong_result",
            f"{what} depends on what the autotuner's trials of {trail.tuned.function} left in {trail.what}, "
            "in elements that the chosen config does not write",
            trail.tuned,
            replace(born, role="launch"),
            trail.reader,
            noticed,
            advice=f'Name it in the decorator, as restore_value=["{trail.what}"], or read only what was written.',
            details={"cause": "autotune"},
        )
    asked, advice = trail.compiled.allocations() if trail.compiled else [], _WRITE_IT
    if trail.compiled and not asked:
        asked, advice = trail.compiled.makers(trail.what), _INDUCTORS_BUFFER
    sources = [_at(frame, "possible allocation") for frame in asked]
    if len(sources) == 1:
        born, sources = sources[0], [replace(born, role="compiled call")]
    whose = "in compiled code " if trail.compiled and len(asked) != 1 else ""
    summary = f"{what} depends on memory that nobody wrote, in the {trail.what} allocated {whose}here"
    if trail.writer:
        summary += f"; {trail.writer.function} writes only a part of it, at {place(trail.writer)}"
    if trail.reader:
        by = f"by {trail.reader.function} " if trail.reader.function else ""
        summary += f"; it is first used {by}at {place(trail.reader)}"
    return _finding(
        "uninitialized",
        summary,
        born,
        *sources,
        trail.writer,
        trail.reader,
        noticed,
        advice=advice,
        access="read",
        details={"cause": "unwritten"},
    )


def race(
    kernel: Kernel,
    conflict: "Conflict",
    name: str,
    element: int,
    programs: tuple[tuple[int, ...], ...],
    dtype: torch.dtype,
) -> Finding:
    writer, other = conflict.writer, conflict.other
    at = site_in(kernel, writer, "") or _at(kernel.source)
    summary = f"in one launch of {kernel.name}, program {programs[0]} {_VERBS[writer.kind]} {name}[{element}] "
    summary += f"and program {programs[1]} {_VERBS[other.kind]} it at {line_in(kernel, other)}, in no fixed order"
    if other.kind == "write" and len(conflict.values[0]) >= dtype.itemsize:
        ours, theirs = (torch.frombuffer(bytearray(one), dtype=dtype).float().numpy() for one in conflict.values)
        first = int((ours != theirs).argmax())
        summary += f": one stores {ours[first]:.7g} and the other {theirs[first]:.7g}" * (not first)
    elif other.kind == "read":
        summary += ": what the reader stores depends on which runs first"
    generated = [_at(frame, "generated code") for frame in writer.frames[:1] if kernel.site.wrapper]
    advice = {
        "write": "Give each program its own elements, or let only one of them store.",
        "read": "To accumulate, use tl.atomic_add or a slot for each program. Otherwise write to another tensor, or "
        "split the work into two launches.",
        "atomic": "Set the buffer before the launch: no program is sure to run first.",
    }
    return _finding(
        "kernel_race",
        summary,
        at,
        site_in(kernel, other, f"other {other.kind}"),
        *generated,
        advice=advice[other.kind],
        access=writer.kind,
        space="global",
        tensor=name,
        block=programs[0],
        details={
            "cause": "programs",
            "element_offset": element,
            "other_program": list(programs[1]),
            "other_access": other.kind,
        },
    )


def signalled_early(found: Finding) -> Finding:
    advice = "The writer signals before this store. Store first, then call tl.debug_barrier(), and then signal."
    return replace(found, next_steps=(advice, _AGAIN))


def missing_barrier(kernel: Kernel, access: AccessSite, earlier: AccessSite | None) -> Finding:
    name = access.names[0]
    other = f"{_VERBS[earlier.kind]} it at {line_in(kernel, earlier)}" if earlier else "uses it"
    return _finding(
        "kernel_race",
        f"one warp of {kernel.name} {_VERBS[access.kind]} {name} while another in the same program still {other}: "
        "the results change when some warps lag, unless there is a barrier before this line",
        site_in(kernel, access, "") or _at(kernel.source),
        earlier and site_in(kernel, earlier, f"other {earlier.kind}"),
        advice="Put tl.debug_barrier() between the two, or keep the value in a variable.",
        access=access.kind,
        space="global",
        tensor=name,
        details={"cause": "barrier"},
    )


def breach(kernel: Kernel, promise: Promise, assumed: str, given: str, launch: Site) -> Finding:
    return _finding(
        "wrong_result",
        f"{kernel.name} was compiled for {assumed}, but is launched with {given}",
        launch,
        _at(kernel.source, "kernel") if kernel.source.file else None,
        advice="Launch it as kernel[grid](...), which picks a variant that fits. To keep a compiled kernel, put what "
        f'Triton specialises on in its key, or declare do_not_specialize=["{promise.name}"].',
        kernel=kernel.name,
        details={"cause": "specialisation", "argument": promise.name},
    )


def false_hint(kernel: Kernel, where: Frame, claim: str) -> Finding:
    return _finding(
        "wrong_result",
        f"{kernel.name} tells the compiler {claim}",
        replace(_at(where if where.line else kernel.source), function=kernel.name),
        advice="Remove the hint, or give it only when the host has checked it. The compiler widens accesses and "
        "shares masks on the strength of it.",
        details={"cause": "hint"},
    )


def misread(
    kernel: Kernel, deed: str, name: str, view: torch.Tensor, access: AccessSite | None, launch: Site, by_strides: bool
) -> Finding:
    """The fault is in a kernel that takes other strides, and otherwise in its launch."""
    advice = f"Make {name} contiguous before the launch, or pass all its strides and index by them."
    if not span(view.shape, view.stride()).gaps:
        advice += " If the kernel is written for this layout, assert that with is_contiguous."
    inside = site_in(kernel, access, "access")
    at, other = (inside, launch) if inside and by_strides else (launch, inside)
    return _finding(
        "wrong_result",
        f"{kernel.name} {deed} {name}, a view of shape {list(view.shape)} with strides {list(view.stride())}, "
        "so its results depend on that layout",
        at,
        other,
        advice=advice,
        tensor=name,
        details={"cause": "layout", "strides": list(view.stride())},
    )


def with_its_stride(found: Finding, term: Term) -> Finding:
    """Move a `misread` from the access to the line that works out its offset."""
    found = replace(found, hints=(f"`{term.text}` steps as if {found.tensor} were contiguous.",))
    if (found.file, found.line) == (term.place.file, term.place.line):
        return found
    access = Site("access", found.file, found.line, found.function, found.frames)
    at = term.place
    return replace(found, file=at.file, line=at.line, frames=(at,), related=(access, *found.related))


def accumulates(call: TunedCall, rehearser: "Rehearser", name: str, got: Any, expected: Any, launch: Site) -> Finding:
    kernel = rehearser.kernel
    write = next((one for one in rehearser.sites if one.kind != "read" and name in one.names), None)
    how, advice = "keeps what its autotuning trials did to", f'Add restore_value=["{name}"] to triton.autotune'
    if name in call.zeroed:
        how, advice = "zeroes, only in the call that tunes it,", f'Use restore_value=["{name}"], not reset_to_zero'
    return _finding(
        "wrong_result",
        f"{kernel.name} {how} {name}: an element is {got:.7g}, where one launch gives {expected:.7g}",
        _at(call.source),
        site_in(kernel, write, "update"),
        launch,
        advice=f"{advice}.",
        tensor=name,
        details={"cause": "autotune"},
    )
