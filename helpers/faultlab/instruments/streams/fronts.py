"""The checker as a `with` block, and attached for the life of a process."""

import atexit
import importlib.util
import multiprocessing.util
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Self

from faultlab.errors import BadInput, FaultlabError, Inconclusive
from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Report, Unchecked
from faultlab.instruments.blocks import Reporting, conclude, listed
from faultlab.instruments.reports import publish

if TYPE_CHECKING:
    from faultlab.instruments.streams.session import Session


class StreamRace(FaultlabError):
    """A block was reused while another stream could still be using it."""

    def __init__(self, message: str, findings: tuple[Finding, ...] = ()) -> None:
        super().__init__(message)
        self.findings = findings


class check_streams(Reporting):
    """Check that no GPU memory is reused, within a `with` block, before other streams are done with it.

    The block raises `StreamRace` as it ends; with `raise_on_finding=False` it warns instead. What could not be checked
    is warned about. Both stay readable as `findings` and `unchecked`.
    """

    def __init__(self, *, raise_on_finding: bool = True) -> None:
        self._raise = raise_on_finding
        self._session: Session | None = None

    @property
    def report(self) -> Report:
        """Everything so far."""
        if self._session is None:
            raise BadInput("this checker has not been entered; write `with faultlab.check_streams() as c:`")
        return self._session.report()

    def __enter__(self) -> Self:
        if self._session and not self.report.complete:
            raise BadInput("this checker is in use already; make another with faultlab.check_streams()")
        if importlib.util.find_spec("torch") is None:
            raise Inconclusive("the stream checker needs torch, which is not installed: pip install torch")
        from faultlab.instruments.streams.session import Session

        self._session = Session()
        self._session.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._session is not None
        self._session.stop()
        self._session.vouch()
        if not any(self.report.checked.values()) and not self.unchecked:
            self._session.leave_out(Unchecked("the whole block", "it ran nothing on a GPU"))
        missed = [f"{item.what}: {item.why}" for item in self.unchecked]
        found = listed("GPU memory was reused too early", [_described(finding) for finding in self.findings])
        fault = StreamRace(found, self.findings) if self.findings else None
        gaps = listed("the stream checker could not check", missed) if missed else None
        conclude(error, fault, gaps, raising=self._raise)


def _described(finding: Finding) -> str:
    sites = [("late access", finding.file, finding.line), *((s.role, s.file, s.line) for s in finding.related)]
    places = [f"{role}: {f'{file}:{line}' if file else 'not seen'}" for role, file, line in sites]
    return "\n    ".join([finding.summary, *places, *finding.next_steps])


def attach(output_dir: Path) -> None:
    """Check this process until it ends, and keep its report in `output_dir` up to date."""
    if "compile_worker" in Path(sys.argv[0] if sys.argv else "").parts:  # Inductor's: they launch nothing
        return
    from faultlab.instruments.streams.session import Session

    parent = os.getpid()

    def news() -> None:
        report = session.report()
        if os.getpid() == parent or any(report.checked.values()):  # a forked data loader has nothing to say
            publish(report, output_dir)

    def finish() -> None:
        if not session.report().complete:
            session.stop()
            session.vouch()
            news()

    def finish_with_child(_: object = None) -> None:
        multiprocessing.util.Finalize(None, finish, exitpriority=0)  # multiprocessing's children skip atexit

    session = Session(news)
    session.start()
    news()
    atexit.register(finish)
    os.register_at_fork(after_in_child=session.forked)
    multiprocessing.util.register_after_fork(session, finish_with_child)
