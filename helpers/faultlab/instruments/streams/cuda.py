"""The few questions that the checker asks of CUDA. None of them waits for the GPU or starts CUDA."""

import os
from typing import Any

import torch


class Cuda:
    def __init__(self) -> None:
        self.device = torch._C._cuda_getDevice
        self.current = torch._C._cuda_getCurrentRawStream  # the handle of a device's current stream

    @staticmethod
    def device_of(tensor: Any) -> int:
        return tensor.get_device() if tensor.is_cuda else -1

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
    """Why blocks are not reused in the way that the checker follows, if they are not."""
    if not torch.backends.cuda.is_built():
        return "this PyTorch has no CUDA support"
    if (backend := torch.cuda.get_allocator_backend()) != "native":
        return f"the {backend} allocator does not report its blocks; use PyTorch's native one"
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
        return "the caching allocator is off, so no block is reused; unset PYTORCH_NO_CUDA_MEMORY_CACHING"
    return None
