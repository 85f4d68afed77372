#include "backends/remote/server/served_batch.hpp"

#include <chrono>

#include "compiler/passes.hpp"
#include "core/fail.hpp"
#include "engine/one_by_one.hpp"
#include "engine/work.hpp"

namespace treadle::remote {
namespace {

using ir::Prim;

/// Nothing can stop a batch once it runs, and a view can repeat one element for years. This is an hour of two cores, in
/// nanoseconds; an accelerator gets a hundred times the work.
constexpr double kMostWork = 3600e9;
constexpr double kAcceleratorSpeed = 100;
/// How often a loop looks whether its client is still there.
constexpr std::chrono::milliseconds kSlice{50};

void verify_loop(const engine::Loop& loop, const ir::Graph& graph, std::size_t argument_count) {
  const auto changes = [](const ir::Node& node) { return node.held != (node.prim == Prim::Input); };
  std::vector<bool> is_carried(graph.size());
  const auto claim = [&](ir::NodeId id, bool is_input) -> const ir::Node& {
    if (id < 0 || id >= std::ssize(graph) || is_carried[id] || !changes(graph[id]) || graph[id].held == is_input)
      fail(ErrorKind::Value, "a loop cannot carry node {}", id);
    is_carried[id] = true;
    return graph[id];
  };
  for (const auto& [input, result] : loop.carries) {
    const ir::Node& before = claim(input, true);
    const ir::Node& after = claim(result, false);
    if (before.dtype != after.dtype || before.bytes() != after.bytes())
      fail(ErrorKind::Value, "a loop cannot carry node {} into node {}", result, input);
  }
  if (std::ranges::count_if(graph, changes) != 2 * std::ssize(loop.carries))
    fail(ErrorKind::Value, "a loop must carry all that it uses up, and all that it gives");

  // An offset is verified once for a run, so no counter may be one.
  std::vector<bool> is_offset(argument_count);
  for (const ir::Node& node : graph) {
    for (const ir::Use& use : node.operands) {
      if (!use.is_scalar() && !use.is_whole()) is_offset[use.argument] = true;
    }
  }
  for (const auto& [argument, step] : loop.counters) {
    if (argument < 0 || argument >= std::ssize(is_offset) || is_offset[argument])
      fail(ErrorKind::Value, "a loop cannot count with argument {}", argument);
  }
}

double work_of(const ir::Node& node) {
  SmallVector<engine::Source, 3> sources;
  for (const ir::Use& use : node.operands) sources.push_back({.shape = &use.shape()});
  auto work = static_cast<double>(
      engine::estimate_work(node.prim, node.dtype, numel(node.shape), {sources.data(), sources.size()}));
  if (ir::family_of(node.prim) == ir::Family::Pooling) {
    // The engine's estimate takes windows to be small.
    const ir::Window window = ir::Window::from(node.attributes);
    const bool is_forward = node.prim == Prim::MaxPool || node.prim == Prim::SumPool;
    const int64_t windows = numel(is_forward ? node.shape : node.operands[0].shape());
    work += static_cast<double>(windows) * static_cast<double>(window.size[0] * window.size[1]) / 4;
  }
  return work;
}

/// The one thing that a CPU executable keeps whose size follows a tensor's: an offset for each tap of a convolution.
int64_t table_bytes(const ir::Graph& graph) {
  int64_t bytes = 0;
  for (const ir::Node& node : graph) {
    if (ir::family_of(node.prim) != ir::Family::Convolution) continue;
    const Shape& weight = node.prim == Prim::ConvWeightGrad ? node.shape : node.operands[1].shape();
    const int64_t taps = numel(weight) / weight[node.prim == Prim::ConvInputGrad ? 1 : 0];
    bytes = std::min(bytes + taps * int64_t{sizeof(int64_t)}, kBeyondAnyMemory);
  }
  return bytes;
}

void require_support(const ir::Graph& graph, const compiler::Plan& plan, const OfferedDevice& device) {
  for (const compiler::Step& step : plan.steps) {
    const ir::Node& node = graph[step.node];
    if (!ir::is_optional(node.prim)) continue;
    const engine::Source first{.dtype = node.operands[0].dtype, .shape = &node.operands[0].shape()};
    if (!device.backend.supports(node.prim, {&first, 1}, node.attributes))
      fail(ErrorKind::NotImplemented, "{} lacks {}", device.device, ir::describe(graph, step.node));
  }
}

double work_of(const ir::Graph& graph) {
  double work = 0;
  for (const ir::Node& node : graph) work += node.prim == Prim::Input ? 0 : work_of(node);
  return work;
}

void require_bounded_work(double work, const OfferedDevice& device) {
  if (work > kMostWork * (device.device.is_cpu() ? 1 : kAcceleratorSpeed))
    fail("a batch would keep {} busy for more than an hour, which is the limit", device.device);
}

}  // namespace

ServedBatch::ServedBatch(const wire::Define& definition, OfferedDevice& device) : device_(device) {
  const std::uint32_t argument_count = definition.argument_count();
  if (definition.nodes_size() > kMostNodes || argument_count > kMostArguments)
    fail(ErrorKind::Value, "a batch may have at most {} nodes and {} arguments", kMostNodes, kMostArguments);
  const ir::Graph graph = decode(definition);
  bounds_ = ir::verify(graph, argument_count);
  confined_ = confine(graph, argument_count);
  for (ir::NodeId id = 0; id < std::ssize(graph); ++id) {
    const ir::Node& node = graph[id];
    if (!has_tensor(node)) continue;
    ports_.push_back({node.prim == Prim::Input, node.held, node.dtype, numel(node.shape)});
    port_nodes_.push_back(confined_.place_of[id]);
  }
  if (!definition.has_loop()) return;
  loop_ = decode(definition.loop());
  verify_loop(*loop_, graph, argument_count);
  for (engine::Loop::Carry& carry : loop_->carries)
    carry = {confined_.place_of[carry.input], confined_.place_of[carry.result]};
  if (confined_.faults) loop_->carries.insert(loop_->carries.end(), {confined_.faults->id, confined_.faults->value});
}

void ServedBatch::verify(std::span<const ir::Word> arguments, int64_t rounds) const {
  bounds_.verify(arguments);
  if (loop_ ? rounds < 1 : rounds != 1) fail(ErrorKind::Value, "this batch cannot run for {} rounds", rounds);
}

ServedBatch::Compiled ServedBatch::compile(ir::Graph graph, Account& account) const {
  compiler::forward_constants(graph);
  const compiler::Plan plan = compiler::fuse(compiler::Outline(graph));
  Compiled compiled;
  compiled.planned_bytes = run_bytes(plan, graph);
  compiled.tables = account.reserve(device_.device.is_cpu() ? table_bytes(graph) : 0);
  // A back end need not cope with sizes that could never run.
  account.reserve(compiled.planned_bytes);
  require_support(graph, plan, device_);
  require_bounded_work(work_of(graph), device_);
  std::size_t workspace = 0;
  if (loop_) {
    compiled.loop = device_.backend.compile_loop(plan, std::move(graph), *loop_);
    workspace = compiled.loop->workspace_bytes();
  } else {
    compiled.batch = device_.backend.compile(plan, std::move(graph));
    workspace = compiled.batch->workspace_bytes();
  }
  compiled.run_bytes =
      compiled.planned_bytes + static_cast<int64_t>(std::min<std::size_t>(workspace, kBeyondAnyMemory));
  return compiled;
}

void ServedBatch::run_whole(std::span<Ref<Buffer>* const> buffers, int64_t rounds, Account& account,
                            const std::function<bool()>& is_abandoned) {
  if (!compiled_) compiled_ = compile(confined_.graph, account);
  const Account::Charge charge = account.reserve(compiled_->run_bytes);
  loop_ ? run_loop(buffers, rounds, is_abandoned) : compiled_->batch->run(buffers, arguments_);
}

std::optional<Error> ServedBatch::run_in_parts(std::span<Ref<Buffer>*> buffers, Account& account) {
  ir::Graph graph = confined_.graph;
  // The faults so far must outlast a check that does not run.
  if (confined_.faults) graph[confined_.faults->id.input].held = graph[confined_.faults->value.input].held = true;
  std::vector<Ref<Buffer>> inner(graph.size());
  for (std::size_t id = 0; id < graph.size(); ++id) buffers[id] = buffers[id] ? buffers[id] : &inner[id];

  double work = 0;
  std::vector<std::pair<Ref<Buffer>, Account::Charge>> charges;
  const auto run_primitive = [&](const ir::Graph& single, std::span<Ref<Buffer>* const> places) {
    std::erase_if(charges, [](const auto& entry) { return entry.first->unique(); });
    const Compiled compiled = compile(single, account);
    const Account::Charge charge = account.reserve(compiled.run_bytes);
    require_bounded_work(work += work_of(single), device_);
    compiled.batch->run(places, arguments_);
    for (std::size_t id = 0; id < single.size() && compiled.planned_bytes > 0; ++id) {
      if (single[id].prim != Prim::Input)
        charges.emplace_back(*places[id], Account::Charge(account, static_cast<int64_t>(single[id].bytes())));
    }
  };
  for (const auto& [id, error] : engine::run_one_by_one(graph, buffers, run_primitive)) {
    if (error) return error;
  }
  return std::nullopt;
}

void ServedBatch::run(std::span<Ref<Buffer>> buffers, std::span<const ir::Word> arguments, int64_t rounds,
                      Account& account, FaultBuffers& faults, const std::function<bool()>& is_abandoned) {
  bool is_whole = true;
  for (std::size_t i = 0; i < ports_.size(); ++i) is_whole &= !ports_[i].is_input || buffers[i];
  if (loop_ && !is_whole) return;
  arguments_.assign(arguments.begin(), arguments.end());
  arguments_.insert(arguments_.end(), confined_.constants.begin(), confined_.constants.end());
  std::vector<Ref<Buffer>*> by_node(confined_.graph.size());
  for (std::size_t i = 0; i < ports_.size(); ++i) by_node[port_nodes_[i]] = &buffers[i];

  FaultBuffers after;
  if (confined_.faults) {
    const int64_t none = 0;
    const auto start = [&] { return device_.backend.upload(&none, DType::Int64, 1); };
    if (!faults.id) faults = {start(), start()};
    by_node[confined_.faults->id.input] = &faults.id;
    by_node[confined_.faults->value.input] = &faults.value;
    by_node[confined_.faults->id.result] = &after.id;
    by_node[confined_.faults->value.result] = &after.value;
  }
  try {
    if (is_whole) run_whole(by_node, rounds, account, is_abandoned);
  } catch (const std::exception& exception) {
    if (loop_ || engine::as_error(exception).kind() != ErrorKind::OutOfMemory) {
      // The run may have used these up, or stopped between two rounds.
      if (confined_.faults) faults = {};
      std::ranges::fill(buffers, nullptr);
      throw;
    }
    is_whole = false;
  }
  const std::optional<Error> error = is_whole ? std::nullopt : run_in_parts(by_node, account);
  if (after.id && after.value) faults = std::move(after);
  if (error) throw Error(*error);
}

void ServedBatch::run_loop(std::span<Ref<Buffer>* const> buffers, int64_t rounds,
                           const std::function<bool()>& is_abandoned) {
  using Clock = std::chrono::steady_clock;
  for (int64_t slice = 1;;) {
    slice = std::min(slice, rounds);
    const Clock::time_point start = Clock::now();
    compiled_->loop->run(buffers, arguments_, slice);
    rounds -= slice;
    if (rounds == 0) return;
    device_.backend.synchronize();
    if (is_abandoned()) fail("the client has gone");
    for (const auto& [input, result] : loop_->carries) *buffers[input] = std::exchange(*buffers[result], nullptr);
    for (const auto& [argument, step] : loop_->counters)
      arguments_[argument] = static_cast<ir::Word>(static_cast<std::uint64_t>(step) * slice + arguments_[argument]);
    if (Clock::now() - start < kSlice && slice < INT32_MAX) slice *= 4;
  }
}

}  // namespace treadle::remote
