"""The operations and launches of one call: where each is in the source, and which memory it reads and writes."""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from faultlab.evidence.findings import Frame
from faultlab.hooks import frames
from faultlab.hooks.extents import tensor_of
from faultlab.hooks.kernels import Kernel, Launch
from faultlab.hooks.operations import Effect, Operator
from faultlab.instruments.gradients.copies import address, is_real, leaves
from faultlab.instruments.gradients.kernel_source import KernelSource, source_of
from faultlab.instruments.kernel_text import given_to

_UNDECLARED_WRITES = ("running_mean", "running_var")
_ROUNDS = re.compile(r"aten::(round|floor|floor_divide|ceil|trunc|sign|sgn|heaviside|bucketize|_?fake_quantize.*)_?$")
_COMPARES = re.compile(r"aten::(lt|le|gt|ge)_?$")
_ADDS = re.compile(r"aten::(add|r?sub)_?$")
CLAMPS = re.compile(r"aten::(clamp(_min|_max)?|hardtanh|nan_to_num)_?$")
_MAX_FRAMES = 12


class Step(NamedTuple):
    name: str
    frames: tuple[Frame, ...]  # the program's, innermost first
    reads: dict[str, int]  # the address of each argument's storage
    writes: dict[str, int]  # and of each result's
    effect: Effect = Effect.COMPUTES
    kernel: KernelSource | None = None
    is_launch: bool = False
    rounds: bool = False  # to whole numbers, signs or 8-bit floats


def operands_of(operator: Operator, args: Any, kwargs: Any) -> list[tuple[str, Any, bool]]:
    """Each tensor, with its argument's name and whether it is written."""
    return [
        (f"{name}{at or ''}", tensor, access == "write" or name in _UNDECLARED_WRITES)
        for value, access, name in operator.operands(args, kwargs)
        for at, tensor in enumerate(leaves(value))
    ]


def arguments_of(kernel: Kernel, launch: Launch) -> list[tuple[str, Any]]:
    given = zip(kernel.names, launch.arguments, strict=False)
    return [
        (name, tensor)
        for name, value in given
        for tensor in leaves(value if type(value) is tuple else tensor_of(value))
    ]


def operation_step(operator: Operator, args: Any, kwargs: Any, result: Any) -> Step:
    operands = operands_of(operator, args, kwargs)
    reads = {name: address(tensor) for name, tensor, _ in operands}
    writes = {name: reads[name] for name, _, written in operands if written}
    made = {f"result {at}": address(tensor) for at, tensor in enumerate(leaves(result))}
    writes |= {name: where for name, where in made.items() if where not in reads.values()}
    narrows = operator.name == "aten::_to_copy" and is_real(args[0]) and not (is_real(result) or result.is_complex())
    whole = narrows or bool(_ROUNDS.match(operator.name)) or kwargs.get("rounding_mode") is not None
    return Step(operator.name, called_from(), reads, writes, operator.effect, rounds=whole)


def launch_step(kernel: Kernel, launch: Launch) -> Step:
    source = source_of(kernel.source)
    given = {name: address(tensor) for name, tensor in arguments_of(kernel, launch)}
    reads = {name: where for name, where in given.items() if not source or source.may_load(name)}
    writes = {name: where for name, where in given.items() if not source or source.may_store(name)}
    launched, whole = source_of(kernel.source, given_to(kernel, launch)), bool(source and source.rounds)
    return Step(kernel.name, called_from(), reads, writes, kernel=launched, is_launch=True, rounds=whole)


def rounds(steps: Sequence[Step], where: int) -> bool:
    """Whether values that come from a tensor are rounded, or the outcome of comparing them is added to something."""
    outcomes: set[int] = set()
    for step in _fed_by(steps, where):
        takes_one = not outcomes.isdisjoint(step.reads.values())
        if step.rounds or (takes_one and _ADDS.match(step.name)):
            return True
        is_one = _COMPARES.match(step.name) or (takes_one and step.name == "aten::_to_copy")
        outcomes = outcomes.union(step.writes.values()) if is_one else outcomes.difference(step.writes.values())
    return False


def clamps(steps: Sequence[Step], where: int) -> bool:
    """Whether values that come from a tensor are clamped."""
    return any(CLAMPS.match(step.name) for step in _fed_by(steps, where))


def quantises(steps: Sequence[Step]) -> bool:
    """Whether anything at all is rounded to whole numbers or to 8 bits."""
    return any(step.rounds and step.name not in ("aten::sign", "aten::sgn") for step in steps)


def _fed_by(steps: Sequence[Step], where: int) -> Iterator[Step]:
    derived = {where}
    for step in steps:
        if not derived.isdisjoint(step.reads.values()):
            yield step
            derived |= set(step.writes.values()) - {0}


def called_from() -> tuple[Frame, ...]:
    """The program's frames, as far as the watcher's or the sandbox's `run`."""
    found: list[Frame] = []
    frame: Any = sys._getframe(1)
    while frame and len(found) < _MAX_FRAMES:
        code = frame.f_code
        if (whose := frames.owner(code.co_filename)) == frames.PROGRAM:
            found.append(Frame(code.co_name, frames.source_name(code.co_filename), frame.f_lineno))
        elif found and whose == frames.INSTRUMENT and code.co_name == "run":
            break
        frame = frame.f_back
    return tuple(found)
