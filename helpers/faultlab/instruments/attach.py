"""Attaching instruments to an unmodified program: setting the variables for it, and acting on them as Python starts."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from faultlab.hooks.imports import after_import
from faultlab.instruments import gate, lifeline

VARIABLE = "FAULTLAB_ATTACH"  # JSON: for each command of ours that the process is under, a folder and its instruments
_BOOT = str(Path(__file__).parent / "boot")


def environment(instruments: Sequence[str], output_dir: Path, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    """An environment in which every Python process, and each of its children, attaches these instruments."""
    from faultlab.instruments import declared

    wanted = json.loads(base.get(VARIABLE, "{}"))
    wanted[str(output_dir.resolve())] = {name: declared(name).library for name in instruments}
    return booting(base) | {VARIABLE: json.dumps(wanted)}


def booting(base: Mapping[str, str]) -> dict[str, str]:
    """An environment in which every Python process calls `from_environment` as it starts."""
    search = [entry for entry in base.get("PYTHONPATH", "").split(os.pathsep) if entry != _BOOT]
    return {**base, "PYTHONPATH": os.pathsep.join([_BOOT, *search] if any(search) else [_BOOT])}


def from_environment() -> None:
    if any("compile_worker" in word for word in sys.orig_argv[:4]):  # Inductor's, which run none of the program
        return
    wanted = json.loads(os.environ.get(VARIABLE, "{}"))
    lifeline.begin(list(map(Path, wanted)))
    for folder, instruments in wanted.items():
        for name, library in reversed(instruments.items()):  # the last to subscribe sees each event first
            after_import(library, partial(_attach, name, Path(folder)))
    gate.from_environment()


def _attach(name: str, folder: Path, library: object) -> None:
    from faultlab.instruments import runtime

    runtime.attach(name, folder)
