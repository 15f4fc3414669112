"""Kernels for the guard's tests. They compile with no GPU."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def copy(x, out, shift, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i + shift, mask=i < n, other=-1), mask=i < n)


@triton.jit
def sine(x, out):
    tl.store(out, libdevice.sin(tl.load(x)))


@triton.jit
def unmasked_add(x, y, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left = tl.load(x + i)
    right = tl.load(y + i)
    tl.store(out + i, left + right)


@triton.jit
def through_shuffles(x, indices, out):
    i = tl.arange(0, 32)
    sums = tl.sum(tl.load(indices + i[:, None] * 32 + i), 1)
    tl.store(out + i, tl.load(x + sums))


@triton.jit
def through_shared_memory(x, indices, out):
    i = tl.arange(0, 32)
    square = i[:, None] * 32 + i
    tl.atomic_add(out + tl.trans(tl.cumsum(tl.load(indices + square), 0)), tl.load(x + square))


@triton.jit
def swapping(x, y, steps, shift):
    i = tl.arange(0, 64)
    for _ in range(steps):
        tl.store(y + i, tl.load(x + i + shift) + 1)
        x, y = y, x


@triton.jit
def pointer_table(table, out):
    i = tl.arange(0, 32)
    tl.store(out + i, tl.load(tl.load(table).to(tl.pointer_type(tl.float32)) + i))


@triton.jit
def sometimes_from_table(x, table, out, n):
    i = tl.arange(0, 32)
    loaded = tl.load(table).to(tl.pointer_type(tl.float32))
    tl.store(out + i, tl.load(tl.where(i < n, x + i, loaded + i)))


@triton.jit
def pointer_difference(x, y, out):
    gap = (y.to(tl.int64) - x.to(tl.int64)) // 4
    tl.store(out, tl.load(x + gap))


@triton.jit
def descriptor_copy(x, out):
    i = tl.arange(0, 32)
    tl.store(out + i[:, None] * 32 + i, x.load([0, 0]))


@triton.jit
def own_descriptor(x, out):
    i = tl.arange(0, 32)
    descriptor = tl.make_tensor_descriptor(x, [32, 32], [32, 1], [32, 32])
    tl.store(out + i[:, None] * 32 + i, descriptor.load([0, 0]))


@triton.jit
def block_pointer(x, out, rows):
    i = tl.arange(0, 32)
    block = tl.make_block_ptr(x, (rows, 32), (32, 1), (0, 0), (32, 32), (1, 0))
    tl.store(out + i[:, None] * 32 + i, tl.load(block, boundary_check=(0,), padding_option="zero"))


@triton.jit(noinline=True)
def _fetch(x):
    return tl.load(x + 1)


@triton.jit
def not_inlined(x, out):
    tl.store(out, _fetch(x))


@triton.jit
def _peek(x):
    return tl.load(x + 8)


@triton.jit
def inlined(x, out):
    tl.store(out, _peek(x))


@triton.jit
def pair_sum(pair, out):
    i = tl.arange(0, 32)
    tl.store(out + i, tl.load(pair[0] + i) + tl.load(pair[1] + i))


@triton.jit(debug=True)
def asserting(x):
    tl.device_assert(tl.load(x + 8) == 1, "expected a one")


@triton.jit
def pipelined(a, b, c, K):
    i = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        k = start + i
        left = tl.load(a + i[:, None] * K + k, mask=k[None, :] < K, other=0.0)
        total = tl.dot(left, tl.load(b + k[:, None] * 64 + i), total)
    tl.store(c + i[:, None] * 64 + i, total)


@triton.jit
def staged_sum(x, out, n):
    i = tl.arange(0, 128)
    total = tl.zeros((128,), tl.int32)
    for start in tl.range(0, n, 128, num_stages=3):
        total += tl.load(x + start + i, mask=start + i < n, other=0)
    tl.store(out + i, total)


@triton.jit
def tally(x, bins):
    tl.atomic_add(bins + tl.load(x + tl.arange(0, 32)), 1)


@triton.jit
def walking_sum(x, out, first, step, passes, lanes, since, until, INDEXED: tl.constexpr, STAGES: tl.constexpr):
    i = tl.arange(0, 64)
    total = tl.zeros((64,), tl.int32)
    pointers = x + first + i
    for n in tl.range(passes, num_stages=STAGES):
        at = x + (first + n * step + i) if INDEXED else pointers
        total += tl.load(at, mask=(i < lanes) & (n >= since) & (n < until), other=0)
        pointers += step
    tl.store(out + i, total)


@triton.jit
def walking_fill(x, out, first, step, passes, lanes, since, until, INDEXED: tl.constexpr, STAGES: tl.constexpr):
    i = tl.arange(0, 64)
    pointers = x + first + i
    for n in tl.range(passes, num_stages=STAGES):
        at = x + (first + n * step + i) if INDEXED else pointers
        tl.store(at, -1, mask=(i < lanes) & (n >= since) & (n < until))
        pointers += step
