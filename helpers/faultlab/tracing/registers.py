"""Reading, from the real GPU, the registers that an instruction's address was computed from.

The command runs up to three times under cuda-gdb: to find the fault, to count the warp's passes through the loop
that holds it, and to read registers along the last pass.
"""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from faultlab import process, show
from faultlab.analysis.register_stops import Stops, address_formula, plan_stops, records_from
from faultlab.analysis.slice import backward_slice
from faultlab.analysis.slice_chain import follow
from faultlab.analysis.trace_findings import thread_of
from faultlab.capture import tracer
from faultlab.errors import BadInput, Inconclusive
from faultlab.evidence.code import Instruction
from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Unchecked
from faultlab.evidence.traces import LANES, Launch, Trace, table_of
from faultlab.readers.cubin import embedded_ptx
from faultlab.readers.ptx import read_ptx
from faultlab.tracing import addresses
from faultlab.tracing.traced import Code, Traced, no_match, read_code, short_name, unused_stem

# By the number in cuda-gdb's CUDA_EXCEPTION_N, which `info signals` lists.
_KINDS = {6: "misaligned", 12: "device_assert", 31: "barrier"}
_KINDS |= dict.fromkeys((1, 5, 7, 10, 14, 18, 29, 30), "illegal_address")
_KINDS |= dict.fromkeys((4, 8, 23, 24, 25, 26, 27, 28), "illegal_instruction")


@dataclass(frozen=True)
class Choice:
    """What to read. What is None is taken from the fault, or else is the first of its kind (the last, for a visit)."""

    pc: int | None = None
    launch: int | None = None  # among those of the same kernel, from 1
    block: tuple[int, ...] | None = None
    warp: int | None = None
    visit: int | None = None


def trace_registers(
    command: Sequence[str],
    output_dir: Path,
    choice: Choice,
    *,
    kernel_filters: Sequence[str] = (),
    timeout: float | None = None,
    stdout: TextIO = sys.stdout,
) -> Traced:
    """Leave the trace, the kernel's SASS and, if its cubin holds it, its PTX in `output_dir`."""
    output_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="faultlab-registers-") as name:
        session = _Session(command, Path(name), timeout)
        try:
            symbol, kernel, fault = session.find(kernel_filters, choice)
            shapes = kernel["last" if fault else "first"]
            code = read_code(Path(shapes["cubin"]), symbol, Path(name))
            if code is None:
                raise Inconclusive(f"nvdisasm could not list {short_name(kernel['name'])}")
            if fault and "warp" not in fault and None in (choice.block, choice.warp):
                fault |= session.faulting_warp(symbol, fault["pc"])
            target: dict[str, Any] = {
                "symbol": symbol,
                "pc": fault["pc"] if choice.pc is None else choice.pc,
                "launch": choice.launch or (kernel["launches"] if fault else 1),
                "block": list(choice.block or fault.get("block", (0, 0, 0))),
                "warp": fault.get("warp", 0) if choice.warp is None else choice.warp,
            }
            launch = Launch(kernel["name"], tuple(shapes["grid"]), tuple(shapes["block"]), symbol=symbol)
            sliced = backward_slice(code.kernel, target["pc"])
            stops = plan_stops(sliced)
            may_move = bool(fault) and choice == Choice()
            target, seen = session.read(target, stops, sliced.start, choice.visit, may_move)
        finally:
            stdout.write(session.output.stdout)
            sys.stderr.write(session.output.stderr)
    trace = _trace(code, launch, target, stops, seen, fault)
    stem = unused_stem(output_dir, "reg_trace")
    trace.save(stem.with_suffix(".parquet"))
    stem.with_suffix(".sass").write_text(code.sass, encoding="utf-8")
    if ptx := embedded_ptx(code.cubin):
        stem.with_suffix(".ptx").write_text(ptx, encoding="utf-8")
    last = trace.table.slice(len(trace) - 1).to_pylist()[0]
    lanes = [lane for lane in range(LANES) if (last["bad"] or last["mask"]) >> lane & 1][:3]
    chain = follow(sliced, trace.executions(), lane=lanes[0])
    table = show.chain(chain, lanes=lanes, ptx=read_ptx(ptx) if ptx else None, source=_source(sliced.start), most=200)
    block = ",".join(map(str, target["block"]))
    title = f"{short_name(kernel['name'])}, block {block}, warp {target['warp']}, visit {seen['visits']}, newest first:"
    return Traced({stem.with_suffix(".parquet"): trace}, chain=f"{title}\n{table.text}")


