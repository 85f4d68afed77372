// Attention, a block of queries at a time. A block's weights stay in the cache and are never stored: the backward pass
// finds them again. The query heads that share a head of keys are further rows of the same block.

#include "backends/cpu/task.hpp"

#include <bit>
#include <cstring>
#include <limits>

#include "backends/cpu/attention/rows.hpp"
#include "backends/cpu/dense/bilinear.hpp"
#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/loops.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/geometry.hpp"

namespace treadle::cpu {
namespace {

using attention::kRowUnit;

enum Position : std::uint8_t { kQuery, kKey, kValue, kMask, kGradient };

/// An array of [batch, heads, rows, columns].
struct Heads {
  Heads(const Layout& layout, DType dtype) : dtype(dtype), columns(layout.shape.back()), strides(layout.strides) {
    for (std::size_t d = 0; d < strides.size(); ++d) strides[d] *= layout.shape[d] > 1;
    while (strides.size() < 4) strides.insert(0, 0);
  }
  explicit Heads(const ir::Use& use) : Heads(use.layout, use.dtype) {}

  static Heads of_result(const ir::Node& node, bool rows_first) {
    Layout layout = Layout::dense(node.shape);
    if (rows_first) {
      std::swap(layout.shape[1], layout.shape[2]);
      std::swap(layout.strides[1], layout.strides[2]);
    }
    return {layout, node.dtype};
  }

  int64_t bytes_to(int64_t sample, int64_t head, int64_t row) const {
    return (sample * strides[0] + head * strides[1] + row * strides[2]) * static_cast<int64_t>(itemsize(dtype));
  }
  void read(const std::byte* row, float* wide) const { widen(wide, row, nullptr, nullptr, columns); }
  void write(const float* wide, std::byte* row) const { narrow(row, wide, nullptr, nullptr, columns); }

  static MapLoop conversion(DType to, DType from) {
    if (to != from) return cast_loop(to, from);
    return [](void* target, const void* source, const void*, const void*, int64_t count) {
      std::memcpy(target, source, count * sizeof(float));
    };
  }

  DType dtype;
  int64_t columns;
  Strides strides;
  MapLoop widen = conversion(DType::Float32, dtype);
  MapLoop narrow = conversion(dtype, DType::Float32);
};

Matrix<float> by_rows(const float* data, int64_t stride) { return {data, true, stride}; }

class AttentionTask : public Task {
 public:
  std::size_t workspace_bytes() const final { return threads_ * workspace_.bytes(); }

 protected:
  AttentionTask(const ir::Graph& graph, ir::NodeId id)
      : node_(graph[id]),
        id_(id),
        query_(node_.operands[kQuery]),
        key_(node_.operands[kKey]),
        value_(node_.operands[kValue]),
        rows_first_(node_.attributes[3] != 0),
        scale_(static_cast<float>(std::bit_cast<double>(node_.attributes[0]))),
        key_heads_(size_of(kKey, -3)),
        pairs_(size_of(kQuery, -4) * key_heads_),
        group_(size_of(kQuery, -3) / key_heads_),
        rows_(group_ * size_of(kQuery, -2)),
        keys_(size_of(kKey, -2)),
        // An odd multiple of the cache's lines, so that the rows fall into different sets.
        stride_(round_up(keys_, kRowUnit) | kRowUnit),
        is_causal_(node_.attributes[2] != 0) {
    constexpr int64_t kCachedScores = 64 << 10;
    // A causal block leaves out the keys that it cannot see, so a short one wastes less.
    const int64_t most_rows = std::clamp<int64_t>(kCachedScores / stride_, 32, is_causal_ ? 64 : 256);
    blocks_ = ceil_div(rows_, most_rows);
    block_rows_ = std::min(round_up(ceil_div(rows_, blocks_), 8), rows_);
    blocks_ = ceil_div(rows_, block_rows_);
    if (!node_.operands[kMask].is_scalar()) mask_.emplace(node_.operands[kMask]);

    const int64_t longest = std::max({keys_, block_rows_, key_.columns, value_.columns});
    workspace_.add(gemm_scratch_bytes(longest, longest, sizeof(float)));
    queries_at_ = add_floats(block_rows_ * query_.columns);
    weights_at_ = add_floats(block_rows_ * stride_);
    bias_at_ = add_floats(stride_);
    keys_at_ = add_floats(is_half(key_.dtype) ? keys_ * key_.columns : 0);
    values_at_ = add_floats(is_half(key_.dtype) ? keys_ * value_.columns : 0);
  }

