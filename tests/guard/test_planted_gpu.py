"""The guard on the planted bugs, their correct twins and a compiled transformer."""

import runpy
import tomllib
from pathlib import Path

import pytest

import faultlab

pytestmark = pytest.mark.gpu
ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = sorted((ROOT / "tests/planted/guard").glob("*.py"))
OFFSETS = tomllib.loads((ROOT / "tests/planted/guard/offsets.toml").read_text())


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_twin_is_silent_and_the_bug_is_named(script):
    import torch

    run = runpy.run_path(str(script))["run"]
    plain, expected = run(fixed=True)
    torch.testing.assert_close(plain, expected)
    with faultlab.guard() as silent:
        guarded, _ = run(fixed=True)
    assert torch.equal(guarded, plain)
    assert silent.report.checked["launches"] and not silent.unchecked

    with pytest.raises(faultlab.FaultlabError) as raised, faultlab.guard():
        run(fixed=False)
    (found,) = raised.value.findings
    line = script.read_text().splitlines()[found.line - 1]
    assert found.file == str(script) and line.endswith(f"# BUG: {found.tensor}")
    assert found.details["element_offset"] == OFFSETS[script.stem]
    assert f"{script}:{found.line}" in str(raised.value)
    overflows = [script.read_text().splitlines()[site.line - 1] for site in found.related if site.role == "overflow"]
    assert [text.split()[0] for text in overflows] == ["start"] * (script.stem == "int32_overflow")


def test_a_compiled_training_step_is_silent_and_gives_the_same_bits():
    import torch

    make = runpy.run_path(str(ROOT / "benchmarks/guard_workloads.py"))["TrainingStep"]
    plain, guarded = make(), make()
    losses = [plain(), plain()]
    with faultlab.guard() as guard:
        assert [guarded(), guarded()] == losses
    assert losses[1] < losses[0]
    assert all(map(torch.equal, plain.weights, guarded.weights))
    assert guard.report.checked["kernels"] > 10
    assert [item for item in guard.unchecked if not item.what.startswith("gaps")] == []
