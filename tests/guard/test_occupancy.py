"""Which build of a twin is kept, when its registers cost it blocks."""

import re

import pytest

from faultlab.instruments.guard.occupancy import Loaded, fitted

IN_PLACE = -1


def limits_tried(threads, original, twin, spills=0, room=99, in_place=255):
    """The register limit of each build, 0 for none, and that of the one that is kept."""
    tried = []

    def load(ptx):
        tried.append(limit := int(re.search(r"\.maxnreg (\d+)|\Z", ptx)[1] or 0) if ptx else IN_PLACE)
        return Loaded(limit, (limit or twin) if ptx else in_place, 24 + spills * (limit > 0))

    return tried, fitted(f".entry k()\n.reqntid {threads}\n{{\n}}", str, load, original, room).function


@pytest.mark.parametrize(
    ("threads", "original", "twin", "limit"),
    [(512, 32, 40, 32), (256, 111, 130, 128), (128, 70, 80, 72), (128, 18, 33, 32), ("128, 1, 1", 166, 170, 168)],
)
def test_the_limit_is_the_highest_that_keeps_the_blocks(threads, original, twin, limit):
    assert limits_tried(threads, original, twin) == ([0, limit], limit)
    assert limits_tried(threads, original, twin, spills=8)[1] == 0


@pytest.mark.parametrize(
    ("threads", "original", "twin"), [(256, 111, 128), (256, 168, 255), (128, 14, 32), (128, 0, 99), (1024, 33, 64)]
)
def test_a_twin_that_loses_no_block_is_built_once(threads, original, twin):
    assert limits_tried(threads, original, twin) == ([0], 0)


def test_blocks_that_shared_memory_has_no_room_for_are_no_loss():
    assert limits_tried(128, 166, 175, room=2) == ([0], 0)
    assert limits_tried(128, 64, 175, room=3) == ([0, 168], 168)


@pytest.mark.parametrize(("in_place", "kept"), [(80, IN_PLACE), (128, 0)])
def test_shortcuts_are_given_up_only_for_many_more_blocks(in_place, kept):
    assert limits_tried(128, 80, 167, spills=8, in_place=in_place) == ([0, 80, IN_PLACE], kept)


def test_the_kernels_own_limit_stands():
    assert limits_tried("128\n.maxnreg 64", 32, 64) == ([64], 64)
