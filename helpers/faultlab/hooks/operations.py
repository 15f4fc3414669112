"""Every PyTorch operation, through one dispatch mode. Each subscriber binds once to each operator.

What a subscriber does with tensors is not dispatched again, so subscribers never see each other's work.
"""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from faultlab.hooks import Undo
from faultlab.hooks.dynamo import uncompiled
from faultlab.hooks.patching import Subscribers, undo_all, wrap
from faultlab.hooks.tensors import PLAIN

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_NO_KERNEL = re.compile(
    r"prim::|profiler::|aten::(_unsafe_view|unsafe_(split|chunk).*|set_|sym_.*|size|stride|numel|dim|storage_offset"
    r"|is_(pinned|same_size|set_to|contiguous|coalesced)|_has_(compatible_shallow_copy_type|same_storage_numel))$"
)
_NO_WRITE = re.compile(r"aten::((new_)?empty(_.*)?|resize_(as_)?)$")
_SHAPE_ONLY = re.compile(r"aten::(new_.*|.*_like|resize_(as_)?)$")
# Half of a model's operations are these views. A method reaches the same kernel in half the time of its operator.
_VIEW_METHODS = {
    getattr(getattr(torch.ops.aten, name), overload or "default"): getattr(torch._C.TensorBase, name)
    for name, _, overload in (
        one.partition(".")
        for one in ("t", "view", "detach", "permute", "unsqueeze", "transpose.int", "select.int", "squeeze.dim")
    )
}


class Effect(Enum):
    COMPUTES = "computes"
    ALLOCATES = "allocates"  # its result is memory that nobody has written
    NONE = "none"  # a view, or a question about a tensor's shape
    RECORDS_STREAM = "records a stream"


Operand = tuple[Any, str | None, str | None]  # a tensor or a collection of them; "read" or "write"; its argument's name


class Operator(NamedTuple):
    """What an operator does with its arguments and results."""

    name: str  # as in "aten::add"
    effect: Effect
    parameters: tuple[tuple[int, str, str], ...] | None  # position, name and access of its tensors; None: no schema
    overload: Any = None  # the operator itself
    is_random: bool = False

    @property
    def has_tensors(self) -> bool:
        """Whether it takes or returns any. Importing torchvision calls one that only gives a version number."""
        return self.overload is None or "Tensor" in str(self.overload._schema)

    def operands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Operand]:
        if self.parameters is None:
            return [(value, "read", None) for value in (*args, *kwargs.values())]
        given = len(args)
        return [(args[at] if at < given else kwargs.get(name), access, name) for at, name, access in self.parameters]


Call = Callable[[tuple[Any, ...], dict[str, Any]], Any]
Bind = Callable[[Operator, Call], Call]  # returns what to call in place of `call`, or `call` itself to pay nothing
# An operator's call; a quicker one, if nobody listens; whether it is a view that may copy; and the operator itself.
_Bound = tuple[Call, Callable[..., Any] | None, bool, Any]


def listen(bind: Bind) -> Undo:
    """Operations on this thread, on threads that start later, and in their backward passes."""
    return undo_all(_subscribers.add(bind), _mode.enter_thread())


@contextmanager
def alone(bind: Bind) -> Iterator[None]:
    """For a self-test that a subscriber runs: this thread's operations go to `bind`."""
    leave = _Mode(lambda: [bind]).enter_thread()
    try:
        yield
    finally:
        leave()


@contextmanager
def unseen() -> Iterator[None]:
    """For an instrument's own work on tensors, outside an operation: no subscriber or subclass hears of it."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        yield


def is_listening() -> bool:
    """Whether an operation here would be heard, as one inside another or in an instrument's own work is not."""
    excluded = torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)
    return not excluded and any(mode is _mode for mode in _stack())


def describe(func: Any) -> Operator:
    if not isinstance(func, torch._ops.OpOverload):
        return Operator(func.name(), Effect.COMPUTES, None)
    schema = func._schema
    name = schema.name
    if name == "aten::record_stream":
        effect = Effect.RECORDS_STREAM
    elif _NO_WRITE.match(name):
        effect = Effect.ALLOCATES
    elif _NO_KERNEL.match(name) or torch.Tag.inplace_view in func.tags or (func.is_view and name.startswith("aten::")):
        effect = Effect.NONE
    else:
        effect = Effect.COMPUTES
    parameters = tuple(
        (at, argument.name, "write" if argument.alias_info and argument.alias_info.is_write else "read")
        for at, argument in enumerate(schema.arguments)
        if "Tensor" in str(argument.type) and (argument.is_out or not _SHAPE_ONLY.match(name))
    )
    return Operator(name, effect, parameters, func, torch.Tag.nondeterministic_seeded in func.tags)


class _Mode(TorchDispatchMode):
    """The autograd engine takes this mode with it to its own threads; any other thread must enter it by itself."""

    supports_higher_order_operators = True

    def __init__(self, subscribers: Callable[[], Sequence[Bind]]) -> None:
        super().__init__()
        self.calls: dict[int, _Bound] = {}  # by the operator's id
        self._subscribers = subscribers
        self._entries = threading.local()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would quietly run everything eagerly

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `uncompiled` does it for less

    def enter_thread(self) -> Undo:
        # `with self` keeps process-wide flags on a stack, which threads would mix up.
        entries = vars(self._entries).setdefault("open", [])
        if not any(mode is self for mode in _stack()):
            torch._C._push_on_torch_dispatch_stack(self)
        entries.append(None)

        def leave() -> None:
            entries.pop()
            if not entries and _stack()[-1:] == [self]:  # under someone else's mode it stays, and does nothing
                torch._C._pop_torch_dispatch_stack(None)

        return leave

    @uncompiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, run, may_copy, _ = self.calls.get(id(func)) or self._bind(func)
        if may_copy and not types:
            torch._C._push_on_torch_dispatch_stack(self)
            try:
                return func._op_dk(_COMPOSITE, *args, **(kwargs or {}))
            finally:
                torch._C._pop_torch_dispatch_stack(None)
        if run and not kwargs and type(args[0]) in PLAIN:
            return run(*args)
        return call(args, kwargs or {})

    def _bind(self, func: Any) -> _Bound:
        operator, unheard = describe(func), _caller(func)
        call = unheard
        for bind in self._subscribers():
            call = bind(operator, call)
        # `to` and `reshape` count as views but may copy, and inference mode shows them whole.
        may_copy = getattr(func, "is_view", False) and torch._C._dispatch_has_kernel_for_dispatch_key(
            func.name(), _COMPOSITE
        )
        bound = self.calls[id(func)] = call, _VIEW_METHODS.get(func) if call is unheard else None, may_copy, func
        return bound


def _stack() -> list[Any]:
    return [torch._C._get_dispatch_stack_at(at) for at in range(torch._C._len_torch_dispatch_stack())]


def _caller(func: Any) -> Call:
    run = func._op if type(func) is torch._ops.OpOverload else func  # its `__call__` only passes on

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return run(*args, **kwargs)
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

    return call


def _run_thread(original: Any, thread: threading.Thread) -> None:
    leave = _mode.enter_thread()
    try:
        original(thread)
    finally:
        leave()


_mode = _Mode(lambda: _subscribers.all)
_subscribers: Subscribers[Bind] = Subscribers(
    lambda: wrap(threading.Thread, "_bootstrap_inner", _run_thread), _mode.calls.clear
)
