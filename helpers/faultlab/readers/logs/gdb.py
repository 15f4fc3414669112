"""gdb: a fatal signal and its backtrace, live or from a core file. cuda-gdb writes the same and more."""

import re
from collections.abc import Iterator

from faultlab.evidence.findings import Finding
from faultlab.readers.logs import cuda_gdb, symbols
from faultlab.readers.logs.gdb_frames import is_frame, read_stack
from faultlab.readers.logs.records import Grammar, Remark

_SIGNAL = re.compile(r"(?:received|terminated with) signal (\w+), ?([^.]*)")
_KINDS = {
    "SIGSEGV": "segfault",
    "SIGBUS": "segfault",
    "SIGABRT": "abort",
    "SIGILL": "illegal_instruction",
    "SIGFPE": "other",
}
_NUMBERED = {"11": "SIGSEGV", "7": "SIGBUS", "6": "SIGABRT", "4": "SIGILL", "8": "SIGFPE"}
_INSTRUCTION = re.compile(r"(?:\*?=?> ?)?0x[0-9a-f]+(?: <.*>)?:\s")
_FAULT_ADDRESS = re.compile(rf"si_addr = ({symbols.HEX})")
_BREAKPOINT = re.compile(r"(?:^|hit )(?:Temporary b|B)reakpoint \d+(?:\.\d+)?, ")
_EXITED = re.compile(r"\[Inferior \d+ \(process \d+\) exited normally\]")


def _opens(line: str) -> object:
    return (
        _SIGNAL.search(line)
        or cuda_gdb.stage(line) is not None
        or line == cuda_gdb.ASSERT_HEADER
        or (line.startswith("#") and is_frame(line))
        or ("0x" in line and is_frame(line))
        or _BREAKPOINT.search(line)
        or _EXITED.search(line)
    )


def _stage(line: str) -> int | None:
    """Where a line comes in the account of one stop. A line that goes back a stage begins the next stop."""
    if (stage := cuda_gdb.stage(line)) is not None:
        return stage
    if line == cuda_gdb.ASSERT_HEADER:
        return 0
    if _SIGNAL.search(line):
        return cuda_gdb.SIGNAL_STAGE
    return 9 if is_frame(line) or _INSTRUCTION.match(line) or _FAULT_ADDRESS.search(line) else None


def _continues(line: str, record: list[str]) -> bool:
    stage = _stage(line)
    if stage is None or _EXITED.search(record[0]):
        return False
    if record == [cuda_gdb.ASSERT_HEADER]:
        return stage in (cuda_gdb.TRIGGER_STAGE, cuda_gdb.FOCUS_STAGE)
    if stage >= cuda_gdb.FOCUS_STAGE:
        return True
    if "terminated with" in line and any("received signal" in earlier for earlier in record[:4]):
        return True  # the same signal, delivered after `continue`
    # A core file announces its focus before the exception.
    earlier = {_stage(earlier) for earlier in record}
    return earlier <= {cuda_gdb.FOCUS_STAGE, *range(stage)} or (
        stage < cuda_gdb.SIGNAL_STAGE and cuda_gdb.is_core(record) and stage not in earlier
    )


def _parse(lines: list[str]) -> Iterator[Finding | Remark]:
    if _EXITED.search(lines[0]):
        yield Remark("gdb", "clean", "the program exited normally")
    elif _BREAKPOINT.search(lines[0]):
        return
    elif cuda_gdb.is_on_device(lines):
        yield from cuda_gdb.parse(lines)
    elif finding := _host_fault(lines):
        yield finding


def _host_fault(lines: list[str]) -> Finding | None:
    signal = next(filter(None, map(_SIGNAL.search, lines)), None)
    frames = read_stack(lines)
    if signal:
        name = _NUMBERED.get(signal[1], signal[1])
        if name not in _KINDS:
            return None
        kind, summary = _KINDS[name], f"{name}: {signal[2].lower()}".rstrip(": ")
    elif any((frame.function or "").endswith("abort") for frame in frames[:8]):
        kind, summary = "abort", "the program called abort"
    elif (len(frames) > 1 or lines[0].startswith("#0")) and any(" in " in line or ") at " in line for line in lines):
        kind, summary = "other", "a backtrace; the line that names the signal is missing"
    else:
        return None
    place = symbols.culprit(frames)
    current = next((line for line in lines if line.startswith("=>") and _INSTRUCTION.match(line)), None)
    if frames and place is not frames[0]:
        current = None  # it is the runtime's instruction, not the culprit's
    fault_address = next(filter(None, map(_FAULT_ADDRESS.search, lines)), None)
    return Finding(
        "gdb",
        kind,
        summary,
        address=int(fault_address[1], 16) if fault_address and kind == "segfault" else None,
        function=place.function,
        file=place.file,
        line=place.line,
        instruction=current and " ".join(_INSTRUCTION.sub("", current, count=1).split()),
        frames=frames,
    )


GRAMMAR = Grammar(
    keywords=(
        " signal ",
        "CUDA Exception",
        "triggered at",
        "focus ",
        "0x",
        "#",
        "reakpoint ",
        "exited normally",
        cuda_gdb.ASSERT_HEADER,
    ),
    opens=_opens,
    continues=_continues,
    parse=_parse,
)
