"""Queuing scans, and collecting their results in order of execution without waiting for them."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from faultlab.evidence.watch import Record
from faultlab.hooks.allocator import current_stream
from faultlab.hooks.driver import driver_for
from faultlab.hooks.tensors import PLAIN, local_shard, version_of
from faultlab.instruments.watch import slots
from faultlab.instruments.watch.cpu_lane import CpuLane
from faultlab.instruments.watch.layers import Labels
from faultlab.instruments.watch.options import Options
from faultlab.instruments.watch.residents import Resident, unchanged
from faultlab.instruments.watch.slots import ENCODINGS, Plan

MAX_BATCH = 4096
_MAX_PLANS = 4096

# Scans are kept as one flat list of the fields of `Scan`. An object for each, held for some steps as context, would set
# off full garbage collections, which cost more than the scans' launches.
Fields = tuple[Any, ...]
_WIDTH = 10
# Bits of a scan's `traits`.
MASKABLE, SCALED, UNTOUCHED, BORROWED, CONTIGUOUS, KEPT = 1, 2, 4, 8, 16, 32


@dataclass(slots=True)
class Scan:
    labels: Labels  # one gradient may be an input's and an output's at once
    plan: Plan
    lane: Any
    position: Any  # of its slot. One that waited has its resident here, until its batch gives the position
    traits: int
    address: int
    storage_address: int
    storage_bytes: int | None
    time_us: int
    origin: Any  # from the closer look
    first_bad: int = 0  # known once the result is back


@dataclass
class Batch:
    """Consecutive scans of one step."""

    step: int
    first_order: int
    fields: list[Any]
    waited: dict[Resident, int]  # the positions of those that waited, and were made
    ends: dict[Any, int]  # by lane
    runs: dict[Any, list[tuple[int, Sequence[int]]]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.fields) // _WIDTH

    def clean(self) -> bool:
        # This stride also meets words of row bitmaps, which are zero too unless something is bad.
        return not any(any(words[slots.BAD :: slots.WORDS]) for runs in self.runs.values() for _, words in runs)

    def records(self, options: Options, rank: int, *, bad_only: bool = False) -> Iterator[tuple[Record, Scan]]:
        for order, place in enumerate(range(0, len(self.fields), _WIDTH), self.first_order):
            scan = Scan(*self.fields[place : place + _WIDTH])
            if isinstance(scan.position, Resident):
                if scan.position not in self.waited:
                    continue
                scan.position = self.waited[scan.position]
            start, words = next(run for run in reversed(self.runs[scan.lane]) if run[0] <= scan.position)
            slot = words[scan.position - start : scan.position - start + scan.plan.words]
            if bad_only and not slot[slots.BAD]:
                continue
            scan.first_bad = scan.plan.first_bad(slot)
            found = scan.plan.decode(slot, bad_values=options.bad_values)
            found |= {"rank": rank, "stream": scan.lane.stream, "untouched": bool(scan.traits & UNTOUCHED)}
            found["excused"] = bool(scan.traits & SCALED and slot[slots.BAD])
            if options.addr:
                found |= {name: getattr(scan, name) for name in ("address", "storage_address", "storage_bytes")}
            what = (scan.plan.shape, str(scan.plan.dtype).removeprefix("torch."), scan.lane.device)
            for layer, channel, name in scan.labels:
                yield Record(self.step, order, layer.name, layer.type, channel, name, *what, **found), scan


class Scanner:
    def __init__(self, options: Options, unchecked: Callable[[str, str], None]) -> None:
        self.step = -1
        self.count = 0
        self.keep = options.dump_tensor
        self.origin_of: Callable[[torch.Tensor], Any] | None = None
        self.broken = False
        self.bystander: int | None = None  # a thread that must ask torch nothing, as that would start CUDA on GPU 0
        self.in_pass = False  # `end_pass` is sure to come before the program goes on, so scans may wait for it
        self._options, self._unchecked = options, unchecked
        self._addr, self._close_search = options.addr, options.close_search
        self._lock = threading.RLock()  # backward passes run on threads of their own
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._cpu = CpuLane()
        self._lanes: dict[tuple[int, int], Any] = {}
        self._fields: list[Any] = []
        self._waiting: dict[Any, list[Resident]] = defaultdict(list)  # by lane
        self._waited: dict[Resident, int] = {}
        self._latest: Fields | None = None  # the last scan that was made on time, until it is sent
        self._trials: list[tuple[Resident, Fields]] = []
        self._pending: deque[Batch] = deque()

    def scan(self, tensor: torch.Tensor, labels: Labels, traits: int) -> Fields | None:
        """Queue one scan. It keeps no reference to the tensor, and never raises."""
        try:
            if type(tensor) not in PLAIN:
                tensor = local_shard(tensor)
                if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                    raise NotImplementedError(f"{type(tensor).__name__} is a tensor subclass with no plain memory")
            key = (tensor.shape, tensor.dtype, traits & MASKABLE)
            if not (plan := self._plans.get(key) or self._plan(key)) or not plan.elements:
                return None
            if tensor.is_cuda:
                index = tensor.get_device()
                stream = current_stream(index)
                if stream and torch.cuda.is_current_stream_capturing():
                    self._unchecked("CUDA graphs", "nothing is scanned while a graph is captured or replayed")
                    return None
                if not (lane := self._lanes.get((index, stream)) or self._open_lane(index, stream)):
                    return None
            elif tensor.is_cpu:
                lane = self._cpu
            else:
                raise NotImplementedError(f"they are on {tensor.device.type}, and the watch reads CUDA and CPU tensors")
            address = tensor.data_ptr()
            storage = address - tensor.storage_offset() * plan.itemsize
            if not storage:
                raise NotImplementedError("their storage was released, as a sharded parameter's is")
            # Asking for a storage adds an owner to it, which would stop autograd from accumulating in place.
            extent = tensor.untyped_storage().nbytes() if self._addr and not traits & BORROWED else None
            now, origin = 0, None
            if self._close_search:
                if self._options.alloc_snapshot:
                    now = time.time_ns() // 1000
                    traits |= CONTIGUOUS * tensor.is_contiguous()
                if self.keep and not traits & SCALED:
                    traits |= KEPT
                origin = self.origin_of and self.origin_of(tensor)
            with self._lock:
                if len(self._fields) >= MAX_BATCH * _WIDTH:
                    self.send()
                position = lane.scan(tensor, plan, address, traits & KEPT)
                self._latest = scan = (labels, plan, lane, position, traits, address, storage, extent, now, origin)
                self._fields += scan
            return scan
        except Exception as error:  # whatever a tensor is, training goes on
            reason = str(error).partition("\n")[0][:200] or type(error).__name__
            reason = "they are nested tensors" if tensor.is_nested else reason
            self._unchecked(f"some tensors of {labels[0][0].type} layers", reason)
            return None

    def repeat(self, earlier: Fields, labels: Labels, traits: int) -> bool:
        """Record a scan's result under other labels too, if it can stand for a scan with these traits."""
        _, plan, lane, position, had, address, storage, extent, _, _ = earlier
        with self._lock:
            if earlier is not self._latest or had & MASKABLE > traits & MASKABLE:
                return False
            self._fields += (labels, plan, lane, position, traits, address, storage, extent, 0, None)
        return True

    def scan_resident(self, one: Resident, tensor: torch.Tensor, traits: int) -> None:
        """Like `scan`, but the scan may wait for the end of the pass. Its record keeps its place in the order."""
        if not self.in_pass:
            self.scan(tensor, one.labels, traits)
            return
        try:
            if (
                (lane := one.lane)
                and lane.is_current()
                and (tensor.shape, tensor.stride(), tensor.dtype) == one.layout
                and ((tensor.data_ptr() == one.address and traits == one.traits) or self._follow(one, tensor, traits))
            ):
                one.version = version_of(tensor)
                with self._lock:
                    self._fields += one.fields
                    self._waiting[lane].append(one)
                return
        except RuntimeError:  # it is no longer an ordinary tensor, and `scan` will say so
            one.restless = True
        made, one.lane = self.scan(tensor, one.labels, traits), None
        if made and not one.restless and type(tensor) in PLAIN and not tensor.is_inference():
            one.address, one.version = tensor.data_ptr(), version_of(tensor)
            self._trials.append((one, made))

    def end_pass(self) -> None:
        """Queue the scans that waited, and judge the trials."""
        self.in_pass = False
        with self._lock:
            trials, self._trials = self._trials, []
            if (self._waiting or trials) and not self._capturing():
                self._scan_waiting()
                for resident, fields in trials:
                    self._judge(resident, Scan(*fields))

    def send(self) -> None:
        """Close the batch, and start its results on their way."""
        with self._lock:
            if self._fields and not self._capturing():
                self._scan_waiting()
                ends = {lane: lane.send() for lane in (self._cpu, *self._lanes.values())}
                batch = Batch(max(self.step, 0), self.count, self._fields, self._waited, ends)
                self._fields, self._waited, self._latest = [], {}, None
                self._pending.append(batch)
                self.count += len(batch)

    def arrivals(self, *, wait: bool) -> Iterator[Batch]:
        while self._pending and not self._capturing():
            with self._lock:
                batch = self._pending[0]
                if not all(lane.arrived(end, wait=wait) for lane, end in batch.ends.items()):
                    return
                batch.runs = {lane: lane.take(end) for lane, end in batch.ends.items()}
                self._pending.popleft()
            yield batch

    @property
    def uses_gpu(self) -> bool:
        return bool(self._lanes)

    def close(self) -> None:
        while self._lanes:
            self._lanes.popitem()[1].close()
        self._cpu.close()

    def _scan_waiting(self) -> None:
        while self._waiting:
            lane, due = self._waiting.popitem()
            residents, tensors = unchanged(due)
            positions = lane.scan_many(tensors, [one.plan for one in residents], [one.address for one in residents])
            self._waited.update(zip(residents, positions, strict=True))
            if len(residents) < len(due):
                what = "some parameters or their gradients, in one step"
                self._unchecked(what, "the program began to change them within a pass, before their scan")

    def _judge(self, one: Resident, scan: Scan) -> None:
        if (tensor := one.still()) is None or one.restless:
            return
        # On a side stream, a late scan would race with whatever the program does next.
        if scan.lane.is_current() and scan.lane.admit(tensor, scan.plan):
            one.lane, one.plan, one.layout = scan.lane, scan.plan, (tensor.shape, tensor.stride(), tensor.dtype)
            one.restless = not self._follow(one, tensor, scan.traits)
        else:
            one.restless = True

    def _follow(self, one: Resident, tensor: torch.Tensor, traits: int) -> bool:
        """Note where a resident is now, unless its lane cannot read it there."""
        address = tensor.data_ptr()
        storage = address - tensor.storage_offset() * one.plan.itemsize
        if address & 15 or storage <= 0 or tensor.get_device() != one.lane.index:
            one.lane = None
            return False
        extent = tensor.untyped_storage().nbytes() if self._addr else None
        one.address, one.traits = address, traits
        one.fields = (one.labels, one.plan, one.lane, one, traits, address, storage, extent, 0, None)
        return True

    def _capturing(self) -> bool:
        return (
            bool(self._lanes) and threading.get_ident() != self.bystander and torch.cuda.is_current_stream_capturing()
        )

    def _plan(self, key: tuple[Any, ...]) -> Plan | None:
        shape, dtype, maskable = key
        if dtype not in ENCODINGS:
            if dtype.is_floating_point or dtype.is_complex:
                self._unchecked(f"{dtype} tensors", "the scan reads float16, bfloat16, float32 and float64")
            return None
        if len(self._plans) > _MAX_PLANS:
            self._plans.clear()
        self._plans[key] = Plan(shape, dtype, maskable=maskable, huge=self._options.huge, locate=self._options.locate)
        return self._plans[key]

    def _open_lane(self, index: int, stream: int) -> Any:
        if self.broken:
            return None
        try:
            from faultlab.instruments.watch import gpu_lane

            if not self._lanes:
                gpu_lane.prove(driver_for(index), stream, many=not self._close_search)
            options = self._options
            ordered = options.locate or options.bad_values or options.dump_tensor or options.alloc_snapshot
            words = gpu_lane.RING_WORDS * (4 if options.locate else 1)
            with self._lock:
                lane = gpu_lane.GpuLane(driver_for(index), stream, ordered=ordered, ring_words=words)
                return self._lanes.setdefault((index, stream), lane)
        except Exception as error:
            self.broken = True
            self._unchecked("every GPU tensor", f"the scan does not work here: {type(error).__name__}: {error}"[:400])
            return None
