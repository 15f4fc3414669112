"""PyTorch's caching allocator and current streams. Nothing here waits for the GPU or starts CUDA."""

import contextlib
import os
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch

from faultlab.hooks.patching import undo_all, wrap_eager

_SETTERS = ("_record_memory_history_impl", "_record_memory_history_legacy")  # behind _record_memory_history
# A torch with no CUDA has none of these, and no tensor to ask them about.
current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", int)  # a device's, as a handle
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", int)


class Cuda:
    def __init__(self) -> None:
        self.device, self.current = current_device, current_stream
        self.holds: Callable[[Any], bool] = attrgetter("is_cuda")

    @staticmethod
    def device_of(tensor: Any) -> int:
        return tensor.get_device()

    @staticmethod
    def is_pinned(tensor: Any) -> bool:
        return tensor.is_pinned()

    @staticmethod
    def handle_of(stream: Any) -> int:
        ids = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        return torch.cuda.Stream(**ids).cuda_stream

    @staticmethod
    def held_blocks(device: int) -> int:
        """How many freed blocks the allocator is holding back until other streams catch up."""
        stats = torch._C._cuda_memoryStats(device)
        return stats["active"]["all"]["current"] - stats["allocation"]["all"]["current"]

    @staticmethod
    def releases() -> dict[tuple[int, str], int]:
        """By device, how often the allocator has given memory back: in "any" way, and by "cudaFree"."""
        counts = {}
        for device in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            stats = torch._C._cuda_memoryStats(device)
            counts[device, "any"] = stats["num_device_free"]
            counts[device, "cudaFree"] = stats["segment"]["all"]["freed"]  # expandable segments are not counted here
        return counts


def obstacle() -> str | None:
    """Why blocks are not reused in the caching allocator's usual way, if they are not."""
    if not torch.backends.cuda.is_built():
        return "this PyTorch has no CUDA support"
    if (backend := torch.cuda.get_allocator_backend()) != "native":
        return f"the {backend} allocator does not report its blocks; use PyTorch's native one"
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
        return "the caching allocator is off, so no block is reused; unset PYTORCH_NO_CUDA_MEMORY_CACHING"
    return None


def once_started(action: Callable[[], object]) -> None:
    """Call `action` as the program starts CUDA, before its first allocation."""
    torch.cuda._lazy_call(action)


def set_caching(on: bool) -> None:
    """For later allocations. Each tensor is freed in the way that it was allocated."""
    torch._C._cuda_cudaCachingAllocator_enable(on)


class Recorder:
    """The allocator's history. It starts when the program first uses CUDA, as sooner would initialise CUDA early."""

    def __init__(self, max_events: int) -> None:
        self._max_events = max_events
        self._wanted, self._ours = True, False
        memory = torch.cuda.memory
        self._unhook = undo_all(*(wrap_eager(memory, name, self._set) for name in _SETTERS if hasattr(memory, name)))
        once_started(self._start)

    def stop(self) -> None:
        if self._ours and torch.cuda.is_initialized():  # it is not, in a forked child
            torch.cuda.memory._record_memory_history(None)
        self._wanted = self._ours = False
        self._unhook()

    @staticmethod
    def events(device: int) -> list[dict[str, Any]]:
        """As in the "device_traces" of PyTorch's snapshots."""
        return torch.cuda.memory._snapshot()["device_traces"][device]

    def _set(self, original: Callable[..., Any], enabled: Any, args: Any, kwargs: Any) -> None:
        """The recording belongs to whoever set it last, as stopping it also empties it."""
        original(enabled, *args, **kwargs)
        self._ours = False

    def _start(self) -> None:
        with contextlib.suppress(RuntimeError):  # an allocator with no history; `events` fails too
            if self._wanted and not torch._C._cuda_isHistoryEnabled():
                record = torch.cuda.memory._record_memory_history
                record("all", context="all", stacks="python", max_entries=self._max_events)
                self._ours = True
