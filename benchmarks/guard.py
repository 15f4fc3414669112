"""Plain against the guard against compute-sanitizer against the address tracer, on one GPU that nothing else is using.

python benchmarks/guard.py [--beside [TOOL ...]] [--tool-timeout SECONDS] [--profile]
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import guard_workloads as workloads
import torch
import triton

import faultlab
from faultlab import process, toolchains

KERNELS = ["add", "softmax", "gather", "matmul"]
TARGETS = {"add": 1.10, "softmax": 1.10, "gather": 1.10, "matmul": 1.10, "step": 1.08}
TOOLS = ["compute-sanitizer", "tracer"]
ROUNDS = 15


class Timing(NamedTuple):
    plain: float  # seconds
    ratio: float
    quartiles: tuple[float, float]  # of the ratio


def plain_and_guarded(work: workloads.Work) -> Timing:
    """Pairs of rounds of about 20 ms, so that the GPU's clocks treat both alike. Each guarded round is a new block."""
    repeats = max(5, round(0.02 / workloads.seconds(work, 5)))
    plain, ratios = [], []
    for _ in range(ROUNDS):
        plain.append(workloads.seconds(work, repeats))
        with faultlab.guard() as guard:
            ratios.append(workloads.seconds(work, repeats) / plain[-1])
        assert guard.report.checked["launches"] >= repeats and not guard.report.broken
    low, middle, high = statistics.quantiles(ratios)
    return Timing(statistics.median(plain), middle, (low, high))


def under(tool: str, timeout: float) -> dict[str, float]:
    """Seconds for a call of each of `KERNELS`, in a process of their own."""
    with tempfile.TemporaryDirectory() as folder:
        if tool == "tracer":
            trace = ["trace", "--instrument", "mem_addr_trace", "--kernel-filters", "bench_", "--output-dir"]
            prefix, repeats = [sys.executable, "-m", "faultlab", *trace, str(Path(folder, "trace")), "--"], 1
        else:
            prefix, repeats = [str(toolchains.find_tool(tool) or tool), "--tool", "memcheck"], 10
        done = process.run([*prefix, sys.executable, workloads.__file__, str(repeats), *KERNELS], timeout=timeout)
    rows = [json.loads(line.removeprefix("timing")) for line in done.output.splitlines() if line.startswith("timing")]
    if len(rows) < len(KERNELS):
        print(f"{tool}: {done.ending}\n{done.output[-500:]}", file=sys.stderr)
    return {name: seconds for row in rows for name, seconds in row.items()}


def outside_pytorch() -> int:
    """Bytes of GPU memory in use that are not in PyTorch's pool, where the guard puts nothing."""
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def host_seconds(work: workloads.Work) -> float:
    """How long a call takes to return, when the GPU has nothing queued."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def gpu_seconds(work: workloads.Work, repeats: int = 5) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        workloads.seconds(work, repeats)
    return sum(event.device_time_total for event in profile.key_averages()) / repeats / 1e6


def print_profile(work: workloads.Work) -> None:
    """The host comes first, as the profiler leaves launches slower."""
    blocks = {"plain": contextlib.nullcontext, "guarded": faultlab.guard}
    calls: dict[str, list[list[float]]] = {name: [] for name in blocks}
    for name in list(blocks) * 7:
        with blocks[name]():
            calls[name].append([host_seconds(work) for _ in range(8)])
    print("| Step (µs) | Host, first in a block | Host, from the fourth | GPU |\n|---|--:|--:|--:|")
    for name, block in blocks.items():
        first = statistics.median(one[0] for one in calls[name])
        later = statistics.median(seconds for one in calls[name] for seconds in one[3:])
        with block():
            print(f"| {name} | {first * 1e6:,.0f} | {later * 1e6:,.0f} | {gpu_seconds(work) * 1e6:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--beside", nargs="*", choices=TOOLS, default=TOOLS, help="the other tools to time; may be none"
    )
    parser.add_argument("--tool-timeout", type=float, default=120)
    parser.add_argument("--profile", action="store_true", help="split the training step's time into host and GPU")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, triton {triton.__version__}")
    works = {name: make() for name, make in workloads.WORKLOADS.items()}
    for work in works.values():
        workloads.seconds(work, 2)
    before = outside_pytorch()
    with faultlab.guard() as guard:
        for work in works.values():
            work()
    extra = outside_pytorch() - before
    print(f"Extra GPU memory for {guard.report.checked['kernels']} kernels: {extra / 1e6:.1f} MB (target 16 MB).")

    print("| Workload | Plain (µs) | Guard | Quartiles | Target |\n|---|--:|--:|--:|--:|")
    timings = {}
    for name, work in works.items():
        plain, ratio, (low, high) = timings[name] = plain_and_guarded(work)
        target = f"{TARGETS[name]:.2f}×" if name in TARGETS else "-"
        print(f"| {name} | {plain * 1e6:,.1f} | {ratio:.3f}× | {low:.3f} to {high:.3f} | {target} |", flush=True)
    if options.profile:
        print_profile(works["step"])
    for tool in options.beside:
        if tool == "compute-sanitizer" and not toolchains.find_tool(tool):
            print(f"{tool} was not found")
            continue
        ratios = {name: seconds / timings[name].plain for name, seconds in under(tool, options.tool_timeout).items()}
        print(f"{tool}, times plain: " + ", ".join(f"{name} {ratio:,.1f}×" for name, ratio in ratios.items()))
        if len(ratios) == len(KERNELS):
            ahead = statistics.geometric_mean(ratios[name] / timings[name].ratio for name in KERNELS)
            print(f"The guard is {ahead:.1f}× as fast, in geometric mean.", flush=True)


if __name__ == "__main__":
    main()
