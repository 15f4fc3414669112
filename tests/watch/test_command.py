"""`faultlab watch` on unmodified scripts."""

import json
import socket
import sys
import textwrap
from pathlib import Path

import faultlab

HERE = Path(__file__).parent


def watched(cli, code, *options):
    program = "import torch\nfrom torch import nn\n" + textwrap.dedent(code)
    return cli("watch", *options, "--", sys.executable, "-c", program)


def test_a_triton_kernel_is_named_with_its_line(cli, device):
    script = HERE.parent / "planted" / "numeric" / "triton_rms_norm.py"
    env = {"NANLOG_CLOSER_LOOK": "1"} | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    done = cli("watch", "--json", "--", sys.executable, script, env=env)
    (found,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, found["kind"], found["function"]) == (1, "non_finite", "1 (Norm): rms_norm")
    assert "# BUG" in script.read_text().splitlines()[found["line"] - 1]


def test_torchrun_leaves_a_log_for_each_rank_and_blames_the_first(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    command = [*torchrun, "--master-addr=127.0.0.1", HERE / "ddp_train.py"]
    done = cli("watch", "--json", "--", *command, env={"GLOO_SOCKET_IFNAME": "lo"})
    result = json.loads(done.stdout)
    assert [(found["function"], found["details"]["rank"]) for found in result["findings"]] == [("0 (Root)", 1)]
    assert result["unchecked"] == []
    log = faultlab.read_watch(tmp_path / "faultlab-watch")
    assert [(d.record.rank, d.record.step, d.role) for d in log.diagnoses] == [(1, 2, "made"), (0, 3, "received")]
    assert (log.ranks, len(log.findings), log.complete) == ((0, 1), 1, True)


def test_a_kill_loses_nothing_and_loader_workers_leave_no_trace(cli, tmp_path):
    code = """
        import os
        model = nn.Linear(1, 1)
        transform = lambda x: nn.ReLU()(torch.tensor(x))
        for x in torch.utils.data.DataLoader([1, 2, 0, 3], num_workers=1, collate_fn=transform):
            model(1 / x)
        os.kill(os.getpid(), 9)
    """
    assert watched(cli, code).returncode == 1
    log = faultlab.read_watch(tmp_path / "faultlab-watch")
    assert (log.first_bad.step, log.first_bad.inf, log.complete) == (2, 1, False)
    assert len(list(tmp_path.glob("faultlab-watch/*"))) == 3


def test_a_pass_that_never_ends_still_has_its_parameters_scanned(cli, tmp_path, device):
    code = f"""
        import os, pathlib, time
        def stall(*_):
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline and "non_finite" not in "".join(map(pathlib.Path.read_text, reports())):
                time.sleep(0.05)
            os.kill(os.getpid(), 9)
        reports = lambda: pathlib.Path("faultlab-watch").glob("*.report.json")
        model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()).to("{device}"), torch.ones(8, device="{device}")
        model(x)
        model[0].weight.data[0, 0] = torch.nan
        model[1].register_forward_hook(stall)
        model(x)
    """
    assert watched(cli, code).returncode == 1
    first = faultlab.read_watch(tmp_path / "faultlab-watch").first_bad
    assert (first.step, first.layer, first.channel) == (1, "0", "weight")


def test_a_pattern_that_matches_nothing_stops_the_script_with_one_message(cli):
    done = watched(cli, "m = nn.Sequential(nn.Tanh())\nwhile True: m(torch.ones(1))", "--layers", "blocks.*")
    assert (done.returncode, done.stdout) == (2, "")
    assert (
        done.stderr
        == "faultlab: layers='blocks.*' matches no layer. The layers are:\n  <root> (Sequential)\n  0 (Tanh)\n"
    )


def test_a_script_with_no_module_runs_undisturbed_and_is_unchecked(cli):
    done = watched(cli, "x = torch.ones(1, requires_grad=True)\n(x * 3).backward()\nprint(x.grad)")
    assert done.returncode == 3 and done.stdout.startswith("tensor([3.])")
    assert "Not checked: all arithmetic" in done.stdout
