#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/device.hpp"

namespace treadle {

/// Every usable device of this machine, the CPU first.
std::vector<Device> devices();
/// The first accelerator, or the CPU where there is none.
Device best_device();
int device_count(DeviceType type);
/// Why there is no device of this type; empty if there is one.
std::string why_unavailable(DeviceType type);

/// The device that an index of -1 stands for, on this thread.
Device current_device(DeviceType type);
void set_current_device(Device device);

/// Where tensors made without a device go, on this thread; the CPU at the start.
Device default_device();
void set_default_device(Device device);

struct DeviceInfo {
  std::string name;
  /// The libraries behind the device, with their versions.
  std::string libraries;
  std::int64_t total_memory = 0;
  std::int64_t free_memory = 0;
  /// Cores of a CPU, multiprocessors of a GPU.
  int processors = 0;
  /// A GPU's compute capability.
  int major = 0;
  int minor = 0;
};
DeviceInfo device_info(Device device);

/// Bytes that Treadle holds on a device, once this thread's pending work has run.
struct MemoryUse {
  std::int64_t allocated = 0;
  std::int64_t peak = 0;
  std::int64_t cached = 0;
};
MemoryUse memory_use(Device device);
void reset_peak_memory(Device device);
/// Returns cached memory to the system.
void empty_cache(Device device);

/// Runs all pending work, of every thread, and waits for it.
void synchronize();
void synchronize(Device device);

/// Running counts of the engine's work, over all threads.
struct Stats {
  /// Batches of pending ops that were run.
  std::int64_t flushes = 0;
  /// Fused kernels and library calls that were run.
  std::int64_t kernels = 0;
  /// Batches of a new structure, which had to be fused.
  std::int64_t plans = 0;
  /// Steps of plans that were bound to new sizes.
  std::int64_t bindings = 0;
  /// On the CPU: weights that were rearranged and kept, kernels that ran inside the product or convolution before them,
  /// concatenations that copied only their second part, and kernels that left an image with its channels last.
  std::int64_t packings = 0;
  std::int64_t epilogues = 0;
  std::int64_t appends = 0;
  std::int64_t channels_last = 0;
  /// Kernels compiled at run time; the CPU compiles none.
  std::int64_t compiles = 0;
  /// Ops that a device lacks, and that went to the CPU and back.
  std::int64_t fallbacks = 0;

  // The rest count the work of this machine's NVIDIA GPUs.

  /// Kernels, library calls and CUDA graphs that were launched. A graph counts once, whatever it holds.
  std::int64_t launches = 0;
  std::int64_t graph_launches = 0;
  /// CUDA graphs that were captured, and those that could not be, whose work is launched piece by piece.
  std::int64_t captures = 0;
  std::int64_t failed_captures = 0;
  /// Calls of cuBLASLt, cuDNN and cuSOLVER that were run, in a graph or not.
  std::int64_t library_calls = 0;
  /// Products and convolutions that their library declined, and that ran as slow, plain kernels.
  std::int64_t library_fallbacks = 0;
  /// The times that the host waited for a GPU to finish its work.
  std::int64_t waits = 0;
};
Stats stats();

/// The number of threads that a CPU kernel may use.
int num_threads();
void set_num_threads(int count);

/// Whether float32 work on a GPU may round its inputs to TF32. The defaults are PyTorch's.
struct Precision {
  bool tf32_matmul = false;
  bool tf32_convolution = true;
};
Precision precision();
void set_precision(Precision precision);

}  // namespace treadle
