"""Triton kernels and their callers. `# BUG` marks the line to be found."""

import torch
import triton
import triton.language as tl


@triton.jit
def weights_of(x, SHIFT: tl.constexpr):
    if SHIFT:
        x -= tl.max(x, 0)
    return tl.exp(x)  # BUG


@triton.jit
def softmax(data, lse, count, SHIFT: tl.constexpr):
    at = tl.arange(0, 8)
    x = tl.load(data + tl.program_id(0) * count + at, mask=at < count, other=-float("inf")).to(tl.float32)
    weights = weights_of(x, SHIFT)
    tl.store(data + tl.program_id(0) * count + at, weights / tl.sum(weights, 0), mask=at < count)
    tl.store(lse + at, tl.where(at < count, 0.0, -float("inf")))


@triton.jit
def running_total(source, saved, steps):
    at = tl.arange(0, 8)
    total = tl.zeros((8,), tl.float32)
    for step in range(steps):
        total += tl.load(source + step * 8 + at).to(tl.float32)
        tl.store(saved + step * 8 + at, total.to(saved.dtype.element_ty))  # BUG


@triton.jit
def to_bytes(source, codes, FLOOR: tl.constexpr):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(source + at)
    scaled = x / tl.maximum(tl.max(tl.abs(x), 0), FLOOR)  # BUG
    tl.store(codes + at, (scaled * 1000).to(codes.dtype.element_ty))


def quantised(device, dtype, floor):
    x = torch.ones(2, 32, device=device)
    x[1] = 0
    to_bytes[(2,)](x, codes := torch.empty_like(x, dtype=dtype), floor)
    print(codes.float())


def in_place_softmax(device, shift, calm_calls=0):
    for call in range(calm_calls + 1):
        x, lse = torch.ones(2, 6, device=device), torch.empty(8, device=device)
        x[1, 2] = 112 if call == calm_calls else 1
        softmax[(2,)](x, lse, 6, SHIFT=shift)
    print(x, lse)


def totals(device, dtype):
    saved = torch.empty(4, 8, dtype=dtype, device=device)
    running_total[(1,)](torch.full((4, 8), 32768.0, device=device).bfloat16(), saved, 4)
    print(torch.nn.functional.normalize(saved.float()))
