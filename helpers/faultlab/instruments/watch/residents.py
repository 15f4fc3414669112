"""Parameters and their gradients, which outlive a pass, so that all their scans can wait for one launch at its end."""

import weakref
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from faultlab.hooks.tensors import version_of
from faultlab.instruments.watch.layers import Label
from faultlab.instruments.watch.slots import Plan


class Resident:
    """A parameter, or its gradient.

    Its first scan is made on time, as a trial. If the tensor is still the same when that pass ends, it gets a `lane`,
    and later scans may wait. One that the program changes within a pass, as sharding and offloading do, is `restless`.
    """

    __slots__ = "address fields gradient labels lane layout owner plan restless traits version".split()  # noqa: SIM905
    plan: Plan

    def __init__(self, parameter: Tensor, label: Label, *, gradient: bool) -> None:
        self.owner: Any = weakref.ref(parameter)
        self.labels, self.gradient = (label,), gradient
        self.restless = False
        self.lane: Any = None
        self.layout: tuple[Any, ...] = ()  # shape, strides and type
        self.fields: tuple[Any, ...] = ()  # of a scan that waits, at this address and with these traits
        self.address = self.traits = self.version = 0

    def still(self) -> Tensor | None:
        """The tensor, if no PyTorch operation has changed, moved or dropped it since its scan was due."""
        tensor = self.owner()
        if self.gradient and tensor is not None:
            tensor = tensor.grad
        if tensor is not None and version_of(tensor) == self.version and tensor.data_ptr() == self.address:
            return tensor
        self.restless, self.lane = True, None
        return None


def unchanged(residents: Sequence[Resident]) -> tuple[Sequence[Resident], list[Tensor]]:
    """Those that are still as they were, and their tensors."""
    tensors = [one.still() if one.lane else None for one in residents]
    kept = [tensor for tensor in tensors if tensor is not None]
    if len(kept) < len(tensors):
        residents = [one for one, tensor in zip(residents, tensors, strict=True) if tensor is not None]
    return residents, kept
