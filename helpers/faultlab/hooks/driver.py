"""The CUDA driver, called directly.

Going round PyTorch keeps an instrument out of the caching allocator, whose choice of blocks is often the very thing
under study, and out of sight of the other instruments.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_uint64
from functools import cache

from faultlab.errors import Inconclusive

_NOT_READY, _NO_TIMING, _PORTABLE_AND_MAPPED, _NON_BLOCKING, _CAPTURE_RELAXED = 600, 2, 3, 1, 2
_LOCAL_BYTES, _REGISTERS, _MAX_DYNAMIC_SHARED_BYTES = 3, 4, 8
_SHARED_BYTES_PER_MULTIPROCESSOR, _RESERVED_SHARED_BYTES = 81, 1024


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def driver_for(index: int) -> "Driver":
    return Driver(index)


@contextmanager
def beside_captures() -> Iterator[None]:
    """Let this thread allocate and wait without spoiling a graph capture that is under way."""
    mode = c_int(_CAPTURE_RELAXED)
    library().cuThreadExchangeStreamCaptureMode(byref(mode))
    try:
        yield
    finally:
        library().cuThreadExchangeStreamCaptureMode(byref(mode))


class Driver:
    """One GPU's primary context, which is the one that torch and Triton use."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.name = f"cuda:{index}"
        self._cuda = library()
        self._context = c_uint64()
        self._cuda.cuDevicePrimaryCtxRetain(byref(self._context), index)

    def load(self, cubin: bytes, name: str, shared_bytes: int) -> int:
        """A kernel's handle. It is never unloaded, as a captured graph may launch it at any time."""
        image, symbol = ctypes.create_string_buffer(cubin), ctypes.create_string_buffer(name.encode())
        module = self._create("cuModuleLoadData", ctypes.addressof(image))
        function = self._create("cuModuleGetFunction", module, ctypes.addressof(symbol))
        if shared_bytes > 48 << 10:
            self._call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
        return function

    def usage(self, function: int) -> tuple[int, int]:
        """The registers and the bytes of local memory that each thread of a kernel takes."""
        registers, local = (self._create("cuFuncGetAttribute", what, function) for what in (_REGISTERS, _LOCAL_BYTES))
        return registers, local

    def room_for(self, shared_bytes: int) -> int:
        """How many blocks fit in a multiprocessor's shared memory."""
        total = self._create("cuDeviceGetAttribute", _SHARED_BYTES_PER_MULTIPROCESSOR, self.index)
        return max(1, total // (shared_bytes + _RESERVED_SHARED_BYTES))

    def new_stream(self) -> int:
        return self._create("cuStreamCreate", _NON_BLOCKING)

    def device_memory(self, size: int, stream: int) -> int:
        address = self._create("cuMemAlloc_v2", size)
        self.clear(address, size, stream)
        return address

    def host_memory(self, size: int) -> int:
        """Pinned, and mapped on the GPU at the same address."""
        return self._create("cuMemHostAlloc", size, _PORTABLE_AND_MAPPED)

    def free_device_memory(self, address: int) -> None:
        self._call("cuMemFree_v2", address)

    def free_host_memory(self, address: int) -> None:
        self._call("cuMemFreeHost", address)

    def clear(self, address: int, size: int, stream: int) -> None:
        self._call("cuMemsetD8Async", address, 0, size, stream)

    def copy_to_host(self, host: int, device: int, size: int, stream: int) -> None:
        self._call("cuMemcpyDtoHAsync_v2", host, device, size, stream)

    def mark(self, stream: int) -> int:
        """An event that follows all that is now queued on `stream`."""
        event = self._create("cuEventCreate", _NO_TIMING)
        self._call("cuEventRecord", event, stream)
        return event

    def reached(self, event: int, *, wait: bool) -> bool:
        """Whether the event has happened, in which case it is used up."""
        if self._call("cuEventSynchronize" if wait else "cuEventQuery", event) == _NOT_READY:
            return False
        self._call("cuEventDestroy_v2", event)
        return True

    def wait(self, stream: int | None = None) -> None:
        """For one stream, or for the whole GPU."""
        self._call("cuCtxSynchronize") if stream is None else self._call("cuStreamSynchronize", stream)

    def _create(self, function: str, *arguments: int) -> int:
        handle = c_uint64()
        self._call(function, ctypes.addressof(handle), *arguments)
        return handle.value

    def _call(self, function: str, *arguments: int) -> int:
        self._cuda.cuCtxPushCurrent_v2(self._context)
        status = getattr(self._cuda, function)(*map(c_uint64, arguments))
        self._cuda.cuCtxPopCurrent_v2(None)
        if status not in (0, _NOT_READY):
            text = ctypes.c_char_p()
            self._cuda.cuGetErrorName(status, byref(text))
            raise Inconclusive(f"{function} failed with {(text.value or b'error').decode()} ({status})")
        return status
