"""What PyTorch's GPU kernels assert about their arguments, tested before an operation is run again on other values.

On a CPU a bad index or probability raises an error. On a GPU it ruins the process's context, and so ends the program.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from faultlab.hooks.operations import Call, Operator
from faultlab.hooks.reruns import has_a_fake

Holds = Callable[..., bool]  # is given an operation's positional arguments


def guarded(operator: Operator, call: Call) -> Call:
    """`call`, wrapped to raise an error where the GPU's kernel would fail its assertion."""
    if (holds := assertion_of(operator.name)) is None:
        return call

    def checked(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(args[0], Tensor) and args[0].is_cuda and not has_a_fake(args) and not holds(*args):
            raise RuntimeError(f"{operator.name} was given a value that is out of its range")
        return call(args, kwargs)

    return checked


@cache
def assertion_of(name: str) -> Holds | None:
    return next((holds for names, holds in _ASSERTIONS.items() if re.fullmatch(f"aten::(?:{names})_?", name)), None)


def _within(values: Any, low: float, high: float) -> bool:
    """Both ends are allowed, and NaN is not."""
    if not isinstance(values, Tensor) or not values.numel():
        return True
    least, most = torch.aminmax(values.detach())
    return low <= least.item() and most.item() <= high


def _along(tensor: Tensor, dim: int, index: Tensor, *_: Any) -> bool:
    return _within(index, 0, (tensor.shape[dim] if tensor.dim() else 1) - 1)


def _from_either_end(index: Tensor, size: int) -> bool:
    return _within(index, -size, size - 1)


def _indexed(tensor: Tensor, indices: Sequence[Tensor | None], *_: Any) -> bool:
    dim = 0
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask and not _from_either_end(index, tensor.shape[dim]):
            return False
        dim += index.dim() if index is not None and is_mask else 1
    return True


def _classes(
    scores: Tensor, target: Tensor, weight: Any = None, reduction: int = 1, ignored: int = -100, *_: Any
) -> bool:
    classes = scores.shape[min(1, scores.dim() - 1)]
    return target.is_floating_point() or _within(target[target != ignored], 0, classes - 1)


def _weights(weights: Tensor, *_: Any) -> bool:
    return _within(weights, 0, torch.finfo(weights.dtype).max) and bool(weights.any(-1).all())


_ASSERTIONS: dict[str, Holds] = {
    "gather|scatter(_add|_reduce)?|index_(select|add|copy|reduce)": _along,
    "index_fill": lambda tensor, dim, index, *_: _from_either_end(index, (tensor.shape or [1])[dim]),
    "take|put": lambda tensor, index, *_: _from_either_end(index, tensor.numel()),
    "_?(unsafe_)?index(_put(_impl)?)?": _indexed,
    "_?embedding(_bag(_forward_only)?)?": lambda table, index, *_: _within(index, 0, len(table) - 1),
    "one_hot": lambda index, classes=-1: _within(index, 0, classes - 1 if classes >= 0 else torch.inf),
    "nll_loss(2d|_nd)?(_forward)?|cross_entropy_loss": _classes,
    "binary_cross_entropy": lambda chances, target, *_: _within(chances, 0, 1) and _within(target, 0, 1),
    "bernoulli": lambda first, *rest: _within(rest[0] if rest else first, 0, 1),
    "multinomial": _weights,
    "poisson": lambda rates, *_: _within(rates, 0, torch.inf),
    "repeat_interleave": lambda first, *rest: _within(rest[0] if rest else first, 0, torch.inf),
    "masked_scatter": lambda tensor, mask, source: int(mask.expand_as(tensor).sum()) <= source.numel(),
    "_assert_async": lambda condition, *_: bool(condition),
}
