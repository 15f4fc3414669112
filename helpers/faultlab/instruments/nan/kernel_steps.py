"""Following bad values through one interpreted launch, as far as the first store of one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from faultlab.evidence.findings import Frame
from faultlab.hooks.kernel_replay import BYTE_TYPES, Block, Observer, kernel_frames
from faultlab.instruments.nan import causes
from faultlab.instruments.nan.scans import FINITE, INF, NAN

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"} | BYTE_TYPES
_NOTE = "faultlab_step"


class Step(NamedTuple):
    """The operation inside a kernel that made values as bad as `level` out of better ones."""

    name: str
    level: int
    frames: tuple[Frame, ...]
    dtype: str
    exact: tuple[float, ...] = ()
    peak: float = 0.0
    earlier: "Step | None" = None
    is_constant: bool = False


def first_bad_store(wanted: int) -> Observer:
    """Answers with the step behind the first stored value that is as bad as `wanted`."""
    import numpy as np

    def level_of(block: Block) -> int:
        return FINITE if np.isfinite(block.values).all() else NAN if np.isnan(block.values).any() else INF

    def step_of(block: Block) -> Step | None:
        if not (level := level_of(block)):
            return None
        return block.notes.get(_NOTE) or Step("constant", level, kernel_frames(), "", is_constant=True)

    def newly_bad(level: int, operands: Sequence[Block], result: Block) -> Any:
        """Where the result is worse than the operands. Lane by lane, so that a mask of -inf hides no overflow."""
        is_bad = np.isnan if level == NAN else np.isinf
        new = is_bad(result.values)
        for one in operands:
            old = is_bad(one.values) | np.isnan(one.values)
            new = new & ~(old if old.shape == new.shape else old.any())
        return new

    def made(name: str, level: int, operands: Sequence[Block], result: Block, bad: Any, earlier: Step | None) -> Step:
        exact: tuple[Any, ...] = ()
        if name not in ("dot", "reduce", "scan") and all(one.values.shape == bad.shape for one in operands):
            exact = tuple(float(one.values[bad][0]) for one in operands)
        peak = max((float(np.abs(one.values[np.isfinite(one.values)]).max(initial=0)) for one in operands), default=0.0)
        is_mask = level == INF and causes.is_mask(name, bool((result.values[bad] < 0).all()), peak, 3.3e38)
        return Step(
            name, level, kernel_frames(), _DTYPES.get(result.dtype, result.dtype), exact, peak, earlier, is_mask
        )

    def observe(name: str, operands: Sequence[Block], results: Sequence[Block]) -> Step | None:
        if name == "store":
            stored = operands and level_of(operands[0]) >= wanted and step_of(operands[0])
            return stored or None
        for result in results:
            if level := level_of(result):
                steps = filter(None, map(step_of, operands))
                worst = max(steps, key=lambda step: (step.level, not step.is_constant), default=None)
                if (new := newly_bad(level, operands, result)).any() and (
                    not worst or worst.is_constant or worst.level < level
                ):
                    worst = made(name, level, operands, result, new, worst if worst and worst.level < level else None)
                result.notes[_NOTE] = worst
        return None

    return observe
