#include "backends/cpu/attention/task.hpp"

#include <bit>
#include <limits>

#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/element.hpp"

namespace treadle::cpu {
namespace attention {
namespace {

MapLoop conversion(DType to, DType from) {
  return to == from ? movement_loop(ir::Prim::Copy, to, 0) : cast_loop(to, from);
}

}  // namespace

Heads::Heads(const Layout& layout, DType dtype)
    : dtype(dtype),
      item(static_cast<int64_t>(itemsize(dtype))),
      columns(layout.shape.back()),
      strides(layout.strides),
      widen(conversion(DType::Float32, dtype)),
      narrow(conversion(dtype, DType::Float32)) {
  for (std::size_t d = 0; d < strides.size(); ++d) strides[d] *= layout.shape[d] > 1;
  while (strides.size() < 4) strides.insert(0, 0);
}

Heads Heads::of_result(const ir::Node& node, bool rows_first) {
  Layout layout = Layout::dense(node.shape);
  if (rows_first) {
    std::swap(layout.shape[1], layout.shape[2]);
    std::swap(layout.strides[1], layout.strides[2]);
  }
  return {layout, node.dtype};
}

AttentionTask::AttentionTask(const ir::Graph& graph, ir::NodeId id)
    : node_(graph[id]),
      id_(id),
      query_(node_.operands[kQuery]),
      key_(node_.operands[kKey]),
      value_(node_.operands[kValue]),
      has_mask_(!node_.operands[kMask].is_scalar()),
      mask_(has_mask_ ? Heads(node_.operands[kMask]) : query_),
      rows_first_(node_.attributes[3] != 0),
      is_causal_(node_.attributes[2] != 0),
      scale_(static_cast<float>(std::bit_cast<double>(node_.attributes[0]))),
      key_heads_(size_of(kKey, -3)),
      pairs_(size_of(kQuery, -4) * key_heads_),
      group_(size_of(kQuery, -3) / key_heads_),
      rows_(group_ * size_of(kQuery, -2)),
      keys_(size_of(kKey, -2)) {}

int64_t AttentionTask::size_of(Position position, int64_t dim) const {
  const Shape& shape = node_.operands[position].shape();
  return std::ssize(shape) < -dim ? 1 : shape[shape.size() + dim];
}

void AttentionTask::divide(int64_t items, int products) {
  threads_ = threads_for(items, gemm_nanoseconds(1.0 * products * pairs_ * (rows_ + 4) * keys_ * (key_.columns + 16)));
}

Pair AttentionTask::pair_at(const Frame& frame, int64_t index, int part) const {
  return {frame.workspace + part * workspace_.bytes(), index / key_heads_, index % key_heads_};
}

void AttentionTask::gather(const Pair& pair, Span rows, const Heads& heads, const std::byte* from, float* to) const {
  for_each_row(pair, rows, heads, [&](int64_t i, int64_t at) { heads.read(from + at, to + i * heads.columns); });
}

void AttentionTask::scatter(const Pair& pair, Span rows, const Heads& heads, const float* from, std::byte* to) const {
  for_each_row(pair, rows, heads, [&](int64_t i, int64_t at) { heads.write(from + i * heads.columns, to + at); });
}

void AttentionTask::read_bias(const Frame& frame, int64_t offset, int64_t keys, float* bias) const {
  const std::byte* row = frame.operand(node_.operands[kMask]) + offset;
  const int64_t count = std::min(mask_.columns, keys);
  if (mask_.dtype == DType::Bool) {
    const float shown = 0;
    const float hidden = -std::numeric_limits<float>::infinity();
    movement_loop(ir::Prim::Select, DType::Float32, /*uniform=*/6)(bias, row, &shown, &hidden, count);
  } else {
    mask_.widen(bias, row, nullptr, nullptr, count);
  }
  std::fill(bias + count, bias + keys, bias[0]);
}

}  // namespace attention

bool supports_attention(std::span<const engine::Source> operands, const ir::Attributes& attributes) {
  using enum attention::Position;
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
  if (graph[id].prim == ir::Prim::AttentionGrad) return attention::make_blocked_backward(graph, id);
  TaskPtr streaming = attention::make_streaming_forward(graph, id);
  return streaming ? std::move(streaming) : attention::make_blocked_forward(graph, id);
}

}  // namespace treadle::cpu
