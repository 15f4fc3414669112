"""Seeing every PyTorch operation, and working out from its schema which tensors it reads and writes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from faultlab.instruments.untraced import uncompiled

Operand = tuple[Any, str | None, str | None]  # a tensor or a collection of them; its access; its argument's name

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_NO_KERNEL = re.compile(
    r"prim::|profiler::|aten::(_unsafe_view|unsafe_(split|chunk).*|set_|sym_.*|size|stride|numel|dim|storage_offset"
    r"|is_(pinned|same_size|set_to|contiguous|coalesced)|_has_(compatible_shallow_copy_type|same_storage_numel))$"
)
_NO_WRITE = re.compile(r"aten::((new_)?empty(_.*)?|resize_(as_)?)$")
_SHAPE_ONLY = re.compile(r"aten::(new_.*|.*_like|resize_(as_)?)$")


class Plan(NamedTuple):
    """What an operator does with its arguments and results."""

    operator: Any
    name: str
    arguments: tuple[tuple[int, str, str], ...] | None = ()  # position, name, access; None: no schema, so all are read
    result: str | None = "write"  # None: only allocated
    special: str | None = None  # "skip", "decompose" or "record_stream"

    def operands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Operand]:
        if self.arguments is None:
            return [(value, "read", None) for value in (*args, *kwargs.values())]
        given = len(args)
        return [(args[at] if at < given else kwargs.get(name), access, name) for at, name, access in self.arguments]


def plan_for(operator: Any) -> Plan:
    if not isinstance(operator, torch._ops.OpOverload):
        return Plan(operator, operator.name(), None)
    schema = operator._schema
    name = schema.name
    if name == "aten::record_stream":
        return Plan(operator, name, special="record_stream")
    if operator.is_view and torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE):
        return Plan(operator, name, special="decompose")  # `to` and `reshape` may copy, and inference mode shows them
    result = None if _NO_WRITE.match(name) else "write"
    if result and (_NO_KERNEL.match(name) or torch.Tag.inplace_view in operator.tags):
        return Plan(operator, name, special="skip")
    if operator.is_view and name.startswith("aten::"):
        return Plan(operator, name, special="skip")
    arguments = tuple(
        (at, argument.name, "write" if argument.alias_info and argument.alias_info.is_write else "read")
        for at, argument in enumerate(schema.arguments)
        if "Tensor" in str(argument.type) and (argument.is_out or not _SHAPE_ONLY.match(name))
    )
    return Plan(operator, name, arguments, result)


class Observer(Protocol):
    def before(self, name: str, operands: list[Operand]) -> Any: ...
    def after(self, operation: Any, result: Any, access: str | None) -> None: ...
    def record_stream(self, tensor: Any, stream: Any) -> None: ...


class Operations(TorchDispatchMode):
    """The autograd engine takes this mode with it to its own threads; any other thread must enter it by itself."""

    supports_higher_order_operators = True

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self.observer: Observer | None = observer
        self._plans: dict[int, Plan] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would quietly run everything eagerly

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `uncompiled` does it for less

    @contextmanager
    def on_this_thread(self) -> Iterator[None]:
        # `with self` keeps process-wide flags on a stack, which threads would mix up.
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            depth = torch._C._len_torch_dispatch_stack()
            if depth and torch._C._get_dispatch_stack_at(depth - 1) is self:
                torch._C._pop_torch_dispatch_stack(None)

    @uncompiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        observer = self.observer
        plan = self._plans.get(id(func))
        if plan is None:
            plan = self._plans[id(func)] = plan_for(func)
        if observer is None or plan.special == "skip":
            return _call(func, args, kwargs)
        if plan.special == "decompose":
            if types:
                return _call(func, args, kwargs)
            with self.on_this_thread():
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if plan.special == "record_stream":
            observer.record_stream(*args)
            return _call(func, args, kwargs)
        # Arguments are noted first, because the operation may itself wait for its stream, as `.item()` does.
        operation = observer.before(plan.name, plan.operands(args, kwargs))
        result = None
        try:
            result = _call(func, args, kwargs)
            return result
        finally:
            observer.after(operation, result, plan.result)


def _call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return func(*args, **kwargs)
    except RuntimeError as error:
        if "Expected a value of type 'Tensor'" not in str(error):
            raise
    # A tensor that stands for a number, such as a TorchScript constant, reaches a mode as that number.
    kinds = {int: torch.int64, float: torch.float64, bool: torch.bool, complex: torch.complex128}
    restored = [
        torch.scalar_tensor(value, dtype=kinds[type(value)], device="cpu")
        if type(value) in kinds and str(argument.type) == "Tensor"
        else value
        for value, argument in zip(args, func._schema.arguments, strict=False)
    ]
    return func(*restored, **kwargs)
