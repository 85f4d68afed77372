#include "engine/ready_loop.hpp"

#include <algorithm>

#include "core/draws.hpp"

namespace treadle::engine {

using ir::NodeId;
using ir::Prim;

std::optional<std::vector<RandomStream>> random_streams(const ir::Graph& graph, const DrawLog& log) {
  if (std::ranges::count(graph, Prim::Random, &ir::Node::prim) != std::ssize(log.draws)) return std::nullopt;
  std::vector<RandomStream> streams;
  auto draw = log.draws.begin();
  for (const ir::Node& node : graph) {
    if (node.prim != Prim::Random) continue;
    auto stream = std::ranges::find(streams, draw->stream, &RandomStream::identity);
    if (stream == streams.end())
      stream = streams.insert(stream, {draw->generator, draw->stream, draw->start.counter, 0, {}});
    stream->counters.emplace_back(node.operands[1].argument, stream->step);
    stream->step += draw++->count;
  }
  return streams;
}

CompiledLoop::CompiledLoop(Backend& backend, ir::Graph round, Loop loop) : graph(std::move(round)) {
  std::vector<bool> is_carried(graph.size());
  for (const Loop::Carry& carry : loop.carries) is_carried[carry.result] = true;
  for (NodeId id = 0; id < std::ssize(is_carried); ++id) {
    if (!graph[id].held || graph[id].prim == Prim::Input || is_carried[id]) continue;
    loop.carries.push_back({static_cast<NodeId>(graph.size()), id});
    graph.push_back({Prim::Input, graph[id].dtype, false, {numel(graph[id].shape)}, {}, {}});
  }
  carries = loop.carries;
  plan = plan_for(graph);
  executable = backend.compile_loop(*plan, graph, std::move(loop));
}

ReadyLoop::ReadyLoop(std::shared_ptr<CompiledLoop> compiled, std::vector<Ref<Buffer>> inputs,
                     std::span<const ir::Word> arguments, std::vector<RandomStream> streams)
    : compiled_(std::move(compiled)),
      buffers_(std::move(inputs)),
      arguments_(arguments.begin(), arguments.end()),
      streams_(std::move(streams)) {
  buffers_.resize(compiled_->graph.size());
}

void ReadyLoop::copy_inputs(Backend& backend) {
  ir::Graph graph;
  std::vector<Ref<Buffer>> originals;
  originals.reserve(compiled_->carries.size());
  std::vector<Ref<Buffer>*> places;
  for (const Loop::Carry& carry : compiled_->carries) {
    ir::Node node = compiled_->graph[carry.input];
    node.held = true;
    Ref<Buffer>& buffer = buffers_[carry.input];
    if (buffer) {
      graph.push_back(node);
      places.push_back(&originals.emplace_back(std::move(buffer)));
      node.operands.push_back(
          {static_cast<NodeId>(graph.size()) - 1, ir::kNone, node.dtype, Layout::dense(node.shape)});
    }
    node.prim = node.operands.empty() ? Prim::Empty : Prim::Copy;
    graph.push_back(std::move(node));
    places.push_back(&buffer);
  }
  if (graph.empty()) return;
  if (!compiled_->prologue) compiled_->prologue = compile(backend, std::move(graph)).executable;
  compiled_->prologue->run(places, {});
}

void ReadyLoop::reserve_draws(int64_t count) {
  const auto rounds = static_cast<std::uint64_t>(count);
  for (const RandomStream& stream : streams_) {
    const auto reserve = [&](std::uint64_t more) {
      return treadle::reserve_draws(stream.generator, more * stream.step).counter;
    };
    // The recorded round has reserved its own. They serve unless another thread has drawn since they began.
    const bool goes_on = !has_run_ && reserve(rounds - 1) == stream.first + stream.step;
    const std::uint64_t start = goes_on ? stream.first : reserve(rounds);
    for (const auto& [argument, before] : stream.counters) arguments_[argument] = static_cast<ir::Word>(start + before);
  }
}

void ReadyLoop::run(int64_t count) {
  reserve_draws(count);
  if (std::exchange(has_run_, true)) {
    for (const auto& [input, result] : compiled_->carries) buffers_[input] = std::move(buffers_[result]);
  }
  std::vector<Ref<Buffer>*> places(buffers_.size());
  for (std::size_t id = 0; id < places.size(); ++id) {
    const ir::Node& node = compiled_->graph[id];
    if (node.held || node.prim == Prim::Input) places[id] = &buffers_[id];
  }
  compiled_->executable->run(places, arguments_, count);
}

}  // namespace treadle::engine
