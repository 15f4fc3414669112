"""What must hold with every supported torch, in its CUDA build. `test_matrix.py` runs this under the two ends."""

import ctypes
import inspect
import os
import threading
from types import SimpleNamespace

import pytest
import torch
import triton
from torch import nn
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import cudagraph_trees
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties, HeuristicType
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher
from versions import kernels
from versions.kernels import LINES

import faultlab
from faultlab.hooks import allocator, functions, gpu_trace, graphs, launches, operations, streams, training, versions
from faultlab.hooks.kernels import InductorKernel
from faultlab.instruments.guard import OutOfBounds

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
HOOKED = (
    *(torch._C, torch.cuda.memory, torch.cuda.Event, torch.cuda.Stream, torch.cuda.CUDAGraph, torch.UntypedStorage),
    *(torch.Tensor, nn.Module, torch.amp.GradScaler, threading.Thread),
    *(
        cudagraph_trees.CUDAGraphNode,
        triton_heuristics.CachingAutotuner,
        triton_heuristics.StaticallyLaunchedCudaKernel,
    ),
    CudaLauncher,
    *(torch.autograd.Function.__base__, torch.autograd.function.BackwardCFunction),
)


def test_this_is_the_release_that_was_asked_for():
    assert torch.__version__.partition("+")[0] == os.environ["EXPECTED_TORCH"] and torch.backends.cuda.is_built()


def passes_on(original, target, args, kwargs):
    return original(target, *args, **kwargs)


ATTACH = {
    "operations": lambda _: operations.listen(lambda operator, call: call),
    "streams": lambda _: streams.listen(SimpleNamespace(allocated=print)),
    "graphs": lambda failed: graphs.listen(graphs.Listener(failed=failed)),
    "Inductor's graphs": graphs.record_anew,
    "functions": lambda failed: functions.listen(functions.Listener(None, None, None, None, failed)),
    "modules": lambda _: training.on_module_call(passes_on),
    "backward": lambda _: training.on_backward(passes_on),
    "loss scaling": lambda _: training.on_loss_scaling(passes_on),
    "launches": lambda _: launches.listen(lambda kernel, start: start),
    "allocator": lambda _: allocator.Recorder(10).stop,
}


@pytest.mark.parametrize("hook", ATTACH)
def test_a_hook_attaches_and_leaves_nothing_behind(hook):
    def state():
        return [{name: id(value) for name, value in vars(owner).items()} for owner in HOOKED]

    before, failures = state(), []
    undo = ATTACH[hook](failures.append)
    attached = state()
    undo()
    assert attached != before == state()
    assert not failures and not launches.blind_spots()
    assert not torch._C._len_torch_dispatch_stack() and not gpu_trace._globals()[0].value


def test_each_slot_of_the_trace_reaches_its_listener():
    class Listener:
        def __getattr__(self, event):
            return lambda *arguments: heard.append((event, *arguments))

    expected = {
        "memory_allocation": ("allocated", 5),
        "event_record": ("event_recorded", 5, 6),
        "event_wait": ("event_awaited", 5, 6),
        "event_synchronization": ("event_finished", 5),
        "stream_synchronization": ("stream_finished", 5),
        "device_synchronization": ("device_finished",),
    }
    heard = []
    undo = streams.listen(Listener())
    pointer = ctypes.POINTER
    table = ctypes.cast(gpu_trace._globals()[1].value, pointer(pointer(pointer(ctypes.c_void_p))))[0][0]
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int8, ctypes.c_size_t, ctypes.c_size_t)
    for name in [*expected, "memory_deallocation", "event_deletion"]:
        call(table[gpu_trace.slots().index(f"trace_gpu_{name}")])(None, 1, 5, 6)  # 1 is the CUDA device type
    undo()
    assert heard == list(expected.values())


def test_what_is_called_only_on_a_gpu_is_there_and_takes_our_arguments():
    for name in "getCurrentRawStream", "getDevice", "memoryStats", "isHistoryEnabled":
        assert callable(getattr(torch._C, f"_cuda_{name}"))
    assert callable(torch.cuda._exchange_device) and callable(torch.cuda._maybe_exchange_device)
    assert all(hasattr(torch.cuda.memory, name) for name in allocator._SETTERS) and allocator.obstacle() is None
    inspect.signature(torch.cuda.memory._record_memory_history_impl).bind(
        "all", context="all", stacks="", max_entries=1
    )
    inspect.signature(cudagraph_trees.CUDAGraphNode.check_invariants).bind("node", "inputs")
    assert graphs._does_not_fit([])[0] in cudagraph_trees.CheckInvariantStatus
    for method in torch.cuda.CUDAGraph.capture_end, torch.cuda.CUDAGraph.replay, torch.cuda.Event.query:
        assert list(inspect.signature(method).parameters) == ["self"]


