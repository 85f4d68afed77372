#pragma once

#include <atomic>
#include <mutex>

#include "backends/cuda/runtime/allocator.hpp"
#include "backends/cuda/runtime/modules.hpp"
#include "backends/cuda/runtime/staging.hpp"
#include "backends/cuda/runtime/stopwatch.hpp"
#include "engine/bounded_cache.hpp"

struct cublasContext;
struct cublasLtContext;
struct cudnnContext;
struct cusolverDnContext;

namespace treadle::cuda {

struct CudnnPlan;

/// How many groups of blocks in one kernel can each find out which of their blocks finishes last.
inline constexpr int kTicketCount = 1024;
/// How many steps of a plan may run at once.
inline constexpr int kLongestWave = 128;

/// The state of one device.
class Gpu {
 public:
  explicit Gpu(int index);

  int attribute(CUdevice_attribute which) const;
  std::string name() const;

  /// The `Fault` of kernels/prelude.cuh.
  std::byte* fault() const { return fault_; }
  /// `kTicketCount` counters for each step of a wave, which are 0 between kernels.
  std::byte* tickets() const { return tickets_; }
  /// After a wait: throws the first fault since the last call, if there was one.
  void raise_fault();

  const CUdevice device;
  const CUcontext context;
  /// 90 for compute capability 9.0.
  const int architecture;
  Allocator allocator;
  Staging staging;
  ModuleCache modules;
  /// Since the last wait.
  std::atomic<int64_t> runs_issued{0};

  /// Held while a run is issued, since runs share scratch memory, and for any use of the members below.
  std::mutex mutex;
  /// Only ever captured, never run.
  CUstream capture_stream = nullptr;
  std::weak_ptr<Stopwatch::Anchor> anchor;
  // Each is made on its first use.
  cublasContext* cublas = nullptr;
  cublasLtContext* cublaslt = nullptr;
  cudnnContext* cudnn = nullptr;
  cusolverDnContext* cusolver = nullptr;
  engine::BoundedCache<std::shared_ptr<const CudnnPlan>> cudnn_plans{/*most_entries=*/2048, /*most_words=*/1 << 18};

 private:
  std::byte* fault_ = nullptr;
  std::byte* tickets_ = nullptr;
  /// The fault's id and value, in host memory that the device writes, so that looking for a fault costs no copy.
  volatile std::int64_t* report_ = nullptr;
};

}  // namespace treadle::cuda
