"""Correct code gets no finding, does what it does unchecked, and has what was not compared listed."""

import collections
import functools
import gc
import itertools
import logging
import math
import random
import time

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from faultlab.hooks import operations
from faultlab.instruments import budget
from faultlab.instruments.compiled import pacing
from faultlab.instruments.compiled.copies import ledger
from faultlab.instruments.compiled.judging import Reference

CALLS = 0


def faithful(module, examples):
    return module.forward


def in_float64(module, examples):
    """As a compiler that keeps more precision between operations."""

    def run(*args):
        results = module(*(one.double() if one.is_floating_point() else one for one in args))
        return [one.to(args[0].dtype) if one.is_floating_point() else one for one in results]

    return run


def reasons(session):
    return " ".join(item.why for item in session.unchecked)


class Busy(nn.Module):
    made = 0

    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.cache, self.recent, self.last = {}, collections.deque(maxlen=2), None
        self.draws, self.tally = numpy.random.default_rng(0), numpy.zeros(1)

    @torch.compiler.disable
    def note(self):
        self.tally += self.draws.random() + random.random()
        print("noted")
        logging.getLogger("busy").warning("noted")

    def forward(self, x):
        global CALLS
        CALLS += 1
        Busy.made += 1
        self.last = self.norm(self.linear(x)) + self.cache.setdefault("first", x.detach())
        self.note()
        self.recent.append(self.last.detach())
        return F.dropout(self.last, 0.5)


def test_side_effects_happen_once(checked, capsys, caplog):
    def program():
        global CALLS
        CALLS = Busy.made = 0
        torch.manual_seed(0), random.seed(0), caplog.clear()
        model, hooked = Busy(), []
        model.linear.weight.register_hook(lambda gradient: hooked.append(gradient.sum().item()))
        optimizer, compiled = torch.optim.Adam(model.parameters()), torch.compile(model, backend=faithful)
        for _ in range(2):
            compiled(torch.randn(3, 4)).sum().backward()
            optimizer.step()
        tensors = [*model.state_dict().values(), *model.recent, model.last, model.linear.weight.grad, torch.rand(1)]
        said = capsys.readouterr().out, caplog.messages.count("noted")
        return [one.tolist() for one in tensors], CALLS, Busy.made, model.tally[0], random.random(), hooked, said

    with checked() as session:
        under_check = program()
    assert under_check == program()
    assert not session.findings and session.counts["calls compared"] == 2, reasons(session)


@pytest.mark.parametrize("effect", ["iterator", "open file", "new file", "cache"])
def test_an_effect_that_cannot_be_undone_is_not_repeated(checked, tmp_path, effect):
    path, counter = tmp_path / "log", itertools.count()
    cached = functools.cache(lambda key: key)
    with path.open("a") as log:
        act = {
            "iterator": lambda: next(counter),
            "open file": lambda: print("x", end="", file=log),
            "new file": lambda name=str(path): open(name, "a").write("x"),  # noqa: PTH123, SIM115
            "cache": lambda: cached(object()),
        }[effect]
        act = torch.compiler.disable(act)
        with checked() as session:
            torch.compile(lambda x: (act(), x + 1)[1], backend=faithful)(torch.ones(2))
    assert next(counter) + len(path.read_text()) + cached.cache_info().currsize == 1
    assert not session.findings and session.counts["graph calls compared"] == 1
    assert [item.what for item in session.unchecked] == ["Dynamo's tracing of <lambda>"]


def test_a_custom_operator_that_counts_its_calls(checked):
    calls = []

    @torch.library.custom_op("faultlab_test::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return x * len(calls)

    counted.register_fake(torch.empty_like)
    with checked() as session:
        compiled = torch.compile(lambda x: counted(x) + 1, backend=faithful)
        results = [compiled(torch.ones(1)).item() for _ in range(2)]
    assert (results, len(calls), session.findings) == ([2, 3], 2, {})
    assert "side effects" in reasons(session)


ROUNDING = {
    "cancellation": lambda x: (x * 1e3 + 1e3) - x * 1e3 - 1e3,
    "a sum that is 0": lambda x: (x - x.mean()).sum(),
    "steps": lambda x: (x * 37.3).floor(),
    "near ties": lambda x: (x.sin() * 1e-3 + 1).argmax(-1),
    "a mask": lambda x: (x @ x.T).masked_fill(x[:, :1] > 1, -1e4).softmax(-1),
    "unwritten memory": lambda x: torch.empty_like(x),
}


@pytest.mark.parametrize("name", ROUNDING)
def test_more_precision_is_no_fault(checked, name):
    with checked() as session:
        compiled = torch.compile(ROUNDING[name], backend=in_float64)
        for dtype in torch.float32, torch.bfloat16:
            compiled(torch.randn(64, 64, dtype=dtype))
    assert not session.findings and session.counts["graph calls compared"] == 2


@pytest.mark.parametrize("left", [[0.0, 1e30, 1e30], [math.nan] * 3, [0.0] * 3])
@pytest.mark.parametrize("got", [[math.nan, 1e30, 1e30], [1e38, 0.0, -math.inf]])
def test_unwritten_memory_is_no_difference_whatever_it_held(left, got):
    def run(arithmetic):
        if not arithmetic.noise:
            return {"the result": torch.tensor(left)}
        with operations.alone(arithmetic.bind):
            return {"the result": torch.empty(3)}

    ledger.review([torch.ones(1)])
    assert Reference(run).differences({"the result": torch.tensor(got)}) == []


def test_an_unstable_sort_may_order_its_ties_otherwise(checked):
    def backwards(module, examples):
        return lambda x: (len(x) - 1 - x.flip(0).sort(stable=True).indices,)

    with checked() as session:
        torch.compile(lambda x: x.sort().indices, backend=backwards)(torch.tensor([1, 0, 1, 0, 1]))
    assert not session.findings and "rounding alone" in reasons(session)


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x: x + torch.compiler.is_compiling(), "asks whether it is being compiled"),
        (lambda x: x + torch.from_numpy(numpy.random.randn(2)), "NumPy's random numbers"),
        (lambda x: x + time.perf_counter_ns() % 1000 / 7, "clock|another path"),
    ],
)
def test_code_that_may_rightly_differ_is_listed(checked, function, why):
    with checked() as session:
        torch.compile(function, backend=faithful)(torch.ones(2))
    assert not session.findings and any(part in reasons(session) for part in why.split("|"))


