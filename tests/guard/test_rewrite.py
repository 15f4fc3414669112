"""The rewrite, on PTX that Triton compiles here and that ptxas must accept."""

import inspect
import json
import re
import runpy
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faultlab import process
from faultlab.errors import BadInput, Inconclusive
from faultlab.hooks.ptxas import assemble
from faultlab.instruments.guard.accesses import Access, classify
from faultlab.instruments.guard.ptx import parse
from faultlab.instruments.guard.rewrite import Rewriter

triton = pytest.importorskip("triton")
KERNELS = Path(__file__).with_name("guard_kernels.py")
kernels = runpy.run_path(str(KERNELS))
FLOATS, LONGS, HALVES = "*fp32", "*i64", "*fp16"
SIGNATURES = {
    "copy": [FLOATS, FLOATS, "i32", "i32", 1024],
    "through_shuffles": [FLOATS, LONGS, FLOATS],
    "through_shared_memory": [FLOATS, LONGS, FLOATS],
    "swapping": [FLOATS, FLOATS, "i32", "i32"],
    "pointer_table": [LONGS, FLOATS],
    "sometimes_from_table": [FLOATS, LONGS, FLOATS, "i32"],
    "pointer_difference": [FLOATS] * 3,
    "descriptor_copy": ["tensordesc<fp32[32, 32]>", FLOATS],
    "own_descriptor": [FLOATS] * 2,
    "not_inlined": [FLOATS] * 2,
    "inlined": [FLOATS] * 2,
    "sine": [FLOATS] * 2,
    "asserting": [FLOATS],
    "pipelined": [HALVES, HALVES, FLOATS, "i32"],
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTLAB_CACHE", str(tmp_path))


@cache
def compiled(name, architecture=90):
    kinds = dict(zip(kernels[name].arg_names, SIGNATURES[name], strict=True))
    constants = {argument: kind for argument, kind in kinds.items() if not isinstance(kind, str)}
    aligned = {(n,): [["tt.divisibility", 16]] for n, kind in enumerate(kinds.values()) if str(kind)[0] in "*i"}
    source = triton.compiler.ASTSource(kernels[name], kinds | dict.fromkeys(constants, "constexpr"), constants, aligned)
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    return triton.compile(source, target=target, options={"debug": name == "asserting"}).asm["ptx"]


def rewritten(name, architecture=90, in_place=False):
    rewriter = Rewriter(compiled(name, architecture), str(KERNELS))
    names = [a for a, kind in zip(kernels[name].arg_names, SIGNATURES[name], strict=True) if str(kind)[0] == "*"]
    pointers = [n for n, parameter in enumerate(rewriter.kernel.parameters) if parameter.is_pointer]
    return rewriter.rewrite(dict(zip(pointers, names, strict=False)), keep_last=2, in_place=in_place)


@pytest.mark.parametrize(
    ("name", "sites", "unchecked"),
    [
        ("copy", {"read x", "write out"}, None),
        ("through_shuffles", {"read indices", "read x", "write out"}, None),
        ("through_shared_memory", {"read indices", "read x", "atomic out"}, None),
        ("swapping", {"read x y", "write x y"}, None),
        ("asserting", {"read x"}, None),
        ("sine", {"read x", "write out"}, None),  # it also reads a table of its own
        ("pipelined", {"read a", "read b", "write c"}, None),
        ("pointer_table", {"read table", "write out"}, "loaded from memory"),
        ("sometimes_from_table", {"read table", "read x", "write out"}, "sometimes"),
        ("pointer_difference", {"write out"}, "two pointers"),
        ("descriptor_copy", {"write out"}, "descriptor"),
        ("own_descriptor", {"write out"}, "descriptor"),
        ("not_inlined", {"write out"}, "not inlined"),
    ],
)
def test_each_access_is_traced_to_its_argument_or_listed(name, sites, unchecked):
    ptx, layout = rewritten(name)
    assert {" ".join([site["access"], *site["arguments"]]) for site in layout.to_json()["sites"]} == sites
    assert [unchecked in item.why for item in layout.unchecked] == ([True] if unchecked else [])
    assert assemble(ptx, {}).startswith(b"\x7fELF")


@pytest.mark.parametrize("architecture", [80, 90, 100])
@pytest.mark.parametrize("in_place", [False, True])
def test_every_access_of_a_pipelined_matmul_has_a_checked_form(architecture, in_place):
    ptx, layout = rewritten("pipelined", architecture, in_place)
    assert "cp.async" in ptx and not layout.unchecked
    before = [s for s in parse(compiled("pipelined", architecture))[0].statements if classify(s)]
    after = [s for s in parse(ptx)[0].statements if s.predicate == "%fl_go" or "[%fl_address]" in s.operands]
    assert sorted(s.opcode for s in after) == sorted(s.opcode for s in before)
    assert ("$faultlab_again" in ptx) == (not in_place and architecture < 100)  # there the loop is entered half way
    assert assemble(ptx, {})


def test_ptx_goes_to_the_assembler_that_it_was_written_for(tmp_path, monkeypatch):
    """Inductor's workers compile with the ptxas in torch/bin, which is newer than Triton's."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ptxas").symlink_to(triton.knobs.nvidia.ptxas_blackwell.path)
    newer = re.sub(r"\.version 8\.7", ".version 8.8", rewritten("copy")[0])
    with pytest.raises(Inconclusive, match="Unsupported .version"):
        assemble(newer, {})
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__path__=[str(tmp_path)]))
    assert assemble(newer, {}).startswith(b"\x7fELF")


def test_checks_in_place_add_no_branch_to_the_kernels_body():
    body = rewritten("pipelined", in_place=True)[0].partition("$faultlab_report:")[0]
    assert body.count("bra") - body.count("bra $faultlab_report") == compiled("pipelined").partition(".file")[0].count(
        "bra"
    )


def test_an_inlined_access_names_its_own_line_and_its_callers():
    frames = rewritten("inlined")[1].sites[0].frames
    lines = [inspect.getsourcelines(kernels[name].fn)[1] + 2 for name in ("_peek", "inlined")]
    assert [(frame.file, frame.line) for frame in frames] == [(str(KERNELS), line) for line in lines]


def kernel(body):
    return (
        f".visible .entry k(.param .u64 .ptr .global p)\n{{\n.reg .b64 %rd<9>; ld.param.b64 %rd1, [p];\n{body}\nret; }}"
    )


@pytest.mark.parametrize(
    ("instruction", "access"),
    [
        ("ld.global.nc.L1::evict_last.L2::cache_hint.v4.b32 {%a,%b,%c,%d}, [ %rd1 + 0 ], %rd2", ("read", 16, 0, 1)),
        ("@!%p1 st.global.b8 [%rd1+-4], %rs1", ("write", 1, -4, 0)),
        (
            "atom.global.gpu.acq_rel.add.noftz.v4.bf16x2 {%a,%b,%c,%d}, [%rd1+0x10], {%e,%f,%g,%h}",
            ("atomic", 16, 16, 1),
        ),
        ("red.global.add.f64 [%rd1], %fd1", ("atomic", 8, 0, 0)),
        ("ld.u16 %rs1, [%rd1]", ("read", 2, 0, 1)),
        ("cp.async.ca.shared.global [%r1], [%rd1 + 8], 0x4, %r2", ("read", 4, 8, 1)),
        ("ld.shared::cta.b32 %r1, [%r2]", None),
        ("prefetch.global.L2 [%rd1]", None),
    ],
)
def test_instructions_are_recognised(instruction, access):
    statement = parse(kernel(instruction + ";"))[0].statements[-2]
    assert classify(statement) == (access and Access(*access[:2], "%rd1", *access[2:]))


@pytest.mark.parametrize(
    "instruction",
    [
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r1], [%rd1], 64, [%r2]",
        "multimem.st.relaxed.sys.b32 [%rd1], %r1",
        "newfangled.global.b32 %r1, [%rd1]",
        "ld.global.b32 %r1, [%rd1 + 4 * 2]",
    ],
)
def test_unknown_ways_to_touch_memory_are_listed(instruction):
    layout = Rewriter(kernel(instruction + ";")).rewrite({0: "p"})[1]
    assert not layout.sites and len(layout.unchecked) == 1


def test_paths_are_unescaped():
    text = kernel(".loc 1 7 0\nst.global.b8 [%rd1], 0;") + '\n.file 1 "/caf\\303\\251 {\\"//a.py"'
    assert Rewriter(text).rewrite({0: "p"})[1].sites[0].frames[0].file == '/café {"//a.py'


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data())
def test_damaged_ptx_is_rewritten_or_refused(data):
    text = compiled("sometimes_from_table").partition(".section")[0]
    cuts = [match.start() for match in re.finditer(r"[\s,;]", text)]
    start = data.draw(st.integers(0, len(cuts) - 9))
    end = start + data.draw(st.integers(0, 8))
    damaged = text[: cuts[start]] + data.draw(st.text(' {}[];,@%"/.', max_size=3)) + text[cuts[end] :]
    try:
        rewriter = Rewriter(damaged)
        pointers = {n: "p" for n, parameter in enumerate(rewriter.kernel.parameters) if parameter.is_pointer}
        assert "faultlab_records" in rewriter.rewrite(pointers)[0]
    except BadInput as error:
        assert str(error)


def build_step(folder, text, *options):
    (folder / "in.ptx").write_text(text)
    command = [sys.executable, "-m", "faultlab.instruments.guard", "in.ptx", "out.ptx", *options]
    return process.run(command, cwd=folder, timeout=60)


def test_the_build_step_appends_its_parameters_and_describes_them(tmp_path):
    assert build_step(tmp_path, compiled("copy"), "--arguments", "x,out").returncode == 0
    names = [parameter.name for parameter in parse((tmp_path / "out.ptx").read_text())[0].parameters]
    assert names[5:] == ["copy_param_5", *(f"faultlab_{n}" for n in ("extent0", "extent1", "counters", "records"))]
    assert "$faultlab_checked" in rewritten("copy")[0] and "$faultlab_checked" not in (tmp_path / "out.ptx").read_text()
    layout = json.loads((tmp_path / "out.json").read_text())
    stored = json.loads((KERNELS.parents[1] / "formats/v1/guard-layout.json").read_text())
    for site in layout["sites"] + stored["sites"]:
        del site["file"], site["line"]
    assert layout == stored


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("hello", [], "found 0"),
        (kernel("")[:-9], [], "cut short"),
        (kernel("") * 2, [], "found 2"),
        (kernel(""), ["--arguments", "a,b"], "names 2 pointers"),
        (Rewriter(kernel("")).rewrite({0: "p"})[0], [], "already"),
    ],
    ids=["foreign", "truncated", "two kernels", "too many names", "twice"],
)
def test_the_build_step_refuses_bad_input(tmp_path, text, options, message):
    done = build_step(tmp_path, text, *options)
    assert done.returncode == 2 and message in done.stderr and len(done.stderr.splitlines()) == 1
    assert not (tmp_path / "out.ptx").exists()
