"""Shared scans, and scans that wait for the end of a pass, must give what one scan for each tensor gives."""

import contextlib
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from faultlab.instruments.watch import scanner
from faultlab.instruments.watch.cpu_lane import CpuLane
from faultlab.instruments.watch.gpu_lane import GpuLane


def overwrite(x):
    """As a kernel of someone else's would: the tensor's version stays as it is."""
    x.data.view(torch.int32)[1] = -1
    return x


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.gate = nn.LayerNorm(8), nn.Linear(8, 8)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.ReLU(inplace=True), nn.Linear(16, 8))

    def forward(self, x):
        hidden = self.mlp(self.norm(x))
        return self.gate(x + hidden)


def blocks(device):
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block()).to(device)


def step(model, backward=lambda loss: loss.backward()):
    model.zero_grad()
    weight = next(model.parameters())
    loss = model(torch.linspace(-1, 1, 32, device=weight.device, dtype=weight.dtype).view(4, 8)).sum()
    backward(loss)


@pytest.fixture
def launches(monkeypatch, device):
    """The number of tensors in each request that the device's lane has had."""
    lane, sizes, inside = CpuLane if device == "cpu" else GpuLane, [], []
    scan, scan_many = lane.scan, lane.scan_many

    def one(self, *arguments, **keywords):
        sizes.extend([] if inside else [1])
        return scan(self, *arguments, **keywords)

    def many(self, tensors, *rest):
        sizes.append(len(tensors))
        inside.append(True)
        try:
            return scan_many(self, tensors, *rest)
        finally:
            inside.pop()

    monkeypatch.setattr(lane, "scan", one)
    monkeypatch.setattr(lane, "scan_many", many)
    return sizes


def test_a_steady_step_scans_each_tensor_once_and_parameters_together(watch, device, launches):
    model = blocks(device)
    with watch(model):
        step(model)
        launches.clear()
        step(model)
    forward, loss, backward = 1 + 2 * 6, 1, 2 * 6  # a block makes six tensors that a layer takes or gives
    assert [size for size in launches if size > 1] == [16, 16]
    assert launches.count(1) == forward + loss + backward


def bad_weight(model):
    model[1].mlp[0].weight.data[3, 2] = math.nan


def huge_bias(model):
    model[0].gate.bias.data[5] = 1e20


def bad_gradient(model):
    model[1].norm.weight.register_hook(lambda gradient: gradient / 0)


def wider(model):
    model.double()
    model[1].gate.weight.data[0, 0] = math.inf


def transposed(model):
    weight = model[0].gate.weight
    weight.data = weight.data.t()
    weight.data[1, 2] = math.nan


@pytest.mark.parametrize("most", [7, scanner.MAX_BATCH], ids=["sent within a pass", "sent after it"])
@pytest.mark.parametrize("damage", [bad_weight, huge_bias, bad_gradient, wider, transposed])
def test_the_records_are_those_of_a_close_search(watch, log, monkeypatch, device, damage, most):
    def records(**options):
        model = blocks(device)
        with watch(model, log_clean=True, addr=False, **options):
            for number in range(5):
                if number == 3:
                    damage(model)
                step(model)
        assert log().first_bad.step == 3 and not log().unchecked
        return [replace(record, rows=None, span=0) for record in (log().first_bad, *log().records)]

    monkeypatch.setattr(scanner, "MAX_BATCH", most)
    assert records() == records(locate=True)


def test_a_waiting_scan_has_its_tensors_present_address(watch, log, device):
    model, kept = blocks(device), []
    with watch(model, log_clean=True, layers="0.gate", channels="weight_grad"):
        for _ in range(3):
            step(model)
            kept.append(model[0].gate.weight.grad)
    places = [(record.address, record.storage_address, record.storage_bytes) for record in log().records]
    assert places == [(gradient.data_ptr(), gradient.data_ptr(), 256) for gradient in kept]


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.always = nn.Linear(8, 8), nn.Tanh(), True

    def forward(self, x):
        return self.second(self.first(x))


class Call(Pair):
    def forward(self, x):
        return self.second(overwrite(self.first(x)))


class Branch(Pair):
    def forward(self, x):
        x = self.first(x)
        if self.always:
            overwrite(x)
        return self.second(x)


class Loop(Pair):
    def forward(self, x):
        for function in (self.first, overwrite, self.second):
            x = function(x)
        return x


class AtTheStart(Pair):
    def forward(self, x):
        overwrite(x)
        return self.first(x)


class AtTheEnd(Pair):
    def forward(self, x):
        x = self.first(x)
        overwrite(x)
        return x


class Overwriter(nn.Module):
    def forward(self, x):
        return overwrite(x)


class OwnCall(nn.Tanh):
    def __call__(self, x):
        return super().__call__(overwrite(x))


def hooked(register):
    pair = Pair()
    getattr(pair, register)(lambda module, inputs, output=None: overwrite(inputs[0] if output is None else output))
    return pair


def wrapped():
    pair = Pair()
    pair.forward = lambda x, forward=pair.forward: forward(overwrite(x))
    return pair


