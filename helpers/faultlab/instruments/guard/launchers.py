"""Standing in for the two launchers that start Triton kernels: Triton's own and Inductor's static one.

Both are replaced on their classes and looked up at each launch, so kernels compiled earlier are covered too.
"""

import copy
import gc
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from faultlab.errors import Inconclusive
from faultlab.instruments.guard.assemble import cache_folder
from faultlab.instruments.guard.monitor import monitor
from faultlab.instruments.guard.twins import Original, Twin
from faultlab.instruments.untraced import untraced

Replace = Callable[[Any, str, Any], None]  # sets an attribute for as long as the guard is on
_LEADING = 4  # Triton passes its metadata and hooks before the kernel's arguments


def hook_triton(module: ModuleType, replace: Replace) -> None:
    launch, twins = module.CudaLauncher.__call__, monitor.by_owner

    @untraced
    def guarded_launch(launcher: Any, x: int, y: int, z: int, stream: int, function: int, *arguments: Any) -> Any:
        twin = twins.get(id(launcher)) or _adopt_triton(launcher, arguments, sys._getframe(1))
        added = twin.added_arguments(arguments)
        if added is None:
            return launch(launcher, x, y, z, stream, function, *arguments)
        return launch(twin.launcher, x, y, z, stream, twin.function, *arguments, *added)

    replace(module.CudaLauncher, "__call__", guarded_launch)


def _adopt_triton(launcher: Any, arguments: tuple[Any, ...], frame: FrameType) -> Twin:
    import triton

    kernel = _kernel_of(launcher, frame)

    def build(twin: Twin) -> None:
        if kernel is None or "ptx" not in kernel.asm:
            raise Inconclusive("Triton kept no PTX for it (is TRITON_STORE_BINARY_ONLY set?)")
        metadata = kernel.metadata._asdict()
        pointers = {
            name: path
            for index, (argument, kind) in enumerate(kernel.src.signature.items(), _LEADING)
            for name, path in _pointers(str(argument), kind, (index,), bool(metadata.get("tensordesc_meta")))
        }
        python = getattr(getattr(kernel.src, "fn", None), "fn", None)
        original = Original(kernel.asm["ptx"], metadata, pointers, python and python.__code__.co_filename)
        added = twin.build(original, arguments, monitor.tables, triton.runtime.driver.active.get_current_device())
        source = copy.copy(kernel.src)
        source.signature = {**source.signature, **{f"faultlab_{n}": "u64" for n in range(added)}}
        with triton.knobs.cache.scope():  # the launcher is a C extension, which Triton builds into its cache
            with suppress(OSError):
                cache_folder().mkdir(parents=True, exist_ok=True)
                triton.knobs.cache.dir = str(cache_folder())
            twin.launcher = type(launcher)(source, kernel.metadata)

    return monitor.adopt(launcher, kernel.name if kernel else "a Triton kernel", frame, build)


def _kernel_of(launcher: Any, caller: FrameType) -> Any:
    """The compiled kernel that owns a launcher. The caller nearly always has it at hand."""
    from triton.compiler import CompiledKernel

    def candidates() -> Iterator[Any]:
        yield from (*caller.f_locals.values(), caller.f_globals.get("bin"))
        yield from gc.get_objects()

    return next((k for k in candidates() if issubclass(type(k), CompiledKernel) and k._run is launcher), None)


def _pointers(name: str, kind: Any, path: tuple[int, ...], tma: bool) -> Iterator[tuple[str, tuple[int, ...]]]:
    if isinstance(kind, tuple):
        for index, inner in enumerate(kind):
            yield from _pointers(f"{name}[{index}]", inner, (*path, index), tma)
    elif kind.startswith("*") or (kind.startswith("tensordesc") and not tma):
        yield name, path


def hook_inductor(module: ModuleType, replace: Replace) -> None:
    """Inductor's launchers hold `kernel.run` already bound, but that looks up `kernel.C_impl` every time."""
    from torch._C import _StaticCudaLauncher as native

    launch, twins = native._launch_kernel, monitor.by_owner

    class GuardedLauncher:
        __slots__ = ("kernel",)

        def __init__(self, kernel: Any) -> None:
            self.kernel = kernel

        def __getattr__(self, name: str) -> Any:
            return getattr(native, name)

        def _load_kernel(self, cubin: str, *rest: Any) -> Any:
            _folders[self.kernel.hash] = Path(cubin).parent
            return native._load_kernel(cubin, *rest)

        @untraced
        def _launch_kernel(
            self, function: int, x: int, y: int, z: int, warps: int, shared: int, types: str, values: Any, stream: int
        ) -> Any:
            twin = twins.get(id(self.kernel)) or _adopt_static(self.kernel, values, sys._getframe(1))
            added = twin.added_arguments(values)
            if added is None:
                return launch(function, x, y, z, warps, shared, types, values, stream)
            return launch(twin.function, x, y, z, warps, shared, types + twin.launcher, (*values, *added), stream)

    replace(module.StaticallyLaunchedCudaKernel, "C_impl", property(GuardedLauncher))


_folders: dict[str, Path] = {}  # where each kernel was loaded from: with caching off, Inductor moves its cache about


def _adopt_static(kernel: Any, arguments: tuple[Any, ...], frame: FrameType) -> Twin:
    def build(twin: Twin) -> None:
        import torch
        from torch._inductor.runtime.runtime_utils import triton_cache_dir, triton_hash_to_path_key

        device = torch.cuda.current_device()
        folder = _folders.get(kernel.hash) or Path(triton_cache_dir(device), triton_hash_to_path_key(kernel.hash))
        ptx = next(folder.glob("*.ptx"), None)
        if ptx is None:
            raise Inconclusive(f"its PTX is not in {folder} (was the cache cleared, or TRITON_STORE_BINARY_ONLY set?)")
        names = [name for index, name in enumerate(kernel.arg_names) if index not in kernel.full_constexprs]
        typed = enumerate(zip(names, kernel.arg_tys, strict=True))
        pointers: dict[str, tuple[int, ...]] = {name: (index,) for index, (name, kind) in typed if kind == "O"}
        metadata = json.loads(ptx.with_suffix(".json").read_bytes())
        original = Original(ptx.read_text(encoding="utf-8"), metadata, pointers, scratch_is_passed=True)
        twin.launcher = "K" * twin.build(original, arguments, monitor.tables, device)

    return monitor.adopt(kernel, kernel.name, frame, build)
