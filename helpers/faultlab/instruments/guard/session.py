"""The guard's session. Sessions may overlap, and then share one set of twins."""

import os
import weakref
from dataclasses import replace
from pathlib import Path

from faultlab.evidence.report import Unchecked
from faultlab.hooks import Undo, graphs, launches, pytest_phases
from faultlab.hooks.kernels import Kernel, Start
from faultlab.hooks.patching import Subscribers, undo_all
from faultlab.instruments.guard import DECLARATION, GAPS
from faultlab.instruments.guard.monitor import Monitor, Tally
from faultlab.instruments.guard.violations import identity
from faultlab.instruments.session import Session

monitor = Monitor()
os.register_at_fork(after_in_child=monitor.__init__)  # type: ignore[misc]


class Guard(Session):
    declaration = DECLARATION
    idle = Unchecked("the whole block", "it launched no Triton kernel, and the guard sees no others")

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(folder)
        self._tally = Tally()  # up to the last time that anyone waited for the GPU
        self._interpreted = False  # the last kernel that it met
        self._gaps: Unchecked | None = None  # the one line about all the views with gaps
        self.counts.update(kernels=0, launches=0)

    def start(self) -> None:
        with monitor.lock:
            _collect()  # what came before is not this session's
            self.keep(_sessions.add(self))
        if self.folder:
            self.leave_out(Unchecked("kernels not written in Triton", "the guard rewrites Triton's PTX only"))
            # A finding is put down to the test that is running when it is gathered.
            self.keep(pytest_phases.listen(lambda failed: self.safely(self.gather), self._unhooked))

    def _unhooked(self, why: str) -> None:
        self.leave_out(Unchecked("which test made a finding", why))

    def self_test(self) -> str | None:
        from faultlab.instruments.guard import self_test

        return self_test.failure(self._interpreted)

    def meet(self, kernel: Kernel) -> bool:
        """Whether to guard it."""
        self._interpreted = kernel.interpreted
        return self.begin_work(can_test=not graphs.is_capturing())

    def gather(self) -> None:
        with monitor.lock:
            self._show(self._tally + monitor.peek())

    def wait_and_gather(self) -> None:
        with monitor.lock:
            _collect()
            self.gather()

    def finish(self) -> None:
        self.wait_and_gather()
        self.leave_out(*launches.out_of_reach())
        if graphs.is_capturing():
            self.leave_out(Unchecked("the graph being captured", "it runs later; put its replays under the guard too"))
            self.tested = True  # it has checked nothing yet

    def _show(self, tally: Tally) -> None:
        self.leave_out(*tally.unchecked)
        if tally.gapped and (gaps := _all_gaps(list(tally.gapped))) != self._gaps:
            self.unchecked[gaps] = None
            if self._gaps:
                del self.unchecked[self._gaps]
            self._gaps = gaps
        self.distrust([*tally.failures, *launches.blind_spots()])
        dict.update(self.counts, tally.counts, kernels=len(tally.kernels))
        for finding in tally.findings:
            if known := self.findings.get(key := identity(finding)):
                self.findings[key] = replace(finding, rank=known.rank, test=known.test)
            else:
                self.found(finding, key)


def _all_gaps(gapped: list[tuple[str, str]]) -> Unchecked:
    (kernel, argument), others = gapped[0], len(gapped) - 1
    more = f", and in {others} more argument{'s' * (others > 1)}" if others else ""
    return Unchecked(f"gaps in {argument} of {kernel}{more}", GAPS)


def _collect() -> None:
    """Give every open session the news. Waiting for the GPU would ruin a capture, so then they stay pending."""
    if not graphs.is_capturing():
        news = monitor.collect()
        for session in _sessions.all:
            session._tally += news


def _bind(kernel: Kernel, start: Start) -> Start:
    trusted = [session.meet(kernel) for session in _sessions.all]
    return monitor.guarded(kernel, start) if any(trusted) else start


def _install() -> Undo:
    def failed(why: str) -> None:
        monitor.news.failures[Unchecked("CUDA graphs", why)] = None

    listener = graphs.Listener(began=_guarded_graphs.add, replaying=_replaying, failed=failed)
    return undo_all(launches.listen(_bind, replaces=True), graphs.listen(listener), graphs.record_anew(failed))


def _replaying(graph: object) -> None:
    """A graph replays the kernels that were captured: twins if the guard was on then, and originals if it was not."""
    if graph in _guarded_graphs:
        monitor.news.counts["graph replays"] += 1
    else:
        monitor.note("a CUDA graph's replay", "it was captured before the guard began; capture it under the guard")


_guarded_graphs: weakref.WeakSet[object] = weakref.WeakSet()
_sessions: Subscribers[Guard] = Subscribers(_install)
