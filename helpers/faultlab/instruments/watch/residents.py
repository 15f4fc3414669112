"""Parameters and their gradients, which outlive a pass, so that all their scans can wait for one launch at its end."""

import weakref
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

    __slots__ = ("address", "extent", "gradient", "labels", "lane", "layout", "owner", "plan", "restless", "storage")
    plan: Plan

    def __init__(self, parameter: Tensor, label: Label, *, gradient: bool) -> None:
        self.owner, self.gradient = weakref.ref(parameter), gradient
        self.labels = (label,)
        self.restless = False
        self.lane: Any = None
        self.layout: tuple[Any, ...] = ()  # shape, strides and type
        self.address = self.storage = 0
        self.extent: int | None = None

    def still(self, version: int, address: int) -> Tensor | None:
        """The tensor, if no PyTorch operation has changed, moved or dropped it."""
        tensor = self.owner()
        if self.gradient and tensor is not None:
            tensor = tensor.grad
        if tensor is not None and version_of(tensor) == version and tensor.data_ptr() == address:
            return tensor
        self.restless, self.lane = True, None
        return None
