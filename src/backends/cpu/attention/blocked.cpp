// Attention with a block of queries in the vector lanes. The products are taken transposed, so that keys and values are
// the operand that is broadcast and need no packing. The backward pass finds a block's weights again.

#include "backends/cpu/attention/task.hpp"
#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/dense/grid.hpp"
#include "backends/cpu/dense/prefetcher.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/element.hpp"

namespace treadle::cpu::attention {
namespace {

class BlockedTask : public AttentionTask {
 protected:
  /// The widest panel of a product.
  static constexpr int64_t kMostRows = 48;

  BlockedTask(const ir::Graph& graph, ir::NodeId id)
      : AttentionTask(graph, id),
        blocks_(ceil_div(rows_, kMostRows)),
        widest_(std::min(round_up(rows_, kRowUnit), kMostRows)),
        depth_(std::max(key_.columns, value_.columns)),
        has_one_bias_(mask_.strides[2] == 0 && (group_ == 1 || mask_.strides[1] == 0)) {
    const int64_t bias_rows = has_one_bias_ ? 1 : widest_;
    queries_at_ = add_floats(widest_ * query_.columns);
    turned_at_ = add_floats(widest_ * depth_);
    shares_at_ = add_floats(widest_);
    weights_at_ = add_floats(keys_ * widest_);
    bias_at_ = add_floats(has_mask_ ? keys_ * bias_rows : 0);
    keys_at_ = add_floats(needs_copy(key_) ? keys_ * key_.columns : 0);
    values_at_ = add_floats(needs_copy(value_) ? keys_ * value_.columns : 0);
  }

  /// A pair with its keys and values as float32.
  struct Context : Pair {
    Matrix<float> keys;
    Matrix<float> values;
  };

  struct Block {
    Span rows;
    /// With the padding.
    int64_t width;
    /// No row sees a key after these.
    int64_t keys;
  };

  Context context_at(const Frame& frame, int64_t index, int part) const {
    const Pair pair = pair_at(frame, index, part);
    const auto matrix = [&](Position position, const Heads& heads, std::size_t at) -> Matrix<float> {
      const std::byte* data = start_of(frame, pair, position, heads);
      if (!needs_copy(heads)) return {reinterpret_cast<const float*>(data), true, heads.strides[2]};
      for (int64_t key = 0; key < keys_; ++key)
        heads.read(data + heads.bytes_to(0, 0, key), pair.floats(at) + key * heads.columns);
      return {pair.floats(at), true, heads.columns};
    };
    return {pair, matrix(kKey, key_, keys_at_), matrix(kValue, value_, values_at_)};
  }

  Block block_at(int64_t index) const {
    const Span rows = even_part(rows_, blocks_, index, kRowUnit);
    return {rows, round_up(rows.size(), kRowUnit), keys_seen_by(rows.last - 1)};
  }

  /// [rows, count] to [count, width], whose padding is zeros.
  void turn(const Block& block, const float* rows, int64_t count, float* turned) const {
    if (block.rows.size() < block.width) std::fill_n(turned, count * block.width, 0.0F);
    copy_(turned, {block.width, 1}, rows, {1, count}, count, block.rows.size());
  }

  /// c [m, width] = a [m, k] times b [k, width]
  static void multiply_turned(const Block& block, const Matrix<float>& a, int64_t m, int64_t k, const float* b,
                              float* c, Prefetcher* prefetchers = nullptr) {
    Gemm<float> gemm{m, block.width, k, a, {b, true, block.width}, c, block.width};
    gemm.prefetchers = prefetchers;
    multiply_by_panel(gemm);
  }

  /// Writes the block's rows of `heads` from their transpose at `turned_at_`. It overwrites `rows`.
  void turn_back(const Pair& pair, const Block& block, const Heads& heads, float* rows, std::byte* to) const {
    copy_(rows, {heads.columns, 1}, pair.floats(turned_at_), {1, block.width}, block.rows.size(), heads.columns);
    scatter(pair, block.rows, heads, rows, to);
  }

