"""The checker on real streams: planted races, their twins, and correct programs that must come out clean."""

import json
import os
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

import faultlab
from faultlab.hooks import streams
from faultlab.instruments import attach, session
from faultlab.instruments.streams import StreamRace
from faultlab.readers.report import read_reports

pytestmark = pytest.mark.gpu
PLANTED = sorted((Path(__file__).parents[1] / "planted" / "streams").glob("*.py"))
N = 1 << 20


@pytest.fixture(autouse=True)
def idle_gpu():
    torch.zeros(1, device="cuda")
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def checked(program):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        with faultlab.check_streams(raise_on_finding=False) as checker:
            program()
    assert not checker.report.broken, checker.unchecked
    assert checker.report.checked["operations"]
    return checker


def bug_line(script):
    return next(number for number, line in enumerate(script.read_text().splitlines(), 1) if "# BUG" in line)


def on_side(tensor, use=lambda tensor: tensor.fill_(1)):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        use(tensor)
    return side


def race(use=lambda tensor: tensor.fill_(1), then=lambda side: None, reuse=torch.zeros):
    donor = torch.zeros(N, device="cuda")
    side = on_side(donor, use)
    then(side)
    del donor
    reuse(N, device="cuda")


@pytest.mark.parametrize("script", PLANTED, ids=lambda path: path.stem)
def test_a_planted_race_is_found_at_its_line(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    (finding,) = checked(lambda: runpy.run_path(str(script))).findings
    assert (finding.kind, finding.file, finding.line) == ("stream_race", str(script), bug_line(script))
    roles = {"live": ["earlier access"], "pinned": ["copy"], "download": ["copy"]}
    expected = roles.get(script.stem.partition("_")[0], ["allocation", "free", "reuse"])
    assert {site.role: site.file for site in finding.related[:3]} == dict.fromkeys(expected, str(script))


@pytest.mark.parametrize("script", PLANTED, ids=lambda path: path.stem)
def test_its_twin_is_clean(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script), "--fixed"])
    checker = checked(lambda: runpy.run_path(str(script)))
    assert (checker.findings, checker.unchecked) == ((), ())
    assert capsys.readouterr().out == "0 wrong values\n"


def test_a_triton_kernel_is_named_with_its_argument(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["triton_writer.py"])
    (finding,) = checked(lambda: runpy.run_path(str(PLANTED[0].with_name("triton_writer.py")))).findings
    assert (finding.function, finding.tensor, finding.access, finding.count) == ("triple", "output", "write", 3)


def test_the_block_raises_with_the_fix():
    with pytest.raises(StreamRace, match="record_stream") as raised, faultlab.check_streams():
        race()
    assert raised.value.findings[0].allocation_size == 4 * N


def poll(thing):
    while not thing.query():
        pass


def through_a_third_stream(side):
    third = torch.cuda.Stream()
    third.wait_stream(side)
    torch.cuda.current_stream().wait_stream(third)


def generic_event(side):
    event = torch.Event()
    event.record(side)
    event.wait()


