"""Tables that need no style or script, so that they read the same in JupyterLab, on GitHub and in a terminal."""

from collections.abc import Iterable, Sequence
from html import escape

from faultlab.evidence.findings import Frame
from faultlab.show.display import Display
from faultlab.show.text import plain, shortened


def table(rows: Iterable[Sequence[object]], columns: Sequence[str], *, code: Sequence[str] = ()) -> Display:
    """A table of `rows`. The columns named in `code` are set in a fixed-width font."""
    head = [plain(column) for column in columns]
    body = [["" if cell is None else plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(head, *body, strict=True)]
    lines = [head, ["-" * width for width in widths], *body]
    text = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def cell(name: str, value: str) -> str:
        return f"<code>{escape(value)}</code>" if name in code and value else escape(value)

    return Display(text, {"text/html": html_table(map(escape, head), (map(cell, columns, row) for row in body))})


def html_table(head: Iterable[str], body: Iterable[Iterable[str]]) -> str:
    """The cells are HTML already. A row of one cell spans the table."""
    rows = [list(row) for row in (head, *body)]
    width = max(map(len, rows))

    def line(cells: list[str], tag: str) -> str:
        span = f' colspan="{width}"' if len(cells) == 1 < width else ""
        opening = f'<{tag}{span} align="left" style="text-align:left">'
        return f"<tr>{''.join(f'{opening}{cell}</{tag}>' for cell in cells)}</tr>"

    lines = "".join(f"{line(row, 'td')}\n" for row in rows[1:])
    return (
        '<table class="tex2jax_ignore mathjax_ignore" style="table-layout:auto">\n'
        f"<thead>{line(rows[0], 'th')}</thead>\n<tbody>\n{lines}</tbody></table>"
    )


def frames(stack: Iterable[Frame], *, width: int = 90) -> Display:
    """A call stack, innermost frame first."""

    def row(frame: Frame) -> tuple[str, str]:
        function = frame.function or "??"
        place = f"{frame.file}:{frame.line}" if frame.file and frame.line else frame.file or frame.module or ""
        return shortened(function, width), place.rsplit("/", 1)[-1]

    return table(map(row, stack), ["function", "where"], code=["function", "where"])