class Root(nn.Module):
    def forward(self, x):
        x = x - 1000
        return x.sqrt() * 2


def test_the_watch_finds_a_nan_and_its_closer_look_names_the_operation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = nn.Sequential(nn.Linear(4, 4), Root(), nn.Linear(4, 4))
    with faultlab.watch(model, closer_look="*") as watching:
        model(torch.ones(2, 4)).sum().backward()
    finding = watching.findings[0]
    assert (finding.file, finding.line) == (__file__, Root.forward.__code__.co_firstlineno + 2)
    assert "sqrt" in finding.summary and not watching.report.broken


@pytest.fixture
def compiled(gpu, monkeypatch):
    """A call of `kernels.shifted` as torch.compile's wrapper makes it, through a real CachingAutotuner."""
    monkeypatch.setattr(CudaDriver, "is_active", staticmethod(lambda: True))
    for name in "exchange_device", "maybe_exchange_device", "synchronize", "current_device":
        monkeypatch.setattr(CudaInterface, name, staticmethod(lambda *_: 0))
    signature = {"source": "*i32", "shift": "i32", "target": "*i32", "BLOCK": "constexpr", "scale": "i32"}
    device = DeviceProperties(type="cuda", index=0, multi_processor_count=1, cc=90, major=9, warp_size=32)
    tuner = triton_heuristics.CachingAutotuner(
        kernels.shifted,
        {"signature": signature, "device": device, "constants": {}, "configs": [{}]},
        [triton.Config({"BLOCK": 32}, num_warps=1)],
        save_cache_hook=None,
        mutated_arg_names=[],
        optimize_mem=False,
        heuristic_type=HeuristicType.POINTWISE,
        inductor_meta={"grid_type": "FixedGrid", "fixed_grid": [1, 1, 1], "kernel_name": "shifted"},
    )
    source, target = torch.arange(64, dtype=torch.int32)[:32], torch.zeros(32, dtype=torch.int32)

    def call(shift, scale):
        tuner.run(source, shift, target, scale, stream=77)
        return target.tolist()

    call.tuner = tuner
    return call


@pytest.mark.parametrize("earlier", [0, 2])
def test_every_launch_of_a_compiled_kernel_is_heard(compiled, gpu, earlier):
    def bind(kernel, start):
        assert isinstance(kernel, InductorKernel) and list(kernel.pointers) == ["source", "target"]
        assert ".entry shifted" in kernel.code("ptx") and kernel.metadata["num_warps"] == 1
        return lambda launch: (heard.append(dict(zip(kernel.names, launch.arguments, strict=False))), start(launch))

    heard = []
    for _ in range(earlier):
        compiled(0, 1)
    undo = launches.listen(bind)
    results = [compiled(0, scale)[1] for scale in range(2, 7)]
    undo()
    assert results == [launch["scale"] for launch in heard] == [2, 3, 4, 5, 6] and not launches.blind_spots()
    assert compiled(0, 7)[1] == 7 and len(heard) == 5 and {launch.stream for launch in gpu.launches} == {77}
    if versions.release("torch") >= (2, 13):  # and it has its fast launcher back
        assert type(compiled.tuner._cached_launcher.__globals__["runner"]) is torch._C._FastCudaLauncher


def test_the_guard_finds_an_overrun_on_a_compiled_kernels_fifth_launch(compiled, gpu):
    with pytest.raises(OutOfBounds) as raised, faultlab.guard():
        for _ in range(4):
            assert compiled(0, 2) == [2 * n for n in range(32)]
        last = compiled(3, 5)
    (finding,) = raised.value.findings
    assert (finding.line, finding.distance) == (LINES["inner"], 0)
    assert last == [5 * n for n in range(3, 32)] + [0] * 3
    assert compiled(3, 1) == list(range(3, 35))
    assert [launch.guarded for launch in gpu.launches if launch.name == "shifted"] == [True] * 5 + [False]
    assert [launch.name for launch in gpu.launches].count("faultlab_planted") == 4  # twice through each launcher
