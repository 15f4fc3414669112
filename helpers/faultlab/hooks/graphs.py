"""CUDA graphs: their captures and replays. A replay runs its kernels with no word to Python."""

import gc
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from faultlab.hooks import Undo
from faultlab.hooks.patching import Subscribers, undo_all, when_imported, wrap


def _ignore(graph: Any) -> None:
    pass


class Listener(NamedTuple):
    """Each is given the graph."""

    began: Callable[[Any], None] = _ignore  # its capture has just begun
    ending: Callable[[Any], None] = _ignore  # and is about to end
    ended: Callable[[Any], None] = _ignore
    replaying: Callable[[Any], None] = _ignore
    failed: Callable[[str], None] = _ignore  # given why graphs could not be hooked


def listen(listener: Listener) -> Undo:
    return _subscribers.add(listener)


def is_capturing() -> bool:
    """Whether this thread's current stream is being captured."""
    torch = sys.modules.get("torch")
    try:
        return bool(torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    except RuntimeError:  # the context has died
        return False


def is_inductors() -> bool:
    """Whether the caller was called, however indirectly, by Inductor's own management of graphs."""
    frame: Any = sys._getframe(1)
    while frame and not str(frame.f_globals.get("__name__")).startswith("torch._inductor."):
        frame = frame.f_back
    return frame is not None


class _Captures:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.collector_was_on = False
        self.under_way: weakref.WeakSet[Any] = weakref.WeakSet()


_captures = _Captures()
os.register_at_fork(after_in_child=_captures.__init__)  # type: ignore[misc]


@contextmanager
def holding_off() -> Iterator[bool]:
    """For a subscriber's own thread: no capture begins during this block. Gives whether none is under way."""
    with _captures.lock:
        yield not _captures.under_way


def _hook_graphs(module: ModuleType) -> Undo:
    def begin(original: Any, graph: Any, *args: Any, **kwargs: Any) -> None:
        from faultlab.hooks.operations import unseen

        with _captures.lock, unseen():  # it fills the random generator's own tensors, which are not the program's
            original(graph, *args, **kwargs)
            _captures.under_way.add(graph)
        # Subscribers make objects, which could set off the collector, and destroying an old graph spoils a capture.
        _captures.collector_was_on |= gc.isenabled()
        gc.disable()
        for listener in _subscribers.all:
            listener.began(graph)

    def end(original: Any, graph: Any) -> None:
        for listener in _subscribers.all:
            listener.ending(graph)
        try:
            original(graph)
        finally:
            _captures.under_way.discard(graph)
            if _captures.collector_was_on and not _captures.under_way:
                _captures.collector_was_on = False
                gc.enable()
        for listener in _subscribers.all:
            listener.ended(graph)

    def replay(original: Any, graph: Any) -> None:
        for listener in _subscribers.all:
            listener.replaying(graph)
        original(graph)

    hooks = {"capture_begin": begin, "capture_end": end, "replay": replay}
    return undo_all(*(wrap(module.CUDAGraph, name, hook) for name, hook in hooks.items()))


def _failed(why: str) -> None:
    for listener in _subscribers.all:
        listener.failed(why)


_subscribers: Subscribers[Listener] = Subscribers(lambda: when_imported("torch.cuda.graphs", _hook_graphs, _failed))
_own_nodes: weakref.WeakSet[Any] = weakref.WeakSet()


def on_pool_use(change: Callable[[int], object], failed: Callable[[str], None]) -> Undo:
    """Call `change(1)` before a graph may use its private pool, and `change(-1)` after.

    That is during a capture, and while Inductor warms up, records or replays under mode="reduce-overhead".
    """

    def begin(original: Any, *args: Any, **kwargs: Any) -> None:
        change(1)
        original(*args, **kwargs)

    def end(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        finally:
            change(-1)

    def captures(module: ModuleType) -> Undo:
        return undo_all(wrap(module.CUDAGraph, "capture_begin", begin), wrap(module.CUDAGraph, "capture_end", end))

    def run(original: Any, *args: Any, **kwargs: Any) -> Any:
        change(1)
        return end(original, *args, **kwargs)

    def trees(module: ModuleType) -> Undo:
        return wrap(module.CUDAGraphTreeManager, "run", run)

    return undo_all(
        when_imported("torch.cuda.graphs", captures, failed),
        when_imported("torch._inductor.cudagraph_trees", trees, failed),
    )


def record_anew(failed: Callable[[str], None]) -> Undo:
    """Have Inductor replay, under mode="reduce-overhead", only graphs that it recorded while this was in force.

    It records a graph anew when none of those it has fits. So we say that the others don't fit now, nor ours after.
    """

    def start(original: Any, node: Any, *args: Any, **kwargs: Any) -> None:
        _own_nodes.add(node)
        original(node, *args, **kwargs)

    def check(original: Any, node: Any, inputs: Any) -> Any:
        return original(node, inputs) if node in _own_nodes else _does_not_fit(inputs)

    def retire() -> None:
        for node in _own_nodes:
            node.check_invariants = _does_not_fit

    def install(module: ModuleType) -> Undo:
        for node in _own_nodes:
            vars(node).pop("check_invariants", None)
        kind = module.CUDAGraphNode
        return undo_all(retire, wrap(kind, "__init__", start), wrap(kind, "check_invariants", check))

    return when_imported("torch._inductor.cudagraph_trees", install, failed)


def _does_not_fit(inputs: Any) -> tuple[Any, Any]:
    from torch._inductor.cudagraph_utils import CheckInvariantStatus

    # The one mismatch that does not count towards Inductor's limit on recording again.
    return CheckInvariantStatus.ExpectedDeadIndicesBeforeGraphMismatch, lambda: "the bounds guard was switched"
