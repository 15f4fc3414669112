"""Errors that PyTorch and Triton raise, with their Python tracebacks, and the asserts that their kernels print."""

import re
from collections.abc import Iterator

from faultlab.evidence.findings import Finding, Frame, Site
from faultlab.readers.logs import symbols
from faultlab.readers.logs.cuda_errors import kernel_fault
from faultlab.readers.logs.records import Grammar
from faultlab.readers.logs.symbols import TRIPLE

TOOL = "pytorch"

_ASSERT = re.compile(rf"block: ({TRIPLE}), thread: ({TRIPLE})(?: Assertion [`'](.*?)(?:[`'] failed|$))?")
_ASSERT_START = re.compile(r"\S+\.cuh?:\d+:(?: |$)|\S+\.py:\d+:(?: unknown:|$)")
_ASSERT_REST = re.compile(r"(?!.*:\d+: ).*(?:block:|thread:|Assertion|failed\.$)")  # of an assert that was wrapped
_SPACED_PATH = r"^(?:/|[A-Za-z]:[/\\])(?:[^\s:\]]| (?!/)){1,300}"  # later in a line, its start would be a guess
_ASSERT_PLACE = re.compile(
    rf"(?<![^\s:\]])(<[^<>:]+>|{_SPACED_PATH}|(?:[A-Za-z]:)?[^\s:\]]+):(\d{{1,9}}): (?:(.*): )?$"
)
_ERROR = re.compile(
    r"(?:(?:Error|Exception|exception|what\(\)): +|^)"
    r"(?:CUDA (?:driver |runtime |kernel )?error(?: \d+| \(\d+\) )?|cuda runtime error \(\d+\) "
    r"|cuDNN error|Triton Error \[CUDA\]): (?P<message>\S.*)"
    r"|Error: (?P<memory>CUDA out of memory)"
    r"|(?:Cuda failure|CUDA failure|Cuda error|CUDA error|CUDA Error|CUDA_ERROR_|cudaError)(?P<quoted>.*)"
    r"|triton\.[\w.]+\.(?P<triton>CompilationError|CompileTimeAssertionFailure|OutOfResources|PTXASError): (?P<why>.*)"
    r"|Error: (?P<anomaly>Function '(?P<node>\w+)' returned nan values.*)"
)
_TRACEBACK = "Traceback (most recent call last)"
_FRAME = re.compile(r'File "(.+)", line (\d{1,9}), in (\S+)')
_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception|Interrupt|Exit)(?::|$)")
_LIBRARY = re.compile(r"(?:^|[/\\])(?:site|dist)-packages[/\\]|[/\\]lib[/\\]python3|^<")


def _error(line: str) -> re.Match[str] | None:
    found = _ERROR.search(line)
    if found and found["quoted"] is not None:
        # Other libraries quote CUDA's message in words of their own. Advice to search for an error's name is not one.
        return found if kernel_fault(found[0]) and "Search for" not in line else None
    return found


def _opens(line: str) -> object:
    return _ASSERT.search(line) or _ASSERT_START.match(line) or _error(line) or _TRACEBACK in line or _FRAME.match(line)


def _continues(line: str, record: list[str]) -> object:
    if _ASSERT_START.match(record[0]) or _ASSERT.search(record[0]):
        return _ASSERT_REST.match(line)
    in_traceback = _TRACEBACK in record[-1] or _FRAME.match(record[-1])
    return in_traceback and (_FRAME.match(line) or _EXCEPTION.match(line) or _error(line))


def _ends(line: str) -> object:
    return (_EXCEPTION.match(line) and not _error(line)) or line.endswith("` failed.")


def _parse(lines: list[str]) -> Iterator[Finding]:
    if assertion := _ASSERT.search(" ".join(lines)):
        if "Assertion" in assertion.string:
            yield _device_assert(assertion)
        return
    error = _error(lines[-1])
    if not error:
        return
    stack = tuple(Frame(found[3], found[1], int(found[2])) for found in map(_FRAME.match, reversed(lines)) if found)
    own = next((frame for frame in stack if not _LIBRARY.search(frame.file or "")), stack[0] if stack else Frame())
    noticed = (Site("noticed", own.file, own.line, own.function, stack),) if stack else ()
    if error["triton"]:
        summary = f"Triton could not build a kernel: {error['triton']} {error['why']}".rstrip(": ")
        yield Finding(TOOL, "other", summary, function=own.function, file=own.file, line=own.line, frames=stack)
    elif error["anomaly"]:
        yield Finding(TOOL, "non_finite", error["anomaly"].rstrip("."), function=error["node"], related=noticed)
    elif fault := kernel_fault(error[0]):
        summary = f"CUDA error {fault.code}: {fault.message}"
        yield Finding(TOOL, fault.kind, summary, related=noticed, details={"symptom": True, "error": fault.code})
    elif (
        not (message := error["memory"] or error["message"])
        .lower()
        .startswith(("no error", "0", "none", "cudasuccess"))
    ):
        message = message.partition(" when calling")[0][:200]
        # A library whose kernel cannot start is often the first to notice that an earlier kernel faulted.
        if "EXECUTION_FAILED" in message or "INTERNAL_ERROR" in message:
            yield Finding(TOOL, "api_error", message, related=noticed, details={"symptom": True, "error": message})
        else:
            yield Finding(
                TOOL, "api_error", message, function=own.function, file=own.file, line=own.line, frames=stack,
                details={"error": message},
            )  # fmt: skip


def _device_assert(assertion: re.Match[str]) -> Finding:
    place = _ASSERT_PLACE.search(assertion.string, 0, assertion.start())
    file, line, signature = place.groups() if place else (None, None, None)
    function = symbols.function_name(re.sub(r" \[with .*", "", signature or ""))
    known = file not in (None, "unknown", "<unknown>")
    return Finding(
        TOOL,
        "device_assert",
        f"device assertion failed: {assertion[3]}" if assertion[3] else "a device assertion failed",
        function=None if function in ("unknown", "<unknown>") else function,
        file=file if known else None,
        line=symbols.number(line) or None if known else None,
        block=symbols.triple(assertion[1]),
        thread=symbols.triple(assertion[2]),
        details={"error": assertion[3]},
    )


GRAMMAR = Grammar(
    keywords=(
        *("thread: ", ".cu", "torchinductor_", ": unknown:"),
        *("CUDA", "Cuda ", "cuda", "cuDNN", "triton.", "returned nan", "Traceback (", 'File "'),
    ),
    opens=_opens,
    continues=_continues,
    parse=_parse,
    ends=_ends,
)
