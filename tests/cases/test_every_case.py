"""What holds for every case in the casebook. `make test` also runs nbval."""

import json
import lzma
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from faultlab.capture import preparing, session
from faultlab.casebook import Casebook, parameters
from faultlab.show.exercise import MIME_TYPE

CHECKOUT = Path(__file__).resolve().parents[2]
EVERYTHING = Casebook(CHECKOUT).cases(everything=True)
STUDIES = [case for case in EVERYTHING if case.role == "case"]
NOTEBOOKS = [path for path in sorted(CHECKOUT.glob("notebooks/**/*.ipynb")) if ".ipynb_checkpoints" not in path.parts]
SECTIONS = ["Reproduce", "Localise", "Root cause", "Fix and proof", "Take home", "Exercises"]
TAKE_HOME = ["The method", "The commands", "The sign to watch for", "On your own program"]


every_case = pytest.mark.parametrize("case", EVERYTHING, ids=lambda case: case.name)
every_study = pytest.mark.parametrize("case", STUDIES, ids=lambda case: case.name)


def tagged(cell, tag):
    return tag in cell.metadata.get("tags", ())


@every_study
def test_the_shape_of_the_notebook(case):
    cells = nbformat.read(case.notebook, 4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert re.findall(r"^## (.*)", re.sub(r"(?s)```.*?```", "", prose), re.M) == SECTIONS
    take_home = prose.partition("## Take home")[2].partition("## Exercises")[0]
    assert re.findall(r"^\*\*(.*?)\.\*\*", take_home, re.M) == TAKE_HOME
    assert re.search(r"(?s)```sh\n.*faultlab ", take_home.partition(TAKE_HOME[-1])[2])
    assert sum(tagged(cell, "exercise") for cell in cells) >= 3
    assert prose.count("**Predict") >= 2
    assert {values.get("expect", "bug") for values in case.recorded} >= {"bug", "clean"}


@every_case
def test_each_recorded_set_replays_through_papermill(case, cli):
    done = cli("run", case.name, "--recorded", "--mode", "replay", "--json")
    assert done.returncode == 0, done.stdout
    if case.role == "case":
        verdicts = [run["verdict"] for run in json.loads(done.stdout)["runs"]]
        assert verdicts == [
            "not reproduced" if each.get("expect") == "clean" else "reproduced" for each in [{}, *case.recorded]
        ]


@every_study
def test_the_stored_notebook_has_figures_with_alt_text(case):
    cells = nbformat.read(case.notebook, 4).cells
    figures = [out for cell in cells for out in cell.get("outputs", ()) if "image/png" in out.get("data", {})]
    assert figures and all(figure.metadata["image/png"]["alt"] for figure in figures)


@every_case
def test_parameters_are_declared_alike_and_papermill_sees_them(case):
    from papermill import inspect_notebook

    declared = {each.name: each for each in parameters.declared(case)}
    assert set(declared) <= set(inspect_notebook(str(case.notebook)))
    assert set(declared) | {"expect"} == set(parameters.names(case))
    assert all(each.help for each in declared.values())
    defaults = {name: each.default for name, each in declared.items()}
    assert parameters.checked(case, defaults) == defaults


@every_case
def test_setup_makes_every_build_that_the_notebook_uses(case):
    planned = {key for values in [{}, *case.recorded] for key in preparing.planned_builds(case, values)}
    assert {key for key in session.recordings(case).entries() if key.startswith("build-")} <= planned


@every_case
def test_repros_do_not_import_faultlab(case):
    for path in case.folder.glob("*.py"):
        assert not re.search(r"^\s*(import|from) faultlab", path.read_text(), re.M), path


def test_recordings_are_small_and_name_no_machine():
    files = [path for path in CHECKOUT.glob("data/**/*") if path.is_file()]
    assert 0 < sum(path.stat().st_size for path in files) < 15e6
    for path in [*files, *NOTEBOOKS]:
        content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        if path.suffix == ".ipynb":
            content = re.sub(rb'"image/png": "[^"]*"', b"", content)
        assert not re.search(rb"(?<![\w.$/-])/(home|root|work|opt|Users)/|GPU-[0-9a-f]{8}-", content), path


@every_study
def test_editing_the_repros_makes_the_recordings_stale(case, casebook_copy, cli):
    for path in (casebook_copy / "casestudies" / case.name).glob("*.*"):
        if path.suffix in (".py", ".cu", ".cpp"):
            path.write_text(path.read_text() + "\n")
    done = cli("run", case.name, "--mode", "replay")
    assert done.returncode == 3
    assert re.search(r"is stale: .* changed after it was made", done.stdout)


def test_live_with_no_gpu_is_inconclusive(cli):
    done = cli("run", "aliasing_nan", "--mode", "live", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout.count("there is no NVIDIA GPU here")) == (3, 1)
    assert "Traceback" not in done.stdout + done.stderr


def test_plain_papermill_works_from_another_folder(tmp_path):
    command = [sys.executable, "-m", "papermill", STUDIES[1].notebook, "out.ipynb", "-p", "mode", "replay"]
    command.append("--inject-paths")  # which adds two parameters of papermill's own
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    assert "Verdict: reproduced" in (tmp_path / "out.ipynb").read_text()


def test_doctor_names_what_is_missing_and_the_fix(cli, tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "", "FAULTLAB_CACHE": str(tmp_path)}
    facts = json.loads(cli("doctor", "--json", env=env).stdout)
    lacks = {case["name"]: case["lacks"] for case in facts["cases"]}
    assert facts["gpu"] is None
    assert {"what": "there is no NVIDIA GPU here", "fix": None} in lacks["aliasing_nan"]
    assert {"what": "the toolchain triton-0.4.2 is not installed", "fix": "faultlab setup phi_segfault"} in lacks[
        "phi_segfault"
    ]


# Replay must need no torch and no network, and start no process.
FENCE = """
import sys
sys.modules["torch"] = sys.modules["triton"] = None
import matplotlib.font_manager  # lists the fonts, the first time

def refuse(event, arguments):
    if event in ("subprocess.Popen", "socket.connect", "socket.getaddrinfo"):
        raise RuntimeError(f"replay called {event}")

sys.addaudithook(refuse)
"""


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: str(path.relative_to(CHECKOUT / "notebooks")))
def test_replay_stands_alone_and_each_solution_passes_where_a_wrong_answer_fails(notebook, monkeypatch):
    monkeypatch.setenv("FAULTLAB_MODE", "replay")
    original, cells, expected = nbformat.read(notebook, 4).cells, [FENCE], []
    for cell, following in zip(original, [*original[1:], None], strict=True):
        if cell.cell_type == "code" and not tagged(cell, "nbval-ignore-output"):
            cells.append(cell.source)
        if tagged(cell, "exercise"):
            assert tagged(following, "solution") and "Hint" in following.source
            (solution,) = re.findall(r"(?s)```python\n(.*?)```", following.source)
            for answer in "answer = 'certainly not this'", solution:
                cells.append(re.sub(r"(?m)^answer = None.*$", lambda _, text=answer: text, cell.source))
            expected += ["unanswered", "wrong", "right"]
        elif cell.cell_type == "code" and re.search(r"questions\..*\.check\(", cell.source):  # a mystery's solution
            expected.append("right")
    trial = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
    NotebookClient(trial, resources={"metadata": {"path": str(notebook.parent)}}, timeout=300).execute()
    shown = [output.get("data", {}) for cell in trial.cells for output in cell.outputs]
    assert [data[MIME_TYPE]["result"] for data in shown if MIME_TYPE in data] == expected
