import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from faultlab import Lab
from faultlab.casebook import find_casebook, parameters
from faultlab.errors import BadInput

QUICK = settings(
    derandomize=True, max_examples=80, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
LIMITS = '[parameters]\nflag = { type = "bool" }\nrate = { type = "float", max = 1 }\nptxas = { toolchain = "ptxas" }\n'


@pytest.fixture
def toml(toy):
    path = toy / "casestudies" / "toy" / "case.toml"
    path.write_text(path.read_text().replace("[parameters]\n", LIMITS))
    return path


@pytest.mark.parametrize(
    ("name", "given_value", "value"),
    [
        ("flag", "false", False),
        ("flag", True, True),
        ("size", "2e3", 2000),
        ("size", "0x10", 16),
        ("size", 7.0, 7),
        ("bits", "64", 64),
        ("rate", "0.5", 0.5),
        ("ptxas", "12.8.93", "12.8.93"),
    ],
)
def test_values_get_their_proper_types(toml, name, given_value, value):
    converted = parameters.checked(find_casebook().case("toy"), {name: given_value})[name]
    assert (converted, type(converted)) == (value, type(value))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("flag", "maybe", "true or false"),
        ("size", "0", "an integer from 1 up to 1000000"),
        ("size", "1.5", "an integer"),
        ("size", "inf", "an integer"),
        ("size", True, "an integer"),
        ("rate", "nan", "a number up to 1"),
        ("bits", "3", "one of 32, 64"),
        ("ptxas", 12.8, "12.8.61, 12.8.93"),
        ("sise", "3", "Did you mean size?"),
        ("expect", "crash", "one of bug, clean, any"),
    ],
)
def test_a_bad_value_is_told_what_is_allowed(toml, name, value, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        parameters.checked(find_casebook().case("toy"), {name: value})


@QUICK
@given(st.sampled_from(["flag", "rate", "size", "bits", "ptxas"]), st.text() | st.floats() | st.integers())
def test_any_value_is_refused_or_converts_to_a_fixed_point(toml, name, value):
    case = find_casebook().case("toy")
    try:
        converted = parameters.checked(case, {name: value})
    except BadInput:
        return
    assert parameters.checked(case, converted) == converted


def test_a_parameter_may_be_annotated_as_papermill_allows(toy):
    case = find_casebook().case("toy")
    plain = parameters.declared(case)
    case.notebook.write_text(case.notebook.read_text().replace("size = 50000", "size: int = 50000"))
    assert parameters.declared(case) == plain


def test_the_notebook_mends_what_papermill_passed_and_refuses_a_misspelling(toml):
    notebook = {"flag": "false", "size": 5, "In": ['# Parameters\nflag = "false"\n']}
    Lab("toy").check_parameters(notebook)
    assert notebook["flag"] is False
    with pytest.raises(BadInput, match="no parameter 'sise'"):
        Lab("toy").check_parameters({"sise": 5, "In": ["# Parameters\nsise = 5\n"]})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version = 1"),
        ("title =", "titel =", "unknown key, 'titel'"),
        ("needs = []", 'needs = "gpu"', "must be of type list"),
        ('notebook = "toy.ipynb"', "", "lacks 'notebook'"),
        ("min = 1,", "min = ,", "line"),
    ],
)
def test_a_mistake_in_case_toml_is_named(toml, old, new, message):
    toml.write_text(toml.read_text().replace(old, new))
    with pytest.raises(BadInput, match=f"case.toml.*{message}"):
        find_casebook().case("toy")


@QUICK
@given(st.data())
def test_any_edit_to_case_toml_is_read_or_refused(toml, data):
    text = toml.read_text()
    at = data.draw(st.integers(0, len(text)))
    toml.write_text(
        text[:at] + data.draw(st.text('[]{}="1.a\n', max_size=3)) + text[at + data.draw(st.integers(0, 30)) :]
    )
    try:
        assert find_casebook().case("toy").name == "toy"
    except BadInput as error:
        assert "case.toml" in str(error)
    finally:
        toml.write_text(text)


def test_the_casebook_is_the_variable_else_the_nearest_else_the_installed_one(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_casebook().root == toy
    monkeypatch.delenv("FAULTLAB_HOME")
    assert "phi_segfault" in find_casebook().names()
    with pytest.raises(BadInput, match="read-only"):
        Lab("phi_segfault", mode="record")
    monkeypatch.chdir(toy / "notebooks")
    assert find_casebook().root == toy
