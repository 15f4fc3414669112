"""Every live storage, held weakly, under the line that allocated it."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from faultlab.hooks import training
from faultlab.hooks.tensors import PLAIN, local_shard
from faultlab.instruments.memory.lines import Block, Line, Lines

SMALLEST = 1024  # bytes; a smaller storage is not followed
SOON = 8  # steps, or allocations by its line: a read of so new a block does not explain keeping it for good
_ENOUGH_STEPS = 64


def storage_of(value: Any) -> Any:
    """The memory behind an ordinary tensor or a DTensor; otherwise None."""
    if type(value) not in PLAIN and issubclass(type(value), Tensor):
        value = local_shard(value)
    if type(value) not in PLAIN or value.layout is not torch.strided or value.is_meta:
        return None
    try:
        return value.untyped_storage()
    except RuntimeError:  # a wrapper of torch.func's, or an opaque tensor
        return None


def flat(values: Any) -> Iterator[Any]:
    """An operation's arguments or results, with its lists spread out."""
    for value in values if isinstance(values, tuple | list) else (values,):
        if isinstance(value, tuple | list):
            yield from value
        else:
            yield value


class Ledger:
    def __init__(self) -> None:
        self.lines = Lines()
        self.blocks: dict[int, Block] = {}
        self.step = 0
        self.allocations = 0
        # Callbacks are methods of built-in types. Python would swallow a Ctrl-C that fell in one written in Python.
        self._dead: deque[Any] = deque()
        self._collections: dict[str, Any] = {}
        self.on_collection = self._collections.__setitem__  # for `gc.callbacks`
        self._was_in_backward = False
        self._young: dict[int, Block] = {}  # born in this step
        self._older: dict[int, Block] = {}  # and in the one before
        self._changed: set[Line] = set()

    def note(self, result: Any) -> Line | None:
        """Enter an operation's results. Returns its line, if it allocated any."""
        self.catch_up()
        line = None
        for value in flat(result):
            storage = storage_of(value)
            if storage is None or (size := storage.nbytes()) < SMALLEST or self._block_of(storage):
                continue
            device = local_shard(value).get_device()
            if line is None or line.device != device:
                line = self.lines.here(device)
            block = Block(storage, self._dead.append)
            block.key, block.size, block.line, block.born = id(storage), size, line, self.step
            line.made += 1
            block.node, block.number = training.last_node_number(), line.made
            block.is_kept = block.was_read = block.was_read_late = False
            self.blocks[block.key] = line.blocks[block.key] = self._young[block.key] = block
            line.live += size
            self.allocations += 1
        return line

    def note_reads(self, arguments: Any) -> None:
        for value in flat(arguments):
            block = self._block_of(storage_of(value))
            if not block or not block.is_kept or block.was_read_late:
                continue
            block.line.reads += not block.was_read
            block.was_read = True
            if min(self.step - block.born, block.line.made - block.number) > SOON:
                block.was_read_late = True
                block.line.late_reads += 1

    def note_loan(self, tensor: Any) -> None:
        if block := self._block_of(storage_of(tensor)):
            block.line.is_lent = True

    def next_step(self) -> set[Line]:
        """Returns the lines whose kept bytes have changed."""
        self.catch_up()
        survivors, self._older, self._young = self._older, self._young, {}
        self.step += 1
        for block in list(survivors.values()):
            if (storage := block()) is not None:
                line, size = block.line, storage.nbytes()  # which FSDP, for one, resizes to nothing
                line.live += size - block.size
                line.kept += size
                block.size, block.is_kept = size, True
                self._changed.add(line)
        changed, self._changed = self._changed, set()
        return changed

    def catch_up(self) -> None:
        """Take off the storages that have died since the last operation, and note what ran in that time."""
        in_backward = training.graph_task() >= 0
        by_collector, by_backward = bool(self._collections.pop("stop", None)), in_backward or self._was_in_backward
        self._was_in_backward = in_backward
        with suppress(IndexError):  # another thread took the last
            while self._dead:
                self._freed(self._dead.popleft(), by_collector, by_backward)

    def start_afresh(self) -> None:
        """From now on, what is alive today does not count as kept."""
        self.catch_up()
        self._young, self._older, self._changed = {}, {}, set()
        for block in list(self.blocks.values()):
            block.is_kept = False
        for line in list(self.lines.all.values()):
            line.kept = line.reads = line.late_reads = line.freed_in_backward = line.collected = 0
            line.collected_steps.clear()

    def close(self) -> None:
        for blocks in self.blocks, self._young, self._older, *(line.blocks for line in self.lines.all.values()):
            blocks.clear()

    def _block_of(self, storage: Any) -> Block | None:
        block = self.blocks.get(id(storage))
        return block if block and block() is storage else None

    def _freed(self, block: Block, by_collector: bool, by_backward: bool) -> None:
        line = block.line
        for blocks in self.blocks, line.blocks, self._young, self._older:
            if blocks.get(block.key) is block:
                del blocks[block.key]
        line.live -= block.size
        if block.is_kept:
            line.kept -= block.size
            line.freed_in_backward += block.size * by_backward
            self._changed.add(line)
            if by_collector:
                line.collected += block.size
                if len(line.collected_steps) < _ENOUGH_STEPS:
                    line.collected_steps.add(block.born)
