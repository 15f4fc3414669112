"""What the watch costs on a training step of a 12-layer bfloat16 transformer, beside its peers. Needs a GPU.

python benchmarks/watch.py             the default watch and detect_anomaly, as multiples of the plain step (20 s)
python benchmarks/watch.py --all       the other settings too (45 s)
python benchmarks/watch.py --memory    host and GPU memory over 10,000 steps
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import psutil
import torch
from torch import nn

import faultlab

SIZES = {"large": (1024, 16, 1024), "small": (512, 8, 256)}  # width, batch, length
STEPS = {"large": 3, "small": 6}  # in one timing
ROUNDS = {"large": 8, "small": 16}  # timings of the default watch
ACTIVATIONS = {"channels": "activation"}
WATCHES: dict[str, dict[str, Any]] = {
    "one step in 3": {"sample_every": 3},
    "inputs and activations": {"channels": "input,activation"},
    "activations": ACTIVATIONS,
    "with locate and bad_values": {"locate": True, "bad_values": True},
    "with alloc_snapshot": {"alloc_snapshot": True},
    "with dump_tensor": {"dump_tensor": True},
    "with closer_look at one block": {"closer_look": "blocks.3"},
}
Setting = Callable[[], contextlib.AbstractContextManager[Any]]


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, width: int, depth: int = 12) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(self.blocks(x))


def trainer(width: int, batch: int, length: int, depth: int = 12) -> tuple[nn.Module, Callable[[], None]]:
    with torch.device("cuda"):
        model = Transformer(width, depth).bfloat16()
        x, target = torch.randn(2, batch, length, width, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), target).backward()
        optimizer.step()

    return model, step


@contextlib.contextmanager
def watching(model: nn.Module, **options: Any) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, faultlab.watch(model, output_dir=folder, **options) as watcher:
        yield
    # A watch that scanned nothing would look fast.
    assert watcher.report.checked["tensors"] and not watcher.findings, watcher.report
    assert all(item.what == "steps between samples" for item in watcher.report.unchecked), watcher.report


@contextlib.contextmanager
def syncing_hooks(model: nn.Module) -> Iterator[None]:
    def check(module: nn.Module, inputs: Any, output: torch.Tensor) -> None:
        assert torch.isfinite(output).all()

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(check))
        yield


def seconds_per_step(step: Callable[[], None], setting: Setting, steps: int) -> float:
    with setting():
        step()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps


def compare(size: str, step: Callable[[], None], settings: dict[str, tuple[Setting, int]]) -> None:
    """Time each setting as often as asked. A timing is set against the plain ones on either side, as clocks drift."""
    timing = partial(seconds_per_step, step, steps=STEPS[size])
    timing(contextlib.nullcontext)
    plain = [timing(contextlib.nullcontext)]
    print("\nWidth {}, batch {}, length {}\n".format(*SIZES[size]))
    print("| Setting | Times plain: median | Middle half | Range | Timings |\n|---|---|---|---|---|")
    for name, (setting, rounds) in settings.items():
        ratios = []
        for _ in range(rounds):
            taken = timing(setting)
            plain.append(timing(contextlib.nullcontext))
            ratios.append(taken / statistics.mean(plain[-2:]))
        print(f"| {name} | {spread(ratios, '.3f')} |", flush=True)
    print(f"| the plain step, in ms | {spread([seconds * 1e3 for seconds in plain], '.1f')} |", flush=True)


def spread(values: list[float], style: str) -> str:
    low, median, high = statistics.quantiles(values, method="inclusive")
    return (
        f"{median:{style}} | {low:{style}}-{high:{style}} | {min(values):{style}}-{max(values):{style}} | {len(values)}"
    )


def overheads(size: str, *, everything: bool, rounds: int) -> None:
    model, step = trainer(*SIZES[size])
    settings: dict[str, tuple[Setting, int]] = {
        "the default watch": (partial(watching, model), ROUNDS[size] * rounds),
        "detect_anomaly": (partial(torch.autograd.set_detect_anomaly, True), 3 * rounds),
    }
    if everything:
        settings["a syncing hook on each layer"] = (partial(syncing_hooks, model), 3 * rounds)
        settings |= {name: (partial(watching, model, **given), 3 * rounds) for name, given in WATCHES.items()}
    compare(size, step, settings)


def memory() -> None:
    model, step = trainer(64, 2, 16, depth=1)
    print("| Step | Host memory (MiB) | PyTorch's GPU memory (MiB) |\n|---|---|---|")
    with watching(model, locate=True, bad_values=True, dump_tensor=True):
        for number in range(1, 10_001):
            step()
            if number in (100, 1000, 5000, 10_000):
                host, gpu = psutil.Process().memory_info().rss, torch.cuda.memory_reserved()
                print(f"| {number:,} | {host / 2**20:.1f} | {gpu / 2**20:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--rounds", type=int, default=1, help="multiplies the number of timings")
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    if arguments.memory:
        return memory()
    for size in ("small", "large"):
        overheads(size, everything=arguments.all, rounds=arguments.rounds)


if __name__ == "__main__":
    main()
