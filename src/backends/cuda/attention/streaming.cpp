// Attention for a few queries. A block has one of them. Each group of its threads takes every so many keys with an
// online softmax, and a thread has one run of the columns.

#include "backends/cuda/attention/attention.hpp"
#include "backends/cuda/kernels/kernel.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"

namespace treadle::cuda {
namespace {

/// As `down_columns` has it.
constexpr int kThreads = 256;
constexpr int kRun = 8;

constexpr std::string_view kBody = R"(
  const int lanes = 1 << lane_bits;
  const Index column = (threadIdx.x & (lanes - 1)) * kRun;
  const int group = threadIdx.x >> lane_bits;
  const auto part_of = [&](T* matrix, Index start, Index columns) {
    return view<1>(matrix + start, [](Index p) { return p; }, true).load(Run<Index, kRun>{column, 1, columns - column});
  };
  Index sample = block;
  const Index row = peel(sample, rows);
  const Index head = peel(sample, heads);
  Index key_head = head;
  peel(key_head, heads_per_key);
  const Index keys = is_causal ? smaller<Index>(row + 1, length) : length;
  const auto own_query = part_of(query, sample * query_0 + head * query_1 + row * query_2, depth);

  // In a row that is all hidden, every exponential is then 0, and so is every weight.
  f32 peak = __uint_as_float(0xff7fffffu);
  f32 total = 0;
  f32 mixed[kRun] = {};
  for (Index first = 0; first < keys; first += 256 >> lane_bits) {
    const bool is_live = first + group < keys;
    const Index at = is_live ? first + group : 0;
    const auto own_key = part_of(key, sample * key_0 + key_head * key_1 + at * key_2, depth);
    const auto own_value = part_of(value, sample * value_0 + key_head * value_1 + at * value_2, width);
    f32 logit = 0;
    EACH if (column + e < depth) logit += f32(own_query[e]) * f32(own_key[e]);
    logit = across_warp<Sum<f32>>(logit, lanes) * scale;
    const auto bias = mask[sample * mask_0 + head * mask_1 + row * mask_2 + at * mask_3];
    if (is_additive) logit += f32(bias);
    if (has_mask && !is_additive && f32(bias) == 0) logit = Number<f32>::bottom();
    if (!is_live) continue;
    const f32 higher = larger(peak, logit);
    const f32 decay = expf(peak - higher);
    const f32 power = expf(logit - higher);
    total = total * decay + power;
    EACH mixed[e] = mixed[e] * decay + power * f32(own_value[e]);
    peak = higher;
  }

  const f32 decay = expf(peak - across_row<Maximum<f32>>(peak, 256));
  total = larger(down_columns<Sum<f32>>(total * decay, lanes), 1.0f);
  EACH mixed[e] = down_columns<Sum<f32>>(mixed[e] * decay, lanes);
  if (group != 0) return;
  T* const own_output = output + sample * output_0 + head * output_1 + row * output_2 + column;
  EACH if (column + e < width) own_output[e] = T(mixed[e] / total);)";

}  // namespace

void lower_streaming_attention(Lowering& lowering, ir::NodeId id) {
  const ir::Node& node = lowering.graph[id];
  const Array query = lowering.operand(id, 0);
  const Array key = lowering.operand(id, 1);
  const Array value = lowering.operand(id, 2);
  const Shape& shape = query.layout.shape;
  const int64_t width = value.layout.shape[3];
  const bool has_mask = !node.operands[3].is_scalar();
  const Array mask = has_mask ? lowering.operand(id, 3) : query.with({});

  Kernel kernel(lowering, "attention");
  const auto declare = [&](std::string_view name, const Array& array, int strides) {
    kernel.array(name, array).reach(extent(array.layout));
    for (int dim = 0; dim < strides; ++dim) kernel.size(fmt::format("{}_{}", name, dim), array.layout.strides[dim]);
  };
  declare("query", query, 3);
  declare("key", key, 3);
  declare("value", value, 3);
  declare("mask", mask.with(broadcast_mask(mask.layout)), 4);
  declare("output", lowering.result(id).with(result_layout({shape[0], shape[1], shape[2], width}, node.attributes)), 3);
  kernel.alias("T", type_name(node.dtype)).runs_of(kRun);
  kernel.flag("has_mask", has_mask).flag("is_additive", has_mask && mask.dtype != DType::Bool);
  kernel.divisor("rows", shape[2]).divisor("heads", shape[1]).divisor("heads_per_key", shape[1] / key.layout.shape[1]);
  kernel.size("length", key.layout.shape[2]).size("depth", shape[3]).size("width", width);
  const auto scale = static_cast<float>(std::bit_cast<double>(node.attributes[0]));
  kernel.parameter("f32", "scale", {std::bit_cast<std::uint32_t>(scale)});
  kernel.parameter("bool", "is_causal", {node.attributes[2] != 0});
  const auto runs = static_cast<std::uint64_t>(ceil_div(std::max(shape[3], width), kRun));
  kernel.parameter("int", "lane_bits", {static_cast<Word>(std::bit_width(runs - 1))});
  kernel.code(kBody).launch(shape[0] * shape[1] * shape[2], kThreads, kThreads);
}

}  // namespace treadle::cuda
