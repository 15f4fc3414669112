// Plays the Sanitizer API's part for tracer.cpp: it loads a module, imports an allocation, and replays a graph on it.
#include "tracer.cpp"

static Sanitizer_CallbackFunc raise_event;
constexpr SanitizerResult ok = SANITIZER_SUCCESS;

extern "C" {
SanitizerResult sanitizerSubscribe(Sanitizer_SubscriberHandle*, Sanitizer_CallbackFunc callback, void*) {
  return raise_event = callback, ok;
}
SanitizerResult sanitizerEnableDomain(uint32_t, Sanitizer_SubscriberHandle, Sanitizer_CallbackDomain) { return ok; }
SanitizerResult sanitizerGetResultString(SanitizerResult, const char**) { return ok; }
SanitizerResult sanitizerAddPatchesFromFile(const char*, CUcontext) { return ok; }
SanitizerResult sanitizerPatchInstructions(Sanitizer_InstructionId, CUmodule, const char*) { return ok; }
SanitizerResult sanitizerPatchModule(CUmodule) { return ok; }
SanitizerResult sanitizerGetFunctionPcAndSize(CUmodule, const char*, uint64_t*, uint64_t*) { return ok; }
SanitizerResult sanitizerSetLaunchCallbackData(Sanitizer_LaunchHandle, CUfunction, Sanitizer_StreamHandle, const void*) {
  return ok;
}
SanitizerResult sanitizerGetStreamHandle(CUcontext, CUstream, Sanitizer_StreamHandle*) { return ok; }
SanitizerResult sanitizerAlloc(CUcontext, void** memory, size_t size) { return *memory = malloc(size), ok; }
SanitizerResult sanitizerAllocHost(CUcontext, void** memory, size_t size) { return *memory = aligned_alloc(64, size), ok; }
SanitizerResult sanitizerMemcpyHostToDeviceAsync(void*, void*, size_t, Sanitizer_StreamHandle) { return ok; }
SanitizerResult sanitizerStreamSynchronize(Sanitizer_StreamHandle) { return ok; }
}

int main() {
  const char cubin[] = "\0.text._ZN2ns4copyEPf\0_ZN2ns4copyEPf\0_Z";
  Sanitizer_ResourceModuleData module{};
  module.pCubin = cubin;
  module.cubinSize = sizeof cubin - 1;
  raise_event(nullptr, SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CBID_RESOURCE_MODULE_LOADED, &module);

  Sanitizer_ResourceMemoryData memory{4096, 64};
  raise_event(nullptr, SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CBID_RESOURCE_MEMPOOL_IMPORT_POINTER, &memory);

  cuGraphLaunch_params parameters{};
  Sanitizer_CallbackData call{SANITIZER_API_ENTER, "cuGraphLaunch", &parameters};
  raise_event(nullptr, SANITIZER_CB_DOMAIN_DRIVER_API, SANITIZER_CBID_DRIVER_API_cuGraphLaunch, &call);
  Sanitizer_GraphNodeLaunchData node{};
  node.nodeType = CU_GRAPH_NODE_TYPE_KERNEL;
  node.launchData.functionName = "_ZN2ns4copyEPf";
  raise_event(nullptr, SANITIZER_CB_DOMAIN_GRAPHS, SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN, &node);
  _exit(0);
}
