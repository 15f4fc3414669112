"""The stages of a check, from the least perturbing to the most, and when each is worth running."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from faultlab.checking import hangs, host, instrumented, plain, sanitized
from faultlab.checking.trial import DoesNotApply, Outcome, Outcomes, Trial
from faultlab.evidence.findings import Finding
from faultlab.instruments import NAMES, declared, lifeline
from faultlab.readers.logs.folding import is_symptom

_NOT_THE_USERS = re.compile(r"/(?:site|dist)-packages/|/torchinductor_|/aten/src/|/c10/|/usr/local/cuda")
_SPARE_SECONDS, _SLOWER = 30, 5
_INSTRUMENTS = [declaration for declaration in map(declared, NAMES) if declaration.looks_for]
_FIRST = [declaration.name for declaration in _INSTRUMENTS if not declaration.second_run_if]
_SECOND = {one.name: one.second_run_if for one in _INSTRUMENTS if one.second_run_if}


class Pass(NamedTuple):
    """The stages that share a run, or the several runs of one tool."""

    stages: Sequence[str]
    run: Callable[[Trial], Outcomes]
    wanted: Callable[[Trial], bool] = lambda trial: True  # when no stage was asked for by name


class Stage(NamedTuple):
    name: str
    looks_for: str
    alone: Callable[[Trial], Outcomes]
    by_default: bool = True  # it runs on every command in which nothing is found


def _on_host(finding: Finding) -> bool:
    return finding.kind in ("segfault", "abort") or finding.tool in ("gdb", "valgrind", "asan")


def _host_crash(trial: Trial) -> bool:
    """A process also aborts when a kernel's fault reaches a destructor, but that is not a fault of the host's."""
    findings = trial.findings
    return bool(findings) and all(map(_on_host, findings)) and not any(found.tool == "asan" for found in findings)


def _is_located(finding: Finding) -> bool:
    explained = not is_symptom(finding) and "unexplained" not in finding.details
    return finding.kind in plain.SELF_EXPLAINING or (explained and finding.line is not None)


def _still_looking(trial: Trial) -> bool:
    return not _host_crash(trial) and not any(map(_is_located, trial.findings))


def _launch_unknown(trial: Trial) -> bool:
    """A kernel that is not the user's own faulted in a Python program: which of the user's lines launched it?"""
    causes = [finding for finding in trial.findings if not is_symptom(finding)]
    sites = [site for finding in trial.findings for site in finding.related]
    crashed = trial.first and trial.first.failed and lifeline.SAW_PYTHON in trial.first.facts
    python = bool(crashed) or any(site.role == "noticed" for site in sites)
    files = [cause.file for cause in causes] + [frame.file for cause in causes for frame in cause.frames]
    files += [site.file for site in sites if site.role == "launch"]
    own = any(os.path.isfile(file) and not _NOT_THE_USERS.search(file) for file in filter(None, files))  # noqa: PTH113
    in_a_kernel = all(cause.tool != "faultlab" and cause.kind not in plain.SELF_EXPLAINING for cause in causes)
    return bool(causes) and python and not own and in_a_kernel and not any(map(_on_host, causes))


def _second_run(trial: Trial) -> Outcomes:
    """The instruments that change the program, of which the first run saw a need."""
    if _still_looking(trial):
        needed, limit = _needed(trial.counted), None
    else:  # the first run was stopped at its fault, and this one need go little further
        needed, limit = _explainers(trial), _SPARE_SECONDS + _SLOWER * trial.seconds["plain"]
    idle: Outcomes = {name: DoesNotApply("the command did nothing that it checks") for name in _SECOND}
    return idle | (instrumented.own_run(trial, needed, limit) if needed else {})


def _needed(counted: dict[str, int]) -> list[str]:
    return [name for name, is_needed in _SECOND.items() if is_needed(counted)]


def _explainers(trial: Trial) -> list[str]:
    """The second run's instruments that may find the cause of the first finding."""
    counted = trial.counted
    needed = _needed(counted)
    return [name for name in needed if any(declared(name).may_explain(one, counted) for one in trial.findings[:1])]


def _tool(name: str, looks_for: str, run: Callable[[Trial], Outcome], *, by_default: bool = False) -> Stage:
    return Stage(name, looks_for, lambda trial: {name: run(trial)}, by_default)


STAGES = (
    Stage("plain", "crashes", plain.first_run),
    *(Stage(one.name, one.looks_for or "", partial(instrumented.own_run, names=[one.name])) for one in _INSTRUMENTS),
    _tool("hang", "hangs and ranks out of step", hangs.alone, by_default=True),
    _tool("memcheck", "bad accesses in any kernel", sanitized.memcheck, by_default=True),
    _tool("blocking", "the Python line that launched a kernel", plain.blocking),
    _tool("gdb", "the stack of a host crash", host.gdb),
    _tool("valgrind", "bad accesses on the host", host.valgrind),
    _tool("racecheck", "races in shared memory", partial(sanitized.other_tool, tool="racecheck")),
    _tool("initcheck", "reads of uninitialised memory", partial(sanitized.other_tool, tool="initcheck")),
    _tool("synccheck", "misused barriers", partial(sanitized.other_tool, tool="synccheck")),
)
BY_NAME = {stage.name: stage for stage in STAGES}


def alone(name: str, wanted: Callable[[Trial], bool] = lambda trial: True) -> Pass:
    return Pass([name], BY_NAME[name].alone, wanted)


PASSES = (
    Pass(["plain", *_FIRST, "hang"], partial(plain.first_run, instruments=_FIRST)),
    Pass(list(_SECOND), _second_run, lambda trial: _still_looking(trial) or bool(_explainers(trial))),
    alone("memcheck", _still_looking),
    alone("blocking", _launch_unknown),
    alone("gdb", _host_crash),
    alone("valgrind", _host_crash),
)
