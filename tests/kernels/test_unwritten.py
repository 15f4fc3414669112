"""What counts as a result, the budget for copies, and when `check` makes the second run."""

from contextlib import ExitStack, nullcontext

import pytest
import torch

from faultlab.evidence.findings import Finding
from faultlab.hooks import operations
from faultlab.instruments import budget
from faultlab.instruments.kernels import DECLARATION, self_test
from faultlab.instruments.kernels.context import NEEDED_ROOM
from faultlab.instruments.kernels.session import KernelCheck
from faultlab.instruments.scout import INDUCTOR, MISUSED, OPEN, TRITON, TUNED
from faultlab.instruments.scout.session import Scout

TYPES = [
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.int64,
    torch.uint8,
    torch.bool,
]


def report_of(work, kind=KernelCheck):
    session = kind()
    session.open()
    try:
        work()
    finally:
        session.close()
    assert not session.broken, session.unchecked
    return session.report()


@torch.library.custom_op("scouted::version", mutates_args=())
def version() -> int:
    return 1


@torch.library.custom_op("scouted::made", mutates_args=())
def made() -> torch.Tensor:
    return torch.empty(4)


def half_filled(dtype=torch.float32, size=8):
    buffer = torch.empty(size, dtype=dtype)
    buffer[: size // 2] = 1
    return buffer


def update_a_parameter(gradient):
    weight = torch.nn.Parameter(torch.ones(len(gradient)))
    weight.grad = gradient
    with torch.no_grad():
        weight.sub_(weight.grad)


def fail_on_nan(values):
    try:
        torch.multinomial(values.softmax(0), 1)
    except RuntimeError:
        return


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_is_followed_element_by_element(dtype):
    assert not report_of(lambda: half_filled(dtype).clone().flip(0)[4:].tolist()).findings
    (finding,) = report_of(lambda: half_filled(dtype).clone().flip(0)[3:].tolist()).findings
    assert "(1 of its 5 elements)" in finding.summary
    assert finding.function == "half_filled"


@pytest.mark.parametrize(
    "use",
    [
        repr,
        lambda x: (x + 1).numpy(),
        lambda x: x.max().item(),
        lambda x: x.argmax().item(),
        lambda x: (x > 0).nonzero(),
        lambda x: torch.equal(x, torch.ones_like(x)),
        lambda x: torch.isclose(x, torch.ones_like(x)).all().item(),
        lambda x: x.isfinite().all().item(),
        lambda x: (x * torch.ones_like(x, requires_grad=True)).sum().backward(),
        update_a_parameter,
        fail_on_nan,
    ],
)
def test_each_kind_of_result_counts_only_if_it_depends_on_the_unwritten_half(use):
    assert [found.kind for found in report_of(lambda: use(half_filled())).findings] == ["uninitialized"]
    assert not report_of(lambda: use(half_filled()[:4])).findings


def test_a_partly_filled_buffer_that_is_handed_to_numpy_is_listed():
    def fill_the_rest():
        buffer = half_filled(torch.int64)
        array = buffer.numpy()
        array[4:] = 0
        assert buffer.tolist() == [1] * 4 + [0] * 4

    for work in fill_the_rest, lambda: half_filled().clone().numpy():
        report = report_of(work)
        assert not report.findings and "handed to NumPy" in report.unchecked[0].why


def test_a_negated_view_of_what_was_written_is_no_fault():
    assert not report_of(lambda: (half_filled(torch.complex64).conj().imag * 2)[:4].tolist()).findings


def test_an_operation_that_is_run_twice_updates_statistics_once():
    def normalise():
        batch, mean = torch.empty(4, 2), torch.zeros(2)
        batch[:, 0] = torch.arange(4.0)
        torch.nn.functional.batch_norm(batch, mean, torch.ones(2), training=True)
        assert mean[0].item() == pytest.approx(0.15)

    assert not report_of(normalise).findings


def test_what_does_not_fit_in_the_budget_is_listed(monkeypatch):
    monkeypatch.setenv(budget.VARIABLE, "1")
    report = report_of(lambda: half_filled(size=1 << 20).sum().item())
    assert not report.findings
    assert [budget.VARIABLE in item.why for item in report.unchecked] == [True]


def test_what_was_computed_but_never_read_is_listed():
    kept = []
    (item,) = report_of(lambda: kept.append(half_filled().sum())).unchecked
    assert "not seen to reach" in item.why


@pytest.mark.parametrize(
    ("work", "is_needed"),
    [
        (lambda: torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout())(torch.ones(2)).tolist(), False),
        (lambda: torch.empty(4).copy_(torch.ones(4)).sum(), False),
        (half_filled, True),
        (lambda: torch.empty(4).add_(1), True),
        (lambda: torch.zeros(4).resize_(8).sum(), True),
        (lambda: version(), False),
        (lambda: made(), True),
    ],
)
def test_there_is_a_second_run_only_for_memory_that_was_left_open(work, is_needed):
    assert DECLARATION.second_run_if(report_of(work, Scout).checked) == is_needed


@pytest.mark.parametrize(
    ("kind", "cause", "counted", "may_explain"),
    [
        ("wrong_gradient", None, [TRITON], True),
        ("wrong_result", None, [TRITON, INDUCTOR], False),
        ("non_finite", "unwritten", [OPEN], True),
        ("non_finite", "overflow", [TRITON, OPEN], False),
        ("non_finite", "overflow", [TRITON, TUNED], True),
        ("out_of_bounds", None, [TRITON, OPEN], False),
        ("out_of_bounds", None, [TRITON, MISUSED], True),
    ],
)
def test_a_finding_is_followed_up_only_if_it_may_be_a_symptom(kind, cause, counted, may_explain):
    finding = Finding("faultlab", kind, "", details={"cause": cause})
    assert DECLARATION.may_explain(finding, dict.fromkeys(counted, 1)) == may_explain


@pytest.mark.parametrize("has_copies", [True, False])
def test_a_call_that_runs_out_of_memory_is_made_again_once_the_copies_are_gone(has_copies):
    session, errors = KernelCheck(), [torch.OutOfMemoryError()]

    def full_once(operator, call):
        def allocate(args, kwargs):
            if errors:
                raise errors.pop()
            return call(args, kwargs)

        return allocate if operator.name == "aten::ones" else call

    with ExitStack() as stack:
        stack.callback(operations.listen(full_once))
        session.open()
        stack.callback(session.close)
        kept = half_filled() * 2 + 1 if has_copies else half_filled()
        with nullcontext() if has_copies else pytest.raises(torch.OutOfMemoryError):
            assert torch.ones(len(kept)).tolist() == [1] * 8
    assert (NEEDED_ROOM in session.unchecked) == has_copies


def test_the_self_test_passes_where_a_test_suite_has_empty_fill_its_tensors(monkeypatch):
    monkeypatch.setattr(torch, "empty", torch.zeros)
    assert self_test.unwritten_failure() is None
