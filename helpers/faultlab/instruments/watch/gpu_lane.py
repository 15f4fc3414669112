"""Scans on one CUDA stream, and their way back to the host.

Each stream has a lane of its own, so the watch never makes one stream wait for another. Scans fill slots in a ring on
the device. `send` queues one copy of the new slots to a pinned twin of the ring, and `arrived` polls for it.
"""

import ctypes
from array import array
from collections import deque
from collections.abc import Sequence
from itertools import accumulate, count
from typing import Any

import torch

from faultlab.hooks import own_kernels
from faultlab.hooks.allocator import current_stream
from faultlab.instruments.watch import kernels, slots
from faultlab.instruments.watch.slots import Plan

RING_WORDS = 1 << 19
BLOCK_BYTES, STRIDED_BLOCK, WARPS, KEEP_PROGRAMS = 16384, 1024, 4, 128
MANY_BLOCK_BYTES, FETCH_BLOCK = 32768, 128
_TABLE_WORDS = kernels.MAX_TENSORS.value * (2 + kernels.ROW.value)
_MAX_CACHED, _MAX_GROUPINGS = 4096, 256


class GpuLane:
    def __init__(self, driver: Any, stream: int, *, ordered: bool, ring_words: int = RING_WORDS) -> None:
        """Unless `ordered`, a permuted tensor is read in memory order, which is faster but gives no positions."""
        self.device, self.index, self.stream = driver.name, driver.index, stream
        self._driver, self._ordered, self._size = driver, ordered, ring_words
        self._ring = driver.device_memory(8 * (ring_words + _TABLE_WORDS + 1), stream)
        self._table = self._ring + 8 * ring_words  # describes the tensors of one launch of many
        self._owner = self._table + 8 * _TABLE_WORDS  # the ticket of the tensor that was copied for the dump
        self._twin = driver.host_memory(8 * ring_words)
        self._words = memoryview((ctypes.c_char * (8 * ring_words)).from_address(self._twin)).cast("B").cast("q")
        # Positions count words from the start of the watch, and wrap around the ring.
        self._next = self._sent = 0
        self._limit = ring_words  # a slot may end here without wrapping or overwriting one that is in flight
        self._in_flight: deque[tuple[int, int, int]] = deque()  # start, stop, event
        self._arrived: deque[tuple[int, Sequence[int]]] = deque()  # start, words
        self._launches: dict[Any, tuple[Any, ...]] = {}
        self._groups: dict[tuple[Plan, ...], list[tuple[list[int], int, int, bytes]]] = {}
        self._copies: list[tuple[int, int, int]] = []  # first ticket, address and size of each buffer for the dump

    def scan(self, tensor: torch.Tensor, plan: Plan, address: int, keep: bool) -> int:
        """Queue the scan of a tensor, and return the position of its slot."""
        key = plan if tensor.is_contiguous() and not address & 15 else (plan, tensor.stride(), address & 15)
        launch, head, tail = self._launches.get(key) or self._prepare(key, tensor, plan)
        if self._next + plan.words > self._limit:
            self._make_room(plan.words)
        position = self._next
        self._next += plan.words
        slot = self._ring + 8 * (position % self._size)
        launch(*head, address, slot, *tail)
        if keep:
            self._keep(plan, address, slot, position + 1, tail)
        return position

    def is_current(self) -> bool:
        """Whether this thread's work now goes to this lane's stream, and not into a graph."""
        stream = self.stream
        return current_stream(self.index) == stream and not (stream and torch.cuda.is_current_stream_capturing())

    def admit(self, tensor: torch.Tensor, plan: Plan) -> bool:
        """Whether `scan_many` can read tensors of this layout. If so its kernels are loaded now, as that may stall."""
        return _is_dense(tensor, plan, self._axes(tensor, plan)[1]) and bool(self._many(plan.encoding.width))

    def scan_many(self, tensors: list[torch.Tensor], plans: list[Plan], addresses: list[int]) -> list[int]:
        """Scan admitted tensors in a launch or so, and return the positions of their slots."""
        positions = [0] * len(plans)
        for numbers, width, programs, layout in self._groups.get(key := tuple(plans)) or self._group(key):
            start = self._scan_group(layout, [addresses[number] for number in numbers], width, programs)
            for position, number in zip(count(start, slots.WORDS), numbers):
                positions[number] = position
        return positions

    def send(self) -> int:
        """Start the new slots on their way. Returns the position to ask `arrived` about."""
        if size := 8 * (self._next - self._sent):
            offset = 8 * (self._sent % self._size)
            self._driver.copy_to_host(self._twin + offset, self._ring + offset, size, self.stream)
            self._driver.clear(self._ring + offset, size, self.stream)
            self._in_flight.append((self._sent, self._next, self._driver.mark(self.stream)))
            self._sent = self._next
        return self._next

    def arrived(self, position: int, *, wait: bool) -> bool:
        """Whether every slot before `position` has reached the host."""
        while self._in_flight and self._in_flight[0][0] < position:
            start, stop, event = self._in_flight[0]
            if not self._driver.reached(event, wait=wait):
                return False
            self._in_flight.popleft()
            offset = start % self._size
            self._arrived.append((start, memoryview(self._words[offset : offset + stop - start].tobytes()).cast("q")))
        return True

    def take(self, position: int) -> list[tuple[int, Sequence[int]]]:
        """Hand over the runs of slots before `position`, each with the position of its first word."""
        runs = []
        while self._arrived and self._arrived[0][0] < position:
            runs.append(self._arrived.popleft())
        return runs

    def kept(self, position: int, plan: Plan) -> bytes:
        """The copy of the first bad tensor that was scanned with `keep`, given its slot, which must have arrived."""
        address = next(address for ticket, address, _ in reversed(self._copies) if ticket <= position + 1)
        return bytes((ctypes.c_char * (plan.elements * plan.itemsize)).from_address(address))

    def close(self) -> None:
        self.arrived(self.send(), wait=True)
        self._driver.free_device_memory(self._ring)
        for address in (self._twin, *(address for _, address, _ in self._copies)):
            self._driver.free_host_memory(address)

    def _launcher(self, kernel: Any, constants: dict[str, int]) -> own_kernels.Launcher:
        multiples = promises(constants).items() if "count" in kernel.arg_names else ()
        return own_kernels.launcher(self._driver.index, kernel, tuple(constants.items()), tuple(multiples), WARPS)

    def _many(self, width: int) -> tuple[own_kernels.Launcher, own_kernels.Launcher, dict[str, int]]:
        constants = {"WIDTH": width, "DIMS": 0, "BLOCK": MANY_BLOCK_BYTES * 8 // width}
        fetch = self._launcher(kernels.faultlab_fetch, {"BLOCK": FETCH_BLOCK})
        return fetch, self._launcher(kernels.faultlab_scan_many, constants), constants

    def _group(self, plans: tuple[Plan, ...]) -> list[tuple[list[int], int, int, bytes]]:
        """For each launch: which tensors it reads, their width, its programs, and its table but for addresses."""
        groups, most = [], min(kernels.MAX_TENSORS.value, self._size // slots.WORDS)
        for width in sorted({plan.encoding.width for plan in plans}):
            alike = [number for number, plan in enumerate(plans) if plan.encoding.width == width]
            for numbers in (alike[start : start + most] for start in range(0, len(alike), most)):
                members = [plans[number] for number in numbers]
                blocks = (-(-plan.elements * plan.itemsize // MANY_BLOCK_BYTES) for plan in members)
                *firsts, programs = accumulate(blocks, initial=0)
                rows = [word for plan in members for word in (plan.elements, *plan.limits[:3])]
                groups.append((numbers, width, programs, array("q", firsts + rows).tobytes()))
        if len(self._groups) > _MAX_GROUPINGS:
            self._groups.clear()
        self._groups[plans] = groups
        return groups

    def _scan_group(self, layout: bytes, addresses: list[int], width: int, programs: int) -> int:
        (fetch, fetch_fixed), (scan, scan_fixed), constants = self._many(width)
        words = slots.WORDS * len(addresses)
        if self._next + words > self._limit:
            self._make_room(words)
        position = self._next
        self._next += words
        # The table travels in the twins of its own slots, which nothing else uses until their results come back.
        offset, table = 8 * (position % self._size), layout + array("q", addresses).tobytes()
        ctypes.memmove(self._twin + offset, table, len(table))
        arguments: tuple[int, ...] = (self._twin + offset, self._table, len(table) // 8, FETCH_BLOCK)
        fetch(-(-len(table) // (8 * FETCH_BLOCK)), 1, 1, self.stream, *fetch_fixed, *arguments)
        arguments = (self._table, self._ring + offset, len(addresses), *constants.values())
        scan(programs, 1, 1, self.stream, *scan_fixed, *arguments)
        return position

    def _make_room(self, words: int) -> None:
        if self._next % self._size == 0 or self._next % self._size + words > self._size:
            self.send()
            self._next = self._sent = -(-self._next // self._size) * self._size
        # This waits only if the host is a whole ring ahead, and CUDA's own launch queue is shorter than that.
        self.arrived(self._next + words - self._size, wait=True)
        oldest = self._in_flight[0][0] if self._in_flight else self._sent
        self._limit = min(oldest + self._size, (self._next // self._size + 1) * self._size)

    def _axes(self, tensor: torch.Tensor, plan: Plan) -> tuple[list[int], list[int]]:
        axes = list(zip(plan.shape, tensor.stride(), strict=True))[::-1]
        if not self._ordered:
            axes.sort(key=lambda axis: axis[1])
        return _merged(axes)

    def _prepare(self, key: Any, tensor: torch.Tensor, plan: Plan) -> tuple[Any, ...]:
        sizes, strides = self._axes(tensor, plan)
        if len(sizes) > kernels.MAX_DIMS:
            raise NotImplementedError(f"their strides do not reduce to {kernels.MAX_DIMS} dimensions")
        dense = _is_dense(tensor, plan, strides)
        block = BLOCK_BYTES // plan.itemsize if dense else STRIDED_BLOCK
        constants = {"WIDTH": plan.encoding.width, "DIMS": 0 if dense else len(sizes), "BLOCK": block}
        launch, fixed = self._launcher(kernels.faultlab_scan, constants)
        geometry = (*(sizes + [1] * 4)[:4], *(strides + [0] * 4)[:5], *constants.values())
        if len(self._launches) > _MAX_CACHED:
            self._launches.clear()
        head = (-(-plan.elements // block), 1, 1, self.stream, *fixed)
        self._launches[key] = launch, head, (plan.elements, *plan.limits, *geometry)
        return self._launches[key]

    def _keep(self, plan: Plan, address: int, slot: int, ticket: int, scan_arguments: tuple[int, ...]) -> None:
        """Queue the conditional copy. Being next on the stream, it runs before anything can reuse the tensor."""
        size = plan.elements * plan.itemsize
        if not self._copies or size > self._copies[-1][2]:
            size = max(1 << 20, 1 << (size - 1).bit_length())
            self._copies.append((ticket, self._driver.host_memory(size), size))
        *geometry, width, dims, _ = scan_arguments[5:]
        constants = {"WIDTH": width, "DIMS": dims, "BLOCK": STRIDED_BLOCK}
        launch, fixed = self._launcher(kernels.faultlab_keep, constants)
        programs = min(KEEP_PROGRAMS, -(-plan.elements // STRIDED_BLOCK))
        arguments = (address, slot, plan.elements, self._copies[-1][1], self._owner, ticket, programs, *geometry)
        launch(programs, 1, 1, self.stream, *fixed, *arguments, *constants.values())


def promises(constants: dict[str, int]) -> dict[str, int]:
    """A dense tensor is a whole number of vectors."""
    return {} if constants["DIMS"] else {"count": 128 // constants["WIDTH"]}


def _is_dense(tensor: torch.Tensor, plan: Plan, strides: list[int]) -> bool:
    return strides == [1] and not (tensor.data_ptr() | plan.elements * plan.itemsize) & 15


def _merged(axes: list[tuple[int, int]]) -> tuple[list[int], list[int]]:
    """The fewest sizes and strides, innermost first, that visit the same elements in the same order."""
    sizes: list[int] = []
    strides: list[int] = []
    for size, stride in axes:
        if sizes and stride == sizes[-1] * strides[-1]:
            sizes[-1] *= size
        elif size > 1:
            sizes.append(size)
            strides.append(stride)
    return sizes or [1], strides or [1]


def prove(driver: Any, stream: int, *, many: bool = False) -> None:
    """Raise unless a planted NaN is found, so that a scan that does not work here never passes for a clean run."""
    lane = GpuLane(driver, stream, ordered=True, ring_words=2 * slots.WORDS)
    address = driver.host_memory(256)  # the GPU can read it, and PyTorch's allocator never hears of it
    values = (ctypes.c_float * 64).from_address(address)
    values[:] = [0.0] * 63 + [torch.nan]
    plan = Plan((64,), torch.float32, maskable=False, huge=1.0, locate=False)
    tensor = torch.frombuffer(values, dtype=torch.float32)
    positions = [lane.scan(tensor, plan, address, keep=False)]
    positions += lane.scan_many([tensor], [plan], [address]) if many else []
    lane.close()
    driver.free_host_memory(address)
    ((_, words),) = lane.take(2 * slots.WORDS)
    if any(words[position + slots.NAN] != 1 for position in positions):
        raise RuntimeError("the scan missed a planted NaN")
