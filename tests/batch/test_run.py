"""`faultlab run`, through real papermill and real kernels."""

import json
import signal
import subprocess
import sys
from xml.etree import ElementTree

import nbformat
import pytest
from waiting import gone, pid_in, until


def add_cell(toy, source, at=None, tags=()):
    path = toy / "notebooks" / "toy.ipynb"
    notebook = nbformat.read(path, 4)
    cell = nbformat.v4.new_code_cell(source, metadata={"tags": list(tags)})
    notebook.cells.insert(len(notebook.cells) if at is None else at, cell)
    nbformat.write(notebook, path)


def runs(done):
    return json.loads(done.stdout)["runs"]


def test_a_new_case_lists_records_replays_and_prunes(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("FAULTLAB_HOME", raising=False)
    assert cli("new", "mine").returncode == 0
    assert cli("new", "mine").returncode == 2
    (listed,) = json.loads(cli("list", "--json").stdout)["cases"]
    assert (listed["name"], listed["parameters"]["bits"]["default"]) == ("mine", 32)
    assert cli("run", "--mode", "record", "-p", "size", "60000").returncode == 0
    assert "left as it is" in cli("prune").stderr  # the listed sets are not recorded yet
    recorded = runs(cli("run", "mine", "--recorded", "--mode", "record", "--json"))
    assert [(run["verdict"], run["live_steps"]) for run in recorded] == [("reproduced", 2), ("not reproduced", 1)]
    with (tmp_path / "casestudies/mine/case.toml").open("a") as file:
        file.write("[ahead]\n")
    assert "dropped 2 recordings" in cli("prune").stdout
    assert (tmp_path / "casestudies/mine/itinerary.jsonl").read_text().count("python repro.py") == 2

    (run,) = runs(cli("run", "mine", "--mode", "replay", "--json"))
    assert (run["status"], run["parameters"], run["live_steps"], run["replayed_steps"]) == ("passed", {}, 0, 2)
    assert "Verdict: reproduced" in (tmp_path / run["notebook"]).read_text()

    unrecorded = cli("run", "--mode", "replay", "-p", "size", "60000")
    assert (unrecorded.returncode, unrecorded.stdout.count("there is no recording")) == (3, 1)
    for path in tmp_path.glob("data/mine/*/stdout.txt"):
        path.write_text("0\n")
    corrupt = cli("run", "--mode", "replay")
    assert (corrupt.returncode, corrupt.stdout.count("stdout.txt does not match its hash")) == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tyo"], "there is no case 'tyo'"),
        (["-p", "sise", "3"], "Did you mean size?"),
        (["-p", "size", "-3"], "size must be an integer from 1"),
        (["-p", "size"], "needs a value"),
        (["--grid", "bits=32,33"], "not '33'"),
        (["--grid", "bits"], "NAME=A,B"),
        (["--grid", "bits=32", "-p", "bits", "64"], "both"),
        (["--mode", "fast"], "the mode must be one of"),
    ],
)
def test_bad_usage_gets_one_line_before_anything_runs(toy, cli, tmp_path, arguments, message):
    done = cli("run", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_sweep_reports_each_way_of_failing_and_finishes_the_rest(toy, cli, tmp_path):
    misbehaviour = "import os, sys\nif size == 50001: os._exit(1)\nif size == 50002: sys.exit(0)\nassert size != 50003"
    add_cell(toy, misbehaviour)
    done = cli(
        "run",
        "--grid",
        "size=50001,50002,50003,50004,9",
        "--jobs",
        "2",
        "--junit",
        "j.xml",
        "--json",
        "--out",
        "a {b} é",
    )
    assert done.returncode == 1
    died, stopped, asserted, passed, clean = runs(done)
    assert died["error"] == "the Jupyter kernel died"
    assert "stopped the notebook early" in stopped["error"]
    assert "assert size != 50003" in asserted["error"]
    assert [run["status"] for run in runs(done)] == ["failed"] * 3 + ["passed"] * 2
    assert (passed["verdict"], clean["verdict"], clean["parameters"]) == ("reproduced", "not reproduced", {"size": 9})
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("testcase/failure"))) == ("5", "3", 3)
    assert (tmp_path / "a {b} é" / "verdicts.png").read_bytes().startswith(b"\x89PNG")


def test_a_cell_that_is_tagged_to_be_skipped_is_no_early_stop(toy, cli):
    add_cell(toy, "assert False", tags=["skip-execution"])
    (run,) = runs(cli("run", "--json"))
    assert (run["status"], run["error"], run["verdict"]) == ("passed", None, "reproduced")


def test_a_timeout_is_a_failure(toy, cli):
    add_cell(toy, "import time; time.sleep(300)", at=0)
    done = cli("run", "--timeout", "2", "--json")
    assert done.returncode == 1
    assert "timed out" in runs(done)[0]["error"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_sweep_leaves_no_process_and_resumes(toy, cli, tmp_path, how):
    log, pid = tmp_path / "started", tmp_path / "pid"
    hang_once = f"echo {{size}} >> {log}; test {{size}} = 1 -o -e {pid} || {{ echo $$ > {pid}; sleep 300; }}"
    add_cell(toy, f"lab.run('sh -c {{script}}', script={hang_once!r}.replace('{{size}}', str(size)))", at=3)
    arguments = ["run", "--grid", "size=1,2", "--json"]
    with subprocess.Popen(
        [sys.executable, "-m", "faultlab", *arguments], cwd=tmp_path, stderr=subprocess.PIPE
    ) as sweep:
        step = pid_in(pid)
        until(lambda: list(tmp_path.glob("out/.unfinished-*/*.json")))
        sweep.send_signal(how)
        assert b"Traceback" not in sweep.stderr.read()
    until(lambda: gone(step), 20)
    assert [run["status"] for run in runs(cli(*arguments))] == ["passed", "passed"]
    assert log.read_text().split() == ["1", "2", "2"]
    assert not list(tmp_path.glob("out/.unfinished-*"))  # so the next sweep starts afresh


def test_a_terminal_that_cannot_show_a_name_gets_it_escaped(toy, cli):
    assert r"my casebook \xe9" in cli("doctor", env={"PYTHONIOENCODING": "ascii"}).stdout
