#include "backends/cuda/runtime/driver.hpp"

#include <pthread.h>

#include "core/diagnostics.hpp"
#include "core/fail.hpp"

namespace treadle::cuda {
namespace {

/// Written only in a new child, which has one thread.
bool forked = false;

}  // namespace

const Driver& driver() { return loaded<Driver>(); }

int start_driver() {
  int version = 0;
  check(driver().cuDriverGetVersion(&version), "report its version");
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail("the NVIDIA driver supports CUDA {}.{}, but this build needs CUDA {}; update the driver", version / 1000,
         version % 1000 / 10, CUDA_VERSION / 1000);
  }
  int count = 0;
  if (const CUresult result = driver().cuInit(0); result != CUDA_ERROR_NO_DEVICE) {
    check(result, "start");
    check(driver().cuDeviceGetCount(&count), "count the devices");
  }
  if (count == 0) fail("the NVIDIA driver finds no GPU, or CUDA_VISIBLE_DEVICES hides them all");
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return count;
}

CUdevice find_device(int index) {
  refuse_if_forked();
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, index), "find the device");
  return device;
}

CUcontext primary_context(CUdevice device) {
  CUcontext context = nullptr;
  check(driver().cuDevicePrimaryCtxRetain(&context, device), "start the device");
  return context;
}

bool is_forked() { return forked; }

void refuse_if_forked() {
  if (forked) fail("{}", kForkedReason);
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) [[likely]]
    return;
  const char* reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
       "CUDA failed to {}: {} (error {})", action, reason ? reason : "unknown error", static_cast<int>(result));
}

void finish_work() {
  ++counters().waits;
  check(driver().cuStreamSynchronize(kStream), "finish its work");
}

ContextScope::ContextScope(CUcontext context) {
  refuse_if_forked();
  check(driver().cuCtxPushCurrent(context), "enter the device's context");
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}

}  // namespace treadle::cuda
