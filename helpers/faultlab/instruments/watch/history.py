"""The caching allocator's history, and the earlier owner of a bad tensor's block."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from faultlab.analysis import block_history
from faultlab.evidence.allocations import AllocatorHistory, Moment
from faultlab.evidence.findings import Frame, Site
from faultlab.evidence.watch import HISTORY_FORMAT, VERSION, Donor, Record
from faultlab.instruments.watch.patches import intercept
from faultlab.instruments.watch.scanner import CONTIGUOUS, Scan

MAX_EVENTS = 200_000  # held in memory
KEPT_EVENTS = 1000  # written out: this many before the scan, and as many of the block's own
_MAX_FRAMES = 24
_SETTERS = ("_record_memory_history_impl", "_record_memory_history_legacy")  # behind _record_memory_history


class History:
    """Recording starts when the program first uses CUDA, as starting it sooner would initialise CUDA early."""

    def __init__(self) -> None:
        self._wanted, self._ours = True, False
        memory = torch.cuda.memory
        self._undo = [intercept(memory, name, self._set) for name in _SETTERS if hasattr(memory, name)]
        torch.cuda._lazy_call(self._start)

    def stop(self) -> None:
        if self._ours and torch.cuda.is_initialized():  # it is not, in a forked child
            torch.cuda.memory._record_memory_history(None)
        self._wanted = self._ours = False
        while self._undo:
            self._undo.pop()()

    def around(self, record: Record, scan: Scan) -> tuple[dict[str, Any], Donor | None]:
        """The events that bear on a bad tensor, in the layout of PyTorch's snapshots, and the donor among them."""
        device = torch.device(record.device).index
        address, size = _damaged_bytes(record, scan)
        events = torch.cuda.memory._snapshot()["device_traces"][device]
        before = [index for index, event in enumerate(events) if event["time_us"] <= scan.time_us]
        of_block = [index for index in before if _overlaps(events[index], address, size)]
        kept = sorted({*before[-KEPT_EVENTS:], *of_block[-KEPT_EVENTS:]})
        snapshot = {"format": HISTORY_FORMAT, "version": VERSION, "scan_time_us": scan.time_us, "address": address}
        snapshot["device_traces"] = [[]] * device + [[_trimmed(events[index]) for index in kept]]
        owners = block_history.owners(AllocatorHistory.from_snapshot(snapshot), address, size)
        victim = block_history.owner_at(owners, scan.time_us)
        # The victim was alive when it was scanned. If the clocks say otherwise, no donor is better than a wrong one.
        if victim is None or victim.freed or (donor := block_history.donor(owners, victim)) is None:
            return snapshot, None
        sites = _site("allocation", donor.allocated), _site("free", donor.freed), _site("reuse", victim.allocated)
        return snapshot, Donor(donor.address, donor.size, donor.stream, *sites)

    def _set(self, original: Callable[..., Any], enabled: Any, args: Any, kwargs: Any) -> None:
        """The recording belongs to whoever set it last, as stopping it also empties it."""
        original(enabled, *args, **kwargs)
        self._ours = False

    def _start(self) -> None:
        with contextlib.suppress(RuntimeError):  # an allocator with no history; `around` fails too, and is reported
            if self._wanted and not torch._C._cuda_isHistoryEnabled():
                torch.cuda.memory._record_memory_history("all", context="all", stacks="python", max_entries=MAX_EVENTS)
                self._ours = True


def _damaged_bytes(record: Record, scan: Scan) -> tuple[int, int]:
    """A large tensor may cover several earlier blocks, so the search is narrowed where its layout allows."""
    size = scan.plan.elements * scan.plan.itemsize
    if scan.traits & CONTIGUOUS:
        return scan.address + scan.first_bad * scan.plan.itemsize, record.span * scan.plan.itemsize
    return scan.storage_address, scan.storage_bytes or size


def _overlaps(event: dict[str, Any], address: int, size: int) -> bool:
    return "addr" in event and event["addr"] < address + size and address < event["addr"] + event["size"]


def _trimmed(event: dict[str, Any]) -> dict[str, Any]:
    frames = [frame for frame in event.get("frames", ()) if "/faultlab/instruments/" not in frame["filename"]]
    kept = {name: event[name] for name in ("action", "addr", "size", "stream", "time_us") if name in event}
    return kept | {"frames": [] if event["action"] == "free_completed" else frames[:_MAX_FRAMES]}


def _site(role: str, moment: Moment | None) -> Site:
    frame = (moment and moment.site) or Frame()
    return Site(role, frame.file, frame.line, frame.function, moment.frames if moment else ())
