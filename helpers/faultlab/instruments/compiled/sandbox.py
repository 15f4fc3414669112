"""Running the program's Python once more, without leaving a trace.

What it prints is dropped, and what it changes is put back. A call that could do anything else stops the run before it
is made.
"""

import gc
import logging
import random
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from faultlab.hooks import compiler
from faultlab.hooks.dynamo import uncompiled
from faultlab.hooks.frames import FRAMEWORK, PROGRAM, owner
from faultlab.hooks.operations import unseen
from faultlab.hooks.patching import replace
from faultlab.instruments.compiled import Undecided
from faultlab.instruments.compiled.state import Contents, State, is_users

# Modules whose native functions only compute, or change objects that a `State` holds.
_HARMLESS = re.compile(
    r"(builtins|torch|triton|numpy|c?math|_?operator|itertools|_functools|_?collections|_abc|_?weakref|_?warnings|re|_sre"
    r"|_?random|_bisect|_heapq|_struct|_json|sys|time|_?datetime|_?contextvars|_string|unicodedata|_typing|types|optree"
    r"|pybind11\w*|_?hashlib|_sha\d*|_md5|_blake2)\b"
)
_HARMLESS_CALLS = re.compile(r"get_ident|getpid|getcwd|fspath|l?stat|_path_\w+|allocate_lock|acquire|release|__exit__")
_HARMFUL_CALLS = ("open", "input", "breakpoint", "exit", "tofile", "dump")
_CLOCKS = re.compile(r"(time|perf_counter|monotonic|process_time)(_ns)?|now|today")
_ASKS_IF_COMPILING = ("is_compiling", "is_dynamo_compiling")


class _Stop(BaseException):
    """No `except Exception` of the program's can swallow it."""


def generators() -> list[torch.Generator]:
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]


def random_state() -> list[list[int]]:
    with unseen():
        return [generator.get_state().tolist() for generator in generators()]


