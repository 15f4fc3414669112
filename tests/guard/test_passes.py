"""An overrun in a loop that is checked at its entry is found at its line and suppressed, with and without a GPU."""

import re
import runpy
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from guard import ptx_machine
from guard.ptx_machine import fit
from guard.ptx_runs import OUT, Memory, X, rewritten, run, same_as_in_place
from hypothesis import given, settings
from hypothesis import strategies as st

import faultlab
from faultlab.hooks.ptxas import assemble

triton = pytest.importorskip("triton")
KERNELS = Path(__file__).with_name("guard_kernels.py")
kernels = runpy.run_path(str(KERNELS))


class Walk(NamedTuple):
    size: int  # of x, in elements
    first: int
    step: int
    passes: int
    lanes: int = 64
    since: int = 0
    until: int = 99

    def elements(self, indexed):
        """Each pass's lanes and where they point."""
        for n in range(self.since, min(self.passes, self.until)):
            for lane in range(self.lanes):
                element = self.first + n * self.step + lane
                yield lane, fit(element, "s32") if indexed else element

    def expected(self, indexed):
        """The nearest of each thread's first bad element and the number of such threads; and the good elements."""
        bad, good = {}, []
        for lane, element in self.elements(indexed):
            if 0 <= element < self.size:
                good.append((lane, element))
            else:
                bad.setdefault(lane % 32, element)
        nearest = min(bad.values(), key=lambda element: max(-element, element - self.size), default=None)
        return [(nearest, len(bad))] if bad else [], good


WALKS = {
    "fits exactly": Walk(576, 0, 64, 9),
    "one element over in the last pass": Walk(575, 0, 64, 9),
    "one element under in the first pass": Walk(576, -1, 64, 9),
    "leaves half way": Walk(300, 0, 64, 9),
    "jumps far over the end": Walk(300, 0, 2**27, 9),
    "backwards, fits exactly": Walk(576, 512, -64, 9),
    "backwards, one under in the last pass": Walk(576, 511, -64, 9),
    "backwards, one over in the first pass": Walk(576, 513, -64, 9),
    "stands still outside": Walk(63, 0, 0, 9),
    "no passes, outside": Walk(10, 5000, 64, 0),
    "a negative number of passes": Walk(10, 5000, 64, -3),
    "one pass": Walk(63, 0, 64, 1),
    "an empty tensor": Walk(0, 0, 64, 9),
    "lanes that are always masked lie outside": Walk(40 + 8 * 3, 0, 3, 9, lanes=40),
    "one lane too few is masked": Walk(40 + 8 * 3, 0, 3, 9, lanes=41),
    "masked passes lie past the end": Walk(320, 0, 64, 9, until=5),
    "one pass too few is masked": Walk(320, 0, 64, 9, until=6),
    "masked passes lie before the start": Walk(448, -128, 64, 9, since=2),
    "masked at first, and over at last": Walk(447, -128, 64, 9, since=2),
    "int32 overflows, where 64 bits would fit": Walk(2**31 + 1024, 2**31 - 400, 64, 9),
}
STYLES = pytest.mark.parametrize(
    ("name", "indexed", "stages"),
    [("walking_sum", False, 3), ("walking_sum", True, 3), ("walking_sum", False, 1), ("walking_fill", True, 1)],
)


def line_of(name):
    lines = KERNELS.read_text().splitlines()
    start = next(n for n, line in enumerate(lines) if line.startswith(f"def {name}("))
    return next(n for n, line in enumerate(lines[start:], start + 1) if "(at, " in line)


@cache
def ptx_of(name, indexed, stages):
    kinds = ["*i32"] * 2 + ["i32"] * 6 + ["constexpr"] * 2
    signature = dict(zip(kernels[name].arg_names, kinds, strict=True))
    source = triton.compiler.ASTSource(kernels[name], signature, {"INDEXED": indexed, "STAGES": stages})
    return triton.compile(
        source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32), options={"num_warps": 1}
    ).asm["ptx"]


def value_of(element):
    return element % 251 + 1


def sums(good):
    return [sum(value_of(element) for lane, element in good if lane == n) for n in range(64)]


