"""When the register tracer runs the command again. The debugger's answers are scripted, as the mishaps are rare."""

import pytest

from faultlab.analysis.register_stops import plan_stops
from faultlab.analysis.slice import backward_slice
from faultlab.capture import tracer
from faultlab.errors import Inconclusive
from faultlab.readers.sass import read_sass
from faultlab.tracing.registers import _Session

LOOP = """\
Function : gather
/*0000*/ IADD3 R2, R2, 0x4, RZ ;
/*0010*/ LDG.E R6, desc[UR4][R2.64] ;
/*0020*/ @P0 BRA 0x0 ;
/*0030*/ EXIT ;
"""


def faulted(visits, warp=1):
    return {"reached": False, "visits": visits, "fault": {"block": [0, 0, 0], "warp": warp}}


def reached(visits, unmapped):
    return {"reached": True, "visits": visits, "addresses": [4096], "unmapped": unmapped}


@pytest.fixture
def read(monkeypatch, tmp_path):
    def read(*answers):
        left, asked = list(answers), []
        monkeypatch.setattr(tracer, "ask_debugger", lambda _, ask, *rest: (asked.append(ask) or left.pop(0), None))
        kernel = read_sass(LOOP).kernel()
        sliced = backward_slice(kernel, 0x10)
        target = {"block": [0, 0, 0], "warp": 1, "launch": 1, "pc": 0x10}
        target, seen = _Session([], tmp_path, None).read(target, plan_stops(sliced), sliced.start, None, True)
        assert not left
        return target["warp"], seen["visits"], [ask["hold"] for ask in asked[:1] + asked[-1:]]

    return read


def test_two_runs_do_when_they_agree(read):
    assert read(faulted(5), reached(5, [0])) == (1, 5, [False, False])


@pytest.mark.parametrize(
    ("mishap", "warp"),
    [([faulted(5), faulted(4)], 1), ([faulted(4), reached(4, [])], 1), ([faulted(2, warp=3)], 3)],
    ids=["the reading missed a pass", "the count missed a pass", "another warp faulted first"],
)
def test_after_a_mishap_it_holds_the_other_warps_and_reads_the_bad_pass(read, mishap, warp):
    assert read(*mishap, faulted(5, warp), reached(5, [0])) == (warp, 5, [False, True])


def test_a_fault_that_no_address_explains_is_tried_only_once_more(read):
    assert read(*[faulted(5), reached(5, [])] * 2) == (1, 5, [False, True])


def test_it_gives_up_after_three_tries(read):
    with pytest.raises(Inconclusive, match="4 times when the GPU faulted"):
        read(*[faulted(5), faulted(4)] * 3)
