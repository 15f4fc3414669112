"""A table of pointers outlives the tensor that it points to, which dies as its function returns. Nothing crashes."""

import sys

import torch

SOURCE = """
__global__ void first_values(const float* const* table, float* out) {
  const float* tensor = table[0];
  out[threadIdx.x] = tensor[threadIdx.x];  // BUG
}
"""


def register(table):
    weights = torch.empty(1 << 20, device="cuda")
    torch.nn.init.ones_(weights)
    table[0] = weights.data_ptr()
    return weights if "--fixed" in sys.argv else None


first_values = torch.cuda._compile_kernel(SOURCE, "first_values", nvcc_options=["-lineinfo"])
table, out = torch.zeros(1, dtype=torch.int64, device="cuda"), torch.zeros(32, device="cuda")
kept = register(table)
first_values(grid=(1, 1, 1), block=(32, 1, 1), args=[table, out])
print(out.sum().item())
