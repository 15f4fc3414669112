"""The scout: notes in a check's first run whether the kernel check is needed, and how memcheck should run."""

from faultlab.instruments.declaration import Declaration

DECLARATION = Declaration("scout", 1, "the scout", "torch", f"{__name__}.session:Scout", looks_for=None)
# Each is counted once in a process. A buffer is left open if its first use does not overwrite all of it.
TRITON, INDUCTOR, TUNED, OPEN = "uses of Triton", "uses of Inductor", "uses of autotune", "buffers left open"
MISUSED, CAPTURED = "misused kernels", "uses of CUDA graphs"
