"""What hardware this machine has."""

import contextlib
import functools
import json
import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from faultlab import process

PROBE = Path(__file__).with_name("probe_gpu.py")
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 for sm_90
    driver: str
    count: int
    memory: int = 0  # in bytes
    exclusive: bool = False  # its compute mode allows one process at a time


@functools.cache
def gpu() -> Gpu | None:
    """The first GPU that CUDA can use. A child process looks, so that this one never holds a CUDA context."""
    if sys.platform != "linux":
        return None
    asked = process.run([sys.executable, "-I", "-S", PROBE, "describe"], timeout=60)
    return Gpu(**json.loads(asked.stdout)) if asked.returncode == 0 else None


def cores() -> int:
    """How many this process may use, within its container's limit."""
    usable = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        return min(usable, quota // period)
    return usable


def free_memory() -> int:
    """In bytes, within this process's container's limit."""
    import psutil

    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):
        return min(free, int((_CGROUP / "memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free


def host() -> str:
    return " ".join(filter(None, [platform.machine(), platform.system(), " ".join(platform.libc_ver()).strip()]))
