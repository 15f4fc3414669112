"""What the checker forgets when the allocator gives memory back, with CPU tensors and counts that stand for a GPU's."""

import pytest
import torch

from faultlab.hooks.allocator import Cuda
from faultlab.instruments.streams.tracker import Tracker

MAIN, SIDE = 0, 1


class OneGpu(Cuda):
    def __init__(self):
        self.device, self.current, self.holds = lambda: 0, lambda device: MAIN, lambda tensor: True

    device_of = held_blocks = staticmethod(lambda _: 0)


def raise_it(error):
    raise error


@pytest.mark.parametrize("noticed_at_once", [True, False])
@pytest.mark.parametrize(
    ("segments_freed", "device_frees", "old_stream", "new_stream", "is_race"),
    [
        pytest.param(3, 3, SIDE, MAIN, True, id="nothing released"),
        pytest.param(4, 4, SIDE, MAIN, False, id="cudaFree waits for every stream"),
        pytest.param(3, 4, SIDE, MAIN, True, id="unmapping waits for no other stream"),
        pytest.param(3, 4, MAIN, SIDE, False, id="unmapping waits for the block's own stream"),
        pytest.param(3, 3, MAIN, SIDE, True, id="nothing waits for the block's own stream"),
        pytest.param(0, 0, SIDE, MAIN, True, id="the counts were reset"),
        pytest.param(1, 1, SIDE, MAIN, False, id="cudaFree after a reset"),
    ],
)
def test_a_reuse_after(segments_freed, device_frees, old_stream, new_stream, is_race, noticed_at_once, monkeypatch):
    stats = {"segment": {"all": {"freed": 3}}, "num_device_free": 3}
    monkeypatch.setattr(torch._C, "_cuda_memoryStats", lambda device: stats, raising=False)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    races, memory = [], bytearray(64)
    tracker = Tracker(OneGpu(), races.append, raise_it)

    def own_the_block(stream):
        tensor = torch.frombuffer(memory, dtype=torch.uint8)
        tracker.allocated(tensor.data_ptr())
        tracker.launched("fill", stream, [(tensor, "write", "target")])

    own_the_block(old_stream)
    stats = {"segment": {"all": {"freed": segments_freed}}, "num_device_free": device_frees}
    if noticed_at_once:
        tracker.cache_emptied()
    own_the_block(new_stream)
    assert bool(races) == is_race
