#include "backends/cuda/executable.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "backends/cuda/lowering.hpp"
#include "backends/cuda/replay.hpp"
#include "backends/cuda/waves.hpp"
#include "compiler/resize_slots.hpp"
#include "core/diagnostics.hpp"
#include "core/fail.hpp"
#include "engine/resizable.hpp"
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

class CudaExecutable final : public engine::Resizable {
 public:
  CudaExecutable(engine::AddressedBackend& backend, Gpu& gpu, const compiler::Plan& plan, ir::Graph graph)
      : backend_(backend),
        gpu_(gpu),
        graph_(std::move(graph)),
        memory_(compiler::plan_memory(plan, graph_, kAlignment)) {
    const ContextScope scope(gpu.context);
    lower_all(plan);
  }

  ir::Graph& graph() override { return graph_; }

  bool resize(const compiler::Plan& plan, const std::vector<bool>& is_changed) override {
    const ContextScope scope(gpu_.context);
    if (!compiler::resize_slots(memory_, graph_)) {
      leave_room_to_grow(plan, is_changed);
      lower_all(plan);
    } else if (!lower_again(plan, is_changed)) {
      lower_all(plan);
    }
    return true;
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

  /// Library calls then keep their addresses in the arena, and so their place in a graph, for many more runs.
  void leave_room_to_grow(const compiler::Plan& plan, const std::vector<bool>& is_changed) {
    ir::Graph grown = graph_;
    for (std::size_t id = 0; id < grown.size(); ++id) {
      if (is_changed[id]) grown[id].shape = {numel(grown[id].shape) * 3 / 2};
    }
    memory_ = compiler::plan_memory(plan, grown, kAlignment);
    compiler::resize_slots(memory_, graph_);
  }

  void lower_all(const compiler::Plan& plan) {
    replay_.reset();
    waves_.clear();
    Lowering lowering(gpu_, graph_, memory_);
    {
      const std::lock_guard lock(gpu_.mutex);
      for (std::size_t step = 0; step < plan.steps.size(); step += waves_.back().steps) {
        const std::size_t steps = wave_length(std::span(plan.steps).subspan(step), graph_, memory_);
        const std::size_t first_command = lowering.commands.size();
        lowering.lower(plan, step, steps);
        waves_.push_back({step, steps, first_command, lowering.commands.size() - first_command});
      }
    }
    commands_ = std::move(lowering.commands);
    addresses_.resize(memory_.slots.size() + 1);
    workspace_bytes_ = lowering.workspace_bytes;
    aligned_inputs_ = std::move(lowering.aligned_inputs);
    library_calls_ = std::ssize(commands_) - std::ranges::count_if(commands_, &Command::is_kernel);
    library_fallbacks_ = lowering.library_fallbacks;
    counters().bindings += std::ssize(plan.steps);
    load_kernels();
    replay_.emplace(commands_, gpu_.capture_stream);
    summaries_.clear();
    if (debug_level() < 2) return;
    for (const compiler::Step& step : plan.steps) summaries_.push_back(compiler::summarise(step, graph_));
  }

  /// Gives the commands of the steps that have changed their new arguments. False if they are other commands now.
  bool lower_again(const compiler::Plan& plan, const std::vector<bool>& is_changed) {
    if (!summaries_.empty()) return false;
    const auto has_changed = [&](const compiler::Step& step) {
      return is_changed[step.node] ||
             std::ranges::any_of(step.instructions, [&](const auto& part) { return is_changed[part.node]; });
    };
    const std::lock_guard lock(gpu_.mutex);
    for (const Wave& wave : waves_) {
      if (std::ranges::none_of(std::span(plan.steps).subspan(wave.first_step, wave.steps), has_changed)) continue;
      Lowering lowering(gpu_, graph_, memory_);
      lowering.lower(plan, wave.first_step, wave.steps);
      if (lowering.commands.size() != wave.commands || lowering.library_fallbacks > 0) return false;
      for (std::size_t index = wave.first_command; Command & command : lowering.commands) {
        Command& old = commands_[index];
        if (command.is_kernel() != old.is_kernel() || (old.module && old.module->text != command.code.source().text))
          return false;
        if (!command.is_kernel()) replay_->leave_out(index);
        command.module = std::move(old.module);
        command.code = {};
        command.capturable = command.is_kernel();
        commands_[index++] = std::move(command);
      }
      workspace_bytes_ = std::max(workspace_bytes_, lowering.workspace_bytes);
      aligned_inputs_.merge(lowering.aligned_inputs);
      counters().bindings += static_cast<int64_t>(wave.steps);
    }
    return true;
  }

  void load_kernels() {
    std::vector<KernelSource> sources;
    for (const Command& command : commands_) {
      if (!command.is_kernel()) continue;
      sources.push_back(command.code.source());
      if (debug_level() >= 3) debug_print(sources.back().text);
    }
    std::vector<std::shared_ptr<const Module>> modules = gpu_.modules.load(sources);
    auto module = modules.begin();
    for (Command& command : commands_) {
      if (!command.is_kernel()) continue;
      command.module = std::move(*module++);
      const KernelCode no_longer_needed = std::move(command.code);
    }
  }

  struct Wave {
    std::size_t first_step;
    std::size_t steps;
    std::size_t first_command;
    std::size_t commands;
  };

  engine::AddressedBackend& backend_;
  Gpu& gpu_;
  ir::Graph graph_;
  compiler::MemoryPlan memory_;
  /// Of each slot, and then of the workspace.
  std::vector<std::byte*> addresses_;
  std::size_t workspace_bytes_ = 0;
  std::set<std::int32_t> aligned_inputs_;
  std::vector<Wave> waves_;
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
