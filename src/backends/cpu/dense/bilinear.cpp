#include "backends/cpu/dense/bilinear.hpp"

#include <array>

#include "backends/cpu/loops.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/geometry.hpp"

namespace treadle::cpu {
namespace {

class BilinearTask final : public Task {
 public:
  BilinearTask(const ir::Graph& graph, ir::NodeId id, BilinearPtr kernel)
      : node_(graph[id]), id_(id), kernel_(std::move(kernel)) {
    const ir::Node& weights = graph[node_.operands[1].node];
    has_lasting_weights_ = weights.prim == ir::Prim::Input && weights.held;
  }

  std::size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  bool uses_finisher() const override { return kernel_->uses_finisher(); }

  void run(const Frame& frame) const override {
    Buffer* weights = has_lasting_weights_ ? frame.buffers[node_.operands[1].node]->get() : nullptr;
    kernel_->run(frame.operand(node_.operands[0]), frame.operand(node_.operands[1]), frame.result(id_), frame.workspace,
                 {frame.finisher, weights && !weights->is_exposed() ? weights : nullptr});
  }

 private:
  const ir::Node& node_;
  ir::NodeId id_;
  BilinearPtr kernel_;
  bool has_lasting_weights_;
};

/// Copies the distinct elements of a 16-bit operand to a float32 array without gaps, keeping a matrix's orientation.
class Widening {
 public:
  explicit Widening(const Layout& operand) {
    Layout source = operand;
    const std::size_t last = source.shape.size() - 1;
    const bool by_columns = source.shape[last] > 1 && source.strides[last] != 1;
    if (by_columns) {
      std::swap(source.shape[last - 1], source.shape[last]);
      std::swap(source.strides[last - 1], source.strides[last]);
    }
    for (std::size_t dim = 0; dim <= last; ++dim) {
      if (source.strides[dim] == 0) source.shape[dim] = 1;
    }
    copy_ = {operand.shape, Layout::dense(source.shape).strides};
    for (std::size_t dim = 0; dim <= last; ++dim) {
      if (source.strides[dim] == 0) copy_.strides[dim] = 0;
    }
    if (by_columns) std::swap(copy_.strides[last - 1], copy_.strides[last]);
    count_ = numel(source.shape);
    lines_ = coalesce(source);
    if (lines_.strides.back() != 1) {
      lines_.shape.push_back(1);
      lines_.strides.push_back(1);
    }
  }

  const Layout& layout() const { return copy_; }
  std::size_t bytes() const { return count_ * sizeof(float); }

  void run(DType dtype, const std::uint16_t* source, float* target) const {
    const int64_t length = lines_.shape.back();
    const MapLoop widen = cast_loop(DType::Float32, dtype);
    parallel_for(count_, threads_for(count_, count_ / 4), [&](int64_t first, int64_t last, int /*part*/) {
      while (first < last) {
        const int64_t count = std::min(last - first, length - first % length);
        widen(target + first, source + offset_of(lines_, lines_.shape.size(), first), nullptr, nullptr, count);
        first += count;
      }
    });
  }

 private:
  /// The source, with a contiguous last dimension.
  Layout lines_;
  Layout copy_;
  int64_t count_ = 0;
};

class HalfBilinearTask final : public Task {
 public:
  HalfBilinearTask(const ir::Node& node, ir::NodeId id, BilinearPtr (*make)(const ir::Node&))
      : node_(node), id_(id), widenings_{Widening(node.operands[0].layout), Widening(node.operands[1].layout)} {
    ir::Node wide = node;
    wide.dtype = DType::Float32;
    for (int i = 0; i < 2; ++i) {
      wide.operands[i].dtype = DType::Float32;
      wide.operands[i].layout = widenings_[i].layout();
      operands_at_[i] = workspace_.add(widenings_[i].bytes());
    }
    kernel_ = make(wide);
    result_at_ = workspace_.add(wide.bytes());
    kernel_at_ = workspace_.add(kernel_->workspace_bytes());
  }

  std::size_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Frame& frame) const override {
    const auto floats = [&](std::size_t offset) { return part_at<float>(frame.workspace, offset); };
    for (int i = 0; i < 2; ++i) {
      widenings_[i].run(node_.dtype, frame.operand<std::uint16_t>(node_.operands[i]), floats(operands_at_[i]));
    }
    kernel_->run(floats(operands_at_[0]), floats(operands_at_[1]), floats(result_at_), frame.workspace + kernel_at_,
                 {});
    const int64_t count = numel(node_.shape);
    parallel_for(count, threads_for(count, count / 4), [&](int64_t first, int64_t last, int /*part*/) {
      cast_loop(node_.dtype, DType::Float32)(frame.result<std::uint16_t>(id_) + first, floats(result_at_) + first,
                                             nullptr, nullptr, last - first);
    });
  }

 private:
  const ir::Node& node_;
  ir::NodeId id_;
  std::array<Widening, 2> widenings_;
  BilinearPtr kernel_;
  WorkspaceLayout workspace_;
  std::array<std::size_t, 2> operands_at_{};
  std::size_t result_at_ = 0;
  std::size_t kernel_at_ = 0;
};

}  // namespace

TaskPtr make_bilinear_task(const ir::Graph& graph, ir::NodeId id, BilinearPtr kernel) {
  return std::make_unique<BilinearTask>(graph, id, std::move(kernel));
}

TaskPtr make_bilinear_task(const ir::Graph& graph, ir::NodeId id, BilinearPtr (*make)(const ir::Node&)) {
  const ir::Node& node = graph[id];
  if (BilinearPtr kernel = make(node)) return make_bilinear_task(graph, id, std::move(kernel));
  return std::make_unique<HalfBilinearTask>(node, id, make);
}

}  // namespace treadle::cpu
