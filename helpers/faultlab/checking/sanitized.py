"""The stages that run compute-sanitizer."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from faultlab.capture import stock_tools
from faultlab.capture.machine import gpu
from faultlab.checking.plain import SELF_EXPLAINING, faults_in
from faultlab.checking.trial import CannotRun, DoesNotApply, Outcome, Run, Trial, need_tool
from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Unchecked
from faultlab.instruments import uncached
from faultlab.instruments.scout import CAPTURED
from faultlab.readers.logs.folding import is_symptom

NO_CACHE = "PYTORCH_NO_CUDA_MEMORY_CACHING"
PADDING = 512  # bytes after each allocation, so that an overrun cannot land in the next one

_SWITCH = uncached.DECLARATION.name
_IN_THE_POOL = "overruns inside PyTorch's memory pool"
_NOT_A_FAULT = (*SELF_EXPLAINING, "api_error", "other")
_CAPTURE_FAILED = re.compile(r"stream is capturing|during capture|StreamCapture|capture_(?:begin|end)|cudagraph", re.I)


def memcheck(trial: Trial) -> Outcome:
    """With PyTorch's cache off, each tensor is an allocation of its own, which is what memcheck can see the end of."""
    options = ("--padding", str(PADDING))
    cached = {name: value for name, value in os.environ.items() if name != NO_CACHE}
    if trial.counted.get(CAPTURED):
        outcome = _sanitized(trial, "memcheck", options, cached, [_SWITCH])
        outcome.unchecked.append(_left_in_the_pool(outcome.run))
    else:
        outcome = _sanitized(trial, "memcheck", options, cached | {NO_CACHE: "1"})
    located = any(not is_symptom(finding) for finding in outcome.findings)
    capturing = _CAPTURE_FAILED.search(outcome.run.done.output)
    if outcome.failed and not located and (capturing or not outcome.findings):
        outcome = _sanitized(trial, "memcheck", options, cached)
        what = "graph capture" if capturing else "the command"
        why = f"{what} fails with the caching allocator off, so memcheck ran with it on"
        if outcome.failed and not capturing:
            why = "the command fails with the caching allocator off or on, so memcheck may have missed its later work"
        outcome.unchecked.append(Unchecked(_IN_THE_POOL, why))
    return outcome


def _left_in_the_pool(run: Run) -> Unchecked:
    reports = [report for report in run.reports if report.instrument == _SWITCH]
    if not reports or any(report.broken for report in reports):
        return Unchecked(_IN_THE_POOL, "the caching allocator could not be switched off around graph capture")
    return Unchecked(f"{_IN_THE_POOL}, for the tensors that CUDA graphs allocate", "graph capture needs the pool")


def other_tool(trial: Trial, tool: str) -> Outcome:
    return _sanitized(trial, tool, (), {**os.environ, NO_CACHE: "1"} if tool == "initcheck" else os.environ)


def _sanitized(
    trial: Trial, tool: str, options: tuple[str, ...], env: Mapping[str, str], instruments: Sequence[str] = ()
) -> Outcome:
    """Look without host backtraces. After a find, run again with them, for the line that launched the kernel.

    To take a backtrace, the sanitizer holds on to Python's frames, and so to their tensors. That hides a use after
    free, and fails torch.compile's own check of its CUDA graphs.
    """
    if gpu() is None:
        raise DoesNotApply("there is no NVIDIA GPU here")
    outcome = _run(trial, tool, (*options, "--show-backtrace", "device"), env, instruments)
    faults = _faults(outcome.findings)
    if faults and not trial.interrupted and not faults <= _faults(trial.findings):
        with suppress(CannotRun, DoesNotApply):
            again = _run(trial, tool, options, env, instruments, follows_a_find=True)
            if faults <= _faults(again.findings):
                return again
    return outcome


def _faults(findings: list[Finding]) -> set[tuple[str, str | None, int | None]]:
    return {(found.kind, found.function, found.line) for found in findings if found.tool == "compute-sanitizer"}


def _run(
    trial: Trial,
    tool: str,
    options: tuple[str, ...],
    env: Mapping[str, str],
    instruments: Sequence[str],
    follows_a_find: bool = False,
) -> Outcome:
    _, *arguments = stock_tools.sanitizer(trial.command, tool, ("--target-processes", "all", *options))
    argv = [str(need_tool("compute-sanitizer")), *arguments]
    run = trial.run(tool, argv, env, instruments=instruments, follows_a_find=follows_a_find)
    log, printed = run.log, faults_in(run)
    # A failure that the missing cache brings about, such as running out of memory, is not the program's.
    findings = [
        finding
        for finding in log.findings
        if finding.tool == "compute-sanitizer" or (finding in printed and finding.kind not in _NOT_A_FAULT)
    ]
    said = {remark.topic: remark.text for remark in log.remarks if remark.tool == "compute-sanitizer"}
    if "before first instrumented" in said.get("failed", "") and not findings:
        raise DoesNotApply("the command made no CUDA call")
    if "failed" in said:
        raise CannotRun(f"compute-sanitizer could not attach: {said['failed']}")
    doubt = None
    if "errors" in said:
        doubt = f"compute-sanitizer counted errors that could not be read; see {tool}.log"
    elif "clean" not in said and run.ended_by_itself:
        doubt = f"compute-sanitizer gave no summary ({run.done.ending}); see {tool}.log"
    return Outcome(run, findings, doubt=doubt, excerpt=log.excerpt)
