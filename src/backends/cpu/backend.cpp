#include <hwy/targets.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <sys/sysinfo.h>

#include <cstring>
#include <fstream>

#include "backends/cpu/allocator.hpp"
#include "backends/cpu/openblas.hpp"
#include "backends/cpu/task.hpp"
#include "core/diagnostics.hpp"
#include "core/fail.hpp"
#include "engine/profiling.hpp"
#include "engine/run_memory.hpp"

namespace treadle {
namespace cpu {
namespace {

using ir::Family;
using ir::Prim;

constexpr std::size_t kAlignment = 64;

bool is_lstm(Prim prim) { return prim == Prim::Lstm || prim == Prim::LstmGrad; }

TaskPtr make_task(const ir::Graph& graph, const compiler::Step& step) {
  if (step.schedule != compiler::Schedule::Call) return make_fused_task(graph, step);
  const ir::NodeId id = step.node;
  switch (ir::family_of(graph[id].prim)) {
    case Family::Update: return make_update_task(graph, id);
    case Family::Gather:
    case Family::Scatter: return make_indexing_task(graph, id);
    case Family::Scan: return make_scan_task(graph, id);
    case Family::Sort:
    case Family::Search: return make_sorting_task(graph, id);
    case Family::Matmul: return make_matmul_task(graph, id);
    case Family::Convolution: return make_convolution_task(graph, id);
    case Family::Pooling: return make_pooling_task(graph, id);
    case Family::Factorisation: return make_factorisation_task(graph, id);
    case Family::Composite: return is_lstm(graph[id].prim) ? make_lstm_task(graph, id) : make_attention_task(graph, id);
    case Family::Fourier:
    case Family::Input:
    case Family::Result:
    case Family::Empty:
    case Family::Elementwise:
    case Family::Comparison:
    case Family::Reduction: break;
  }
  ir::fail_unhandled(graph[id].prim);
}

/// OpenMP keeps a count for each thread that calls it, and oneDNN reads that one.
void use_thread_count() {
  if (omp_get_max_threads() != num_threads()) omp_set_num_threads(num_threads());
}

class CpuExecutable final : public engine::Executable {
 public:
  CpuExecutable(engine::AddressedBackend& backend, const compiler::Plan& plan, ir::Graph graph)
      : backend_(backend),
        graph_(std::move(graph)),
        memory_(compiler::plan_memory(plan, graph_, kAlignment)),
        addresses_(memory_.slots.size()) {
    use_thread_count();
    stages_.reserve(plan.steps.size());
    for (const compiler::Step& step : plan.steps) {
      const Prim prim = graph_[step.node].prim;
      if (debug_level() >= 2) summaries_.push_back(compiler::summarise(step, graph_));
      if (prim == Prim::Empty) continue;
      Stage stage{make_task(graph_, step), ir::modifies_base(prim) ? step.node : ir::kNone,
                  static_cast<int>(&step - plan.steps.data())};
      workspace_bytes_ = std::max(workspace_bytes_, stage.task->workspace_bytes());
      if (debug_level() >= 3)
        debug_print(fmt::format("    {}\n{}", summaries_.back(), compiler::disassemble(step, graph_)));
      stages_.push_back(std::move(stage));
    }
  }

  void run(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments) override {
    if (summaries_.empty()) return run_stages(buffers, arguments, nullptr);
    for (const auto& [step, start, end] : run_timed(buffers, arguments)())
      debug_print(fmt::format("  {:10.1f} us  {}", static_cast<double>(end - start) / 1e3, summaries_[step]));
  }

  engine::ReadTimes run_timed(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments) override {
    std::vector<engine::StepTime> times;
    times.reserve(stages_.size());
    run_stages(buffers, arguments, &times);
    return [times = std::move(times)] { return times; };
  }

  std::size_t workspace_bytes() const override { return workspace_bytes_; }

 private:
  static constexpr std::size_t kStackBytes = 4096;

  struct Stage {
    TaskPtr task;
    /// The node, if its result starts as a copy of its base.
    ir::NodeId modifier;
    int step;
  };

  void run_stages(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments,
                  std::vector<engine::StepTime>* times) {
    use_thread_count();
    alignas(kAlignment) std::byte on_stack[kStackBytes];
    const std::size_t bytes = memory_.arena_bytes + workspace_bytes_;
    const Ref<Buffer> on_heap = bytes > kStackBytes ? allocate(bytes) : nullptr;
    std::byte* arena = on_heap ? on_heap->data() : on_stack;
    engine::RunMemory memory(backend_, memory_, buffers, arena, addresses_);
    const Frame frame{memory_.slot_of.data(), addresses_.data(), arguments.data(), arena + memory_.arena_bytes};
    for (const Stage& stage : stages_) {
      const int64_t start = times ? engine::clock_now() : 0;
      run_stage(stage, frame);
      if (times) times->push_back({stage.step, start, engine::clock_now()});
    }
    memory.commit();
  }

  void run_stage(const Stage& stage, const Frame& frame) const {
    if (stage.modifier != ir::kNone) {
      const ir::Node& node = graph_[stage.modifier];
      const std::byte* base = frame.operand(node.operands[0]);
      std::byte* result = frame.result(stage.modifier);
      if (result != base) std::memcpy(result, base, node.bytes());
    }
    stage.task->run(frame);
  }

  engine::AddressedBackend& backend_;
  const ir::Graph graph_;
  const compiler::MemoryPlan memory_;
  std::vector<std::byte*> addresses_;
  std::vector<Stage> stages_;
  std::size_t workspace_bytes_ = 0;
  /// Of each step, when steps are printed.
  std::vector<std::string> summaries_;
};

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return "CPU";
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
    return std::make_unique<CpuExecutable>(*this, plan, std::move(graph));
  }
  bool supports(Prim prim, std::span<const engine::Source> operands, const ir::Attributes& attributes) const override {
    if (prim == Prim::Attention || prim == Prim::AttentionGrad) return supports_attention(operands, attributes);
    if (is_lstm(prim)) return supports_lstm(operands);
    // If it is missing, the op that needs it is the one to say so.
    if (ir::is_factorisation(prim)) load_openblas();
    // The other composites' parts fuse with their neighbours.
    return !ir::is_composite(prim);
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
