// Devices, memory, the default stream, modules and graphs.

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/base.hpp"
#include "stand_in.hpp"

using stand_in::enqueue;
using stand_in::require;
using stand_in::require_device_memory;
using Work = std::function<void()>;

struct CUctx_st {
  std::deque<Work> queue;
  std::size_t finished = 0;
  /// Sizes by address.
  std::map<CUdeviceptr, std::size_t> allocations;
  std::size_t allocated = 0;

  void finish(std::size_t until = SIZE_MAX) {
    for (; !queue.empty() && finished < until; ++finished, queue.pop_front()) queue.front()();
  }
};
struct CUevent_st {
  std::size_t position = 0;
  /// When the stream got there; null if the event is not for timing.
  std::shared_ptr<std::optional<std::chrono::steady_clock::time_point>> time;
};
struct CUmod_st {
  void* library;
  CUcontext context;
};
struct CUfunc_st {
  const stand_in::Entry* entry;
  CUcontext context;
};
struct CUgraphNode_st {
  std::size_t index;
  Work work;
};
struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};
struct CUgraphExec_st {
  std::vector<Work> nodes;
};
struct CUstream_st {
  CUgraph capture = nullptr;
  CUgraphNode last = nullptr;
};

namespace {

constexpr int kDeviceCount = 2;
constexpr std::size_t kMostPoisonedBytes = std::size_t{16} << 20;
constexpr std::size_t kMostParameterBytes = 32764;
constexpr std::size_t kBytesToLoadModule = std::size_t{1} << 20;

// Never destroyed, as tensors may outlive static objects.
std::recursive_mutex mutex;
auto* const devices = new CUctx_st[kDeviceCount];
auto& pinned = *new std::map<const void*, std::size_t>;
pid_t initialised_in = 0;
std::atomic<int> live_events{0};

thread_local CUcontext context_stack[8];
thread_local int context_depth = 0;

/// Runs `body(context)` as one call of the driver that needs a context.
template <class Body>
CUresult in_context(const Body& body) {
  require(initialised_in == getpid(), "the driver was called before cuInit, or in a forked child");
  require(context_depth > 0, "no context is current");
  const std::lock_guard lock(mutex);
  body(*context_stack[context_depth - 1]);
  return CUDA_SUCCESS;
}

template <class T, class Value>
CUresult answer(T* destination, const Value& value) {
  *destination = value;
  return CUDA_SUCCESS;
}

template <class Address>
bool lies_in(const std::map<Address, std::size_t>& ranges, Address address, std::size_t bytes) {
  auto range = ranges.upper_bound(address);
  if (range-- == ranges.begin()) return false;
  return std::bit_cast<std::size_t>(address) + bytes <= std::bit_cast<std::size_t>(range->first) + range->second;
}

void* host(CUdeviceptr pointer) { return std::bit_cast<void*>(pointer); }
std::size_t memory_bytes() {
  const char* mebibytes = std::getenv("STAND_IN_MEBIBYTES");
  return (mebibytes ? std::stoul(mebibytes) : 8192) << 20;
}

/// Then real-size models can be compiled and counted, and whatever is read is zero.
bool runs_nothing() {
  static const bool is_set = std::getenv("STAND_IN_RUNS_NOTHING") != nullptr;
  return is_set;
}

std::size_t page_bytes() { return static_cast<std::size_t>(getpagesize()); }

/// Takes a copy of the parameters, as a launch does.
Work kernel_launch(const CUDA_KERNEL_NODE_PARAMS& launch) {
  const stand_in::Entry& entry = *launch.func->entry;
  in_context([&](CUctx_st& context) { require(launch.func->context == &context, "a kernel is of another context"); });
  require(launch.gridDimX > 0 && launch.blockDimX > 0 && launch.blockDimX <= entry.most_threads, "a grid is invalid");
  require(launch.gridDimY * launch.gridDimZ * launch.blockDimY * launch.blockDimZ == 1,
          "a grid has several dimensions");
  // The host's allocator aligns each as any parameter needs.
  std::vector<std::vector<char>> values;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < entry.parameter_count; ++i) {
    const auto* value = static_cast<const char*>(launch.kernelParams[i]);
    values.emplace_back(value, value + entry.parameter_sizes[i]);
    bytes += treadle::round_up(values.back().size(), 8);
  }
  require(bytes <= kMostParameterBytes, "a kernel has too many parameters");
  return [&entry, values, blocks = launch.gridDimX, threads = launch.blockDimX]() mutable {
    std::vector<void*> parameters(values.size());
    std::ranges::transform(values, parameters.begin(), [](std::vector<char>& value) { return value.data(); });
    stand_in::run_grid(entry, parameters.data(), blocks, threads);
  };
}

}  // namespace

