"""Whether this machine has what a step needs to run live."""

import functools
import importlib.util
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from faultlab import process, toolchains
from faultlab.capture import probes
from faultlab.capture.machine import PROBE, gpu
from faultlab.capture.step import Step
from faultlab.errors import BadInput

_MODULES = {"triton": "triton", "cuda-bindings": "cuda.bindings"}
_CAPABILITY = re.compile(r"sm_(\d+)(\+?)")
_ATTACHES = {
    "sanitizer-attaches": ("compute-sanitizer", [], "ERROR SUMMARY: 0 errors"),
    "cuda-gdb-attaches": (
        "cuda-gdb",
        ["-nx", "-batch", "-ex", "set cuda break_on_launch application", "-ex", "run", "--args"],
        "faultlab_probe",
    ),
}
ATTACHING = {tool: need for need, (tool, _, _) in _ATTACHES.items()}
CPU_TORCH = "cpu-torch"  # any build of torch, where the need "torch" is for one that can use the GPU
INSTALL_GPU_EXTRA = 'pip install ".[gpu]"'


@dataclass(frozen=True)
class Lack:
    what: str
    fix: str | None = None  # the command that provides it, if one does

    def for_case(self, setup_command: str) -> "Lack":
        return Lack(self.what, setup_command) if self.fix == "faultlab setup" else self


def lacking(step: Step, setup_command: str) -> Lack | None:
    """The first thing that stops `step` from running here, starting with what no command can fix."""
    if sys.platform != "linux":
        return Lack("live steps run only on Linux")
    if uses_gpu(step) and (lack := lack_of("gpu")):
        return lack
    for need in sorted(step.needs, key=lambda need: not _CAPABILITY.fullmatch(need)):
        if lack := lack_of(need):
            return lack.for_case(setup_command)
    for pin in step.toolchains:
        if not toolchains.installed(pin):
            return Lack(f"the toolchain {pin.name} is not installed", setup_command)
    for file in step.inputs:
        if file.read is None:
            return Lack(f"{file.name} was not built here", setup_command)
    return None


def uses_gpu(step: Step) -> bool:
    return any(map(is_of_gpu, step.needs))


def is_of_gpu(need: str) -> bool:
    return need in ("gpu", "torch", *_ATTACHES) or bool(_CAPABILITY.fullmatch(need))


def explained(lack: Lack) -> str:
    return f"{lack.what}: run `{lack.fix}`." if lack.fix else f"{lack.what}."


def lack_of(need: str) -> Lack | None:
    if need in toolchains.TOOLS:
        return _tool(need)
    if need == CPU_TORCH:
        return _module("torch", "torch", 'pip install ".[tasks]"')
    if need in _MODULES:
        return _module(need, _MODULES[need])
    capability = _CAPABILITY.fullmatch(need)
    if not capability and need not in ("gpu", "torch", *_ATTACHES):
        known = ["gpu", "torch", CPU_TORCH, "sm_90", "sm_80+", *_MODULES, *toolchains.TOOLS, *_ATTACHES]
        raise BadInput(f"{need!r} is not a need that a step can have. Choose from: {', '.join(known)}")
    device = gpu()
    if device is None:
        return Lack("there is no NVIDIA GPU here")
    if capability:
        wanted, or_newer = int(capability[1]), bool(capability[2])
        fits = device.capability >= wanted if or_newer else device.capability == wanted
        return None if fits else Lack(f"it needs an {need} GPU, and the {device.name} is sm_{device.capability}")
    if need == "torch":
        return _module("torch", "torch") or _torch_with_cuda()
    return (_tool(_ATTACHES[need][0]) or _attaches(need)) if need in _ATTACHES else None


def with_tools(env: dict[str, str], tools: list[str]) -> dict[str, str]:
    """`env` with these tools on PATH. cuda-gdb runs the disassemblers, so they come with it."""
    wanted = [*tools, *(["nvdisasm", "cuobjdump"] if "cuda-gdb" in tools else [])]
    folders = [str(path.parent) for path in map(toolchains.find_tool, wanted) if path]
    return env | {"PATH": os.pathsep.join([env.get("PATH", os.defpath), *folders])}


def _tool(name: str) -> Lack | None:
    path = toolchains.find_tool(name)
    if path is None:
        return Lack(f"{name} is not installed", "faultlab setup")
    return _valgrind_starts(path) if name == "valgrind" else None


def _module(name: str, module: str, fix: str = INSTALL_GPU_EXTRA) -> Lack | None:
    try:
        found = importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        found = False
    return None if found else Lack(f"{name} is not installed", fix)


@functools.cache
def _valgrind_starts(path: Path) -> Lack | None:
    if process.run([path, "-q", "true"], timeout=60).returncode == 0:
        return None
    return Lack("valgrind cannot start without the C library's debug symbols", "apt-get install libc6-dbg")


@functools.cache
def _torch_with_cuda() -> Lack | None:
    command = [sys.executable, "-c", "import torch; torch.zeros(1, device='cuda')"]
    origin = getattr(importlib.util.find_spec("torch"), "origin", None)
    works = probes.passes("torch", origin, lambda: process.run(command, timeout=300).returncode == 0)
    return None if works else Lack("the installed torch cannot use the GPU", INSTALL_GPU_EXTRA)


@functools.cache
def _attaches(need: str) -> Lack | None:
    """What is lacking if the tool cannot attach to the GPU, as on some virtual machines."""
    tool, arguments, sign = _ATTACHES[need]
    command = [str(toolchains.find_tool(tool)), *arguments, sys.executable, "-I", "-S", str(PROBE), "launch"]
    env = with_tools(dict(os.environ), [tool])
    works = probes.passes(need, command[0], lambda: sign in process.run(command, env=env, timeout=120).output)
    return None if works else Lack(f"{tool} cannot attach to this GPU")
