"""What one CUDA graph was captured with. It keeps none of that memory alive."""

import gc
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from faultlab.hooks.frames import Stack
from faultlab.hooks.tensors import PLAIN, holders


@dataclass(eq=False)
class Held:
    """A storage whose address the graph holds."""

    address: int
    size: int
    user: str  # the operation or kernel
    access: str | None
    used: Stack
    storage: "weakref.ref[Any]"
    shared: bool = False  # it lies in the pool that every tensor draws on
    freed: Stack | None = None
    owners: list[tuple["weakref.ref[Any]", Stack]] = field(default_factory=list)  # storages made in its block since
    reported: bool = False

    def given_to(self, storage: Any, made: Stack) -> None:
        self.owners = [*(owner for owner in self.owners if owner[0]() is not None), (weakref.ref(storage), made)]

    @property
    def new_owner(self) -> Stack | None:
        """Where the oldest owner that is still alive was made. A replay cannot harm a temporary that has gone."""
        return next((made for storage, made in self.owners if storage() is not None), None)


@dataclass(eq=False)
class Output:
    """A tensor that each replay writes anew."""

    tensor: "weakref.ref[Any]"
    made: Stack
    fewest_holders: int | None = None
    kept: int = 0  # references that the program has added since, counted as a replay begins
    replayed: Stack = ()


@dataclass(eq=False)
class Captured:
    on_free: Callable[[Held, object], None]
    held: dict[int, Held] = field(default_factory=dict)  # by address
    outputs: dict[int, Output] = field(default_factory=dict)  # by the address of their storage
    unowned: list[tuple[str, int, Stack]] = field(default_factory=list)  # words of kernels whose tensors we never saw

    def use(self, tensor: Any, user: str, access: str | None, stack: Stack) -> None:
        storage = tensor.untyped_storage()
        if held := self.held.get(storage.data_ptr()):
            if access == "write" != held.access:
                held.user, held.access, held.used = user, access, stack
            return
        held = self.held[storage.data_ptr()] = Held(
            storage.data_ptr(), storage.nbytes(), user, access, stack, weakref.ref(storage)
        )
        held.storage = weakref.ref(storage, partial(self.on_free, held))

    def seal(self) -> None:
        """Call this once the capture has ended. It drops what lies in a graph's private pool, which cannot go stale."""
        if self.unowned:
            self._find_owners()
        shared = [one for one in torch.cuda.memory_snapshot() if tuple(one["segment_pool_id"]) == (0, 0)]
        inside = _finder((one["address"], one["total_size"], True) for one in shared)
        self.held = {address: held for address, held in self.held.items() if inside(address)}
        for held in self.held.values():
            held.shared = True
        self.outputs = {address: output for address, output in self.outputs.items() if output.tensor() is not None}

    def stale(self) -> list[Held]:
        """The held storages that have been freed, or moved by a resize."""
        return [
            held for held in self.held.values() if (now := held.storage()) is None or now.data_ptr() != held.address
        ]

    def count_holders(self, replay: Stack) -> None:
        for output in self.outputs.values():
            if (tensor := output.tensor()) is not None:
                count = holders(tensor)
                output.fewest_holders = min(count, output.fewest_holders or count)
                output.kept, output.replayed = count - output.fewest_holders, replay

    def _find_owners(self) -> None:
        tensors = [one for one in gc.get_objects() if type(one) in PLAIN and is_dense_on_gpu(one)]
        storages = ((one.untyped_storage(), one) for one in tensors)
        owner_of = _finder((storage.data_ptr(), storage.nbytes(), tensor) for storage, tensor in storages)
        for kernel, word, stack in self.unowned:
            if (tensor := owner_of(word)) is not None:
                self.use(tensor, kernel, None, stack)
        self.unowned = []


def is_dense_on_gpu(tensor: Any) -> bool:
    return type(tensor) in PLAIN and tensor.is_cuda and tensor.layout == torch.strided and tensor.numel() > 0


def _finder(ranges: Iterable[tuple[int, int, Any]]) -> Callable[[int], Any]:
    """A function from an address to the value of the range that holds it, or None."""
    ordered = sorted(ranges, key=lambda entry: entry[0])
    starts = [start for start, _, _ in ordered]

    def find(address: int) -> Any:
        start, size, value = ordered[at - 1] if (at := bisect_right(starts, address)) else (0, 0, None)
        return value if address < start + size else None

    return find
