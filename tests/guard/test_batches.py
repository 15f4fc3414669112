"""An overrun among accesses that share one test is found at its line and suppressed."""

import pytest
from guard import ptx_machine
from guard.ptx_runs import Memory, X, rewritten, run, same_as_in_place
from hypothesis import given, settings
from hypothesis import strategies as st


def kernel(*lines):
    """One thread, with each of `lines` on a source line. `%rd1` is `x + n1`, `%p1` is `n2 != 0` and `%r3` is `n3`."""
    body = "".join(f".loc 1 {number} 0\n{line}\n" for number, line in enumerate(lines, 1))
    numbers = ".param .u64 n1, .param .u32 n2, .param .u32 n3"
    return f"""
.entry k(.param .u64 .ptr .global x, .param .u64 .ptr .global out, {numbers}, .param .u64 a, .param .u64 b)
.reqntid 1 {{
    .reg .pred %p<4>; .reg .b32 %r<10>; .reg .b64 %rd<10>;
    ld.param.b64 %rd0, [x]; ld.param.b64 %rd2, [n1]; ld.param.b32 %r2, [n2]; ld.param.b32 %r3, [n3];
    add.s64 %rd1, %rd0, %rd2; setp.ne.s32 %p1, %r2, 0; mov.b32 %r4, 0; mov.b32 %r5, 0;
    {body}ret;
}}"""


THREE = kernel(
    "ld.global.b32 %r4, [%rd1 + 40];",
    "add.s64 %rd3, %rd1, -8; st.global.b8 [%rd3], %r4;",
    "add.s64 %rd4, %rd3, 100; ld.global.v2.b32 {%r4, %r5}, [%rd4];",
)


@pytest.mark.parametrize(
    ("start", "size", "found"),
    [
        (8, 108, []),
        (8, 107, [(3, 100, 1)]),
        (7, 108, [(2, -1, 1)]),
        (8, 51, [(1, 48, 1), (3, 100, 1)]),
        (8, 0, [(1, 48, 1), (2, 0, 1), (3, 100, 1)]),
        (2**32 + 8, 108, [(1, 2**32 + 48, 1), (2, 2**32, 1), (3, 2**32 + 100, 1)]),
    ],
)
def test_both_ends_of_a_span_are_exact(start, size, found):
    assert same_as_in_place(THREE, size, (start, 0, 0)) == (found, 3 if found else 0)


def test_a_span_that_wraps_round_the_address_space_is_outside():
    assert len(same_as_in_place(THREE, 108, (2**63 - X - 50, 0, 0))[0]) == 3


@pytest.mark.parametrize("mask", [0, 1])
@pytest.mark.parametrize(
    ("access", "made_if"),
    [
        ("@%p1 ld.global.b32 %r5, [%rd1 + 4];", 1),
        ("@!%p1 st.global.b32 [%rd1 + 4], %r4;", 0),
        ("not.pred %p1, %p1; @%p1 red.global.add.u32 [%rd1 + 4], 1;", 0),
        ("selp.b32 %r6, 4, 0, %p1; cp.async.ca.shared.global [%r5], [%rd1 + 4], 4, %r6;", 1),
    ],
)
def test_a_masked_access_outside_costs_no_check_and_an_unmasked_one_is_found(access, made_if, mask):
    ptx = kernel("ld.global.b32 %r4, [%rd1];", access)
    assert same_as_in_place(ptx, 4, (0, mask, 0)) == (([(2, 4, 1)], 2) if mask == made_if else ([], 0))


@pytest.mark.parametrize(
    "second",
    [
        "cvt.u64.u32 %rd4, %r4; add.s64 %rd3, %rd1, %rd4; ld.global.b32 %r5, [%rd3];",
        "setp.ne.s32 %p1, %r4, 0; @%p1 ld.global.b32 %r5, [%rd1 + 64];",
        "min.u32 %r5, %r4, 4; cp.async.ca.shared.global [%r5], [%rd1 + 64], 4, %r5;",
        "add.s64 %rd1, %rd1, 64; ld.global.b32 %r5, [%rd1];",
        "@!%p1 add.s64 %rd1, %rd1, 64; ld.global.b32 %r5, [%rd1];",
        "{ add.s64 %rd1, %rd1, 64; } ld.global.b32 %r5, [%rd1];",
        "bra on; add.s64 %rd1, %rd1, -64; on: ld.global.b32 %r5, [%rd1 + 64];",
    ],
    ids=["loaded index", "loaded mask", "loaded size", "moved", "moved if", "moved in braces", "skipped move"],
)
def test_what_changes_after_the_first_access_is_followed(second):
    memory = Memory()
    ptx_machine.write(memory, X, 4, 64)
    assert run(kernel("ld.global.b32 %r4, [%rd1];", second), 8, (0, 0, 0), memory)[0] == [(2, 64, 1)]


def test_an_offset_that_overflows_int32_is_not_taken_for_a_neighbour():
    at = "mad.wide.s32 %rd3, %r3, 1, %rd0; ld.global.b8 %r4, [%rd3];"
    assert same_as_in_place(kernel(at, "add.s32 %r3, %r3, 1;" + at), 2**32, (0, 0, 2**31 - 1))[0] == [(2, -(2**31), 1)]


def test_each_tensor_of_a_batch_has_its_own_bounds():
    ptx = kernel("ld.global.b32 %r4, [%rd1 + 256];", "ld.param.b64 %rd3, [out]; st.global.b32 [%rd3 + 256], %r4;")
    assert same_as_in_place(ptx, 999, (0, 0, 0)) == ([(2, 256, 1)], 2)


@pytest.mark.parametrize("bad", [0, 15, 16, 39])
def test_a_long_run_is_cut_into_batches_and_loses_no_access(bad):
    loads = (f"mad.wide.s32 %rd3, %r3, {99 if n == bad else n}, %rd0; ld.global.b8 %r4, [%rd3];" for n in range(40))
    ptx = kernel(*loads)
    assert rewritten(ptx)[0].count("bra $faultlab_checked") > 1
    assert same_as_in_place(ptx, 40, (0, 0, 1))[0] == [(bad + 1, 99, 1)]


STEPS = [f"{when}ld.global.b32 %r4, [%rd1 + {at}];" for when in ("", "@%p1 ", "@!%p1 ") for at in (-4, 0, 12)]
STEPS += ["st.global.b8 [%rd1 + 1], %r3;", "add.s64 %rd1, %rd1, 8;", "add.s64 %rd1, %rd1, -12;", "not.pred %p1, %p1;"]
STEPS += ["mad.wide.s32 %rd1, %r3, 4, %rd1;", "mad.wide.u32 %rd1, %r4, 1, %rd1;", "setp.eq.s32 %p1, %r4, 0;"]
SMALL = st.integers(-4, 24)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(STEPS), min_size=3, max_size=8), st.integers(0, 48), SMALL, st.integers(0, 1), SMALL)
def test_any_run_gives_what_checking_in_place_gives(steps, size, start, mask, number):
    same_as_in_place(kernel(*steps), size, (start, mask, number))