class Sandbox:
    """One run. Afterwards its fields say what the code did."""

    def __init__(self, known: State | None = None) -> None:
        self.drew_random = self.changed_state = False
        self.may_differ: str | None = None  # why compiled code may rightly give something else
        self._known = known or State()
        self._met = State(seen=self._known.seen())  # what only running the code reveals
        self._before: Contents = []
        self._entered: set[CodeType] = set()
        self._stopped: str | None = None

    @contextmanager
    def running(self, *, watch_python: bool = True) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self._same_random_numbers())
            if watch_python:
                if sys.getprofile() is not None:
                    raise Undecided("a Python profiler is running")
                stack.enter_context(silence())
                stack.callback(self._put_back)
                stack.callback(sys.setprofile, None)
                sys.setprofile(self._event)
            with suppress(_Stop):
                yield
            if self._stopped:
                raise Undecided(self._stopped)

    def _put_back(self) -> None:
        self.changed_state = self._met.has_changed(self._before)
        self._met.put(self._before)

    @contextmanager
    def _same_random_numbers(self) -> Iterator[None]:
        numpy = sys.modules.get("numpy.random")
        torchs = generators()
        states = [one.get_state() for one in torchs]
        pythons, numpys = random.getstate(), numpy and numpy.get_state()
        try:
            yield
        finally:
            for generator, state in zip(torchs, states, strict=True):
                if not torch.equal(generator.get_state(), state):
                    self.drew_random = True
                    generator.set_state(state)
            if random.getstate() != pythons:
                self.drew_random = True
                random.setstate(pythons)
            if numpy and numpys and ((now := numpy.get_state())[2:] != numpys[2:] or (now[1] != numpys[1]).any()):
                self.may_differ = "it draws NumPy's random numbers, which compiled code draws from torch"
                numpy.set_state(numpys)

    @uncompiled
    def _event(self, frame: FrameType, event: str, callee: Any) -> None:
        try:
            if event == "call" and frame.f_code not in self._entered:
                self._enter(frame)
            elif event == "c_call" and owner(frame.f_code.co_filename) in (PROGRAM, FRAMEWORK):
                self._native_call(frame, callee)
        except Undecided as reason:
            self._stopped = str(reason)
            raise _Stop from None

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_name in _ASKS_IF_COMPILING and owner(code.co_filename) == FRAMEWORK:
            if _is_for_the_program(frame.f_back):
                self.may_differ = "it asks whether it is being compiled"
            return
        is_generated = code.co_filename.startswith("<") and "__name__" not in frame.f_globals  # a graph or a guard
        if owner(code.co_filename) != PROGRAM or is_generated:
            self._entered.add(code)
            return
        if _is_loading(frame):
            return
        if is_users(code.co_filename) and (code in self._known.cached or code in self._met.cached):
            raise Undecided(f"it would add to the cache of {code.co_name}")
        if code not in self._known.covered and code not in self._met.covered:
            self._met.add_globals(code, frame.f_globals)
            has_closure = code.co_freevars and is_users(code.co_filename) and not _was_generated(code)
            functions = gc.get_referrers(code) if has_closure else []  # slow: it visits every object
            self._met.add((code.co_name, one) for one in functions if isinstance(one, FunctionType))
            self._before += [holder.read() for holder in self._met.holders[len(self._before) :]]
        self._entered.add(code)

    def _native_call(self, frame: FrameType, callee: Any) -> None:
        target, name = getattr(callee, "__self__", None), callee.__name__
        if target is None or isinstance(target, ModuleType):
            module = getattr(callee, "__module__", None) or "builtins"
        else:
            kinds = (target if isinstance(target, type) else type(target)).__mro__
            natives = (kind for kind in kinds if name in vars(kind) and not isinstance(vars(kind)[name], FunctionType))
            module = next((kind.__module__ for kind in natives), "builtins")
        if _HARMLESS.match(module) and name not in _HARMFUL_CALLS:
            if module.endswith("time") and _CLOCKS.fullmatch(name) and is_users(frame.f_code.co_filename):
                self.may_differ = "it reads the clock"
        elif not (_HARMLESS_CALLS.fullmatch(name) or "StringIO" in type(target).__name__) and _is_for_the_program(
            frame
        ):
            raise Undecided(f"it calls {name} of {module.lstrip('_')}, whose effects could not be undone")


def _was_generated(code: CodeType) -> bool:
    """By Dynamo, or for a dataclass."""
    is_dynamos = any(name.startswith(("__compiled_fn", "__resume_at")) for name in code.co_names)
    return is_dynamos or code.co_qualname.startswith("__create_fn__.")


def _is_loading(frame: FrameType | None) -> bool:
    """Whether a module is being imported or a graph compiled, which must be neither stopped nor undone."""
    if compiler.is_tracing():
        return True
    while frame and owner(frame.f_code.co_filename) in (PROGRAM, FRAMEWORK):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _is_for_the_program(frame: FrameType | None) -> bool:
    """Whether the program made this call, itself or through Python's library, and not torch or Triton."""
    if _is_loading(frame):
        return False
    while frame and owner(frame.f_code.co_filename) == FRAMEWORK:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(("torch", "triton", "logging", "warnings", "linecache")) and "serialization" not in module:
            return False
        frame = frame.f_back
    return frame is not None and owner(frame.f_code.co_filename) == PROGRAM


class _Muted:
    """A stream that drops what this thread writes."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self._stream.write(text)

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def silence() -> Iterator[None]:
    handle, thread = logging.Logger.handle, threading.get_ident()

    def unless_ours(logger: logging.Logger, record: logging.LogRecord) -> None:
        if threading.get_ident() != thread:
            handle(logger, record)

    undo = replace(logging.Logger, "handle", unless_ours)
    out, errors = _Muted(sys.stdout), _Muted(sys.stderr)
    try:
        with redirect_stdout(out), redirect_stderr(errors):
            yield
    finally:
        undo()
