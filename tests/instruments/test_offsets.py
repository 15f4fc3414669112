"""Which arithmetic in a kernel's source is blamed for an offset that leaves 32 bits."""

import itertools
import textwrap

import pytest
import torch

from faultlab.evidence.findings import Frame
from faultlab.instruments import offsets

HEAD = "def kernel(x, pages, wide_pages, stride, WIDTH: tl.constexpr, WIDE: tl.constexpr = True):\n"
GIVEN = {
    "x": torch.half,
    "pages": torch.int32,
    "wide_pages": torch.int64,
    "stride": 2**20,
    "WIDTH": 2**11,
    "WIDE": False,
}
ROW = "row = tl.program_id(0)\n"
numbers = itertools.count()


def blamed(folder, body, **given):
    """For the access through `x` on the last line, in program 4096."""
    text = HEAD + textwrap.indent(body, "    ")
    (path := folder / f"kernel{next(numbers)}.py").write_text(text)
    access = [Frame(file=str(path), line=len(text.splitlines()))]
    term = offsets.overflowing(offsets.terms(Frame("kernel", str(path), 1), GIVEN | given, access, "x", (4096, 1, 0)))
    assert term is None or term.text in text.splitlines()[term.place.line - 1]
    return term and term.text


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (ROW + "x += row * stride\ntl.load(x + tl.arange(0, 8) * WIDTH)", "row * stride"),
        (ROW + "first = row * WIDTH\nat = (first + 3) * WIDTH\ntl.load(x + at + 1)", "(first + 3) * WIDTH"),
        (ROW + "a, b = row // 4, row % 4\nat = b * stride + a * stride * 2\ntl.load(x + at)", "a * stride * 2"),
        (ROW + "half = row // 4 * stride\nat = half + half\ntl.store(x + at, 0)", "half + half"),
        ("i = tl.arange(0, 4096)\nat = i[:, None] * stride\ntl.load(x + at.to(tl.int64))", "i[:, None] * stride"),
        ("for n in range(WIDTH + 2):\n    at = n * stride\n    tl.load(x + at)", "n * stride"),
        ("page = tl.load(pages)\nx += page * 4\nx += page * stride\ntl.load(x)", "page * stride"),
        (ROW + "start = x + row * stride\nhelper(start, 3)", "row * stride"),
        (ROW + "if WIDE:\n    row = row.to(tl.int64)\ntl.load(x + row * stride)", "row * stride"),
        (ROW + "tl.load(x + row.to(tl.int64) * stride)", None),
        (ROW + "tl.load(x + tl.cast(row, tl.int64) * stride)", None),
        (ROW + "tl.load(x + row * WIDTH)", None),
        (ROW + "tl.load(x + row * (WIDTH * WIDTH * WIDTH))", None),
        (ROW + "tl.load(x + WIDTH * WIDTH * WIDTH + row)", None),
        ("tl.load(x + tl.load(wide_pages) * stride)", None),
        ("tl.load(x + helper() * stride)", None),
        (ROW + "tl.store(x + row, tl.load(pages + row * stride))", None),
    ],
)
def test_the_term_that_overflows(tmp_path, body, text):
    assert blamed(tmp_path, body) == text


@pytest.mark.parametrize("wide", [True, None], ids=["given", "left to its default"])
def test_a_cast_that_may_have_run_is_believed(tmp_path, wide):
    assert not blamed(tmp_path, ROW + "if WIDE:\n    row = row.to(tl.int64)\ntl.load(x + row * stride)", WIDE=wide)
