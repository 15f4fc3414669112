"""The command under check, one run of it, and what that run showed to one stage."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath

from faultlab import process, toolchains
from faultlab.checking.output import Output
from faultlab.checking.overseeing import FAULT, HANG, STALL, TIME, Overseer
from faultlab.checking.stalls import Stalls
from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Report, Unchecked, total_checked
from faultlab.instruments import attach, census, lifeline
from faultlab.readers.logs import Log

CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, 7)  # 7 is SIGBUS, which Windows lacks
SAME_WORK = 0.9  # of the first run's, for a later run to count

_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception)\b(?::.*)?$")


class DoesNotApply(Exception):
    """The stage has nothing to look at in this command, or on this machine."""


class CannotRun(Exception):
    """The stage applies, but lacks its tool or cannot attach."""


@dataclass
class Run:
    done: process.Completed  # with only the end of each stream
    output: Output
    folder: Path  # of the instruments' files
    reports: list[Report]
    facts: set[str]  # what its Python processes noted: see `lifeline`
    stopped_for: str | None  # why we stopped it, if we did
    doubt: str | None  # why having no finding would not mean clean, whoever was looking
    stalls: Stalls | None  # if anyone was looking for a hang

    @cached_property
    def log(self) -> Log:
        return self.output.read()

    @property
    def ended_by_itself(self) -> bool:
        return not (self.stopped_for or self.done.timed_out or self.done.interrupted)

    @property
    def failed(self) -> bool:
        return bool(self.done.returncode) and self.ended_by_itself


@dataclass
class Outcome:
    run: Run
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    doubt: str | None = None  # why having no finding would not mean clean
    covered: str | None = None  # what an instrument counted; empty if the command gave it nothing to check
    excerpt: str = ""
    failure_is_known: bool = False  # another finding accounts for it

    @property
    def failed(self) -> bool:
        return self.run.failed and not self.failure_is_known


Outcomes = dict[str, Outcome | DoesNotApply | CannotRun]  # by stage, of those that shared a run


@dataclass
class Trial:
    command: tuple[str, ...]
    folder: Path  # for logs, cores and reports
    timeout: float | None
    ignore: Sequence[str] = ()
    quick: bool = False
    counts_work: bool = True  # to compare later runs with the first
    runs: Counter[str] = field(default_factory=Counter)  # by stage
    seconds: dict[str, float] = field(default_factory=dict)
    first: Run | None = None
    interrupted: bool = False
    crashed_itself: bool = False  # rather than in a child
    findings: list[Finding] = field(default_factory=list)  # of the stages so far

    def run(
        self,
        name: str,
        argv: Sequence[str | Path] = (),
        env: Mapping[str, str] = os.environ,
        *,
        instruments: Sequence[str] = (),
        limit: float | None = None,
        follows_a_find: bool = False,
    ) -> Run:
        """Run the command, or `argv` that wraps it, and keep what it wrote. `limit` stands in for a missing timeout."""
        folder = self.fresh(name)
        output = Output(self.fresh(name, ".log"), f"$ {shlex.join(map(str, argv or self.command))}\n")
        with contextlib.suppress(OSError):
            folder.mkdir()
        # Once there is a fault, no run can pass, and the census would only put its frames in the stacks.
        counting = (self.counts_work or self.timeout) and not self.findings and not follows_a_find
        attached = [*instruments, "census"] if counting else instruments
        stalls = Stalls() if "collectives" in instruments else None
        reader = {lifeline.OVERSEER: str(os.getpid())} if stalls else {}
        overseer = Overseer(
            folder, self.timeout, label=name, stops_for=self.matters, output_size=output.size, stalls=stalls
        )
        stdout, stderr = output.pipes
        done = process.run(
            argv or self.command,
            # Output that sat in a buffer would be lost in a crash.
            env=attach.environment(attached, folder, {"PYTHONUNBUFFERED": "1", **env, **reader}),
            timeout=None if self.timeout else limit,
            capture=False,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            overseer=overseer,
        )
        done = replace(done, timed_out=done.timed_out or overseer.stopped_for in (TIME, STALL))
        out, err = output.close(
            "stopped, as a fault was found" if overseer.stopped_for in (FAULT, HANG) else done.ending
        )
        overseer.tidy()
        with contextlib.suppress(OSError):
            folder.rmdir()  # if it is empty
        done = replace(done, stdout=out, stderr=done.stderr or err)
        run = Run(
            done, output, folder, overseer.reports(), overseer.facts, overseer.stopped_for, overseer.doubt(done), stalls
        )
        if output.lost:
            run.doubt = f"output was lost, as {output.path} could not be written; is the disk full?"
        run.doubt = run.doubt or (self._less_work(run) if counting else None)
        self.runs[name] += 1
        self.seconds[name] = self.seconds.get(name, 0.0) + done.seconds
        self.first = self.first or run
        self.interrupted |= done.interrupted
        return run

    @property
    def counted(self) -> dict[str, int]:
        """The totals of the first run's instruments."""
        return total_checked(self.first.reports if self.first else [])

    def matters(self, finding: Finding) -> bool:
        """Whether no --ignore pattern matches it."""
        files = [finding.file, PurePath(finding.file).name] if finding.file else []
        names = [finding.kind, finding.function, finding.test, *files, *(f"{file}:{finding.line}" for file in files)]
        patterns = [form for pattern in self.ignore for form in (pattern, f"*/{pattern}", f"*::{pattern}")]
        return not any(name == form or fnmatchcase(name, form) for name in filter(None, names) for form in patterns)

    def fresh(self, name: str, suffix: str = "") -> Path:
        """A path in the folder that no earlier run has used."""
        path, number = self.folder / f"{name}{suffix}", 1
        while path.exists():
            number += 1
            path = self.folder / f"{name}-{number}{suffix}"
        return path

    def _less_work(self, run: Run) -> str | None:
        """A program that resumes from its checkpoint does nothing the second time."""
        if self.first is None or not run.ended_by_itself or run.failed:
            return None
        before, now = self.counted, total_checked(run.reports)
        for what in census.WORK:
            if now.get(what, 0) < SAME_WORK * before.get(what, 0):
                return (
                    f"this run did less work than the first ({now.get(what, 0):,} {what} against {before[what]:,}); "
                    "if the program resumes from a checkpoint, have it start afresh each time"
                )
        return None


def need_tool(name: str) -> Path:
    if path := toolchains.find_tool(name):
        return path
    raise CannotRun(f"{name} is not installed; `faultlab setup` installs it")


def how_it_failed(done: process.Completed) -> str:
    """As in "exit status 1: KeyError: 'loss'"."""
    lines = [line.strip() for line in (done.stderr.strip() or done.stdout).splitlines()[-200:] if line.strip()]
    errors = [found[0] for line in lines if (found := _EXCEPTION.search(line[:1000])) and "ChildFailed" not in line]
    return ": ".join([done.ending, *(line[:200] for line in (errors or lines)[-1:])])
