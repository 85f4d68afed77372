#include "backends/cpu/executable.hpp"

#include <omp.h>

#include <cstring>

#include "backends/cpu/allocator.hpp"
#include "backends/cpu/fft.hpp"
#include "backends/cpu/fused/epilogue.hpp"
#include "backends/cpu/growing_caches.hpp"
#include "backends/cpu/private_layouts.hpp"
#include "backends/cpu/task.hpp"
#include "compiler/resize_slots.hpp"
#include "core/diagnostics.hpp"
#include "core/fail.hpp"
#include "engine/profiling.hpp"
#include "engine/resizable.hpp"
#include "engine/run_memory.hpp"

namespace treadle::cpu {
namespace {

using compiler::Schedule;
using compiler::Step;
using ir::Family;
using ir::NodeId;
using ir::Prim;

constexpr std::size_t kAlignment = 64;

TaskPtr make_composite_task(const ir::Graph& graph, NodeId id) {
  switch (graph[id].prim) {
    case Prim::Attention:
    case Prim::AttentionGrad: return make_attention_task(graph, id);
    case Prim::Lstm:
    case Prim::LstmGrad: return make_lstm_task(graph, id);
    case Prim::Concat: return make_concat_task(graph, id);
    case Prim::ArgScan: return make_scan_task(graph, id);
    case Prim::Sample: return make_sampling_task(graph, id);
    case Prim::LayerNorm:
    case Prim::RmsNorm: return make_norm_task(graph, id);
    case Prim::GatherAlong:
    case Prim::ScatterAlong: return make_indexing_task(graph, id);
    case Prim::Softmax:
    case Prim::LogSoftmax: return make_softmax_task(graph, id);
    case Prim::Blend: return make_blend_task(graph, id);
    case Prim::Nonzero: return make_nonzero_task(graph, id);
    case Prim::Dequantize:
    case Prim::QuantizedLinear: return make_quantized_task(graph, id);
    default: ir::fail_unhandled(graph[id].prim);
  }
}

TaskPtr make_call_task(const ir::Graph& graph, NodeId id, const PrivateLayouts& layouts) {
  switch (ir::family_of(graph[id].prim)) {
    case Family::Update: return make_update_task(graph, id);
    case Family::Gather:
    case Family::Scatter: return make_indexing_task(graph, id);
    case Family::Scan: return make_scan_task(graph, id);
    case Family::Sort:
    case Family::Search: return make_sorting_task(graph, id);
    case Family::Matmul: return make_matmul_task(graph, id);
    case Family::Convolution: return make_convolution_task(graph, id, layouts);
    case Family::Pooling: return make_pooling_task(graph, id, layouts);
    case Family::Factorisation: return make_factorisation_task(graph, id);
    case Family::Composite: return make_composite_task(graph, id);
    case Family::Fourier: return make_fourier_task(graph, id);
    case Family::Input:
    case Family::Result:
    case Family::Empty:
    case Family::Elementwise:
    case Family::Comparison:
    case Family::Reduction: break;
  }
  ir::fail_unhandled(graph[id].prim);
}

bool has_epilogue(const Step& step) { return step.schedule == Schedule::Call && !step.instructions.empty(); }

/// OpenMP keeps a count for each thread that calls it, and oneDNN reads that one.
void use_thread_count() {
  if (omp_get_max_threads() != num_threads()) omp_set_num_threads(num_threads());
}

class CpuExecutable final : public engine::Resizable {
 public:
  CpuExecutable(engine::AddressedBackend& backend, const compiler::Plan& plan, ir::Graph graph)
      : backend_(backend),
        graph_(std::move(graph)),
        own_(attach_epilogues(plan, graph_)),
        layouts_(chosen(plan), graph_),
        caches_(plan, graph_) {
    use_thread_count();
    const compiler::Plan& steps = chosen(plan);
    memory_ = compiler::plan_memory(steps, graph_, kAlignment);
    caches_.adapt(graph_, memory_);
    addresses_.resize(memory_.slots.size());
    stages_.reserve(steps.steps.size());
    for (int index = 0; index < std::ssize(steps.steps); ++index) {
      const Step& step = steps.steps[index];
      const Prim prim = graph_[step.node].prim;
      if (debug_level() >= 2) summaries_.push_back(compiler::summarise(step, graph_));
      if (prim == Prim::Empty) continue;
      stages_.push_back({bind(step), ir::modifies_base(prim) ? step.node : ir::kNone, index});
      epilogues_ += has_epilogue(step);
      channels_last_ += step.schedule == Schedule::Call && layouts_.is_nhwc(step.node);
      if (debug_level() >= 3)
        debug_print(fmt::format("    {}\n{}", summaries_.back(), compiler::disassemble(step, graph_)));
    }
    counters().bindings += std::ssize(stages_);
  }

