"""The hooks, as far as they go without a GPU."""

import ctypes
import subprocess
import sys
import threading
from itertools import permutations

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import faultlab
from faultlab.errors import BadInput
from faultlab.hooks import frames, gpu_trace, operations
from faultlab.hooks.operations import Effect
from faultlab.hooks.patching import wrap
from faultlab.instruments import attach
from faultlab.instruments.streams.ttir import pointer_accesses
from faultlab.readers.report import read_reports


def seen(program):
    log = []

    def bind(operator, call):
        def note(args, kwargs):
            used = {
                argument: access for value, access, argument in operator.operands(args, kwargs) if value is not None
            }
            log.append((operator.name, used, "write" if operator.effect is Effect.COMPUTES else None))
            return call(args, kwargs)

        return call if operator.effect is Effect.NONE else note

    undo = operations.listen(bind)
    try:
        program()
    finally:
        undo()
    return log


X, Y = torch.ones(2, 2), torch.ones(2, 2)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda: X + Y, [("aten::add", {"self": "read", "other": "read"}, "write")]),
        (lambda: Y.copy_(X), [("aten::copy_", {"self": "write", "src": "read"}, "write")]),
        (lambda: torch.abs(X, out=Y), [("aten::abs", {"self": "read", "out": "write"}, "write")]),
        (lambda: torch._foreach_abs_([Y]), [("aten::_foreach_abs_", {"self": "write"}, "write")]),
        (lambda: torch.zeros_like(X), [("aten::zeros_like", {}, "write")]),
        (lambda: X.new_empty(3), [("aten::new_empty", {}, None)]),
        (lambda: X.t()[0].unsqueeze_(0).detach().split(1), []),
    ],
)
def test_what_operations_read_and_write(program, expected):
    assert seen(program) == expected


def test_views_that_nobody_hears_give_the_same_results_and_gradients():
    def program():
        leaf = torch.arange(12.0, requires_grad=True)
        viewed = leaf.view(3, 4).t().unsqueeze(0).permute(2, 0, 1).transpose(0, -1).squeeze(1).select(0, -2)
        viewed.square().sum().backward()
        results.append((viewed.detach().tolist(), viewed.stride(), viewed._base is leaf, leaf.grad.tolist()))

    results = []
    program()
    seen(program)
    assert results[0] == results[1]


def test_inference_mode_does_not_pass_off_a_copy_as_a_view():
    with torch.inference_mode():
        assert [name for name, *_ in seen(lambda: (X.to(torch.half), X.to(X.dtype)))] == ["aten::_to_copy"]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_constants_get_through():
    results = []
    seen(lambda: results.append(torch.jit.trace(lambda x: x + 1, X)(X)))
    assert results[0].tolist() == [[2, 2], [2, 2]]


def test_the_trace_is_heard_without_its_harmful_hooks_and_goes_off_again():
    heard = []
    switch, target = gpu_trace._globals()
    callbacks = dict.fromkeys(["MemoryAllocation", "MemoryDeallocation", "StreamSynchronization"], heard.append)
    with gpu_trace.listening(callbacks):
        assert switch.value
        table = ctypes.cast(target.value, ctypes.POINTER(ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p))))[0][0]
        for number, name in enumerate(["memory_allocation", "memory_deallocation", "stream_synchronization"]):
            call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int8, ctypes.c_size_t)
            call(table[gpu_trace.slots().index(f"trace_gpu_{name}")])(None, 1, number)  # 1 is the CUDA device type
    assert (heard, switch.value) == ([0, 2], False)


def test_a_hook_under_someone_elses_falls_silent_and_leaves_theirs():
    class Owner:
        def method(self):
            return "plain"

    undo = wrap(Owner, "method", lambda original, self: "hooked")
    assert Owner().method() == "hooked"
    ours = Owner.method
    Owner.method = lambda self: ours(self) + " and theirs"
    undo()
    assert Owner().method() == "plain and theirs"


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_hooks_come_off_in_any_order(order):
    class Owner:
        def method(self):
            return ()

    plain, on = Owner.method, [0, 1, 2]
    undos = [wrap(Owner, "method", lambda original, self, n=n: (*original(self), n)) for n in on]
    for n in order:
        undos[n]()
        on.remove(n)
        assert Owner().method() == tuple(on)
    assert Owner.method is plain


