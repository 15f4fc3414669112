"""The graph checker on real captures: planted faults, their twins, and correct uses of graphs."""

import gc
import runpy
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import faultlab
from faultlab.instruments.graphs.session import Graphs

pytestmark = pytest.mark.gpu
PLANTED = Path(__file__).parents[1] / "planted/graphs"
every_script = pytest.mark.parametrize("script", sorted(PLANTED.glob("*.py")), ids=lambda path: path.stem)


def checked(program):
    session = Graphs()
    session.open()
    try:
        program()
    finally:
        session.close()
    assert not session.broken, session.unchecked
    return session.report()


def plug_holes():
    """Which tensor gets a freed block depends on the holes that earlier tests have left in the pool."""
    gc.collect()
    torch.cuda.empty_cache()
    segments = [one for one in torch.cuda.memory_snapshot() if one["segment_type"] == "small" and not one["stream"]]
    holes = [block["size"] for one in segments for block in one["blocks"] if block["state"] == "inactive"]
    return [torch.empty(size, dtype=torch.uint8, device="cuda") for size in holes if size <= 1 << 20]


def run(script, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [str(script), *arguments])
    _plugs = plug_holes()
    return checked(lambda: runpy.run_path(str(script)))


def text(site):
    return Path(site.file).read_text().splitlines()[site.line - 1]


@every_script
def test_a_planted_fault_is_found_at_its_line(script, monkeypatch, capsys):
    (finding,) = run(script, monkeypatch).findings
    assert (finding.kind, "# BUG" in text(finding)) == ("stale_graph", True)
    assert capsys.readouterr().out != "0 wrong values\n"


@every_script
def test_its_twin_is_clean(script, monkeypatch, capsys):
    report = run(script, monkeypatch, "--fixed")
    assert (report.findings, report.checked["captures"], capsys.readouterr().out) == ((), 1, "0 wrong values\n")


@pytest.mark.parametrize("name", ["grown_workspace", "resized_workspace"])
def test_the_capture_the_free_and_the_new_owner_are_named(name, monkeypatch):
    """In the second, the block gets its new owner only after the first stale replay."""
    (finding,) = run(PLANTED / f"{name}.py", monkeypatch).findings
    lines = {site.role: text(site) for site in finding.related}
    assert (finding.access, finding.allocation_size, finding.count) == ("write", 4 * 4096, 1)
    assert "torch.mul" in lines["capture"] and "bystander" in lines["new owner"] and "replay" in lines["replay"]


@triton.jit
def bump(x):
    tl.store(x, tl.load(x) + 1)


@pytest.mark.parametrize("lose", [lambda held: held.clear(), lambda held: held[0].resize_(1 << 20)])
def test_a_triton_kernels_tensor_is_freed_or_resized(lose):
    def program():
        held, graph = [torch.zeros(1, device="cuda")], torch.cuda.CUDAGraph()
        bump[(1,)](held[0])
        with torch.cuda.graph(graph):
            bump[(1,)](held[0])
        lose(held)
        graph.replay()

    assert [finding.kernel for finding in checked(program).findings] == ["bump"]


def test_a_custom_operator_that_launches_on_a_stream_of_its_own():
    side = torch.cuda.Stream()

    @torch.library.custom_op("faultlab_tests::elsewhere", mutates_args=["x"])
    def elsewhere(x: torch.Tensor) -> None:
        with torch.cuda.stream(side):
            x.add_(1)

    def program():
        x = torch.zeros(4, device="cuda").add_(1)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            elsewhere(x.add_(1))

    assert [finding.details["cause"] for finding in checked(program).findings] == ["left out"]


def whole_training_step():
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Dropout(), torch.nn.Linear(32, 1)).cuda()
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)
    x, graph, side = torch.randn(8, 32, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def step():
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        static = step()
    for _ in range(6):
        x.copy_(torch.randn_like(x))
        graph.replay()
        latest = static
        (latest * latest).item()


def graphed_callables():
    model = torch.cuda.make_graphed_callables(torch.nn.Linear(32, 32).cuda(), (torch.randn(8, 32, device="cuda"),))
    for _ in range(6):
        model.zero_grad()
        model(torch.randn(8, 32, device="cuda")).sum().backward()


@pytest.mark.parametrize("program", [whole_training_step, graphed_callables])
def test_correct_uses_are_clean(program):
    report = checked(program)
    assert (report.findings, report.checked["replays"] >= 6) == ((), True)


def test_a_reduce_overhead_decode_loop_is_clean_and_listed():
    def program():
        model, token = torch.nn.Linear(32, 32).cuda(), torch.randn(1, 32, device="cuda")
        step = torch.compile(lambda x: model(x).tanh(), mode="reduce-overhead")
        with torch.no_grad():
            for _ in range(6):
                token = step(token).clone()

    report = checked(program)
    assert (report.findings, [item.what for item in report.unchecked]) == ((), ["graphs that torch.compile captures"])


def test_the_stream_checker_takes_a_captures_own_bookkeeping_for_no_race():
    def capture_on_two_streams():
        graphs, results = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()], []
        for graph in graphs:
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin()
                results.append(torch.ones(4, device="cuda"))
                graph.capture_end()

    with faultlab.check_streams():
        torch.ones(1, device="cuda")
        assert checked(capture_on_two_streams).findings == ()
