"""Whatever value the course invites a learner to try is recorded by itself, and replays."""

import re
from pathlib import Path

import nbformat
import pytest
from replaying import replay

from faultlab import releases
from faultlab.capture import itinerary, session
from faultlab.casebook import Casebook, parameters

CHECKOUT = Path(__file__).resolve().parents[2]
CASES = Casebook(CHECKOUT).cases(everything=True)
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def words(text):
    return [word.rstrip(".") for word in re.findall(r"-?\w[\w.]*", text)]


def advertised(case):
    """Each (name, value) that a parameter's comment or row in the manual names, or that the prose gives with -p."""
    manual = (
        (CHECKOUT / "docs/parameters.md").read_text("utf-8").partition(f"## `{case.name}`")[2].partition("\n## ")[0]
    )
    for parameter in parameters.declared(case):
        if limits := case.parameters.get(parameter.name):
            row = re.search(rf"(?m)^\| `{parameter.name}` \|(.*)", manual)
            for text in parameter.help, row[1] if row else "":
                choices = releases(limits.toolchain, case.pin_folders) if limits.toolchain else limits.choices
                values = [choice for choice in choices if str(choice) in words(text)]
                values += [
                    word for word in words("".join(re.findall(r"\b[Tt]ry\b[^;:(]*", text))) if word[-1].isdigit()
                ]
                yield from ((parameter.name, value) for value in ([True, False] if limits.type == "bool" else values))
    prose = [cell.source for cell in nbformat.read(case.notebook, 4).cells if cell.cell_type == "markdown"]
    prose += [path.read_text("utf-8") for path in case.folder.glob("README.md")]
    for name, value in re.findall(r"-p (\w+) ([\w.]*\w)", "\n".join(prose)):
        if name in case.parameters:
            yield name, value


@every_case
def test_each_advertised_value_is_recorded_by_itself(case):
    defaults = parameters.defaults(case)
    recorded = [defaults | parameters.checked(case, values) for values in [{}, *case.recorded]]
    recorded = [{name: values[name] for name in defaults} for values in recorded]
    missing = {
        (name, value)
        for name, value in advertised(case)
        if defaults | parameters.checked(case, {name: value}) not in recorded
    }
    assert not missing
    assert all(limits.default is not None for limits in case.parameters.values()), "case.toml lacks a default"


@pytest.mark.parametrize(
    ("case", "values"),
    [
        pytest.param(case, values, id=f"{case.name}-{parameters.spelled(values)}")
        for case in CASES
        for values in [{}, *case.recorded]
    ],
)
def test_each_recorded_set_replays_and_none_is_out_of_date(case, values, monkeypatch, tmp_path):
    monkeypatch.setattr(session, "earlier_keys", lambda step: {})  # our own data is of today's instruments
    monkeypatch.setenv(itinerary.VARIABLE, str(taken := tmp_path / itinerary.FILE))
    printed = replay(case.notebook, **values)
    if case.ahead and not values:
        assert (case.folder / itinerary.FILE).read_text() == taken.read_text(), f"run `faultlab prune {case.name}`"
        assert {step.key for step in itinerary.read(case)} <= set(session.recordings(case).entries())
    if case.role == "case":
        assert f"Verdict: {'not ' * (values.get('expect') == 'clean')}reproduced." in printed
