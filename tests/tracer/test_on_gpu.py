"""Both tracers on real kernels, through the command line."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from faultlab import read_trace, toolchains
from faultlab.capture.machine import gpu

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).with_name("programs")
TENSORS = (sys.executable, PROGRAMS / "tensors.py")
FAR = 500_000_000  # the wild index of kernels.cu


def built(name, folder):
    options = [f"-arch=sm_{gpu().capability}", "-lineinfo", "-o", folder / name]
    subprocess.run([toolchains.install_tool("nvcc"), PROGRAMS / f"{name}.cu", *options], check=True)
    return folder / name


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    return built("kernels", tmp_path_factory.mktemp("kernels"))


class Run:
    def __init__(self, done, folder):
        assert done.stdout, done.stderr
        self.exit_code, self.said = done.returncode, json.loads(done.stdout)
        self.traces = [read_trace(folder / one["file"]) for one in self.said["traces"]]
        self.pointers = {name: int(at, 16) for name, at in re.findall(r"^(in|out) (0x\w+)", done.stderr, re.MULTILINE)}

    @property
    def trace(self):
        assert len(self.traces) == 1, json.dumps(self.said)
        return self.traces[0]


@pytest.fixture
def traced(cli, tmp_path):
    def run(*command, options=(), instrument="mem_addr_trace"):
        return Run(cli("trace", "--instrument", instrument, *options, "--json", "--", *command, timeout=120), tmp_path)

    return run


def line_of(text, program="kernels.cu"):
    return next(n for n, line in enumerate((PROGRAMS / program).read_text().splitlines(), 1) if text in line)


def test_every_lane_of_a_correct_kernel_is_recorded_once(traced, kernels):
    run = traced(kernels, "copy")
    assert (run.exit_code, len(run.trace), run.trace.dropped, run.trace.gaps) == (0, 64, 0, ())
    lanes = run.trace.lanes()
    for access, tensor, name in [("read", "arg0", "in"), ("write", "arg1", "out")]:
        some = lanes[lanes.access == access]
        assert sorted(some.address) == list(range(run.pointers[name], run.pointers[name] + 4000, 4))
        assert (some.offset == 4 * (128 * some.block_x + some.thread)).all()
        assert set(some.tensor) == {tensor}
    assert set(lanes.line) == {line_of("out[i] = in[i]")}


def test_an_overrun_that_does_not_fault_is_found_in_a_child_process(traced, kernels):
    run = traced("sh", "-c", f"'{kernels}' copy; '{kernels}' overrun")
    assert (run.exit_code, [len(trace.findings) for trace in run.traces]) == (1, [0, 1])
    found = run.traces[1].findings[0]
    assert (found.tensor, found.distance, found.count, found.block, found.thread) == (
        "arg0",
        0,
        2,
        (7, 0, 0),
        (102, 0, 0),
    )


def test_atomics_globals_and_blocks_of_three_dimensions(traced, kernels):
    run = traced(kernels, "atomic")
    lanes = run.trace.lanes(run.trace.records.access == "atomic")
    assert (run.exit_code, len(lanes), set(lanes.block_z), set(lanes.block_y)) == (0, 6 * 32, {0, 1, 2}, {0, 1})
    assert ((lanes.offset == 4 * lanes.thread) & (lanes.lane % 2 == 1)).all()


def test_asynchronous_and_bulk_copies(traced, kernels):
    records = traced(kernels, "async").trace.records
    wanted = [
        ["read", 16, "arg0", 0],
        ["write", 256, "arg1", 0],
        ["atomic", 64, "arg1", 256],
        ["read", 128, "arg0", 128],
    ]
    assert (
        records[["access", "size", "tensor", "offset"]].values.tolist() == wanted[: 4 if gpu().capability >= 90 else 1]
    )
    assert records["mask"][0] == 0xFF


@pytest.mark.parametrize(("scenario", "kind"), [("freed", "use_after_free"), ("misaligned", "misaligned")])
def test_other_kinds_of_bad_address(traced, kernels, scenario, kind):
    assert [finding.kind for finding in traced(kernels, scenario).trace.findings] == [kind]


def test_memory_imported_from_another_process_is_an_allocation(traced, tmp_path):
    run = traced(built("shared_pool", tmp_path))
    assert (run.exit_code, run.trace.records[["tensor", "offset"]].values.tolist()) == (0, [["arg0", 0]])


def test_each_replay_of_a_graph_is_a_launch(traced, kernels):
    trace = traced(kernels, "graph").trace
    assert (trace.records.groupby("launch").size().tolist(), trace.findings[0].count) == ([64] * 3, 6)


def test_a_filter_that_is_only_in_the_demangled_name_follows_a_graph(traced, kernels):
    records = traced(kernels, "graph", options=["--kernel-filters", "copy_floats(float"]).trace.records
    assert (len(records), records.sass.notna().all()) == (3 * 64, True)


@pytest.mark.parametrize("ending", ["abort", "_exit"])
def test_the_trace_survives_a_fault_and_what_follows(traced, kernels, ending):
    run = traced(kernels, "scatter", ending)
    (found,) = run.trace.findings
    assert (run.exit_code, found.address) == (1, run.pointers["out"] + 4 * FAR)
    assert run.trace.fault in (700, 717)  # the latter if the address falls in the window of shared or local memory
    assert (found.access, found.block, found.thread) == ("write", (3, 0, 0), (70, 0, 0))


def test_a_killed_program_leaves_its_records_and_is_not_clean(traced, kernels):
    run = traced(kernels, "copy", "kill")
    assert (run.exit_code, len(run.trace), run.trace.gaps[0].what) == (3, 64, "the end of the last launches")


def test_the_ring_keeps_the_newest_and_counts_the_rest(traced, kernels):
    trace = traced(kernels, "flood", options=["--max-records", 1 << 15]).trace
    made = 2 * (1 << 22) // 32
    assert (len(trace) + trace.dropped, trace.records.sequence.max()) == (made, made - 1)
    assert 0.99 * (1 << 15) < len(trace) <= 1 << 15
    lanes = trace.lanes()
    assert (lanes.offset == 4 * (256 * lanes.block_x + lanes.thread)).all()


@pytest.mark.parametrize("instrument", ["mem_addr_trace", "reg_trace"])
def test_a_filter_that_matches_nothing_names_what_ran(traced, kernels, instrument):
    run = traced(kernels, "copy", options=["--kernel-filters", "softmax"], instrument=instrument)
    assert (run.exit_code, run.said["inconclusive"]) == (
        3,
        "no kernel matches 'softmax'; the command launched copy_floats",
    )


def test_pytorch_and_triton_are_clean_until_a_view_is_overrun(traced):
    trace = traced(*TENSORS, "eager", "matmul", "graph", "triton_in_bounds", "triton_past_view").trace
    (found,) = trace.findings
    assert (found.function, found.tensor, found.count, found.details["element"]) == ("shift", "source", 3, 1000)
    assert (found.details["launch"], found.line) == (max(trace.launches), line_of("tl.store", "tensors.py"))
    assert trace.records.kernel.str.contains("reduce_kernel").any()
    assert trace.records[trace.records.kernel.str.contains("sin_kernel")].launch.nunique() == 2


def test_inductors_kernels_are_filtered_and_their_tensors_named(traced):
    run = traced(*TENSORS, "compiled", options=["--kernel-filters", "triton_"])
    assert (run.exit_code, set(run.trace.records.tensor), run.trace.unchecked) == (0, {"in_ptr0", "out_ptr0"}, ())


@pytest.mark.parametrize("scenario", ["gather", "gather-all"])
def test_registers_lead_from_the_fault_to_the_wild_index(traced, kernels, scenario):
    run = traced(kernels, scenario, instrument="reg_trace")
    (found,) = run.trace.findings
    wild = run.pointers["in"] + 4 * (3 * FAR + 1)
    assert (run.exit_code, found.address, found.details.get("visit")) == (1, wild, 5), json.dumps(run.said)
    lane = found.details["lanes"][0]
    assert FAR in [values[lane] for one in run.trace.executions() for values in one.after.values()]
    if scenario == "gather":
        assert (found.block, found.thread, found.count) == ((3, 0, 0), (37, 0, 0), 1)


def test_registers_of_a_warp_that_faults_on_its_last_instruction(traced, kernels):
    (found,) = traced(kernels, "scatter", instrument="reg_trace").trace.findings
    assert (found.access, found.block, found.thread) == ("write", (3, 0, 0), (70, 0, 0))


def test_registers_at_a_chosen_instruction_agree_with_the_address_trace(traced, kernels):
    pc = traced(kernels, "overrun").trace.findings[0].pc_offset
    run = traced(kernels, "overrun", options=["--pc", hex(pc), "--block", "7", "--warp", "3"], instrument="reg_trace")
    first = run.pointers["in"] + 4 * (2 + 7 * 128 + 96)
    assert run.trace.lanes().address.tolist() == list(range(first, first + 32, 4))
