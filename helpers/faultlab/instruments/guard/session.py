"""The guard as a `with` block, and attached for the life of a process."""

import atexit
import importlib.util
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Self

from faultlab.errors import BadInput, FaultlabError, Inconclusive
from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Report, Unchecked
from faultlab.instruments.blocks import Reporting, conclude, listed
from faultlab.instruments.guard import graphs
from faultlab.instruments.guard.hooks import Hooks
from faultlab.instruments.guard.monitor import Tally, monitor
from faultlab.instruments.guard.twins import GAPS
from faultlab.instruments.guard.violations import described
from faultlab.instruments.reports import publish
from faultlab.instruments.untraced import untraced

WRITTEN_FOR = {"torch": "2.11", "triton": "3.6"}
_POLL_SECONDS = 0.2


class OutOfBounds(FaultlabError):
    """A kernel went outside one of its tensors. The accesses were suppressed, so its results are not to be trusted."""

    def __init__(self, message: str, findings: tuple[Finding, ...] = ()) -> None:
        super().__init__(message)
        self.findings = findings


class _Session:
    """Sessions may overlap, as when a program that uses the guard is itself run under `faultlab guard`."""

    open: "list[_Session]" = []
    hooks: Hooks

    def __init__(self) -> None:
        self.tally = Tally()
        with monitor.lock:
            _Session.update()
            if not _Session.open:
                _Session.hooks = Hooks()
            _Session.open.append(self)

    @staticmethod
    def update() -> None:
        """Give every open session the news. Waiting for the GPU would ruin a capture, so then they stay pending."""
        with monitor.lock:
            if not graphs.is_capturing():
                news = monitor.collect()
                for session in _Session.open:
                    session.tally += news

    def close(self) -> None:
        with monitor.lock:
            _Session.update()
            self.leave_out(*_Session.hooks.blind_spots())
            if graphs.is_capturing():
                self.tally += monitor.peek()
                self.leave_out(
                    Unchecked("the graph being captured", "it runs later; put its replays under the guard too")
                )
            elif missed := list(_missed_canaries()):
                self.leave_out(*missed)
                self.tally.broken = True
            _Session.open.remove(self)
            if not _Session.open:
                _Session.hooks.remove()

    def leave_out(self, *unchecked: Unchecked) -> None:
        self.tally.unchecked |= dict.fromkeys(unchecked)


_canaries: dict[str, str | None] = {}  # for each that has been tried, why the guard missed it


def _missed_canaries() -> Iterator[Unchecked]:
    """On other versions, try a planted fault in each way of launching that the program has loaded."""
    versions = {name: str(getattr(sys.modules.get(name), "__version__", "")) for name in WRITTEN_FOR}
    if not all(versions.values()) or all(versions[name].startswith(f"{WRITTEN_FOR[name]}.") for name in WRITTEN_FOR):
        return
    ways = {"in_triton": "Triton's kernels"}
    if "torch._inductor.runtime.triton_heuristics" in sys.modules:
        ways["in_inductor"] = "kernels from torch.compile"
    for way, what in ways.items():
        if way not in _canaries and sys.modules["torch"].cuda.is_initialized():
            _canaries[way] = _try_canary(way)
        if why := _canaries.get(way):
            yield Unchecked(what, f"with torch {versions['torch']} and triton {versions['triton']}, {why}")


def _try_canary(way: str) -> str | None:
    try:
        getattr(importlib.import_module(f"{__package__}.canary"), way)()
    except Exception as error:
        monitor.collect()
        return f"the guard's planted fault did not run: {type(error).__name__}: {error}"
    caught = [found.distance for found in monitor.collect().findings]
    return None if caught == [0] else "the guard missed its planted fault"


class guard(Reporting):
    """Check every global access of the Triton kernels launched in a `with` block, from any thread.

    A bad access is suppressed, and the block raises `OutOfBounds` as it ends; with `raise_on_finding=False` it warns
    instead. What could not be checked is warned about. Both stay readable as `findings` and `unchecked`.
    """

    @untraced
    def __init__(self, *, raise_on_finding: bool = True) -> None:
        self._raise = raise_on_finding
        self._session: _Session | None = None

    @property
    @untraced
    def report(self) -> Report:
        """Everything so far. Inside the block, asking waits for the GPU."""
        if self._session is None:
            raise BadInput("this guard has not been entered; write `with faultlab.guard() as g:`")
        running = self._session in _Session.open
        if running:
            _Session.update()
        return self._session.tally.report(complete=not running)

    @untraced
    def __enter__(self) -> Self:
        if self._session in _Session.open:
            raise BadInput("this guard is in use already; make another with faultlab.guard()")
        if importlib.util.find_spec("triton") is None:
            raise Inconclusive("the guard checks Triton kernels, and triton is not installed: pip install torch triton")
        self._session = _Session()
        return self

    @untraced
    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        assert self._session is not None
        self._session.close()
        if not self._session.tally.counts and not self._session.tally.unchecked:
            self._session.leave_out(
                Unchecked("the whole block", "it launched no Triton kernel, and the guard sees no others")
            )
        report = self.report
        # Views with gaps are everywhere, and a warning for each would bury the ones that matter.
        missed = [f"{item.what}: {item.why}" for item in report.unchecked if item.why != GAPS]
        found = listed("the guard suppressed accesses out of bounds", list(map(described, report.findings)))
        fault = OutOfBounds(found, report.findings) if report.findings else None
        conclude(error, fault, listed("the guard could not check", missed) if missed else None, raising=self._raise)


def attach(output_dir: Path) -> None:
    """Guard this process until it ends, and keep its report in `output_dir` up to date."""
    if "compile_worker" not in Path(sys.argv[0] if sys.argv else "").parts:  # Inductor's: they launch nothing
        _Attached(output_dir)


class _Attached:
    def __init__(self, output_dir: Path) -> None:
        self._output_dir = output_dir
        self._session = _Session()
        self._start()
        self._publish()
        self._publishing = True
        monitor.on_new_twin = self._watch
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        """A forked child has a report only if it launches a kernel."""
        self._session.tally = Tally()
        self._session.leave_out(Unchecked("kernels not written in Triton", "the guard rewrites Triton's PTX only"))
        self._publishing = self._watching = False
        self._finished = threading.Event()

    def _publish(self) -> None:
        publish((self._session.tally + monitor.peek()).report(complete=False), self._output_dir)

    def _watch(self) -> None:
        if not self._watching:
            self._publishing = self._watching = True
            threading.Thread(target=self._poll, name="faultlab-guard", daemon=True).start()
            multiprocessing.util.Finalize(None, self._finish, exitpriority=0)  # its children skip atexit

    def _poll(self) -> None:
        """Publish as the program runs, so that a kill or a crash loses next to nothing."""
        last = None
        while not self._finished.wait(_POLL_SECONDS):
            with monitor.lock:
                state = monitor.activity(), self._session.tally
                if state != last and not self._finished.is_set():
                    last = state
                    self._publish()

    def _finish(self) -> None:
        with monitor.lock:
            if self._publishing and not self._finished.is_set():
                self._finished.set()
                self._session.close()
                publish(self._session.tally.report(complete=True), self._output_dir)