void stand_in::misuse(const char* what) {
  std::fprintf(stderr, "CUDA stand-in: %s\n", what);
  std::abort();
}

extern "C" int stand_in_live_events() { return live_events; }

void stand_in::enqueue(CUstream stream, Work work) {
  in_context([&](CUctx_st& context) {
    if (!stream) {
      if (!runs_nothing()) context.queue.push_back(std::move(work));
      return;
    }
    require(stream->capture != nullptr, "work was put on a stream that nothing waits for");
    stream->last = &stream->capture->nodes.emplace_back(CUgraphNode_st{stream->capture->nodes.size(), std::move(work)});
  });
}

void stand_in::require_device_memory(const void* address, std::size_t bytes) {
  in_context([&](CUctx_st& context) {
    require(bytes == 0 || lies_in(context.allocations, std::bit_cast<CUdeviceptr>(address), bytes),
            "an argument is not in the device's memory");
  });
}

void stand_in::require_pinned_memory(const void* address, std::size_t bytes) {
  in_context([&](CUctx_st&) { require(lies_in(pinned, address, bytes), "an argument is not in pinned memory"); });
}

CUresult cuInit(unsigned /*flags*/) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible && !*visible) return CUDA_ERROR_NO_DEVICE;
  return answer(&initialised_in, getpid());
}
CUresult cuDriverGetVersion(int* version) { return answer(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) { return answer(text, "an error of the stand-in"); }
CUresult cuDeviceGetCount(int* number) { return answer(number, kDeviceCount); }
CUresult cuDeviceGet(CUdevice* device, int index) { return answer(device, index); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return answer(context, &devices[device]); }
CUresult cuCtxPushCurrent(CUcontext context) { return answer(&context_stack[context_depth++], context); }
CUresult cuCtxGetDevice(CUdevice* device) {
  return in_context([&](CUctx_st& context) { *device = static_cast<CUdevice>(&context - devices); });
}
CUresult cuCtxPopCurrent(CUcontext* context) { return answer(context, context_stack[--context_depth]); }

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, length, "stand-in for tests (not a GPU)");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return answer(value, 9);
  return answer(value, attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 1 : 0);
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = memory_bytes();
  return in_context([&](CUctx_st& context) { *free = memory_bytes() - context.allocated; });
}

