"""The rewriting of PTX, with Triton's real compiler and assembler and no GPU."""

import importlib.util
import runpy
from pathlib import Path

import pytest
import triton
from triton.backends.compiler import GPUTarget

from faultlab.hooks import hints
from faultlab.hooks.own_kernels import compile_kernel
from faultlab.hooks.ptxas import assemble
from faultlab.instruments.kernels.races import skewed_ptx
from faultlab.instruments.kernels.races.logged_ptx import LoggedPtx

pytestmark = pytest.mark.live
F32, F16, I32 = "*fp32", "*fp16", "*i32"
HINTED = Path(__file__).parents[1] / "planted" / "kernels" / "false_hint.py"
HOPPER = GPUTarget("cuda", 90, 32)
# A kernel's pointers and constants; then the arguments that it writes, and those through which it looks at others.
KERNELS = {
    "split_k": ({"a": F16, "b": F16, "c": F16}, {"N": 32, "K": 64, "SPLIT": 2}, {"c"}, set()),
    "locked_sums": ({"rows": F32, "sums": F32, "locks": I32}, {"GROUPS": 4}, {"sums", "locks"}, {"locks"}),
    "chained": (
        {"values": F32, "sums": F32, "flags": I32, "tickets": I32},
        {},
        {"sums", "flags", "tickets"},
        {"sums", "flags", "tickets"},
    ),
    "attention": ({"q": F16, "k": F16, "v": F16, "out": F16, "peaks": F32}, {"D": 16}, {"out", "peaks"}, set()),
    "add_one": ({"source": "*i8", "target": "*fp64"}, {}, {"target"}, set()),
    "through_a_table": ({"table": "*i64"}, {}, set(), set()),
}


@pytest.fixture(scope="module")
def work():
    spec = importlib.util.spec_from_file_location("correct_work", Path(__file__).with_name("correct_work.py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize("name", KERNELS)
def test_it_knows_what_a_kernel_writes_and_its_log_assembles(work, name):
    types, constants, written, observed = KERNELS[name]
    kernel = triton.runtime.jit.JITFunction(getattr(work, name).fn)
    built = compile_kernel(kernel, types, constants, dict.fromkeys(types, 16), 4, HOPPER)
    ptx = LoggedPtx(built.asm["ptx"], list(types))
    assert {one for site in ptx.sites if site.kind != "read" for one in site.names} == written
    assert {one for site in ptx.sites if site.observes for one in site.names} == observed
    assert bool(ptx.cannot_repeat) == (name == "through_a_table")
    if not observed:
        assert assemble(skewed_ptx.rewrite(ptx, list(types), 2), built.metadata._asdict()).startswith(b"\x7fELF")
    for keep_last in 0, 2:
        assert assemble(ptx.rewrite(list(types), keep_last), built.metadata._asdict()).startswith(b"\x7fELF")


def with_its_hint(path):
    kernel = triton.runtime.jit.JITFunction(runpy.run_path(str(path))["keep_heads"].fn)
    types = {"rows": F32, "lengths": I32, "out": F32}
    return compile_kernel(kernel, types, {"FIXED": 0}, dict.fromkeys(types, 16), 4, HOPPER)


def test_a_hint_is_placed_in_the_file_that_runs_though_the_cache_names_an_earlier_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    (earlier := tmp_path / "earlier.py").write_text(HINTED.read_text())
    with_its_hint(earlier)
    earlier.unlink()
    ttir = with_its_hint(HINTED).asm["ttir"]
    where = hints.source_of(ttir, hints.hinted_lines(ttir)[0], str(HINTED))
    assert str(earlier) in ttir and where.file == str(HINTED)
    assert "# BUG" in HINTED.read_text().splitlines()[where.line - 1]


def test_a_kernel_compiles_without_its_hint_and_loses_its_vectors():
    built = with_its_hint(HINTED)
    ttir = built.asm["ttir"]
    plain = hints.compile_without(ttir, hints.hinted_lines(ttir)[:1], built.metadata._asdict(), HOPPER)
    assert ["st.global.v4" in one.asm["ptx"] for one in (built, plain)] == [True, False]
