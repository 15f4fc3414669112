"""Growth that is meant is no leak, and the ways of holding a tensor are told apart."""

import functools
import gc
import io
import linecache
import pickle
import random
import sys
import weakref
from collections import deque
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace

import numpy
import pytest
import torch
from torch import nn

from faultlab.instruments.memory import growth

STEP = 256 * 256 * 4  # the bytes of one of `outputs`


def outputs(device, count=40, width=256):
    layer = nn.Linear(4, width, device=device)
    for _ in range(count):
        with torch.no_grad():
            result = layer(torch.ones(256, 4, device=device))
        yield result


def a_cache_that_fills(device):
    cache = {}
    for at, output in enumerate(outputs(device)):
        cache.setdefault(at % 30, output)


def a_cache_whose_last_entries_come_late(device):
    cache = {}
    for at, output in enumerate(outputs(device, 60)):
        if at < 24 or at in (36, 55):
            cache[at] = output


def a_queue_that_is_not_yet_full(device):
    recent = deque(maxlen=100)
    recent.extend(outputs(device))


def a_bounded_lru_cache(device):
    remember = functools.lru_cache(maxsize=100)(lambda tensor: None)
    for output in outputs(device):
        remember(output)


def small_results(device):
    kept = []
    for output in outputs(device, 160, width=32):
        kept.append(output)


def small_losses_that_each_keep_their_terms(device):
    losses = []
    for output in outputs(device):
        losses.append(nn.functional.mse_loss(output, output))


def a_list_that_each_epoch_empties(device):
    kept = []
    for at, output in enumerate(outputs(device, 75)):
        kept = [*kept, output] if at % 25 else []


def a_cache_of_keys_and_values(device):
    keys = torch.zeros(0, 256, device=device)
    for output in outputs(device):
        keys = torch.cat([keys, output])


def a_rollout_that_is_trained_on(device):
    cell, state, states = nn.RNNCell(4, 256, device=device), None, []
    for _ in range(30):
        states.append(state := cell(torch.ones(256, 4, device=device), state))
    torch.stack(states).sum().backward()


def truncated_backpropagation(device):
    cell, state = nn.RNNCell(4, 256, device=device), torch.zeros(256, 256, device=device)
    for at in range(1, 60):
        state = cell(torch.ones(256, 4, device=device), state)
        if at % 24 == 0:
            torch.autograd.grad(state.sum(), list(cell.parameters()))
            state = state.detach()


def a_deep_model_and_its_optimizer(device):
    layers = [nn.Linear(256, 256).to(device) for _ in range(24)]
    optimizer = torch.optim.Adam(nn.ModuleList(layers).parameters())
    for _ in range(3):
        x = torch.ones(256, 256, device=device)
        for layer in layers:
            x = layer(x)
        x.mean().backward()
        optimizer.step()


def data_that_is_loaded_first(device):
    batches = []
    for _ in range(30):
        batches.append(torch.ones(256, 256, device=device))
    nn.Tanh()(batches[0])


def a_cycle_that_is_collected_at_each_step(device):
    for output in outputs(device):
        knot = [output]
        knot.append(knot)
        del knot
        gc.collect()


MEANT = [value for name, value in list(globals().items()) if name.startswith(("a_", "small_", "truncated_", "data_"))]


@pytest.mark.parametrize("program", MEANT, ids=lambda program: program.__name__)
def test_no_leak(program, checked, device):
    report = checked(lambda: program(device))
    assert report.findings == () and report.checked["operations"] > 30