  /// One thread's work on one head of keys of one sample.
  struct Pair {
    float* floats(std::size_t offset) const { return part_at<float>(workspace, offset); }
    void multiply(const Gemm<float>& gemm) const { cpu::multiply(gemm, workspace); }

    std::byte* workspace;
    int64_t sample;
    int64_t head;
    Matrix<float> keys;
    Matrix<float> values;
  };

  struct Block {
    int64_t first;
    int64_t rows;
    /// No row sees a key after these.
    int64_t keys;
  };

  std::size_t add_floats(int64_t count) { return workspace_.add(count * sizeof(float)); }

  void divide(int64_t items, int products) {
    const double work = 1.0 * products * pairs_ * (rows_ + 4) * keys_ * (key_.columns + 16);
    threads_ = threads_for(items, gemm_nanoseconds(work));
  }

  Pair begin_pair(const Frame& frame, int64_t index, int part) const {
    Pair pair{frame.workspace + part * workspace_.bytes(), index / key_heads_, index % key_heads_, {}, {}};
    const auto matrix = [&](Position position, const Heads& heads, std::size_t at) {
      const std::byte* data = frame.operand(node_.operands[position]);
      if (!is_half(heads.dtype))
        return by_rows(reinterpret_cast<const float*>(data + heads.bytes_to(pair.sample, pair.head, 0)),
                       heads.strides[2]);
      for (int64_t key = 0; key < keys_; ++key)
        heads.read(data + heads.bytes_to(pair.sample, pair.head, key), pair.floats(at) + key * heads.columns);
      return by_rows(pair.floats(at), heads.columns);
    };
    pair.keys = matrix(kKey, key_, keys_at_);
    pair.values = matrix(kValue, value_, values_at_);
    return pair;
  }

  Block block_at(int64_t index) const {
    const int64_t first = index * block_rows_;
    const int64_t rows = std::min(block_rows_, rows_ - first);
    return {first, rows, keys_seen_by(first + rows - 1)};
  }

  /// Calls `visit(row of the block, its offset in bytes in heads)`.
  template <class Visitor>
  void for_each_row(const Pair& pair, const Block& block, const Heads& heads, const Visitor& visit) const {
    for (int64_t i = 0, row = block.first; i < block.rows; ++i, ++row)
      visit(i, heads.bytes_to(pair.sample, pair.head * group_ + row % group_, row / group_));
  }

  Matrix<float> gather(const Pair& pair, const Block& block, const Heads& heads, const std::byte* data,
                       std::size_t at) const {
    for_each_row(pair, block, heads,
                 [&](int64_t i, int64_t offset) { heads.read(data + offset, pair.floats(at) + i * heads.columns); });
    return by_rows(pair.floats(at), heads.columns);
  }

  void scatter(const Pair& pair, const Block& block, const Heads& heads, std::size_t at, std::byte* data) const {
    for_each_row(pair, block, heads,
                 [&](int64_t i, int64_t offset) { heads.write(pair.floats(at) + i * heads.columns, data + offset); });
  }

  /// It leaves the block's queries at `queries_at_`.
  Matrix<float> find_weights(const Frame& frame, const Pair& pair, const Block& block) const {
    const Matrix<float> queries = gather(pair, block, query_, frame.operand(node_.operands[kQuery]), queries_at_);
    float* weights = pair.floats(weights_at_);
    pair.multiply({block.rows, block.keys, query_.columns, queries, pair.keys.transposed(), weights, stride_});
    int64_t bias_offset = -1;
    for_each_row(pair, block, mask_ ? *mask_ : query_, [&](int64_t i, int64_t offset) {
      if (mask_ && std::exchange(bias_offset, offset) != offset)
        read_bias(frame.operand(node_.operands[kMask]) + offset, pair.floats(bias_at_));
      attention::to_weights({weights + i * stride_, keys_seen_by(block.first + i), block.keys, scale_,
                             mask_ ? pair.floats(bias_at_) : nullptr, mask_ && mask_->dtype == DType::Bool});
    });
    return by_rows(weights, stride_);
  }

