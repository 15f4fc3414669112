"""From the steps of a call to the line that is most likely at fault."""

import ast
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from faultlab.evidence.findings import Frame
from faultlab.hooks.operations import Effect
from faultlab.instruments.gradients.steps import Step
from faultlab.instruments.sites import parsed

_MOVES_DATA = re.compile(r"aten::(_to_copy|clone|copy_|cat|stack|zero_|fill_|(new_)?zeros.*|_local_scalar_dense)$")
_SELECTS = re.compile(r"aten::(select|slice|narrow|index|unbind|_local_scalar_dense|mean|sum)$")
_MAX_RELATED = 6

Stack = tuple[Frame, ...]


class Blame(NamedTuple):
    frames: Stack = ()  # innermost first
    related: tuple[tuple[str, Stack], ...] = ()
    kernel: str | None = None


def _in_kernel(step: Step, line: int) -> Stack:
    return (step.kernel.frame(line), *step.frames) if step.kernel else step.frames


def _blame(step: Step, line: int | None = None, *related: tuple[str, Stack]) -> Blame:
    if not step.is_launch:
        return Blame(step.frames, related)
    return Blame(_in_kernel(step, line) if line else step.frames, (*related, ("launch", step.frames)), step.name)


def _first_line(lines: dict[str, set[int]], names: Iterable[str]) -> int | None:
    return min((line for name in names for line in lines.get(name, ())), default=None)


def _named(arguments: dict[str, int], where: int) -> list[str]:
    return [name for name, other in arguments.items() if other == where]


def first_reader(steps: Sequence[Step], where: int, *, computing: bool = False) -> Blame:
    """The first line that uses a tensor's values, or picks some of them, looking through plain copies of it.

    In a kernel that is the load or, with `computing`, the first arithmetic on what it loaded.
    """
    copies = {where}
    for step in steps:
        names = [name for one in copies for name in _named(step.reads, one)]
        if not names or (step.effect is not Effect.COMPUTES and not _SELECTS.match(step.name)):
            continue
        if step.name in ("aten::_to_copy", "aten::clone"):
            copies |= set(step.writes.values())
        elif kernel := step.kernel:
            load = _first_line(kernel.loads, names)
            use = _first_line(kernel.uses if computing else {}, names) or load
            return _blame(step, use, *[("load", _in_kernel(step, load))] if load and load != use else [])
        else:
            return _blame(step)
    return Blame()


def misreader(steps: Sequence[Step], where: int) -> Blame:
    """The line that reads a tensor as if it had other strides. PyTorch's own operations do not."""
    for step in steps:
        names = _named(step.reads | step.writes, where)
        if names and step.name in ("aten::as_strided", "aten::as_strided_"):
            return Blame(step.frames)
        if names and step.is_launch:
            kernel = step.kernel
            line = _first_line(kernel.stores | kernel.loads if kernel else {}, names)
            passed = _passed_at(steps, step, names[0])
            if kernel and line and any("stride" in name.lower() for name in kernel.parameters) and not passed:
                return _blame(step, line)
            inside = (("access", _in_kernel(step, line)),) if line else ()
            return Blame(passed or step.frames, (*inside, ("launch", step.frames)), step.name)
    inherited = [one for step in steps if where in step.reads.values() for one in step.writes.values()]
    inherited += [one for step in steps if step.name == "aten::empty_like" for one in step.writes.values()]
    launch = next((step for step in steps if step.is_launch and set(inherited) & {*step.writes.values()}), None)
    return _blame(launch) if launch else Blame()


def writer(steps: Sequence[Step], where: int) -> Blame:
    """The line that writes over a tensor, or that hands it to a kernel as the place for its result."""
    for step in steps:
        if step.effect is not Effect.COMPUTES or not (names := _named(step.writes, where)):
            continue
        if not step.kernel:
            return _blame(step)
        name = next((one for one in names if one in step.kernel.stores), None)
        if name is None:
            continue
        line = min(step.kernel.stores[name])
        passed = _passed_at(steps, step, name)
        if name in step.kernel.loads and not passed:
            return _blame(step, line)
        related = ("write", _in_kernel(step, line)), ("launch", step.frames)
        return Blame(passed or step.frames, related, step.name)
    return next((_blame(step) for step in steps if step.is_launch and where in step.writes.values()), Blame())


def allocator(steps: Sequence[Step], where: int) -> Blame:
    """The `empty` that the values in a tensor go back to."""
    found = (step for step, _ in _ancestors(steps, where) if step.effect is Effect.ALLOCATES)
    return next((Blame(step.frames) for step in found), Blame())


def is_constant(steps: Sequence[Step], where: int) -> bool:
    """Whether a tensor was made by `zeros`, and not touched again."""
    return [step.name for step, _ in _ancestors(steps, where)] in (
        ["aten::zeros"],
        ["aten::zeros_like"],
        ["aten::new_zeros"],
    )


