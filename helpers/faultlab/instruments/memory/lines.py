"""The lines that allocate memory, and what each has alive."""

import re
import sys
import weakref
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any

from faultlab.evidence.findings import Frame
from faultlab.hooks import frames

OWN, LIBRARY, OTHER = range(3)
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_GENERATED = re.compile(r"torchinductor_|^<eval_with_key>")


@cache
def whose(file: str) -> int:
    """Whose file it is: OWN for the user's, LIBRARY for installed or generated code, OTHER for torch, Python and us."""
    if frames.owner(file) != frames.PROGRAM:
        return OTHER
    if PurePath(file).parent == PurePath(__file__).parent:  # the self-test, wherever it is installed
        return OWN
    return LIBRARY if _INSTALLED.search(file) or _GENERATED.search(file) else OWN


class Block(weakref.ref[Any]):
    """A weak reference to one storage."""

    __slots__ = ("born", "is_kept", "key", "line", "node", "number", "size", "was_read", "was_read_late")
    key: int  # the storage's id
    size: int
    line: "Line"
    born: int  # the step
    number: int  # among its line's
    node: int  # the number of the last autograd node that was made before it
    is_kept: bool  # it has outlived its own step and the next, and so is no part of a step's working memory
    was_read: bool  # since then
    was_read_late: bool  # and not soon after it was made


@dataclass(eq=False)
class Line:
    own: Frame
    library: Frame | None  # the line that it reached in a library, if any
    stack: tuple[Frame, ...]
    device: int  # -1 is the host
    blocks: dict[int, Block] = field(default_factory=dict)
    made: int = 0  # blocks
    live: int = 0  # bytes
    kept: int = 0  # bytes, of the blocks that are kept
    reads: int = 0  # how many kept blocks were read
    late_reads: int = 0
    freed_in_backward: int = 0  # bytes, of kept blocks
    is_lent: bool = False  # some were handed to another library, by DLPack
    collected: int = 0  # bytes, of kept blocks that went when the cycle collector ran
    collected_steps: set[int] = field(default_factory=set)  # in which some of those were born

    @property
    def label(self) -> str:
        return f"{PurePath(self.own.file).name}:{self.own.line}" if self.own.file else "a line that was not seen"

    def kept_blocks(self) -> list[Block]:
        return [block for block in list(self.blocks.values()) if block.is_kept]


class Lines:
    def __init__(self) -> None:
        self.all: dict[tuple[Frame, Frame | None, int], Line] = {}
        self._by_instruction: dict[tuple[int, ...], tuple[Line, list[CodeType]]] = {}  # the code keeps its id taken
        self._stacks = frames.Stacks()

    def here(self, device: int) -> Line:
        """The innermost line of the user's own code that is running."""
        key = [device]
        codes: list[CodeType] = []
        frame: FrameType | None = sys._getframe(1)
        while frame:
            kind = whose(frame.f_code.co_filename)
            if kind == OWN or (kind == LIBRARY and not codes):
                key += id(frame.f_code), frame.f_lasti
                codes.append(frame.f_code)
                if kind == OWN:
                    break
            frame = frame.f_back
        if not codes:  # on autograd's own thread, where the stack goes on with that of `backward()`
            stack = self._stacks.here()
            key += *map(id, stack[::2]), *stack[1::2]
            codes += stack[::2]
        known = self._by_instruction.get(tuple(key))
        if known is None:
            known = self._by_instruction[tuple(key)] = self._describe(device), codes
        return known[0]

    def _describe(self, device: int) -> Line:
        stack = [at for at in frames.frames(self._stacks.here()) if whose(at.file or "") != OTHER]
        written = [at for at in stack if not _GENERATED.search(at.file or "")]
        own = next((at for at in written if whose(at.file or "") == OWN), written[0] if written else Frame())
        library = written[0] if written and written[0] != own else None
        return self.all.setdefault((own, library, device), Line(own, library, tuple(written[:20]), device))
