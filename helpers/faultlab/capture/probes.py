"""Remembering which slow probes of the GPU have passed, so that each notebook need not repeat them."""

import contextlib
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from faultlab import toolchains
from faultlab.capture import machine

_BOOT = Path("/proc/sys/kernel/random/boot_id")
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "LD_PRELOAD")


def passes(name: str, program: str | None, probe: Callable[[], bool]) -> bool:
    """Whether the probe passes, or has passed with this `program` file, Python and GPU since the machine started."""
    try:
        status = Path(program or "").stat()
        facts = [program, status.st_ctime_ns, sys.executable, machine.gpu(), _BOOT.read_text(), os.getuid()]
    except OSError:
        return probe()
    facts += [os.uname().nodename, *map(os.environ.get, _VARIABLES)]  # containers share their host's boot
    mark = _folder() / f"{name}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]}"
    if os.path.exists(mark):  # noqa: PTH110  # which, unlike Path.exists, takes an unreadable folder for a no
        return True
    if passed := probe():
        with contextlib.suppress(OSError):  # the cache may be read-only
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    return passed


def forget() -> None:
    shutil.rmtree(_folder(), ignore_errors=True)


def _folder() -> Path:
    return toolchains.cache_dir() / "probes"
