"""The guard in a process with a GPU."""

import json
import os
import runpy
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import faultlab
from faultlab import process
from faultlab.evidence.findings import Frame
from faultlab.hooks import ptxas
from faultlab.instruments import session
from faultlab.instruments.attach import environment
from faultlab.instruments.guard import OutOfBounds, twins

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:the guard:RuntimeWarning")]
KERNELS = Path(__file__).with_name("guard_kernels.py")


@pytest.fixture
def k():
    """Fresh kernels, so that no test finds another's twins."""
    return SimpleNamespace(**runpy.run_path(str(KERNELS)))


def lenient():
    return faultlab.guard(raise_on_finding=False)


def ones(*shape, **options):
    return torch.ones(shape, device="cuda", **options)


def offsets(guard):
    return [(found.tensor, found.details["element_offset"]) for found in guard.findings]


def test_a_finding_says_who_went_where(k):
    x, out = ones(300, dtype=torch.int64), ones(300, dtype=torch.int64)
    with pytest.raises(OutOfBounds, match=r"copy reads x\[300\], 1 element past the end"), faultlab.guard() as guard:
        k.copy[(3,)](x, out, 7, 300, 128)
    (found,) = guard.findings
    assert (found.block, found.thread, found.count) == ((2, 0, 0), (293 - 256, 0, 0), 7)
    assert (found.distance, found.size, found.access, found.allocation_size) == (0, 8, "read", 2400)
    assert found.address == x.data_ptr() + 2400
    assert found.related[-1].file == __file__
    assert out.tolist() == [1] * 293 + [-1] * 7


@pytest.mark.parametrize("shift", [2**20, 2**31, 2**45, -(2**31), -(2**50)])
def test_the_process_outlives_a_wild_read(k, shift):
    with lenient() as guard:
        k.copy[(1,)](ones(5), ones(5), shift, 1, 32)
    assert offsets(guard) == [("x", shift)] and not guard.report.broken


def test_every_bad_line_is_reported_and_no_neighbour_is_touched(k):
    storage = ones(3, 2048)
    with lenient() as guard:
        k.unmasked_add[(2,)](*storage[:, :1027], 1024)
    assert offsets(guard) == [("x", 1027), ("y", 1027), ("out", 1027)]
    assert (storage[2, :1024] == 2).all() and (storage[2, 1027:] == 1).all()


def test_millions_of_offenders_are_counted(k):
    with lenient() as guard:
        k.copy[(2**15,)](ones(0), ones(2**22), 0, 2**22, 128)
    (found,) = guard.findings
    assert (found.count, found.distance, found.block, found.thread) == (2**22, 0, (0, 0, 0), (0, 0, 0))


def test_views_are_bounded_by_their_own_extent(k):
    matrix = ones(8, 8)
    for view, extent in [(matrix[2], 8), (matrix.T, 64), (matrix[0].expand(5, 8), 8), (matrix[:4, :4], 28)]:
        with lenient() as guard:
            k.copy[(1,)](view, ones(128), 0, extent + 1, 128)
        assert offsets(guard) == [("x", extent)]
    assert [item.what for item in guard.unchecked] == ["gaps in x of copy"]


def test_tuples_wrappers_and_inlined_functions(k):
    with lenient() as guard:
        k.pair_sum[(1,)]((ones(32), ones(31)), ones(32))
        k.copy[(1,)](triton.reinterpret(ones(4), triton.language.int32), ones(8, dtype=torch.int32), 0, 5, 32)
        k.inlined[(1,)](ones(8), ones(1))
    assert offsets(guard) == [("pair[1]", 31), ("x", 4), ("x", 8)]
    lines = [KERNELS.read_text().splitlines()[frame.line - 1].strip() for frame in guard.findings[2].frames]
    assert lines == ["return tl.load(x + 8)", "tl.store(out, _peek(x))"]


def test_pointers_are_followed_between_threads_and_round_loops(k):
    indices = ones(32, 32, dtype=torch.int64)
    with lenient() as guard:
        k.through_shuffles[(1,)](ones(32), indices, ones(32))
        k.through_shared_memory[(1,)](ones(32, 32), indices, ones(32))
        k.block_pointer[(1,)](ones(20, 32), ones(32, 32), 21)
        k.swapping[(1,)](ones(65), ones(64), 1, 1)
        assert len(guard.findings) == 3
        k.swapping[(1,)](ones(65), ones(64), 2, 1)
    assert offsets(guard) == [("x", 32), ("out", 32), ("x", 640), ("y", 64)] and not guard.unchecked


