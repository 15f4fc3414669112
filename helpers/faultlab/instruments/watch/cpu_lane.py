"""Scans of CPU tensors in plain torch. They fill the same slots as the Triton kernel, at once."""

from collections.abc import Sequence

import torch

from faultlab.hooks.operations import unseen
from faultlab.instruments.watch import slots
from faultlab.instruments.watch.slots import Plan


class CpuLane:
    device, index, stream = "cpu", -1, None

    def __init__(self) -> None:
        self._start = 0
        self._words: list[int] = []
        self._copy = b""

    def scan(self, tensor: torch.Tensor, plan: Plan, address: int, keep: bool) -> int:
        position = self._start + len(self._words)
        with unseen():
            bits = tensor.detach().resolve_neg().view(plan.encoding.integer).reshape(-1)
            slot = _fill(bits, plan)
            if keep and slot[slots.BAD] and not self._copy:
                copy = bytearray(plan.elements * plan.itemsize)
                torch.frombuffer(copy, dtype=bits.dtype).copy_(bits)
                self._copy = bytes(copy)
        self._words += slot
        return position

    def is_current(self) -> bool:
        return True

    def admit(self, tensor: torch.Tensor, plan: Plan) -> bool:
        """Waiting saves nothing here, but it makes the watch behave alike on every device."""
        return True

    def scan_many(self, tensors: list[torch.Tensor], plans: list[Plan], addresses: list[int]) -> list[int]:
        return [self.scan(tensor, plan, 0, False) for tensor, plan in zip(tensors, plans, strict=True)]

    def send(self) -> int:
        return self._start + len(self._words)

    def arrived(self, position: int, *, wait: bool) -> bool:
        return True

    def take(self, position: int) -> list[tuple[int, Sequence[int]]]:
        start, count = self._start, position - self._start
        words, self._words, self._start = self._words[:count], self._words[count:], position
        return [(start, words)]

    def kept(self, position: int, plan: Plan) -> bytes:
        return self._copy

    def close(self) -> None:
        self._copy = b""


def finds_a_planted_nan() -> bool:
    with unseen():
        planted = torch.tensor([0.0, torch.nan], dtype=torch.float32, device="cpu")
    lane = CpuLane()
    lane.scan(planted, Plan(planted.shape, planted.dtype, maskable=False, huge=1.0, locate=False), 0, False)
    return lane.take(lane.send())[0][1][slots.NAN] == 1


def _fill(bits: torch.Tensor, plan: Plan) -> list[int]:
    huge, mask, inf, row = plan.limits
    slot = [0] * plan.words
    size = bits & torch.iinfo(bits.dtype).max
    slot[slots.PEAK] = int(size.max())
    if slot[slots.PEAK] <= huge:
        return slot
    masked = (bits < 0) & (size > mask) & (size <= inf)
    bad = (size > huge) & ~masked
    slot[slots.PEAK] = int((size * ((size < inf) & ~masked)).max())
    slot[slots.MASKED] = int(masked.sum())
    index = bad.nonzero().flatten()
    if not len(index):
        return slot
    unit = inf & -inf
    odd = (size > inf) & (size != inf + unit // 2) & (bits < inf + unit - (unit >> 7))
    slot[slots.BAD], slot[slots.NAN] = len(index), int((size > inf).sum())
    slot[slots.INF], slot[slots.ODD] = int((bad & (size == inf)).sum()), int(odd.sum())
    first, slot[slots.END] = int(index[0]), int(index[-1]) + 1
    for part in range(3):
        piece = (int(bits[first]) >> part * slots.PIECE) % (1 << slots.PIECE)
        slot[slots.FIRST + part] = (plan.elements - first) << slots.PIECE | piece
    for number in (index // row).unique_consecutive().tolist() if row else ():
        slot[slots.WORDS + number // 64] |= -(1 << 63) if number % 64 == 63 else 1 << number % 64
    return slot
