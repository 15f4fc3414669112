"""Whole programs under `check`, with the real frameworks."""

import json
import linecache
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Report
from faultlab.instruments.concluding import without_repeats

PROGRAMS = Path(__file__).with_name("programs")
SAMPLES = PROGRAMS / "samples"


@pytest.fixture
def check(tmp_path):
    def check(*arguments, options=("--quick",)):
        command = [sys.executable, "-m", "faultlab", "check", *options, "--json", "--", sys.executable, *arguments]
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)
        data = json.loads(done.stdout)
        assert done.returncode == bool(data["findings"]), data
        return [Finding.from_json(found) for found in data["findings"]]

    return check


def text(finding):
    return linecache.getline(finding.file, finding.line)


@pytest.mark.live
@pytest.mark.parametrize(
    ("name", "line", "cause", "words"),
    [
        ("resumes", "trainer.train(", "ignored_labels", "at Trainer's global_step"),
        ("validation_nan", "def validation_step", "ignored_labels", "in validation, at global_step 8"),
        ("compiled_decode", "# BUG", None, "sqrt of -0.5"),
        ("unseeded", "# BUG", "zero_spread", "0 / 0 in 0 (Standardise)"),
    ],
)
def test_one_finding_in_one_run(check, name, line, cause, words):
    (finding,) = check(SAMPLES / f"{name}.py")
    assert line in text(finding) and finding.details["cause"] == cause and words in finding.summary, finding
    assert name != "resumes" or "transformers" in finding.related[0].file


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "line"), [("running_summary", 21), ("scaled_training", 13)])
def test_on_the_gpu(check, name, line):
    assert [found.line for found in check(SAMPLES / f"{name}.py")] == [line]
    assert check(SAMPLES / f"{name}.py", "--fixed") == []


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors_are_followed_under_tritons_interpreter(check, monkeypatch, device):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    (finding,) = check(PROGRAMS / "narrow_store.py", device)
    assert "# BUG" in text(finding)


@pytest.mark.gpu
def test_the_watch_still_names_a_foreign_write(check):
    assert [found.details["cause"] for found in check(PROGRAMS / "foreign_write.py")] == ["foreign write"]


@pytest.mark.live
def test_missing_labels_are_no_fault(check):
    assert check(SAMPLES / "missing_labels.py") == []


@pytest.mark.live
def test_each_pytest_test_gets_its_own_finding_and_the_run_goes_on(check, tmp_path):
    later = "def test_later():\n    __import__('time').sleep(3)\n    test_padding_row()\n"
    (tmp_path / "test_it.py").write_text((SAMPLES / "two_nans.py").read_text() + later)
    found = check("-m", "pytest", "test_it.py")
    assert [(one.test, one.line) for one in found] == [
        ("test_it.py::test_padding_row", 5),
        ("test_it.py::test_later", 5),
    ]


@pytest.mark.live
def test_a_notebooks_cell_and_line(check, tmp_path):
    cells = ["import torch", "zeros = torch.zeros(2)\nratio = zeros / zeros", "ratio"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(notebook, tmp_path / "in.ipynb")
    (finding,) = check("-m", "papermill", "-k", "python3", "--language", "python", "in.ipynb", "out.ipynb")
    assert (finding.file, finding.line, finding.details["source"]) == ("Cell In[2]", 2, "ratio = zeros / zeros")


@pytest.mark.live
def test_under_fsdp_only_the_rank_that_made_it_reports(check):
    (finding,) = check(PROGRAMS / "sharded.py", "--faulty")
    assert finding.rank == 1 and "# BUG" in text(finding)


@pytest.mark.parametrize(("cause", "speaker"), [("numeric", "nan"), ("foreign write", "watch")])
def test_beside_the_watch_one_nan_is_one_finding(cause, speaker):
    ours, theirs = (Finding("faultlab", "non_finite", "", details={"cause": one}) for one in (None, cause))
    reports = [Report("nan", (ours,)), Report("watch", (theirs,))]
    assert [report.instrument for report in without_repeats(reports) if report.findings] == [speaker]
    assert without_repeats(reports[1:]) == reports[1:]