  const ir::Node& node_;
  ir::NodeId id_;
  Heads query_;
  Heads key_;
  Heads value_;
  bool rows_first_;
  float scale_;
  int64_t key_heads_;
  int64_t pairs_;
  int64_t group_;
  /// Of one pair: for each position, the queries of the group's heads.
  int64_t rows_;
  int64_t keys_;
  /// From one row of weights to the next.
  int64_t stride_;
  int64_t blocks_ = 1;
  int64_t block_rows_ = 1;
  int threads_ = 1;
  std::size_t queries_at_ = 0;

 private:
  int64_t size_of(Position position, int64_t dim) const {
    const Shape& shape = node_.operands[position].shape();
    return std::ssize(shape) < -dim ? 1 : shape[shape.size() + dim];
  }
  int64_t keys_seen_by(int64_t row) const { return is_causal_ ? std::min(row / group_ + 1, keys_) : keys_; }

  void read_bias(const std::byte* row, float* bias) const {
    const Heads& mask = *mask_;  // NOLINT(bugprone-unchecked-optional-access): only a mask is read
    if (mask.dtype == DType::Bool) {
#pragma omp simd
      for (int64_t i = 0; i < mask.columns; ++i)
        bias[i] = row[i] == std::byte{0} ? -std::numeric_limits<float>::infinity() : 0;
    } else {
      mask.read(row, bias);
    }
    if (mask.columns == 1) std::fill_n(bias, keys_, bias[0]);
  }

  bool is_causal_;
  std::optional<Heads> mask_;
  /// That of one thread. It starts with the products' scratch memory.
  WorkspaceLayout workspace_;
  std::size_t weights_at_ = 0;
  std::size_t bias_at_ = 0;
  std::size_t keys_at_ = 0;
  std::size_t values_at_ = 0;
};

class Forward final : public AttentionTask {
 public:
  Forward(const ir::Graph& graph, ir::NodeId id)
      : AttentionTask(graph, id),
        result_(Heads::of_result(node_, rows_first_)),
        mixed_at_(add_floats(block_rows_ * value_.columns)) {
    divide(pairs_ * blocks_, 2);
  }

  void run(const Frame& frame) const override {
    parallel_for(pairs_ * blocks_, threads_, [&](int64_t first, int64_t last, int part) {
      Pair pair{};
      for (int64_t item = first; item < last; ++item) {
        const int64_t turn = item % blocks_;
        if (item == first || turn == 0) pair = begin_pair(frame, item / blocks_, part);
        // From both ends in turn, so that any stretch of causal blocks takes as long as another.
        const Block block = block_at(turn % 2 == 0 ? turn / 2 : blocks_ - 1 - turn / 2);
        pair.multiply({block.rows, value_.columns, block.keys, find_weights(frame, pair, block), pair.values,
                       pair.floats(mixed_at_), value_.columns});
        scatter(pair, block, result_, mixed_at_, frame.result(id_));
      }
    });
  }

 private:
  Heads result_;
  std::size_t mixed_at_;
};

class Backward final : public AttentionTask {
 public:
  Backward(const ir::Graph& graph, ir::NodeId id)
      : AttentionTask(graph, id),
        of_result_(node_.operands[kGradient]),
        of_query_(Heads::of_result(graph[id + kQuery], rows_first_)),
        of_key_(Heads::of_result(graph[id + kKey], rows_first_)),
        of_value_(Heads::of_result(graph[id + kValue], rows_first_)),
        of_result_at_(add_floats(block_rows_ * value_.columns)),
        of_scores_at_(add_floats(block_rows_ * stride_)),
        of_query_at_(add_floats(block_rows_ * query_.columns)),
        of_key_at_(add_floats(keys_ * key_.columns)),
        of_value_at_(add_floats(keys_ * value_.columns)) {
    divide(pairs_, 5);
  }

