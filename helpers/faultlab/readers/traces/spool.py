"""What the native tracer leaves for one process: a log of events, and a ring of records for each context."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from faultlab.evidence.report import Unchecked
from faultlab.evidence.traces import Allocation, Launch, Region, Trace, table_of

# The layout of instruments/tracer/record.h.
RECORD = np.dtype(
    [
        ("addresses", "<u8", 32),
        ("sequence", "<u8"),
        ("pc", "<u8"),
        ("block", "<u4", 3),
        ("launch", "<u4"),
        ("mask", "<u4"),
        ("size", "<u4"),
        ("warp", "<u2"),
        ("access", "<u2"),
        ("checksum", "<u4"),
        ("padding", "V16"),
    ]
)
ACCESSES = ["unknown", "read", "write", "atomic", "prefetch"]
_BATCH = 1 << 18
_FREED_LAUNCHES = 100  # how long a freed allocation is remembered


@dataclass
class Log:
    """The events of one process, replayed."""

    attached: bool = False
    kernels: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # kernels that ran and matched no filter
    problems: list[str] = field(default_factory=list)
    launches: list[dict[str, Any]] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    fault: int | None = None
    saved: bool = True  # whether the program waited for the GPU after its last launch


def read_log(path: Path) -> Log:
    log, tensors = Log(), []
    live: dict[int, int] = {}
    with path.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            try:
                event = json.loads(line)
            except ValueError:
                log.problems.append("could not finish its log")
                break
            match event["event"]:
                case "attached":  # again, if the process replaced itself with another program
                    log, live = Log(attached=True), {}
                case "kernel":
                    log.kernels.append(event)
                case "skipped":
                    log.skipped.append(event["name"])
                case "problem":
                    log.problems.append(event["text"])
                case "tensors":
                    tensors = event["tensors"]
                case "launch":
                    log.launches.append(event | {"tensors": tensors})
                    log.saved, tensors = False, []
                case "allocate":
                    live[event["address"]] = len(log.allocations)
                    log.allocations.append(Allocation(event["address"], event["size"], len(log.launches)))
                case "free" if event["address"] in live:
                    index = live.pop(event["address"])
                    log.allocations[index] = replace(log.allocations[index], end_launch=len(log.launches))
                case "saved":
                    log.saved = True
                case "fault":
                    log.fault, log.saved = log.fault or event["status"], True
    return log


def read_records(log: Log, rings: list[Path]) -> Trace:
    """The records, oldest first. Their addresses are not yet resolved."""
    kernel_of = np.array([launch["kernel"] for launch in log.launches], np.int32)
    tables, dropped = [], 0
    for ring in rings:
        slots = np.memmap(ring, RECORD, "r") if ring.stat().st_size >= RECORD.itemsize else np.empty(0, RECORD)
        sequence = np.array(slots["sequence"])
        newest = int(sequence.max(initial=0))
        kept = np.flatnonzero((sequence > max(newest - len(slots), 0)) & (slots["launch"] < len(log.launches)))
        kept = kept[np.argsort(sequence[kept], kind="stable")]
        dropped += newest - len(kept)
        tables += [_table(slots[kept[at : at + _BATCH]], log, kernel_of) for at in range(0, len(kept), _BATCH)]
    table = pa.concat_tables(tables) if tables else table_of(0)
    table = table.set_column(table.column_names.index("visit"), "visit", _visits(table, dropped))
    numbers = table["launch"].unique().to_pylist()
    recent = min(numbers, default=0) - _FREED_LAUNCHES
    allocations = [one for one in log.allocations if one.end_launch is None or one.end_launch >= recent]
    launches = {number: _launch(log.launches[number], log) for number in numbers}
    return Trace(table, launches, tuple(allocations), dropped, log.fault, _gaps(log, dropped))


def _table(records: np.ndarray, log: Log, kernel_of: np.ndarray) -> pa.Table:
    kernel = kernel_of[records["launch"]]
    offset = records["pc"] - np.array([one["entry"] for one in log.kernels], np.uint64)[kernel]
    elsewhere = offset >= np.array([one["size"] for one in log.kernels], np.uint64)[kernel]
    return table_of(
        len(records),
        sequence=records["sequence"].astype(np.int64) - 1,
        instrument="mem_addr_trace",
        launch=records["launch"].astype(np.int64),
        kernel=pa.array([one["name"] for one in log.kernels]).dictionary_encode().take(kernel),
        **{f"block_{axis}": records["block"][:, index].astype(np.int32) for index, axis in enumerate("xyz")},
        warp=records["warp"].astype(np.int32),
        pc=pa.array(offset.astype(np.int32), mask=elsewhere),  # null in a separately compiled device function
        access=pa.DictionaryArray.from_arrays(records["access"].astype(np.int32), ACCESSES),
        size=records["size"].astype(np.int32),
        mask=np.ascontiguousarray(records["mask"]),
        addresses=np.ascontiguousarray(records["addresses"]),
    )


def _visits(table: pa.Table, dropped: int) -> pa.Array:
    """Which of its warp's records at its instruction each one is. Not known in a launch that lost its start."""
    keys = table.select(["launch", "block_x", "block_y", "block_z", "warp", "pc"]).to_pandas()
    visits = keys.groupby(list(keys), sort=False, dropna=False).cumcount().to_numpy(np.int32) + 1
    unknown = keys.pc.isna() | (bool(dropped) & (keys.launch == keys.launch.min()))
    return pa.array(visits, pa.int32(), mask=unknown.to_numpy())


def _launch(event: dict[str, Any], log: Log) -> Launch:
    passed = {address for _, _, address in event["pointers"]}
    tensors = [Region(*one) for one in reversed(event["tensors"]) if one[1] in passed]
    if any(address not in passed and size for _, address, size, _ in event["tensors"]):
        tensors = []  # they describe a launch that was captured into a graph, or that no filter matched
    named = {one.address for one in tensors}
    pointers = [
        Region(f"arg{index}+{offset}" if offset else f"arg{index}", address, kind="pointer")
        for index, offset, address in event["pointers"]
        if address not in named
    ]
    kernel = log.kernels[event["kernel"]]
    return Launch(kernel["name"], tuple(event["grid"]), tuple(event["block"]), (*tensors, *pointers), kernel["symbol"])


def _gaps(log: Log, dropped: int) -> tuple[Unchecked, ...]:
    missed = Counter(log.kernels[one["kernel"]]["name"] for one in log.launches if not one["traced"])
    gaps = [Unchecked("part of the run", f"the tracer {problem}") for problem in log.problems]
    gaps += [Unchecked(f"{count:,} launches of {name}", "they could not be traced") for name, count in missed.items()]
    if dropped:
        why = "only the newest are kept; narrow --kernel-filters or raise --max-records"
        gaps.append(Unchecked(f"{dropped:,} dropped records", why))
    if not log.saved:
        gaps.append(Unchecked("the end of the last launches", "the program ended without waiting for the GPU"))
    return tuple(gaps)
