"""CUDA graphs replay the kernels that were captured: twins if the guard was on then, and originals if it was not."""

import sys
import weakref
from types import ModuleType
from typing import Any

from faultlab.instruments.guard.launchers import Replace
from faultlab.instruments.guard.monitor import monitor
from faultlab.instruments.untraced import untraced

_guarded_graphs: weakref.WeakSet[Any] = weakref.WeakSet()
_guarded_nodes: weakref.WeakSet[Any] = weakref.WeakSet()


def is_capturing() -> bool:
    torch = sys.modules.get("torch")
    try:
        return bool(torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    except RuntimeError:  # the context has died
        return False


def hook_graphs(module: ModuleType, replace: Replace) -> None:
    capture_begin, replay = module.CUDAGraph.capture_begin, module.CUDAGraph.replay

    def guarded_capture_begin(graph: Any, *arguments: Any, **options: Any) -> None:
        _guarded_graphs.add(graph)
        capture_begin(graph, *arguments, **options)

    @untraced
    def guarded_replay(graph: Any) -> None:
        if graph in _guarded_graphs:
            monitor.news.counts["graph replays"] += 1
        else:
            monitor.note("a CUDA graph's replay", "it was captured before the guard began; capture it under the guard")
        replay(graph)

    replace(module.CUDAGraph, "capture_begin", guarded_capture_begin)
    replace(module.CUDAGraph, "replay", guarded_replay)


def hook_graph_trees(module: ModuleType, replace: Replace) -> None:
    """Under mode="reduce-overhead", Inductor records a graph anew when none of those it has fits.

    So we say that unguarded ones don't fit while the guard is on, and `retire_nodes` that guarded ones don't after.
    """
    start, check = module.CUDAGraphNode.__init__, module.CUDAGraphNode.check_invariants

    def guarded_start(node: Any, *arguments: Any, **options: Any) -> None:
        _guarded_nodes.add(node)
        start(node, *arguments, **options)

    replace(module.CUDAGraphNode, "__init__", guarded_start)
    replace(
        module.CUDAGraphNode,
        "check_invariants",
        lambda node, inputs: check(node, inputs) if node in _guarded_nodes else _does_not_fit(inputs),
    )
    for node in _guarded_nodes:
        vars(node).pop("check_invariants", None)


def retire_nodes() -> None:
    for node in _guarded_nodes:
        node.check_invariants = _does_not_fit


def _does_not_fit(inputs: Any) -> tuple[Any, Any]:
    from torch._inductor.cudagraph_utils import CheckInvariantStatus

    # The one mismatch that does not count towards Inductor's limit on recording again.
    return CheckInvariantStatus.ExpectedDeadIndicesBeforeGraphMismatch, lambda: "the bounds guard was switched"
