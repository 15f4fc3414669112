"""Queuing scans, and collecting their results in order of execution without waiting for them."""

import threading
import time
from collections import deque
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
from faultlab.instruments.watch.residents import Resident
from faultlab.instruments.watch.slots import ENCODINGS, Plan

MAX_BATCH = 4096
_MAX_PLANS = 4096

# Scans are kept as one flat list of the fields of `Scan`. An object for each, held for some steps as context, would set
# off full garbage collections, which cost more than the scans' launches.
Fields = tuple[Any, ...]
_WIDTH, _LANE, _POSITION = 10, 2, 3
# Bits of a scan's `traits`.
MASKABLE, SCALED, UNTOUCHED, BORROWED, CONTIGUOUS, KEPT = 1, 2, 4, 8, 16, 32


@dataclass(slots=True)
class Scan:
    labels: Labels  # one gradient may be an input's and an output's at once; none if the scan was not made
    plan: Plan
    lane: Any
    position: int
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
    ends: dict[Any, int]  # by lane
    runs: dict[Any, list[tuple[int, Sequence[int]]]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.fields) // _WIDTH

    def clean(self) -> bool:
        # This stride also meets words of row bitmaps, which are zero too unless something is bad.
        return not any(any(words[slots.BAD :: slots.WORDS]) for runs in self.runs.values() for _, words in runs)

    def records(self, options: Options, rank: int, *, bad_only: bool = False) -> Iterator[tuple[Record, Scan]]:
        for order, place in enumerate(range(0, len(self.fields), _WIDTH), self.first_order):
            if not (scan := Scan(*self.fields[place : place + _WIDTH])).labels:
                continue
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
        # A scan that waits has its resident in place of a position, and the tensor's version in place of a time.
        self._fields: list[Any] = []
        self._settled = 0  # no scan before this place waits
        self._latest: Fields | None = None  # the last scan that was made on time, until it is sent
        self._trials: list[tuple[Resident, int, Fields]] = []  # with version and scan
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
            if (lane := one.lane) and lane.is_current():
                address, version = tensor.data_ptr(), version_of(tensor)
                if (tensor.shape, tensor.stride(), tensor.dtype) == one.layout and (
                    address == one.address or self._follow(one, tensor, address)
                ):
                    scan = (one.labels, one.plan, lane, one, traits, address, one.storage, one.extent, version, None)
                    self._fields += scan
                    return
        except RuntimeError:  # it is no longer an ordinary tensor, and `scan` will say so
            one.restless = True
        made = self.scan(tensor, one.labels, traits)
        if made and not one.restless and type(tensor) in PLAIN and not tensor.is_inference():
            self._trials.append((one, version_of(tensor), made))

    def end_pass(self) -> None:
        """Queue the scans that waited, and judge the trials."""
        self.in_pass = False
        with self._lock:
            trials, self._trials = self._trials, []
            if not self._capturing():
                self._scan_waiting(len(self._fields))
                for resident, version, scan in trials:
                    self._judge(resident, version, Scan(*scan))

    def send(self) -> None:
        """Close the batch, and start its results on their way."""
        with self._lock:
            if self._fields and not self._capturing():
                self._scan_waiting(stop := len(self._fields))
                fields, self._settled, self._latest = self._fields[:stop], 0, None
                del self._fields[:stop]  # in place, as `scan_resident` takes no lock
                ends = {lane: lane.send() for lane in (self._cpu, *self._lanes.values())}
                self._pending.append(Batch(max(self.step, 0), self.count, fields, ends))
                self.count += stop // _WIDTH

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

    def _scan_waiting(self, stop: int) -> None:
        fields, start, self._settled = self._fields, self._settled, stop
        waiting = [place for place in range(start, stop, _WIDTH) if type(fields[place + _POSITION]) is Resident]
        try:
            for lane in {fields[place + _LANE] for place in waiting}:
                places, tensors, plans, addresses = [], [], [], []
                for place in waiting:
                    _, plan, its_lane, resident, _, address, _, _, version, _ = fields[place : place + _WIDTH]
                    if its_lane is lane and (tensor := resident.still(version, address)) is not None:
                        places.append(place)
                        tensors.append(tensor)
                        plans.append(plan)
                        addresses.append(address)
                for place, position in zip(places, lane.scan_many(tensors, plans, addresses), strict=True):
                    fields[place + _POSITION] = position
        finally:
            for place in [place for place in waiting if type(fields[place + _POSITION]) is Resident]:
                fields[place] = ()
                what = "some parameters or their gradients, in one step"
                self._unchecked(what, "they were changed or lost within a pass, before their scan")

    def _judge(self, resident: Resident, version: int, scan: Scan) -> None:
        if (tensor := resident.still(version, scan.address)) is None or resident.restless:
            return
        # On a side stream, a late scan would race with whatever the program does next.
        if scan.lane.is_current() and scan.lane.admit(tensor, scan.plan):
            resident.lane, resident.plan = scan.lane, scan.plan
            resident.layout = (tensor.shape, tensor.stride(), tensor.dtype)
            resident.address, resident.storage, resident.extent = scan.address, scan.storage_address, scan.storage_bytes
        else:
            resident.restless = True

    def _follow(self, resident: Resident, tensor: torch.Tensor, address: int) -> bool:
        """Note a resident's new address, unless its lane cannot read it there."""
        storage = address - tensor.storage_offset() * resident.plan.itemsize
        if address & 15 or storage <= 0 or tensor.get_device() != resident.lane.index:
            return False
        resident.address, resident.storage = address, storage
        resident.extent = tensor.untyped_storage().nbytes() if self._addr else None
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
                gpu_lane.prove(driver_for(index), stream)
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