@STYLES
@pytest.mark.parametrize("walk", WALKS.values(), ids=WALKS)
def test_on_the_interpreter(name, indexed, stages, walk):
    ptx = ptx_of(name, indexed, stages)
    assert "$faultlab_again" in rewritten(ptx)[0] and ("cp.async" in ptx) == (stages > 1)
    bad, good = walk.expected(indexed)
    memory = Memory()
    for _, element in good:
        ptx_machine.write(memory, X + 4 * element, 4, value_of(element))
    found, memory, _ = run(ptx, 4 * walk.size, walk[1:], memory)
    assert found == [(line_of(name), 4 * element, threads) for element, threads in bad]
    if name == "walking_sum":
        assert [ptx_machine.read(memory, OUT + 4 * n, 4) for n in range(64)] == sums(good)
    else:
        assert all(ptx_machine.read(memory, X + 4 * element, 4) == 2**32 - 1 for _, element in good)


@pytest.mark.gpu
@STYLES
def test_on_a_gpu(name, indexed, stages):
    import torch

    # As in `ptx_of`. With aligned pointers, a thread would get other lanes than `Walk.expected` gives it.
    kernel = triton.jit(kernels[name].fn, do_not_specialize=range(2, 8), do_not_specialize_on_alignment=(0, 1))
    for title, walk in WALKS.items():
        bad, good = walk.expected(indexed)
        storage = torch.zeros(walk.size + 2048, dtype=torch.int32, device="cuda")
        x, out = storage[1024:-1024], torch.zeros(64, dtype=torch.int32, device="cuda")
        storage[:1024] = storage[-1024:] = 1000
        elements = torch.tensor([element for _, element in good], dtype=torch.int64, device="cuda")
        x[elements] = value_of(elements).int()
        with faultlab.guard(raise_on_finding=False) as guard:
            kernel[(1,)](x, out, *walk[1:], indexed, stages, num_warps=1)
        found = [(one.line, one.details["element_offset"], one.count) for one in guard.findings]
        assert found == [(line_of(name), *one) for one in bad] and not guard.unchecked, title
        assert out.tolist() == sums(good) if name == "walking_sum" else (x[elements] == -1).all(), title
        assert (storage[:1024] == 1000).all() and (storage[-1024:] == 1000).all(), title


@STYLES
@pytest.mark.parametrize(
    "walk",
    [Walk(2560, 0, 64, 40), Walk(2560, 2496, -64, 40), Walk(640, 0, 16, 40, lanes=16), Walk(64, 0, 0, 40, lanes=32)],
    ids=["forwards", "backwards", "masked lanes", "standing still"],
)
def test_most_passes_of_a_correct_loop_run_no_check(name, indexed, stages, walk):
    found, _, checks = run(ptx_of(name, indexed, stages), 4 * walk.size, walk[1:])
    assert not found and checks <= 64 * walk.passes / 4