  /// The weights [keys, width], but for the factors at `shares_at_`. It leaves the block's queries at `queries_at_`.
  Columns find_powers(const Frame& frame, const Context& pair, const Block& block,
                      Prefetcher* prefetchers = nullptr) const {
    const Columns scores{pair.floats(weights_at_), block.keys, block.width};
    if (has_mask_) find_bias(frame, pair, block, /*spare=*/scores.data);
    gather(pair, block.rows, query_, frame.operand(node_.operands[kQuery]), pair.floats(queries_at_));
    turn(block, pair.floats(queries_at_), query_.columns, pair.floats(turned_at_));
    multiply_turned(block, pair.keys, block.keys, key_.columns, pair.floats(turned_at_), scores.data, prefetchers);
    alignas(64) std::int32_t seen[kMostRows];
    for (int64_t i = 0; i < block.width; ++i)
      seen[i] = static_cast<std::int32_t>(keys_seen_by(std::min(block.rows.first + i, block.rows.last - 1)));
    to_powers(scores, seen, logits_with(pair.floats(bias_at_)), has_one_bias_, pair.floats(shares_at_));
    return scores;
  }

  int64_t blocks_;
  int64_t widest_;
  int64_t depth_;
  std::size_t queries_at_ = 0;
  /// Room for [depth, widest].
  std::size_t turned_at_ = 0;
  std::size_t shares_at_ = 0;

 private:
  /// Rows that lie far apart would evict each other between one block and the next.
  bool needs_copy(const Heads& heads) const {
    return is_half(heads.dtype) || (blocks_ > 1 && heads.strides[2] > heads.columns);
  }

  void find_bias(const Frame& frame, const Pair& pair, const Block& block, float* spare) const {
    float* bias = pair.floats(bias_at_);
    const Span rows{block.rows.first, has_one_bias_ ? block.rows.first + 1 : block.rows.last};
    for_each_row(pair, rows, mask_, [&](int64_t i, int64_t offset) {
      read_bias(frame, offset, block.keys, has_one_bias_ ? bias : spare + i * block.keys);
    });
    if (!has_one_bias_) turn(block, spare, block.keys, bias);
  }

  /// The queries of a pair all have the same row of the mask.
  bool has_one_bias_;
  CopyLoop copy_ = copy_loop(sizeof(float));
  std::size_t weights_at_ = 0;
  std::size_t bias_at_ = 0;
  std::size_t keys_at_ = 0;
  std::size_t values_at_ = 0;
};

class Forward final : public BlockedTask {
 public:
  Forward(const ir::Graph& graph, ir::NodeId id)
      : BlockedTask(graph, id),
        result_(Heads::of_result(node_, rows_first_)),
        mixed_at_(add_floats(widest_ * value_.columns)) {
    divide(pairs_ * blocks_, 2);
  }

  void run(const Frame& frame) const override {
    parallel_for(pairs_ * blocks_, threads_, [&](int64_t first, int64_t last, int part) {
      Context pair{};
      // The rows of a head are short and far apart, so they are fetched while the products go.
      Prefetcher of_next_pair[2];
      Prefetcher of_block[2];
      for (int64_t item = first; item < last; ++item) {
        if (item == first || item % blocks_ == 0) {
          pair = context_at(frame, item / blocks_, part);
          const Pair next = pair_at(frame, std::min(item / blocks_ + 1, pairs_ - 1), part);
          aim(of_next_pair[0], start_of(frame, next, kKey, key_), key_, keys_, 1, blocks_ * keys_);
          aim(of_next_pair[1], start_of(frame, next, kValue, value_), value_, keys_, 1, blocks_ * keys_);
        }
        const Block block = block_of(item);
        const Columns mixed{pair.floats(turned_at_), value_.columns, block.width};
        const Columns powers = find_powers(frame, pair, block, of_next_pair);
        aim_at_block(of_block[0], frame, item, frame.result(id_), result_);
        aim_at_block(of_block[1], frame, std::min(item + 1, last - 1), frame.operand(node_.operands[kQuery]), query_);
        multiply_turned(block, pair.values.transposed(), value_.columns, block.keys, powers.data, mixed.data, of_block);
        scale_columns(mixed, pair.floats(shares_at_));
        turn_back(pair, block, result_, pair.floats(mixed_at_), frame.result(id_));
      }
    });
  }

 private:
  /// From both ends of a pair in turn, so that any stretch of causal blocks takes as long as another.
  Block block_of(int64_t item) const {
    const int64_t turn = item % blocks_;
    return block_at(turn % 2 == 0 ? turn / 2 : blocks_ - 1 - turn / 2);
  }

  /// At `rows` of some neighbouring heads, to be fetched during products that have `product_rows` in all.
  static void aim(Prefetcher& prefetcher, const std::byte* start, const Heads& heads, int64_t rows, int64_t neighbours,
                  int64_t product_rows) {
    constexpr int64_t kTileRows = 8;
    prefetcher.aim(Matrix<std::byte>{start, true, heads.strides[2] * heads.item}, rows,
                   neighbours * heads.columns * heads.item, ceil_div(product_rows, kTileRows));
  }

