"""The planted bugs, their twins and correct work, in one child for each group: interpreted on the CPU, and on a GPU."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PLANTED = {path.stem: path for path in sorted((HERE.parent / "planted" / "kernels").glob("*.py"))}
WORK = {name: group for group, name in re.findall(r"@work\((\w*)\)\ndef (\w+)", (HERE / "correct_work.py").read_text())}
GROUPS = WORK | {
    name: "ON_GPU"
    if "Needs a GPU" in (text := path.read_text())
    else "SLOW" * ("compile" in text or "custom_op" in text)
    for name, path in PLANTED.items()
}
CRASHES = "kept_for_alignment"  # it ruins its process's GPU context, so it goes last


def cases(names):
    for name in names:
        if GROUPS[name] != "ON_GPU":
            yield pytest.param(name, "cpu", marks=[pytest.mark.live] if GROUPS[name] else [])
        yield pytest.param(name, "cuda", marks=pytest.mark.gpu)


@functools.cache
def outcomes(device, group):
    names = sorted((name for name in GROUPS if GROUPS[name] == group), key=CRASHES.__eq__)
    runs = [run for name in names for run in ([f"{name}:fixed", name] if name in PLANTED else [name])]
    env = os.environ | ({"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    command = [sys.executable, HERE / "run_checked.py", *runs]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    reports = {report["name"]: report for report in map(json.loads, re.findall(r"(?m)^\{.*", done.stdout))}
    assert list(reports) == runs, done.stderr
    return reports


def marked(name, mark):
    lines = enumerate(PLANTED[name].read_text().splitlines(), 1)
    return {number: text.partition(mark)[2].strip() for number, text in lines if mark in text}


def assert_clean(report):
    assert (report.get("error"), report["findings"], report["broken"], report["right"]) == (None, [], False, True)


@pytest.mark.parametrize(("name", "device"), list(cases(PLANTED)))
def test_a_planted_bug_is_found_at_its_line_and_its_twin_is_clean(name, device):
    reports = outcomes(device, GROUPS[name])
    first = reports[name]["findings"][0]
    assert (first["file"], {first["line"]: first["kind"]}) == (str(PLANTED[name]), marked(name, "# BUG:"))
    assert marked(name, "# RELATED").keys() <= {site["line"] for site in first["related"]}
    assert_clean(reports[f"{name}:fixed"])


@pytest.mark.parametrize(("name", "device"), list(cases(WORK)))
def test_correct_work_is_clean_and_gives_the_result_that_it_gives_unchecked(name, device):
    report = outcomes(device, GROUPS[name])[name]
    assert_clean(report)
    assert any(report["checked"].values())


@pytest.mark.parametrize(("name", "words"), [("counted_too_soon", "Store first"), ("lost_update", "tl.atomic_add")])
def test_the_advice_fits_the_race(name, words):
    assert words in outcomes("cpu", "")[name]["findings"][0]["next_steps"][0]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("pointers_from_a_table", "does not come from a tensor argument"),
        ("a_load_that_is_masked_away", "the order changed nothing"),
        ("sums_under_locks", "has no warps"),
        ("buffers_filled_in_other_ways", "only a part was taken"),
        ("a_transposed_view_as_one_flat_run", "as one flat run"),
        ("a_layout_that_is_asserted", "looks at layouts"),
    ],
)
def test_what_cannot_be_decided_is_listed(name, words):
    assert any(words in item["why"] for item in outcomes("cpu", "")[name]["unchecked"])


@pytest.mark.live
def test_a_small_argument_is_searched_whole_when_the_others_are_sampled():
    short_log = "from faultlab.instruments.kernels.races import rehearsals; rehearsals.MAX_RECORDS = 512"
    code = f"{short_log}; import json, run_checked; print(json.dumps(run_checked.checked('length_bumped_in_place')))"
    env = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    report = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=HERE, env=env, timeout=300))
    assert any("sampled" in item["why"] for item in report["unchecked"])
    assert {one["line"]: one["kind"] for one in report["findings"]} == marked("length_bumped_in_place", "# BUG:")