@pytest.mark.parametrize(
    ("make", "layer", "channel"),
    [
        (Call, "1.second", "input"),
        (Branch, "1.second", "input"),
        (Loop, "1.second", "input"),
        (AtTheStart, "1.first", "input"),
        (AtTheEnd, "1", "activation"),
        (lambda: hooked("register_forward_pre_hook"), "1.first", "input"),
        (lambda: hooked("register_forward_hook"), "1", "activation"),
        (wrapped, "1.first", "input"),
        (Overwriter, "2", "input"),
        (OwnCall, "1", "input"),
    ],
    ids=["call", "branch", "loop", "start", "end", "pre-hook", "hook", "wrapper", "unwatched layer", "own __call__"],
)
def test_a_foreign_write_between_two_scans_is_seen_by_the_second(watch, device, make, layer, channel):
    model = nn.Sequential(nn.Linear(8, 8), make(), nn.Tanh()).to(device)
    with watch(model, types=set(map(type, model.modules())) - {Overwriter}) as watcher, torch.no_grad():
        model(torch.ones(4, 8, device=device))
    record = watcher.diagnosis.record
    assert (record.layer, record.channel, record.odd_nan, record.untouched) == (layer, channel, 8, channel == "input")


def test_a_hook_on_every_module_may_write_too(watch):
    model = nn.Sequential(nn.Linear(8, 8), Pair())
    hook = nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: overwrite(inputs[0]) if isinstance(module, Pair) else None
    )
    with hook, watch(model) as watcher:
        model(torch.ones(4, 8))
    assert (watcher.diagnosis.record.layer, watcher.diagnosis.record.channel) == ("1.first", "input")


def repair_in_forward(model):
    def repair(layer, *_):
        layer.weight.detach().nan_to_num_()

    return model[1].mlp[0].register_forward_hook(repair)


def test_a_parameter_that_the_pass_changes_is_scanned_on_time(watch, device):
    model = blocks(device)
    repair_in_forward(model)
    with watch(model) as watcher, torch.no_grad():
        for number in range(4):
            if number == 3:
                bad_weight(model)
            model(torch.ones(4, 8, device=device))
    assert (watcher.diagnosis.record.channel, watcher.report.unchecked) == ("weight", ())


def test_a_change_that_begins_later_is_listed_and_then_heeded(watch, device):
    model = blocks(device)
    with watch(model) as watcher, torch.no_grad():
        for number in range(4):
            if number == 2:
                repair_in_forward(model)
            if number == 3:
                bad_weight(model)
            model(torch.ones(4, 8, device=device))
    assert (watcher.diagnosis.record.channel, watcher.diagnosis.record.step) == ("weight", 3)
    assert [item.what for item in watcher.report.unchecked] == ["some parameters or their gradients, in one step"]


@pytest.mark.parametrize("how", ["dropped", "repaired unseen", "autograd.backward"])
def test_a_gradient_that_cannot_wait_is_scanned_on_time(watch, device, how):
    def repair(parameter):
        parameter.grad.data.nan_to_num_(0, 0, 0)

    model = blocks(device)
    weight = model[1].norm.weight
    accumulator = torch.autograd.graph.get_gradient_edge(weight).node
    if how == "dropped":
        accumulator.register_hook(lambda *_: setattr(weight, "grad", None))
    with watch(model) as watcher:
        step(model)
        step(model)
        bad_gradient(model)
        if how == "repaired unseen":
            weight.register_post_accumulate_grad_hook(repair)
        step(model, torch.autograd.backward) if how == "autograd.backward" else step(model)
        model.zero_grad()
    record = watcher.diagnosis.record
    assert (record.layer, record.channel, record.step, watcher.report.unchecked) == ("1.norm", "weight_grad", 2, ())


def test_a_pass_that_raises_still_scans_its_parameters(watch, device):
    model = blocks(device)
    with watch(model) as watcher:
        step(model)
        bad_weight(model)
        model[1].gate.register_forward_pre_hook(lambda *_: 1 / 0)
        with contextlib.suppress(ZeroDivisionError):
            step(model)
        model[1].mlp[0].weight.detach().zero_()
    assert (watcher.diagnosis.record.channel, watcher.report.unchecked) == ("weight", ())


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("on_a_side_stream", [False, True])
def test_hundreds_of_parameters_of_every_type_and_layout(watch, log, launches, on_a_side_stream):
    dtypes = [torch.bfloat16] * 5 + [torch.float16, torch.float32, torch.float64]
    tensors = [torch.full((8 * (1 + 37 * n),), n % 100, dtype=dtypes[n % 8], device="cuda") for n in range(400)]
    tensors += [torch.ones(8, 8, 3, 3, device="cuda").to(memory_format=torch.channels_last)]
    tensors += [torch.ones(7, device="cuda"), torch.ones(16, 16, device="cuda")[:, :8]]  # these two are not dense
    model = nn.Identity()
    for number, tensor in enumerate(tensors):
        model.register_parameter(f"w{number}", nn.Parameter(tensor))
    torch.cuda.synchronize()
    with watch(model, log_clean=True), torch.cuda.stream(torch.cuda.Stream() if on_a_side_stream else None):
        model(None)
        for number, tensor in list(enumerate(tensors))[1::3]:
            tensor[(-(number % 2),) * tensor.dim()] = math.nan
        launches.clear()
        model(None)
    found = [(record.nan, record.peak) for record in log().records if record.step == 1]
    assert found == [(tensor.isnan().sum().item(), tensor.nan_to_num().max().item()) for tensor in tensors]
    assert launches == [1, 1, 401]
