// A process allocates from a memory pool, and a child that it starts imports the allocation and writes all of it.
#include <cuda_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

__global__ void fill(float* out) { out[threadIdx.x] = 1; }

void must(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorName(status));
  exit(2);
}

int main(int argc, char** argv) {
  const auto shared_as = cudaMemHandleTypePosixFileDescriptor;
  cudaMemPool_t pool;
  cudaMemPoolPtrExportData ticket;
  void* out;
  must(cudaFree(nullptr));

  if (argc > 1) {
    if (fread(&ticket, sizeof ticket, 1, stdin) != 1) return 2;
    must(cudaMemPoolImportFromShareableHandle(&pool, reinterpret_cast<void*>(atol(argv[1])), shared_as, 0));
    cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
    must(cudaMemPoolSetAccess(pool, &access, 1));
    must(cudaMemPoolImportPointer(&out, pool, &ticket));
    fill<<<1, 32>>>(static_cast<float*>(out));
    must(cudaDeviceSynchronize());
    return 0;
  }

  cudaMemPoolProps properties = {cudaMemAllocationTypePinned, shared_as, {cudaMemLocationTypeDevice, 0}};
  int handle;
  must(cudaMemPoolCreate(&pool, &properties));
  must(cudaMemPoolExportToShareableHandle(&handle, pool, shared_as, 0));
  must(cudaMallocFromPoolAsync(&out, 32 * sizeof(float), pool, 0));
  must(cudaDeviceSynchronize());
  must(cudaMemPoolExportPointer(&ticket, out));
  // A duplicate is inherited across exec, whatever the original's flags.
  FILE* child = popen(("'" + std::string(argv[0]) + "' " + std::to_string(dup(handle))).c_str(), "w");
  fwrite(&ticket, sizeof ticket, 1, child);
  return pclose(child) != 0;
}
