"""A kernel stores a sum that float16 cannot hold. It has no loop, which the interpreter cannot run with NumPy 2.4."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def row_sums(x_ptr, out_ptr, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    total = tl.sum(tl.load(x_ptr + row * WIDTH + tl.arange(0, WIDTH)))
    tl.store(out_ptr + row, total.to(tl.float16))  # BUG


x = torch.full((4, 64), 2000.0, device=sys.argv[1])
sums = torch.empty(4, dtype=torch.float16, device=x.device)
row_sums[(4,)](x, sums, WIDTH=64)
print(torch.nn.functional.normalize(sums.float(), dim=0).sum().item())
