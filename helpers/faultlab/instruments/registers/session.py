"""Runs inside cuda-gdb: answers the JSON request that FAULTLAB_REGISTERS names, in a file beside it.

The debugger's Python may be old and has none of our packages, so this file stands alone.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import traceback
from pathlib import Path
from typing import Any

import gdb

INSTRUCTION_BYTES = 16
STEP_LIMIT = 48  # instructions: a stop that is further away gets a breakpoint


def ask(command: str) -> str:
    return gdb.execute(command, to_string=True)


def value(expression: str) -> int:
    return int(gdb.parse_and_eval(expression))


def dimensions(name: str) -> list[int]:
    return [value(f"{name}.{axis}") for axis in "xyz"]


def focus() -> dict[str, Any] | None:
    """The block and warp in focus, or None if that is no GPU thread."""
    try:
        block, (x, y, z), shape = dimensions("blockIdx"), dimensions("threadIdx"), dimensions("blockDim")
        if not re.search(r"block\s*\(", ask("cuda block")):
            return None
    except gdb.error:
        return None
    return {"block": block, "warp": ((z * shape[1] + y) * shape[0] + x) // 32}


def place(address: int) -> tuple[str, int, str] | None:
    """The symbol whose section holds this GPU code, the offset from its start, and the debugger's copy of its cubin."""
    answer = ask(f"info symbol {address:#x}").strip()
    found = re.search(r"(?: \+ (\d+))? in section \.text\.(\S+) of (.+)$", answer, re.MULTILINE)
    return (found[2], int(found[1] or 0), found[3]) if found else None


class Program:
    """The program under the debugger, which stops at every launch so that runs can be lined up."""

    def __init__(self) -> None:
        self.event: Any = None
        self.ended = False
        self.exit_code: int | None = None
        self.launches: dict[str, int] = {}
        gdb.events.stop.connect(self._stopped)
        gdb.events.exited.connect(self._exited)
        ask("set cuda break_on_launch application")
        self._resume = "run"

    def _stopped(self, event: Any) -> None:
        self.event = event

    def _exited(self, event: Any) -> None:
        self.ended, self.exit_code = True, getattr(event, "exit_code", None)

    def go(self, command: str | None = None) -> bool:
        """Resume. False once the program has ended or the GPU has faulted."""
        self.event = None
        ask(command or self._resume)
        self._resume = "continue"
        return not self.ended and not self.exception

    @property
    def exception(self) -> str | None:
        name = getattr(self.event, "stop_signal", "")
        return name if name.startswith("CUDA_EXCEPTION") else None

    def next_launch(self) -> tuple[str, int, str] | None:
        while self.go():
            if focus():
                here = place(value("$pc"))
                if here is None:
                    raise RuntimeError(f"it names no cubin for a kernel: {ask('info symbol $pc').strip()}")
                self.launches[here[0]] = self.launches.get(here[0], 0) + 1
                return here
        return None

    def fault(self) -> dict[str, Any] | None:
        if not self.exception:
            return None
        address, warp = error_pc(), focus()
        here = place(address) if address else None
        found = {"exception": self.exception, "address": address, **(warp or {})}
        return {**found, "symbol": here[0], "pc": here[1]} if here else found


def error_pc() -> int | None:
    try:
        return value("$errorpc") or None
    except gdb.error:
        pass
    if hasattr(gdb, "cuda"):  # a warp that faults on its last store has gone before the debugger hears of it
        for device in gdb.cuda.devices():
            for multiprocessor in device.sms():
                try:
                    if multiprocessor.errorpc:
                        return int(multiprocessor.errorpc)
                except (gdb.error, RuntimeError):
                    continue
    return None


