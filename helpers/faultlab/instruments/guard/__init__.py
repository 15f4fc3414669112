"""The bounds guard: checks every global access of every Triton kernel against the tensor that the pointer came from.

`ptx`, `provenance`, `accesses`, `checks`, `epilogue` and `rewrite` turn PTX into guarded PTX with the standard library
alone. The other modules launch such a twin in place of each kernel, so compiling and caching go on as they always do.
"""

from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Unchecked
from faultlab.instruments.blocks import Block, Found
from faultlab.instruments.declaration import Declaration

__all__ = ["DECLARATION", "OutOfBounds", "guard"]

DECLARATION = Declaration("guard", 1, "the guard", "triton", f"{__name__}.session:Guard", "bounds of Triton kernels")
GAPS = "an access that lands in a gap between a view's elements is inside its extent, and passes"


class OutOfBounds(Found):
    """A kernel went outside one of its tensors. The accesses were suppressed, so its results are not to be trusted."""


class guard(Block):
    """Check every global access of the Triton kernels launched in a `with` block, from any thread.

    A bad access is suppressed, and the block raises `OutOfBounds` as it ends; with `raise_on_finding=False` it warns
    instead. What could not be checked is warned about. Both stay readable as `findings` and `unchecked`, and inside
    the block, asking waits for the GPU.
    """

    declaration, error, heading = DECLARATION, OutOfBounds, "the guard suppressed accesses out of bounds"

    def bring_up_to_date(self) -> None:
        self._session.wait_and_gather()

    def describe(self, finding: Finding) -> str:
        from faultlab.instruments.guard.violations import described

        return described(finding)

    def is_worth_a_warning(self, unchecked: Unchecked) -> bool:
        return unchecked.why != GAPS  # such views are everywhere, and would bury the warnings that matter
