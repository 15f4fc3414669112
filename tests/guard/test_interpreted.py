"""The guard under Triton's interpreter gives the findings that it gives on a GPU."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton

import faultlab

pytestmark = pytest.mark.filterwarnings("ignore:the guard:RuntimeWarning")
KERNELS = Path(__file__).with_name("guard_kernels.py")


@pytest.fixture
def k(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    return SimpleNamespace(**runpy.run_path(str(KERNELS)))


def lenient():
    return faultlab.guard(raise_on_finding=False)


def offsets(guard):
    return [(found.tensor, found.details["element_offset"]) for found in guard.findings]


def test_a_finding_says_who_went_where(k):
    x, out = torch.ones(300, dtype=torch.int64), torch.ones(300, dtype=torch.int64)
    with pytest.raises(faultlab.FaultlabError, match=r"copy reads x\[300\], 1 element past"), faultlab.guard() as guard:
        k.copy[(3,)](x, out, 7, 300, 128)
    (found,) = guard.findings
    assert (found.block, found.count, found.distance, found.size, found.access) == ((2, 0, 0), 7, 0, 8, "read")
    assert (found.address, found.related[-1].file) == (x.data_ptr() + 2400, __file__)
    assert out.tolist() == [1] * 293 + [-1] * 7


@pytest.mark.parametrize("shift", [2**20, 2**45, -(2**31), -(2**50)])
def test_the_process_outlives_a_wild_read(k, shift):
    with lenient() as guard:
        k.copy[(1,)](torch.ones(5), torch.ones(5), shift, 1, 32)
    assert offsets(guard) == [("x", shift)]


def test_the_product_that_overflows_is_named(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    script = KERNELS.parents[1] / "planted/guard/int32_overflow.py"
    table = torch.empty(3, 2**30, dtype=torch.int8)  # its pages are hardly touched
    with lenient() as guard:
        runpy.run_path(str(script))["first_columns"][(3,)](table, table.new_empty(3, 16), 2**30, False)
    (found,) = guard.findings
    assert (found.related[-1].role, found.related[-1].line) == ("overflow", found.line - 1)
    assert "`row * stride` reaches 2,147,483,648" in found.hints[-1]


def test_an_overrun_into_another_argument_is_caught_and_suppressed(k):
    storage = torch.ones(3, 1030)
    with lenient() as guard:
        k.unmasked_add[(2,)](*storage[:, :1027], 1024)
    assert offsets(guard) == [("x", 1027), ("y", 1027), ("out", 1027)]
    assert (storage[2, :1027] == 2).all() and (storage[2, 1027:] == 1).all()


def test_tuples_wrappers_inlined_functions_and_chosen_pointers(k):
    with lenient() as guard:
        k.pair_sum[(1,)]((torch.ones(32), torch.ones(31)), torch.ones(32))
        k.copy[(1,)](triton.reinterpret(torch.ones(4), triton.language.int32), torch.ones(8).int(), 0, 5, 32)
        k.inlined[(1,)](torch.ones(8), torch.ones(1))
        k.block_pointer[(1,)](torch.ones(20, 32), torch.ones(32, 32), 21)
        k.swapping[(1,)](torch.ones(65), torch.ones(64), triton.language.constexpr(2), 1)
    assert offsets(guard) == [("pair[1]", 31), ("x", 4), ("x", 8), ("x", 640), ("y", 64)]
    lines = [KERNELS.read_text().splitlines()[frame.line - 1].strip() for frame in guard.findings[2].frames]
    assert lines == ["return tl.load(x + 8)", "tl.store(out, _peek(x))"]


def test_a_pointer_from_memory_works_and_is_listed(k):
    x, out = torch.randn(32), torch.zeros(32)
    with lenient() as guard:
        k.pointer_table[(1,)](torch.tensor([x.data_ptr()]), out)
    assert out.equal(x) and not guard.findings and "pointer_table at" in guard.unchecked[0].what


def test_an_expanded_gradient_is_called_that(k):
    with lenient() as guard:
        k.copy[(1,)](torch.ones(1).expand(32), torch.ones(32), 0, 32, 32)
    assert "stride of 0" in guard.findings[0].summary and "x.contiguous()" in guard.findings[0].hints[0]


def test_views_with_gaps_share_one_line_however_often_the_block_is_asked(k):
    def gapped():
        return torch.ones(8, 8)[:, :4]

    with lenient() as guard:
        k.copy[(1,)](gapped(), torch.ones(4), 0, 4, 32)
        assert [item.what for item in guard.unchecked] == ["gaps in x of copy"]
        k.copy[(1,)](gapped(), gapped(), 0, 4, 32)
        assert [item.what for item in guard.unchecked] == ["gaps in x of copy, and in 1 more argument"]
        k.unmasked_add[(1,)](gapped(), gapped(), torch.ones(4), 4)
    assert [item.what for item in guard.unchecked] == ["gaps in x of copy, and in 3 more arguments"]


def test_check_runs_it_with_no_gpu(cli):
    work = Path(__file__).parents[1] / "instruments/work.py"
    env = {"TRITON_INTERPRET": "1", "WORK_DEVICE": "cpu"}
    done = cli("check", "--", sys.executable, work, "guard", "faulty", env=env)
    assert (done.returncode, "work_kernel.py:8" in done.stdout) == (1, True), done


def test_a_finding_names_the_test_that_made_it_however_soon_that_ends(cli, tmp_path):
    (tmp_path / "test_two.py").write_text(
        f"import runpy, torch\ncopy = runpy.run_path({str(KERNELS)!r})['copy']\n"
        "def test_overrun(): copy[(1,)](torch.ones(4), torch.ones(4), 1, 4, 32)\n"
        "def test_innocent(): copy[(1,)](torch.ones(4), torch.ones(4), 0, 4, 32)\n"
    )
    env = {"TRITON_INTERPRET": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = sys.executable, "-m", "pytest", "-q", tmp_path / "test_two.py"
    done = cli("check", "--only", "guard", "--json", "--", *command, env=env)
    assert [(found["test"] or "").rpartition("::")[2] for found in json.loads(done.stdout)["findings"]] == [
        "test_overrun"
    ]
