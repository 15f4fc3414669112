"""Running a kernel of two tensors, `x` and `out`, under the guard on `ptx_machine`. `x` may be of any size."""

from functools import cache

from guard import ptx_machine
from guard.ptx_machine import fit

from faultlab.instruments.guard.layout import ROW, ROW_BYTES
from faultlab.instruments.guard.rewrite import Rewriter

X, OUT, ROWS = 2**40 - 64, 2**42, 2**46
CHECK = "setp.le.and.s64"  # runs once for each access that is checked in place


class Memory(dict):
    """Zeros inside the ranges. Reading anywhere else raises, and so does a global store, which reads first."""

    def __init__(self, *ranges):
        self.ranges, self.reads = ranges, []

    def __missing__(self, address):
        if not any(address in one for one in self.ranges):
            raise KeyError(address)
        self.reads.append(address)
        return 0


def run(ptx, size, numbers, memory=None, **options):
    """Findings as (line, byte offset, threads), the memory, and how many checks ran. `size` is in bytes."""
    guarded, layout = rewritten(ptx, **options)
    assert not layout.unchecked
    memory = memory or Memory()
    memory.ranges = range(X, X + size), range(OUT, OUT + 256), range(ROWS, ROWS + ROW_BYTES * len(layout.sites))
    executed = ptx_machine.launch(guarded, 1, [X, OUT, *numbers, 0, 0, size, 256, ROWS, ROWS], memory)
    found = []
    for n, site in enumerate(layout.sites):
        row = {name: ptx_machine.read(memory, ROWS + ROW_BYTES * n + 8 * word, 8) for word, name in enumerate(ROW[:6])}
        if row["written"]:
            found.append((site.frames[0].line, fit(row["offset"], "s64"), row["threads"]))
    return found, memory, executed[CHECK]


@cache
def rewritten(ptx, in_place=False):
    return Rewriter(ptx).rewrite({0: "x", 1: "out"}, in_place=in_place)


def same_as_in_place(ptx, size, numbers):
    """The shortcuts change no finding and no access. Returns the findings, and how many checks ran."""
    (found, memory, checks), (wanted, exact, _) = (run(ptx, size, numbers, in_place=way) for way in (False, True))
    assert (found, memory.reads) == (wanted, exact.reads)
    return found, checks
