"""A planted sum of unwritten memory, which the kernel check must find at its line."""

import torch

from faultlab.hooks import operations
from faultlab.instruments.kernels.context import Context
from faultlab.instruments.kernels.unwritten import Unwritten
from faultlab.instruments.session import Session
from faultlab.instruments.sites import marked_line


def _sum_of_a_half_filled_buffer() -> None:
    # Some test suites replace `torch.empty` with a function that fills its tensors.
    buffer = torch.ops.aten.empty([4], dtype=torch.float32, device="cpu")  # planted
    buffer[:2] = 1
    buffer.sum().item()


def unwritten_failure() -> str | None:
    session = Session()
    session.active = session.tested = True
    with operations.alone(Unwritten(Context(session)).bind):
        _sum_of_a_half_filled_buffer()
    frames = (frame for found in session.findings.values() for frame in found.frames)
    lines = [frame.line for frame in frames if frame.function == _sum_of_a_half_filled_buffer.__name__]
    return None if lines == [marked_line(_sum_of_a_half_filled_buffer, "planted")] else "missed its planted fault"
