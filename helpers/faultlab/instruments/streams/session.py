"""The stream checker's session: subscribes the tracker to the program's events, and gathers its races."""

from contextlib import suppress
from typing import Any

from faultlab.errors import Inconclusive
from faultlab.evidence.report import Unchecked
from faultlab.hooks import graphs, launches, operations, streams
from faultlab.hooks.allocator import Cuda, obstacle
from faultlab.hooks.kernels import Kernel, Launch, Start
from faultlab.instruments.session import Session
from faultlab.instruments.sites import marked_line
from faultlab.instruments.streams import DECLARATION, self_test
from faultlab.instruments.streams.describe import describe, describe_conflict
from faultlab.instruments.streams.ledger import Race
from faultlab.instruments.streams.live import Conflict
from faultlab.instruments.streams.tracker import Tracker
from faultlab.instruments.streams.ttir import pointer_accesses

_GAPS = {
    "graphs": Unchecked("CUDA graphs", "a replay runs its kernels without telling Python which tensors they touch"),
    "collectives": Unchecked("collectives", "they use tensors on the process group's own streams, out of sight"),
    "layouts": Unchecked("sparse tensors", "they keep their data in several blocks, which the checker does not follow"),
    "threads": Unchecked("other threads", "they began before checking did, or in C++, so their operations are unseen"),
}


class Streams(Session):
    declaration = DECLARATION
    idle = Unchecked("the whole block", "it ran nothing on a GPU")
    tracker: Tracker | None = None

    def start(self) -> None:
        self.counts["operations"] = 0
        if why := obstacle():
            self.leave_out(Unchecked("all streams", why))
            return
        tracker = self.tracker = Tracker(Cuda(), self._found, self.fail)
        tracker.on_gpu_work, tracker.on_download = self._first_work, self._hear_host_reads
        listener = graphs.Listener(
            began=lambda _: setattr(tracker, "capturing", True),
            ending=lambda _: setattr(tracker, "capturing", False),
            replaying=lambda _: tracker.gaps.add("graphs"),
            failed=self.fail,
        )
        self.keep(lambda: setattr(tracker, "active", False))  # weak references to storages outlive the session
        self.keep(streams.listen(tracker))
        self.keep(launches.listen(self._bind_kernel), graphs.listen(listener))
        self.keep(operations.listen(tracker.follow))

    def self_test(self) -> str | None:
        assert self.tracker
        with self.tracker.paused():
            for fixed, failure in ((False, "missed a planted race"), (True, "reported a race in correct code")):
                if _lines_blamed(fixed) != ([] if fixed else [marked_line(self_test.race, "late")]):
                    return failure
        return None

    def gather(self) -> None:
        if tracker := self.tracker:
            dict.update(self.counts, tracker.counts, streams=len(tracker.streams))
            self.leave_out(*(_GAPS[gap] for gap in sorted(tracker.gaps)))
            self.distrust(launches.blind_spots())

    def finish(self) -> None:
        if self.tracker:
            self.tracker.finish()
            self.tested |= self.tracker.capturing
        self.gather()

    def _first_work(self) -> None:
        if not self.tested and self.tracker and not self.tracker.capturing:
            self.tracker.active &= self.begin_work()

    def _bind_kernel(self, kernel: Kernel, start: Start) -> Start:
        tracker = self.tracker
        if kernel.interpreted or tracker is None:
            return start
        accesses: dict[str, str] = {}
        with suppress(Inconclusive):
            accesses = pointer_accesses(kernel.code("ttir"))
        # Where the IR leaves a doubt, the names that Inductor gives still tell.
        by_name = (
            "write" if "out_ptr" in name else "read" if name.startswith("in_ptr") else None for name in kernel.names
        )
        described = [(accesses.get(name, guess), name) for name, guess in zip(kernel.names, by_name, strict=True)]

        def note_then_start(launch: Launch) -> Any:
            # Tensor descriptors and reinterpreted tensors keep theirs in `base`.
            pairs = zip(launch.arguments, described, strict=False)
            tracker.launched(kernel.name, launch.stream, [(getattr(one, "base", one), *what) for one, what in pairs])
            return start(launch)

        return note_then_start

    def _hear_host_reads(self) -> None:
        """Only a program that leaves a copy to the host pending has its tensors' methods wrapped."""
        assert self.tracker
        self.tracker.on_download = lambda: None
        self.keep(streams.on_host_read(self.tracker.read_by_host))

    def _found(self, race: Race | Conflict) -> None:
        assert self.tracker
        if isinstance(race, Conflict):
            finding = describe_conflict(race, list(self.tracker.streams))
            self.found(
                finding, frozenset([(finding.file, finding.line), (finding.related[0].file, finding.related[0].line)])
            )
            return
        finding = describe(race, list(self.tracker.streams))
        # One mistake is one finding, whichever tensors happen to get the block.
        culprit = finding.related[0] if race.late.stream != race.new.home else finding.related[2]
        late = (finding.file, finding.line) if race.late.stream != race.new.home else ()
        self.found(finding, (culprit.role, culprit.file, culprit.line, *late))


def _lines_blamed(fixed: bool) -> list[int | None]:
    races: list[Any] = []

    def fail(error: Exception) -> None:
        raise error

    tracker = Tracker(Cuda(), races.append, fail)
    undo = streams.listen(tracker)
    try:
        with operations.alone(tracker.follow):
            self_test.race(fixed=fixed)
        tracker.finish()
    finally:
        undo()
    return [describe(race, list(tracker.streams)).frames[0].line for race in races]
