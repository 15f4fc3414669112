"""Each assertion of a GPU kernel is foreseen exactly where the CPU's kernel raises."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F

from faultlab.hooks import operations
from faultlab.instruments import assertions

# Each is given a 3 by 3 table, and three whole numbers that are in its range only if the last is 1.
USES = {
    "index": lambda table, at: table[:, at],
    "index after a mask": lambda table, at: table.expand(2, 3, 3)[table[:2] >= 0, at[-1:]],
    "index_put": lambda table, at: table.index_put_((at,), table[0].clone()),
    "gather": lambda table, at: table.gather(1, at[None]),
    "scatter_add": lambda table, at: table.scatter_add_(-1, at[None], table.clone()),
    "index_select": lambda table, at: table.index_select(0, at),
    "index_fill": lambda table, at: table.index_fill_(0, at, 1),
    "take": lambda table, at: table.take(3 * at),
    "embedding": lambda table, at: F.embedding(at, table),
    "embedding_bag": lambda table, at: F.embedding_bag(at[None], table),
    "nll_loss": lambda table, at: F.nll_loss(table, at.masked_fill(at == 0, -100)),
    "binary_cross_entropy": lambda table, at: F.binary_cross_entropy(at.float(), table[0]),
    "bernoulli": lambda table, at: torch.bernoulli(at.float()),
    "multinomial": lambda table, at: torch.multinomial(2.0 - at, 1),
    "repeat_interleave": lambda table, at: table.repeat_interleave(2 - at, 0),
    "masked_scatter": lambda table, at: table[0].masked_scatter(at != 1, table[1, :1]),
}


@pytest.mark.parametrize("last", [1, 3])
@pytest.mark.parametrize("name", USES)
def test_it_holds_only_where_a_cpu_does_not_raise(name, last):
    held = []

    def bind(operator, call):
        holds = assertions.assertion_of(operator.name)
        return (lambda args, kwargs: (held.append(holds(*args)), call(args, kwargs))[1]) if holds else call

    with pytest.raises((IndexError, RuntimeError)) if last == 3 else nullcontext(), operations.alone(bind):
        USES[name](torch.rand(3, 3), torch.tensor([0, 1, last]))
    assert held[-1] == (last == 1)


@pytest.mark.gpu
@pytest.mark.parametrize("name", USES)
def test_on_a_gpu_it_raises_and_the_context_lives(name):
    table = torch.rand(3, 3, device="cuda")
    with operations.alone(assertions.guarded):
        USES[name](table.clone(), torch.tensor([0, 1, 1], device="cuda"))
        with pytest.raises(RuntimeError, match="out of its range"):
            USES[name](table.clone(), torch.tensor([0, 1, 3], device="cuda"))
    assert table.isfinite().all()


def test_tensors_without_values_are_not_tested():
    with torch._subclasses.FakeTensorMode():
        table, index = torch.empty(4, device="cuda"), torch.empty(2, dtype=torch.long, device="cuda")
    call = assertions.guarded(operations.describe(torch.ops.aten.index.Tensor), lambda args, kwargs: "called")
    assert call((table, [index]), {}) == "called"