/// A block ends at a page that cannot be touched.
CUresult cuMemAlloc(CUdeviceptr* pointer, std::size_t bytes) {
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  in_context([&](CUctx_st& context) {
    require(bytes > 0, "an allocation is empty");
    if (bytes > memory_bytes() - context.allocated) return;
    const std::size_t pages = treadle::round_up(bytes, page_bytes());
    auto* start = static_cast<char*>(mmap(nullptr, pages + page_bytes(), PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    require(start != MAP_FAILED, "the host is out of memory");
    mprotect(start + pages, page_bytes(), PROT_NONE);
    start += pages - treadle::round_up(bytes, 256);
    if (!runs_nothing()) std::memset(start, 0xff, std::min(bytes, kMostPoisonedBytes));
    result = answer(pointer, std::bit_cast<CUdeviceptr>(start));
    context.allocations[*pointer] = bytes;
    context.allocated += bytes;
  });
  return result;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return in_context([&](CUctx_st& context) {
    const auto allocation = context.allocations.extract(pointer);
    require(!allocation.empty(), "memory was freed that is not allocated");
    context.allocated -= allocation.mapped();
    munmap(host(pointer - pointer % page_bytes()), treadle::round_up(allocation.mapped(), page_bytes()) + page_bytes());
  });
}

CUresult cuMemHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return in_context([&](CUctx_st&) { pinned[*memory = std::memset(new char[bytes], 0xff, bytes)] = bytes; });
}

CUresult cuMemFreeHost(void* memory) {
  return in_context([&](CUctx_st&) {
    require(pinned.erase(memory) == 1, "memory was freed that is not pinned");
    delete[] static_cast<char*>(memory);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* pointer, void* memory, unsigned /*flags*/) {
  return answer(pointer, std::bit_cast<CUdeviceptr>(memory));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  require_device_memory(host(to), bytes);
  stand_in::require_pinned_memory(from, bytes);
  enqueue(stream, [=] { std::memcpy(host(to), from, bytes); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  require_device_memory(host(to), bytes);
  return cuMemcpyDtoHAsync(host(to), from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  require_device_memory(host(from), bytes);
  if (runs_nothing()) std::memset(to, 0, bytes);
  enqueue(stream, [=] { std::memcpy(to, host(from), bytes); });
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream stream) {
  require_device_memory(host(to), bytes);
  enqueue(stream, [=] { std::memset(host(to), value, bytes); });
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  require(flags == CU_STREAM_NON_BLOCKING, "capturing a blocking stream would stop other users of the default stream");
  return in_context([&](CUctx_st&) { *stream = new CUstream_st; });
}

CUresult cuStreamSynchronize(CUstream stream) {
  require(!stream, "a stream was waited for that runs nothing");
  return in_context([](CUctx_st& context) { context.finish(); });
}

/// The device gets one piece of work further at each call.
CUresult cuStreamQuery(CUstream /*stream*/) {
  bool is_idle = false;
  in_context([&](CUctx_st& context) {
    context.finish(context.finished + 1);
    is_idle = context.queue.empty();
  });
  return is_idle ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ++live_events;
  return in_context([&](CUctx_st&) {
    *event = new CUevent_st;
    if (flags != CU_EVENT_DISABLE_TIMING) (*event)->time = std::make_shared<decltype(CUevent_st::time)::element_type>();
  });
}
CUresult cuEventDestroy(CUevent event) {
  --live_events;
  delete event;
  return CUDA_SUCCESS;
}
CUresult cuEventRecord(CUevent event, CUstream /*stream*/) {
  return in_context([&](CUctx_st& context) {
    if (event->time) context.queue.emplace_back([time = event->time] { *time = std::chrono::steady_clock::now(); });
    event->position = context.finished + context.queue.size();
  });
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  require(start->time && end->time, "an event that is not for timing was timed");
  const auto& first = *start->time;
  const auto& last = *end->time;
  if (!first || !last) return CUDA_ERROR_NOT_READY;
  return answer(milliseconds, std::chrono::duration<float, std::milli>(*last - *first).count());
}
CUresult cuEventQuery(CUevent event) {
  bool is_reached = false;
  in_context([&](CUctx_st& context) {
    context.finish(std::min(context.finished + 1, event->position));
    is_reached = context.finished >= event->position;
  });
  return is_reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuEventSynchronize(CUevent event) {
  return in_context([&](CUctx_st& context) { context.finish(event->position); });
}

/// The image is what this stand-in's NVRTC gives; the real one's is refused.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (std::memcmp(image, ELFMAG, SELFMAG) == 0) return CUDA_ERROR_INVALID_IMAGE;
  std::size_t free = 0;
  std::size_t total = 0;
  cuMemGetInfo(&free, &total);
  if (free < kBytesToLoadModule) return CUDA_ERROR_OUT_OF_MEMORY;
  return in_context([&](CUctx_st& context) {
    ssize_t size = 0;
    std::memcpy(&size, image, sizeof size);
    // The loader knows a library by its path, so each needs a new one.
    static int loads = 0;
    const char* folder = std::getenv("TMPDIR");
    std::string path = std::string(folder ? folder : "/tmp") + "/treadle-kernel-" + std::to_string(++loads) + "-XXXXXX";
    const int file = mkstemp(path.data());
    require(write(file, static_cast<const char*>(image) + sizeof size, size) == size, "an image cannot be written");
    close(file);
    *module = new CUmod_st{dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL), &context};
    unlink(path.c_str());
    if (!(*module)->library) stand_in::misuse(dlerror());
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const void* entry = dlsym(module->library, (std::string("entry_") + name).c_str());
  if (!entry) return CUDA_ERROR_NOT_FOUND;
  return answer(function, new CUfunc_st{static_cast<const stand_in::Entry*>(entry), module->context});
}

CUresult cuModuleUnload(CUmodule module) {
  return in_context([&](CUctx_st&) {
    dlclose(module->library);
    delete module;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  enqueue(stream, kernel_launch({function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, parameters,
                                 extra, nullptr, nullptr}));
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  require(stream && !stream->capture, "this stream cannot be captured");
  return in_context([&](CUctx_st&) { stream->capture = new CUgraph_st; });
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* /*id*/, CUgraph* /*graph*/,
                                const CUgraphNode** nodes, const CUgraphEdgeData** /*edges*/, std::size_t* number) {
  *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  *nodes = &stream->last;
  return answer(number, 1);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return answer(graph, std::exchange(stream->capture, nullptr));
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  if (std::getenv("STAND_IN_REFUSES_GRAPHS")) return CUDA_ERROR_NOT_SUPPORTED;
  *executable = new CUgraphExec_st;
  for (const CUgraphNode_st& node : graph->nodes) (*executable)->nodes.push_back(node.work);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  return answer(&executable->nodes.at(node->index), kernel_launch(*launch));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  if (runs_nothing()) return CUDA_SUCCESS;
  enqueue(stream, [nodes = executable->nodes] {
    for (const Work& node : nodes) node();
  });
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  delete executable;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}