  ir::Graph& graph() override { return graph_; }

  bool resize(const compiler::Plan& plan, const std::vector<bool>& is_changed) override {
    use_thread_count();
    const compiler::Plan& steps = chosen(plan);
    if (layouts_.has_any() || GrowingCaches(plan, graph_) != caches_) return false;
    if (!compiler::resize_slots(memory_, graph_)) memory_ = compiler::plan_memory(steps, graph_, kAlignment);
    caches_.adapt(graph_, memory_);
    for (Stage& stage : stages_) {
      const Step& step = steps.steps[stage.step];
      const auto has_changed = [&](const auto& part) { return is_changed[part.node]; };
      if (!has_changed(step) && std::ranges::none_of(step.instructions, has_changed)) continue;
      if (has_epilogue(step)) return false;
      stage.task = bind(step);
      ++counters().bindings;
    }
    return true;
  }

  void run(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments) override {
    if (summaries_.empty()) return run_stages(buffers, arguments, nullptr);
    std::vector<engine::StepTime> times;
    run_stages(buffers, arguments, &times);
    for (const auto& [step, start, end] : times)
      debug_print(fmt::format("  {:10.1f} us  {}", static_cast<double>(end - start) / 1e3, summaries_[step]));
  }

  engine::ReadTimes run_timed(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments) override {
    std::vector<engine::StepTime> times;
    times.reserve(stages_.size());
    run_stages(buffers, arguments, &times);
    if (epilogues_ > 0) {
      for (engine::StepTime& time : times) time.step = own_.origins[time.step];
    }
    return [times = std::move(times)] { return times; };
  }

  std::size_t workspace_bytes() const override { return workspace_bytes_; }

 private:
  static constexpr std::size_t kStackBytes = 4096;

  struct Stage {
    TaskPtr task;
    /// The node, if its result starts as a copy of its base.
    NodeId modifier;
    int step;
  };

  const compiler::Plan& chosen(const compiler::Plan& shared) const { return own_.origins.empty() ? shared : own_.plan; }

  TaskPtr bind(const Step& step) {
    TaskPtr task = step.schedule != Schedule::Call ? make_fused_task(graph_, step)
                   : caches_.includes(step.node)   ? make_append_task(graph_, step.node)
                                                   : make_call_task(graph_, step.node, layouts_);
    workspace_bytes_ = std::max(workspace_bytes_, task->workspace_bytes());
    return has_epilogue(step) ? with_epilogue(std::move(task), graph_, step, layouts_.is_nhwc(step.node))
                              : std::move(task);
  }

  void run_stages(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments,
                  std::vector<engine::StepTime>* times) {
    use_thread_count();
    alignas(kAlignment) std::byte on_stack[kStackBytes];
    const std::size_t bytes = memory_.arena_bytes + workspace_bytes_;
    const Ref<Buffer> on_heap = bytes > kStackBytes ? allocate(bytes) : nullptr;
    std::byte* arena = on_heap ? on_heap->data() : on_stack;
    engine::RunMemory memory(backend_, memory_, buffers, arena, addresses_);
    GrowingCaches::Homes homes = caches_.prepare(graph_, memory_, buffers, addresses_);
    const Frame frame{memory_.slot_of.data(), addresses_.data(), arguments.data(), arena + memory_.arena_bytes,
                      buffers.data()};
    for (const Stage& stage : stages_) {
      const int64_t start = times ? engine::clock_now() : 0;
      run_stage(stage, frame);
      if (times) times->push_back({stage.step, start, engine::clock_now()});
    }
    memory.commit();
    caches_.commit(graph_, std::move(homes), buffers);
    if (epilogues_ > 0) counters().epilogues += epilogues_;
    if (channels_last_ > 0) counters().channels_last += channels_last_;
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
  ir::Graph graph_;
  const PlanWithEpilogues own_;
  const PrivateLayouts layouts_;
  const GrowingCaches caches_;
  compiler::MemoryPlan memory_;
  std::vector<std::byte*> addresses_;
  std::vector<Stage> stages_;
  std::size_t workspace_bytes_ = 0;
  int64_t epilogues_ = 0;
  int64_t channels_last_ = 0;
  /// Of each step, when steps are printed.
  std::vector<std::string> summaries_;
};

}  // namespace

std::unique_ptr<engine::Executable> make_executable(engine::AddressedBackend& backend, const compiler::Plan& plan,
                                                    ir::Graph graph) {
  return std::make_unique<CpuExecutable>(backend, plan, std::move(graph));
}

}  // namespace treadle::cpu