@STYLES
def test_ptxas_accepts_the_shortcuts(name, indexed, stages, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTLAB_CACHE", str(tmp_path))
    assert assemble(rewritten(ptx_of(name, indexed, stages))[0], {}).startswith(b"\x7fELF")


def loop(body, before="", after=""):
    """One thread. `%r0` counts 12 passes, `%r1` to `%r3` are parameters, and the body leaves an offset in `%rd2`."""
    numbers = "".join(f".param .u32 n{n}, " for n in (1, 2, 3))
    return f"""
.entry k(.param .u64 .ptr .global x, .param .u64 .ptr .global out, {numbers}.param .u64 a, .param .u64 b) .reqntid 1 {{
    .reg .pred %p<4>; .reg .b32 %r<10>; .reg .b64 %rd<10>;
    ld.param.b64 %rd0, [x]; ld.param.b32 %r1, [n1]; ld.param.b32 %r2, [n2]; ld.param.b32 %r3, [n3];
    mov.b32 %r0, 0; mov.b32 %r4, %r1; cvt.s64.s32 %rd2, %r1; cvt.s64.s32 %rd3, %r2; mov.pred %p1, -1;
    {before}
top:
    {body}
    add.s64 %rd1, %rd0, %rd2;
    .loc 1 7 0
    @%p1 ld.global.b8 %r8, [%rd1];
    .loc 1 8 0
    @%p1 ld.global.b8 %r9, [%rd1 + 2];
    {after}
    add.s32 %r0, %r0, 1;
    setp.lt.s32 %p0, %r0, 12;
    @%p0 bra top;
    ret;
}}"""


NARROW = [f"{name}.s32 %r5, %r5, {other};" for name in ("add", "sub", "mul.lo") for other in ("%r3", "%r0", "-3")]
NARROW += [f"{name}.b32 %r5, %r5, {other};" for name in ("or", "and", "xor") for other in ("%r3", "%r0", "5")]
NARROW += ["shl.b32 %r5, %r5, 3;", "shl.b32 %r5, %r3, %r0;", "shr.u32 %r5, %r5, 1;", "neg.s32 %r5, %r5;"]
NARROW += ["sub.s32 %r5, %r3, %r5;", "mad.lo.s32 %r5, %r5, %r3, %r0;", "min.s32 %r5, %r5, %r3;"]
NARROW += ["mul.wide.s32 %rd4, %r5, 5; cvt.u32.u64 %r5, %rd4;"]
WIDEN = [f"cvt.{sign}64.{sign}32 %rd2, %r5;" for sign in "su"]
WIDEN += [f"mul.wide.{sign}32 %rd2, %r5, {factor};" for sign in "su" for factor in ("2", "%r3", "%r0")]
WIDEN += [f"mad.wide.{sign}32 %rd2, %r3, %r5, %rd3;" for sign in "su"]
WIDEN += ["mul.wide.u32 %rd4, %r5, 3; cvt.s64.s32 %rd2, %rd4;", "cvt.u64.u32 %rd4, %r5; or.b64 %rd2, %rd4, 6;"]
EDGES = st.builds(int.__add__, st.sampled_from([0, 0, 64, 2**30, 2**31, -(2**31)]), st.integers(-40, 40))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(NARROW), max_size=2), st.sampled_from(WIDEN), EDGES, EDGES, EDGES, st.data())
def test_any_arithmetic_gives_what_checking_in_place_gives(narrow, widen, first, step, other, data):
    ptx = loop(f"mov.b32 %r5, %r4; {' '.join(narrow)} {widen}", after="add.s32 %r4, %r4, %r2;")
    numbers = first, step, other
    reached = [address - X for address in run(ptx, 2**41 - X, numbers, in_place=True)[1].reads if address < OUT]
    same_as_in_place(ptx, data.draw(st.sampled_from([*reached, 2**40])), numbers)


