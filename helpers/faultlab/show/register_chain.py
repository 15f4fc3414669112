"""A chain of registers as a table: from a bad address, back through the instructions that made it."""

from collections.abc import Sequence
from html import escape
from itertools import pairwise
from typing import NamedTuple

from faultlab.evidence.chain import Chain, Link
from faultlab.evidence.code import Ptx
from faultlab.show.display import Display
from faultlab.show.tables import html_table, table
from faultlab.show.text import one_line, shortened

_DITTO = '"'
_VERDICTS = {"wrong": "WRONG", "inherited": "inherited", "agrees": "agrees", None: ""}


class _Row(NamedTuple):
    offset: str
    sass: str
    values: list[str]  # each lane's result, the PTX's, and the verdict
    ptx: str
    place: str
    code: str  # the line of source at `place`, if it is known


def chain(
    links: Chain,
    *,
    lanes: Sequence[int] | None = None,
    ptx: Ptx | None = None,
    source: str | None = None,
    most: int = 60,
) -> Display:
    """One row for each link, newest first, with its result in each of `lanes` (by default the chain's own).

    `ptx` sets the PTX beside the SASS. `source` is the text of the kernel's file; without it, rows give a file and a
    line number. Columns with nothing in them are left out.
    """
    lanes = [links.lane] if lanes is None else lanes
    lines = (source or "").split("\n")
    kernel_file = links.links[0].instruction.file

    def row(link: Link) -> _Row:
        instruction = link.instruction
        origin = link.ptx or (ptx.at(instruction.ptx_line) if ptx else None)
        place, code = f"{instruction.file.rsplit('/', 1)[-1]}:{instruction.line}" if instruction.file else "", ""
        if source and instruction.file == kernel_file and 0 < (instruction.line or 0) <= len(lines):
            place, code = f"{instruction.line}: ", lines[(instruction.line or 0) - 1].strip()
        results = [_number(link.results[lane] if lane < len(link.results) else None) for lane in lanes]
        ptx_text = origin.text.replace("[ ", "[").replace(" ]", "]") if origin else ""
        values = [*results, _number(link.meant), _VERDICTS[link.status] if link.meant is not None else ""]
        return _Row(f"{instruction.offset:#06x}", instruction.text, values, ptx_text, place, code)

    headings = [f"lane {lane}" for lane in lanes]
    headings += ["by the PTX" if list(lanes) == [links.lane] else f"lane {links.lane} by the PTX", "verdict"]
    rows = [row(link) for link in links.links[:most]]
    more = f"... and {len(links.links) - most} more" if links.links[most:] else ""
    return Display(_text(rows, headings, more), {"text/html": _html(rows, headings, more)})


def _text(rows: Sequence[_Row], headings: Sequence[str], more: str) -> str:
    """A line for each link."""
    columns = ["offset", "SASS", *headings, "PTX", "source"]
    grid = [[row.offset, row.sass, *row.values, row.ptx, row.place + shortened(row.code, 24)] for row in rows]
    for above, cells in reversed(list(pairwise(grid))):
        cells[-2:] = [
            _DITTO if cell and cell == same else cell for cell, same in zip(cells[-2:], above[-2:], strict=True)
        ]
    filled = [index for index in range(len(columns)) if any(cells[index] for cells in grid)]
    if more:
        grid.append(["", more, *[""] * (len(columns) - 2)])
    return table([[cells[index] for index in filled] for cells in grid], [columns[index] for index in filled]).text


def _html(rows: Sequence[_Row], headings: Sequence[str], more: str) -> str:
    """One wide column, so that it fits a narrow window: the PTX goes under its SASS, and the source heads its rows."""
    filled = [index for index in range(len(headings)) if any(row.values[index] for row in rows)]

    def safe(text: str) -> str:
        return escape(one_line(text))

    body, place = [], ""
    for row in rows:
        if row.place != place:
            heading = f"line {row.place}{shortened(row.code, 120)}" if row.code else row.place or "no line of source"
            body.append([f"<b>{safe(heading)}</b>"])
        place = row.place
        instruction = f"<code>{safe(row.sass)}</code>" + (f"<br><small>{safe(row.ptx)}</small>" if row.ptx else "")
        values = (row.values[index] for index in filled)
        body.append([row.offset, instruction, *(f"<b>{one}</b>" if one == "WRONG" else one for one in values)])
    if more:
        body.append([more])
    name = "SASS, over its PTX" if any(row.ptx for row in rows) else "SASS"
    return html_table(["offset", name, *(safe(headings[index]) for index in filled)], body)


def _number(value: int | None) -> str:
    """Small values are counts and indices, which read best in decimal; large ones are addresses and bit patterns."""
    return "" if value is None else str(value) if value < 0x1000 else hex(value)