def test_what_cannot_be_checked_runs_as_before_and_is_listed(k):
    from triton.tools.tensor_descriptor import TensorDescriptor

    x, outs = torch.randn(32, 32, device="cuda"), torch.zeros(6, 32, 32, device="cuda")
    table = torch.tensor([x.data_ptr()], device="cuda")
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    with pytest.warns(RuntimeWarning, match="could not check"), faultlab.guard() as guard:
        k.pointer_table[(1,)](table, outs[0])
        k.sometimes_from_table[(1,)](x[0, :4], table, outs[1], 4)
        k.pointer_difference[(1,)](ones(1), x, outs[2])
        k.not_inlined[(1,)](x, outs[3])
        k.descriptor_copy[(1,)](TensorDescriptor.from_tensor(x, [32, 32]), outs[4])
        k.own_descriptor[(1,)](x, outs[5])
    assert (outs[:2, 0] == x[0]).all() and (outs[2:4, 0, 0] == x[0, :2]).all() and (outs[4:] == x).all()
    assert guard.report.checked["launches"] == 6
    assert len({item.what.split()[0] for item in guard.unchecked}) == (
        6 if torch.cuda.get_device_capability()[0] > 8 else 4
    )


def test_a_kernel_that_cannot_be_guarded_still_runs(k, monkeypatch):
    with lenient():
        k.inlined[(1,)](ones(9), ones(1))  # the self-test, whose result the process keeps, needs the real ptxas
    monkeypatch.setattr(twins, "assemble", lambda ptx, metadata: ptxas.assemble(ptx + "nonsense", metadata))
    out = ones(4)
    with faultlab.guard() as guard:
        k.copy[(1,)](ones(4) * 3, out, 0, 4, 32)
    assert out.tolist() == [3] * 4 and "ptxas refused" in guard.unchecked[0].why


