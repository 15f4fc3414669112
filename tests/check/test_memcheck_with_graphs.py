"""A program that captures graphs takes one run of memcheck, with the caching allocator off for its other tensors."""

import json
import sys

import pytest

pytestmark = pytest.mark.gpu

PROGRAM = """\
import sys, torch
SOURCE = "__global__ void fill(float* out, int limit) { if (threadIdx.x < limit) out[threadIdx.x] = 1.0f; }"
fill = torch.cuda._compile_kernel(SOURCE, "fill", nvcc_options=["-lineinfo"])
how, overruns = sys.argv[1:]

def use_a_tensor(when):
    out = torch.zeros(1000, device="cuda")
    fill(grid=(1, 1, 1), block=(1024, 1, 1), args=[out, 1024 if when == overruns else 1000])
    print(out.sum().item())

use_a_tensor("before")
x = torch.ones(64, device="cuda")
if how == "by hand":
    x * 2
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = x * 2
    graph.replay()
else:
    double = torch.compile(lambda x: x * 2, mode="reduce-overhead")
    for _ in range(3):
        y = double(x).clone()
assert y.sum().item() == 128
use_a_tensor("after")
"""


@pytest.mark.parametrize("overruns", ["never", "before", "after"])
@pytest.mark.parametrize("how", ["by hand", "by Inductor"])
def test_an_overrun_inside_the_pool_is_found_on_either_side_of_a_capture(cli, tmp_path, how, overruns):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = cli("check", "--json", "--", sys.executable, "program.py", how, overruns)
    data = json.loads(done.stdout)
    found = [(one["kind"], one["tool"]) for one in data["findings"][:1]]
    if overruns != "never":
        assert (done.returncode, found) == (1, [("out_of_bounds", "compute-sanitizer")]), data
        return
    memcheck = data["stages"][-1]
    assert (done.returncode, memcheck["stage"], memcheck["runs"]) == (0, "memcheck", 1), data
    assert any("that CUDA graphs allocate" in item["what"] for item in data["unchecked"])
