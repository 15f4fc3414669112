"""Which of its tensors an operation reads, and which it only writes."""

import re
from typing import Any

import torch
from torch import Tensor

from faultlab.hooks.operations import Operator
from faultlab.hooks.tensors import PLAIN

_OVERWRITES = re.compile(
    r"aten::((_foreach_)?(copy|zero)|fill|normal|uniform|bernoulli|random|exponential|cauchy|geometric|log_normal)_$"
)
_PLACES = re.compile(r"aten::(_?index_put(_impl)?|index_copy|index_fill|masked_fill|masked_scatter|scatter|put)_$")
_TORCHS = re.compile(r"(aten|prims?|profiler|inductor|mkldnn|mkl|onednn|quantized|fsdp|streams)::")
_COLLECTIVES = re.compile(r"_?c10d|_dtensor::|symm_mem::")


def is_collective(operator: Operator) -> bool:
    return bool(_COLLECTIVES.match(operator.name))


def is_custom(operator: Operator) -> bool:
    return operator.parameters is not None and not _TORCHS.match(operator.name) and not is_collective(operator)


class Roles:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self.can_repeat = operator.name.startswith("aten::") and not re.search("assert|print", operator.name)
        # Whether it writes every element of its targets, and reads none. Those of `out=` are keywords.
        self.overwrites = bool(_OVERWRITES.match(operator.name)) or (
            self.can_repeat and not operator.name.endswith("_")
        )
        self._keeps_statistics = operator.name.endswith("batch_norm")  # which their schemas do not admit
        self._places = bool(_PLACES.match(operator.name))
        self._in_place = operator.name.endswith("_") or not self.can_repeat

    def split(self, args: Any, kwargs: Any) -> tuple[list[Tensor], list[Tensor]]:
        """The tensors that it reads, and those that it writes."""
        combines = any(arg is True or isinstance(arg, str) for arg in (*args[2:], *kwargs.values()))
        only_writes = self.overwrites if not self._places else not combines
        read, written = [], []
        for value, access, name in self._operator.operands(args, kwargs):
            if access == "write":
                written += plain(value)
            if access != "write" or not (only_writes and (self._in_place or name in kwargs)):
                read += plain(value)
        return read, written + (plain(args[3:5]) if self._keeps_statistics else [])


def plain(value: Any) -> list[Tensor]:
    """The ordinary tensors in a value that have memory on a CPU or a GPU."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in plain(item)]
    if type(value) not in PLAIN or not (value.is_cpu or value.is_cuda) or value.is_nested or value.is_quantized:
        return []
    try:
        return [value] if value.numel() and not value.is_neg() and value.untyped_storage().data_ptr() else []
    except RuntimeError:  # it is sparse, or one of functorch's wrappers
        return []


def capacity(tensor: Tensor) -> int:
    """The bytes of its storage, if it is an ordinary tensor."""
    return tensor.untyped_storage().nbytes() if type(tensor) in PLAIN and tensor.layout is torch.strided else 0


def is_whole(tensor: Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes()
