"""Keeps PyTorch's caching allocator off except for CUDA graphs, so that memcheck sees the ends of all other tensors."""

from faultlab.instruments.declaration import Declaration

DECLARATION = Declaration(
    "uncached", 1, "the allocator's switch", "torch", f"{__name__}.session:Uncached", looks_for=None, needs_gpu=True
)