def maker(steps: Sequence[Step], wrong: Sequence[int], right: Sequence[int]) -> Blame:
    """The last line of arithmetic that goes into every wrong gradient and no right one, as nearly as there is one."""
    first, *others = (_arithmetic(steps, where) for where in wrong)
    innocent = {blame.frames[:1] for where in right for blame in _arithmetic(steps, where)}
    suspects = [blame for blame in first if blame.frames[:1] not in innocent] or first
    shared = [one for one in suspects if all(one.frames[:1] in [each.frames[:1] for each in other] for other in others)]
    return _last(suspects, shared) or next((_blame(step) for step, _ in _ancestors(steps, wrong[0])), Blame())


def prepared(forward: Sequence[Step], backward: Sequence[Step], wrong: int, results: Sequence[int]) -> Blame | None:
    """As `maker`, if the forward works out the gradient and the backward at most scales it, as a fused loss does."""
    scaling = [blame.frames[:1] for blame in _arithmetic(backward, wrong)]
    if len(scaling) > 1:
        return None
    innocent = {*scaling, *(blame.frames[:1] for where in results for blame in _arithmetic(forward, where))}
    return _last([one for one in _arithmetic([*forward, *backward], wrong) if one.frames[:1] not in innocent], [])


def _last(suspects: Sequence[Blame], likelier: Sequence[Blame]) -> Blame | None:
    if not suspects:
        return None
    chosen = (likelier or suspects)[0]
    rest = {one.frames[:1]: one.frames for one in suspects if one.frames[:1] != chosen.frames[:1]}
    related = [("also computes it", frames) for frames in rest.values()][:_MAX_RELATED]
    return chosen._replace(related=(*chosen.related, *related))


def _ancestors(steps: Sequence[Step], where: int) -> Iterable[tuple[Step, list[str]]]:
    """The steps that went into a tensor, last first, each with the arguments through which it did."""
    wanted = {where}
    for step in reversed(steps):
        names = [name for name, one in step.writes.items() if one in wanted]
        if names and step.effect is not Effect.NONE:
            yield step, names
            wanted -= {step.writes[name] for name in names if name.startswith("result ")}
            wanted |= set(step.reads.values()) - {0}


def _arithmetic(steps: Sequence[Step], where: int) -> list[Blame]:
    """Last first. A sum of what a kernel gave comes after the kernel, as the formula is seldom there."""
    found: list[Blame] = []
    sums: list[Blame] = []
    for step, names in _ancestors(steps, where):
        if kernel := step.kernel:
            lines = {line for name in names if name in kernel.stored for line in kernel.stored[name].lines}
            lines = lines or {line for name in names for line in kernel.stores.get(name, ())}
            found += [_blame(step, line) for line in sorted(lines, reverse=True)] or [_blame(step)]
        elif step.effect is Effect.COMPUTES and step.frames and not _MOVES_DATA.match(step.name):
            (sums if step.name == "aten::sum" and not found else found).append(_blame(step))
    return found + sums if found and found[0].kernel else sums + found


def _passed_at(steps: Sequence[Step], step: Step, parameter: str) -> Stack:
    """The last assignment that ran, before a launch, to the variable that it passes as this parameter."""
    if not step.kernel or not step.frames or parameter not in step.kernel.parameters:
        return ()
    here, at = step.frames[0], step.kernel.parameters.index(parameter)
    scopes = [node for node in ast.walk(parsed(here.file)) if isinstance(node, ast.FunctionDef) and _holds(node, here)]
    nodes = list(ast.walk(scopes[-1])) if scopes else []
    ran = {frame.line for one in steps for frame in one.frames if frame.file == here.file}
    branches = [one for node in nodes if isinstance(node, ast.If) and not _holds(node, here) for one in ast.walk(node)]
    # A plain alias makes no step, so only a call can be known not to have run.
    skipped = [
        node
        for node in branches
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
        if ran.isdisjoint(range(node.lineno, (node.end_lineno or 0) + 1))
    ]
    nodes = [node for node in nodes if node not in skipped]
    for call in nodes:
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Subscript) and _holds(call, here):
            given = [*call.args[at : at + 1], *(one.value for one in call.keywords if one.arg == parameter)]
            names = {one.id for one in given if isinstance(one, ast.Name)}
            assigned = [
                node.lineno
                for node in nodes
                if isinstance(node, ast.Assign) and node.lineno < call.lineno and "saved_tensors" not in ast.dump(node)
                for target in node.targets
                if any(isinstance(one, ast.Name) and one.id in names for one in ast.walk(target))
            ]
            return (Frame(here.function, here.file, max(assigned)), *step.frames[1:]) if assigned else ()
    return ()


def _holds(node: ast.FunctionDef | ast.Call | ast.If, frame: Frame) -> bool:
    return node.lineno <= (frame.line or 0) <= (node.end_lineno or 0)


def return_line(definition: Frame) -> Stack:
    """The last `return` of the function that is defined here."""
    for node in ast.walk(parsed(definition.file)):
        if isinstance(node, ast.FunctionDef) and node.name == definition.function:
            first = min([node.lineno, *(one.lineno for one in node.decorator_list)])
            returns = [one.lineno for one in ast.walk(node) if isinstance(one, ast.Return)]
            if first == definition.line and returns:
                return (Frame(definition.function, definition.file, max(returns)),)
    return (definition,) if definition.file else ()
