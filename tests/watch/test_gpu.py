"""What only a GPU can show: no waiting, no change to the allocator's choices, and a real late write."""

import gc
import inspect
import json

import pytest
import torch
from torch import nn

from faultlab.readers.allocator import read_snapshot
from faultlab.readers.watch_log import read_dump

pytestmark = pytest.mark.gpu
EVERYTHING = {"locate": True, "bad_values": True, "dump_tensor": True, "alloc_snapshot": True}
BOTH = pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["default", "everything"])


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x) * x


def model_and_step():
    torch.manual_seed(0)
    model = nn.Sequential(*(Residual(nn.LayerNorm(256), nn.Linear(256, 256), nn.Tanh()) for _ in range(3))).cuda()
    x = torch.randn(64, 256, device="cuda")

    def step():
        model.zero_grad()
        model(x).square().mean().backward()

    return model, step


@BOTH
def test_clean_steps_never_wait_for_the_gpu(watch, options):
    model, step = model_and_step()
    with watch(model, **options) as watcher:
        step()
        torch.cuda._sleep(1)
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)
        asleep = torch.cuda.current_stream().record_event()
        step()
        step()
        assert not asleep.query()
    assert (watcher.findings, watcher.report.unchecked) == ((), ())


@BOTH
def test_the_allocator_sees_the_same_events(watch, options):
    model, step = model_and_step()

    def events():
        model.zero_grad()
        gc.collect()  # or earlier tests' garbage could be freed in the middle
        torch.cuda.memory._record_memory_history("all", context=None, clear_history=True)
        step()
        step()
        trace = torch.cuda.memory._snapshot()["device_traces"][0]
        torch.cuda.memory._record_memory_history(None)
        return [(event["action"], event["addr"], event["size"]) for event in trace]

    events()
    plain = events()
    with watch(model, **options | {"alloc_snapshot": False}):
        assert events() == plain != []


def lend(side):
    ids = torch.zeros(256, 8192, dtype=torch.int32, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(20_000_000)
        ids[64:96].fill_(-1)
    del ids


@pytest.mark.parametrize("lands", ["before the layer", "inside the layer"])
def test_a_late_write_is_traced_to_its_donor(watch, log, tmp_path, lands):
    class Slow(nn.Linear):
        def forward(self, x):
            if lands == "inside the layer":
                torch.cuda.current_stream().wait_stream(side)
            return super().forward(x)

    def step(lending):
        if lending:
            lend(side)
        features = torch.ones(256, 8192, device="cuda")
        if lands == "before the layer":
            torch.cuda.current_stream().wait_stream(side)
        model(features)

    model, side = Slow(8192, 8).cuda(), torch.cuda.Stream()
    lend(side)
    torch.cuda.synchronize()
    with watch(model, **EVERYTHING), torch.no_grad():
        for number in range(8):
            step(lending=number == 3)
    diagnosis, (lines, start) = log().diagnosis, inspect.getsourcelines(lend)
    assert (diagnosis.cause, diagnosis.role, diagnosis.record.channel) == ("foreign write", "received", "input")
    assert (diagnosis.record.rows.ranges, diagnosis.record.first.bits) == (((64, 95),), "0xffffffff")
    assert (diagnosis.donor.allocation.line, diagnosis.donor.free.line) == (start + 1, start + len(lines) - 1)
    dumped = read_dump(tmp_path / log().dump.file)
    assert not log().dump.later and (dumped[64:96].view("int32") == -1).all() and (dumped[96:] == 1).all()
    history = (tmp_path / "watch.rank0.allocator.json").read_bytes()
    assert json.loads(history)["version"] == 1 and read_snapshot(history, "history").allocations


def test_the_default_watch_sees_a_write_that_a_wait_between_two_layers_lets_in(watch):
    class Waits(nn.Sequential):
        def forward(self, x):
            hidden = self[0](x)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                hidden.data.view(torch.int32)[64:96] = -1
            torch.cuda.current_stream().wait_stream(side)
            return self[1](hidden)

    model, side = Waits(nn.Tanh(), nn.Tanh()), torch.cuda.Stream()
    with watch(model) as watcher:
        model(torch.ones(256, 8192, device="cuda"))
    diagnosis = watcher.diagnosis
    assert (diagnosis.cause, diagnosis.role, diagnosis.record.layer) == ("foreign write", "received", "1")


def test_the_programs_own_short_history_names_no_donor_and_stays_on(watch):
    model = nn.Linear(8192, 8).cuda()
    features = torch.ones(256, 8192, device="cuda")
    features.view(torch.int32)[64:96] = -1
    try:
        with watch(model, **EVERYTHING) as watcher, torch.no_grad():
            torch.cuda.memory._record_memory_history("state")
            model(features)
        assert torch._C._cuda_isHistoryEnabled()
    finally:
        torch.cuda.memory._record_memory_history(None)
    assert (watcher.diagnosis.cause, watcher.diagnosis.donor) == ("foreign write", None)
    assert [item.what for item in watcher.report.unchecked] == ["the block's last owner"]


def test_layers_on_two_streams_keep_their_order(watch):
    class Forked(nn.Sequential):
        def forward(self, x):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(50_000_000)
                self[0](x)
            return self[1](x)

    model, side = Forked(nn.Threshold(0, torch.nan), nn.Threshold(0, torch.inf)), torch.cuda.Stream()
    x = -torch.ones(64, device="cuda")
    with watch(model) as watcher:
        model(x)
    assert (watcher.diagnosis.record.layer, watcher.diagnosis.record.stream) == ("0", side.cuda_stream)


@BOTH
def test_a_cuda_graph_is_left_alone_and_listed(watch, options):
    model, x, graph = nn.Linear(8, 8).cuda(), torch.ones(4, 8, device="cuda"), torch.cuda.CUDAGraph()
    with watch(model, **options) as watcher, torch.no_grad():
        expected = model(x)
        with torch.cuda.graph(graph):
            model(x)
            y = model(x)
        graph.replay()
        model(x / 0)
    assert torch.equal(y, expected) and watcher.diagnosis.record.inf == 32
    assert [item.what for item in watcher.report.unchecked] == ["CUDA graphs"]


def test_a_tensor_of_more_than_two_billion_elements(watch):
    x, model = torch.zeros(2**21 + 8, 1024, dtype=torch.float16, device="cuda"), nn.Identity()
    x[-1, -2] = torch.inf
    with watch(model, bad_values=True) as watcher:
        model(x)
    assert watcher.diagnosis.record.first.index == (2**21 + 7, 1022)


@pytest.mark.parametrize("kernel", ["faultlab_scan", "faultlab_scan_many"])
def test_a_scan_that_misses_a_planted_nan_is_inconclusive(watch, monkeypatch, kernel):
    from faultlab.instruments.watch import gpu_lane

    model, x = nn.Identity(), torch.ones(8, device="cuda")
    with watch(model) as working:
        model(x)
    launcher = gpu_lane.GpuLane._launcher

    def all_but_one(lane, wanted, constants):
        return (lambda *_: None, ()) if wanted.__name__ == kernel else launcher(lane, wanted, constants)

    monkeypatch.setattr(gpu_lane.GpuLane, "_launcher", all_but_one)
    with watch(model) as blind:
        model(x)
    assert (working.report.broken, blind.report.broken) == (False, True)
    assert "missed a planted NaN" in blind.report.unchecked[0].why
