"""The line inside a Triton kernel, and inside compiled code."""

import importlib.util
import os
import signal
import warnings
from pathlib import Path

import pytest
import torch
from nan.watching import checked, is_marked

from faultlab.errors import Inconclusive
from faultlab.hooks import kernel_replay
from faultlab.hooks.children import in_a_child
from faultlab.instruments.nan import CLOSER, EAGER, WAIT
from faultlab.instruments.nan.inside import CALLS_WAITED_FOR
from faultlab.instruments.nan.kernel_steps import first_bad_store
from faultlab.instruments.nan.scans import INF, NAN

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
BACKENDS = [
    ("cpu", "eager"),
    pytest.param("cpu", "inductor", marks=pytest.mark.live),
    pytest.param("cuda", "inductor", marks=pytest.mark.gpu),
]


def load_kernels(monkeypatch, interpreted):
    """Triton's own functions, such as tl.sum, stay as they were when it was imported, so they are swapped here."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction

    monkeypatch.setenv("TRITON_INTERPRET", str(int(interpreted)))
    if interpreted:
        monkeypatch.setattr(JITFunction, "__call__", lambda self, *a, **k: InterpretedFunction(self.fn)(*a, **k))
    spec = importlib.util.spec_from_file_location("nan_kernels", Path(__file__).with_name("kernels.py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.tl is tl
    return module


def findings_of(monkeypatch, device, name, *arguments):
    """The interpreter leaves Triton patched, so it runs in a child."""

    def work():
        torch.set_num_threads(1)
        return checked(getattr(load_kernels(monkeypatch, device == "cpu"), name), device, *arguments).findings

    return in_a_child(work, 300) if device == "cpu" else work()


@pytest.mark.parametrize("device", DEVICES)
def test_an_overflow_in_a_helper_of_a_kernel_that_works_in_place(monkeypatch, device):
    (finding,) = findings_of(monkeypatch, device, "in_place_softmax", False)
    assert is_marked(finding) and (finding.kernel, finding.details["operands"]) == ("softmax", "exp of 112"), finding
    assert {"launch", "turned into NaN"} <= {site.role for site in finding.related}
    assert findings_of(monkeypatch, device, "in_place_softmax", True) == ()


@pytest.mark.parametrize("device", DEVICES)
def test_a_store_beyond_float16(monkeypatch, device):
    (finding,) = findings_of(monkeypatch, device, "totals", torch.float16)
    assert is_marked(finding) and finding.details["operands"] == "65536 cast to float16", finding
    assert findings_of(monkeypatch, device, "totals", torch.float32) == ()


@pytest.mark.parametrize(
    ("device", "dtype"),
    [pytest.param("cuda", dtype, marks=pytest.mark.gpu) for dtype in (torch.float8_e4m3fn, torch.float8_e5m2)],
)
def test_a_kernel_that_stores_8_bit_floats(monkeypatch, device, dtype):
    (finding,) = findings_of(monkeypatch, device, "quantised", dtype, 0.0)
    assert is_marked(finding) and finding.details["operands"] == "0 / 0", finding
    assert findings_of(monkeypatch, device, "quantised", dtype, 1e-6) == ()


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_a_replay_keeps_a_nan_in_8_bits_and_saturates_the_rest(monkeypatch, dtype):
    kernel, x = load_kernels(monkeypatch, interpreted=False).to_bytes, torch.arange(2.0).flip(0).repeat_interleave(32)

    def first_bad(floor):
        given = [x, torch.empty(64, dtype=dtype), floor]
        return in_a_child(lambda: kernel_replay.interpret(kernel.fn, (2, 1, 1), given, {}, first_bad_store(INF)), 300)

    assert is_marked(first_bad(0.0).frames[0]) and first_bad(1e-6) is None


def test_a_kernel_that_was_defined_for_the_compiler_is_interpreted(monkeypatch):
    kernel, x = load_kernels(monkeypatch, interpreted=False).softmax, torch.full((1, 6), 112.0)
    arguments = kernel.fn, (1, 1, 1), [x, torch.empty(8), 6, False], {}, first_bad_store(NAN)
    step = in_a_child(lambda: kernel_replay.interpret(*arguments), 300)
    assert (step.name, step.earlier.exact) == ("div", (112,)) and is_marked(step.earlier.frames[0])


def test_a_loop_bound_that_is_an_argument_is_interpreted_with_any_numpy(monkeypatch):
    kernel = load_kernels(monkeypatch, interpreted=False).running_total
    given = [torch.full((4, 8), 32768.0), torch.empty(4, 8, dtype=torch.float16), 4]

    def work():
        warnings.filterwarnings("error", "Conversion of an array")  # as NumPy does from 2.4 on
        return kernel_replay.interpret(kernel.fn, (1, 1, 1), given, {}, first_bad_store(INF))

    assert is_marked(in_a_child(work, 300).frames[0])


@pytest.mark.parametrize(
    ("work", "why"), [(lambda: os._exit(1), "crashed"), (signal.pause, "took over"), (lambda: 1 / 0, "Zero")]
)
def test_a_child_that_fails_costs_only_its_answer(work, why):
    with pytest.raises(Inconclusive, match=why):
        in_a_child(work, 0.2 if work is signal.pause else 60)


@pytest.mark.gpu
def test_a_late_launch_asks_for_a_closer_look(monkeypatch):
    (finding,) = findings_of(monkeypatch, "cuda", "in_place_softmax", False, CALLS_WAITED_FOR)
    assert finding.details["closer_look"] == {CLOSER: WAIT} and "softmax[" in finding.details["source"]
    monkeypatch.setenv(CLOSER, WAIT)
    assert is_marked(*findings_of(monkeypatch, "cuda", "in_place_softmax", False, CALLS_WAITED_FOR))


def decayed(x, position):
    scale = (2.5 - position).sqrt()  # BUG
    return torch.nn.functional.dropout(x * scale).sum()


def distance(x):
    squares = x.square().sum()
    return squares.sqrt() + 1  # BUG


@pytest.mark.parametrize(("device", "backend"), BACKENDS)
def test_the_line_inside_compiled_code_with_the_random_state_left_alone(device, backend):
    def scene():
        torch.compiler.reset()
        torch.manual_seed(0)
        compiled = torch.compile(decayed, backend=backend, fullgraph=True)
        for position in range(5):
            compiled(torch.ones(4, device=device), torch.full((1,), position, device=device)).item()
        draws.append(torch.rand(1, device=device).item())

    draws = []
    (finding,) = checked(scene).findings
    assert is_marked(finding) and "sqrt of" in finding.summary, finding
    scene()
    assert draws[0] == draws[1]


@pytest.mark.parametrize(("device", "backend"), BACKENDS[1:])
def test_the_forward_line_of_a_compiled_backward_pass(device, backend):
    def scene():
        torch.compiler.reset()
        x = torch.zeros(4, device=device, requires_grad=True)
        torch.compile(distance, backend=backend)(x).backward()
        print(x.grad)

    (finding,) = checked(scene).findings
    assert is_marked(finding) and finding.details["cause"] == "derivative", finding


def update(x):
    x.copy_(x.log().sqrt())  # BUG


def test_a_graph_that_changes_its_input_asks_for_a_closer_look(monkeypatch):
    def scene():
        torch.compiler.reset()
        torch.compile(update, backend="eager")(x := torch.full((2,), 0.5))
        print(x)

    (finding,) = checked(scene).findings
    assert finding.details["closer_look"] == {CLOSER: EAGER} and finding.function == "update"
    monkeypatch.setenv(CLOSER, EAGER)
    assert is_marked(*checked(scene).findings)


def test_hearing_host_reads_breaks_no_graph():
    def scene():
        torch.compiler.reset()
        assert torch.compile(lambda x: x.numpy().sum(), backend="eager", fullgraph=True)(torch.ones(2)) == 2

    assert checked(scene).findings == ()
