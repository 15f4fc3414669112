"""Reading PTX text into functions and statements, each with its place in the text so that it can be edited."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath

from faultlab.errors import BadInput
from faultlab.evidence.findings import Frame

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/', re.S)
_HEADER = re.compile(r"\.(entry|func)\s*(?:\([^()]*\)\s*)?([\w$]+)\s*(?:\(([^()]*)\))?[^{};]*\{")
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"((?:[^"\\\n]|\\.)*)"', re.M)
_PIECE = re.compile(
    r"\s*(?:(?P<brace>[{}])|\.loc\s+(?P<file>\d+)\s+(?P<line>\d+)\s+(?P<column>\d+)(?P<more>[^\n]*)"
    r"|(?P<label>[\w$%]+)\s*:(?!:)|(?P<statement>[^;]*);)"
)
_INSTRUCTION = re.compile(r"(?:@\s*(!?)\s*([\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")
_INLINED_AT = re.compile(r"inlined_at\s+(\d+)\s+(\d+)\s+(\d+)")
_INLINE_ASM = re.compile(r"// (begin|end) inline asm")
_CALLER = re.compile(r"@\[ (.+?):(\d+):\d+")
NAME = re.compile(r"(?<![\w.])[%$A-Za-z_][\w$]*")


@dataclass(frozen=True)
class Statement:
    """An instruction, a declaration (its opcode starts with a dot) or a label (its opcode is "label")."""

    start: int
    end: int
    opcode: str
    operands: tuple[str, ...] = ()
    predicate: str | None = None  # as in "%p1" or "!%p1"
    frames: tuple[Frame, ...] = ()  # its source line, then the lines that it was inlined into
    column: int = 0
    outer_start: int = 0  # of the outermost braces around it, or its own start

    @property
    def parts(self) -> list[str]:
        return self.opcode.split(".")

    @property
    def in_braces(self) -> bool:
        return self.outer_start != self.start

    @property
    def results(self) -> list[str]:
        """The registers that it writes."""
        if not self.operands or self.operands[0].startswith("[") or self.parts[0] in _NO_RESULT:
            return []
        return [name for name in NAME.findall(self.operands[0]) if name != "_"]


_NO_RESULT = {"", "bra", "brx", "call", "bar", "barrier", "nanosleep"}


@dataclass(frozen=True)
class Parameter:
    name: str
    is_pointer: bool
    start: int


@dataclass(frozen=True)
class Function:
    name: str
    is_kernel: bool
    parameters: tuple[Parameter, ...]
    parameters_end: int
    body_start: int  # just after the opening brace
    body_end: int  # at the closing brace
    statements: tuple[Statement, ...]

    def register_types(self) -> dict[str, str]:
        """The type of each declared register, and of each numbered family of them under its prefix."""
        declared = (s for s in self.statements if s.opcode.startswith(".reg"))
        return {
            name: types[-1]
            for s in declared
            if (types := re.findall(r"\.(\w+)", f"{s.opcode} {s.operands[0] if s.operands else ''}"))
            for name in NAME.findall(" ".join(s.operands))
        }


def type_of(register: str, types: Mapping[str, str]) -> str:
    """By a function's `register_types`; "" if it is not declared."""
    return types.get(register) or types.get(register.rstrip("0123456789"), "")


def parse(text: str, source_file: str | None = None) -> list[Function]:
    """Every function that the text defines.

    `source_file` corrects the kernel's own path: Triton's cache keeps that of the first copy that it compiled.
    """
    code = _STRING_OR_COMMENT.sub(lambda match: " " * len(match[0]), text)
    files = {number: _unescape(path) for number, path in _FILE.findall(text)}
    by_name = {PurePath(path).name: number for number, path in reversed(files.items())}
    if source_file and "1" in files:
        files["1"] = source_file
    files |= {name: files[number] for name, number in by_name.items() if name not in files}
    functions = []
    position = 0
    while header := _HEADER.search(code, position):
        *statements, closing = _statements(text, code, header.end(), files)
        parameters = tuple(
            Parameter(names[-1], ".ptr" in item[0], header.start(3) + item.start())
            for item in re.finditer(r"[^,]+", header[3] or "")
            if (names := NAME.findall(item[0]))
        )
        is_kernel = header[1] == "entry"
        functions.append(
            Function(header[2], is_kernel, parameters, header.end(3), header.end(), closing.start, tuple(statements))
        )
        position = closing.end
    return functions


