"""Scanning a tensor for NaN and Inf: at once on the CPU, and on the GPU with a result that arrives later.

The GPU's scans are the watch's. They run on the tensor's own stream, in memory that PyTorch's allocator never sees.
"""

import math
import os
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import torch

from faultlab.hooks.allocator import current_stream
from faultlab.hooks.driver import driver_for
from faultlab.instruments.watch import slots

FINITE, INF, NAN = range(3)
PENDING = -1
FLOATS = frozenset([*slots.ENCODINGS, *slots.EIGHT_BITS])


class Scan:
    """What a tensor held."""

    __slots__ = ("lane", "level", "made_by", "only_negative", "peak")

    def __init__(self, level: int = PENDING, peak: float = 0.0, only_negative: bool = False) -> None:
        self.level = level
        self.peak = peak  # the largest finite magnitude
        self.only_negative = only_negative  # every infinity is -inf
        self.lane: Lane | None = None
        self.made_by = ""  # the operation that wrote it


def of_number(value: float) -> Scan:
    return Scan(FINITE, abs(value)) if math.isfinite(value) else Scan(NAN if value != value else INF, 0.0, value < 0)


def at_once(tensor: torch.Tensor) -> Scan:
    if tensor.numel() == 1:
        return of_number(tensor.item())
    if tensor.dtype in slots.EIGHT_BITS:  # which have no arithmetic
        tensor = tensor.half()
    least, most = tensor.aminmax()
    low, high = least.item(), most.item()
    if -math.inf < low and high < math.inf:
        return Scan(FINITE, high if high > -low else -low)
    peak = tensor.nan_to_num(0.0, 0.0, 0.0).abs_().max().item()
    return Scan(NAN if low != low else INF, peak, high < math.inf)


@lru_cache(maxsize=4096)
def _plan(shape: tuple[int, ...], dtype: torch.dtype) -> slots.Plan:
    plan = slots.Plan(shape, dtype, maskable=False, huge=math.inf, locate=False)
    largest = plan.encoding.bits(math.inf)
    plan.limits = (largest, largest, plan.encoding.inf, 0)  # so that -inf, and nothing else, is counted as a mask
    return plan


class Lane:
    """The scans of one stream, in the order in which they were queued."""

    def __init__(self, ring: Any) -> None:
        self._ring = ring
        self._waiting: deque[tuple[int, slots.Plan, Scan]] = deque()
        self._ends: deque[int] = deque()

    def scan(self, tensor: torch.Tensor) -> Scan:
        scan, plan = Scan(), _plan(tensor.shape, tensor.dtype)
        scan.lane = self
        self._waiting.append((self._ring.scan(tensor, plan, tensor.data_ptr(), False), plan, scan))
        return scan

    def collect(self, *, wait: bool) -> None:
        if not self._waiting:
            return
        if not self._ends or self._waiting[-1][0] >= self._ends[-1]:
            self._ends.append(self._ring.send())
        while self._ends and self._ring.arrived(self._ends[0], wait=wait):
            for start, words in self._ring.take(self._ends.popleft()):
                while self._waiting and (at := self._waiting[0][0] - start) < len(words):
                    _, plan, scan = self._waiting.popleft()
                    scan.peak = plan.encoding.value(words[at + slots.PEAK])
                    scan.only_negative = not words[at + slots.INF]
                    infinite = words[at + slots.INF] or words[at + slots.MASKED]
                    scan.level = NAN if words[at + slots.NAN] else INF if infinite else FINITE


class Scanner:
    def __init__(self) -> None:
        self.lanes: dict[tuple[int, int], Lane] = {}
        self._interpreting = os.environ.get("TRITON_INTERPRET") == "1"  # the GPU's scan cannot be compiled then

    def scan(self, tensor: torch.Tensor) -> Scan:
        """Raises NotImplementedError for a tensor that it cannot read."""
        if tensor.is_cpu or self._interpreting:
            return at_once(tensor)
        index = tensor.get_device()
        key = index, current_stream(index)
        return (self.lanes.get(key) or self._open(*key)).scan(tensor)

    def collect(self, *, wait: bool) -> None:
        for lane in list(self.lanes.values()):
            lane.collect(wait=wait)

    def _open(self, index: int, stream: int) -> Lane:
        from faultlab.instruments.watch import gpu_lane

        if not self.lanes:
            gpu_lane.prove(driver_for(index), stream)
        ring = gpu_lane.GpuLane(driver_for(index), stream, ordered=False, ring_words=gpu_lane.RING_WORDS // 4)
        return self.lanes.setdefault((index, stream), Lane(ring))


def wait_for(scans: Iterable[Scan]) -> None:
    """Waits for their streams only."""
    for scan in scans:
        if scan.level == PENDING and scan.lane:
            scan.lane.collect(wait=True)
