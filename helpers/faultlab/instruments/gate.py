"""Holding a program once it has imported torch, so that it can start before its turn on the GPU.

The program and whoever started it talk through two empty files in a folder.
"""

import contextlib
import json
import os
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from faultlab.hooks.imports import after_import

VARIABLE = "FAULTLAB_GATE"  # JSON: the folder, and the modules to import before waiting
REACHED, OPEN = "reached", "open"


def setting(folder: Path, preload: Sequence[str]) -> dict[str, str]:
    return {VARIABLE: json.dumps([str(folder), list(preload)])}


def from_environment() -> None:
    if VARIABLE in os.environ:
        folder, preload = json.loads(os.environ[VARIABLE])
        after_import("torch", lambda _: _wait(Path(folder), preload))


def _wait(folder: Path, preload: Sequence[str]) -> None:
    if (folder / OPEN).exists():
        return
    for name in preload:
        with contextlib.suppress(ImportError):  # the program will meet it, if it needs the module
            import_module(name)
    (folder / REACHED).touch()
    while not (folder / OPEN).exists():
        time.sleep(0.005)
