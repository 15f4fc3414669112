// Preloaded into an unmodified process. Patches the kernels that match, and leaves in the spool folder
// PID.events (one JSON object a line), PID.N.ring for each context and PID.N.cubin for each traced module.
#include <cxxabi.h>
#include <sanitizer.h>
#include <signal.h>

#include <cstdlib>
#include <map>
#include <set>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "parameters.h"
#include "ring.h"

namespace {

using std::string;
using std::to_string;

string quoted(const string& text) {
  string out = "\"";
  for (unsigned char c : text) out += c == '"' || c == '\\' || c < ' ' ? '?' : c;
  return out + '"';
}

string list(uint64_t a, uint64_t b, uint64_t c) {
  return "[" + to_string(a) + "," + to_string(b) + "," + to_string(c) + "]";
}

string setting(const char* name) { return getenv(name) ? getenv(name) : ""; }

// The errors after which a context is dead, which a program can learn of only from a driver call.
bool is_fault(int status) { return status == 700 || status == 702 || status == 710 || (status >= 714 && status <= 719); }

class Tracer {
 public:
  Tracer() {
    std::istringstream names(setting("FAULTLAB_TRACE_KERNELS"));
    for (string name; getline(names, name, ',');) filters_.push_back(name);
    events_ = open((prefix_ + "events").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    log("attached");
  }

  // Made on a process's first CUDA call, so that the other children of a command leave nothing. Never destroyed,
  // as the driver reports events until the process is gone.
  static Tracer& of_this_process() {
    static std::mutex making;
    std::lock_guard<std::mutex> lock(making);
    if (!latest_ || latest_->pid_ != getpid()) latest_ = new Tracer;
    return *latest_;
  }

  bool check(SanitizerResult result, const string& action) {
    if (result == SANITIZER_SUCCESS) return true;
    const char* name = "unknown error";
    sanitizerGetResultString(result, &name);
    problem("could not " + action + ": " + name);
    return false;
  }

  void on_event(Sanitizer_CallbackDomain domain, Sanitizer_CallbackId id, const void* data) {
    if (Exclusive::held) return;  // our own calls raise events too
    if (domain == SANITIZER_CB_DOMAIN_DRIVER_API)
      return on_driver_call(id, *static_cast<const Sanitizer_CallbackData*>(data));
    Exclusive lock(mutex_);
    if (domain == SANITIZER_CB_DOMAIN_RESOURCE) on_resource(id, data);
    if (domain == SANITIZER_CB_DOMAIN_SYNCHRONIZE) on_synchronized();
    if (domain == SANITIZER_CB_DOMAIN_LAUNCH && id == SANITIZER_CBID_LAUNCH_BEGIN)
      on_launch(*static_cast<const Sanitizer_LaunchData*>(data), false);
    if (domain == SANITIZER_CB_DOMAIN_GRAPHS && id == SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN)
      on_graph_node(*static_cast<const Sanitizer_GraphNodeLaunchData*>(data));
  }

 private:
  struct Exclusive : std::lock_guard<std::mutex> {
    static inline thread_local bool held = false;
    explicit Exclusive(std::mutex& mutex) : lock_guard(mutex) { held = true; }
    ~Exclusive() { held = false; }
  };
  struct Context { bool has_patches = false, tried_ring = false; char* control = nullptr; Ring* ring = nullptr; };
  struct Module { bool tried = false, patched = false; string cubin; int number = -1; };
  struct Kernel { CUmodule module; int number; };  // the number is -1 where no filter matches

  void log(const char* event, const string& fields = "") {
    string line = string("{\"event\":\"") + event + (fields.empty() ? "\"" : "\",") + fields + "}\n";
    if (write(events_, line.data(), line.size()) < 0 && !warned_.exchange(true)) perror("faultlab: the trace's log");
  }

  void problem(const string& text) {
    if (problems_.insert(text).second) log("problem", "\"text\":" + quoted(text));
  }

  bool mentions_filter(const string& text) const {
    return filters_.empty() ||
           std::any_of(filters_.begin(), filters_.end(), [&](auto& name) { return text.find(name) != string::npos; });
  }

  static string demangled(const char* name) {
    char* text = strncmp(name, "_Z", 2) ? nullptr : abi::__cxa_demangle(name, nullptr, nullptr, nullptr);
    string result = text ? text : name;
    free(text);
    return result;
  }

  // A cubin holds mangled names only, in which a filter such as ns::copy is not to be found.
  bool may_hold_match(const string& cubin) const {
    if (mentions_filter(cubin)) return true;
    auto is_cxx = [](const string& name) { return name.find_first_of(":<>()*& ") != string::npos; };
    if (std::none_of(filters_.begin(), filters_.end(), is_cxx)) return false;
    const string start("\0_Z", 3);
    for (size_t at = cubin.find(start); at != string::npos; at = cubin.find(start, at + 1))
      if (mentions_filter(demangled(cubin.c_str() + at + 1))) return true;
    return false;
  }

  void on_driver_call(Sanitizer_CallbackId id, const Sanitizer_CallbackData& call) {
    if (call.callbackSite == SANITIZER_API_ENTER) {
      if (id == SANITIZER_CBID_DRIVER_API_cuGraphLaunch || id == SANITIZER_CBID_DRIVER_API_cuGraphLaunch_ptsz)
        return before_graph(call.context, static_cast<const cuGraphLaunch_params*>(call.functionParams)->hStream);
      LaunchCall launch = launch_call(id, call.functionParams);
      if (!launch.function) return;
      words_.clear();
      // Without the lock: asking about a kernel makes the driver load its module, and we must hear of that.
      for_each_word(launch, [](size_t index, size_t offset, uint64_t word) {
        if (word >> 32) words_.push_back({index, offset, word});
      });
      return;
    }
    int status = call.functionReturnValue ? *static_cast<const int*>(call.functionReturnValue) : 0;
    bool waited = !status && (strstr(call.functionName, "Synchronize") || !strncmp(call.functionName, "cuMemcpyDtoH_", 13));
    if (!waited && !is_fault(status)) return;
    Exclusive lock(mutex_);
    if (waited) return on_synchronized();
    if (!faulted_.insert(call.context).second) return;
    for (Ring* ring : rings_) ring->save_all();
    log("fault", "\"status\":" + to_string(status));
  }

  void on_synchronized() {
    for (Ring* ring : rings_) ring->save_new();
    if (saved_launches_ != launches_) log("saved");
    saved_launches_ = launches_;
  }

  void on_resource(Sanitizer_CallbackId id, const void* data) {
    auto* memory = static_cast<const Sanitizer_ResourceMemoryData*>(data);
    auto* module = static_cast<const Sanitizer_ResourceModuleData*>(data);
    switch (id) {
      case SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_ALLOC:
      case SANITIZER_CBID_RESOURCE_HOST_MEMORY_ALLOC:
      case SANITIZER_CBID_RESOURCE_MEMORY_ALLOC_ASYNC:
      case 28:  // MEMPOOL_IMPORT_POINTER, which the headers of older toolkits lack
        return on_allocation(*memory);
      case SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_FREE:
      case SANITIZER_CBID_RESOURCE_HOST_MEMORY_FREE:
      case SANITIZER_CBID_RESOURCE_MEMORY_FREE_ASYNC:
        allocations_.erase(memory->address);
        return log("free", "\"address\":" + to_string(memory->address));
      case SANITIZER_CBID_RESOURCE_MODULE_LOADED: {
        // Patching cannot wait for a launch, as a graph may be built from the kernel first.
        string cubin = module->pCubin ? string(module->pCubin, module->cubinSize) : "";
        if (!may_hold_match(cubin)) return;
        modules_[module->module].cubin = std::move(cubin);
        patch(module->context, module->module);
        return;
      }
      case SANITIZER_CBID_RESOURCE_MODULE_UNLOAD_STARTING:
        modules_.erase(module->module);
        for (auto at = kernels_.begin(); at != kernels_.end();)
          at = at->second.module == module->module ? kernels_.erase(at) : std::next(at);
        return;
      case SANITIZER_CBID_RESOURCE_CONTEXT_DESTROY_STARTING: {
        CUcontext context = static_cast<const Sanitizer_ResourceContextData*>(data)->context;
        if (Ring* ring = contexts_[context].ring) ring->close();
        contexts_.erase(context);
        faulted_.erase(context);
      }
    }
  }

  void on_allocation(const Sanitizer_ResourceMemoryData& memory) {
    allocations_[memory.address] = memory.size;
    log("allocate", "\"address\":" + to_string(memory.address) + ",\"size\":" + to_string(memory.size));
  }

  // Once a graph's nodes are being launched, waiting for a stream never returns.
  void before_graph(CUcontext context, CUstream stream) {
    Exclusive lock(mutex_);
    Sanitizer_StreamHandle handle;
    if (!contexts_[context].has_patches || contexts_[context].tried_ring) return;
    if (check(sanitizerGetStreamHandle(context, stream, &handle), "find a graph's stream")) ring_control(context, handle);
  }

  void on_graph_node(const Sanitizer_GraphNodeLaunchData& node) {
    if (node.isGraphUpload) return;
    if (node.nodeType == CU_GRAPH_NODE_TYPE_KERNEL) on_launch(node.launchData, true);
    if (node.nodeType == CU_GRAPH_NODE_TYPE_MEM_ALLOC) on_allocation(node.memAllocData);
  }

  void on_launch(const Sanitizer_LaunchData& launch, bool in_graph) {
    auto known = kernels_.find(launch.function);
    int kernel = known == kernels_.end() ? describe(launch) : known->second.number;
    Sanitizer_StreamHandle stream = in_graph ? launch.hApiStream : launch.hStream;
    auto hand = [&](void* data) { return sanitizerSetLaunchCallbackData(launch.hLaunch, launch.function, stream, data); };
    if (kernel < 0) {
      if (modules_[launch.module].patched) hand(nullptr);  // it shares a module with a kernel that matches
      return;
    }
    char* control = nullptr;
    if (!in_graph && patch(launch.context, launch.module)) control = ring_control(launch.context, stream);
    if (in_graph && modules_[launch.module].patched) control = contexts_[launch.context].control;
    string pointers;
    for (auto& [index, offset, word] : in_graph ? std::vector<Word>() : words_)
      if (is_allocated(word)) pointers += (pointers.empty() ? "" : ",") + list(index, offset, word);
    words_.clear();
    uint64_t number = launches_++;
    const char* action = in_graph ? "follow a launch in a CUDA graph" : "follow a launch";
    bool traced = check(hand(control ? control + number % kLaunchTags : nullptr), action) && control;
    log("launch", "\"kernel\":" + to_string(kernel) + ",\"traced\":" + to_string(traced) +
                      ",\"grid\":" + list(launch.gridDim_x, launch.gridDim_y, launch.gridDim_z) +
                      ",\"block\":" + list(launch.blockDim_x, launch.blockDim_y, launch.blockDim_z) +
                      ",\"pointers\":[" + pointers + "]");
  }

  bool is_allocated(uint64_t address) const {
    auto after = allocations_.upper_bound(address);
    return after != allocations_.begin() && address - std::prev(after)->first < std::prev(after)->second;
  }

  int describe(const Sanitizer_LaunchData& launch) {
    const char* symbol = launch.functionName ? launch.functionName : "";
    string name = demangled(symbol);
    if (!mentions_filter(symbol) && !mentions_filter(name)) {
      log("skipped", "\"name\":" + quoted(name));
      return (kernels_[launch.function] = {launch.module, -1}).number;
    }
    Module& module = modules_[launch.module];
    if (!module.cubin.empty()) {
      module.number = cubins_++;
      if (FILE* file = fopen((prefix_ + to_string(module.number) + ".cubin").c_str(), "wbe")) {
        fwrite(module.cubin.data(), 1, module.cubin.size(), file);
        fclose(file);
      }
      string().swap(module.cubin);
    }
    uint64_t entry = 0, size = 0;
    check(sanitizerGetFunctionPcAndSize(launch.module, symbol, &entry, &size), "find the code of " + name);
    log("kernel", "\"name\":" + quoted(name) + ",\"symbol\":" + quoted(symbol) + ",\"entry\":" + to_string(entry) +
                      ",\"size\":" + to_string(size) + ",\"cubin\":" + to_string(module.number));
    return (kernels_[launch.function] = {launch.module, described_++}).number;
  }

  bool patch(CUcontext handle, CUmodule code) {
    Context& context = contexts_[handle];
    Module& module = modules_[code];
    if (std::exchange(module.tried, true)) return module.patched;
    if (!context.has_patches)
      context.has_patches = check(sanitizerAddPatchesFromFile(patches_.c_str(), handle), "load the device patches");
    if (!context.has_patches) return false;
    auto choose = [&](int kind, const char* function, const char* what) {
      return check(sanitizerPatchInstructions(Sanitizer_InstructionId(kind), code, function), string("patch ") + what);
    };
    bool chosen = choose(SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS, "on_global", "global accesses");
    choose(SANITIZER_INSTRUCTION_MEMCPY_ASYNC, "on_async_copy", "asynchronous copies");
    // By number, as the headers of older toolkits lack these.
    choose(30, "on_bulk_load", "bulk loads");
    choose(35, "on_bulk_store", "bulk stores");
    choose(37, "on_bulk_reduce", "bulk reductions");
    return module.patched = chosen && check(sanitizerPatchModule(code), "patch a module");
  }

  char* ring_control(CUcontext handle, Sanitizer_StreamHandle stream) {
    Context& context = contexts_[handle];
    if (std::exchange(context.tried_ring, true)) return context.control;
    void *records, *device;
    if (!check(sanitizerAllocHost(handle, &records, capacity_ * sizeof(Record)), "pin memory for the records") ||
        !check(sanitizerAlloc(handle, &device, 2 * kLaunchTags), "allocate device memory"))
      return nullptr;
    memset(records, 0, capacity_ * sizeof(Record));
    char* control = static_cast<char*>(device) + -reinterpret_cast<uint64_t>(device) % kLaunchTags;
    Control start{0, capacity_, UINT64_MAX / capacity_, static_cast<Record*>(records)};
    if (!check(sanitizerMemcpyHostToDeviceAsync(control, &start, sizeof start, stream), "set up the ring") ||
        !check(sanitizerStreamSynchronize(stream), "set up the ring"))
      return nullptr;
    auto* ring = new Ring(start.records, capacity_, launches_);
    if (int error = ring->open(prefix_ + to_string(rings_.size()) + ".ring")) {
      problem(string("could not make the file of records: ") + strerror(error));
      return nullptr;
    }
    if (rings_.empty()) atexit(on_exit);  // registered after CUDA's own handlers, so it runs before them
    rings_.push_back(context.ring = ring);
    keep_saving(ring);
    return context.control = control;
  }

  // For a kernel that never ends, or a process that is killed.
  static void keep_saving(Ring* ring) {
    sigset_t all, before;  // the thread inherits the mask, and must not take the program's signals
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread([ring] {
      for (;; usleep(500'000)) ring->save_all();
    }).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  static void on_exit() {
    if (latest_->pid_ != getpid()) return;  // a forked child has none of the pinned memory
    for (Ring* ring : latest_->rings_) ring->close();
  }

  static inline Tracer* latest_;
  struct Word { size_t index, offset; uint64_t value; };
  static inline thread_local std::vector<Word> words_;  // of the launch call that this thread is in

  const pid_t pid_ = getpid();
  const string prefix_ = setting("FAULTLAB_TRACE_SPOOL") + "/" + to_string(pid_) + ".";
  const string patches_ = setting("FAULTLAB_TRACE_PATCHES");
  const uint64_t capacity_ = strtoull(setting("FAULTLAB_TRACE_RECORDS").c_str(), nullptr, 10);
  std::vector<string> filters_;
  int events_, cubins_ = 0, described_ = 0;
  std::atomic<bool> warned_{false};
  std::atomic<uint64_t> launches_{0};
  uint64_t saved_launches_ = 0;
  std::mutex mutex_;
  std::map<CUcontext, Context> contexts_;
  std::map<CUmodule, Module> modules_;
  std::map<CUfunction, Kernel> kernels_;
  std::map<uint64_t, uint64_t> allocations_;
  std::set<CUcontext> faulted_;
  std::set<string> problems_;
  std::vector<Ring*> rings_;
};

__attribute__((constructor)) void attach() {
  if (setting("FAULTLAB_TRACE_SPOOL").empty()) return;
  auto callback = [](void*, Sanitizer_CallbackDomain domain, Sanitizer_CallbackId id, const void* data) {
    Tracer::of_this_process().on_event(domain, id, data);
  };
  Sanitizer_SubscriberHandle handle;
  SanitizerResult result = sanitizerSubscribe(&handle, callback, nullptr);
  for (auto domain : {SANITIZER_CB_DOMAIN_DRIVER_API, SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CB_DOMAIN_SYNCHRONIZE,
                      SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CB_DOMAIN_GRAPHS})
    if (result == SANITIZER_SUCCESS) result = sanitizerEnableDomain(1, handle, domain);
  if (result != SANITIZER_SUCCESS) Tracer::of_this_process().check(result, "subscribe to the Sanitizer API");
}

}  // namespace
