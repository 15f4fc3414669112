import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faultlab import explain
from faultlab.errors import BadInput
from faultlab.readers.watch_log import parse_watch, read_dump, read_watch

FOLDER = Path(__file__).parents[1] / "formats" / "v1" / "watch"
LOG = (FOLDER / "watch.rank0.jsonl").read_bytes()


def test_version_1_opens():
    log, summary = read_watch(FOLDER), read_watch(FOLDER / "watch.rank0.summary.json")
    assert (log.diagnosis.cause, log.first_bad.rows.ranges, log.complete) == ("foreign write", ((8, 15),), True)
    assert (summary.diagnoses, summary.dumps, summary.steps) == (log.diagnoses, log.dumps, log.steps)
    assert (read_dump(FOLDER / log.dump.file)[8:16].view("int32") == -1).all()


@pytest.mark.parametrize("name", ["watch.rank0.jsonl", "watch.rank0.summary.json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_explain_recognises_a_log_by_its_content(name, encoding, tmp_path):
    (tmp_path / "renamed").write_text((FOLDER / name).read_text("utf-8"), encoding)
    assert explain(tmp_path / "renamed").finding.summary == read_watch(FOLDER).findings[0].summary


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_that_went_through_windows(encoding):
    content = LOG.decode().replace("\n", "\r\n").encode(encoding)
    assert parse_watch(content) == parse_watch(LOG)


def test_newer_versions_are_refused():
    with pytest.raises(BadInput, match="format version 2; upgrade"):
        parse_watch(LOG.replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(BadInput, match="format version 2; upgrade"):
        read_dump((FOLDER / "watch.rank0.dump.safetensors").read_bytes().replace(b'"version": "1"', b'"version": "2"'))


def test_damage_in_the_middle_is_not_passed_over():
    lines = LOG.splitlines(keepends=True)
    with pytest.raises(BadInput, match="line 3"):
        parse_watch(b"".join([*lines[:2], lines[2][:40] + b"\n", *lines[3:]]))


def test_an_unknown_kind_of_line_is_not_passed_over():
    with pytest.raises(BadInput, match="its type is 'Record'"):
        parse_watch(LOG.replace(b'"type": "record"', b'"type": "Record"'))


def test_a_missing_rank_is_unchecked(tmp_path):
    (tmp_path / "watch.rank0.jsonl").write_bytes(LOG.replace(b'"world_size": 1', b'"world_size": 4'))
    assert read_watch(tmp_path).unchecked[-1].what == "3 of 4 ranks"


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(LOG.index(b"\n"), len(LOG) - 2))
def test_a_log_cut_anywhere_keeps_its_whole_lines(size):
    log = parse_watch(LOG[:size])
    assert not log.complete and len(log.records) >= LOG[: LOG.rfind(b"\n", 0, size) + 1].count(b'{"type": "record"')
    assert log.records == parse_watch(LOG).records[: len(log.records)]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data(), st.sampled_from([None, "x", -1, 1.5, [], {}, [[]], True]))
def test_a_field_of_the_wrong_type_gives_a_message_or_a_usable_log(data, value):
    lines = list(map(json.loads, LOG.splitlines()))
    line = data.draw(st.sampled_from(lines))
    line[data.draw(st.sampled_from(sorted(line)))] = value
    with contextlib.suppress(BadInput):
        log = parse_watch("\n".join(map(json.dumps, lines)))
        assert all(record.bad >= -1 and record.elements >= 0 for record in log.records)
        assert all(finding.to_json()["kind"] == "non_finite" for finding in log.findings)
