"""Inductor's cache is shared by every copy and version of a program, and holds the source lines of the first."""

import json
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch

from faultlab.evidence.findings import Frame
from faultlab.hooks.inductor_buffers import on_allocation
from faultlab.hooks.inductor_lines import LaunchSite

PADDING = (Path(__file__).parents[1] / "planted/kernels/compiled_padding.py").read_text()
KERNEL = "def shift(x):\n    at = tl.arange(0, 8)\n    tl.store(x + at, 0)\n"


@pytest.mark.live
def test_a_finding_names_the_program_that_ran_whichever_filled_the_cache(cli, tmp_path):
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor"), "CUDA_VISIBLE_DEVICES": ""}
    for name, text in [("first.py", PADDING), ("second.py", PADDING), ("first.py", "\n\n" + PADDING)]:
        (tmp_path / name).write_text(text)
        done = cli("check", "--json", "--only", "kernels", "--", sys.executable, name, env=caches)
        found = json.loads(done.stdout)["findings"][0]
        assert (found["file"], found["line"]) == (str(tmp_path / name), text[: text.index("# BUG")].count("\n") + 1)
    assert len(list((tmp_path / "inductor/fxgraph").glob("*/*"))) == 1


def scaled(x, table):
    scale, shift = table.chunk(2)
    return x * scale + shift


@pytest.mark.live
def test_the_line_behind_a_buffer_of_a_backward_graph():
    sites = {}
    undo = on_allocation(lambda buffer: sites.update({tuple(buffer.shape): LaunchSite.at(sys._getframe())}))
    try:
        torch.compile(scaled)(torch.ones(5, 8), torch.ones(2, 8, requires_grad=True)).sum().backward()
    finally:
        undo()
    assert sites[2, 8].allocations() == []
    assert sites[2, 8].makers("float32[2, 8]") == [Frame("scaled", __file__, scaled.__code__.co_firstlineno + 1)]


@pytest.fixture
def files(tmp_path, monkeypatch):
    """`files(path, text, imported=...)` writes one."""

    def write(path, text, *, imported=False):
        (file := tmp_path / path).parent.mkdir(exist_ok=True)
        file.write_text(text)
        if imported:
            monkeypatch.setitem(sys.modules, path, module := ModuleType(path))
            module.__file__ = str(file)
        return str(file)

    return write


@pytest.mark.parametrize(
    ("text", "lines"),
    [("y = empty()\n", [1]), ("\ny = empty()\n", [2]), ("\ny = empty()\ny = empty()\n", []), ("z = empty()\n", [])],
)
def test_a_node_of_another_checkout_is_found_in_the_imported_module_or_not_at_all(files, text, lines):
    theirs, ours = files("a/layers.py", "y = empty()\n"), files("b/layers.py", text, imported=True)
    site = LaunchSite(graph=f"  # File: {theirs}:1 in pad, code: y = empty()\n  empty: f32[4] = aten.empty()\n")
    assert site.allocations() == [Frame("pad", ours, line) for line in lines]


def test_a_handwritten_kernel_of_another_checkout_is_found_in_the_imported_module(files):
    theirs, ours = files("a/ops.py", KERNEL), files("b/ops.py", "\n" + KERNEL, imported=True)
    wrapper = files("wrapper.py", f"# Original path: {theirs}:1\nshift_0 = compiled()\nshift_0.run(x)\n")
    generated = Frame(file=files("generated.py", "import triton\n" * 5 + KERNEL), line=8)
    assert LaunchSite(wrapper=Frame(file=wrapper, line=3)).user_lines(generated) == [Frame(file=ours, line=4)]
