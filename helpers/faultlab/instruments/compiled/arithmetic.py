"""The ways in which a reference run does its operations: as they are, in a wider type, or with other rounding.

Each is kept to our own copies, and within the budget.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from faultlab.hooks.ambient import is_ordinary
from faultlab.hooks.operations import Call, Effect, Operator
from faultlab.hooks.reruns import is_traced
from faultlab.hooks.tensors import tensors_in
from faultlab.instruments import assertions
from faultlab.instruments.compiled import Undecided
from faultlab.instruments.compiled.copies import WIDER, ledger

_FULL_ULPS = 16  # of noise in float32 and float64, where a compiler may use another formula; 1 in the half types
_TF32_EPS = 2.0**-10
_PRODUCT = re.compile(r"mm$|addmv|aten::(mv|dot|linear|matmul|einsum)$|conv(olution|\dd)|attention")
_CHANCE = re.compile(r"aten::(sigmoid_?|(_|_safe_)?softmax)$")  # no rounding takes these out of [0, 1]
_ANY_ORDER = re.compile(r"aten::(topk|sort)$")
_LAST_WINS = re.compile(r"aten::_?(unsafe_)?(index_put|scatter|index_copy|put)(_impl)?_?$")
_RANDOM = re.compile(
    "rand|normal|uniform|bernoulli|dropout|multinomial|exponential|poisson|cauchy|geometric|rrelu|gamma"
)


@dataclass(frozen=True)
class Arithmetic:
    wide: bool = False
    noise: "Noise | None" = None
    observe: Callable[[Operator, Any], None] | None = None

    def bind(self, operator: Operator, call: Call) -> Call:
        plain, call = call, assertions.guarded(operator, call)
        if self.wide:
            call = _widened(operator, call)
        if self.noise:
            call = _unsettled(operator, call, self.noise)

        def confined(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if is_traced():  # as flex attention and `cond` trace their functions, for the backward pass
                return plain(args, kwargs)
            if "c10d" in operator.name:
                raise Undecided("it talks to other ranks")
            given = [(one, how) for value, how, _ in operator.operands(args, kwargs) for one in _tensors(value)]
            if any(how == "write" and one.numel() and not ledger.owns(one) for one, how in given):
                raise Undecided("it writes to a tensor that could not be copied beforehand")
            if any(one.requires_grad and one.numel() and not ledger.owns(one) for one, _ in given):
                raise Undecided("it uses a parameter that could not be copied beforehand")
            storages = [one.untyped_storage() for one, _ in given if "lift_fresh" not in operator.name]
            result = call(args, kwargs)
            for one in _tensors(result):
                if not any(one.untyped_storage() is storage for storage in storages):
                    ledger.charge(one)
            if self.observe and operator.effect is Effect.COMPUTES:
                self.observe(operator, result)
            return result

        return confined


def _tensors(value: Any) -> list[Tensor]:
    return [tensor for _, tensor in tensors_in(value) if is_ordinary(tensor)]


def _wider(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype in WIDER:
        return value.to(WIDER[value.dtype])
    return WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def _mapped(change: Callable[[Any], Any], args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return tuple(map_aggregate(args, change)), dict(map_aggregate(kwargs, change))


def _widened(operator: Operator, call: Call) -> Call:
    def wide(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        reinterprets = operator.name == "aten::view" and isinstance(args[-1], torch.dtype)
        if reinterprets or not (operator.name.startswith(("aten::", "prim")) or operator.name == "flex_attention"):
            raise Undecided("it depends on its types")
        if operator.effect is Effect.NONE:
            return call(args, kwargs)
        result = call(*_mapped(_wider, args, kwargs))
        return _wider(result)  # a factory's, if it was given no type

    return wide


class Noise:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def on(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self.seed)
        return self._generators[device]

    def like(self, tensor: Tensor) -> Tensor:
        """Between -1 and 1."""
        device = tensor.device
        return torch.rand(tensor.shape, generator=self.on(device), device=device, dtype=torch.float32).mul_(2).sub_(1)


def _unsettled(operator: Operator, call: Call, noise: Noise) -> Call:
    """Varies all that a correct compiler may: rounding, unwritten memory, and the order of ties."""

    def unwritten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = call(args, kwargs)
        if noise.seed % 2 and result.is_floating_point():  # a number may be lost beside what the eager run found there
            return result.fill_(torch.nan)
        return result.copy_(noise.like(result).mul_(100))

    def any_order(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        at = 2 if operator.name == "aten::topk" else 1
        dim = args[at] if len(args) > at else kwargs.get("dim", -1)
        if kwargs.get("stable") or "values" in kwargs or not args[0].dim():
            return call(args, kwargs)
        order = torch.randperm(args[0].shape[dim], generator=noise.on(args[0].device), device=args[0].device)
        values, indices = call((args[0].index_select(dim, order), *args[1:]), kwargs)
        return values, order[indices]

    def last_wins(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _writes_twice(operator.name, args, kwargs):
            raise Undecided("it writes one element from several indices, and any of them may win")
        return rounded(args, kwargs)

    def rounded(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = _tensors([args, kwargs])
        exact: list[Any] = []
        if operator.name.startswith("aten::") and not any(one.dtype == torch.float64 for one in given):
            try:
                ledger.expect(8 * sum(one.numel() for one in given))
                exact = _tensors(call(*_mapped(_wider_copy, args, kwargs)))
            except RuntimeError:  # it has no such kernel
                exact = []
        result = call(args, kwargs)
        made = _tensors(result) or [
            one for value, how, _ in operator.operands(args, kwargs) if how == "write" for one in _tensors(value)
        ]
        for at, one in enumerate(made):
            if one.is_floating_point() and one.element_size() > 1 and one.numel() and is_its_own(one, given):
                _disturb(one, exact[at] if len(exact) == len(made) else None, operator.name, noise)
        return result

    def is_its_own(one: Tensor, given: list[Tensor]) -> bool:
        is_given = any(one.untyped_storage() is other.untyped_storage() for other in given)
        return (writes or not is_given) and 0 not in one.stride()

    writes = any(access == "write" for _, _, access in operator.parameters or ())
    if operator.effect is Effect.ALLOCATES:
        return call if "resize" in operator.name else unwritten
    if operator.effect is not Effect.COMPUTES or _RANDOM.search(operator.name):
        return call
    return any_order if _ANY_ORDER.match(operator.name) else last_wins if _LAST_WINS.match(operator.name) else rounded


def _wider_copy(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) and value.dtype not in WIDER else _wider(value)


def _disturb(result: Tensor, exact: Tensor | None, name: str, noise: Noise) -> None:
    """Only where the operation had to round: an exact tie or a whole number must stay one."""
    result = result.data
    rounds = (result != exact) if exact is not None and exact.shape == result.shape else (result != result.round())
    step = torch.finfo(result.dtype).eps * (1 if result.element_size() == 2 else _FULL_ULPS)
    size = result.abs().to(torch.promote_types(result.dtype, torch.float32)).nan_to_num_(0, 0, 0)
    if _PRODUCT.search(name):  # its terms cancel, so its error does not shrink with it
        size += size.mean()
        step = max(step, _TF32_EPS) if result.dtype == torch.float32 and _may_be_reduced(name, result) else step
    result.copy_(result + size.mul_(step).mul_(noise.like(result)).mul_(rounds))
    if _CHANCE.search(name):
        result.clamp_(0, 1)


def _may_be_reduced(name: str, result: Tensor) -> bool:
    """Whether the program lets a float32 product be made at a lower precision."""
    backends = torch.backends
    if not result.is_cuda:
        return backends.mkldnn.matmul.fp32_precision not in ("none", "ieee")
    return (backends.cudnn.conv if "conv" in name else backends.cuda.matmul).fp32_precision == "tf32"


def _writes_twice(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    target, source = args[0], args[2 if "put" in name else 3]
    accumulates = "reduce" in kwargs or kwargs.get("accumulate") or ("put" in name and any(args[3:4]))
    if accumulates or not isinstance(source, Tensor) or source.numel() < 2:
        return False
    places = torch.arange(target.numel(), device=target.device).view(target.shape)
    if "index_put" in name:
        written = torch.ops.aten.index(places, args[1])
    else:
        written = places.gather(args[1], args[2]) if "scatter" in name else args[1 if "put" in name else 2]
    return written.unique().numel() < written.numel()
