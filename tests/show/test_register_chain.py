import re

from faultlab import show
from faultlab.evidence.chain import Chain, Link
from faultlab.evidence.code import Instruction, PtxInstruction


def link(offset, line, status, name="R1"):
    instruction = Instruction(offset, "IADD3", (name, "R2"), file="k.py", line=line)
    ptx = PtxInstruction(1, "add.s32", (name, "%r2"))
    return Link(instruction, (), (), results=(7,), ptx=ptx, meant=8, status=status)


CHAIN = Chain((link(0x30, 2, "inherited"), link(0x20, 2, "inherited"), link(0x10, 1, "wrong")))


def cells(shown):
    rows = re.findall(r"<tr>(.*?)</tr>", shown.rich["text/html"])
    return [
        [re.sub("<.*?>", " ", cell).split() for cell in re.findall(r"<t[dh] .*?>(.*?)</t[dh]>", row)] for row in rows
    ]


def test_a_line_of_source_heads_its_rows_and_the_ptx_shares_a_cell_with_its_sass():
    rows = cells(show.chain(CHAIN, source="k = start + 17\nw = k - 1"))
    assert [len(row) for row in rows] == [5, 1, 5, 5, 1, 5]
    assert [" ".join(row[0]) for row in rows if len(row) == 1] == ["line 2: w = k - 1", "line 1: k = start + 17"]
    assert [" ".join(cell) for cell in rows[-1]] == ["0x0010", "IADD3 R1, R2 add.s32 R1, %r2", "7", "8", "WRONG"]


def test_without_the_source_the_file_heads_the_rows_and_what_is_cut_is_counted():
    rows = cells(show.chain(CHAIN, most=1))
    assert [" ".join(row[0]) for row in rows[1:]] == ["k.py:2", "0x0030", "... and 2 more"]


def test_the_plain_text_has_a_line_for_each_link():
    assert len(show.chain(CHAIN).text.splitlines()) == 2 + len(CHAIN.links)


def test_instructions_and_source_stay_text():
    html = show.chain(Chain((link(0, 1, "wrong", "<img>\x1b]0;"),)), source="<script>").rich["text/html"]
    assert "&lt;img&gt;" in html and not re.search("<img|<script|\x1b", html)
