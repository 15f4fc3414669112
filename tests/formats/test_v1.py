"""Files that version 1 wrote on a GPU open whole. The other fixtures here are opened beside their readers' tests."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import faultlab
from faultlab.analysis import block_history
from faultlab.batch.journal import Journal
from faultlab.capture import itinerary
from faultlab.casebook import Casebook
from faultlab.readers.allocator import read_snapshot
from faultlab.readers.report import read_report

V1 = Path(__file__).with_name("v1")


@pytest.mark.parametrize(
    ("name", "kind", "line", "roles"),
    [("guard", "out_of_bounds", 12, ["first launch"]), ("streams", "stream_race", 49, ["allocation", "free", "reuse"])],
)
def test_a_report(name, kind, line, roles):
    path = V1 / f"{name}.report.json"
    report = read_report(path.read_bytes(), path.name)
    (found,) = report.findings
    assert (report.instrument, report.complete, found.kind, found.line) == (name, True, kind, line)
    assert [site.role for site in found.related] == roles
    assert faultlab.explain(path).finding.summary == found.summary
    assert faultlab.explain(json.dumps(json.loads(path.read_bytes()), sort_keys=True)).finding.line == line


def test_an_allocator_history():
    content = (V1 / "allocator-history.json").read_bytes()
    donor, victim = block_history.owners(read_snapshot(content), json.loads(content)["address"])[-2:]
    assert (donor.allocated.site.function, victim.allocated.site.function) == ("log_ids", "train_step")
    assert donor.size == victim.size == 8 << 20


def test_an_address_trace():
    trace = faultlab.read_trace(V1 / "trace-addresses.parquet")
    bad = trace.lanes().query("bad")
    assert (trace.fault, bad.lane.tolist(), bad.offset.iloc[0]) == (700, [0, 1, 2], 0x4000001BC)
    assert trace.findings[0].instruction.startswith("LDGSTS")


def test_a_register_trace():
    trace = faultlab.read_trace(V1 / "trace-registers.parquet")
    add = [one for one in trace.executions() if one.offset == 0x25E0][-1]
    assert (len(trace), add.before["R52"][0], add.after["R63"][0]) == (78, 144, 144)


def test_an_itinerary(tmp_path):
    case = replace(Casebook(V1.parents[2]).case("cycle_oom"), root=tmp_path)
    case.folder.mkdir(parents=True)
    shutil.copy(V1 / itinerary.FILE, case.folder)
    (case.folder / "train.py").write_text("pass")
    steps = itinerary.read(case)  # without the two whose programs are not here
    assert [step.label for step in steps] == [*["run"] * 6, "memory", "run", "memory"]
    assert steps[2].env == {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    assert steps[0].inputs[0].read() == b"pass" and b"def train_step" in steps[-1].inputs[0].read()


def test_a_finished_run_of_an_interrupted_sweep(tmp_path):
    journal = Journal(tmp_path, "sweep")
    shutil.copy(V1 / "run.json", tmp_path / ".unfinished-sweep/job.json")
    (tmp_path / "job.ipynb").touch()
    run = journal.finished(SimpleNamespace(name="job"))
    assert (run.parameters, run.verdict) == ({"ptxas_version": "13.0.88", "num_stages": 3}, "not reproduced")
