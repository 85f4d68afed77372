// What the engine sees of the CUDA back end.

#include <algorithm>
#include <chrono>
#include <thread>

#include "backends/cuda/attention/attention.hpp"
#include "backends/cuda/executable.hpp"
#include "backends/cuda/lowering.hpp"
#include "backends/cuda/runtime/nvrtc.hpp"
#include "core/fail.hpp"
#include "core/interrupt.hpp"

namespace treadle::cuda {
namespace {

/// Matrices with a shorter side are factorised sooner on the host, with the trip there and back.
constexpr int64_t kSmallestFactorisation = 128;
constexpr int64_t kSmallestEig = 256;

std::string describe_library(std::string_view name, std::string (*version)()) {
  try {
    return fmt::format("{} {}", name, version());
  } catch (const Error& error) {
    return fmt::format("no {} [{}]", name, error.what());
  }
}

class CudaBackend final : public engine::AddressedBackend {
 public:
  explicit CudaBackend(int index) : gpu_(index), total_memory_(memory_on_device().second) {}

  std::unique_ptr<engine::Executable> compile(const compiler::Plan& plan, ir::Graph graph) override {
    try {
      return make_executable(*this, gpu_, plan, graph);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::OutOfMemory) throw;
    }
    // Kernels and the libraries' handles take their memory from the driver, and not from the cache.
    empty_cache();
    return make_executable(*this, gpu_, plan, graph);
  }

  bool supports(ir::Prim prim, std::span<const engine::Source> operands,
                const ir::Attributes& attributes) const override {
    if (prim == ir::Prim::Attention || prim == ir::Prim::AttentionGrad)
      return supports_attention(gpu_, prim, operands, attributes);
    if (!ir::is_factorisation(prim)) return !ir::is_composite(prim) && ir::family_of(prim) != ir::Family::Fourier;
    const Shape& shape = *operands[0].shape;
    const int64_t side = std::min(shape[1], shape[2]);
    // Parts of cuSOLVER count a matrix's elements in 32 bits.
    return side >= (prim == ir::Prim::Eig ? kSmallestEig : kSmallestFactorisation) && shape[1] * shape[2] <= INT32_MAX;
  }

  /// Tensor cores are over two thousand times as fast as two cores, so a batch is cut at some ten milliseconds of
  /// theirs.
  engine::FlushLimits limits() const override {
    return {.urgent_work = 12'000'000'000, .pending_work = 25'000'000'000, .pending_bytes = total_memory_ / 16};
  }

  bool has_room(int64_t bytes) override {
    const MemoryUse use = memory_use();
    const int64_t needed = use.allocated + bytes;
    // The driver is slow to answer, so its last answer serves while the need is far below it.
    if (needed > within_reach_ / 2) within_reach_ = memory_on_device().first + use.allocated + use.cached;
    return needed <= within_reach_;
  }

  Ref<Buffer> allocate(std::size_t bytes) override { return gpu_.allocator.allocate(bytes); }

  Ref<Buffer> upload(const void* source, DType dtype, int64_t count) override {
    const std::size_t bytes = count * itemsize(dtype);
    Ref<Buffer> buffer = allocate(bytes);
    const ContextScope scope(gpu_.context);
    gpu_.staging.upload(buffer->data(), source, bytes);
    return buffer;
  }

  void download(void* destination, const Buffer& source, std::size_t offset, std::size_t bytes) override {
    wait_and_copy(destination, source.data() + offset, bytes);
  }

  void synchronize() override { wait_and_copy(nullptr, nullptr, 0); }
  std::unique_ptr<engine::Marker> mark() override { return mark_stream(gpu_.context); }

  DeviceInfo info() override {
    const auto [free, total] = memory_on_device();
    int driver_version = 0;
    check(driver().cuDriverGetVersion(&driver_version), "report its version");
    return {.name = gpu_.name(),
            .libraries =
                fmt::format("CUDA driver {}.{}, {}, {}, {}, {}", driver_version / 1000, driver_version % 1000 / 10,
                            describe_library("NVRTC", nvrtc_version), describe_library("cuBLASLt", cublaslt_version),
                            describe_library("cuDNN", cudnn_version), describe_library("cuSOLVER", cusolver_version)),
            .total_memory = total,
            .free_memory = free,
            .processors = gpu_.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            .major = gpu_.architecture / 10,
            .minor = gpu_.architecture % 10};
  }

  MemoryUse memory_use() override { return gpu_.allocator.use(); }
  void reset_peak_memory() override { gpu_.allocator.reset_peak(); }
  void empty_cache() override { gpu_.allocator.empty_cache(); }

 private:
  /// The driver's own wait cannot be interrupted. It spins, as this does at first.
  void wait_interruptibly() const {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    const auto is_busy = [&] {
      const ContextScope scope(gpu_.context);
      return driver().cuStreamQuery(kStream) == CUDA_ERROR_NOT_READY;
    };
    while (is_busy()) {
      if (std::chrono::steady_clock::now() - start < 50ms) continue;
      check_interrupt();
      std::this_thread::sleep_for(200us);
    }
  }

  void wait_and_copy(void* destination, const std::byte* source, std::size_t bytes) {
    // Each run is short, so only many make a long wait. After a few, the copy is better queued behind them at once.
    constexpr int64_t kFewRuns = 8;
    if (gpu_.runs_issued > kFewRuns) wait_interruptibly();
    gpu_.runs_issued = 0;
    const ContextScope scope(gpu_.context);
    gpu_.staging.download(destination, source, bytes);
    gpu_.raise_fault();
  }

  /// The free bytes, and all bytes.
  std::pair<int64_t, int64_t> memory_on_device() const {
    const ContextScope scope(gpu_.context);
    std::size_t free = 0;
    std::size_t total = 0;
    check(driver().cuMemGetInfo(&free, &total), "measure its memory");
    return {free, total};
  }

  /// Even asking it what it supports fills its caches.
  mutable Gpu gpu_;
  int64_t total_memory_;
  /// What the process has, and what was free.
  std::atomic<int64_t> within_reach_{0};
};

class CudaPlatform final : public engine::Platform {
 public:
  CudaPlatform() {
    const char* const op = std::exchange(current_op(), nullptr);  // the reason outlives this op
    try {
      backends_ = std::vector<std::atomic<CudaBackend*>>(start_driver());
    } catch (const Error& error) {
      reason_ = error.what();
    }
    current_op() = op;
  }

  int device_count() override { return is_forked() ? 0 : static_cast<int>(backends_.size()); }
  std::string why_unavailable() override { return is_forked() ? std::string(kForkedReason) : reason_; }

  engine::Backend& backend(int index) override {
    std::atomic<CudaBackend*>& started = backends_.at(index);
    if (!started) {
      refuse_if_forked();
      const std::lock_guard lock(mutex_);
      if (!started) started = new CudaBackend(index);
    }
    return *started;
  }

 private:
  std::string reason_;
  std::mutex mutex_;
  std::vector<std::atomic<CudaBackend*>> backends_;
};

}  // namespace
}  // namespace treadle::cuda

extern "C" treadle::engine::Platform* treadle_platform() {
  static auto* const platform = new treadle::cuda::CudaPlatform;
  return platform;
}
