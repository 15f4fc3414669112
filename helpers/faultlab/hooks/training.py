"""Module calls, backward passes and loss scaling, outside compiled code; and where autograd has got to.

`nn.Module.__call__` is wrapped, and no hook added. That is quicker, it leaves nothing on a model to be copied or
pickled, and it does not turn off the fast paths that PyTorch skips when a module has hooks.
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import torch

from faultlab.hooks import Undo
from faultlab.hooks.patching import Subscribers, wrap_eager

Hook = Callable[[Callable[..., Any], Any, Any, Any], Any]  # is given (original, self, args, kwargs), and makes the call

graph_task: Callable[[], int] = torch._C._current_graph_task_id  # negative outside a backward pass
running_node: Callable[[], Any] = torch._C._current_autograd_node
is_tracing: Callable[[], Any] = torch._C._get_tracing_state  # under torch.jit.trace
gradient_hooks: Callable[[Any], Any] = attrgetter("_backward_hooks")
accumulation_hooks: Callable[[Any], Any] = attrgetter("_post_accumulate_grad_hooks")


def calls_forward_alone(module: torch.nn.Module) -> bool:
    """Whether calling the module runs its class's `forward`, and no hook, wrapper or compiled twin."""
    shared = torch.nn.modules.module
    return not (
        module._forward_pre_hooks
        or module._forward_hooks
        or shared._global_forward_pre_hooks
        or shared._global_forward_hooks
        or module._compiled_call_impl
        or "forward" in module.__dict__
    )


def last_node_number() -> int:
    """The number of the autograd node that this thread made last."""
    return torch._C._autograd._get_sequence_nr() - 1


def node_number(node: Any) -> int:
    return node._sequence_nr()


def nodes_behind(head: Any, seen: set[Any]) -> Iterator[Any]:
    """An autograd node and those that it leads to, but for the ones in `seen`, to which they are added."""
    waiting = [head]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += (earlier for earlier, _ in node.next_functions)


def leaves_of(tensor: Any) -> list[Any]:
    """The tensors in which a backward pass from this one accumulates gradients."""
    nodes = nodes_behind(tensor.grad_fn, set())
    return [node.variable for node in nodes if isinstance(node, torch._C._functions.AccumulateGrad)]


class _Method:
    """One wrapper on a method, whatever the number of subscribers. Each is handed the next as its `original`."""

    def __init__(self, owner: type, name: str) -> None:
        self._subscribers: Subscribers[Hook] = Subscribers(lambda: lambda: None, self._rebind)
        self._owner, self._name = owner, name
        self._unhook: Undo = lambda: None

    def __call__(self, hook: Hook) -> Undo:
        return self._subscribers.add(hook)

    def _rebind(self) -> None:
        self._unhook()
        if hooks := self._subscribers.all:
            chain = hooks[0]
            for outer in hooks[1:]:
                chain = partial(_through, outer, chain)
            self._unhook = wrap_eager(self._owner, self._name, chain)


def _through(outer: Hook, inner: Hook, original: Callable[..., Any], target: Any, args: Any, kwargs: Any) -> Any:
    return outer(lambda target, /, *args, **kwargs: inner(original, target, args, kwargs), target, args, kwargs)


on_module_call = _Method(torch.nn.Module, "__call__")
on_backward = _Method(torch.Tensor, "backward")
on_loss_scaling = _Method(torch.amp.GradScaler, "scale")
