"""What it takes to call the program's own Python code again, from a hook, without torch or Triton keeping a trace."""

import copy
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from faultlab.hooks.patching import wrap

_MODES = torch._C._TorchDispatchModeKey


def is_traced() -> bool:
    """Whether an operation here goes into a graph, or is given tensors without values."""
    return any(torch._C._get_dispatch_mode(key) for key in (_MODES.FAKE, _MODES.PROXY, _MODES.FUNCTIONAL))


def has_a_fake(values: Any) -> bool:
    """Whether a tensor among them has no values. Flex attention runs its functions on such tensors with no mode on."""
    return any(map(torch._subclasses.fake_tensor.is_fake, torch.utils._pytree.tree_leaves(values)))


def is_eager() -> bool:
    """Whether tensors here have values, and nothing is tracing or transforming what is done with them."""
    transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    return not (is_traced() or transformed or torch._C._get_tracing_state())


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Dense, on the CPU or a GPU, of no subclass, and with its memory."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    if not (tensor.is_cpu or tensor.is_cuda) or not torch._C._has_storage(tensor) or tensor._is_zerotensor():
        return False
    if tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        return False
    is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor)
    return not is_wrapper and not is_released(tensor)


def is_released(tensor: torch.Tensor) -> bool:
    """Whether its storage has been shrunk to nothing, as a sharded parameter's is between its uses."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)
    return is_plain and tensor.numel() > 0 and not tensor.untyped_storage().nbytes()


@contextmanager
def aside() -> Iterator[None]:
    """For an instrument's own work. No dispatch mode hears of it, and autograd and autocast are off."""
    with ExitStack() as stack:
        stack.enter_context(_disable_current_modes())
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(torch._C._DisableAutocast())
        if torch._C._autograd._top_saved_tensors_default_hooks(True):  # a checkpoint counts what is saved
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved))
        if torch.cuda.is_initialized() and (mode := torch.cuda.get_sync_debug_mode()):
            torch.cuda.set_sync_debug_mode(0)
            stack.callback(torch.cuda.set_sync_debug_mode, mode)
        yield


@contextmanager
def without_tuning() -> Iterator[None]:
    """torch.compile runs code eagerly, and Triton's autotuner uses the choice that it made for any other dtypes."""
    thread = threading.get_ident()

    def run(original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread:
            tuner = copy.copy(tuner)
            tuner.cache = _AnyDtype(tuner.cache)
        return original(tuner, *args, **kwargs)

    with ExitStack() as stack:
        if "torch._dynamo.decorators" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if autotuner := sys.modules.get("triton.runtime.autotuner"):
            stack.callback(wrap(autotuner.Autotuner, "run", run))
        yield


class _AnyDtype(dict[Any, Any]):
    def __contains__(self, key: Any) -> bool:
        if not super().__contains__(key):
            for choice in [choice for known, choice in self.items() if _untyped(known) == _untyped(key)][:1]:
                self[key] = choice
        return super().__contains__(key)


def _untyped(key: tuple[Any, ...]) -> list[Any]:
    return [part for part in key if not str(part).startswith("torch.")]


def set_version(tensor: torch.Tensor, version: int) -> None:
    torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))
