"""Steps that start before their cells give what the cells would have got, and leave nothing running."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from waiting import gone, pid_in, until

from faultlab import BadInput, FaultlabError, Lab, process
from faultlab.capture import ahead, itinerary, machine, needs, probes, turns

# Notes that it ran, waits until the other steps that it names have started, and prints its id.
STEP = """#!/bin/sh
name=$1; shift
echo $$ >> "$MARKS/$name"; touch "$MARKS/$name.on"
for other; do until [ -e "$MARKS/$other.on" ]; do sleep 0.01; done; done
echo $$ | tee made.txt
"""
ON_THE_GPU = """
import os, sys
import torch
open(f"{os.environ['MARKS']}/{sys.argv[1]}", "w").close()
print("late" in sys.modules, sys.argv, sys.flags, __name__)
"""


@pytest.fixture
def marks(toy, tmp_path, monkeypatch):
    """The folder in which the toy case's steps leave their marks."""
    folder = toy / "casestudies/toy"
    (folder / "step.sh").write_text(STEP)
    with (folder / "case.toml").open("a") as file:
        file.write('[ahead]\nalone = ["run"]\npreload = ["late", "absent"]\n')
    (marks := tmp_path / "marks").mkdir()
    monkeypatch.setenv("MARKS", str(marks))
    monkeypatch.setenv(ahead.VARIABLE, "4")
    monkeypatch.setenv(turns.VARIABLE, "off")
    yield marks
    ahead.stop()


def opened(mode="live", **parameters):
    lab = Lab("toy", mode=mode)
    lab.check_parameters({"bits": 32} | parameters)
    return lab


def forecast(*plans):
    """Write the toy case's itinerary. Each plan is a command, or a command and its options."""
    lab = Lab("toy", mode="live")
    case = lab._session.case
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(itinerary.VARIABLE, str(case.folder / itinerary.FILE))
        for command, options in ((plan, {}) if isinstance(plan, str) else plan for plan in plans):
            itinerary.note(case, lab._plan(command, **options).step)


def runs(marks, name):
    return (marks / name).read_text().split() if (marks / name).exists() else []


def test_steps_run_side_by_side_and_each_result_is_given_once(marks):
    forecast("./step.sh a b", "./step.sh b")
    lab = opened()
    assert not any(marks.iterdir())
    assert lab.run("./step.sh a b").live  # which ends only once b has started
    first, again = lab.run("./step.sh b"), lab.run("./step.sh b")
    assert runs(marks, "b") == [first.stdout.strip(), again.stdout.strip()]


@pytest.mark.parametrize(
    ("mode", "parameters", "width"), [("record", {}, "4"), ("live", {"bits": 64}, "4"), ("live", {}, "1")]
)
def test_nothing_starts_early(marks, monkeypatch, mode, parameters, width):
    forecast("./step.sh a", "./step.sh b")
    monkeypatch.setenv(ahead.VARIABLE, width)
    lab = opened(mode, **parameters)
    lab.run("./step.sh a")
    assert lab._session._ahead is None and not runs(marks, "b")


def test_for_a_person_only_the_next_two_start(marks, monkeypatch):
    forecast(*(f"./step.sh {name}" for name in "abcd"))
    monkeypatch.setattr("faultlab.lab.kernel.is_attended", lambda: True)
    lab = opened()
    lab.run("./step.sh a")
    assert [bool(each.thread) for each in lab._session._ahead._steps] == [True, True, True, False]


@pytest.mark.parametrize("change", ["program", "variable", "timeout"])
def test_a_change_since_the_early_start_runs_the_step_afresh(marks, toy, monkeypatch, change):
    forecast("./step.sh a b", "./step.sh b")
    lab = opened()
    lab.run("./step.sh a b")
    if change == "program":
        (toy / "casestudies/toy/step.sh").write_text(f"{STEP}# edited\n")
    if change == "variable":
        monkeypatch.setenv("ANOTHER", "1")
    fresh = lab.run("./step.sh b", timeout=200 if change == "timeout" else 300)
    assert runs(marks, "b")[1:] == [fresh.stdout.strip()]


