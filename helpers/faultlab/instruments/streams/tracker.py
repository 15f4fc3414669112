"""Turns what the hooks see (tensors, handles, callbacks from any thread) into entries in the ledger.

`follow`, `allocated` and `storage_freed` run thousands of times in a training step. They take no lock, and only jot
things down, in steps that the GIL makes atomic. Whatever could be a race goes to a method marked `hook`.
"""

import functools
import math
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import get_ident
from typing import Any

import torch

from faultlab.hooks.allocator import Cuda
from faultlab.hooks.dynamo import uncompiled
from faultlab.hooks.extents import is_dense
from faultlab.hooks.frames import Stack, Stacks, for_an_instrument
from faultlab.hooks.operations import Call, Effect, Operand, Operator
from faultlab.hooks.tensors import PLAIN, plain_parts
from faultlab.hooks.training import graph_task
from faultlab.instruments.streams import live
from faultlab.instruments.streams.block import Block, Part
from faultlab.instruments.streams.ledger import Ledger, Race
from faultlab.instruments.streams.live import REMEMBERED_VIEWS, Use

_COPIES = frozenset(["aten::copy_", "aten::_to_copy", "aten::_foreach_copy_"])
_SEQUENCES = (tuple, list)
_NOT_TENSORS = frozenset([type(None), float, int, bool])
_UNTOUCHED = "none"  # in place of an access, for a result that nothing has written


@dataclass(slots=True)
class Operation:
    name: str
    stack: Stack | None = None  # taken when first needed, which for work on the CPU is never
    handle: int | None = None  # of its stream; None for the current one
    on_gpu: bool = False
    device: int = -1  # of the last GPU tensor that it used, and its stream there
    stream: int = 0
    waited_for: int | None = None  # the stream that it synchronised
    first_block: float = math.inf  # the serial number of its first allocation
    allocated: list[Block] | None = None  # those that it allocated while some freed block was at risk
    on_host: list[Operand] | None = None  # its CPU tensors, where they could matter


class _Reference(weakref.ref[Any]):
    __slots__ = ("key",)
    key: int  # the id that its storage had


def hook(method: Callable[..., Any]) -> Callable[..., Any]:
    """A way in from the program under test, which must go on whatever happens here."""

    @uncompiled
    @functools.wraps(method)
    def entered(self: "Tracker", *args: Any) -> Any:
        with self.lock:
            if self.active and (self.deaf_to is None or self.deaf_to != get_ident()):
                try:
                    if self.unsettled:
                        self.settle(allocating=False)
                    return method(self, *args)
                except Exception as error:
                    self.fail(error)
        return None

    return entered


