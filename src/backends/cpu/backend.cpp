#include <hwy/targets.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <sys/sysinfo.h>

#include <cstring>
#include <fstream>

#include "backends/cpu/allocator.hpp"
#include "backends/cpu/executable.hpp"
#include "backends/cpu/openblas.hpp"
#include "backends/cpu/task.hpp"
#include "core/fail.hpp"

namespace treadle {
namespace cpu {
namespace {

using ir::Prim;

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return "CPU";
}

bool runs_whole(Prim composite, std::span<const engine::Source> operands, const ir::Attributes& attributes) {
  switch (composite) {
    case Prim::Attention:
    case Prim::AttentionGrad: return supports_attention(operands, attributes);
    case Prim::Softmax:
    case Prim::LogSoftmax: return supports_softmax(operands, attributes);
    case Prim::LayerNorm:
    case Prim::RmsNorm: return supports_norm(operands, attributes);
    case Prim::Lstm:
    case Prim::LstmGrad: return supports_lstm(operands);
    case Prim::Dequantize:
    case Prim::QuantizedLinear: return supports_quantized(operands, attributes);
    case Prim::Sample: return supports_sampling(operands);
    case Prim::Blend: return supports_blend(operands);
    case Prim::Concat:
    case Prim::ArgScan:
    case Prim::GatherAlong:
    case Prim::ScatterAlong:
    case Prim::Nonzero: return true;
    // Their parts fuse with their neighbours.
    default: return false;
  }
}

class CpuBackend final : public engine::AddressedBackend, public engine::Platform {
 public:
  CpuBackend() {
    // LLVM's OpenMP starts here, and adds a handler of `fork` that stops all teams. The engine's waits for running
    // kernels, so it has to run sooner, which means being added later.
    omp_get_max_threads();
    guard_allocator_against_fork();
  }

  std::unique_ptr<engine::Executable> compile(const compiler::Plan& plan, ir::Graph graph) override {
    return make_executable(*this, plan, std::move(graph));
  }
  bool supports(Prim prim, std::span<const engine::Source> operands, const ir::Attributes& attributes) const override {
    if (ir::is_composite(prim)) return runs_whole(prim, operands, attributes);
    // If it is missing, the op that needs it is the one to say so.
    if (ir::is_factorisation(prim)) load_openblas();
    return true;
  }
  engine::FlushLimits limits() const override {
    return {.urgent_work = 3'500'000, .pending_work = 100'000'000, .pending_bytes = int64_t{32} << 20};
  }
  bool has_room(int64_t bytes) override { return cpu::has_room(bytes); }
  ir::Word settings() const override { return num_threads(); }

  Ref<Buffer> allocate(std::size_t bytes) override { return cpu::allocate(bytes); }
  Ref<Buffer> upload(const void* source, DType dtype, int64_t count) override {
    const std::size_t bytes = count * itemsize(dtype);
    Ref<Buffer> buffer = allocate(bytes);
    std::memcpy(buffer->data(), source, bytes);
    return buffer;
  }
  void download(void* destination, const Buffer& source, std::size_t offset, std::size_t bytes) override {
    std::memcpy(destination, source.data() + offset, bytes);
  }
  void synchronize() override {}

  DeviceInfo info() override {
    struct sysinfo system{};
    sysinfo(&system);
    const dnnl_version_t& dnnl = *dnnl_version();
    const bool has_avx512 = (hwy::SupportedTargets() & HWY_AVX3) != 0;
    const bool has_avx2 = (hwy::SupportedTargets() & HWY_AVX2) != 0;
    const char* vectors = has_avx512 ? "AVX-512" : (has_avx2 ? "AVX2" : "baseline");
    return {processor_name(),
            fmt::format("Highway ({}), oneDNN {}.{}.{}, {}", vectors, dnnl.major, dnnl.minor, dnnl.patch,
                        openblas_version()),
            static_cast<int64_t>(system.totalram * system.mem_unit),
            static_cast<int64_t>(system.freeram * system.mem_unit), omp_get_num_procs()};
  }
  MemoryUse memory_use() override { return cpu::memory_use(); }
  void reset_peak_memory() override { cpu::reset_peak_memory(); }
  void empty_cache() override { cpu::empty_cache(); }

  int device_count() override { return 1; }
  std::string why_unavailable() override { return {}; }
  Backend& backend(int /*index*/) override { return *this; }
};

}  // namespace
}  // namespace cpu

engine::Platform& engine::cpu_platform() {
  static auto* const platform = new cpu::CpuBackend;
  return *platform;
}

}  // namespace treadle
