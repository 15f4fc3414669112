"""Holding a program once it has imported torch, so that it can start before its turn on the GPU.

The program and whoever started it talk through empty files in a folder. A process keeps `PID.wants` there from the
import until only Python's teardown is left, and goes on from the import once there is a file `open`.
"""

import atexit
import contextlib
import json
import os
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from faultlab.hooks.imports import after_import

VARIABLE = "FAULTLAB_GATE"  # JSON: the folder, and the modules to import before waiting
WANTS, OPEN = ".wants", "open"


def setting(folder: Path, preload: Sequence[str]) -> dict[str, str]:
    return {VARIABLE: json.dumps([str(folder), list(preload)])}


def from_environment() -> None:
    if VARIABLE in os.environ:
        folder, preload = json.loads(os.environ[VARIABLE])
        atexit.register(lambda: _mark(Path(folder)).unlink(missing_ok=True))  # the first registered runs last
        after_import("torch", lambda _: _wait(Path(folder), preload))


def _wait(folder: Path, preload: Sequence[str]) -> None:
    for name in preload:
        with contextlib.suppress(ImportError):  # the program will meet it, if it needs the module
            import_module(name)
    _mark(folder).touch()
    while not (folder / OPEN).exists():
        time.sleep(0.005)


def _mark(folder: Path) -> Path:
    return folder / f"{os.getpid()}{WANTS}"