@pytest.mark.parametrize("made_again", [False, True])
def test_a_step_gets_the_files_of_the_run_that_the_notebook_saw(marks, monkeypatch, toy, made_again):
    def notebook(lab):
        for _ in range(1 + made_again):
            made = lab.run("./step.sh a", outputs=["made.txt"])
        text = lab.file("text.txt", "é\n")
        return made, lab.run('sh -c "cat $0 $1; echo ran >> $MARKS/b" {made} {text}', made=made, text=text)

    with monkeypatch.context() as patch:
        patch.setenv(itinerary.VARIABLE, str(path := toy / "casestudies/toy" / itinerary.FILE))
        notebook(Lab("toy", mode="live"))
    path.write_text("".join(dict.fromkeys(path.read_text().splitlines(keepends=True))))
    made, read = notebook(opened())
    assert read.stdout == f"{made.stdout}é\n" and len(runs(marks, "b")) == 2 + made_again


def test_a_failure_belongs_to_its_own_cell(marks):
    forecast("./step.sh a", ("./step.sh b never", {"timeout": 0.2}))
    lab = opened()
    lab.run("./step.sh a")
    with pytest.raises(FaultlabError, match="timed out after 0.2 s"):
        lab.run("./step.sh b never", timeout=0.2)


def test_an_interrupt_or_a_new_lab_ends_them_all(marks):
    forecast("./step.sh a b", "./step.sh b never", "./step.sh c never")
    opened().run("./step.sh a b")
    first = pid_in(marks / "b"), pid_in(marks / "c")
    lab = opened()
    assert all(map(gone, first))

    def interrupt():
        until(lambda: len(runs(marks, "b")) == len(runs(marks, "c")) == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        lab.run("./step.sh b never")
    assert all(gone(int(runs(marks, name)[1])) for name in "bc")


@pytest.mark.parametrize("ending", ["pass", "import os; os.kill(os.getpid(), 9)"])
def test_no_step_outlives_the_notebook(marks, tmp_path, ending):
    forecast("./step.sh a b", "./step.sh b never")
    code = "from faultlab import Lab; lab = Lab('toy'); lab.check_parameters({}); lab.run('./step.sh a b'); "
    (scratch := tmp_path / "scratch").mkdir()
    env = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run([sys.executable, "-c", code + ending], env=env, capture_output=True, timeout=120)
    assert not done.stderr
    until(lambda: gone(pid_in(marks / "b")))
    assert ending != "pass" or not any(scratch.iterdir())


@pytest.fixture
def stand_ins(marks, tmp_path, monkeypatch):
    """For a GPU and for torch."""
    monkeypatch.setattr(machine, "gpu", lambda: machine.Gpu("a stand-in", 90, "0", 1))
    monkeypatch.setattr(needs, "lack_of", lambda need: None)
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0")
    (site := tmp_path / "site").mkdir()
    (site / "torch.py").touch()
    (site / "late.py").write_text(f"open({str(marks / 'late')!r}, 'w').close()")
    monkeypatch.setenv("PYTHONPATH", str(site))


def test_a_step_that_needs_the_gpu_alone_does_its_imports_and_waits(marks, toy, stand_ins):
    (toy / "casestudies/toy/gpu.py").write_text(ON_THE_GPU)
    forecast("./step.sh a", ("python gpu.py b", {"needs": ["torch"]}))
    lab = opened()
    with turns.gpu_turn():
        lab.run("./step.sh a")
        until(lambda: turns._queue._waiting)
        assert (marks / "late").exists() and not (marks / "b").exists()
    held, plain = (lab.run("python gpu.py b", needs=["torch"]) for _ in range(2))
    assert held.stdout == plain.stdout.replace("False", "True", 1)


@pytest.mark.parametrize("debugged", [False, True])
def test_a_program_under_cuda_gdb_does_not_share_the_gpu(marks, toy, stand_ins, monkeypatch, debugged):
    monkeypatch.setattr(machine, "gpu", lambda: machine.Gpu("a stand-in", 90, "0", 1, memory=80 << 30))
    path = toy / "casestudies/toy/case.toml"
    path.write_text(path.read_text().replace('alone = ["run"]', "alone = []"))
    wanted = ["gpu", "cuda-gdb-attaches"] if debugged else ["gpu"]
    forecast("./step.sh a", ("./step.sh b", {"needs": wanted}))
    lab = opened()
    with turns.gpu_turn(turns.Ticket(company=4)):
        lab.run("./step.sh a")
        until(lambda: runs(marks, "b") or (debugged and turns._queue._waiting))
        assert len(turns._queue._waiting) == debugged
    assert lab.run("./step.sh b", needs=wanted).stdout.split() == runs(marks, "b")


def test_a_held_step_has_the_gpu_only_while_one_of_its_processes_may_use_it(marks, toy, stand_ins):
    (toy / "casestudies/toy/twice.py").write_text(
        "import subprocess, sys\n"
        "for name in 'bc':\n"
        "    subprocess.run([sys.executable, 'gpu.py', name], check=True)\n"
        "    subprocess.run(['./step.sh', f'after-{name}', 'go'], check=True)\n"
    )
    (toy / "casestudies/toy/gpu.py").write_text(ON_THE_GPU)
    command = "python twice.py gpu.py step.sh"
    forecast("./step.sh a", (command, {"needs": ["torch"]}))
    lab = opened()
    lab.run("./step.sh a")
    until((marks / "after-b").exists)
    with turns.gpu_turn():
        (marks / "go.on").touch()
        until(lambda: turns._queue._waiting)
        assert not (marks / "c").exists()
    assert lab.run(command, needs=["torch"]).returncode == 0 and len(runs(marks, "after-c")) == 1


def test_time_spent_held_is_not_counted(tmp_path, monkeypatch):
    lead, clock = [], process.time.monotonic
    monkeypatch.setattr(process.time, "monotonic", lambda: clock() + sum(lead))

    def hold():
        lead.append(1000)
        if len(lead) == 3:
            (tmp_path / "go").touch()

    done = process.run(["sh", "-c", "until [ -e go ]; do sleep 0.01; done"], cwd=tmp_path, timeout=500, meanwhile=hold)
    assert (done.returncode, done.timed_out) == (0, False) and done.seconds < 500


def test_tickets_share_the_gpu_only_if_all_allow_it_and_go_in_order(marks):
    entered = []

    def use(ticket):
        with turns.gpu_turn(ticket):
            entered.append((ticket.place, len(turns._queue._holders)))

    with ThreadPoolExecutor(4) as pool, turns.gpu_turn(turns.Ticket(0, company=2)):
        pool.submit(use, turns.Ticket(1, company=2)).result()
        with turns.gpu_turn(turns.Ticket(1, company=9)):
            pool.submit(use, turns.Ticket(4, company=9))
            pool.submit(use, turns.Ticket(3))
            dropped = pool.submit(use, unwanted := turns.Ticket(2))
            until(lambda: len(turns._queue._waiting) == 3)
            unwanted.withdrawn = True
            assert isinstance(dropped.exception(), turns.Withdrawn)
    assert entered == [(1, 2), (3, 1), (4, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is damaged"),
        ('{"format": "faultlab-itinerary", "version": 1}\n[]', "is damaged"),
        ('{"format": "faultlab-itinerary", "version": 2}', "upgrade Faultlab"),
    ],
)
def test_a_bad_itinerary_is_named(marks, toy, text, message):
    (toy / "casestudies/toy" / itinerary.FILE).write_text(text)
    with pytest.raises(BadInput, match=f"{itinerary.FILE}.*{message}"):
        opened()


def test_a_bad_width_is_named(marks, monkeypatch):
    monkeypatch.setenv(ahead.VARIABLE, "many")
    with pytest.raises(BadInput, match="FAULTLAB_AHEAD.*'many'"):
        opened()


def test_a_probe_is_remembered_only_if_it_passed_and_nothing_has_changed(toy, tmp_path, monkeypatch):
    (program := tmp_path / "program").touch()

    def passes(result):
        return probes.passes("torch", str(program), lambda: result)

    assert [passes(False), passes(True), passes(False)] == [False, True, True]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "another")
    assert [passes(False), passes(True)] == [False, True]
    probes.forget()
    assert not passes(False)


@pytest.mark.gpu
def test_a_held_step_has_not_touched_the_gpu(marks, toy):
    code = "import torch; print(torch.cuda.is_initialized(), torch.ones(2, device='cuda').sum().item())"
    step = {"code": code, "needs": ["torch"]}
    forecast("./step.sh a", ("python -c {code}", step))
    lab = opened()
    with turns.gpu_turn():
        lab.run("./step.sh a")
        until(lambda: turns._queue._waiting)
    assert lab.run("python -c {code}", **step).stdout == "False 2.0\n"
