"""A slot: the 64-bit words that one scan fills in, on any device. All zeros means that nothing was seen.

Scans compare magnitudes as integers. With the sign bit cleared, the bits of IEEE floats sort as ordinary values,
then huge ones, then Inf, then NaN, so one integer maximum tells whether a block of values needs a second look.
"""

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from faultlab.evidence.watch import BadRows, BadValue

PEAK, BAD, NAN, INF, MASKED, ODD, END, FIRST = range(8)
# Three words from FIRST each hold (elements - index) above one piece of that element's bits. Atomic maxima of all
# three therefore agree on the first bad element, with no second pass.
PIECE = 22
WORDS = 16  # a bitmap of the bad rows follows, in whole multiples of this
MAX_ROW_BITS = 1 << 16
MAX_RANGES = 512
MASK_FLOOR = 0.99e30  # masks are written as -inf, finfo.min or -1e30, which bfloat16 rounds


@dataclass(frozen=True)
class Encoding:
    integer: torch.dtype
    width: int
    inf: int
    code: str  # for `struct`
    shift: int = 0  # bfloat16 is the top half of a float32

    def value(self, bits: int) -> float:
        return struct.unpack(self.code, (bits << self.shift).to_bytes(struct.calcsize(self.code), "little"))[0]

    def bits(self, value: float) -> int:
        """Of the largest finite magnitude that does not exceed `value`."""
        value = min(value, self.value(self.inf - 1))
        bits = int.from_bytes(struct.pack(self.code, value), "little") >> self.shift
        return bits - (self.value(bits) > value)


ENCODINGS = {
    torch.float16: Encoding(torch.int16, 16, 0x7C00, "<e"),
    torch.bfloat16: Encoding(torch.int16, 16, 0x7F80, "<f", shift=16),
    torch.float32: Encoding(torch.int32, 32, 0x7F80 << 16, "<f"),
    torch.float64: Encoding(torch.int64, 64, 0x7FF0 << 48, "<d"),
}


class _E4M3(Encoding):
    """It has no Inf, and one NaN just above its largest value, which stands for `inf` here."""

    def value(self, bits: int) -> float:
        return super().value(bits) * 2**8

    def bits(self, value: float) -> int:
        return max(bits for bits in range(self.inf + 1) if self.value(bits) <= value)


# Only the NaN check reads these. The top bits of a float16 hold either, though E4M3's exponent has another bias.
EIGHT_BITS = {
    torch.float8_e5m2: Encoding(torch.int8, 8, 0x7C, "<e", shift=8),
    torch.float8_e4m3fn: _E4M3(torch.int8, 8, 0x7E, "<e", shift=7),
}


class Plan:
    """All that depends only on a tensor's shape and type, worked out once."""

    __slots__ = ("dtype", "elements", "encoding", "itemsize", "limits", "resolution", "rows", "shape", "words")

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, *, maskable: bool, huge: float, locate: bool) -> None:
        self.shape, self.dtype, self.elements = tuple(shape), dtype, math.prod(shape)
        self.encoding = encoding = ENCODINGS.get(dtype) or EIGHT_BITS[dtype]
        self.itemsize = encoding.width // 8
        row = shape[-1] if len(shape) > 1 else 1
        self.rows = self.elements // row if locate and row else 0
        self.resolution = max(1, -(-self.rows // MAX_ROW_BITS))
        self.words = WORDS * (1 + -(-self.rows // (self.resolution * 64 * WORDS)))
        # Negative values with a magnitude in (mask, inf] are masks. A single value, such as a loss, is never one.
        mask = encoding.bits(MASK_FLOOR) - 1 if maskable and self.elements > 1 else encoding.inf
        self.limits = (encoding.bits(huge), mask, encoding.inf, row * self.resolution if locate else 0)

    def decode(self, slot: Sequence[int], *, bad_values: bool) -> dict[str, Any]:
        """The fields of a `Record` that a slot holds."""
        found: dict[str, Any] = {"peak": self.encoding.value(slot[PEAK]), "masked": slot[MASKED]}
        if not slot[BAD]:
            return found
        first = self.first_bad(slot)
        found |= {"nan": slot[NAN], "inf": slot[INF], "huge": slot[BAD] - slot[NAN] - slot[INF]}
        found |= {"odd_nan": slot[ODD], "span": slot[END] - first}
        if bad_values:
            pieces = (slot[FIRST + part] % (1 << PIECE) << part * PIECE for part in range(3))
            bits = sum(pieces) % (1 << self.encoding.width)
            index = tuple(first // math.prod(self.shape[axis + 1 :]) % size for axis, size in enumerate(self.shape))
            found["first"] = BadValue(index, repr(self.encoding.value(bits)), f"0x{bits:0{self.itemsize * 2}x}")
        if self.rows:
            found["rows"] = self._bad_rows(slot[WORDS:])
        return found

    def first_bad(self, slot: Sequence[int]) -> int:
        return self.elements - (slot[FIRST] >> PIECE)

    def _bad_rows(self, bitmap: Sequence[int]) -> BadRows:
        flags = int.from_bytes(struct.pack(f"<{len(bitmap)}q", *bitmap), "little")
        ranges = [
            (run.start() * self.resolution, min(run.end() * self.resolution, self.rows) - 1)
            for run in re.finditer("1+", f"{flags:b}"[::-1])
        ]
        count = sum(last - first + 1 for first, last in ranges)
        return BadRows(self.rows, count, tuple(ranges[:MAX_RANGES]), self.resolution)
