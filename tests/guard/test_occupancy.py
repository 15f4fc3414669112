"""A twin is held to its original's occupancy only where that is at stake, and costs no spill."""

import re

import pytest

from faultlab.instruments.guard.occupancy import Loaded, fitted


def limits_tried(threads, original, twin, spills=0):
    """The register limit of each build, 0 for none, and that of the one that is kept."""
    tried = []

    def load(ptx):
        tried.append(limit := int(re.search(r"\.maxnreg (\d+)|\Z", ptx)[1] or 0))
        return Loaded(limit, limit or twin, 24 + spills * bool(limit))

    return tried, fitted(f".entry k()\n.reqntid {threads}\n{{\n}}", original, load).function


@pytest.mark.parametrize(
    ("threads", "original", "twin", "limit"),
    [(512, 32, 40, 32), (256, 111, 130, 128), (128, 70, 80, 72), (128, 18, 33, 32), ("128, 1, 1", 166, 170, 168)],
)
def test_the_limit_is_the_highest_that_keeps_the_blocks(threads, original, twin, limit):
    assert limits_tried(threads, original, twin) == ([0, limit], limit)
    assert limits_tried(threads, original, twin, spills=8) == ([0, limit], 0)


@pytest.mark.parametrize(
    ("threads", "original", "twin"), [(256, 111, 128), (256, 168, 255), (128, 14, 32), (128, 0, 99), (1024, 33, 64)]
)
def test_a_twin_that_loses_no_block_is_built_once(threads, original, twin):
    assert limits_tried(threads, original, twin) == ([0], 0)


def test_the_kernels_own_limit_stands():
    assert limits_tried("128\n.maxnreg 64", 32, 64) == ([64], 64)