  void aim_at_block(Prefetcher& prefetcher, const Frame& frame, int64_t item, const std::byte* data,
                    const Heads& heads) const {
    const Pair pair = pair_at(frame, item / blocks_, 0);
    const Span rows = block_of(item).rows;
    aim(prefetcher, data + heads.bytes_to(pair.sample, pair.head * group_, rows.first / group_), heads,
        ceil_div(rows.size(), group_), group_, value_.columns);
  }

  Heads result_;
  std::size_t mixed_at_;
};

class Backward final : public BlockedTask {
 public:
  Backward(const ir::Graph& graph, ir::NodeId id)
      : BlockedTask(graph, id),
        of_result_(node_.operands[kGradient]),
        of_query_(Heads::of_result(graph[id + kQuery], rows_first_)),
        of_key_(Heads::of_result(graph[id + kKey], rows_first_)),
        of_value_(Heads::of_result(graph[id + kValue], rows_first_)),
        scratch_at_(workspace_.add(gemm_scratch_bytes(depth_, widest_, sizeof(float)))),
        of_result_at_(add_floats(widest_ * value_.columns)),
        of_scores_at_(add_floats(keys_ * widest_)),
        of_key_at_(add_floats(keys_ * key_.columns)),
        of_value_at_(add_floats(keys_ * value_.columns)) {
    divide(pairs_, 5);
  }

  void run(const Frame& frame) const override {
    parallel_for(pairs_, threads_, [&](int64_t first, int64_t last, int part) {
      for (int64_t index = first; index < last; ++index) {
        const Context pair = context_at(frame, index, part);
        std::fill_n(pair.floats(of_key_at_), keys_ * key_.columns, 0.0F);
        std::fill_n(pair.floats(of_value_at_), keys_ * value_.columns, 0.0F);
        for (int64_t block = 0; block < blocks_; ++block) add_block(frame, pair, block_at(block));
        store(pair, of_key_, of_key_at_, frame.result(id_ + kKey));
        store(pair, of_value_, of_value_at_, frame.result(id_ + kValue));
      }
    });
  }

 private:
  void add_block(const Frame& frame, const Context& pair, const Block& block) const {
    const auto add_product = [&](const Columns& a, const float* rows, int64_t columns, std::size_t at) {
      multiply(Gemm<float>{a.keys,
                           columns,
                           block.rows.size(),
                           {a.data, true, a.width},
                           {rows, true, columns},
                           pair.floats(at),
                           columns,
                           /*accumulate=*/true},
               pair.workspace + scratch_at_);
    };
    float* queries = pair.floats(queries_at_);
    float* turned = pair.floats(turned_at_);
    float* g = pair.floats(of_result_at_);
    const Columns weights = find_powers(frame, pair, block);
    scale_columns(weights, pair.floats(shares_at_));
    gather(pair, block.rows, of_result_, frame.operand(node_.operands[kGradient]), g);
    add_product(weights, g, value_.columns, of_value_at_);

    const Columns of_scores{pair.floats(of_scores_at_), block.keys, block.width};
    turn(block, g, value_.columns, turned);
    multiply_turned(block, pair.values, block.keys, value_.columns, turned, of_scores.data);
    to_score_gradient(of_scores, weights.data, scale_);
    add_product(of_scores, queries, key_.columns, of_key_at_);
    multiply_turned(block, pair.keys.transposed(), key_.columns, block.keys, of_scores.data, turned);
    turn_back(pair, block, of_query_, queries, frame.result(id_ + kQuery));
  }

  void store(const Pair& pair, const Heads& heads, std::size_t at, std::byte* data) const {
    for (int64_t key = 0; key < keys_; ++key)
      heads.write(pair.floats(at) + key * heads.columns, data + heads.bytes_to(pair.sample, pair.head, key));
  }

  Heads of_result_;
  Heads of_query_;
  Heads of_key_;
  Heads of_value_;
  std::size_t scratch_at_;
  std::size_t of_result_at_;
  std::size_t of_scores_at_;
  std::size_t of_key_at_;
  std::size_t of_value_at_;
};

}  // namespace

TaskPtr make_blocked_forward(const ir::Graph& graph, ir::NodeId id) { return std::make_unique<Forward>(graph, id); }
TaskPtr make_blocked_backward(const ir::Graph& graph, ir::NodeId id) { return std::make_unique<Backward>(graph, id); }

}  // namespace treadle::cpu::attention
