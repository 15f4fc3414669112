"""Python stacks, and whose each frame is. A stack is cheap, and holds no frame, which would keep tensors alive."""

import re
import sys
import sysconfig
from functools import cache
from pathlib import Path
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from faultlab.evidence.findings import Frame

# Each frame's code and bytecode offset, innermost first. The collector stops tracking such a flat tuple.
Stack = tuple[Any, ...]

PROGRAM, FRAMEWORK, HOOKS, INSTRUMENT = range(4)  # a framework is torch, Triton or Python's own library
_PACKAGE = Path(__file__).parents[1]
_BACKWARD = "_engine_run_backward"
_PASSING_ON = ("call", "_call_impl")  # these make the program's own operation or module call, for the subscribers
_MAX_FRAMES = 12
_CELL = re.compile(r"ipykernel_\d+[/\\]\d+\.py$|^<ipython-input-")


@cache
def owner(file: str) -> int:
    """Whose code a file holds. A self-test plays the program's part, and so does any library but torch and Triton."""
    path = Path(file)
    if path.is_relative_to(_PACKAGE) and "_casebook" not in path.parts:
        return PROGRAM if path.name == "self_test.py" else HOOKS if path.parent.name == "hooks" else INSTRUMENT
    homes = [getattr(sys.modules.get(name), "__path__", [""])[0] for name in ("torch", "triton")]
    if file.startswith("<frozen ") or any(home and path.is_relative_to(home) for home in homes):
        return FRAMEWORK
    installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return FRAMEWORK if not installed and path.is_relative_to(sysconfig.get_path("stdlib")) else PROGRAM


def source_name(file: str) -> str:
    """A file's path, or for a notebook's cell its name, as in "Cell In[3]"."""
    if _CELL.search(file) and (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
        return " ".join(shell.compile.format_code_name(file) or [file])
    return file


def program_frames(frame: FrameType | None = None, *, within_backward: bool = False) -> tuple[Frame, ...]:
    """The program's part of the stack, innermost first; optionally only what autograd itself called."""
    found: list[Frame] = []
    frame = frame or sys._getframe(1)
    while frame and len(found) < _MAX_FRAMES:
        code = frame.f_code
        if within_backward and code.co_name == _BACKWARD:
            break
        if owner(code.co_filename) == PROGRAM and not _is_inductors(code):
            found.append(Frame(code.co_name, source_name(code.co_filename), frame.f_lineno))
        frame = frame.f_back
    return tuple(found)


def program_code() -> list[CodeType]:
    """The code of the program's own frames, innermost first."""
    return [code for code in _walk(sys._getframe(1))[::2] if owner(code.co_filename) == PROGRAM]


def running() -> list[FrameType]:
    """Every thread's frames, outermost first, without our own: one of those in the list would make a cycle."""
    found = []
    for thread in sorted(sys._current_frames(), key=lambda thread: thread == get_ident()):
        frame = sys._current_frames().get(thread)
        while frame:
            if owner(frame.f_code.co_filename) in (PROGRAM, FRAMEWORK):
                found.append(frame)
            frame = frame.f_back
    return found[::-1]


def for_an_instrument() -> bool:
    """Whether the innermost call into torch was an instrument's own, and not the program's. For subscribers."""
    frame: FrameType | None = sys._getframe(1)
    while frame and owner(frame.f_code.co_filename) == INSTRUMENT:
        frame = frame.f_back
    while frame and owner(file := frame.f_code.co_filename) != PROGRAM and frame.f_code.co_name != _BACKWARD:
        if owner(file) == INSTRUMENT:
            return True
        if frame.f_code.co_name in _PASSING_ON:
            return False
        frame = frame.f_back
    return False


def frames(stack: Stack) -> tuple[Frame, ...]:
    """A stack's frames, without our own."""
    return tuple(
        Frame(code.co_name, source_name(code.co_filename), _line(code, offset))
        for code, offset in zip(stack[::2], stack[1::2], strict=True)
        if owner(code.co_filename) in (PROGRAM, FRAMEWORK) and not _is_inductors(code)
    )


class Stacks:
    """Takes stacks. The backward pass has a thread of its own, so there a stack goes on with that of `backward()`."""

    def __init__(self) -> None:
        self._task_now = sys.modules["torch"]._C._current_graph_task_id
        self._task = -1
        self._caller: tuple[int, Stack] = (0, ())

    def here(self, skip: int = 0) -> Stack:
        """The caller's stack. To save time, it may `skip` some innermost frames that it knows to be our own."""
        stack = _walk(sys._getframe(skip).f_back)
        task = self._task_now()
        if task >= 0 and task != self._task:
            self._task, self._caller = task, _backward_caller()
        thread, caller = self._caller
        if thread and thread != get_ident() and (task >= 0 or not stack or owner(stack[-2].co_filename) >= HOOKS):
            return stack + caller  # the backward pass, or another call from C++
        return stack


def _is_inductors(code: CodeType) -> bool:
    """Inductor writes each kernel's launcher as a string, which has the same file name as `python -c`."""
    return code.co_filename == "<string>" and code.co_name == "launcher"


def _walk(frame: FrameType | None) -> Stack:
    stack: list[Any] = []
    while frame is not None:
        stack.append(frame.f_code)
        stack.append(frame.f_lasti)
        frame = frame.f_back
    return tuple(stack)


def _backward_caller() -> tuple[int, Stack]:
    for thread in list(sys._current_frames()):
        stack = _walk(sys._current_frames().get(thread))
        if stack and stack[0].co_name == _BACKWARD:
            return thread, stack
    return 0, ()


def _line(code: CodeType, offset: int) -> int:
    return next((line for start, end, line in code.co_lines() if start <= offset < end and line), code.co_firstlineno)