def test_new_tensors_build_nothing_and_the_users_cache_gets_nothing(k, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with lenient():
        k.inlined[(1,)](ones(9), ones(1))  # the self-test builds a twin of its own
    built = []
    monkeypatch.setattr(twins, "assemble", lambda *arguments: built.append(1) or ptxas.assemble(*arguments))
    storage, out = ones(512), ones(64)
    k.copy[(1,)](storage, out, 0, 64, 64)
    files, variables = set(tmp_path.rglob("*")), dict(os.environ)
    for size in (64, 500, 63, 10):
        with lenient() as guard:
            k.copy[(1,)](storage[:size], out, 0, 64, 64)
        assert offsets(guard) == ([("x", size)] if size < 64 else [])
    assert len(built) == 1 and set(tmp_path.rglob("*")) == files and dict(os.environ) == variables
    k.copy[(1,)](storage[:10], out, 0, 64, 64)
    assert (out == 1).all()  # unguarded again


def test_a_twin_under_a_register_limit_loads_and_finds_the_same(k, monkeypatch):
    fitted, loaded = twins.fitted, []

    def as_if_the_original_took_few(ptx, in_place, load, registers, room):
        assert registers > 16 and room > 16
        fitted(ptx, in_place, lambda text: loaded.append(load(text)) or loaded[-1], 16, room)
        return loaded[1]

    with lenient():
        k.inlined[(1,)](ones(9), ones(1))  # the self-test builds a twin of its own
    monkeypatch.setattr(twins, "fitted", as_if_the_original_took_few)
    with lenient() as guard:
        k.unmasked_add[(1,)](ones(4096), ones(4095), ones(4096), 4096)
    free, limited, *_ = loaded
    assert limited.registers <= 32 < free.registers and 0 < free.local_bytes <= limited.local_bytes
    assert offsets(guard) == [("y", 4095)]


def test_a_launch_does_not_wait_for_the_gpu(k):
    x = ones(32)
    with faultlab.guard():
        k.copy[(1,)](x, x, 0, 32, 32)
        torch.cuda._sleep(10**9)
        k.copy[(1,)](x, x, 0, 32, 32)
        assert not torch.cuda.current_stream().query()


def test_nested_guards_threads_and_side_streams(k):
    def overrun():
        with torch.cuda.stream(torch.cuda.Stream()):
            k.copy[(1,)](ones(8), ones(9), 0, 9, 128)

    with lenient() as outer:
        overrun()
        with lenient() as inner:
            thread = threading.Thread(target=overrun)
            thread.start()
            thread.join()
    assert (outer.findings[0].count, inner.findings[0].count) == (2, 1)


def test_the_programs_own_error_is_kept_and_carries_the_findings(k):
    with pytest.raises(KeyError) as raised, faultlab.guard():
        k.inlined[(1,)](ones(8), ones(1))
        raise KeyError("mine")
    assert "inlined reads x[8]" in raised.value.__notes__[0]


def test_graphs_captured_before_and_under_the_guard(k):
    x, out = ones(64)[:8], ones(9)
    k.copy[(1,)](x, out, 0, 9, 128)
    earlier, later = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(earlier):
        k.copy[(1,)](x, out, 0, 9, 128)
    with torch.cuda.graph(later), faultlab.guard() as capturing:  # the twin is built during the capture
        k.copy[(1,)](x, out, 0, 9, 128)
    assert capturing.unchecked[0].what == "the graph being captured"
    with faultlab.guard() as guard:
        earlier.replay()
    assert "captured before" in guard.unchecked[0].why
    with lenient() as guard:
        for _ in range(3):
            later.replay()
    assert offsets(guard) == [("x", 8)] and guard.findings[0].count == 3


@pytest.mark.parametrize("settings", [{}, {"triton.cudagraphs": True}, {"use_static_cuda_launcher": False}], ids=str)
def test_a_function_compiled_earlier_is_guarded_only_inside_the_block(settings):
    torch.compiler.reset()
    scale = len(str(settings))  # a kernel of its own for each case
    table = ones(64)[:16]
    torch._dynamo.mark_static_address(table)
    lookup = torch.compile(lambda x, y: x[y] * scale, options={"assert_indirect_indexing": False, **settings})
    index = torch.tensor([0, 20], device="cuda")
    for _ in range(2):
        assert [lookup(table, index).tolist() for _ in range(3)] == [[scale, scale]] * 3
        with lenient() as guard:
            assert [lookup(table, index).tolist() for _ in range(3)] == [[scale, 0]] * 3
        (found,) = guard.findings
        assert (found.file, found.details["element_offset"], guard.unchecked) == (__file__, 20, ())
        assert ("graph replays" in guard.report.checked) == ("triton.cudagraphs" in settings)


def test_the_self_test_tries_each_launcher_and_checks_the_line(k, monkeypatch):
    import torch._inductor.runtime.triton_heuristics  # noqa: F401

    from faultlab.instruments.guard import ptx, self_test

    assert [way for way, _ in self_test._ways(False)] == ["Triton's kernels", "kernels from torch.compile"]
    with lenient():
        assert self_test.failure(False) is None
    monkeypatch.setattr(session, "_self_tests", {})
    monkeypatch.setattr(ptx, "Frame", lambda file, line: Frame(file=file, line=line and line + 1))
    with faultlab.guard() as guard:
        k.copy[(1,)](ones(4), ones(4), 0, 4, 32)
    assert guard.report.broken and "gave the wrong place for its planted fault" in guard.unchecked[0].why


def test_a_compiled_kernel_whose_second_launch_goes_round_the_hooks_is_noticed(monkeypatch):
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    triple = torch.compile(lambda x: x * 3 + 11)
    triple(ones(7))
    with faultlab.guard() as guard:
        triple(ones(7))
    assert not guard.report.broken
    run, runs = CachingAutotuner.run, []
    monkeypatch.setattr(CachingAutotuner, "run", lambda *a, **k: None if runs else runs.append(run(*a, **k)))
    with faultlab.guard() as guard:
        triple(ones(7)), triple(ones(7))
    assert guard.report.broken and "launch 2 of a compiled kernel" in guard.unchecked[0].why


def test_an_expanded_gradient_is_called_that(k):
    with lenient() as guard:
        k.copy[(1,)](ones(1).expand(32), ones(32), 0, 32, 32)
    assert "stride of 0" in guard.findings[0].summary and "x.contiguous()" in guard.findings[0].hints[0]


def test_leaving_the_guard_leaves_the_stream_checker_hooked(k):
    guard, x = lenient(), ones(4)
    guard.__enter__()
    with faultlab.check_streams() as checker:
        k.copy[(1,)](x, x, 0, 4, 32)
        guard.__exit__(None, None, None)
        k.copy[(1,)](x, x, 0, 4, 32)
    assert (guard.report.checked["launches"], checker.report.checked["Triton launches"]) == (1, 2)


def attached(tmp_path, code):
    start = f"import os, runpy, time, torch; k = runpy.run_path({str(KERNELS)!r}); x = lambda: torch.ones(8).cuda()\n"
    done = process.run([sys.executable, "-c", start + code], timeout=120, env=environment(["guard"], tmp_path))
    return done, [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]


def test_a_finding_survives_a_failed_assertion_on_the_gpu(tmp_path):
    done, (report,) = attached(tmp_path, "k['asserting'][(1,)](x()); torch.cuda.synchronize()")
    assert "expected a one" in done.output and done.returncode
    assert [found["tensor"] for found in report["findings"]] == ["x"] and report["broken"]


def test_a_finding_survives_a_kill(tmp_path):
    done, (report,) = attached(tmp_path, "k['inlined'][(1,)](x(), x()); time.sleep(2); os.kill(os.getpid(), 9)")
    assert done.returncode == -9 and len(report["findings"]) == 1 and not report["complete"]


def test_a_forked_worker_has_its_own_report(tmp_path):
    code = (
        "import multiprocessing as m\np = m.get_context('fork').Process(target=lambda: k['inlined'][(1,)](x(), x()))\n"
    )
    done, reports = attached(tmp_path, code + "p.start(); p.join()")
    assert sorted((len(report["findings"]), report["complete"]) for report in reports) == [(0, True), (1, True)], done
