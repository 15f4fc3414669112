"""A kernel is given both strides, and steps through its input's rows by their width."""

import sys

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def row_sums(x, sums, x_stride, sums_stride, width, FIXED: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, 32)
    sums += row * sums_stride
    if FIXED:
        x += row * x_stride
    else:
        x += row * width  # BUG: wrong_result
    tl.store(sums, tl.sum(tl.load(x + columns, mask=columns < width, other=0)))  # RELATED


def run(fixed):
    x, sums = torch.randn(4, 32, device=DEVICE)[:, :20], torch.empty(4, device=DEVICE)
    row_sums[(4,)](x, sums, x.stride(0), sums.stride(0), 20, fixed)
    return torch.allclose(sums, x.sum(1), atol=1e-4)


if __name__ == "__main__":
    print("ok" if run(fixed="--fixed" in sys.argv) else "wrong")
