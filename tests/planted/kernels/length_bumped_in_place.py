"""Every program fills its part of a cache's next row, and the first also advances the length that the others read."""

import sys

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PARTS = 16384 if DEVICE == "cuda" else 16  # on a GPU, too many accesses to log them all


@triton.jit
def append(cache, row, length, new_length, width):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    used = tl.load(length)  # RELATED
    tl.store(cache + used * width + at, tl.load(row + at))
    if tl.program_id(0) == 0:
        tl.store(new_length, used + 1)  # BUG: kernel_race


def run(fixed):
    row, length = torch.randn(PARTS * 1024, device=DEVICE), torch.zeros(1, dtype=torch.int32, device=DEVICE)
    cache = torch.zeros(2, len(row), device=DEVICE)
    append[(PARTS,)](cache, row, length.clone() if fixed else length, length, len(row))
    return torch.equal(cache[0], row)


if __name__ == "__main__":
    print("ok" if run(fixed="--fixed" in sys.argv) else "wrong")
