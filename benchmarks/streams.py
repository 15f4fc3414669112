"""What the stream checker and TORCH_CUDA_SANITIZER each add to a training step. Needs a GPU, and about 20 seconds.

python benchmarks/streams.py
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

STEPS = {
    "width 512, batch 8, length 256": (512, 8, 256, False),
    "the same, prefetching on a side stream": (512, 8, 256, True),
    "width 1024, batch 16, length 1024": (1024, 16, 1024, False),
}
TOOLS = {"plain": {}, "check_streams": {}, "TORCH_CUDA_SANITIZER": {"TORCH_CUDA_SANITIZER": "1"}}
ROUNDS, TURN_SECONDS = 3, 0.2


def prefetched(shape: tuple[int, ...]) -> Iterator[Any]:
    """Batches that a side stream copies from pinned memory and normalises, a step ahead."""
    import torch

    side, pinned, ready = torch.cuda.Stream(), torch.randn(shape).pin_memory(), None
    while True:
        batch = ready
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.stream(side):
            ready = pinned.to("cuda", non_blocking=True).sub_(0.5).div_(2).bfloat16()
        if batch is not None:
            batch.record_stream(torch.cuda.current_stream())
            yield batch


def training_step(width: int, batch: int, length: int, prefetch: bool) -> Callable[[], None]:
    """A step of a 12-layer bf16 transformer."""
    import torch

    options = {"dropout": 0.0, "batch_first": True, "device": "cuda", "dtype": torch.bfloat16}
    model = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(width, 8, 4 * width, **options) for _ in range(12)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    inputs = torch.randn(batch, length, width, device="cuda", dtype=torch.bfloat16)
    batches = prefetched(inputs.shape)

    def step() -> None:
        optimizer.zero_grad()
        model(next(batches) if prefetch else inputs).square().mean().backward()
        optimizer.step()
        torch.cuda.current_stream().synchronize()

    return step


def serve(tool: str) -> None:
    """Warm up, and then take a turn at each step that is named on standard input."""
    import torch

    import faultlab

    with faultlab.check_streams() if tool == "check_streams" else contextlib.nullcontext() as checker:
        steps = {name: training_step(*shape) for name, shape in STEPS.items()}
        for step in 2 * [*steps.values()]:
            step()
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
        for line in sys.stdin:
            print(json.dumps(turn(steps[line.strip()])), flush=True)
    if checker and checker.unchecked:
        sys.exit("The checker did not check every step, so its times mean nothing.")


def turn(step: Callable[[], None]) -> list[float]:
    """The milliseconds of as many steps as fill a turn, and of two at least."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < 1000 * TURN_SECONDS:
        start = time.perf_counter()
        step()
        times.append(1000 * (time.perf_counter() - start))
    return times


def summary(times: list[float]) -> str:
    low, middle, high = statistics.quantiles(times, n=4, method="inclusive")
    return f"{middle:.1f} ms ({low:.1f} to {high:.1f})"


def main() -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = {
        tool: subprocess.Popen([sys.executable, __file__, tool], env=os.environ | env, **pipes)
        for tool, env in TOOLS.items()
    }
    print(*{child.stdout.readline() for child in children.values()})
    print("| Step | Plain | `check_streams` | `TORCH_CUDA_SANITIZER` | Ratio of medians | Ratio of means |")
    print("|---|---|---|---|---|---|")
    for name in STEPS:
        _, ours, theirs = times = [], [], []
        for _ in range(ROUNDS):
            for child, taken in zip(children.values(), times, strict=True):
                print(name, file=child.stdin, flush=True)
                taken += json.loads(child.stdout.readline())
        ratios = [f"{average(theirs) / average(ours):.1f}×" for average in (statistics.median, statistics.mean)]
        print(f"| {' | '.join([name, *map(summary, times), *ratios])} |", flush=True)
    for child in children.values():
        child.stdin.close()
    sys.exit(max(abs(child.wait(60)) for child in children.values()))


if __name__ == "__main__":
    serve(sys.argv[1]) if sys.argv[1:] else main()
