"""The GPU lane with no GPU: Triton's interpreter runs the real kernels on host memory. Needs TRITON_INTERPRET=1."""

import ctypes
import math

import torch

from faultlab.instruments.watch import gpu_lane
from faultlab.instruments.watch.cpu_lane import CpuLane
from faultlab.instruments.watch.slots import WORDS, Plan


class HostDriver:
    """Its events are never reached unless waited for, like those of a GPU that is far behind."""

    name, index = "cpu", -1

    def __init__(self):
        self.buffers = []

    def host_memory(self, size):
        self.buffers.append(torch.zeros(size, dtype=torch.uint8))
        return self.buffers[-1].data_ptr()

    def device_memory(self, size, stream):
        return self.host_memory(size)

    def clear(self, address, size, stream):
        ctypes.memset(address, 0, size)

    def copy_to_host(self, host, device, size, stream):
        ctypes.memmove(host, device, size)

    def mark(self, stream):
        return 1

    def reached(self, event, *, wait):
        return wait

    def free_device_memory(self, address):
        pass

    free_host_memory = free_device_memory


def launcher(lane, kernel, constants):
    def launch(programs, y, z, stream, *arguments):
        kernel[(programs,)](*arguments[: -len(constants)], **constants)

    return launch, ()


gpu_lane.GpuLane._launcher = launcher


def results(lane, scans):
    positions = []
    for number, (tensor, plan) in enumerate(scans):
        positions.append(lane.scan(tensor, plan, tensor.data_ptr(), True))
        if number % 4 == 1:
            lane.send()
    end = lane.send()
    assert lane.arrived(end, wait=True)
    words = {start + offset: word for start, run in lane.take(end) for offset, word in enumerate(run)}
    slots = [
        [words[position + n] for n in range(plan.words)] for position, (_, plan) in zip(positions, scans, strict=True)
    ]
    return slots, lane.kept(positions[1], scans[1][1])


scans = []
for number, dtype in enumerate([torch.float32, torch.bfloat16, torch.float16, torch.float64]):
    x = torch.randn(3, 70, 24, generator=torch.Generator().manual_seed(0)).to(dtype)
    clean = x.clone()
    x[1, 4, 7], x[2, 63, 9:20], x[2, 68, 22], x[1, 0, 5], x[0, 10, 3] = math.nan, math.nan, math.inf, -math.inf, -3e4
    x.view(torch.int16)[2, 30] = -1
    for tensor in (clean, x[1:, ::2, 3:-2], x, x[1, 4, 7]):
        plan = Plan(tensor.shape, dtype, maskable=number != 1, huge=1e4, locate=tensor is not clean)
        scans.append((tensor, plan))

# The ring holds three slots or so, so it wraps and fills many times.
assert results(gpu_lane.GpuLane(HostDriver(), 0, ordered=True, ring_words=96), scans) == results(CpuLane(), scans)
gpu_lane.prove(HostDriver(), 0, many=True)


def results_of_many(lane, tensors):
    positions = [place for some in (tensors, tensors[::-1]) for place in lane.scan_many(*zip(*some, strict=True))]
    end = lane.send()
    assert lane.arrived(end, wait=True)
    words = {start + offset: word for start, run in lane.take(end) for offset, word in enumerate(run)}
    return [[words[position + n] for n in range(WORDS)] for position in positions]


# Several blocks each, and more tensors of one width than the ring has slots.
gpu_lane.MANY_BLOCK_BYTES = 8192
dense = [tensor for tensor, _ in scans if tensor.dim() == 3 and tensor.is_contiguous()]
plans = [Plan(x.shape, x.dtype, maskable=number % 4 == 1, huge=1e4, locate=False) for number, x in enumerate(dense)]
many = [(tensor, plan, tensor.data_ptr()) for tensor, plan in zip(dense, plans, strict=True)]
lane = gpu_lane.GpuLane(HostDriver(), 0, ordered=False, ring_words=3 * WORDS)
assert all(lane.admit(tensor, plan) for tensor, plan, _ in many) and not lane.admit(*scans[1])
assert results_of_many(lane, many) == results_of_many(CpuLane(), many)