  void run(const Frame& frame) const override {
    parallel_for(pairs_, threads_, [&](int64_t first, int64_t last, int part) {
      for (int64_t index = first; index < last; ++index) {
        const Pair pair = begin_pair(frame, index, part);
        std::fill_n(pair.floats(of_key_at_), keys_ * key_.columns, 0.0F);
        std::fill_n(pair.floats(of_value_at_), keys_ * value_.columns, 0.0F);
        for (int64_t block = 0; block < blocks_; ++block) add_block(frame, pair, block_at(block));
        store(pair, of_key_, of_key_at_, frame.result(id_ + kKey));
        store(pair, of_value_, of_value_at_, frame.result(id_ + kValue));
      }
    });
  }

 private:
  void add_block(const Frame& frame, const Pair& pair, const Block& block) const {
    const auto [first, rows, keys] = block;
    const int64_t depth = key_.columns;
    const int64_t width = value_.columns;
    const Matrix<float> weights = find_weights(frame, pair, block);
    const Matrix<float> g = gather(pair, block, of_result_, frame.operand(node_.operands[kGradient]), of_result_at_);
    pair.multiply({keys, width, rows, weights.transposed(), g, pair.floats(of_value_at_), width, /*accumulate=*/true});

    float* of_weights = pair.floats(of_scores_at_);
    pair.multiply({rows, keys, width, g, pair.values.transposed(), of_weights, stride_});
    for (int64_t i = 0; i < rows; ++i)
      attention::to_score_gradient(of_weights + i * stride_, weights.line(i), keys, scale_);
    const Matrix<float> of_scores = by_rows(of_weights, stride_);
    pair.multiply({keys, depth, rows, of_scores.transposed(), by_rows(pair.floats(queries_at_), depth),
                   pair.floats(of_key_at_), depth, /*accumulate=*/true});
    pair.multiply({rows, depth, keys, of_scores, pair.keys, pair.floats(of_query_at_), depth});
    scatter(pair, block, of_query_, of_query_at_, frame.result(id_ + kQuery));
  }

  void store(const Pair& pair, const Heads& heads, std::size_t at, std::byte* data) const {
    for (int64_t key = 0; key < keys_; ++key)
      heads.write(pair.floats(at) + key * heads.columns, data + heads.bytes_to(pair.sample, pair.head, key));
  }

  Heads of_result_;
  Heads of_query_;
  Heads of_key_;
  Heads of_value_;
  std::size_t of_result_at_;
  std::size_t of_scores_at_;
  std::size_t of_query_at_;
  std::size_t of_key_at_;
  std::size_t of_value_at_;
};

}  // namespace

bool supports_attention(std::span<const engine::Source> operands, const ir::Attributes& attributes) {
  const Shape& query = *operands[kQuery].shape;
  const Shape& key = *operands[kKey].shape;
  const Shape& value = *operands[kValue].shape;
  const std::size_t rank = query.size();
  if (operands[kQuery].dtype == DType::Float64 || attributes[1] != 0) return false;
  if (rank > 4 || key.size() != rank || value.size() != rank) return false;
  if (!std::equal(key.begin(), key.end() - 1, value.begin())) return false;
  if ((rank == 4 && query[0] != key[0]) || (rank > 2 && query[rank - 3] % key[rank - 3] != 0)) return false;
  return std::ranges::all_of(operands, [](const engine::Source& x) {
    return !x.value || (!x.shape->empty() && (!x.strides || x.strides->back() == 1 || x.shape->back() == 1));
  });
}

TaskPtr make_attention_task(const ir::Graph& graph, ir::NodeId id) {
  if (graph[id].prim == ir::Prim::Attention) return std::make_unique<Forward>(graph, id);
  return std::make_unique<Backward>(graph, id);
}

}  // namespace treadle::cpu
