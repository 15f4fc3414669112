"""A program that fails under memcheck with the caching allocator off is run again with it on."""

import json
import sys

import pytest

pytestmark = pytest.mark.gpu

PROGRAM = """\
import os, sys, torch
print(torch.ones(4, device="cuda").sum().item())
sys.exit({fails})
"""


@pytest.mark.parametrize(
    ("fails", "reason"),
    [('"PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ', "off, so memcheck ran with it on"), ("True", "off or on")],
)
def test_the_allocator_is_blamed_only_if_it_makes_the_difference(cli, tmp_path, fails, reason):
    (tmp_path / "program.py").write_text(PROGRAM.format(fails=fails))
    data = json.loads(cli("check", "--json", "--only", "memcheck", "--", sys.executable, "program.py").stdout)
    (why,) = [item["why"] for item in data["unchecked"] if "memory pool" in item["what"]]
    assert reason in why
