#include "backends/cpu/dense/pooling.hpp"

#include "backends/cpu/dense/nhwc.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/private_layouts.hpp"
#include "backends/cpu/task.hpp"

namespace treadle::cpu {
namespace {

class PoolingTask final : public Task {
 public:
  PoolingTask(const ir::Node& node, ir::NodeId id) : node_(node), id_(id) {
    const bool is_forward = node.prim == ir::Prim::MaxPool || node.prim == ir::Prim::SumPool;
    const Shape& input = is_forward ? node.operands[0].shape() : node.shape;
    const Shape& output = is_forward ? node.shape : node.operands[0].shape();
    const ir::Window window = ir::Window::from(node.attributes);
    pooling_ = {node.prim, node.dtype == DType::Float64, Axis::of(window, 0, input[1], output[1]),
                Axis::of(window, 1, input[2], output[2])};
    const int64_t taps = std::min(window.size[0], input[1]) * std::min(window.size[1], input[2]);
    threads_ = threads_for(input[0], numel(output) * taps / 4);
  }

  void run(const Frame& frame) const override {
    Pooling pooling = pooling_;
    pooling.source = frame.operand(node_.operands[0]);
    pooling.target = frame.result(id_);
    if (node_.prim == ir::Prim::MaxPool) pooling.positions = frame.result<std::int32_t>(id_ + 1);
    if (node_.prim == ir::Prim::MaxPoolGrad) pooling.chosen = frame.operand<std::int32_t>(node_.operands[1]);
    parallel_for(node_.shape[0], threads_,
                 [&](int64_t first, int64_t last, int /*part*/) { pool(pooling, {first, last}); });
  }

 private:
  const ir::Node& node_;
  ir::NodeId id_;
  Pooling pooling_;
  int threads_ = 1;
};

/// A MaxPool without its positions, or a SumPool, of images whose channels are last.
class NhwcPoolingTask final : public Task {
 public:
  NhwcPoolingTask(const ir::Node& node, ir::NodeId id, int64_t channels) : node_(node), id_(id), channels_(channels) {
    const Shape& input = node.operands[0].shape();
    const ir::Window window = ir::Window::from(node.attributes);
    rows_ = Axis::of(window, 0, input[1], node.shape[1]);
    columns_ = Axis::of(window, 1, input[2], node.shape[2]);
  }

  void run(const Frame& frame) const override {
    const int64_t lines = node_.shape[0] / channels_ * rows_.output;
    const int threads = threads_for(lines, numel(node_.operands[0].shape()) / 8);
    parallel_for(lines, threads, [&](int64_t first, int64_t last, int /*part*/) {
      nhwc::Band band{rows_, columns_};
      band.channels = {0, channels_};
      band.source = {nullptr, columns_.input * channels_, channels_};
      band.target = {nullptr, columns_.output * channels_, channels_};
      for (int64_t line = first; line < last; ++line) {
        const int64_t image = line / rows_.output;
        band.output_rows = {line % rows_.output, line % rows_.output + 1};
        band.source.data = frame.operand<float>(node_.operands[0]) + image * rows_.input * band.source.row;
        band.target.data = frame.result<float>(id_) + image * rows_.output * band.target.row;
        nhwc::pool(node_.prim, band);
      }
    });
  }

 private:
  const ir::Node& node_;
  ir::NodeId id_;
  int64_t channels_;
  Axis rows_;
  Axis columns_;
};

}  // namespace

TaskPtr make_pooling_task(const ir::Graph& graph, ir::NodeId id, const PrivateLayouts& layouts) {
  if (layouts.is_nhwc(id)) return std::make_unique<NhwcPoolingTask>(graph[id], id, layouts.channels_of(id));
  return std::make_unique<PoolingTask>(graph[id], id);
}

}  // namespace treadle::cpu