@pytest.mark.parametrize(
    ("parts", "numbers", "size", "offset"),
    [
        ({"body": "add.s32 %r4, %r4, %r2; cvt.u64.u32 %rd2, %r4;"}, (20, -4, 0), 2**31, 2**32 - 4),
        ({"body": "add.s32 %r4, %r4, %r2; cvt.s64.s32 %rd2, %r4;"}, (2**31 - 20, 4, 0), 2**32, -(2**31)),
        ({"body": "or.b32 %r5, %r4, %r3; cvt.s64.s32 %rd2, %r5;", "after": "add.s32 %r4, %r4, 4;"}, (8, 0, 8), 23, 24),
        ({"after": "add.s64 %rd2, %rd2, %rd3; add.s64 %rd3, %rd3, %rd3;"}, (0, 1, 0), 100, 127),
        ({"after": "add.s64 %rd2, %rd2, 1; setp.eq.s32 %p2, %r0, 5; @%p2 add.s64 %rd2, %rd2, 99;"}, (0, 0, 0), 99, 105),
        ({"after": "setp.ne.s32 %p2, %r0, 5; @%p2 bra on; add.s64 %rd2, %rd2, 99;\non:"}, (0, 0, 0), 99, 99),
        (
            {"after": "mov.b32 %r5, 0;\nmore: add.s64 %rd2, %rd2, 5; add.s32 %r5, %r5, 1;"
             "setp.lt.s32 %p2, %r5, 4; @%p2 bra more;"},
            (0, 0, 0),
            99,
            100,
        ),
        ({"after": "mov.b64 %rd4, %rd2; add.s64 %rd2, %rd3, 1; mov.b64 %rd3, %rd4;"}, (0, 200, 0), 99, 201),
        (
            {"after": "add.s64 %rd2, %rd2, 20; setp.ge.s32 %p1, %r0, 7;", "before": "mov.pred %p1, 0;"},
            (0, 0, 0),
            99,
            160,
        ),
        (
            {"body": "setp.ge.s32 %p2, %r0, 7; or.pred %p1, %p2, %p3;", "before": "mov.pred %p3, 0;"},
            (500, 0, 0),
            99,
            500,
        ),
        ({"after": "add.s64 %rd3, %rd3, 4; add.s64 %rd2, %rd3, 8;"}, (0, 200, 0), 99, 212),
        ({"after": "add.s32 %r4, %r4, 4; cvt.s64.s32 %rd2, %r4;"}, (2**31 - 20, 0, 0), 2**32, -(2**31)),
        ({"body": "add.s64 %rd2, %rd2, 20;\nmiddle:", "before": "bra middle;"}, (0, 0, 0), 99, 100),
        ({"after": "add.s64 %rd2, %rd2, 1; setp.eq.s32 %p2, %r0, 5; @%p2 bra away;"}, (0, 0, 0), 99, 106),
    ],
    ids=[
        "unsigned wraps below zero",
        "signed wraps above",
        "an or that is no sum",
        "a step that grows",
        "a predicated jump",
        "a jump behind a branch",
        "an inner loop moves it",
        "two registers that swap",
        "a mask carried from the last pass",
        "a mask made with or",
        "a follower that starts elsewhere",
        "a follower that wraps",
        "a way in at the middle",
        "a way out and back to the top",
    ],
)  # fmt: skip
def test_what_only_looks_even_is_still_found(parts, numbers, size, offset):
    away = "ret;\naway: add.s64 %rd2, %rd2, 100; add.s32 %r0, %r0, 1; bra top;\n"
    ptx = loop(**{"body": ""} | parts).replace("ret;", away)
    assert same_as_in_place(ptx, size, numbers)[0][0] == (7, offset, 1)


def test_a_register_that_follows_a_counter_is_checked_at_the_entry_too():
    ptx = loop("", after="add.s64 %rd3, %rd3, 4; add.s64 %rd2, %rd3, 8;")
    assert "$faultlab_again" in rewritten(ptx)[0] and same_as_in_place(ptx, 56, (8, 0, 0)) == ([], 0)
    assert same_as_in_place(ptx, 54, (8, 0, 0)) == ([(8, 54, 1)], 2)


def test_a_pointer_that_is_chosen_inside_a_copied_stretch_keeps_its_bounds():
    ptx = loop("", after="add.s64 %rd2, %rd2, 20; .loc 1 9 0\nld.global.b8 %r7, [%rd5];").replace(
        ".loc 1 8 0", "ld.param.b64 %rd6, [out]; setp.ge.s32 %p2, %r0, 9; add.s64 %rd7, %rd6, 256;"
        "selp.b64 %rd5, %rd7, %rd0, %p2;\n.loc 1 8 0"
    )  # fmt: skip
    assert "$faultlab_again" in rewritten(ptx)[0]
    assert same_as_in_place(ptx, 99, (0, 0, 0))[0] == [(7, 100, 1), (8, 102, 1), (9, 256, 1)]


@pytest.mark.parametrize("step", [1, 3, 2**24 + 1, 2**31 - 1])
@pytest.mark.parametrize("passes", [1, 7, 11])
def test_rounding_never_allows_one_pass_too_many(step, passes):
    ptx = loop("", after="add.s64 %rd2, %rd2, %rd3;")
    found, checks = same_as_in_place(ptx, step * passes + 2, (0, step, 0))
    assert (8, step * passes + 2, 1) in found and checks <= 2 * (12 - passes + 1)


def test_no_barrier_or_matrix_instruction_is_copied():
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "K": "i32"}
    aligned = {(n,): [["tt.divisibility", 16]] for n in range(4)}
    source = triton.compiler.ASTSource(kernels["pipelined"], signature, {}, aligned)
    ptx = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32)).asm["ptx"]
    copies = rewritten(ptx)[0].partition("$faultlab_done:")[2]
    assert "cp.async.cg" in copies and not re.search("bar|mma|shfl|sync.aligned", copies.partition(".file")[0])
