"""What orders work on the GPU, and what the caching allocator hands out, from wherever in PyTorch it happens."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

import torch

from faultlab.hooks import Undo, gpu_trace
from faultlab.hooks.dynamo import uncompiled
from faultlab.hooks.patching import Subscribers, undo_all, wrap, wrap_eager


class Listener(Protocol):
    """Events and streams are handles. `device` is None for the current one."""

    def allocated(self, address: int) -> None: ...
    def storage_freed(self, key: int) -> None: ...  # by the storage's id; only when it is about to be resized
    def cache_emptied(self) -> None: ...
    def event_recorded(self, event: int, handle: int) -> None: ...
    def event_awaited(self, event: int, handle: int) -> None: ...
    def event_finished(self, event: int) -> None: ...
    def stream_finished(self, handle: int, device: int | None = None) -> None: ...
    def device_finished(self) -> None: ...


def listen(listener: Listener) -> Undo:
    with ExitStack() as stack:
        stack.callback(_subscribers.add(listener))
        stack.enter_context(gpu_trace.listening({"MemoryAllocation": listener.allocated}))  # by far the most frequent
        return stack.pop_all().close


def on_host_read(read: Callable[[str, Any], None]) -> Undo:
    """Call `read(method, tensor)` when the program reads a tensor by a method that is no operation."""

    def hook(name: str, original: Any, tensor: Any, args: Any, kwargs: Any) -> Any:
        read(name, tensor)
        return original(tensor, *args, **kwargs)

    return undo_all(*(wrap_eager(torch.Tensor, name, partial(hook, name)) for name in ("numpy", "tolist")))


@uncompiled
def _tell(event: str, *arguments: Any) -> None:
    for listener in _subscribers.all:
        getattr(listener, event)(*arguments)


def _install() -> Undo:
    def query_event(original: Any, event: Any) -> bool:
        if finished := original(event):
            _tell("event_finished", event.cuda_event)
        return finished

    def query_stream(original: Any, stream: Any) -> bool:
        if finished := original(stream):
            _tell("stream_finished", stream.cuda_stream, stream.device_index)
        return finished

    def resize_storage(original: Any, storage: Any, size: int) -> Any:
        _tell("storage_freed", id(storage))
        return original(storage, size)

    def empty_cache(original: Any) -> None:
        original()
        _tell("cache_emptied")

    traced = {
        "EventRecord": "event_recorded",
        "EventWait": "event_awaited",
        "EventSynchronization": "event_finished",
        "StreamSynchronization": "stream_finished",
        "DeviceSynchronization": "device_finished",
    }
    with ExitStack() as stack:
        stack.enter_context(gpu_trace.listening({name: partial(_tell, event) for name, event in traced.items()}))
        stack.callback(wrap(torch.cuda.Event, "query", query_event))
        stack.callback(wrap(torch.cuda.Stream, "query", query_stream))
        stack.callback(wrap(torch.UntypedStorage, "resize_", resize_storage))
        stack.callback(wrap(torch._C, "_cuda_emptyCache", empty_cache))
        return stack.pop_all().close


_subscribers: Subscribers[Listener] = Subscribers(_install)
