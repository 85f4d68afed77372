#pragma once

#include "backends/cpu/attention/weights.hpp"
#include "backends/cpu/dense/axis.hpp"
#include "backends/cpu/dense/bilinear.hpp"
#include "backends/cpu/loops.hpp"

// What the kernels of attention share. They work on a block of queries at a time, whose weights stay in the cache and
// are never stored. The query heads that share a head of keys are further rows of the same block.

namespace treadle::cpu::attention {

enum Position : std::uint8_t { kQuery, kKey, kValue, kMask, kGradient };

/// An array of [batch, heads, rows, columns].
struct Heads {
  Heads(const Layout& layout, DType dtype);
  explicit Heads(const ir::Use& use) : Heads(use.layout, use.dtype) {}
  static Heads of_result(const ir::Node& node, bool rows_first);

  int64_t bytes_to(int64_t sample, int64_t head, int64_t row) const {
    return (sample * strides[0] + head * strides[1] + row * strides[2]) * item;
  }
  void read(const std::byte* row, float* wide) const { widen(wide, row, nullptr, nullptr, columns); }
  void write(const float* wide, std::byte* row) const { narrow(row, wide, nullptr, nullptr, columns); }

  DType dtype;
  int64_t item;
  int64_t columns;
  Strides strides;
  MapLoop widen;
  MapLoop narrow;
};

/// One thread's work on one head of keys of one sample.
struct Pair {
  float* floats(std::size_t offset) const { return part_at<float>(workspace, offset); }

  std::byte* workspace;
  int64_t sample;
  int64_t head;
};

class AttentionTask : public Task {
 public:
  std::size_t workspace_bytes() const final { return threads_ * workspace_.bytes(); }

 protected:
  AttentionTask(const ir::Graph& graph, ir::NodeId id);

  std::size_t add_floats(int64_t count) { return workspace_.add(count * sizeof(float)); }
  void divide(int64_t items, int products);
  Pair pair_at(const Frame& frame, int64_t index, int part) const;
  const std::byte* start_of(const Frame& frame, const Pair& pair, Position position, const Heads& heads) const {
    return frame.operand(node_.operands[position]) + heads.bytes_to(pair.sample, pair.head, 0);
  }
  int64_t keys_seen_by(int64_t row) const { return is_causal_ ? std::min(row / group_ + 1, keys_) : keys_; }

  /// Calls `visit(index among rows, the row's offset in bytes in heads)`.
  template <class Visitor>
  void for_each_row(const Pair& pair, Span rows, const Heads& heads, const Visitor& visit) const {
    int64_t position = rows.first / group_;
    for (int64_t i = 0, member = rows.first % group_; i < rows.size(); ++i) {
      visit(i, heads.bytes_to(pair.sample, pair.head * group_ + member, position));
      if (++member == group_) member = 0, ++position;
    }
  }
  void gather(const Pair& pair, Span rows, const Heads& heads, const std::byte* from, float* to) const;
  void scatter(const Pair& pair, Span rows, const Heads& heads, const float* from, std::byte* to) const;
  /// The first `keys` of the mask's row at `offset`, as what is added to the scores.
  void read_bias(const Frame& frame, int64_t offset, int64_t keys, float* bias) const;
  Logits logits_with(const float* bias) const {
    return {scale_, has_mask_ ? bias : nullptr, mask_.dtype == DType::Bool};
  }

  const ir::Node& node_;
  ir::NodeId id_;
  Heads query_;
  Heads key_;
  Heads value_;
  bool has_mask_;
  Heads mask_;
  bool rows_first_;
  bool is_causal_;
  float scale_;
  int64_t key_heads_;
  int64_t pairs_;
  int64_t group_;
  /// Of one pair: for each position, the queries of the group's heads.
  int64_t rows_;
  int64_t keys_;
  int threads_ = 1;
  /// That of one thread.
  WorkspaceLayout workspace_;

 private:
  int64_t size_of(Position position, int64_t dim) const;
};

/// For a few queries, as in decoding; null for more.
TaskPtr make_streaming_forward(const ir::Graph& graph, ir::NodeId id);
TaskPtr make_blocked_forward(const ir::Graph& graph, ir::NodeId id);
TaskPtr make_blocked_backward(const ir::Graph& graph, ir::NodeId id);

}  // namespace treadle::cpu::attention
