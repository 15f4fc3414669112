"""What must hold with every supported Triton. `test_matrix.py` runs this under each."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor
from versions import kernels
from versions.kernels import LINES

import faultlab
from faultlab.hooks import launches, own_kernels, ptxas, versions
from faultlab.hooks.driver import driver_for
from faultlab.instruments.guard import OutOfBounds, self_test
from faultlab.instruments.guard.rewrite import Rewriter
from faultlab.instruments.streams.ttir import pointer_accesses
from faultlab.instruments.tracer.session import Tracer
from faultlab.instruments.watch import gpu_lane
from faultlab.instruments.watch.slots import Plan
from faultlab.readers.ptx import read_ptx
from faultlab.readers.sass import read_sass
from faultlab.tracing import traced

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # as when the guard could not check something

# For each argument: its access, then its line and those of its callers.
NESTED = {
    "a": ("read", "inner", "outer calls inner", "first call"),
    "b": ("read", "outer", "first call"),
    "c": ("read", "inner", "outer calls inner", "second call"),
    "d": ("read", "outer", "second call"),
    "plain": ("read", "load"),
    "out": ("write", "store"),
    "total": ("atomic", "add"),
    "lock": ("atomic", "swap"),
}
PIPELINED = {
    "left": ("read", "tile", "operand calls tile", "left"),
    "right": ("read", "tile", "operand calls tile", "right"),
    "out": ("write", "product"),
}
BOTH = pytest.mark.parametrize(("kernel", "expected"), [(kernels.nested, NESTED), (kernels.pipelined, PIPELINED)])


def guarded(built, names):
    return Rewriter(built.asm["ptx"]).rewrite(dict(enumerate(names)), keep_last=2)


def test_this_is_the_release_that_was_asked_for():
    assert triton.__version__ == os.environ["EXPECTED_TRITON"]


@BOTH
def test_the_guard_has_each_access_at_its_line_with_its_callers(kernel, expected):
    built = kernels.compiled(kernel)
    assert ("cp.async.cg" in built.asm["ptx"]) == (kernel is kernels.pipelined)
    ptx, layout = guarded(built, expected)
    assert ("$faultlab_again" in ptx) == (kernel is kernels.pipelined)  # the loop is checked at its entry
    sites = {
        (layout.arguments[parameter], site.access, *((frame.file, frame.line) for frame in site.frames))
        for site in layout.sites
        for parameter in site.parameters
    }
    assert not layout.unchecked
    release = versions.release("triton")
    if release < (3, 6):  # its PTX names only the outermost caller
        expected = {name: (kind, mark, *callers[-1:]) for name, (kind, mark, *callers) in expected.items()}
    whole = {(name, kind, *((kernels.__file__, LINES[m]) for m in marks)) for name, (kind, *marks) in expected.items()}
    # From 3.8, the PTX does not say which call of `operand` the loop's copies belong to.
    in_doubt = {site[:4] for site in whole} if release >= (3, 8) and kernel is kernels.pipelined else set()
    assert sites == whole | in_doubt


@BOTH
@pytest.mark.parametrize("capability", [80, 90, 100])
def test_guarded_ptx_assembles_with_tritons_own_ptxas_and_flags(kernel, expected, capability, monkeypatch, tmp_path):
    commands, run = [], subprocess.run

    def noted(command, *args, **kwargs):
        if any(str(word).startswith("--gpu-name") for word in command):
            commands.append({str(command[0]), *(word for word in map(str, command) if word[0] == "-")} - {"-v"})
        return run(command, *args, **kwargs)

    monkeypatch.setattr(subprocess, "run", noted)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("FAULTLAB_CACHE", str(tmp_path))
    built = kernels.compiled(kernel, capability)
    assert b"faultlab_counters" in ptxas.assemble(guarded(built, expected)[0], built.metadata._asdict())
    tritons, ours = commands
    assert ours == tritons
    assert ("--regAllocOptLevel=2" in ours) == (versions.release("triton") >= (3, 7))


@BOTH
def test_the_ptx_reader_has_each_access_at_its_line(kernel, expected):
    instructions = read_ptx(kernels.compiled(kernel).asm["ptx"]).instructions
    lines = {one.source_line for one in instructions if ".global" in one.opcode}
    assert lines == {LINES[mark] for _, mark, *_ in expected.values()}


def access_lines(code):
    return {one.line for one in code.instructions if one.mnemonic in ("LDG", "STG", "ATOMG", "REDG")}


def test_the_tracers_have_each_access_at_its_line(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(traced.tracer.toolchains, "find_tool", lambda _: triton.knobs.nvidia.nvdisasm.path)
    gpu.executes = False
    session = Tracer(tmp_path)
    session.open()
    tensors = [torch.zeros(256, dtype=torch.int32) for _ in NESTED]
    kernels.nested[(1,)](*tensors, num_warps=1)  # the same name, with other code
    built = kernels.nested[(1,)](*tensors)
    session.close()
    assert not session.unchecked and '"plain"' in (tmp_path / f"{os.getpid()}.events").read_text()
    (cubin := tmp_path / "1.cubin").write_bytes(built.asm["cubin"])
    expected = {LINES[mark] for _, mark, *_ in NESTED.values()}

    line_table = access_lines(traced.read_code(cubin, "nested").kernel)
    assert (line_table == expected) == (versions.release("triton") < (3, 8))  # NVIDIA's tools read this one
    code = traced.read_code(cubin, "nested", tmp_path)
    assert access_lines(code.kernel) == access_lines(read_sass(code.sass).kernel("nested")) == expected


def test_the_stream_checker_knows_which_arguments_are_written():
    accesses = pointer_accesses(kernels.compiled(kernels.nested).asm["ttir"])
    assert accesses == {name: "read" if kind == "read" else "write" for name, (kind, *_) in NESTED.items()}


def test_a_twin_gets_its_originals_parameters_then_the_extents_and_last_the_scratch(gpu):
    gpu.executes = False
    first, described, out = (torch.zeros(size, dtype=torch.int32) for size in (40, 64, 48))
    arguments = (first, 5), None, TensorDescriptor.from_tensor(described, [32]), 1, 7, out
    kernels.assorted[(2, 3)](*arguments)
    with pytest.warns(RuntimeWarning, match="tensor descriptor"), faultlab.guard():
        gpu.executes = True
        kernels.shifted[(1,)](first, 0, out, 32, 1, num_warps=1)  # for the self-test
        gpu.executes = False
        kernels.assorted[(2, 3)](*arguments)
    original, twin = (launch for launch in gpu.launches if launch.name == "assorted")
    del original.parameters[2], twin.parameters[2]  # the tensor map, which the stand-in does not fill in
    assert twin.guarded and twin.grid == original.grid == (2, 3, 1)
    assert twin.parameters[:-4] == [*original.parameters[:-2], first.nbytes, out.nbytes]
    assert all(twin.parameters[-4:-2]) and twin.parameters[-2:] == [0, 0]


def test_the_watchs_launcher_passes_its_arguments_and_nobody_hears_it(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    gpu.executes, heard = False, []
    lane = gpu_lane.GpuLane(driver_for(0), 77, ordered=True, ring_words=64)
    tensor = torch.zeros(6, 8).t()
    plan = Plan((8, 6), torch.float32, maskable=False, huge=1.0, locate=False)
    undo = launches.listen(lambda kernel, start: heard.append(kernel) or start)
    lane.scan(tensor, plan, tensor.data_ptr(), keep=True)
    undo()
    scan, keep = gpu.launches
    geometry_and_scratch = [6, 8, 1, 1, 8, 1, 0, 0, 0, 0, 0]
    assert scan[:3] == ("faultlab_scan", (1, 1, 1), 77) and not heard
    assert scan.parameters == [tensor.data_ptr(), lane._ring, 48, *plan.limits, *geometry_and_scratch]
    assert (keep.name, keep.parameters[:3]) == ("faultlab_keep", scan.parameters[:3])
    assert keep.parameters[7:] == geometry_and_scratch


def test_the_watch_passes_a_table_for_many_tensors(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    gpu.executes = False
    lane = gpu_lane.GpuLane(driver_for(0), 77, ordered=False, ring_words=64)
    tensors = [torch.zeros(10_000), torch.zeros(8)]
    plans = [Plan(tensor.shape, torch.float32, maskable=False, huge=1.0, locate=False) for tensor in tensors]
    assert lane.scan_many(tensors, plans, [tensor.data_ptr() for tensor in tensors]) == [0, 16]
    fetch, scan = gpu.launches
    assert fetch[:4] == ("faultlab_fetch", (1, 1, 1), 77, [lane._twin, lane._table, 12, 0, 0])
    assert scan[:4] == ("faultlab_scan_many", (3, 1, 1), 77, [lane._table, lane._ring, 2, 0, 0])


def test_the_command_finds_an_overrun_under_the_interpreter(cli, tmp_path):
    program = Path(__file__).with_name("overrun.py")
    done = cli("guard", "--", sys.executable, program, env={"TRITON_INTERPRET": "1"}, timeout=300)
    assert done.returncode == 1 and f"kernels.py:{LINES['inner']}" in done.stdout + done.stderr


@pytest.mark.parametrize("interpreted", [False, True])  # last, as Triton 3.5 cannot compile after it has interpreted
def test_the_guard_passes_its_self_test_and_finds_an_overrun(interpreted, gpu, monkeypatch):
    undo = launches.listen(lambda kernel, start: start)
    failure = self_test.failure(interpreted)
    undo()
    assert failure is None
    kernel = kernels.shifted
    if interpreted:
        monkeypatch.setattr(kernels, "inner", own_kernels.interpreted(kernels.inner))
        kernel = own_kernels.interpreted(kernel)
    source, target = torch.arange(64, dtype=torch.int32)[:32], torch.zeros(32, dtype=torch.int32)
    with faultlab.guard(raise_on_finding=False) as clean:
        kernel[(1,)](source, 0, target, 32, 2, num_warps=1)
    assert not clean.findings and target.tolist() == [2 * n for n in range(32)]
    with pytest.raises(OutOfBounds) as raised, faultlab.guard():
        kernel[(1,)](source, 3, target, 32, 5, num_warps=1)
    (finding,) = raised.value.findings
    assert (finding.file, finding.line, finding.distance) == (kernels.__file__, LINES["inner"], 0)
    assert LINES["shifted calls inner"] in [frame.line for frame in finding.frames]
    assert target.tolist() == [5 * n for n in range(3, 32)] + [0] * 3
    assert all(launch.guarded for launch in gpu.launches) and bool(gpu.launches) != interpreted