def test_gradients_through_views_shared_results_and_a_checkpoint(checked):
    def parts(x, w):
        h = (x @ w).tanh()
        return h, h[0], x.t()

    with checked() as session:
        compiled = torch.compile(parts, backend="aot_eager")
        x, w = (torch.randn(4, 4, requires_grad=True) for _ in range(2))
        for run in compiled, functools.partial(checkpoint, compiled, use_reentrant=False):
            h, row, turned = run(x * 2, w)
            (h.square().sum() + row.exp().sum() + (turned * w).sum()).backward()
        torch.autograd.grad(compiled(x * 2, w)[0].sum(), [w])
    assert not session.findings and session.counts["backward passes compared"] == 3, session.unchecked


def test_copies_stay_within_the_budget_and_are_let_go(checked, monkeypatch):
    monkeypatch.setenv(budget.VARIABLE, "1")
    held = ledger.held
    with checked() as session:
        compiled = torch.compile(lambda x: (x[:, None] * x).sum(), backend=faithful)
        compiled(torch.ones(10, requires_grad=True))
        assert session.counts["graph calls compared"] == 1
        compiled(torch.ones(1000))
    assert session.counts["graph calls compared"] == 1 and budget.VARIABLE in reasons(session)
    assert ledger.held <= held


def test_calls_that_there_is_no_time_for_are_listed(checked, monkeypatch):
    monkeypatch.setattr(pacing, "FREE_SECONDS", -1000)
    with checked() as session:
        compiled = torch.compile(lambda x: x + 1, backend=faithful)
        for _ in range(20):
            compiled(torch.ones(2))
    assert session.counts["graph calls compared"] == 6
    assert any(item.what.startswith("14 of the 20 calls") for item in session.unchecked)


def test_a_backward_that_torch_traces_as_it_runs_is_compared(checked):
    def branch(x):
        return torch.cond(x.sum() > 0, lambda x: (x * 37.3).sin(), torch.cos, (x * 1.1,))

    with checked() as session:
        x = torch.rand(64, dtype=torch.bfloat16, requires_grad=True)
        torch.compile(branch, backend=in_float64)(x).sum().backward()
    assert not session.findings and not session.unchecked and session.counts["backward passes compared"] == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_other_rounding_leaves_a_saturated_sigmoid_a_probability(checked, device):
    def loss(x):
        return F.binary_cross_entropy((x * 1.1).sigmoid(), torch.zeros_like(x), reduction="none")

    with checked() as session:
        torch.compile(loss, backend=in_float64)(torch.linspace(-20, 20, 256, device=device))
    assert not session.findings and "could not be run" not in reasons(session)


@pytest.mark.gpu
def test_no_copy_stays_on_the_gpu_while_the_program_runs(checked):
    def held_at_each_point():
        gc.collect()  # or earlier garbage could go in the middle
        x, held = torch.randn(1024, 1024, device="cuda", requires_grad=True), []
        before = torch.cuda.memory_allocated()

        def note(*_):
            held.append(torch.cuda.memory_allocated() - before)

        def noting(module, examples):
            return lambda *args: (note(), module(*args))[1]

        (doubled := x * 2).register_hook(note)
        result = torch.compile(lambda x: x.sin(), backend=noting)(doubled)
        note()
        result.sum().backward()
        return held

    with checked() as session:
        under_check = held_at_each_point()
    assert session.counts["backward passes compared"] == 1, session.unchecked
    assert under_check == pytest.approx(held_at_each_point(), abs=1 << 20)