@pytest.mark.parametrize(
    "use",
    [
        torch.cat,
        lambda kept: torch.save(SimpleNamespace(kept=kept), io.BytesIO()),
        pickle.dumps,
        lambda kept: pytest.importorskip("safetensors.torch").save({str(id(one)): one for one in kept}),
        lambda kept: [one.cpu().numpy() for one in kept],
    ],
    ids=["cat", "save", "pickle", "safetensors", "numpy"],
)
def test_results_that_are_used_are_listed_and_are_no_fault(use, checked, device):
    def program():
        kept = []
        kept.extend(outputs(device))
        use(kept)

    report = checked(program)
    assert report.findings == () and "256.0 KiB a step, held by the list `kept`" in report.unchecked[0].why


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: {"logits": (array[1:],)}], ids=["bare", "nested"])
def test_results_kept_as_arrays_are_listed_and_are_no_fault(wrap, checked, device):
    def program():
        kept = []
        for output in outputs(device):
            kept.append(wrap(output.cpu().numpy()))

    report = checked(program)
    (listed,) = report.unchecked
    assert report.findings == () and "NumPy" in listed.why and "256.0 KiB a step, held by the list `kept`" in listed.why


def test_results_lent_to_another_library_are_listed_and_are_no_fault(checked):
    kept = []
    report = checked(lambda: kept.extend(map(numpy.from_dlpack, outputs("cpu"))))
    assert report.findings == () and "another library" in report.unchecked[0].why


@pytest.mark.parametrize(("count", "calls", "is_leak"), [(20, 0, False), (60, 0, True), (60, 5, True)])
def test_results_that_are_read_only_while_new_are_a_leak_once_there_are_many(count, calls, is_leak, checked, device):
    def program():
        kept = []
        for output in outputs(device, count):
            kept.append(output)
            torch.stack(kept[-4:])
            for _ in range(calls):  # each is a step
                nn.Tanh()(output)

    assert [finding.details["holder"] for finding in checked(program).findings] == ["kept"] * is_leak


def test_a_buffer_that_is_sampled_is_no_fault(checked, device):
    def program():
        kept, choose = [], random.Random(0).choice
        for output in outputs(device, 60):
            kept.append(output)
            choose(kept).sum()

    report = checked(program)
    assert report.findings == () and "seems to mean" in report.unchecked[0].why


def test_a_hook_that_keeps_its_own_graph_is_named(checked, device):
    def program():
        layer = nn.Linear(4, 256, device=device)
        for _ in range(40):
            owner = [layer(torch.ones(256, 4, device=device)).tanh().sum()]
            owner[0].grad_fn.register_hook(lambda *gradients, owner=owner: owner.clear())
            owner.append(owner[0] + 1)

    (finding,) = checked(program).findings
    assert ["register_hook" in linecache.getline(site.file, site.line) for site in finding.related][:1] == [True]


def test_slow_growth_is_listed(checked, device):
    assert checked(lambda: small_results(device)).unchecked[0].why.startswith("it is slow")


def test_a_large_tensor_that_is_kept_now_and_then(checked, device):
    def program():
        kept = []
        kept.extend(output for at, output in enumerate(outputs(device, 100)) if at % 5 == 0)

    assert [finding.details["holder"] for finding in checked(program).findings] == ["kept"]


@dataclass(slots=True)
class Log:
    entries: list = field(default_factory=list)


def link(head, value):
    head.back = SimpleNamespace(value=value, back=head.back)


@pytest.mark.parametrize(
    ("make", "add", "name"),
    [
        (dict, lambda held, x: held.update({len(held): x}), "held"),
        (lambda: {"eval": []}, lambda held, x: held["eval"].append({"out": x}), "held['eval']"),
        (Log, lambda held, x: held.entries.append((x,)), "held.entries"),
        (lambda: SimpleNamespace(seen=deque()), lambda held, x: held.seen.append(x), "held.seen"),
        (lambda: SimpleNamespace(hooks=[]), lambda held, x: held.hooks.append(lambda: x), "held.hooks"),
        (lambda: type("Layer", (), {"maps": []}), lambda held, x: held.maps.append(x), "held.maps"),
        (lambda: lambda x, seen=[]: seen.append(x), lambda held, x: held(x), "held.__defaults__[0]"),
        (lambda: functools.cache(id), lambda held, x: held(x), "held"),
        (lambda: SimpleNamespace(back=None), lambda held, x: link(held, x), "held.back"),
    ],
)
def test_a_container_is_named(make, add, name, checked, device):
    def program():
        held = make()
        for output in outputs(device):
            add(held, output)

    (finding,) = checked(program).findings
    assert (finding.details["holder"], finding.size, finding.function) == (name, STEP, "outputs")


