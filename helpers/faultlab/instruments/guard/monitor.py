"""The process's twins and their tables, and what they have seen. Twins outlive a guard, so the next one starts warm."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from faultlab.errors import Inconclusive
from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Unchecked
from faultlab.hooks import launches
from faultlab.hooks.kernels import Kernel, Launch, Start
from faultlab.instruments.guard.table import Table
from faultlab.instruments.guard.twins import Twin
from faultlab.instruments.guard.violations import folded


@dataclass
class Tally:
    """What was seen over some stretch of the program."""

    findings: tuple[Finding, ...] = ()
    unchecked: dict[Unchecked, None] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    kernels: set[int] = field(default_factory=set)
    failures: dict[Unchecked, None] = field(default_factory=dict)  # these make it inconclusive
    gapped: dict[tuple[str, str], None] = field(default_factory=dict)  # each kernel and argument given a view with gaps

    def __add__(self, later: "Tally") -> "Tally":
        return Tally(
            folded([*self.findings, *later.findings]),
            self.unchecked | later.unchecked,
            self.counts + later.counts,
            self.kernels | later.kernels,
            self.failures | later.failures,
            self.gapped | later.gapped,
        )


class Monitor:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.tables: list[Table] = []
        self.news = Tally()  # what has been noted on the host since the last collection
        self._twins: dict[Kernel, Twin] = {}

    def guarded(self, kernel: Kernel, start: Start) -> Start:
        """What launches a kernel under the guard."""
        if kernel.interpreted:
            from faultlab.instruments.guard.interpreted import guarded

            return guarded(kernel, start, self)
        if twin := self._twins.get(kernel):
            return twin.start

        def build_then_start(launch: Launch) -> Any:
            twin = self._adopt(kernel, launch)
            launches.bind_again(kernel)
            return twin.start(launch)

        return build_then_start

    def _adopt(self, kernel: Kernel, launch: Launch) -> Twin:
        """Make a kernel's twin. Whatever goes wrong, the program runs on and the kernel is listed."""
        with self.lock:
            if kernel not in self._twins:
                twin = Twin(kernel)
                try:
                    twin.build(launch.arguments, self.tables)
                except Exception as error:
                    twin.give_up(str(error) if isinstance(error, Inconclusive) else f"{type(error).__name__}: {error}")
                self._twins[kernel] = twin
            return self._twins[kernel]

    def note(self, what: str, why: str) -> None:
        self.news.unchecked[Unchecked(what, why)] = None

    def peek(self) -> Tally:
        """What has arrived since the last collection. Makes no CUDA call, so any thread may ask at any time."""
        with self.lock:
            return self._tally({table: table.written() for table in self.tables})

    def collect(self) -> Tally:
        """Wait for the GPU, then take everything since the last collection."""
        with self.lock:
            rows = {table: self._drain(table) for table in self.tables}
            tally = self._tally(rows)
            self.news = Tally()
            for twin in self._twins.values():
                twin.reset()
            return tally

    def _drain(self, table: Table) -> dict[int, dict[str, int]]:
        threads = None
        try:
            table.driver.wait()
            if table.written():
                threads = table.take_threads()
        except Inconclusive as error:
            why = f"the GPU stopped on an error that the guard did not prevent: {error}"
            self.news.failures[Unchecked("the last launches", why)] = None
        if rows := table.written():
            table.clear_records()
        return {number: row | {"threads": threads[number] if threads else 0} for number, row in rows.items()}

    def _tally(self, rows: dict[Table, dict[int, dict[str, int]]]) -> Tally:
        tally = Tally()
        timed: list[tuple[int, Finding]] = []
        for twin in self._twins.values():
            if twin.table is not None and rows[twin.table]:
                timed += twin.findings(rows[twin.table])
            tally.unchecked |= dict.fromkeys(twin.not_covered())
            tally.gapped |= {(twin.name, name): None for name in twin.gapped_arguments()}
            tally.counts.update({"launches": twin.launches})
            if twin.launches:
                tally.kernels.add(id(twin))
        tally.findings = tuple(found for _, found in sorted(timed, key=lambda pair: pair[0]))
        return tally + self.news
