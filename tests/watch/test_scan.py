"""Every scan, in plain torch, in Triton's interpreter and on a GPU, against a count made with floats."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from faultlab.readers.watch_log import read_dump

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(0, 2),
    "sliced": lambda x: x[1:, ::2, 3:-2],
    "unaligned": lambda x: x.flatten()[1:],
    "expanded": lambda x: x[2, :, None].expand(-1, 3, -1),
    "five strides": lambda x: x.view(2, 3, 7, 10, 48).permute(4, 2, 0, 3, 1),
    "scalar": lambda x: x[2, 4, 7],
}


def damaged(dtype, device):
    x = torch.randn(6, 70, 48, generator=torch.Generator().manual_seed(0)).to(dtype)
    x[2, 4, 7], x[2, 64, 9:20], x[5, 68, 44], x[3, 0, 5], x[4, 10, 30] = math.nan, math.nan, math.inf, -math.inf, -3e4
    return x.to(device)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_counts_rows_first_value_and_dump(watch, log, tmp_path, device, dtype, layout):
    x, model = LAYOUTS[layout](damaged(dtype, device)), nn.Identity()
    with watch(model, huge=1e4, locate=True, bad_values=True, dump_tensor=True):
        model(x)
    record, values = log().first_bad, x.cpu().double()
    huge = values.isfinite() & (values.abs() > 1e4)
    bad = values.isnan() | values.isposinf() | huge
    assert (record.nan, record.inf, record.huge) == (values.isnan().sum(), values.isposinf().sum(), huge.sum())
    assert record.masked == values.isneginf().sum()
    assert record.peak == values.nan_to_num(0, 0, 0).abs().max()
    assert record.first.index == tuple(bad.nonzero()[0].tolist())
    rows = bad.reshape(-1, x.shape[-1] if x.dim() > 1 else 1).any(dim=1).nonzero().flatten().tolist()
    assert [row for first, last in record.rows.ranges for row in range(first, last + 1)] == rows
    assert (record.address, record.storage_bytes) == (x.data_ptr(), x.untyped_storage().nbytes())
    dumped = torch.from_numpy(read_dump(tmp_path / log().dump.file).copy())
    torch.testing.assert_close(dumped.double(), values, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_counts_without_positions(watch, log, device, layout):
    x, model = LAYOUTS[layout](damaged(torch.float32, device)), nn.Identity()
    with watch(model):
        model(x)
    record = log().first_bad
    assert (record.nan, record.inf) == (x.isnan().sum(), x.isposinf().sum())
    assert record.rows is record.first is None


@pytest.mark.parametrize(
    ("dtype", "integer", "bits", "odd"),
    [
        (torch.float32, torch.int32, 0xFFFFFFFF, 1),
        (torch.float32, torch.int32, 0x7FC00123, 1),
        (torch.float32, torch.int32, 0x7FFFFFFF, 0),  # a GPU's
        (torch.float32, torch.int32, 0x7FFF0000, 0),  # a GPU's bfloat16, widened
        (torch.float32, torch.int32, 0xFFC00000, 0),  # an x86's
        (torch.float16, torch.int16, 0xFFFF, 1),
        (torch.float64, torch.int64, 0xFFF123456789ABCD, 1),
        (torch.float64, torch.int64, 0x7FF8000000000000, 0),
    ],
    ids=str,
)
def test_bits_survive(watch, log, device, dtype, integer, bits, odd):
    x, width, model = torch.zeros(40, 512, dtype=dtype), torch.iinfo(integer).bits, nn.Identity()
    x.view(integer)[33, 100] = bits - (bits >> (width - 1) << width)
    with watch(model, bad_values=True):
        model(x.to(device))
    assert (int(log().first_bad.first.bits, 16), log().first_bad.odd_nan) == (bits, odd)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_threshold_is_exclusive(watch, log, device, dtype):
    model = nn.Identity()
    with watch(model, huge=1000):
        model(torch.tensor([1000, -1000, 1004, 996], dtype=dtype, device=device))
    assert log().first_bad.huge == 1


def test_rows_of_a_tall_tensor_are_grouped(watch, log, device):
    x, model = torch.zeros(200_000, 2, device=device), nn.Identity()
    x[199_999, 1] = math.inf
    with watch(model, locate=True):
        model(x)
    assert (log().first_bad.rows.resolution, log().first_bad.rows.ranges) == (4, ((199_996, 199_999),))


def test_the_kernels_and_the_ring_in_the_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    done = subprocess.run([sys.executable, Path(__file__).with_name("interpreted.py")], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_dense_scan_compiles_to_wide_loads():
    from triton.backends.compiler import GPUTarget

    from faultlab.hooks.own_kernels import compile_kernel
    from faultlab.instruments.watch import gpu_lane, kernels

    constants = {"WIDTH": 16, "DIMS": 0, "BLOCK": 8192}
    ptx = compile_kernel(
        kernels.faultlab_scan, {}, constants, gpu_lane.promises(constants), 4, GPUTarget("cuda", 90, 32)
    ).asm["ptx"]
    assert ptx.count("ld.global.v4.b32") == 8192 * 2 // 16 // 128
    many = compile_kernel(kernels.faultlab_scan_many, {}, constants, {}, 4, GPUTarget("cuda", 90, 32)).asm["ptx"]
    assert many.count("ld.global.v4.b32") == 8192 * 2 // 16 // 128
