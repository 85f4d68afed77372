// The composites that normalise rows, a row at a time: LayerNorm, RmsNorm, Softmax and LogSoftmax.

#include "backends/cpu/norm.hpp"

#include <bit>

#include "backends/cpu/parallel.hpp"
#include "backends/cpu/task.hpp"
#include "core/geometry.hpp"

namespace treadle::cpu {
namespace {

/// Shorter runs would leave most of a vector empty.
constexpr int64_t kShortestRun = 16;

/// Whether a weight or a bias has one number for each channel of a group norm's [samples, groups, members, plane].
bool is_by_channel(const Shape& parameter, const Shape& x, int64_t first_dim) {
  return x.size() == 4 && first_dim == 2 && parameter == Shape{x[1], x[2], 1};
}

class NormTask final : public Task {
 public:
  NormTask(const ir::Node& node, ir::NodeId id) : node_(node), id_(id) {
    const Shape& shape = node.operands[0].shape();
    const int64_t first_dim = node.attributes[1];
    count_ = numel(shape, 0, first_dim);
    rows_.length = numel(shape) / count_;
    rows_.eps = static_cast<float>(std::bit_cast<double>(node.attributes[0]));
    rows_.is_centred = node.prim == ir::Prim::LayerNorm;
    for (const int parameter : {1, 2}) {
      if (!is_by_channel(node.operands[parameter].shape(), shape, first_dim)) continue;
      rows_.run = shape[3];
      rows_.period = shape[1];
    }
    threads_ = threads_for(count_, count_ * (20 + rows_.length / 10));
  }

  void run(const Frame& frame) const override {
    const auto operand = [&](int index) {
      return node_.operands[index].is_scalar() ? nullptr : frame.operand<float>(node_.operands[index]);
    };
    NormRows rows = rows_;
    rows.x = operand(0);
    rows.weight = operand(1);
    rows.bias = operand(2);
    rows.result = frame.result<float>(id_);
    rows.means = frame.result<float>(id_ + 1);
    rows.inverse_deviations = frame.result<float>(id_ + 2);
    parallel_for(count_, threads_, [&](int64_t first, int64_t last, int /*part*/) { standardize(rows, first, last); });
  }

 private:
  const ir::Node& node_;
  ir::NodeId id_;
  NormRows rows_;
  int64_t count_;
  int threads_;
};

class SoftmaxTask final : public Task {
 public:
  SoftmaxTask(const ir::Node& node, ir::NodeId id) : node_(node), id_(id) {}

  void run(const Frame& frame) const override {
    const int64_t length = node_.shape[node_.attributes[0]];
    const int64_t rows = numel(node_.shape) / length;
    parallel_for(rows, threads_for(rows, rows * (20 + length / 5)), [&](int64_t first, int64_t last, int /*part*/) {
      softmax(frame.operand<float>(node_.operands[0]) + first * length, frame.result<float>(id_) + first * length,
              last - first, length, node_.prim == ir::Prim::LogSoftmax);
    });
  }

 private:
  const ir::Node& node_;
  ir::NodeId id_;
};

/// Threads cannot share a row here, as they do in the decompositions.
bool suits_rows(const Shape& shape, int64_t length) {
  constexpr int64_t kFewRows = 8;
  return length >= kShortestRun && (length <= compiler::kShortRow || numel(shape) >= kFewRows * length);
}

}  // namespace

bool supports_softmax(std::span<const engine::Source> operands, const ir::Attributes& attributes) {
  const Shape& shape = *operands[0].shape;
  return are_plain_floats(operands[0]) && attributes[0] == std::ssize(shape) - 1 && suits_rows(shape, shape.back());
}

TaskPtr make_softmax_task(const ir::Graph& graph, ir::NodeId id) {
  return std::make_unique<SoftmaxTask>(graph[id], id);
}

bool supports_norm(std::span<const engine::Source> operands, const ir::Attributes& attributes) {
  const Shape& shape = *operands[0].shape;
  const int64_t first_dim = attributes[1];
  const Shape row(shape.begin() + first_dim, shape.end());
  for (const engine::Source& operand : operands) {
    if (!operand.value) continue;
    const bool fits = &operand == operands.data() || *operand.shape == row ||
                      (is_by_channel(*operand.shape, shape, first_dim) && shape[3] >= kShortestRun);
    if (!fits || !are_plain_floats(operand)) return false;
  }
  return suits_rows(shape, numel(row));
}

TaskPtr make_norm_task(const ir::Graph& graph, ir::NodeId id) { return std::make_unique<NormTask>(graph[id], id); }

}  // namespace treadle::cpu