class Tracker:
    def __init__(
        self,
        cuda: Cuda,
        on_race: Callable[[Race | live.Conflict], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self.active = True
        self.deaf_to: int | None = None
        self.lock = threading.RLock()
        self.on_error = on_error
        self.on_gpu_work: Callable[[], None] = lambda: None  # the first operation on a GPU has been queued
        self.on_download: Callable[[], None] = lambda: None  # a copy to the host has been left pending
        self.capturing = False  # work captured into a CUDA graph is not run
        self.counts: defaultdict[str, int] = defaultdict(int, operations=0)
        self.gaps: set[str] = set()
        self.streams: dict[int, int] = {}  # stream -> device, in order of appearance
        self.unsettled: tuple[Block, int] | None = None  # the last free, and how many blocks were held before it
        self._cuda, self._is_on_gpu = cuda, cuda.holds
        self._on_race, self._on_death = on_race, self.storage_freed
        self._ledger = Ledger()
        self._stacks = Stacks()
        self._running: dict[int, Operation | None] = {}  # by thread
        self._allocating: set[int] = set()  # threads
        self._unclaimed: dict[int, Block] = {}  # allocated, and not yet seen under a tensor
        self._owned: dict[int, Block] = {}  # by id of the storage
        self._untouched: dict[Block, list[Race]] = {}
        self._pinned: dict[int, tuple[live.Touches, Any]] = {}  # by id of the storage, once it has been copied
        self._releases = cuda.releases()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hear nothing from this thread, while it runs the self-test."""
        self.deaf_to = get_ident()
        try:
            yield
        finally:
            self.deaf_to = None

    def fail(self, error: Exception) -> None:
        self.active = False
        self.on_error(error)

    def follow(self, operator: Operator, call: Call) -> Call:
        """What to call in place of an operator."""
        name, parameters = operator.name, operator.parameters
        written = _UNTOUCHED if operator.effect is Effect.ALLOCATES else "write"
        is_collective = name.startswith(("c10d::", "_c10d_functional::"))
        running, use, counts = self._running, self._use, self.counts

        def record_stream(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            self.record_stream(*args)
            return call(args, kwargs)

        def read_number(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            # Optimizers read a count from the CPU twice for each parameter.
            if (
                type(args[0]) in PLAIN
                and not self._is_on_gpu(args[0])
                and not (self._pinned and self._was_copied(args[0]))
            ):
                return call(args, kwargs)
            return followed(args, kwargs)

        def followed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if (self.unsettled or self.deaf_to or self.capturing or not self.active) and not self._is_following():
                return call(args, kwargs)
            thread = get_ident()
            operation = running[thread] = Operation(name)
            # Arguments are noted first, because the operation may itself wait for its stream, as `.item()` does.
            if parameters is None:
                use((*args, *kwargs.values()), "read", None, operation)
            else:
                given = len(args)
                for at, argument, access in parameters:
                    value = args[at] if at < given else kwargs.get(argument)
                    if value is not None:
                        use(value if type(value) is list else (value,), access, argument, operation)
            result: Any = None
            try:
                result = call(args, kwargs)
            finally:
                running[thread] = None
                if type(result) not in _NOT_TENSORS:
                    use(result if type(result) in _SEQUENCES else (result,), written, None, operation)
                if operation.on_host or operation.waited_for is not None or self.unsettled:
                    self._end(operation)
                for block in operation.allocated or ():
                    if block.storage is None:
                        self._check_scratch(block, operation)
                if operation.on_gpu:
                    counts["operations"] += 1
                    if is_collective:
                        self.gaps.add("collectives")
                    if counts["operations"] == 1:
                        self.on_gpu_work()
            return result

        if name == "aten::_local_scalar_dense":
            return read_number
        return {Effect.NONE: call, Effect.RECORDS_STREAM: record_stream}.get(operator.effect, followed)

    @hook
    def launched(self, name: str, handle: int, operands: list[Operand]) -> None:
        if not self.capturing:
            self._running.setdefault(get_ident(), None)
            operation = Operation(name, self._stacks.here(), handle)
            for value, access, argument in operands:
                if type(value) not in _NOT_TENSORS:
                    self._use((value,), access, argument, operation)
            self.counts["Triton launches"] += 1

    @hook
    def read_by_host(self, name: str, tensor: Any) -> None:
        if type(tensor) in PLAIN and tensor.is_cpu:
            self._use_host(Operation(name, self._stacks.here()), [(tensor, "read", None)])

    @hook
    def record_stream(self, tensor: Any, stream: Any) -> None:
        if type(tensor) in PLAIN and tensor.layout == torch.strided and (block := self._block(tensor)):
            recorded = self._stream(self._cuda.handle_of(stream), stream.device_index)
            if recorded not in block.recorded:
                block.recorded += (recorded,)

    @uncompiled
    def allocated(self, address: int) -> None:
        if not self.active or (self.deaf_to and self.deaf_to == get_ident()):
            return
        try:
            if self.unsettled:
                self.settle(allocating=True)
            if self.capturing:
                self._unclaimed.pop(address, None)
                return
            device = self._cuda.device()
            home = self._cuda.current(device) or -device
            if home not in self.streams:
                self.streams[home] = device
            if operation := self._running.get(get_ident()):
                if operation.stack is None:
                    operation.stack = self._stacks.here(1)
                block = self._unclaimed[address] = self._ledger.allocate(address, home, operation.stack, device)
                if block.serial < operation.first_block:
                    operation.first_block = block.serial
                if self._ledger.at_risk:
                    operation.allocated = operation.allocated or []
                    operation.allocated.append(block)
            else:
                self._allocating.add(get_ident())
                self._unclaimed[address] = self._ledger.allocate(address, home, self._stacks.here(), device)
        except Exception as error:
            self.fail(error)

    @uncompiled
    def storage_freed(self, key: "int | _Reference") -> None:
        """Called just before the allocator gets the block back."""
        if not isinstance(key, int):
            key = key.key
        block = self._owned.get(key)
        if block is None or not self.active:
            return
        if block.strayed or self._untouched or self.unsettled or self.deaf_to:
            self._free_with_care(key)
            return
        try:
            del self._owned[key]
            block.storage = None
            self._ledger.free(block, self._stacks.here(1))
        except Exception as error:
            self.fail(error)

    @hook
    def _free_with_care(self, key: int) -> None:
        block = self._owned.pop(key)
        self._report(self._untouched.pop(block, []))
        if not block.recorded and block.strayed and self._ledger.pending(block, block.home):
            # Autograd and NCCL call record_stream from C++. Only the allocator's count of held blocks shows it.
            self._check_releases()
            unsettled = block, self._cuda.held_blocks(block.device)
        else:
            unsettled = None
        self._ledger.free(block, self._stacks.here())
        self.unsettled = unsettled

    def settle(self, *, allocating: bool) -> None:
        """Learn whether the last free was held back. An allocation may have let it go again, and then we cannot tell:
        in the backward pass, where autograd records streams all the time, it gets the benefit of the doubt."""
        with self.lock:
            if self.unsettled:
                (block, held), self.unsettled = self.unsettled, None
                if self._cuda.held_blocks(block.device) > held or (allocating and graph_task() >= 0):
                    self._ledger.held_back(block)

    @hook
    def event_recorded(self, event: int, handle: int) -> None:
        self._ledger.order.record(event, self._stream(handle))

    @hook
    def event_awaited(self, event: int, handle: int) -> None:
        self._ledger.order.wait(event, self._stream(handle))

    @hook
    def event_finished(self, event: int) -> None:
        if not for_an_instrument():
            self._ledger.order.event_finished(event)

    @hook
    def stream_finished(self, handle: int, device: int | None = None) -> None:
        if not for_an_instrument():
            stream = self._stream(handle, device)
            self._ledger.order.stream_finished(stream)
            if operation := self._running.get(get_ident()):
                operation.waited_for = stream

    @hook
    def device_finished(self) -> None:
        if not for_an_instrument():
            current = self._cuda.device()
            for stream, device in list(self.streams.items()):
                if device == current:
                    self._ledger.order.stream_finished(stream)

    @hook
    def cache_emptied(self) -> None:
        self._check_releases()

    @hook
    def finish(self) -> None:
        for races in list(self._untouched.values()):
            self._report(races)
        if self._allocating - self._running.keys():
            self.gaps.add("threads")
        self.active = False
        self._owned.clear()
        self._pinned.clear()

    @hook
    def _is_following(self) -> bool:
        self._running[get_ident()] = None
        return not self.capturing

    def _use(self, values: Iterable[Any], access: str | None, argument: str | None, operation: Operation) -> None:
        """Jot down each use that cannot race, and have the others checked."""
        jotting = None
        try:
            for value in values:
                if type(value) not in PLAIN:
                    if isinstance(value, torch.Tensor | tuple | list):
                        parts = plain_parts(value) if isinstance(value, torch.Tensor) else value
                        self._use(parts, access, argument, operation)
                        jotting = None
                    continue
                if not self._is_on_gpu(value):
                    # Only when an operation is over is it known whether it waited for a copy.
                    if operation.name in _COPIES or (
                        self._pinned and access is not _UNTOUCHED and self._was_copied(value)
                    ):
                        operation.on_host = operation.on_host or []
                        operation.on_host.append((value, access, argument))
                    continue
                operation.on_gpu = True
                try:
                    storage = value.untyped_storage()
                    address, size = storage.data_ptr(), value.nbytes
                except RuntimeError:  # it has no memory of its own
                    if value.layout is not torch.strided:
                        self.gaps.add("layouts")
                    continue
                if not size:
                    continue
                block = self._owned.get(id(storage))
                if block is None or block.address != address:
                    block = self._claim(storage, address, value)
                    if block is None:
                        continue
                if block.device != operation.device:
                    device = operation.device = block.device
                    handle = self._cuda.current(device) if operation.handle is None else operation.handle
                    stream = operation.stream = handle or -device
                    if stream not in self.streams:
                        self.streams[stream] = device
                    if operation.stack is None:
                        operation.stack = self._stacks.here(3)  # this, `followed` and the dispatch mode
                    jotting = None
                if jotting is None:
                    stream, ledger = operation.stream, self._ledger
                    epoch, serial = ledger.order.epoch[stream], next(ledger.serials)
                    jotting = stream, epoch, access, operation.name, argument, operation.stack, serial
                part: Part
                if argument is None and block.serial < operation.first_block and operation.handle is None:
                    part = ()  # a result that was not made here is an argument handed back, whose touch is known
                elif size == block.size and (value.is_contiguous() or is_dense(value.shape, value.stride())):
                    part = None
                else:
                    part = value.storage_offset(), value.shape, value.stride(), value.element_size()
                if block.safe_on != stream:
                    self._check(block, part, Use(*jotting[:-1]))
                elif part is None and access == "read":
                    block.read = jotting
                elif part is None and access == "write":
                    block.written = jotting
                elif access is not _UNTOUCHED:
                    if block.jottings is None:
                        block.jottings = {}
                    block.jottings[access, part] = jotting
                    if part and len(block.jottings or ()) > REMEMBERED_VIEWS:
                        block.safe_on = None
        except Exception as error:
            self.fail(error)

    @hook
    def _check(self, block: Block, part: Part, use: Use) -> None:
        block.safe_on = None
        if use.access is _UNTOUCHED:
            # If no use is ever seen, a kernel that we cannot see has it: take that to be on this stream.
            unseen = Use(use.stream, 0, None, None, None, use.stack)
            if not block.uses and (races := self._ledger.races(block, unseen)):
                self._untouched[block] = races
            return
        self._untouched.pop(block, None)
        self._report(self._ledger.use(block, use.stream, use.access, use.operation, use.argument, use.stack))
        if part != ():
            self._touch(block.touches, use, live.View.of(*part) if part else None, on_host=False)
        if self._ledger.is_safe(block, use.stream):
            block.safe_on = use.stream

    def _was_copied(self, tensor: Any) -> bool:
        """Whether a non-blocking copy has used this CPU tensor's memory."""
        try:
            return id(tensor.untyped_storage()) in self._pinned
        except RuntimeError:
            return False

    @hook
    def _end(self, operation: Operation) -> None:
        if operation.on_host:
            operation.stack = operation.stack or self._stacks.here()
            self._use_host(operation, operation.on_host)
        if operation.waited_for is not None and operation.name == "aten::_to_copy":
            self._ledger.order.stream_finished(operation.waited_for)  # a blocking copy has written its result

    @hook
    def _check_scratch(self, block: Block, operation: Operation) -> None:
        """A block that an operation allocated and did not return."""
        if self._unclaimed.get(block.address) is block and block.home is not None and self._ledger.is_threatened(block):
            use = Use(block.home, 0, "write", operation.name, None, operation.stack)
            self._report(self._ledger.races(block, use))

    def _touch(self, touches: live.Touches, use: Use, view: live.View | None, on_host: bool) -> None:
        if len(self.streams) > 1 and (
            earlier := live.conflict(self._ledger.order, touches, use.stream, use.access, view)
        ):
            self._on_race(live.Conflict(earlier, use, on_host))
        live.note(touches, use, view)

    def _use_host(self, operation: Operation, operands: list[Operand]) -> None:
        """A copy to or from pinned memory stays pending, unless it waited. Any other use is the host's own."""
        copying = operation.on_gpu and operation.name in _COPIES
        for tensor, access, argument in operands:
            if tensor.layout != torch.strided or not tensor.is_cpu or not tensor.numel():
                continue
            storage = tensor.untyped_storage()
            key = id(storage)
            if copying and operation.waited_for is None and (key in self._pinned or self._cuda.is_pinned(tensor)):
                forget = functools.partial(self._pinned.pop, key)
                touches = self._pinned.setdefault(key, ({}, weakref.ref(storage, forget)))[0]
                device = self._cuda.device()
                stream = self._stream(self._cuda.current(device), device)
                use = Use(stream, self._ledger.order.epoch[stream], access, operation.name, argument, operation.stack)
                self._touch(touches, use, _view(tensor), on_host=True)
                if access == "write":
                    self.on_download()
            elif key in self._pinned and not copying:
                view = _view(tensor)
                if earlier := live.conflict(self._ledger.order, self._pinned[key][0], None, access, view):
                    use = Use(live.HOST, 0, access, operation.name, argument, operation.stack)
                    self._on_race(live.Conflict(earlier, use, True))

    def _block(self, tensor: Any) -> Block | None:
        try:
            storage = tensor.untyped_storage()
            address = storage.data_ptr()
        except RuntimeError:  # it has no memory of its own
            return None
        block = self._owned.get(id(storage))
        return block if block and block.address == address else self._claim(storage, address, tensor)

    def _claim(self, storage: Any, address: int, tensor: Any) -> Block | None:
        """The block under a storage that is new, or has been resized."""
        key = id(storage)
        if key in self._owned:
            with self.lock:
                self._ledger.free(self._owned.pop(key))
        if not address:
            return None
        block = self._unclaimed.pop(address, None) or Block(address, device=self._cuda.device_of(tensor))
        block.size = storage.nbytes()
        block.storage = reference = _Reference(storage, self._on_death)
        reference.key = key
        block.safe_on = block.home
        if self._ledger.at_risk:
            with self.lock:
                if self._ledger.is_threatened(block):
                    block.safe_on = None
        self._owned[key] = block
        self.counts["blocks"] += 1
        return block

    def _stream(self, handle: int, device: int | None = None) -> int:
        """Every device's default stream has the handle 0, so those are numbered 0, -1, -2 and so on."""
        if device is None:
            device = self._cuda.device()
        stream = handle or -device
        if stream not in self.streams:
            self.streams[stream] = device
        return stream

    def _report(self, races: list[Race]) -> None:
        if races and self._check_releases():
            races = [race for race in races if race.old in self._ledger.at_risk]
        for race in races:
            if not race.old.blamed:
                self._ledger.blame(race)
                self._on_race(race)

    def _check_releases(self) -> bool:
        before, self._releases = self._releases, self._cuda.releases()
        # A count that falls to zero has been reset by the program.
        ways = {key[1] for key, count in self._releases.items() if count and count != before.get(key)}
        if "cudaFree" in ways:
            self._ledger.memory_released()
        elif ways:
            self._ledger.memory_unmapped()
        return bool(ways)


def _view(tensor: Any) -> live.View:
    return live.View.of(tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.element_size())
