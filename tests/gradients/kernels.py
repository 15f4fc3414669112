"""Custom functions on Triton kernels, with one fault each unless `fixed`. `# BUG` marks the line to be found."""

import pickle
import sys

import torch
import triton
import triton.language as tl
from gradients.watching import checked, train

ROWS, WIDTH = 2, 16
WARPS = (1,) if triton.knobs.runtime.interpret else (1, 2)


@triton.autotune([triton.Config({}, num_warps=warps) for warps in WARPS], key=[])
@triton.jit
def product(a_ptr, b_ptr, out_ptr, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out_ptr + at, tl.load(a_ptr + at) * tl.load(b_ptr + at))


@triton.jit
def gate_backward(grad_ptr, a_ptr, b_ptr, da_ptr, db_ptr, WIDTH: tl.constexpr, FIXED: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    grad, a, b = tl.load(grad_ptr + at).to(tl.float32), tl.load(a_ptr + at).to(tl.float32), tl.load(b_ptr + at)
    gate = 1 / (1 + tl.exp(-a))
    da = grad * b.to(tl.float32) * gate * (1 - gate if FIXED else 1)  # BUG
    db = grad * gate
    tl.store(da_ptr + at, da.to(da_ptr.dtype.element_ty))
    tl.store(db_ptr + at, db.to(db_ptr.dtype.element_ty))


@triton.jit
def weigh_rows(grad_ptr, x_ptr, out_ptr, WIDTH: tl.constexpr, FIXED: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    grad = tl.load(grad_ptr + tl.program_id(0) * FIXED)  # BUG
    tl.store(out_ptr + at, 2 * grad * tl.load(x_ptr + at))


@triton.jit
def merge(main_ptr, skip_ptr, out_ptr, WIDTH: tl.constexpr, FIXED: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    main, skip = tl.load(main_ptr + at), tl.load(skip_ptr + at)
    if FIXED:  # noqa: SIM108 - a line that this launch never compiles
        total = 3 * main + skip
    else:
        total = 3 * (main + skip)  # BUG
    tl.store(out_ptr + at, total)


@triton.jit
def double(x_ptr, out_ptr, row_stride, column_stride, WIDTH: tl.constexpr, FIXED: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    x = tl.load(x_ptr + tl.program_id(0) * row_stride + columns * (column_stride if FIXED else 1))  # BUG
    tl.store(out_ptr + tl.program_id(0) * WIDTH + columns, 2 * x)


@triton.jit
def interpolate(x_ptr, table_ptr, out_ptr, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(x_ptr + at)
    cell = x.to(tl.int32)
    low, high = tl.load(table_ptr + cell), tl.load(table_ptr + cell + 1)
    tl.store(out_ptr + at, low + (x - cell) * (high - low))


def function(forward, backward):
    def remembering(ctx, *inputs):
        ctx.save_for_backward(*inputs)
        return forward(*inputs)

    methods = {"forward": remembering, "backward": lambda ctx, grad: backward(grad, *ctx.saved_tensors)}
    return type("Fused", (torch.autograd.Function,), {name: staticmethod(one) for name, one in methods.items()}).apply


def multiplied(a, b):
    product[(ROWS,)](a, b, out := torch.empty_like(a), WIDTH)
    return out


def formula(device, fixed):
    def backward(grad, a, b):
        da, db = torch.empty_like(a), torch.empty_like(b)
        gate_backward[(ROWS,)](grad, a, b, da, db, WIDTH, fixed)
        return da, db

    gated = function(lambda a, b: multiplied(a.sigmoid(), b), backward)
    return train(gated, *torch.randn(2, ROWS, WIDTH, device=device).half())


def incoming_gradient(device, fixed):
    def backward(grad, x):
        weigh_rows[(ROWS,)](grad, x, out := torch.empty_like(x), WIDTH, int(fixed))
        return out

    return train(function(lambda x: x.square().sum(1), backward), torch.randn(ROWS, WIDTH, device=device))


def second_gradient(device, fixed):
    class Fork(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 3 * x, x.clone()

        @staticmethod
        def backward(ctx, main, skip):
            merge[(ROWS,)](main.contiguous(), skip.contiguous(), out := main.new_empty(main.shape), WIDTH, fixed)
            return out

    return train(lambda x: torch.mul(*Fork.apply(x)), torch.randn(ROWS, WIDTH, device=device))


def _squared(fixed):
    def backward(grad, x):
        grad = grad.contiguous() if fixed else grad  # BUG
        product[(ROWS,)](grad, 2 * x, out := torch.empty_like(x), WIDTH)
        return out

    return function(torch.square, backward)


def transposed_gradient(device, fixed):
    x = torch.randn(ROWS, WIDTH, device=device, requires_grad=True)
    return torch.autograd.grad(_squared(fixed)(x), x, torch.randn(WIDTH, ROWS, device=device).T)


def expanded_gradient(device, fixed):
    x = torch.randn(ROWS, WIDTH, device=device, requires_grad=True)
    return torch.autograd.grad(_squared(fixed)(x), x, torch.randn(ROWS, WIDTH, device=device)[:1].expand_as(x))


def copy_that_is_skipped(device, fixed):
    def backward(grad, x):
        if grad.stride(-1) != 1 or fixed:
            grad = grad.contiguous()
        product[(ROWS,)](grad, 2 * x, out := torch.empty_like(x), WIDTH)  # BUG
        return out

    x = torch.randn(ROWS, WIDTH, device=device, requires_grad=True)
    sliced = torch.randn(ROWS, 2 * WIDTH, device=device)[:, :WIDTH]
    return torch.autograd.grad(function(torch.square, backward)(x), x, sliced)


def stride_left_out(device, fixed):
    def doubled(x: torch.Tensor) -> torch.Tensor:
        double[(ROWS,)](x, out := x.new_empty(x.shape), *x.stride(), WIDTH, fixed)
        return out

    doubled = torch.library.custom_op("kernels::doubled", doubled, mutates_args=())
    return doubled(torch.randn(ROWS, 2 * WIDTH, device=device)[:, ::2])


def overwritten(device, fixed):
    def backward(grad, x):
        out = torch.empty_like(grad) if fixed else grad  # BUG
        product[(ROWS,)](grad, x.cos(), out, WIDTH)
        return out

    sine, (x, y) = function(torch.sin, backward), torch.randn(2, ROWS, WIDTH, device=device)
    multiplied(x, y)  # tuned here, as tuning would write over the gradient again and again
    return train(lambda x, y: y.tanh() + sine(x), x, y)


def index_from_a_float(device, fixed):
    """It has no fault."""
    table = torch.randn(9, device=device)

    def forward(x):
        interpolate[(ROWS,)](x, table, out := torch.empty_like(x), WIDTH)
        return out

    looked_up = function(forward, lambda grad, x: grad * table.diff()[x.long()])
    return train(looked_up, 8 * torch.rand(ROWS, WIDTH, device=device))


if __name__ == "__main__":
    device, *names = sys.argv[1:]
    reports = {name: [checked(globals()[name], device, fixed) for fixed in (False, True)] for name in names}
    pickle.dump(reports, sys.stdout.buffer)
