"""Which tensor is named as a freed block's new owner."""

import weakref

import torch

from faultlab.instruments.graphs.captured import Held


def test_it_is_the_oldest_that_is_still_alive():
    tensors = {name: torch.ones(1) for name in ("temporary", "victim", "later")}
    held = Held(0, 4, "aten::mul", "write", (), weakref.ref(torch.ones(1)))
    for name in tensors:
        held.given_to(tensors[name].untyped_storage(), (name,))
    del tensors["temporary"]
    assert held.new_owner == ("victim",)
    tensors.clear()
    assert held.new_owner is None
