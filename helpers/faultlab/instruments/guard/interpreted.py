"""The guard under TRITON_INTERPRET=1. There is no PTX to rewrite, so each access is checked as it is made."""

from functools import partial
from typing import TYPE_CHECKING, Any

from faultlab.hooks import interpreter
from faultlab.hooks.extents import span, tensor_of
from faultlab.hooks.kernels import Kernel, Launch, Start
from faultlab.instruments.guard.layout import AccessSite
from faultlab.instruments.guard.violations import finding, folded, with_its_overflow
from faultlab.instruments.kernel_text import given_to

if TYPE_CHECKING:
    from faultlab.instruments.guard.monitor import Monitor

_NO_ORIGIN = "the address does not come from a tensor argument: it is a descriptor's, or made from an integer"


def guarded(kernel: Kernel, start: Start, monitor: "Monitor") -> Start:
    def check(launch: Launch, access: interpreter.Access) -> Any:
        if access.name is None:
            place = "".join(f" at {frame.file}:{frame.line}" for frame in access.frames[:1])
            monitor.note(f"{kernel.name}{place}", _NO_ORIGIN)
            return None
        tensor = tensor_of(access.tensor)
        elements, gaps, expanded = span(tensor.shape, tensor.stride())
        if gaps:
            monitor.news.gapped[kernel.name, access.name] = None
        extent = elements * tensor.element_size()
        bad = (access.offsets < 0) | (access.offsets > extent - access.size)
        if not bad.any():
            return None
        offsets = access.offsets[bad].tolist()
        nearest = min(offsets, key=lambda offset: -offset if offset < 0 else offset - extent)
        row = {"offset": nearest, "extent": extent, "base": tensor.data_ptr(), "threads": len(offsets)}
        row |= {f"block_{axis}": index for axis, index in zip("xyz", access.program, strict=True)}
        site = AccessSite(access.kind, access.size, (), access.frames, 0)
        found = finding(kernel.name, access.name, site, row, tensor.element_size(), kernel.site, expanded=expanded)
        found = with_its_overflow(found, kernel.source, given_to(kernel, launch))
        with monitor.lock:
            monitor.news.findings = folded([*monitor.news.findings, found])
        return bad

    def count_then_start(launch: Launch) -> Any:
        with monitor.lock:
            monitor.news.counts["launches"] += 1
            monitor.news.kernels.add(id(kernel))
        return interpreter.observed(start, partial(check, launch))(launch)

    return count_then_start
