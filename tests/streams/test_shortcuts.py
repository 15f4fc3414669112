"""Jotting down the uses that cannot race changes no finding. CPU tensors and a toy allocator stand for a GPU's."""

import random

import pytest
import torch

from faultlab.hooks import operations
from faultlab.hooks.allocator import Cuda
from faultlab.hooks.frames import frames
from faultlab.hooks.operations import describe
from faultlab.instruments.sites import marked_line
from faultlab.instruments.streams import tracker as tracking
from faultlab.instruments.streams.ledger import Ledger, Race

aten = torch.ops.aten
SLOTS, SIZE = 4, 16  # of each stream's pool
VIEWS = [
    lambda tensor: tensor,
    lambda tensor: tensor,
    lambda tensor: tensor.view(4, -1).t(),
    lambda tensor: tensor[:8],
    lambda tensor: tensor[8:],
    lambda tensor: tensor[:1].expand(len(tensor)),
]


class ToyGpu(Cuda):
    def __init__(self):
        self.stream = 0
        self.device, self.current, self.holds = lambda: 0, lambda device: self.stream, lambda tensor: True

    device_of = held_blocks = staticmethod(lambda _: 0)
    releases = staticmethod(dict)
    handle_of = staticmethod(lambda stream: stream.stream_id)


def raise_it(error):
    raise error


