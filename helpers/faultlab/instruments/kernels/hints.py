"""Whether a kernel's hints to the compiler are true. On a GPU, a hint is at fault only if it changes the results."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from faultlab.evidence.findings import Finding
from faultlab.hooks import hints
from faultlab.hooks.frames import program_frames
from faultlab.hooks.kernels import Kernel, Launch, Start
from faultlab.instruments.kernels import describe
from faultlab.instruments.kernels.races.rehearsals import Rehearser
from faultlab.instruments.kernels.shadows import agree

_WIDEST = 16  # no vector has more elements, so the compiler makes no use of a larger factor


@contextmanager
def interpreted(kernel: Kernel, found: list[Finding]) -> Iterator[None]:
    """The interpreter ignores hints, so in this block the first false `tl.multiple_of` is added to `found`."""

    def claimed(values: Any, factor: int) -> None:
        firsts = values[np.append(True, np.diff(values) != 1)]  # of each run of consecutive values
        if not found and len(false := firsts[firsts % np.gcd(factor, _WIDEST).astype(firsts.dtype) != 0]):
            words = f"that a value is a multiple of {factor}, but it leaves a remainder of {int(false[0]) % factor}"
            found.append(describe.false_hint(kernel, program_frames()[0], words))

    undo = hints.on_multiple_of(claimed)
    try:
        yield
    finally:
        undo()


class Hints:
    """Those of one compiled kernel."""

    def __init__(self, rehearser: Rehearser) -> None:
        self._rehearser, self._kernel = rehearser, rehearser.kernel
        self._lines = [] if describe.is_generated(self._kernel) else hints.hinted_lines(self._kernel.code("ttir"))
        self._plain: Start | None = None

    def check(self, launch: Launch) -> Finding | None:
        kernel, rehearser, lines = self._kernel, self._rehearser, self._lines
        if not lines:
            return None
        self._lines = []  # unless it goes well
        rehearser.require_same_results()
        self._plain = self._plain or hints.without(kernel, lines)
        self._lines = lines
        right = rehearser.results(self._plain, launch)
        if agree(right, rehearser.results(kernel.start, launch)) or not agree(
            right, rehearser.results(self._plain, launch)
        ):
            return None
        self._lines = []
        cures = (one for one in lines if agree(right, rehearser.results(hints.without(kernel, [one]), launch)))
        culprit = next(cures, lines[0]) if len(lines) > 1 else lines[0]
        where = hints.source_of(kernel.code("ttir"), culprit, kernel.source.file)
        return describe.false_hint(kernel, where, "something that is false: without the hint, its results change")
