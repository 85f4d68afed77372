#pragma once

#include <cuda.h>

#include <cstddef>

#include "backends/cuda/runtime/library.hpp"

namespace treadle::cuda {

/// The functions of the driver API that Treadle calls.
struct Driver {
  Library library{"the NVIDIA driver", "cuda", 1, "this machine needs an NVIDIA GPU and its driver"};

  TREADLE_IMPORT(cuInit);
  TREADLE_IMPORT(cuDriverGetVersion);
  TREADLE_IMPORT(cuGetErrorString);
  TREADLE_IMPORT(cuDeviceGetCount);
  TREADLE_IMPORT(cuDeviceGet);
  TREADLE_IMPORT(cuDeviceGetName);
  TREADLE_IMPORT(cuDeviceGetAttribute);
  TREADLE_IMPORT(cuDevicePrimaryCtxRetain);
  TREADLE_IMPORT(cuCtxPushCurrent);
  TREADLE_IMPORT(cuCtxPopCurrent);

  TREADLE_IMPORT(cuMemGetInfo);
  TREADLE_IMPORT(cuMemAlloc);
  TREADLE_IMPORT(cuMemFree);
  TREADLE_IMPORT(cuMemHostAlloc);
  TREADLE_IMPORT(cuMemFreeHost);
  TREADLE_IMPORT(cuMemHostGetDevicePointer);
  TREADLE_IMPORT(cuMemcpyHtoDAsync);
  TREADLE_IMPORT(cuMemcpyDtoHAsync);
  TREADLE_IMPORT(cuMemcpyDtoDAsync);
  TREADLE_IMPORT(cuMemsetD8Async);

  TREADLE_IMPORT(cuStreamCreate);
  TREADLE_IMPORT(cuStreamSynchronize);
  TREADLE_IMPORT(cuStreamQuery);
  TREADLE_IMPORT(cuEventCreate);
  TREADLE_IMPORT(cuEventDestroy);
  TREADLE_IMPORT(cuEventElapsedTime);
  TREADLE_IMPORT(cuEventQuery);
  TREADLE_IMPORT(cuEventRecord);
  TREADLE_IMPORT(cuEventSynchronize);

  TREADLE_IMPORT(cuModuleLoadData);
  TREADLE_IMPORT(cuModuleGetFunction);
  TREADLE_IMPORT(cuModuleUnload);
  TREADLE_IMPORT(cuLaunchKernel);

  TREADLE_IMPORT(cuStreamBeginCapture);
  TREADLE_IMPORT(cuStreamGetCaptureInfo);
  TREADLE_IMPORT(cuStreamEndCapture);
  TREADLE_IMPORT(cuGraphInstantiate);
  TREADLE_IMPORT(cuGraphExecKernelNodeSetParams);
  TREADLE_IMPORT(cuGraphLaunch);
  TREADLE_IMPORT(cuGraphExecDestroy);
  TREADLE_IMPORT(cuGraphDestroy);
};

/// Loads the driver on the first call, or throws what is wrong with it.
const Driver& driver();

/// Initialises the driver, and counts the devices that CUDA_VISIBLE_DEVICES leaves. Throws the reason if there is none.
int start_driver();

CUdevice find_device(int index);
/// The context that NVIDIA's libraries, and any other framework in this process, use too.
CUcontext primary_context(CUdevice device);

/// Whether this process is a fork of one that had initialised the driver, which is then of no use here.
bool is_forked();
void refuse_if_forked();
inline constexpr std::string_view kForkedReason =
    "CUDA cannot be used in a process that was forked after CUDA had started; compute on the CPU here, or start the "
    "process with the 'spawn' method";

/// Throws unless `result` is success. `action` completes "CUDA failed to ...".
void check(CUresult result, const char* action);

/// All work goes to the default stream, so it is ordered with that of other libraries that share memory with Treadle.
inline constexpr CUstream kStream = nullptr;

/// Waits for the work on `kStream`.
void finish_work();

inline CUdeviceptr device_pointer(const std::byte* address) { return reinterpret_cast<CUdeviceptr>(address); }

/// Makes a context current for a scope, and leaves the thread as it found it.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();
};

}  // namespace treadle::cuda
