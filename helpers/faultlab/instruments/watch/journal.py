"""What becomes of the results: context, the log, the diagnosis, the dump and the summary."""

import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import torch

from faultlab.analysis.diagnosis import diagnose
from faultlab.evidence.report import Unchecked
from faultlab.evidence.watch import FOREIGN, FORMAT, RUN_VARIABLE, SUMMARY_FORMAT, VERSION, Diagnosis, Dump, Record
from faultlab.instruments.session import Session, rank
from faultlab.instruments.watch.files import Files
from faultlab.instruments.watch.history import History
from faultlab.instruments.watch.options import Options
from faultlab.instruments.watch.scanner import KEPT, Batch, Scan

PROGRESS_SECONDS = 30
SKIPS_IN_A_ROW = 8  # with the scale below 1 as well, the loss scaler is hiding a fault
_MAX_CONTEXT_SCANS = 100_000


class Journal:
    def __init__(self, options: Options, session: Session) -> None:
        self.diagnoses: list[Diagnosis] = []
        self.dump: Dump | None = None
        self.counts = {"steps": 0, "tensors": 0, "bad_steps": 0, "scaler_skips": 0, "records": 0}
        self.history: History | None = None
        self.loss_scale: Callable[[], float] = lambda: 1.0
        self.scaler_failed = self.complete = False
        self.files: Files | None = None
        self._options, self._session = options, session
        self._rank, self._world_size = 0, 1
        self._header: dict[str, Any] = {}
        self._context: deque[Batch] = deque()
        self._context_scans = 0
        self._last_bad = self._last_skip = -1
        self._skips_in_a_row = 0
        self._next_progress = 0.0

    def open(self) -> None:
        """At the first step, by when the rank is known. A process that never trains leaves no log."""
        self._rank = rank() or 0
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._world_size = torch.distributed.get_world_size()
        self._header = {"version": VERSION, "rank": self._rank, "world_size": self._world_size}
        self._header |= {"run": os.environ.get(RUN_VARIABLE), "started": time.time(), "torch": str(torch.__version__)}
        self._header["options"] = self._options.to_json()
        self.files = Files(self._options.output_dir, self._rank)
        self.files.append([{"format": FORMAT, **self._header}])
        self.progress()

    def note_unchecked(self, what: str, why: str) -> None:
        if all(item.what != what for item in tuple(self._session.unchecked)):
            self._session.leave_out(Unchecked(what, why))
            self._next_progress = 0.0

    def receive(self, batch: Batch) -> None:
        if self._options.stop_at_first and self.diagnoses and batch.step > self._last_bad:
            return
        self.counts["tensors"] += len(batch)
        first_bad_step = self.diagnoses[0].record.step if self.diagnoses else None
        write_all = self._options.log_clean or batch.step == first_bad_step
        if write_all or not batch.clean():
            self._examine(batch, write_all)
        self._context.append(batch)
        self._context_scans += len(batch)
        while self._context and (
            self._context[0].step < self._context_start(batch) or self._context_scans > _MAX_CONTEXT_SCANS
        ):
            self._context_scans -= len(self._context.popleft())
        if time.monotonic() > self._next_progress:
            self.progress()

    def share_counts(self) -> None:
        dict.update(self._session.counts, steps=self.counts["steps"], tensors=self.counts["tensors"])

    def progress(self) -> None:
        """Bring the log's totals and the summary up to date."""
        self._next_progress = time.monotonic() + PROGRESS_SECONDS
        if self.files:
            state = self.counts | {
                "complete": self.complete,
                "unchecked": list(map(asdict, tuple(self._session.unchecked))),
            }
            self.files.append([{"type": "progress", **state}])
            summary = {"format": SUMMARY_FORMAT, **self._header, **state, "dump": self.dump and asdict(self.dump)}
            summary["diagnoses"] = [diagnosis.to_json() for diagnosis in self.diagnoses]
            self.files.write("summary.json", json.dumps(summary, indent=1).encode())

    def close(self) -> None:
        self.complete = True
        self._context.clear()
        self.progress()
        if self.files:
            self.files.close()

    def _context_start(self, batch: Batch) -> int:
        return batch.step - self._options.context_steps * self._options.sample_every

    def _examine(self, batch: Batch, write_all: bool) -> None:
        found = list(batch.records(self._options, self._rank, bad_only=not write_all))
        if any(record.excused for record, _ in found) and not self._scaler_answers(batch.step):
            found = [(replace(record, excused=False), scan) for record, scan in found]
        faults = [(record, scan) for record, scan in found if record.faulty]
        if faults and batch.step != self._last_bad:
            self._last_bad = batch.step
            self.counts["bad_steps"] += 1
        known = len(self.diagnoses)
        if faults and not known:
            self._diagnose(batch, *faults[0], write_context=not write_all)
        elif write_all or faults:
            self._write([record for record, _ in (found if write_all else faults)])
        # Huge values come first in a blow-up, but may be harmless, so the first NaN or Inf gets a diagnosis too.
        if len(self.diagnoses) == 1 and self.diagnoses[0].record.huge == self.diagnoses[0].record.bad:
            for record, scan in [(record, scan) for record, scan in faults if record.bad > record.huge][:1]:
                self._diagnose(batch, record, scan, write_context=False)
        if faults and not known and write_all:
            self._write([record for record, _ in found])
        if self._options.dump_tensor and not self.dump:
            for record, scan in [(record, scan) for record, scan in faults if scan.traits & KEPT][:1]:
                self._write_dump(record, scan)
        if len(self.diagnoses) > known:
            self.progress()

    def _scaler_answers(self, step: int) -> bool:
        """Whether bad gradients in this step are the ordinary overflow that makes a loss scaler skip it."""
        if step != self._last_skip:
            follows = step - self._last_skip == self._options.sample_every
            self._last_skip, self._skips_in_a_row = step, self._skips_in_a_row * follows + 1
            self.counts["scaler_skips"] += 1
            self.scaler_failed |= self._skips_in_a_row >= SKIPS_IN_A_ROW and self.loss_scale() < 1
        return not self.scaler_failed

    def _diagnose(self, batch: Batch, record: Record, scan: Scan, *, write_context: bool) -> None:
        batches = [old for old in self._context if old.step >= self._context_start(batch)] + [batch]
        around = [seen for old in batches for seen, _ in old.records(self._options, self._rank)]
        earlier = [seen for seen in around if seen.order < record.order]
        if write_context:
            rest = [record if replace(seen, excused=False) == record else seen for seen in around[len(earlier) :]]
            room = max(0, self._options.max_records - rest.index(record) - 1)
            self._write(earlier[max(0, len(earlier) - room) :] + rest)
        snapshot = donor = None
        if self.history and record.device != "cpu":
            try:
                snapshot, donor = self.history.around(record, scan)
            except Exception as error:  # such as another allocator than the caching one
                self.note_unchecked("the allocator's history", f"{type(error).__name__}: {error}"[:200])
        diagnosis = diagnose(
            record,
            earlier,
            self._options.to_json(),
            culprit=scan.origin and scan.origin.culprit(),
            donor=donor,
            world_size=self._world_size,
            scaler_failed=self.scaler_failed,
        )
        if snapshot and not donor and diagnosis.cause == FOREIGN:
            why = "the block had none, or the history is too short or was turned off by the program"
            self.note_unchecked("the block's last owner", why)
        if self.files:
            if snapshot and (not self.diagnoses or diagnosis.cause == FOREIGN):
                self.files.write("allocator.json", json.dumps(snapshot).encode())
            self.files.append([{"type": "diagnosis", **diagnosis.to_json()}])
        self.diagnoses.append(diagnosis)
        self.share_counts()
        self._session.found(diagnosis.finding, len(self.diagnoses))
        if self.history and record.bad > record.huge:
            self.history.stop()
            self.history = None
        print(f"faultlab watch: {ascii(diagnosis.finding.summary)[1:-1]}", file=sys.stderr)

    def _write(self, records: list[Record]) -> None:
        room = self._options.max_records - self.counts["records"]
        if len(records) > room:
            self.note_unchecked("later records", f"the log stops at max_records={self._options.max_records}")
        if self.files and room:
            self.files.append([{"type": "record", **record.to_json()} for record in records[:room]])
            self.counts["records"] += len(records[:room])

    def _write_dump(self, record: Record, scan: Scan) -> None:
        self.dump = Dump("", record, later=record.order != self.diagnoses[0].record.order)
        if self.files and (name := self.files.write_dump(self.dump, scan.lane.kept(scan.position, scan.plan))):
            self.dump = replace(self.dump, file=name)
            self.files.append([{"type": "dump", **asdict(self.dump)}])
