"""What the experiments share: their options, fixed inputs for `attend`, and errors against float64."""

import argparse

import torch
import torch._functorch.config
import torch._inductor.config
from model import ITEMS, SLOTS, WIDTH

# A graph that comes from the cache on disk skips the passes that we want to watch.
torch._inductor.config.fx_graph_cache = False
torch._functorch.config.enable_autograd_cache = False
# Scalar C++ will do. To probe for vector instructions, Inductor may import torch ten more times in every run.
torch._inductor.config.cpp.vec_isa_ok = False


def parser(description):
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--device", default="cpu")
    made.add_argument("--dtype", default=torch.float16, type=lambda name: getattr(torch, name))
    return made


def inputs(device, dtype, slots=SLOTS, items=ITEMS, width=WIDTH):
    """The same q, k and v every time."""
    random = torch.Generator().manual_seed(0)
    return [torch.randn(2, 4, rows, width, generator=random).to(device, dtype) for rows in (slots, items, items)]


def compiled(function, **options):
    """Compiled afresh, as one graph."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, **options)


def outcome(function, arguments, gradients):
    """The result and, if asked for, the gradients of all the arguments, in float64."""
    arguments = [each.detach().requires_grad_(gradients) for each in arguments]
    result = function(*arguments)
    if not gradients:
        return [result.double()]
    upstream = torch.linspace(-8, 8, result.numel()).sin().bfloat16().view(result.shape).to(result)
    slopes = torch.autograd.grad(result, arguments, upstream)
    return [result.detach().double(), torch.cat([each.flatten() for each in slopes]).double()]


def errors(function, reference, arguments, gradients=False):
    """How far `function` is, at most, from `reference` run uncompiled on the same numbers in float64."""
    exact = outcome(reference, [each.double() for each in arguments], gradients)
    got = outcome(function, arguments, gradients)
    return [(mine - true).abs().max().item() for mine, true in zip(got, exact, strict=True)]


def is_right(function, reference, arguments, gradients=False):
    """Whether `function` is within ten times the error that rounding gives `reference` itself."""
    mine, usual = (errors(each, reference, arguments, gradients) for each in (function, reference))
    return all(error <= 10 * rounding for error, rounding in zip(mine, usual, strict=True))
