"""The `hang` stage on real stuck programs, on slow ones, and on ranks that part."""

import socket
import sys
from pathlib import Path

import psutil
import pytest

PLANTED = Path(__file__).parents[1] / "planted/hangs"
JOBS = ["skipped_backward", "each_skips_another", "fsdp_saves_on_one_rank", "rank_waits_for_a_thread"]
BACKENDS = [pytest.param("gloo", marks=pytest.mark.live), pytest.param("nccl", marks=pytest.mark.gpu)]
SLOW = {
    "a sleep": "time.sleep(4)",
    "a wait with a timeout": "threading.Event().wait(4)",
    "a thread that will answer": "t = threading.Thread(target=lambda: time.sleep(4)); t.start(); t.join()",
    "a compiler": "subprocess.run(['timeout', '4', 'sh', '-c', 'while :; do :; done'])",
    "a download": "a, b = socket.socketpair(); threading.Timer(4, b.close).start(); a.makefile().read()",
}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("FAULTLAB_HANG_SECONDS", "1.5")
    monkeypatch.setenv("FAULTLAB_GRACE", "2")


def text(site):
    return Path(site["file"]).read_text().splitlines()[site["line"] - 1]


def torchrun(name, ranks, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        *address,
        PLANTED / f"{name}.py",
        *arguments,
    ]


def left_running():
    return [
        one
        for one in psutil.process_iter(["cmdline", "cwd"])
        if one.info["cwd"] == str(Path.cwd()) and str(PLANTED) in str(one.info["cmdline"])
    ]


@pytest.mark.parametrize(
    "name", ["lock_order", "dead_worker", pytest.param("loader_inherits_a_lock", marks=pytest.mark.live)]
)
def test_a_stuck_program_is_found_at_its_line_with_no_timeout_and_its_twin_is_clean(check, name):
    code, data = check(sys.executable, PLANTED / f"{name}.py")
    (finding,) = data["findings"]
    assert (code, finding["kind"], "# BUG" in text(finding), left_running()) == (1, "hang", True, [])
    assert ("has died" in str(finding["hints"])) == (name == "dead_worker")
    assert check(sys.executable, PLANTED / f"{name}.py", "--fixed", quick=True)[0] == 0


def test_a_deadlock_is_found_at_a_timeout_that_comes_sooner(check, monkeypatch):
    monkeypatch.delenv("FAULTLAB_HANG_SECONDS")
    code, data = check(sys.executable, PLANTED / "lock_order.py", timeout=2)
    assert (code, data["findings"][0]["kind"]) == (1, "hang")


@pytest.mark.parametrize("waiting", SLOW.values(), ids=SLOW)
def test_a_slow_program_is_not_stuck(check, waiting):
    code, data = check(sys.executable, "-c", f"import socket, subprocess, threading, time\n{waiting}", only=["hang"])
    assert (code, data["findings"], [item for item in data["unchecked"] if "stuck" in item["what"]]) == (0, [], [])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", JOBS)
def test_ranks_that_part_are_named_with_their_line(check, monkeypatch, name, backend):
    monkeypatch.setenv("BACKEND", backend)
    monkeypatch.setenv("FAULTLAB_HANG_SECONDS", "9")
    code, data = check(*torchrun(name, 2), quick=True)
    finding = data["findings"][0]
    assert (code, finding["kind"] in ("hang", "collective_mismatch"), "# BUG" in text(finding)) == (1, True, True), data
    assert (finding["rank"] == 1 or name.startswith("fsdp"), left_running()) == (True, [])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", JOBS)
def test_their_twins_are_clean(check, monkeypatch, name, backend):
    monkeypatch.setenv("BACKEND", backend)
    monkeypatch.delenv("FAULTLAB_HANG_SECONDS")
    code, data = check(*torchrun(name, 2, "--fixed"), quick=True)
    assert (code, data["findings"]) == (0, []), data


@pytest.mark.live
def test_one_rank_of_eight_and_the_step_at_which_it_parted(check, monkeypatch):
    monkeypatch.setenv("FAULTLAB_HANG_SECONDS", "9")
    (finding,) = check(*torchrun("skipped_backward", 8), only=["hang"])[1]["findings"]
    assert (finding["rank"], "# BUG" in text(finding), left_running()) == (1, True, [])
    assert "rank 1 called in step 4 and rank 0 in step 3" in finding["summary"]
    assert ["# PARTED" in text(site) for site in finding["related"] if site["role"].startswith("parted")] == [True] * 2


@pytest.mark.gpu
def test_a_kernel_that_is_still_running_is_named(check, monkeypatch):
    """The kernel ends by itself, after about 15 s."""
    monkeypatch.setenv("FAULTLAB_HANG_SECONDS", "4")
    program = "import torch; torch.ones(1).cuda(); torch.cuda._sleep(30 * 10**9)\ntorch.cuda.synchronize()"
    (finding,) = check(sys.executable, "-c", program, only=["hang"])[1]["findings"]
    assert (finding["details"]["cause"], finding["line"], "spin_kernel" in str(finding["kernel"])) == ("gpu", 2, True)
