// Blend, with the arithmetic of the decomposition.

#include "backends/cpu/blend.hpp"

#include "backends/cpu/loops.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/task.hpp"

namespace treadle::cpu {
namespace {

template <class Sample, class Sum>
class BlendTask final : public Task {
 public:
  BlendTask(const ir::Node& node, ir::NodeId id)
      : node_(node),
        id_(id),
        length_(node.operands[0].shape()[1]),
        count_(node.shape[1]),
        taps_(node.operands[1].shape()[0]),
        is_across_(node.shape[2] == 1 && node.shape[0] >= kLines / 4),
        items_(is_across_ ? ceil_div(node.shape[0], kLines) : node.shape[0] * count_),
        threads_(threads_for(items_, numel(node.shape) * (taps_ + 2) / 16)) {}

  std::size_t workspace_bytes() const override { return is_across_ ? threads_ * own_bytes() : 0; }

  void run(const Frame& frame) const override {
    const Blend<Sample, Sum> whole{frame.operand<Sample>(node_.operands[0]),
                                   frame.operand<int64_t>(node_.operands[1]),
                                   frame.operand<Sum>(node_.operands[2]),
                                   taps_,
                                   count_,
                                   count_,
                                   node_.shape[2],
                                   frame.result<Sum>(id_)};
    parallel_for(items_, threads_, [&](int64_t first, int64_t last, int part) {
      if (!is_across_) return blend_rows(whole, first, last);
      for (int64_t item = first; item < last; ++item)
        blend_lines(whole, item * kLines, frame.workspace + part * own_bytes());
    });
  }

 private:
  /// Along the last dimension, this many lines are transposed at a time, so that they lie in the vector lanes.
  static constexpr int64_t kLines = 32;

  std::size_t own_bytes() const { return (length_ + count_) * kLines * sizeof(Sum); }

  void blend_rows(const Blend<Sample, Sum>& whole, int64_t first, int64_t last) const {
    for (Blend<Sample, Sum> some = whole; first < last; first += some.count) {
      some.x = whole.x + first / count_ * length_ * whole.width;
      some.positions = whole.positions + first % count_;
      some.weights = whole.weights + first % count_;
      some.count = std::min(last - first, count_ - first % count_);
      some.result = whole.result + first * whole.width;
      blend(some);
    }
  }

  void blend_lines(const Blend<Sample, Sum>& whole, int64_t first, std::byte* own) const {
    Blend<Sample, Sum> turned = whole;
    const int64_t lines = turned.width = std::min(kLines, node_.shape[0] - first);
    turned.result = reinterpret_cast<Sum*>(own);
    auto* samples = reinterpret_cast<Sample*>(turned.result + count_ * kLines);
    turned.x = samples;
    copy_loop(sizeof(Sample))(samples, {lines, 1}, whole.x + first * length_, {1, length_}, length_, lines);
    blend(turned);
    copy_loop(sizeof(Sum))(whole.result + first * count_, {count_, 1}, turned.result, {1, lines}, lines, count_);
  }

  const ir::Node& node_;
  ir::NodeId id_;
  int64_t length_;
  int64_t count_;
  int64_t taps_;
  bool is_across_;
  int64_t items_;
  int threads_;
};

}  // namespace

bool supports_blend(std::span<const engine::Source> operands) {
  return operands[0].dtype == DType::Float32 || operands[0].dtype == DType::UInt8;
}

TaskPtr make_blend_task(const ir::Graph& graph, ir::NodeId id) {
  if (graph[id].dtype == DType::Float32) return std::make_unique<BlendTask<float, float>>(graph[id], id);
  return std::make_unique<BlendTask<std::uint8_t, std::int32_t>>(graph[id], id);
}

}  // namespace treadle::cpu
