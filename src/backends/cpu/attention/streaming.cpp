// Attention for a few queries, which is bound by reading the keys and values. They are read once, as they are stored.

#include "backends/cpu/attention/task.hpp"
#include "backends/cpu/dense/linear.hpp"
#include "backends/cpu/parallel.hpp"

namespace treadle::cpu::attention {
namespace {

class StreamingForward final : public AttentionTask {
 public:
  StreamingForward(const ir::Graph& graph, ir::NodeId id)
      : AttentionTask(graph, id),
        result_(Heads::of_result(node_, rows_first_)),
        blocks_(ceil_div(rows_, kRows)),
        stride_(round_up(keys_, kRowUnit)),
        queries_at_(add_floats(kRows * query_.columns)),
        weights_at_(add_floats(kRows * stride_)),
        bias_at_(add_floats(stride_)),
        mixed_at_(add_floats(kRows * value_.columns)) {
    divide(pairs_ * blocks_, 2);
  }

  bool is_suitable() const { return rows_ <= 2 * kRows && value_.columns % kMixedColumnUnit == 0; }

  void run(const Frame& frame) const override {
    parallel_for(pairs_ * blocks_, threads_, [&](int64_t first, int64_t last, int part) {
      for (int64_t item = first; item < last; ++item)
        attend(frame, pair_at(frame, item / blocks_, part), even_part(rows_, blocks_, item % blocks_));
    });
  }

 private:
  static constexpr int64_t kRows = ThinProduct::kMostRows;

  void attend(const Frame& frame, const Pair& pair, Span rows) const {
    const auto stored = [&](Position position, const Heads& heads) {
      return StoredRows{encoding_of(heads.dtype), start_of(frame, pair, position, heads), heads.strides[2] * heads.item,
                        heads.columns};
    };
    const int64_t keys = keys_seen_by(rows.last - 1);
    float* queries = pair.floats(queries_at_);
    float* weights = pair.floats(weights_at_);
    float* bias = pair.floats(bias_at_);
    float* mixed = pair.floats(mixed_at_);
    gather(pair, rows, query_, frame.operand(node_.operands[kQuery]), queries);
    multiply({rows.size(), keys, queries, query_.columns, stored(kKey, key_), weights, stride_});
    for_each_row(pair, rows, mask_, [&](int64_t i, int64_t offset) {
      if (has_mask_) read_bias(frame, offset, keys, bias);
      row_to_weights(weights + i * stride_, keys_seen_by(rows.first + i), keys, logits_with(bias));
    });
    mix({rows.size(), keys, weights, stride_, stored(kValue, value_), mixed, value_.columns});
    scatter(pair, rows, result_, mixed, frame.result(id_));
  }

  Heads result_;
  int64_t blocks_;
  /// From one row of weights to the next.
  int64_t stride_;
  std::size_t queries_at_;
  std::size_t weights_at_;
  std::size_t bias_at_;
  std::size_t mixed_at_;
};

}  // namespace

TaskPtr make_streaming_forward(const ir::Graph& graph, ir::NodeId id) {
  auto task = std::make_unique<StreamingForward>(graph, id);
  return task->is_suitable() ? std::move(task) : nullptr;
}

}  // namespace treadle::cpu::attention