class Program:
    """Every call of an operator has a name of its own, so a finding says exactly which calls it blames."""

    def __init__(self):
        self.gpu, self.found, self.calls = ToyGpu(), {}, 0
        self.tracker = tracking.Tracker(self.gpu, self.note, raise_it)
        self.memory = bytearray(3 * SLOTS * SIZE)
        self.tensors = {(0, 0): self.tensor(0, 0, 1)}  # by home and slot; this one is from before the checker began

    def note(self, race):
        earlier, later = (race.late, race.first) if isinstance(race, Race) else race[:2]
        # Of the earlier owners of the same bytes, the last stands for all.
        culprit = (race.old.address - race.new.address, race.old.size) if isinstance(race, Race) else None
        self.found.setdefault((type(race).__name__, later[:5], culprit), earlier[:5])

    def tensor(self, home, slot, slots):
        return torch.frombuffer(self.memory, dtype=torch.uint8, offset=(home * SLOTS + slot) * SIZE, count=slots * SIZE)

    def run(self, operator, *args, body=lambda: None):
        self.calls += 1
        self.tracker.follow(describe(operator)._replace(name=f"call {self.calls}"), lambda *_: body())(args, {})

    def allocate(self, slots=1, keep=True):
        home = self.gpu.stream
        taken = {at + n for (on, at), one in self.tensors.items() if on == home for n in range(len(one) // SIZE)}
        for slot in range(SLOTS - slots + 1):
            if taken.isdisjoint(range(slot, slot + slots)):
                tensor = self.tensor(home, slot, slots)
                self.tracker.allocated(tensor.data_ptr())
                return self.tensors.setdefault((home, slot), tensor) if keep else None
        return None

    def wait(self, other):
        self.tracker.event_recorded(7, other)
        self.tracker.event_awaited(7, self.gpu.stream)


def random_program(seed):
    choose, program = random.Random(seed).choice, Program()
    tensors, tracker = program.tensors, program.tracker

    def view():
        return choose(VIEWS)(choose([*tensors.values()]))

    def switch():
        program.gpu.stream = choose([0, 0, 1, 2])

    def in_place():
        target = view()
        program.run(aten.add_.Tensor, target, view(), body=lambda: target)

    def record_stream():
        tracker.record_stream(view(), torch.Stream(choose([0, 1, 2]), 0, 0))

    actions = [
        switch,
        in_place,
        record_stream,
        lambda: program.wait(choose([0, 1, 2])),
        lambda: (before := program.gpu.stream, switch(), program.wait(before)),
        lambda: tracker.stream_finished(choose([0, 1, 2])),
        lambda: program.run(aten.empty.memory_format, [1], body=program.allocate),
        lambda: program.run(aten.sum.default, view(), body=lambda: program.allocate(keep=False)),
        lambda: program.run(aten._foreach_add_.List, [choose(VIEWS)(one) for one in tensors.values()][::2], [view()]),
        lambda: tracker.launched("kernel", program.gpu.stream, [(view(), choose(["read", "write", None]), "pointer")]),
        *2 * [lambda: program.run(aten.neg.default, view(), body=lambda: program.allocate(choose([1, 1, 2])))],
        *3 * [lambda: len(tensors) > 1 and tensors.pop(choose([*tensors]))],
    ]
    for _ in range(60):
        choose(actions)()
    tracker.finish()
    return program.found


def test_random_programs_give_the_same_findings_when_every_use_is_checked(monkeypatch):
    quick = [random_program(seed) for seed in range(150)]
    monkeypatch.setattr(tracking.Block, "safe_on", property(lambda block: None, lambda block, stream: None))
    monkeypatch.setattr(Ledger, "is_threatened", lambda ledger, block: True)
    assert [random_program(seed) for seed in range(150)] == quick
    assert {found[0] for findings in quick for found in findings} == {"Race", "Conflict"}


@pytest.mark.parametrize("record", [True, False])
def test_a_prefetching_loop_checks_only_the_batch(record, monkeypatch):
    program, checked = Program(), []
    check = program.tracker._check
    monkeypatch.setattr(
        program.tracker, "_check", lambda block, *rest: (checked.append(block.home), check(block, *rest))
    )
    for _ in range(5):
        program.gpu.stream = 1
        program.run(aten.ones.default, [1], body=program.allocate)
        program.gpu.stream = 0
        program.wait(1)
        if record:
            program.tracker.record_stream(program.tensors[1, 0], torch.Stream(0, 0, 0))
        for _ in range(10):
            program.run(aten.neg.default, program.tensors[1, 0], body=program.allocate)
            del program.tensors[0, 1]
        del program.tensors[1, 0]
    assert (set(checked), len(program.found)) == ({1}, 0 if record else 4)
    assert len(checked) <= 10


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("sparse", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_a_sparse_tensor_is_listed_as_a_gap(sparse):
    program = Program()
    program.run(aten.neg.default, sparse(torch.eye(2)))
    assert program.tracker.gaps == {"layouts"}


def test_a_jotted_use_keeps_the_programs_line():
    gpu, found = ToyGpu(), []
    tracker, tensor = tracking.Tracker(gpu, found.append, raise_it), torch.zeros(4)
    with operations.alone(tracker.follow):
        tensor.neg_()
        tensor.abs_()  # earlier
        gpu.stream = 1
        tensor.sum()  # later
    ((earlier, later, _),) = found
    lines = [marked_line(test_a_jotted_use_keeps_the_programs_line, mark) for mark in ("earlier", "later")]
    assert [frames(use.stack)[0].line for use in (earlier, later)] == lines


@pytest.mark.parametrize("unused_owner_between", [False, True])
def test_a_write_after_a_harmless_read_is_checked_against_the_earlier_owner(unused_owner_between):
    program = Program()
    program.run(aten.ones.default, [1], body=program.allocate)
    program.gpu.stream = 1
    program.wait(0)
    program.gpu.stream = 0
    program.run(aten.sum.default, program.tensors.pop((0, 1)))  # call 2, which stream 1 has not waited for
    if unused_owner_between:
        program.run(aten.empty.memory_format, [1], body=program.allocate)
        del program.tensors[0, 1]
    program.run(aten.empty.memory_format, [1], body=program.allocate)
    program.gpu.stream = 1
    program.run(aten.sum.default, program.tensors[0, 1])
    assert not program.found
    program.run(aten.zero_.default, program.tensors[0, 1])
    assert list(program.found.values()) == [(0, 2, "read", "call 2", "self")]