def test_another_modules_global_is_named(checked, monkeypatch):
    monkeypatch.setitem(sys.modules, "metrics", ModuleType("metrics"))
    sys.modules["metrics"].SEEN = []
    (finding,) = checked(lambda: sys.modules["metrics"].SEEN.extend(outputs("cpu"))).findings
    assert finding.details["holder"] == "metrics.SEEN"


def test_another_loop_afterwards_does_not_hide_it(checked, device):
    def program():
        kept = []
        kept.extend(outputs(device))
        for _ in range(40):
            nn.Tanh()(torch.ones(4))

    assert [finding.details["holder"] for finding in checked(program).findings] == ["kept"]


def test_a_state_that_is_never_detached(checked, device):
    def program():
        cell, state = nn.RNNCell(4, 512, device=device), None
        for _ in range(14):
            state = cell(torch.ones(256, 4, device=device), state)
            state.sum().backward(retain_graph=True)

    (finding,) = checked(program).findings
    assert (finding.details["cause"], finding.details["holder"]) == ("graph", "state")


@pytest.mark.filterwarnings("ignore:Using backward")
def test_gradients_that_keep_their_graphs(checked, device):
    def program():
        layer = nn.Linear(4, 256, bias=False, device=device)
        for _ in range(24):
            layer(torch.ones(256, 4, device=device)).tanh().mean().backward(create_graph=True)

    (finding,) = checked(program).findings
    assert (finding.details["cause"], finding.details["holder"]) == ("graph", "layer.weight.grad")


def test_a_cycle_that_the_collector_keeps_clearing(checked, device):
    def program():
        for at, output in enumerate(outputs(device, 60)):
            knot = {"output": output}
            knot["self"] = knot
            del knot
            if at % 5 == 0:
                gc.collect()

    (finding,) = checked(program).findings
    assert (finding.details["holder"], finding.size) == ("dict -> ['self']", STEP)


def test_it_is_told_before_the_room_runs_out_even_if_it_is_used(checked, monkeypatch):
    kept = []
    monkeypatch.setattr(growth, "room", lambda device: (36 - len(kept)) * STEP)

    def program():
        for output in outputs("cpu"):
            kept.append(output)
            kept[len(kept) // 2].sum()

    (finding,) = checked(program).findings
    assert 26 * STEP <= finding.details["bytes"] <= 30 * STEP


def test_looking_for_a_holder_keeps_nothing_alive(checked):
    def program():
        kept, bystander = [], torch.ones(1)
        kept.extend(outputs("cpu"))
        watched = weakref.ref(bystander)
        del bystander
        assert watched() is None

    gc.disable()
    try:
        assert checked(program).findings
    finally:
        gc.enable()


def test_what_compiled_code_returns_is_followed(checked, device):
    def program():
        compiled, kept = torch.compile(nn.Tanh(), backend="eager"), []
        for _ in range(30):
            kept.append(compiled(torch.ones(256, 256, device=device)))

    (finding,) = checked(program).findings
    assert (finding.details["holder"], finding.size, finding.file) == ("kept", STEP, __file__)


@pytest.mark.live
def test_generate_is_no_leak(checked, device):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=2, n_embd=128, n_head=2, vocab_size=4096, bos_token_id=0, eos_token_id=0)
    model, prompt = transformers.GPT2LMHeadModel(config).to(device).eval(), torch.ones(16, 4, device=device).long()
    options = {"min_new_tokens": 60, "max_new_tokens": 60, "output_scores": True, "return_dict_in_generate": True}
    report = checked(lambda: model.generate(prompt, pad_token_id=0, **options))
    assert report.findings == () and report.checked["steps"] > 50


def test_no_python_runs_when_a_tensor_dies_since_a_ctrl_c_there_would_be_lost(checked):
    calls = []

    def program():
        tensor = torch.ones(4096)
        sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_filename) if event == "call" else None)
        del tensor
        gc.collect()
        sys.setprofile(None)

    checked(program)
    assert not [file for file in calls if "instruments" in file]