def find(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Run to the fault or the end, and describe each kernel that was launched on the way."""
    program = Program()
    kernels: dict[str, dict[str, Any]] = {}
    copies: dict[str, str] = {}
    while launch := program.next_launch():
        symbol, offset, cubin = launch
        if cubin not in copies:
            copies[cubin] = str(shutil.copyfile(cubin, folder / f"{len(copies)}.cubin"))
        shapes = {"grid": dimensions("gridDim"), "block": dimensions("blockDim"), "cubin": copies[cubin]}
        kernel = kernels.setdefault(symbol, {"name": gdb.selected_frame().name() or symbol, "first": shapes})
        kernel.update(last=shapes, launches=program.launches[symbol], entry=value("$pc") - offset)
    fault = program.fault()
    if fault and fault.get("symbol") in kernels:  # a device function inside the kernel has a symbol of its own
        fault["pc"] = fault["address"] - kernels[fault["symbol"]]["entry"]
    return {"kernels": kernels, "fault": fault, "exit_code": program.exit_code}


class Warp:
    """One warp of one launch, moved from stop to stop."""

    def __init__(self, program: Program, request: dict[str, Any]) -> None:
        self.program, self.request = program, request
        self.entry = value("$pc") - (place(value("$pc")) or ("", 0, ""))[1]
        self.grid = ask("cuda grid")
        self.identity = {"block": request["block"], "warp": request["warp"]}
        width, height, _ = dimensions("blockDim")
        tests = [f"blockIdx.{axis} == {index}" for axis, index in zip("xyz", request["block"])]  # noqa: B905
        tests.append(f"((threadIdx.z * {height} + threadIdx.y) * {width} + threadIdx.x) / 32 == {request['warp']}")
        self.condition = " && ".join(tests)
        self.breakpoints: dict[int, Any] = {}

    def offset(self) -> int | None:
        """Where the warp is, if it is in focus."""
        return value("$pc") - self.entry if focus() == self.identity else None

    def advance(self, stops: list[int], here: int | None) -> int | None:
        """Move on to the next of `stops` that the warp reaches. None if it never does."""
        ahead = [stop - here for stop in stops if stop > here] if here is not None else []
        steps = min(ahead) // INSTRUCTION_BYTES if ahead else 0
        if here is not None and self.request.get("hold"):  # round a loop too, which is slower
            steps = STEP_LIMIT
        if 0 < steps <= STEP_LIMIT:
            self._arm([])  # stepping holds every other warp still, so none can fault first
            for _ in range(steps):
                if not self.program.go("stepi"):
                    return None
                if value("$pc") - self.entry in stops:
                    break
            if (here := self.offset()) in stops:
                return here
        self._arm(stops)
        while self.program.go():
            if focus() is None:
                continue
            if ask("cuda grid") == self.grid:
                if (here := self.offset()) in stops:
                    return here
            elif (place(value("$pc")) or [None])[0] == self.request["symbol"]:
                return None  # the next launch of this kernel
        return None

    def _arm(self, stops: list[int]) -> None:
        for stop in stops:
            if stop not in self.breakpoints:
                self.breakpoints[stop] = gdb.Breakpoint(f"*{self.entry + stop:#x}")
                self.breakpoints[stop].condition = self.condition
        for stop, point in self.breakpoints.items():
            if point.enabled != (stop in stops):
                point.enabled = stop in stops

    def read(self, names: list[str]) -> dict[str, Any]:
        """The mask of the active lanes, and each register by lane."""
        slot = ask("cuda warp").split()[-1]  # the table does not always star the warp in focus
        row = re.search(rf"^[*\s]*{slot}\s+(0x[0-9a-f]+)", ask("info cuda warps"), re.MULTILINE)
        if row is None:
            raise RuntimeError("`info cuda warps` does not show the warp in focus")
        mask = int(row[1], 16)
        lanes = [lane for lane in range(32) if mask >> lane & 1]
        values: dict[str, list[int]] = {name: [0] * 32 for name in names}
        unread = names
        for lane in reversed(lanes):
            if unread:
                ask(f"cuda lane {lane}")
            for name in unread:
                values[name][lane] = value(f"${name}") & 0xFFFFFFFF
                if name.startswith("U"):
                    values[name] = [values[name][lane]] * 32
            unread = [name for name in unread if not name.startswith("U")]
        return {"mask": mask, "values": values}


def addresses(access: dict[str, Any], snapshot: dict[str, Any]) -> list[int | None]:
    """The address of each lane that makes the access."""
    values = snapshot["values"]

    def address(lane: int) -> int | None:
        if not snapshot["mask"] >> lane & 1 or any(values[name][lane] != wanted for name, wanted in access["guards"]):
            return None
        return (access["constant"] + sum(values[name][lane] << shift for name, shift in access["terms"])) % 2**64

    return [address(lane) for lane in range(32)]


def is_mapped(address: int) -> bool:
    # Not @generic: a wild address may fall in the window of shared or local memory, which can be read.
    pointer = f"(@global unsigned char*){address:#x}"
    gdb.parse_and_eval(pointer)  # so that only a failed read counts as unmapped
    try:
        value(f"*{pointer}")
    except gdb.error:
        return False
    return True


def follow(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Count the warp's visits to the instruction; if `visit` is given, read registers on the way to that one."""
    program = Program()
    while program.launches.get(request["symbol"], 0) < request["launch"]:
        if not program.next_launch():
            return {"visits": 0, "snapshots": [], "fault": program.fault(), "reached": False}
    warp, target, wanted = Warp(program, request), request["pc"], request["visit"]
    registers = {stop["offset"]: stop["registers"] for stop in request["stops"]}
    outside_loop = [stop["offset"] for stop in request["stops"] if not stop["in_loop"]]
    visits = 0
    snapshots: list[dict[str, Any]] = []
    here, fresh = warp.offset(), True
    while True:
        stops = [target] if wanted is None else list(registers) if visits >= wanted - 1 else [*outside_loop, target]
        if not (fresh and here in stops):
            here = warp.advance(stops, here)
        fresh = False
        if here is None:
            return {"visits": visits, "snapshots": snapshots, "fault": program.fault(), "reached": False}
        if wanted is not None and (here != target or visits + 1 == wanted):
            snapshots.append({"offset": here, "visits": visits, **warp.read(registers[here])})
        visits += here == target
        if visits == wanted:
            used = addresses(request["access"], snapshots[-1]) if request["access"] else []
            unmapped = [lane for lane, address in enumerate(used) if address is not None and not is_mapped(address)]
            return {"visits": visits, "snapshots": snapshots, "addresses": used, "unmapped": unmapped, "reached": True}


def main() -> None:
    path = Path(os.environ["FAULTLAB_REGISTERS"])
    request = json.loads(path.read_text())
    for setting in (
        "pagination off",
        "confirm off",
        "width 0",
        "print thread-events off",
        "cuda step_divergent_lanes off",
    ):
        try:
            ask(f"set {setting}")
        except gdb.error:
            continue  # an older release
    try:
        ask(f"set args {request['arguments']}")
        answer = {"find": find, "follow": follow}[request["task"]](request, path.parent)
    except Exception as error:
        traceback.print_exc()
        answer = {"error": str(error) or type(error).__name__}
    path.with_suffix(".answer").write_text(json.dumps(answer))
    if gdb.selected_inferior().pid:
        ask("kill")


main()
