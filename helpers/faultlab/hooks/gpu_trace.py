"""Turning on PyTorch's GPU trace, which tells Python about allocations, events and waits made anywhere in its C++.

`torch._C._activate_gpu_trace()` will not do. It cannot be undone, and its hooks for frees run Python from destructors:
when an exception unwinds past a temporary tensor, they replace that exception with a SystemError. So we give the trace
a copy of PyTorch's table of hooks with those two left out, and learn of frees from weak references.
"""

import ctypes
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from torch.cuda import _gpu_trace

from faultlab.hooks.dynamo import uncompiled

_TORCH = Path(torch.__file__).parent
_MUTED = ("trace_gpu_memory_deallocation", "trace_gpu_event_deletion")


@contextmanager
def listening(callbacks: Mapping[str, Callable[..., None]]) -> Iterator[None]:
    """Call each callback on the matching registry of `torch.cuda._gpu_trace`, such as "EventRecord"."""
    switch, target = _globals()
    ours = not switch.value
    registries = [(getattr(_gpu_trace, f"{name}Callbacks").callback_list, call) for name, call in callbacks.items()]
    if ours:
        target.value = _quiet_interpreter()
        switch.value = True
    for registry, callback in registries:
        registry.append(callback)
    try:
        yield
    finally:
        for registry, callback in registries:
            registry.remove(callback)
        if ours and target.value == _quiet_interpreter():
            switch.value = False


def slots() -> list[str]:
    """The names in the virtual table of `PyInterpreterVTable`, from the header that PyTorch ships."""
    header = re.sub(r"//.*", "", (_TORCH / "include/c10/core/impl/PyInterpreter.h").read_text(encoding="utf-8"))
    destructor, *methods = re.findall(r"\bvirtual\s[^(;]*?(~?\w+)\(", header)
    if not destructor.startswith("~"):
        raise RuntimeError("this PyTorch lays out its trace hooks in a way that Faultlab does not know")
    return [destructor, destructor, *methods]  # the Itanium C++ ABI gives a destructor two slots


@cache
def _globals() -> tuple[ctypes.c_bool, ctypes.c_void_p]:
    c10 = ctypes.CDLL(str(_TORCH / "lib/libc10.so"))
    return (
        ctypes.c_bool.in_dll(c10, "_ZN3c104impl8GPUTrace9haveStateE"),
        ctypes.c_void_p.in_dll(c10, "_ZN3c104impl8GPUTrace13gpuTraceStateE"),
    )


def _allocation_hook() -> int | None:
    """PyTorch's own hook imports `torch.cuda` and looks up the registry again for each allocation."""
    callbacks = _gpu_trace.MemoryAllocationCallbacks.callback_list

    @uncompiled
    def allocated(interpreter: int, device_type: int, address: int) -> None:
        for callback in callbacks:
            callback(address)

    hook = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int8, ctypes.c_size_t)(allocated)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(hook))  # it must last as long as the table, even while Python exits
    return ctypes.cast(hook, ctypes.c_void_p).value


@cache
def _quiet_interpreter() -> int:
    """A `PyInterpreter` for the trace alone. It is never freed, as another thread may be calling through it."""
    real = ctypes.PyDLL(str(_TORCH / "lib/libtorch_python.so"))["_Z16getPyInterpreterv"]
    real.restype = ctypes.POINTER(ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))
    hooks = real()[0][0]
    libc = ctypes.CDLL(None)
    libc.calloc.restype = ctypes.c_void_p
    harmless = ctypes.cast(libc.getpid, ctypes.c_void_p).value
    ours = {**dict.fromkeys(_MUTED, harmless), "trace_gpu_memory_allocation": _allocation_hook()}
    table = [ours.get(name, hooks[slot]) for slot, name in enumerate(slots())]
    word = ctypes.sizeof(ctypes.c_void_p)
    address: int = libc.calloc(2 + len(table), word)
    # The interpreter points to an object with no state, which points to its table.
    (ctypes.c_void_p * (2 + len(table))).from_address(address)[:] = [address + word, address + 2 * word, *table]
    return address
