#include "backends/cuda/runtime/gpu.hpp"

#include <atomic>
#include <bit>

#include "ir/fault.hpp"

namespace treadle::cuda {
namespace {

/// The layout of `Fault` in kernels/prelude.cuh.
struct Fault {
  std::uint32_t claimed = 0;
  CUdeviceptr report = 0;
};

}  // namespace

Gpu::Gpu(int index)
    : device(find_device(index)),
      context(primary_context(device)),
      architecture(10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
      allocator(context, index),
      modules(architecture) {
  const ContextScope scope(context);
  check(driver().cuStreamCreate(&capture_stream, CU_STREAM_NON_BLOCKING), "create a stream");

  void* report = nullptr;
  check(driver().cuMemHostAlloc(&report, 2 * sizeof *report_, CU_MEMHOSTALLOC_DEVICEMAP), "allocate pinned memory");
  report_ = static_cast<std::int64_t*>(report);
  report_[0] = 0;
  Fault fault;
  check(driver().cuMemHostGetDevicePointer(&fault.report, report, 0), "map pinned memory");

  constexpr std::size_t kBytes = sizeof(Fault) + sizeof(std::uint32_t) * kTicketCount * kLongestWave;
  CUdeviceptr memory = 0;
  check(driver().cuMemAlloc(&memory, kBytes), "allocate memory");
  check(driver().cuMemsetD8Async(memory, 0, kBytes, kStream), "clear memory");
  fault_ = std::bit_cast<std::byte*>(memory);
  tickets_ = fault_ + sizeof(Fault);
  staging.upload(fault_, &fault, sizeof fault);
}

int Gpu::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "describe the device");
  return value;
}

std::string Gpu::name() const {
  char text[256] = {};
  check(driver().cuDeviceGetName(text, sizeof text - 1, device), "name the device");
  return text;
}

void Gpu::raise_fault() {
  if (report_[0] == 0) return;
  const std::lock_guard lock(mutex);
  const std::int64_t id = report_[0];
  if (id == 0) return;  // another thread has raised it
  std::atomic_thread_fence(std::memory_order_acquire);
  const std::int64_t value = report_[1];
  report_[0] = 0;
  check(driver().cuMemsetD8Async(device_pointer(fault_), 0, sizeof(Fault::claimed), kStream), "clear a fault");
  ir::raise_fault(id, value);
}

}  // namespace treadle::cuda
