"""The graph checker's three findings, in words."""

from typing import Any

from faultlab.evidence.findings import Finding, Site
from faultlab.hooks.frames import Stack
from faultlab.instruments.graphs.captured import Held, Output
from faultlab.instruments.sites import place, site

_VERBS = {"read": "reads", "write": "writes to", None: "uses"}


def stale(held: Held, replay: Stack) -> Finding:
    capture, free = site("capture", held.used), site("free", held.freed or ())
    owner = [site("new owner", held.new_owner)] if held.new_owner else []
    fate = f"Its memory was freed at {place(free)}" if held.freed else "It has since been moved by a resize"
    summary = f"A replay {_VERBS[held.access]} a tensor that {held.user} was given at {place(capture)}. {fate}"
    summary += "".join(f", and went to another that was made at {place(one)}" for one in owner)
    where = free if free.file else capture
    return _finding(
        summary,
        where,
        (capture, *([free] if held.freed else []), *owner, site("replay", replay)),
        "A graph holds addresses, not tensors. Keep that tensor alive and copy_ new values into it, or capture again.",
        details={"cause": "freed"},
        function=where.function,
        kernel=held.user,
        access=held.access,
        address=held.address,
        allocation_address=held.address,
        allocation_size=held.size,
    )


def left_out(name: str, stack: Stack, capture: Stack) -> Finding:
    return _finding(
        f"{name} added nothing to the graph that was being captured, as it used another stream. It ran once, and no "
        "replay repeats it",
        site("launch", stack),
        (site("capture", capture),),
        "Launch on the current stream; or have the other stream wait for it first, and be waited for before the end.",
        details={"cause": "left out"},
        function=name,
    )


def overwritten(output: Output, name: str, stack: Stack) -> Finding:
    made, replay = site("output", output.made), site("replay", output.replayed)
    return _finding(
        f"{name} reads a graph's output, made at {place(made)}, that was kept across the replay at {place(replay)}. "
        "Each replay writes to the same memory, so the earlier values are gone",
        site("read", stack),
        (made, replay),
        "Clone the output after each replay, before you keep it.",
        details={"cause": "overwritten"},
        function=name,
        access="read",
    )


def _finding(summary: str, where: Site, related: tuple[Site, ...], fix: str, **facts: Any) -> Finding:
    facts |= {"file": where.file, "line": where.line, "frames": where.frames, "related": related, "next_steps": (fix,)}
    return Finding("faultlab", "stale_graph", summary, space="global", **facts)