class _Session:
    def __init__(self, command: Sequence[str], folder: Path, timeout: float | None) -> None:
        self._command, self._folder, self._timeout = command, folder, timeout
        self.output = process.Completed(0, "", "", 0)  # of the latest run

    def _ask(self, **request: Any) -> dict[str, Any]:
        answer, self.output = tracer.ask_debugger(self._command, request, self._folder, self._timeout)
        return answer

    def find(self, filters: Sequence[str], choice: Choice) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """The kernel's symbol, what is known of it, and the fault if it was in that kernel."""
        answer = self._ask(task="find")
        kernels, fault = answer["kernels"], answer["fault"] or {}
        if not kernels:
            raise Inconclusive("cuda-gdb stopped in no kernel: the command itself launched none, or it cannot attach")
        matching = [
            symbol
            for symbol, kernel in kernels.items()
            if not filters or any(part in symbol or part in kernel["name"] for part in filters)
        ]
        if not matching:
            raise Inconclusive(no_match(filters, [kernel["name"] for kernel in kernels.values()]))
        if fault.get("symbol") in matching:
            return fault["symbol"], kernels[fault["symbol"]], fault
        if choice.pc is None:
            if fault.get("symbol") in kernels:
                raise Inconclusive(f"the fault is in {kernels[fault['symbol']]['name']}, which no filter matches")
            news = "cuda-gdb could not place the fault in a kernel" if fault else "the GPU did not fault"
            raise Inconclusive(f"{news}, so there is no instruction to start from; name one with --pc")
        if matching[1:]:
            names = ", ".join(short_name(kernels[symbol]["name"]) for symbol in matching[:8])
            raise BadInput(f"--pc needs one kernel, and {len(matching)} ran; choose with --kernel-filters: {names}")
        return matching[0], kernels[matching[0]], {}

    def faulting_warp(self, symbol: str, pc: int) -> dict[str, Any]:
        """Ask the address tracer, as a warp that faults on its last store is gone before the debugger stops."""
        spool = self._folder / "spool"
        spool.mkdir()
        records = addresses.DEFAULT_RECORDS
        addresses.run_traced(self._command, spool, [symbol], records, timeout=self._timeout, quiet=True)
        for pid, log in addresses.read_logs(spool).items():
            trace = addresses.read_process(spool, pid, log)[0]
            records_at = trace.records[(trace.records.pc == pc) & (trace.records.bad != 0)]
            for last in records_at[records_at.launch == records_at.launch.max()].tail(1).itertuples():
                return {"block": [int(last.block_x), int(last.block_y), int(last.block_z)], "warp": int(last.warp)}
        raise Inconclusive(f"the warp that faulted at {pc:#x} had already ended; name it with --block and --warp")

    def read(
        self, target: dict[str, Any], stops: Stops, start: Instruction, visit: int | None, may_move: bool
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The warp that was read, and what was seen.

        In a loop, one run counts the visits and the next reads the last. It tries again if another warp faults first,
        or if the two runs disagree, as they can when other programs use the GPU.
        """
        plan = [
            {"offset": at, "registers": names, "in_loop": at in stops.loop} for at, names in stops.registers().items()
        ]
        formula, counts, read = address_formula(start), visit is None and bool(stops.loop), None
        for attempt in range(3):
            request = {"task": "follow", **target, "stops": plan, "access": formula}
            request["hold"] = attempt > 0  # keep the other warps still wherever that is possible
            seen = self._ask(**request, visit=None if counts else visit or 1)
            counted = counts and seen["visits"] and not (may_move and _faulted(target, seen) != target)
            if counted:
                seen = self._ask(**request, visit=seen["visits"])
            if seen["reached"]:
                read = target, seen
                too_early = counted and may_move and formula and not _bad_lanes(formula, seen)
                if attempt or not too_early:
                    break
            elif may_move and _faulted(target, seen) != target:
                target = _faulted(target, seen)
            elif not (counted and seen.get("fault")):
                break
        if read:
            return read
        who = f"warp {target['warp']} of block {','.join(map(str, target['block']))} in launch {target['launch']}"
        end = "the GPU faulted" if seen.get("fault") else "it ended"
        raise Inconclusive(f"{who} had reached {target['pc']:#x} {seen['visits']} times when {end}; choose another")


def _faulted(target: dict[str, Any], seen: dict[str, Any]) -> dict[str, Any]:
    """The target, moved to the warp that faulted in this run, if one is known."""
    return target | {name: (seen.get("fault") or {}).get(name, target[name]) for name in ("block", "warp")}


def _bad_lanes(formula: dict[str, Any] | None, seen: dict[str, Any]) -> list[int]:
    size = formula["size"] if formula else 1
    return sorted({*seen["unmapped"], *(lane for lane, at in enumerate(seen["addresses"]) if at and at % size)})


def _trace(
    code: Code, launch: Launch, target: dict[str, Any], stops: Stops, seen: dict[str, Any], fault: dict[str, Any]
) -> Trace:
    records = records_from(stops, seen["snapshots"])
    start = code.kernel.at(target["pc"])
    formula, addresses = address_formula(start), seen["addresses"]
    bad = _bad_lanes(formula, seen)
    if formula:
        records[-1] |= {"addresses": [address or 0 for address in addresses], "bad": sum(1 << lane for lane in bad)}
        records[-1] |= {"access": formula["access"], "size": formula["size"]}
    instructions = [code.kernel.at(record["pc"]) for record in records]
    table = table_of(
        len(records),
        sequence=list(range(len(records))),
        instrument="reg_trace",
        launch=target["launch"] - 1,
        kernel=launch.kernel,
        **{f"block_{axis}": index for axis, index in zip("xyz", target["block"], strict=True)},
        warp=target["warp"],
        sass=[one.text for one in instructions],
        file=[one.file for one in instructions],
        line=[one.line for one in instructions],
        **{name: [record.get(name) for record in records] for name in records[-1]},
    )
    findings = []
    if fault or bad:
        faulting = code.kernel.at(fault["pc"]) if fault and fault["pc"] in code.kernel else start
        kind = _KINDS.get(int(fault["exception"].rpartition("_")[2]), "other") if fault else "illegal_address"
        finding = Finding("cuda-gdb", kind, f"the GPU raised {fault.get('exception')}", function=launch.kernel)
        finding = replace(
            finding, file=faulting.file, line=faulting.line, pc_offset=faulting.offset, instruction=faulting.text
        )
        if bad and formula and faulting is start:
            what = "is not mapped" if seen["unmapped"] else f"is not a multiple of {formula['size']}"
            finding = replace(
                finding,
                kind="illegal_address" if seen["unmapped"] else "misaligned",
                summary=f"{formula['size']}-byte {formula['access']} at an address that {what}",
                access=formula["access"],
                space="global",
                size=formula["size"],
                address=addresses[bad[0]],
                thread=thread_of(launch, target["warp"], bad[0]),
                block=tuple(target["block"]),
                count=len(bad),
                details={"lanes": bad, "warp": target["warp"], "visit": seen["visits"]},
            )
        findings.append(finding)
    gap = Unchecked("every other warp, visit and instruction", "a register trace follows one")
    return Trace(table, {target["launch"] - 1: launch}, gaps=(gap,), findings=tuple(findings))


def _source(instruction: Instruction) -> str | None:
    try:
        path = Path(instruction.file or "").expanduser()
        return path.read_text(errors="replace") if path.is_file() else None
    except (OSError, RuntimeError):
        return None
