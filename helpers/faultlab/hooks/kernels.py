"""A Triton kernel as its launcher knows it: compiled by Triton, loaded by Inductor, or run by the interpreter."""

import copy
import gc
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from faultlab.errors import Inconclusive
from faultlab.evidence.findings import Frame
from faultlab.hooks import versions
from faultlab.hooks.inductor_lines import LaunchSite


class Launch(NamedTuple):
    grid: tuple[int, ...]
    stream: int  # its handle
    arguments: Sequence[Any]  # one for each of the kernel's `names`; there may be more after them
    context: Any  # whatever else the launcher was given


Start = Callable[[Launch], Any]
StartVariant = Callable[[Launch, Sequence[int]], Any]


class Kernel:
    """Made at the first launch that anyone listens to."""

    key: Any  # whatever stands for it in its launcher
    name: str
    names: Sequence[str]  # of its arguments
    pointers: dict[str, tuple[int, ...]]  # by name, the path to each tensor among a launch's nested arguments
    start: Start  # launches it as it is
    source: Frame = Frame()  # where it is defined, if that is known
    registers = 0  # for each thread, if that is known
    interpreted = False
    scratch_is_passed = False  # among the arguments; otherwise the launcher appends it

    def __init__(self, frame: FrameType | None) -> None:
        self.site = LaunchSite.at(frame)

    @property
    def metadata(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def code(self, stage: str) -> str:
        """Its "ttir" or "ptx". Raises Inconclusive if Triton did not keep it."""
        raise Inconclusive(f"it is interpreted, and has no {stage.upper()}")

    @property
    def has_shifted_lines(self) -> bool:
        """Whether its cubin puts instructions of inline assembly, such as loads, below their true source lines."""
        return versions.release("triton") >= (3, 8)

    def variant(self, function: int, added: int) -> StartVariant:
        """What starts another loaded function in its place, which takes `added` more 64-bit integers."""
        raise NotImplementedError


class TritonKernel(Kernel):
    def __init__(self, launcher: Any, call: Callable[..., Any], frame: FrameType) -> None:
        super().__init__(frame)
        self._launcher, self._call = launcher, call
        self._compiled = _owner_of(launcher, frame)
        signature = self._compiled.src.signature
        self.name, self.names = self._compiled.name, list(map(str, signature))
        self.registers = getattr(self._compiled, "n_regs", 0)
        tma = bool(self.metadata.get("tensordesc_meta"))
        self.pointers = {
            name: path
            for index, (argument, kind) in enumerate(signature.items())
            for name, path in _pointers(str(argument), kind, (index,), tma)
        }
        # Inductor drops the Python function from kernels that its workers compile.
        if python := getattr(getattr(self._compiled.src, "fn", None), "fn", None):
            self.source = definition(python)
        self.start = lambda launch: call(launcher, *launch.grid, launch.stream, *launch.context, *launch.arguments)

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self._compiled.metadata._asdict()

    def code(self, stage: str) -> str:
        if stage not in self._compiled.asm:
            raise Inconclusive(f"Triton kept no {stage.upper()} for it (is TRITON_STORE_BINARY_ONLY set?)")
        return self._compiled.asm[stage]

    def variant(self, function: int, added: int) -> StartVariant:
        source = copy.copy(self._compiled.src)
        source.signature = {**source.signature, **{f"faultlab_{n}": "u64" for n in range(added)}}
        with own_cache():  # the launcher may be a C extension, which Triton builds into its cache
            launcher, call = type(self._launcher)(source, self._compiled.metadata), self._call

        def start(launch: Launch, more: Sequence[int]) -> Any:
            grid, stream, arguments, (_, packed, about, enter, leave) = launch
            return call(launcher, *grid, stream, function, packed, about, enter, leave, *arguments, *more)

        return start


class InductorKernel(Kernel):
    """One that Inductor launches through its own static launcher, which is passed no constexpr."""

    scratch_is_passed = True

    def __init__(
        self, static: Any, function: int, call: Callable[..., Any], folder: Path | None, frame: FrameType
    ) -> None:
        super().__init__(frame)
        self.static, self._call, self._loaded_from = static, call, folder
        self.name, self.registers = static.name, getattr(static, "n_regs", 0)
        self.names = [name for index, name in enumerate(static.arg_names) if index not in static.full_constexprs]
        typed = enumerate(zip(self.names, static.arg_tys, strict=True))
        self.pointers = {name: (index,) for index, (name, kind) in typed if kind == "O"}
        self.start = lambda launch: call(function, *launch.grid, *launch.context, launch.arguments, launch.stream)

    def is_loaded_as(self, function: int) -> bool:
        return function in (self.static.function, *getattr(self.static, "functions", {}).values())

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        return json.loads(self._file("ptx").with_suffix(".json").read_bytes())

    def code(self, stage: str) -> str:
        return self._file(stage).read_text(encoding="utf-8")

    def variant(self, function: int, added: int) -> StartVariant:
        call, more_types = self._call, "K" * added

        def start(launch: Launch, more: Sequence[int]) -> Any:
            (x, y, z), stream, arguments, (warps, shared, types) = launch
            return call(function, x, y, z, warps, shared, types + more_types, (*arguments, *more), stream)

        return start

    def _file(self, stage: str) -> Path:
        from torch._inductor.runtime.runtime_utils import triton_cache_dir, triton_hash_to_path_key

        folder = self._loaded_from or Path(
            triton_cache_dir(current_device()), triton_hash_to_path_key(self.static.hash)
        )
        if path := next(folder.glob(f"*.{stage}"), None):
            return path
        why = "was the cache cleared, or TRITON_STORE_BINARY_ONLY set?"
        raise Inconclusive(f"its {stage.upper()} is not in {folder} ({why})")


def definition(function: Any) -> Frame:
    code = function.__code__
    return Frame(code.co_name, code.co_filename, code.co_firstlineno)


def current_device() -> int:
    import triton

    return triton.runtime.driver.active.get_current_device()


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "faultlab"
    return Path(os.environ.get("FAULTLAB_CACHE") or default).expanduser() / "guard"


@contextmanager
def own_cache() -> Iterator[None]:
    """What Triton builds in this block goes to Faultlab's cache, and not the user's."""
    from triton import knobs

    with knobs.cache.scope():
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            knobs.cache.dir = str(cache_folder())
        yield


def _owner_of(launcher: Any, caller: FrameType) -> Any:
    """The compiled kernel that owns a launcher. The caller nearly always has it at hand."""
    from triton.compiler import CompiledKernel

    def candidates() -> Iterator[Any]:
        yield from (*caller.f_locals.values(), caller.f_globals.get("bin"))
        yield from gc.get_objects()

    for candidate in candidates():
        if issubclass(type(candidate), CompiledKernel) and vars(candidate).get("_run") is launcher:
            return candidate
    raise Inconclusive("its launcher belongs to no compiled kernel")


def _pointers(name: str, kind: Any, path: tuple[int, ...], tma: bool) -> Iterator[tuple[str, tuple[int, ...]]]:
    if isinstance(kind, tuple):
        for index, inner in enumerate(kind):
            yield from _pointers(f"{name}[{index}]", inner, (*path, index), tma)
    elif kind.startswith("*") or (kind.startswith("tensordesc") and not tma):
        yield name, path
