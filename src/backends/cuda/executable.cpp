#include "backends/cuda/executable.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "backends/cuda/lowering.hpp"
#include "backends/cuda/replay.hpp"
#include "core/diagnostics.hpp"
#include "core/fail.hpp"
#include "engine/run_memory.hpp"

namespace treadle::cuda {
namespace {

/// The shares of each merged launch, by its first step.
using Merges = std::map<std::size_t, std::vector<Share>>;

/// Divides the time of each merged launch among its steps, by their blocks.
std::vector<engine::StepTime> apportion(const std::vector<engine::StepTime>& laps, const Merges& merges) {
  std::vector<engine::StepTime> times;
  for (const engine::StepTime& lap : laps) {
    const auto merge = merges.find(lap.step);
    if (merge == merges.end()) {
      times.push_back(lap);
      continue;
    }
    int64_t blocks_left = 0;
    for (const Share& share : merge->second) blocks_left += share.blocks;
    int64_t start = lap.start;
    for (const auto& [step, blocks] : merge->second) {
      const double part = static_cast<double>(blocks) / static_cast<double>(blocks_left);
      const int64_t end = start + static_cast<int64_t>(part * static_cast<double>(lap.end - start));
      times.push_back({static_cast<int>(step), start, end});
      start = end;
      blocks_left -= blocks;
    }
  }
  return times;
}

class CudaExecutable final : public engine::Executable {
 public:
  CudaExecutable(engine::AddressedBackend& backend, Gpu& gpu, const compiler::Plan& plan, const ir::Graph& graph)
      : backend_(backend),
        gpu_(gpu),
        memory_(compiler::plan_memory(plan, graph, kAlignment)),
        addresses_(memory_.slots.size() + 1) {
    const ContextScope scope(gpu.context);
    lower(plan, graph);
    load_kernels();
    replay_.emplace(commands_, gpu.capture_stream);
    if (debug_level() < 2) return;
    for (const compiler::Step& step : plan.steps) summaries_.push_back(compiler::summarise(step, graph));
  }

  void run(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments) override {
    const auto replay = [&](std::byte* scratch) { replay_->issue({scratch, gpu_.allocator.releases()}); };
    if (summaries_.empty()) return run_with(buffers, arguments, replay);
    for (const auto& [step, start, end] : run_timed(buffers, arguments)())
      debug_print(fmt::format("  {:10.1f} us  {}", static_cast<double>(end - start) / 1e3, summaries_[step]));
  }

  /// Without a graph, whose kernels cannot be timed one by one.
  engine::ReadTimes run_timed(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments) override {
    std::shared_ptr<Stopwatch> stopwatch;
    run_with(buffers, arguments, [&](std::byte* /*scratch*/) {
      stopwatch = std::make_shared<Stopwatch>(gpu_);
      for (auto command = commands_.begin(); command != commands_.end();) {
        const std::size_t step = command->step;
        stopwatch->start(static_cast<int>(step));
        for (; command != commands_.end() && command->step == step; ++command) command->issue(kStream);
        stopwatch->stop();
      }
    });
    Merges merges;
    for (const Command& command : commands_) {
      if (!command.shares.empty()) merges[command.step] = command.shares;
    }
    return [stopwatch, merges = std::move(merges)] { return apportion(stopwatch->read(), merges); };
  }

  std::size_t workspace_bytes() const override { return workspace_bytes_; }

 private:
  template <class Issue>
  void run_with(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments, const Issue& issue) {
    const ContextScope scope(gpu_.context);
    const std::lock_guard lock(gpu_.mutex);
    const Allocator::Scratch scratch(gpu_.allocator, memory_.arena_bytes + workspace_bytes_);
    engine::RunMemory memory(backend_, memory_, buffers, scratch.data(), addresses_);
    const std::vector<Ref<Buffer>> copies = align_inputs();
    addresses_.back() = scratch.data() + memory_.arena_bytes;
    for (Command& command : commands_) command.bind(addresses_.data(), arguments.data());
    try {
      issue(scratch.data());
    } catch (const Error& error) {
      // A library that runs out of memory now may follow a write, so the engine must not try the batch again.
      throw Error(ErrorKind::Runtime, error.what());
    }
    memory.commit();
    ++gpu_.runs_issued;
    counters().library_calls += library_calls_;
    counters().library_fallbacks += library_fallbacks_;
  }

  /// Replaces each misaligned input by a copy. Such memory is another library's, so no step overwrites it.
  std::vector<Ref<Buffer>> align_inputs() {
    std::vector<Ref<Buffer>> copies;
    for (const std::int32_t slot : aligned_inputs_) {
      const CUdeviceptr given = device_pointer(addresses_[slot]);
      if (given % kLibraryAlignment == 0) continue;
      const std::size_t bytes = memory_.slots[slot].bytes;
      addresses_[slot] = copies.emplace_back(backend_.allocate(bytes))->data();
      check(driver().cuMemcpyDtoDAsync(device_pointer(addresses_[slot]), given, bytes, kStream), "copy memory");
    }
    return copies;
  }

  void lower(const compiler::Plan& plan, const ir::Graph& graph) {
    const std::lock_guard lock(gpu_.mutex);
    Lowering lowering(gpu_, graph, memory_);
    lowering.lower(plan);
    commands_ = std::move(lowering.commands);
    workspace_bytes_ = lowering.workspace_bytes;
    aligned_inputs_.assign(lowering.aligned_inputs.begin(), lowering.aligned_inputs.end());
    library_calls_ = std::ssize(commands_) - std::ranges::count_if(commands_, &Command::is_kernel);
    library_fallbacks_ = lowering.library_fallbacks;
  }

  void load_kernels() {
    std::vector<KernelSource> sources;
    for (Command& command : commands_) {
      if (!command.is_kernel()) continue;
      const KernelCode no_longer_needed = std::move(command.code);
      sources.push_back(no_longer_needed.source());
      if (debug_level() >= 3) debug_print(sources.back().text);
    }
    std::vector<std::shared_ptr<const Module>> modules = gpu_.modules.load(sources);
    auto module = modules.begin();
    for (Command& command : commands_) {
      if (command.is_kernel()) command.module = std::move(*module++);
    }
  }

  engine::AddressedBackend& backend_;
  Gpu& gpu_;
  compiler::MemoryPlan memory_;
  /// Of each slot, and then of the workspace.
  std::vector<std::byte*> addresses_;
  std::size_t workspace_bytes_ = 0;
  std::vector<std::int32_t> aligned_inputs_;
  std::vector<Command> commands_;
  /// In one run.
  int64_t library_calls_ = 0;
  int64_t library_fallbacks_ = 0;
  std::optional<Replay> replay_;
  /// Of each step, when steps are printed.
  std::vector<std::string> summaries_;
};

}  // namespace

std::unique_ptr<engine::Executable> make_executable(engine::AddressedBackend& backend, Gpu& gpu,
                                                    const compiler::Plan& plan, const ir::Graph& graph) {
  return std::make_unique<CudaExecutable>(backend, gpu, plan, graph);
}

}  // namespace treadle::cuda
