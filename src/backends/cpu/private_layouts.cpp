#include "backends/cpu/private_layouts.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/dense/convolution.hpp"
#include "backends/cpu/fused/epilogue.hpp"
#include "compiler/reads.hpp"
#include "core/geometry.hpp"

namespace treadle::cpu {
namespace {

using compiler::Instruction;
using compiler::Step;
using ir::NodeId;
using ir::Prim;

/// Finds the sets of values that must share a layout, and pins those of which something needs the plain one.
class Chooser {
 public:
  explicit Chooser(const ir::Graph& graph)
      : graph_(graph), images_(graph.size()), leader_(graph.size()), is_pinned_(graph.size()) {
    std::iota(leader_.begin(), leader_.end(), 0);
  }

  void visit(const Step& step) {
    const Prim prim = graph_[step.node].prim;
    const bool is_free = step.schedule == compiler::Schedule::Map         ? visit_map(step)
                         : step.schedule != compiler::Schedule::Call      ? false
                         : prim == Prim::Conv                             ? visit_convolution(step)
                         : prim == Prim::MaxPool || prim == Prim::SumPool ? visit_pooling(step.node)
                                                                          : false;
    compiler::for_each_read(step, graph_, [&](const ir::Use& use) {
      if (!is_free || !use.is_whole() || use.dtype != graph_[use.node].dtype) pin(use.node);
    });
  }

  std::vector<int64_t> channels() {
    const auto count = static_cast<NodeId>(graph_.size());
    for (NodeId id = 0; id < count; ++id) {
      if (graph_[id].held) pin(id);
      if (is_positions(id) && is_pinned_[id]) pin(id - 1);
    }
    std::vector<int64_t> channels(count);
    for (NodeId id = 0; id < count; ++id) channels[id] = is_pinned_[find(id)] ? 0 : images_[id].channels;
    if (std::ranges::max(channels) == 0) channels.clear();
    return channels;
  }

 private:
  /// How a value divides into images; zeros if it does not come from a convolution.
  struct Image {
    int64_t channels = 0;
    int64_t plane = 0;

    bool operator==(const Image&) const = default;
  };

  static Image image_of(const Shape& shape) { return {shape[1], shape[2] * shape[3]}; }

  /// They are not written where the channels are last.
  bool is_positions(NodeId id) const { return id > 0 && graph_[id - 1].prim == Prim::MaxPool; }

  NodeId find(NodeId id) {
    while (leader_[id] != id) id = leader_[id] = leader_[leader_[id]];
    return id;
  }
  void pin(NodeId id) { is_pinned_[find(id)] = true; }
  void tie(NodeId a, NodeId b) {
    if (is_pinned_[find(a)]) pin(b);
    leader_[find(a)] = find(b);
  }

  const ir::Use& view_of(const Instruction& load) const { return graph_[load.node].operands[load.operand]; }

  /// Ties what the instructions store, and the arrays that they read whole, to the image `id`.
  void tie_arrays(const Step& step, NodeId id) {
    for (const Instruction& instruction : step.instructions) {
      if (instruction.stored) {
        images_[instruction.node] = images_[id];
        tie(instruction.node, id);
      } else if (instruction.reads_memory() && view_of(instruction).is_whole()) {
        const NodeId array = view_of(instruction).node;
        images_[array] == images_[id] ? tie(array, id) : (pin(array), pin(id));
      }
    }
  }

  bool visit_convolution(const Step& step) {
    const ir::Node& node = graph_[step.node];
    if (node.dtype != DType::Float32 || !suits_nhwc(Convolution::of(node))) return false;
    const ir::Use& input = node.operands[0];
    if (images_[input.node] != image_of(input.shape())) pin(input.node);
    pin(node.operands[1].node);
    images_[step.node] = image_of(node.shape);
    tie_arrays(step, step.node);
    if (!step.instructions.empty() && !allows_nhwc(graph_, step)) pin(step.node);
    return true;
  }

  bool visit_pooling(NodeId id) {
    const ir::Node& node = graph_[id];
    const ir::Use& input = node.operands[0];
    const Image image = images_[input.node];
    if (node.dtype != DType::Float32 || image.plane != numel(input.shape(), 1, 3)) return false;
    images_[id] = {image.channels, numel(node.shape, 1, 3)};
    tie(id, input.node);
    return true;
  }

  /// A map sees no order, if all its arrays are whole and it counts nothing.
  bool visit_map(const Step& step) {
    NodeId image = ir::kNone;
    for (const Instruction& instruction : step.instructions) {
      const Prim prim = graph_[instruction.node].prim;
      if (instruction.kind == Instruction::Kind::Compute && (prim == Prim::Iota || prim == Prim::Random)) return false;
      if (!instruction.reads_memory()) continue;
      const ir::Use& view = view_of(instruction);
      if (instruction.kind == Instruction::Kind::Table || !view.is_whole() || images_[view.node] == Image())
        return false;
      image = view.node;
    }
    if (image != ir::kNone) tie_arrays(step, image);
    return true;
  }

  const ir::Graph& graph_;
  std::vector<Image> images_;
  std::vector<NodeId> leader_;
  /// By leader.
  std::vector<bool> is_pinned_;
};

}  // namespace

PrivateLayouts::PrivateLayouts(const compiler::Plan& plan, const ir::Graph& graph) {
  if (std::ranges::count(graph, Prim::Conv, &ir::Node::prim) < 2) return;
  Chooser chooser(graph);
  for (const Step& step : plan.steps) chooser.visit(step);
  channels_ = chooser.channels();
}

}  // namespace treadle::cpu