WAITS = {
    "device": lambda side: torch.cuda.synchronize(),
    "accelerator": lambda side: torch.accelerator.synchronize(),
    "stream query": poll,
    "event query": lambda side: poll(side.record_event()),
    "third stream": through_a_third_stream,
    "generic event": generic_event,
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_every_way_of_waiting_counts(wait):
    assert not checked(lambda: race(then=wait)).findings


@pytest.mark.parametrize(
    "use",
    [torch.Tensor.cpu, torch.Tensor.tolist, lambda t: t.sum().item(), torch.zeros_like, lambda t: t.view(2, -1).t()],
)
def test_blocking_copies_and_views_leave_nothing_pending(use):
    assert not checked(lambda: race(use)).findings


def test_waiting_for_the_wrong_stream_does_not_help():
    assert checked(lambda: race(then=lambda side: torch.cuda.current_stream().synchronize())).findings


@pytest.mark.parametrize(
    "use", [lambda t: t[N // 2 :].add_(1), lambda t: torch._foreach_mul_([t], 2), lambda t: t.to(torch.half)]
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_slices_lists_and_inference_mode(use, mode):
    with mode():
        assert len(checked(lambda: race(use)).findings) == 1


def test_a_reuse_by_a_kernel_that_cannot_be_seen_is_reported():
    assert checked(lambda: race(reuse=torch.empty)).findings


def test_a_new_owner_that_waits_before_its_first_use_is_clean():
    def program():
        donor = torch.zeros(N, device="cuda")
        side = on_side(donor)
        del donor
        victim = torch.empty(N, device="cuda")
        torch.cuda.current_stream().wait_stream(side)
        victim.fill_(2)

    assert not checked(program).findings


def test_a_tensor_from_before_the_block_is_followed():
    held = [torch.zeros(N, device="cuda")]
    (finding,) = checked(lambda: (on_side(held.pop()), torch.zeros(N, device="cuda"))).findings
    assert finding.related[0].file is None


def test_a_storage_resized_to_nothing_is_freed():
    def program():
        shard = torch.zeros(N, device="cuda")
        on_side(shard)
        shard.untyped_storage().resize_(0)
        torch.zeros(N, device="cuda")

    assert checked(program).findings


def test_memory_given_back_to_the_driver_is_safe():
    size = torch.cuda.memory_reserved() // 4 + 16 * N  # too large to share a segment that a living tensor keeps

    def program():
        on_side(torch.zeros(size, device="cuda"))
        reserved = torch.cuda.memory_reserved()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() <= reserved - 4 * size
        torch.zeros(size, device="cuda")

    assert not checked(program).findings


def test_autograd_across_streams_is_clean():
    """The engine waits and calls record_stream by itself, in C++."""

    def program():
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        weight = torch.ones(N, device="cuda", requires_grad=True)
        for _ in range(5):
            hidden = weight * 2 * 2 * 2
            side.wait_stream(main)
            with torch.cuda.stream(side):
                branch = hidden * 3 * 3 * 3
            main.wait_stream(side)
            (branch * 4).sum().backward()

    assert not checked(program).findings


def test_an_exception_survives_the_free_of_a_temporary():
    with pytest.raises(IndexError), faultlab.check_streams():
        torch.ones(3, device="cuda")[5]


def test_training_is_clean_and_unchanged_and_keeps_no_tensor():
    def losses():
        torch.manual_seed(0)
        model = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True).cuda()
        optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
        for _ in range(3):
            with torch.autocast("cuda"):
                batch = torch.randn(4, 16, 64, device="cuda")
                loss = torch.utils.checkpoint.checkpoint(model, batch, use_reentrant=False).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            yield loss.item()

    plain, seen = list(losses()), []
    checker = checked(lambda: seen.extend(losses()))
    assert (checker.findings, checker.unchecked, seen) == ((), (), plain)
    with faultlab.check_streams():
        before = torch.cuda.memory_allocated()
        torch.ones(N, device="cuda").sin()
        assert torch.cuda.memory_allocated() == before


def test_a_compiled_kernel_as_the_late_reader():
    compiled = torch.compile(lambda tensor: tensor.sin() + 1)
    compiled(torch.zeros(N, device="cuda"))
    (finding,) = checked(lambda: race(compiled)).findings
    assert (finding.function[:11], finding.access, finding.file) == ("triton_poi_", "read", __file__)


def test_a_cuda_graph_runs_and_is_listed_as_unchecked():
    def program():
        graph, total = torch.cuda.CUDAGraph(), torch.zeros(4, device="cuda")
        with torch.cuda.graph(graph):
            total += total * 2 + 1
        graph.replay()
        graph.replay()
        assert total.tolist() == [4] * 4

    checker = checked(program)
    assert (checker.findings, [item.what for item in checker.unchecked]) == ((), ["CUDA graphs"])


@pytest.mark.parametrize("blind", [False, True])
def test_the_checker_must_find_a_planted_race(blind, monkeypatch):
    monkeypatch.setattr(session, "_self_tests", {})
    if blind:
        monkeypatch.setattr(streams, "listen", lambda listener: lambda: None)
    with warnings.catch_warnings(record=True), faultlab.check_streams() as checker:
        torch.ones(1, device="cuda")
    assert checker.report.broken == blind


def test_the_command_checks_an_unmodified_script(cli):
    script = PLANTED[0].with_name("prefetching_loader.py")
    done = cli("streams", "--json", "--", sys.executable, script)
    assert done.returncode == 1, done.stderr
    assert [finding["line"] for finding in json.loads(done.stdout)["findings"]] == [bug_line(script)]


def attached(instruments, folder, *arguments):
    environment = attach.environment(instruments, folder, os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"})
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    reports = [report for report in read_reports(folder) if report.instrument == "streams"]
    report = max(reports, key=lambda report: report.checked.get("operations", 0))  # Inductor starts other Pythons
    assert report.complete and not report.broken, report.unchecked
    return report


def test_the_guard_and_the_watch_do_not_hide_a_race(tmp_path):
    script = Path(__file__).parents[2] / "casestudies/aliasing_nan/train.py"
    (finding,) = attached(["guard", "streams", "watch"], tmp_path, script).findings
    assert "fill_(PAD_ID)" in script.read_text().splitlines()[finding.line - 1]


EXPANDABLE = """
import os
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch
anchor, donor = torch.zeros(1 << 20, device="cuda"), torch.zeros(1 << 24, device="cuda")  # in one segment
side, address = torch.cuda.Stream(), donor.data_ptr()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    donor.fill_(1)
while not torch._C._CudaStreamBase.query(side):  # unseen by the checker, so that the write cannot fault
    pass
del donor
torch.cuda.empty_cache()
assert torch.cuda.memory_stats()["num_device_free"]
assert torch.zeros(1 << 24, device="cuda").data_ptr() == address
"""


def test_emptying_the_cache_of_expandable_segments_hides_no_race(tmp_path):
    (tmp_path / "train.py").write_text(EXPANDABLE)
    (finding,) = attached(["streams"], tmp_path, "train.py").findings
    assert finding.function == "aten::fill_"


COMPILED = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 1)).cuda()
optimizer, compiled = torch.optim.SGD(model.parameters(), lr=0.1), torch.compile(model, mode="reduce-overhead")
for _ in range(5):
    optimizer.zero_grad()
    compiled(torch.randn(8, 64, device="cuda")).square().mean().backward()
    optimizer.step()
"""
DISTRIBUTED = """
import torch, torch.distributed as dist
dist.init_process_group("nccl", store=dist.FileStore("store", 1), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(5):
    optimizer.zero_grad()
    model(torch.randn(8, 1024, device="cuda")).square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    ("program", "gap"), [(COMPILED, "CUDA graphs"), (DISTRIBUTED, "collectives")], ids=["compiled", "DDP"]
)
def test_real_training_runs_clean_beside_the_other_instruments(program, gap, tmp_path):
    (tmp_path / "train.py").write_text(program)
    report = attached(["guard", "streams", "watch"], tmp_path, "train.py")
    assert (report.findings, [item.what for item in report.unchecked]) == ((), [gap])
