"""The workloads of guard.py. As a program it times the named ones as they are, for a tool that wraps a command."""

import json
import sys
import time
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import nn

Work = Callable[[], object]


@triton.jit
def bench_add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


@triton.jit
def bench_softmax(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    i = tl.program_id(0) * width + columns
    row = tl.load(x + i, mask=columns < width, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + i, weights / tl.sum(weights), mask=columns < width)


@triton.jit
def bench_gather(x, indices, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + tl.load(indices + i, mask=i < n), mask=i < n), mask=i < n)


@triton.jit
def bench_matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    n = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    k = tl.arange(0, BK)
    left, right = a + m * K + k[None, :], b + k[:, None] * N + n
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        x = tl.load(left, mask=(m < M) & (k[None, :] < K - start), other=0.0)
        y = tl.load(right, mask=(k[:, None] < K - start) & (n < N), other=0.0)
        total = tl.dot(x, y, total)
        left += BK
        right += BK * N
    tl.store(c + m * N + n, total.to(tl.float16), mask=(m < M) & (n < N))


@triton.jit
def bench_attention(q, k, v, out, length, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1).to(tl.int64) * length * D
    m, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    queries = tl.load(q + head + m[:, None] * D + d[None, :], mask=m[:, None] < length, other=0.0)
    top, total, mixed = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32), tl.zeros((BM, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BM, BN):
        n = start + tl.arange(0, BN)
        keys = tl.load(k + head + n[None, :] * D + d[:, None], mask=n[None, :] < length, other=0.0)
        scores = tl.where(m[:, None] >= n[None, :], tl.dot(queries, keys) * (1.4427 / D**0.5), -1e30)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        top, total = higher, total * fade + tl.sum(weights, 1)
        values = tl.load(v + head + n[:, None] * D + d[None, :], mask=n[:, None] < length, other=0.0)
        mixed = tl.dot(weights.to(tl.float16), values, mixed * fade[:, None])
    tl.store(out + head + m[:, None] * D + d[None, :], mixed / total[:, None], mask=m[:, None] < length)


@triton.jit
def bench_norm(x, scale, out, width, BLOCK: tl.constexpr):
    row = tl.program_id(0) * width
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        i = start + tl.arange(0, BLOCK)
        part = tl.load(x + row + i, mask=i < width, other=0.0).to(tl.float32)
        squares += part * part
    factor = tl.rsqrt(tl.sum(squares) / width)
    for start in range(0, width, BLOCK):
        i = start + tl.arange(0, BLOCK)
        part = tl.load(x + row + i, mask=i < width) * factor * tl.load(scale + i, mask=i < width)
        tl.store(out + row + i, part, mask=i < width)


def add(n: int = 2**25) -> Work:
    x, y, out = torch.randn(3, n, device="cuda")
    return lambda: bench_add[(triton.cdiv(n, 1024),)](x, y, out, n, 1024)


def softmax() -> Work:
    x, out = torch.randn(2, 8192, 4096, device="cuda")
    return lambda: bench_softmax[(8192,)](x, out, 4096, 4096, num_warps=8)


def gather(n: int = 2**23) -> Work:
    x, out = torch.randn(2, n, device="cuda")
    indices = torch.randint(n, (n,), device="cuda")
    return lambda: bench_gather[(n // 1024,)](x, indices, out, n, 1024)


def halves(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def matmul(m: int = 4096, n: int = 4096, k: int = 4096) -> Work:
    a, b, c = halves(m, k), halves(k, n), halves(m, n)
    grid = (triton.cdiv(m, 128), triton.cdiv(n, 128))
    return lambda: bench_matmul[grid](a, b, c, m, n, k, 128, 128, 64, num_warps=8, num_stages=3)


def attention(heads: int = 32, length: int = 4096, width: int = 128) -> Work:
    q, k, v, out = halves(4, heads, length, width)
    return lambda: bench_attention[(length // 128, heads)](q, k, v, out, length, width, 128, 64, num_warps=8)


def norm(width: int) -> Work:
    (x, out), scale = halves(2, 8192, width), halves(width)
    return lambda: bench_norm[(8192,)](x, scale, out, width, 1024)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        place = torch.arange(x.shape[1], device=x.device)
        scores = (q @ k.mT / 8).masked_fill(place[:, None] < place, -float("inf"))
        x = x + self.mix((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class TrainingStep:
    """A transformer's forward pass, backward pass and update, all compiled.

    No token occurs twice and attention is written out, so that the step gives the same bits on every run.
    """

    def __init__(self, layers: int = 2, width: int = 768, batch: int = 16, length: int = 500) -> None:
        torch.manual_seed(0)
        words = batch * length
        blocks = [Block(width) for _ in range(layers)]
        self.model = nn.Sequential(nn.Embedding(words, width), *blocks, nn.LayerNorm(width), nn.Linear(width, words))
        self.weights = list(self.model.cuda().parameters())
        self.tokens = torch.randperm(words, device="cuda").view(batch, length)

    @torch.compile
    def loss(self) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return nn.functional.cross_entropy(self.model(self.tokens).flatten(0, 1), self.tokens.roll(-1).flatten())

    @torch.compile
    def update(self, gradients: list[torch.Tensor]) -> None:
        torch._foreach_add_(self.weights, gradients, alpha=-0.01)

    def __call__(self) -> torch.Tensor:
        loss = self.loss()
        gradients = list(torch.autograd.grad(loss, self.weights))
        with torch.no_grad():
            self.update(gradients)
        return loss.detach()


WORKLOADS: dict[str, Callable[[], Work]] = {
    "add": add,
    "softmax": softmax,
    "gather": gather,
    "matmul": matmul,
    "short ragged matmul": lambda: matmul(8000, 4000, 528),
    "attention": attention,
    "norm": lambda: norm(8192),
    "unaligned norm": lambda: norm(8191),
    "launch": lambda: add(1024),
    "step": TrainingStep,
}


def seconds(work: Work, repeats: int) -> float:
    """Wall time for one call, host and GPU together."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


if __name__ == "__main__":
    for name in sys.argv[2:]:
        work = WORKLOADS[name]()
        work()
        print("timing", json.dumps({name: seconds(work, int(sys.argv[1]))}), flush=True)