def _statements(text: str, code: str, position: int, files: dict[str, str]) -> Iterator[Statement]:
    """The statements from `position` on, and last the function's closing brace."""
    depth = outer_start = column = 0
    frames: tuple[Frame, ...] = ()
    calls = _Calls()
    in_asm = False
    while piece := _PIECE.match(code, position):
        for mark in _INLINE_ASM.findall(text, position, piece.end() - len(piece[0].lstrip())):
            in_asm = mark == "begin"
        start, position = piece.end() - len(piece[0].lstrip()), piece.end()
        if depth == 0:
            outer_start = start
        if piece["brace"]:
            depth += 1 if piece["brace"] == "{" else -1
            if depth < 0:
                yield Statement(start, position, "}")
                return
        elif piece["file"]:
            if in_asm:  # from Triton 3.8, these count the lines of the assembly as if they were the source's
                continue
            here = Frame(file=files.get(piece["file"]), line=int(piece["line"]) or None)
            if at := _INLINED_AT.search(piece["more"]):
                callers = calls.frames_at(at.groups()) or (Frame(file=files.get(at[1]), line=int(at[2]) or None),)
            else:
                callers = tuple(_callers(text[start:position], files))
            frames, column = (here, *callers), int(piece["column"])
            calls.note(piece.group("file", "line", "column"), frames)
        elif piece["label"]:
            calls.recent.clear()
            yield Statement(start, position, "label", outer_start=outer_start)
        elif found := _INSTRUCTION.fullmatch(piece["statement"]):
            negated, register, opcode, rest = found.groups()
            operands = tuple(operand.strip() for operand in _OPERAND.findall(rest))
            predicate = negated + register if register else None
            yield Statement(start, position, opcode, operands, predicate, frames, column, outer_start)
        elif piece["statement"]:
            raise BadInput(f"cannot read the PTX statement on line {text.count(chr(10), 0, start) + 1}")
    raise BadInput("the PTX ends in the middle of a function; is the file cut short?")


class _Calls:
    """What `inlined_at FILE LINE COLUMN` stands for, from Triton 3.8.

    LLVM spells out each chain of calls once, and after that names only the nearest call. If that lies in a helper
    that is itself called from two places, the further callers are in doubt, and are left out.
    """

    def __init__(self) -> None:
        self.recent: dict[tuple[str, ...], tuple[Frame, ...]] = {}  # a label marks each move to another inlined call
        self._shared: dict[tuple[str, ...], tuple[Frame, ...]] = {}  # what all the chains through a place start with

    def note(self, place: tuple[str, ...], frames: tuple[Frame, ...]) -> None:
        self.recent[place] = frames
        pairs = zip(self._shared.get(place, frames), frames, strict=False)
        self._shared[place] = tuple(one for one, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    def frames_at(self, place: tuple[str, ...]) -> tuple[Frame, ...] | None:
        return self.recent.get(place) or self._shared.get(place)


def _callers(comment: str, files: dict[str, str]) -> Iterator[Frame]:
    """Until Triton 3.7, LLVM names the callers of inlined code in a comment, without their folders."""
    for name, line in _CALLER.findall(comment):
        yield Frame(file=files.get(name, name), line=int(line) or None)


def _unescape(path: str) -> str:
    """LLVM writes the bytes of a path that are not ASCII in octal."""
    raw = re.sub(
        rb"\\([0-3][0-7]{2})|\\(.)",
        lambda match: bytes([int(match[1], 8)]) if match[1] else match[2],
        path.encode(errors="replace"),
    )
    return raw.decode(errors="replace")