def test_subscribers_share_one_dispatch_mode_and_never_hear_each_other():
    def noisy(operator, call):
        return lambda args, kwargs: (X.sin(), call(args, kwargs))[1]

    undo, depths = operations.listen(noisy), []
    heard = seen(lambda: (X.cos(), depths.append(torch._C._len_torch_dispatch_stack())))
    undo()
    assert ([name for name, *_ in heard], depths, torch._C._len_torch_dispatch_stack()) == (["aten::cos"], [1], 0)


def test_a_thread_of_the_backward_pass_is_given_the_line_of_backward(monkeypatch):
    taken = []

    def on_another_thread():
        monkeypatch.setattr(torch._C, "_current_graph_task_id", lambda: 7)
        worker = threading.Thread(target=lambda: taken.append(frames.Stacks().here()))
        worker.start()
        worker.join()

    def _engine_run_backward():
        lock = threading.Lock()
        lock.acquire()
        threading.Timer(0.05, lambda: (on_another_thread(), lock.release())).start()
        lock.acquire()  # waits in C, as the engine's caller does

    _engine_run_backward()
    assert sys._getframe().f_code.co_name in [frame.function for frame in frames.frames(taken[0])]


@triton.jit
def kernel(source, index, target, total, n):
    offsets = tl.arange(0, 16)
    cursor = target + tl.load(index + offsets)
    for _ in range(n):
        tl.store(cursor, tl.load(source + offsets))
        cursor += 16
    tl.atomic_add(total, 1)


def test_which_arguments_a_triton_kernel_writes(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    signature = {"source": "*fp32", "index": "*i32", "target": "*fp32", "total": "*i32", "n": "i32"}
    accesses = pointer_accesses(triton.compile(ASTSource(kernel, signature), GPUTarget("cuda", 90, 32)).asm["ttir"])
    assert [accesses[name] for name in list(signature)[:4]] == ["read", "read", "write", "write"]
    assert pointer_accesses("") == {}


@triton.jit
def tuples(mixed, mixed_0, sources):
    tl.store(mixed[1], tl.load(mixed[0]) + tl.load(mixed_0) + tl.load(sources[0]) + tl.load(sources[1]))


def test_a_tuple_has_an_access_only_if_its_tensors_agree(tmp_path, monkeypatch):
    """The IR calls the second tensor of `mixed` %mixed_0, and renames the argument of that name."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    signature = {"mixed": ("*fp32", "*fp32"), "mixed_0": "*fp32", "sources": ("*fp32", "*fp32")}
    ttir = triton.compile(ASTSource(tuples, signature), GPUTarget("cuda", 90, 32)).asm["ttir"]
    assert pointer_accesses(ttir) == {"mixed_0": "read", "sources": "read"}


def test_a_block_with_no_gpu_work_is_not_called_clean():
    checker = faultlab.check_streams()
    with pytest.raises(BadInput, match="has not been entered"):
        _ = checker.findings
    with pytest.warns(RuntimeWarning, match="could not check"), checker:
        torch.ones(3).sum()
    assert checker.unchecked and not checker.findings and torch._C._len_torch_dispatch_stack() == 0


def test_attached_to_a_program_with_no_gpu_work_it_reports_checking_nothing(tmp_path):
    command = [sys.executable, "-c", "import torch; print(torch.ones(3).sum().item())"]
    done = subprocess.run(command, env=attach.environment(["streams"], tmp_path), capture_output=True, text=True)
    (report,) = read_reports(tmp_path)
    assert (done.stdout, report.complete, report.broken, any(report.checked.values())) == ("3.0\n", True, False, False)
