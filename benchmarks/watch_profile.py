"""Where the default watch's time goes, on the models of watch.py. Needs a GPU.

The large model waits for the GPU, so its profile is of kernels and bytes. The small one waits for the host, so its
profile is the step's time with parts of the watch taken out.
"""

import contextlib
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from watch import SIZES, compare, trainer, watching

import faultlab
from faultlab.instruments.watch.gpu_lane import GpuLane
from faultlab.instruments.watch.scanner import Scanner

STEPS = 3


def nothing(*_: Any) -> None:
    return None


@contextlib.contextmanager
def watching_without(model: nn.Module, owner: type, **replaced: Any) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, faultlab.watch(model, output_dir=folder):
        model.norm(model.norm.weight)  # the self-test needs the real kernels
        with mock.patch.multiple(owner, **replaced):
            yield


def host() -> None:
    model, step = trainer(*SIZES["small"])
    settings = {
        "hooks alone": partial(watching_without, model, Scanner, scan=nothing, scan_resident=nothing),
        "hooks and bookkeeping, no launch": partial(
            watching_without, model, GpuLane, _launcher=lambda *_: (nothing, ())
        ),
        "the whole watch": partial(watching, model),
    }
    compare("small", step, {name: (setting, 6) for name, setting in settings.items()})


def read_bandwidth() -> float:
    """Bytes a second, for one of PyTorch's own reductions over 4 GiB."""
    values, times = torch.randn(2**30, device="cuda"), []
    for _ in range(5):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        values.sum()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / 1e3)
    return values.nbytes / statistics.median(times)


def gpu() -> None:
    model, step = trainer(*SIZES["large"])
    with watching(model):
        step()
        with (
            mock.patch.object(GpuLane, "scan", autospec=True, side_effect=GpuLane.scan) as one,
            mock.patch.object(GpuLane, "scan_many", autospec=True, side_effect=GpuLane.scan_many) as many,
        ):
            step()
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            for _ in range(STEPS):
                step()
            torch.cuda.synchronize()
    plans = {
        "faultlab_scan": [call.args[2] for call in one.call_args_list],
        "faultlab_scan_many": [plan for call in many.call_args_list for plan in call.args[2]],
    }
    print("\nWidth {}, batch {}, length {}, for one step\n".format(*SIZES["large"]))
    print("| Kernel | Launches | Tensors | GB | ms | TB/s |\n|---|---|---|---|---|---|")
    for event in profiler.key_averages():
        if event.key in plans:
            size = sum(plan.elements * plan.itemsize for plan in plans[event.key]) / 1e9
            time = event.device_time_total / STEPS / 1e3
            counts = f"{event.count // STEPS} | {len(plans[event.key])}"
            print(f"| {event.key} | {counts} | {size:.2f} | {time:.2f} | {size / time:.2f} |")
    print(f"\ntorch.sum reads {read_bandwidth() / 1e12:.2f} TB/s.", flush=True)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    host()
    gpu()
