"""Finding the user's own line behind a kernel that Inductor wrote or copied.

Inductor's wrapper module lists each kernel's graph nodes in comments, and the compiled graph keeps a printout with
each node's source line. Both can come from a cache that another copy or an earlier version of the program filled. So
each line is looked up by its text, in the files that this process runs.
"""

import inspect
import linecache
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile
from pathlib import PurePath
from types import FrameType

from faultlab.evidence.findings import Frame
from faultlab.hooks.frames import PROGRAM, owner, source_name

_RUNNERS = re.compile(r"^<string|/(?:_pytest|pluggy)/")
_WRAPPERS = "torch._inductor.runtime.compile_tasks"
_NODE = re.compile(r"#\s+%(\w+) : .*call_function\[target=([\w.]+)")
_SOURCE = re.compile(r"\s*# File: (.+):(\d+) in (\S+), code: (.*)")
_INDIRECT = re.compile("index|gather|scatter|embedding|take")


@dataclass(frozen=True)
class LaunchSite:
    """Where a kernel was first heard to be launched."""

    frames: tuple[Frame, ...] = ()  # the user's, innermost first
    wrapper: Frame | None = (
        None  # the line of Inductor's wrapper module, unless that called other code, which launched it
    )
    graph: str = ""

    @classmethod
    def at(cls, frame: FrameType | None) -> "LaunchSite":
        frames: list[Frame] = []
        wrapper, graph = None, ""
        while frame is not None:
            module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
            here = Frame(frame.f_code.co_name, file, frame.f_lineno)
            if module.startswith(_WRAPPERS):
                wrapper = wrapper or (None if frames else here)
            elif module == "torch._inductor.output_code" and not graph:
                graph = getattr(frame.f_locals.get("self"), "inductor_post_grad_graph_str", None) or ""
            elif owner(file) == PROGRAM and not _RUNNERS.search(file):
                frames.append(replace(here, file=source_name(file)))
            frame = frame.f_back
        return cls(tuple(frames[:8]), wrapper, graph)

    def user_lines(self, generated: Frame) -> list[Frame]:
        """The lines that an access in a generated file can have come from."""
        comments = self._comments()
        for comment in comments:
            if original := re.match(r"# Original path: (.+):(\d+)$", comment):
                copies = (_copied_from(generated, file, int(original[2])) for file in self._files_like(original[1]))
                return next(filter(None, copies), [])
        nodes = {found[1]: found[2] for comment in comments if (found := _NODE.match(comment))}
        suspects = {node for node, target in nodes.items() if _INDIRECT.search(target)} or set(nodes)
        return self._lines_of(suspects)

    def allocations(self) -> list[Frame]:
        """The user's lines at which the compiled graph asks for `empty` memory."""
        return self._lines_of({node for node in self._lines if node.startswith("empty")})

    def makers(self, what: str) -> list[Frame]:
        """The user's lines at which the compiled graph computes a tensor such as "float32[4, 8]"."""
        short = re.sub(r"float|int", lambda word: word[0][0], what)
        return self._lines_of(set(re.findall(rf'(?m)^\s*(\w+): "{re.escape(short)}', self.graph)))

    def _lines_of(self, nodes: set[str]) -> list[Frame]:
        return list(dict.fromkeys(line for node, line in self._lines.items() if node in nodes))

    @cached_property
    def _lines(self) -> dict[str, Frame]:
        return _node_lines(self.graph, cache(self._files_like))

    def _files_like(self, file: str) -> list[str]:
        """The file, if this process runs it. Otherwise those that can be a moved or renamed copy of it."""
        modules = [inspect.getattr_static(module, "__file__", None) for module in sys.modules.copy().values()]
        cells = [name for name in linecache.cache.copy() if source_name(name) != name]
        callers = [frame.file for frame in self.frames if frame.file]
        if file in (*modules, *cells, *callers):
            return [file]
        namesakes = [one for one in modules if isinstance(one, str) and PurePath(one).name == PurePath(file).name]
        return list(dict.fromkeys([*namesakes, *callers, *reversed(cells)]))

    def _comments(self) -> list[str]:
        """Those above the kernel's definition in the wrapper."""
        call = self.wrapper and re.search(r"(\w+)\.run\(", _text(self.wrapper))
        if not self.wrapper or not call:
            return []
        lines = linecache.getlines(self.wrapper.file or "")
        start = next((n for n, line in enumerate(lines) if line.startswith(f"{call[1]} = ")), 0)
        return list(takewhile(lambda line: line.startswith("#"), reversed(lines[:start])))


def _text(frame: Frame) -> str:
    return linecache.getline(frame.file or "", frame.line or 0).strip()


def _line_now(cached: Frame, text: str, files: list[str]) -> Frame | None:
    """In the first file that has the text: the line of the same number, or else the only one with that text."""
    for file in files:
        if numbers := [number for number, line in enumerate(linecache.getlines(file), 1) if line.strip() == text]:
            if cached.line in numbers:
                return replace(cached, file=file)
            return replace(cached, file=file, line=numbers[0]) if len(numbers) == 1 else None
    return None


def _node_lines(graph: str, files_like: Callable[[str], list[str]]) -> dict[str, Frame]:
    lines: dict[str, Frame] = {}
    line_now = cache(lambda cached, text: _line_now(cached, text, files_like(cached.file)))
    current = None
    for row in graph.splitlines():
        if source := _SOURCE.match(row):
            current = line_now(Frame(source[3], source[1], int(source[2])), source[4].strip())
        elif "# No stacktrace" in row:
            current = None
        elif current and (node := re.match(r"\s*(\w+)(?::| =)", row)):
            lines.setdefault(node[1], current)
    return lines


def _copied_from(generated: Frame, file: str, start: int) -> list[Frame]:
    """A handwritten kernel is copied as it is: match the text, and among equal lines the distance from `def`."""
    text = _text(generated)
    original = [line.strip() for line in linecache.getlines(file)]
    copy = [line.strip() for line in linecache.getlines(generated.file or "")[: generated.line]]
    matches = [number for number, line in enumerate(original, 1) if text and line == text]
    below_def = next((n for n, line in enumerate(reversed(copy)) if line.startswith("def ")), 0)
    kernel_def = next((n for n, line in enumerate(original, 1) if n >= start and line.startswith("def ")), 0)
    if kernel_def + below_def in matches:
        matches = [kernel_def + below_def]
    return [Frame(file=file, line=number) for number in matches]
