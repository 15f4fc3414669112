"""Each kind of fault is found at its line, correct work is left alone, and no result changes."""

import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from gradients import correct, faults
from gradients.watching import checked, marked, train

from faultlab.instruments import budget
from faultlab.instruments.gradients import allowance
from faultlab.instruments.gradients.session import GradientCheck

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
KERNEL_FAULTS = {
    "formula": ("wrong_gradient", "formula"),
    "incoming_gradient": ("wrong_gradient", "incoming_gradient"),
    "second_gradient": ("wrong_gradient", "incoming_gradient"),
    "transposed_gradient": ("wrong_gradient", "layout"),
    "expanded_gradient": ("wrong_gradient", "layout"),
    "copy_that_is_skipped": ("wrong_gradient", "layout"),
    "stride_left_out": ("wrong_result", "layout"),
    "overwritten": ("wrong_gradient", "overwritten"),
}


def reasons(report):
    return " ".join(item.why for item in report.unchecked)


@pytest.mark.parametrize("scene", faults.EXPECTED, ids=lambda scene: scene.__name__)
def test_a_fault_is_found_at_its_line_and_its_twin_is_clean(device, scene):
    report, twin = checked(scene, device, False), checked(scene, device, True)
    assert list(map(marked, report.findings)) == [faults.EXPECTED[scene]], report.unchecked
    assert (twin.findings, twin.unchecked) == ((), ())


@functools.cache
def kernel_reports(device):
    """From a child, as Triton's interpreter is chosen at import and leaves Triton patched."""
    here = Path(__file__).parent
    env = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    command = [
        sys.executable,
        "-m",
        "gradients.kernels",
        device,
        *KERNEL_FAULTS,
        *["index_from_a_float"] * (device != "cpu"),
    ]
    return pickle.loads(subprocess.run(command, cwd=here.parent, env=env, stdout=subprocess.PIPE, timeout=300).stdout)


@pytest.mark.parametrize("name", KERNEL_FAULTS)
def test_a_kernels_fault_is_found_at_its_line_and_its_twin_is_clean(device, name):
    pytest.importorskip("triton")
    report, twin = kernel_reports(device)[name]
    assert list(map(marked, report.findings)) == [KERNEL_FAULTS[name]], report.unchecked
    assert (twin.findings, twin.unchecked) == ((), ())


def test_a_kernel_that_indexes_with_a_float_is_given_no_other_values(device):
    if device == "cpu":
        pytest.skip("the interpreter has no IR to read")
    report, _ = kernel_reports(device)["index_from_a_float"]
    assert not report.findings and "floats into integers" in reasons(report)


def elementwise(device, pair, dtype, shape):
    return train(correct.function(*pair), torch.randn(shape, device=device).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", correct.RIGHT)
def test_a_right_gradient_is_confirmed(device, name, dtype):
    report = checked(elementwise, device, correct.RIGHT[name], dtype, (16, 32))
    assert not report.findings
    assert report.checked["gradients"] == 1 or (dtype == torch.bfloat16 and report.unchecked), report.unchecked


@pytest.mark.parametrize("shape", [(2, 3), (32, 64)])
@pytest.mark.parametrize("name", correct.MEANT)
def test_a_gradient_that_differs_on_purpose_is_no_fault(device, name, shape):
    report = checked(elementwise, device, correct.MEANT[name], torch.float32, shape)
    assert not report.findings and (report.unchecked or report.checked["gradients"])


@pytest.mark.parametrize("scene", correct.CHECKED, ids=lambda scene: scene.__name__)
def test_correct_work_is_checked_and_unchanged(device, scene):
    report = checked(scene, device)
    assert (report.findings, report.unchecked) == ((), ()) and report.checked["gradients"]


@pytest.mark.parametrize("scene", correct.LEFT_ALONE, ids=lambda scene: scene.__name__)
def test_what_cannot_be_run_again_is_listed_and_unchanged(device, scene):
    report = checked(scene, device)
    assert not report.findings and report.unchecked


def test_a_rerun_prints_and_logs_nothing(device, capsys, caplog):
    checked(correct.with_state, device)
    assert capsys.readouterr().out.count("forward") == len(caplog.records) == 4  # two calls, checked and unchecked


def test_a_call_over_the_budget_is_listed_but_an_overwrite_is_still_found(device, monkeypatch):
    monkeypatch.setenv(budget.VARIABLE, "0")
    report = checked(faults.missing_term, device, False)
    assert not report.findings and budget.VARIABLE in reasons(report)
    assert checked(faults.gradient_shared_with_a_residual, device, False).findings


def test_of_many_calls_only_some_are_checked_and_that_is_said(device, monkeypatch):
    monkeypatch.setattr(allowance, "ALWAYS_CALLS", 2)
    sine = correct.function(*correct.RIGHT["relu"])
    report = checked(lambda device: [train(sine, torch.randn(4, device=device) - 0.5) for _ in range(9)], device)
    assert report.checked["custom calls"] == 9 and 0 < report.checked["gradients"] <= 4
    assert "only some are checked" in reasons(report)


@pytest.mark.parametrize("name", ["clamp", "spike and leak"])
def test_an_estimator_is_no_fault_on_a_few_values_on_one_side_of_its_kink(device, name):
    for values in [0.6, 0.7, 0.9, 0.45], [-0.4, 0.1, 0.2, -0.9], [0.1, -0.2, 0.4999, 0.9]:
        scene = functools.partial(train, correct.function(*correct.MEANT[name]), torch.tensor(values, device=device))
        assert not checked(lambda device, scene=scene: scene(), device).findings


@pytest.mark.parametrize("with_autograd", [False, True])
def test_a_weight_that_the_forward_detaches_is_taken_for_a_constant(device, with_autograd):
    def scene(device, factor):
        return train(correct.self_weighted_loss(factor, with_autograd), torch.randn(6, 8, device=device))

    report = checked(scene, device, 1)
    assert not report.findings and "what the forward detaches" in reasons(report)
    assert [finding.details["cause"] for finding in checked(scene, device, 2).findings] == ["formula"]


def test_a_policy_gradient_is_listed_but_must_still_use_its_incoming_gradient(device):
    def scene(device, is_on_policy, uses_incoming=True):
        old, advantages = torch.randn(2, 6, 8, device=device)
        loss = correct.policy_loss(uses_incoming)
        return train(lambda x: loss(x, None if is_on_policy else old, advantages), torch.randn_like(old))

    report = checked(scene, device, True)
    assert not report.findings and "advantages" in reasons(report)
    assert checked(scene, device, False).checked["gradients"] == 1
    assert [one.details["cause"] for one in checked(scene, device, False, False).findings] == ["incoming_gradient"]


def test_a_penalty_in_the_gradient_alone_is_listed_and_excuses_nothing_else(device):
    def scene(device, *numbers):
        return train(lambda x: correct.Penalised.apply(x, *numbers), torch.randn(6, 8, device=device))

    report = checked(scene, device, 0.5, 0, 1)
    assert not report.findings and "a term in penalty" in reasons(report)
    assert checked(scene, device, 0.5, 0, 2).findings and checked(scene, device, 0, 0.5, 1).findings


def test_a_forward_that_goes_round_the_hook_is_inconclusive(device):
    x, weight = (torch.rand(shape, device=device, requires_grad=True) for shape in ((2, 4), (4,)))
    result = faults.rms_norm(fixed=False)(x, weight)
    session = GradientCheck()
    session.open()
    result.sum().backward()
    session.close()
    assert session.broken and "the forward of Norm went round" in reasons(session.report())
