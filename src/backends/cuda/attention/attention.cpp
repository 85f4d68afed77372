#include "backends/cuda/attention/attention.hpp"

#include <algorithm>

#include "backends/cuda/kernels/kernel.hpp"
#include "backends/cuda/libraries/cudnn.hpp"
#include "core/diagnostics.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"

namespace treadle::cuda {
namespace {

using enum AttentionRole;
using ir::Prim;

constexpr std::array kRoles{Query, Key, Value, Bias, OfOutput, Output, LogSumExp, OfQuery, OfKey, OfValue};
/// Fewer scores than this are not worth the second for which cuDNN compiles.
constexpr int64_t kFewestScores = 1 << 22;
/// It compiles for each length, so lengths are padded to a multiple of this, which is also the side of its tiles.
constexpr int64_t kLengthUnit = 128;
constexpr int64_t kAlignedElements = kLibraryAlignment / 2;

template <class T>
struct ByRole : std::array<T, kRoles.size()> {
  T& operator[](AttentionRole role) { return this->at(static_cast<std::size_t>(role)); }
  const T& operator[](AttentionRole role) const { return this->at(static_cast<std::size_t>(role)); }
};

bool is_result(Prim prim, AttentionRole role) { return role >= (prim == Prim::Attention ? Output : OfQuery); }

/// The arrays of one call, as they are given and as cuDNN gets them.
struct Fused {
  /// `operands` are the layouts of the operands.
  Fused(Prim prim, DType dtype, const ir::Attributes& attributes, const ByRole<Layout>& operands)
      : problem{prim, attributes, dtype, {}}, given(operands) {
    Shape shape = given[Query].shape;
    if (prim == Prim::Attention) {
      shape[3] = given[Value].shape[3];
      given[Output] = result_layout(shape, attributes);
      shape[3] = 1;
      given[LogSumExp] = Layout::dense(shape);
    } else {
      for (const auto& [of, role] : {std::pair{OfQuery, Query}, {OfKey, Key}, {OfValue, Value}})
        given[of] = result_layout(given[role].shape, attributes);
    }
    for (const AttentionRole role : kRoles) problem.layouts.push_back(role == Bias ? bias() : for_cudnn(role));
  }

  bool has_mask() const { return !given[Bias].shape.empty(); }
  const Layout& taken(AttentionRole role) const { return problem.layouts[static_cast<std::size_t>(role)]; }
  /// Whether cuDNN gets a dense copy.
  bool is_copied(AttentionRole role) const {
    const Layout& layout = given[role];
    const auto is_awkward = [&](int dim) {
      return layout.strides[dim] <= 0 || layout.strides[dim] % kAlignedElements != 0;
    };
    if (layout.shape[2] % kLengthUnit != 0 || (role == OfOutput && has_mask())) return true;
    return role != LogSumExp && (is_awkward(0) || is_awkward(1) || is_awkward(2));
  }

  CudnnProblem problem;
  ByRole<Layout> given;

 private:
  Layout for_cudnn(AttentionRole role) const {
    if (given[role].shape.empty() || !is_copied(role)) return given[role];
    Shape padded = given[role].shape;
    padded[2] = round_up(padded[2], kLengthUnit);
    return Layout::dense(padded);
  }

  Layout bias() const {
    const int64_t rows = given[Query].shape[2];
    const int64_t keys = given[Key].shape[2];
    const bool sees_padding = keys % kLengthUnit != 0 && (problem.attributes[2] == 0 || rows > keys);
    if (!has_mask() && !sees_padding) return {};
    const Shape mask = broadcast_mask(given[Bias]).shape;
    return Layout::dense({mask[0], mask[1], round_up(rows, kLengthUnit), round_up(keys, kLengthUnit)});
  }
};

/// The bias that hides the padding and what `mask` does. It is finite, so that no row of cuDNN's becomes NaN. A row
/// that sees no key gets zeros and is marked in `blank`, for `clear_rows`.
void write_bias(Lowering& lowering, const Fused& fused, const Array& mask, const Array& bias, const Array& blank) {
  const Shape& shape = bias.layout.shape;
  const Layout strided = broadcast_mask(fused.given[Bias]);
  Kernel kernel(lowering, "attention_bias");
  kernel.alias("T", type_name(bias.dtype)).flag("has_mask", fused.has_mask());
  kernel.array("bias", bias)
      .array("blank", blank)
      .array("mask", fused.has_mask() ? mask : blank)
      .reach(extent(strided));
  for (int dim = 0; dim < 4; ++dim) kernel.size(fmt::format("mask_{}", dim), strided.strides[dim]);
  kernel.divisor("heads", shape[1]).divisor("padded_rows", shape[2]).size("padded_keys", shape[3]);
  kernel.size("rows", fused.given[Query].shape[2]).size("keys", fused.given[Key].shape[2]);
  const float hidden = bias.dtype == DType::Float16 ? -65504.0F : -1e30F;
  kernel.parameter("f32", "hidden", {std::bit_cast<std::uint32_t>(hidden)}).code(R"(
  Index sample = block;
  const Index row = peel(sample, padded_rows);
  const Index head = peel(sample, heads);
  const auto is_seen = [&](Index key) {
    return row < rows && key < keys && (!has_mask || mask[sample * mask_0 + head * mask_1 + row * mask_2 + key * mask_3]);
  };
  i32 sees_any = 0;
  for (Index key = threadIdx.x; key < keys; key += 128) sees_any |= is_seen(key);
  sees_any = across_row<Maximum<i32>>(sees_any, 128);
  for (Index key = threadIdx.x; key < padded_keys; key += 128)
    bias[Index(block) * padded_keys + key] = T(sees_any && !is_seen(key) ? hidden : 0.0f);
  if (threadIdx.x == 0) blank[block] = !sees_any;)");
  kernel.launch(blank.count(), kLengthUnit, kLengthUnit);
}

void clear_rows(Lowering& lowering, const Array& x, const Array& blank) {
  const Layout rows{Shape(x.layout.shape.begin(), x.layout.shape.end() - 1),
                    Strides(x.layout.strides.begin(), x.layout.strides.end() - 1)};
  const Strides marks = broadcast_mask(blank.layout).strides;
  Kernel kernel(lowering, "clear_rows");
  kernel.array("x", x.as_bits()).offsets("start_of", rows).size("columns", x.layout.shape[3]);
  kernel.array("blank", blank).offsets("mark_of", {rows.shape, {marks[0], marks[1], marks[2]}});
  kernel.for_each(numel(rows.shape), R"(
  if (!blank[mark_of(i)]) return;
  for (Index column = 0; column < columns; ++column) x[start_of(i) + column] = 0;)");
}

/// The rows from `first` on, but no more than `count`.
Array rows_of(Array x, int64_t first, int64_t count) {
  x.address = x.address + first * x.layout.strides[2] * static_cast<Word>(itemsize(x.dtype));
  x.layout.shape[2] = std::min(count, x.layout.shape[2] - first);
  return x;
}

void lower_fused_attention(Lowering& lowering, ir::NodeId id) {
  const ir::Node& node = lowering.graph[id];
  ByRole<Array> given;
  ByRole<Layout> operands;
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    if (!node.operands[i].is_scalar())
      operands[kRoles[i]] = (given[kRoles[i]] = lowering.operand(node.operands[i])).layout;
  }
  const Fused fused(node.prim, node.dtype, node.attributes, operands);
  const auto plan = plan_cudnn(lowering.gpu, fused.problem);
  if (!plan) fail("cuDNN has declined an attention that it had accepted");

  ByRole<Array> taken;
  for (ir::NodeId result = id; const AttentionRole role : kRoles) {
    const Layout& layout = fused.taken(role);
    if (layout.shape.empty()) continue;
    if (is_result(node.prim, role)) given[role] = lowering.result(result++).with(fused.given[role]);
    if (role != Bias && !fused.is_copied(role)) {
      taken[role] = given[role];
      lowering.align_buffer_of(given[role]);
      continue;
    }
    taken[role] = lowering.temporary(role == Bias ? node.dtype : given[role].dtype, layout.shape);
    if (role == Bias || is_result(node.prim, role)) continue;
    const int64_t rows = fused.given[role].shape[2];
    copy(lowering, rows_of(taken[role], 0, rows), given[role]);
    if (rows < layout.shape[2]) fill(lowering, rows_of(taken[role], rows, kLengthUnit), {});
  }

  Array blank;
  if (const Shape& shape = fused.taken(Bias).shape; !shape.empty()) {
    blank = lowering.temporary(DType::Bool, {shape[0], shape[1], shape[2], 1});
    write_bias(lowering, fused, given[Bias], taken[Bias], blank);
  }
  if (fused.has_mask() && node.prim == Prim::AttentionGrad) clear_rows(lowering, taken[OfOutput], blank);
  std::vector<Binding> addresses(kRoles.size());
  std::ranges::transform(taken, addresses.begin(), &Array::address);
  call_cudnn(lowering, plan, std::move(addresses));
  if (fused.has_mask() && node.prim == Prim::Attention) clear_rows(lowering, taken[Output], blank);

  for (const AttentionRole role : kRoles) {
    if (is_result(node.prim, role) && !fused.taken(role).shape.empty() && fused.is_copied(role))
      copy(lowering, given[role], rows_of(taken[role], 0, fused.given[role].shape[2]));
  }
}

/// What both kinds of kernel need: one batch, whole groups of heads, and contiguous rows.
bool is_regular(std::span<const engine::Source> operands, const ir::Attributes& attributes) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const engine::Source& x = operands[i];
    if (kRoles[i] == Bias) continue;
    if (x.shape->size() != 4 || (x.strides && x.strides->back() != 1 && x.shape->back() != 1)) return false;
  }
  const Shape& query = *operands[0].shape;
  const Shape& key = *operands[1].shape;
  return attributes[1] == 0 && operands[0].dtype != DType::Float64 && query[0] == key[0] && query[1] % key[1] == 0 &&
         std::equal(key.begin(), key.end() - 1, operands[2].shape->begin());
}

bool is_fused_by_cudnn(Gpu& gpu, Prim prim, std::span<const engine::Source> operands,
                       const ir::Attributes& attributes) {
  // Its backward pass would be wrong for a row that is all below -1e30, as additive masks have them.
  const engine::Source& mask = operands[3];
  if (!is_half(operands[0].dtype) || (mask.value && (mask.dtype != DType::Bool || attributes[2] != 0))) return false;
  ByRole<Layout> layouts;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const engine::Source& x = operands[i];
    if (!x.value) continue;
    if (kRoles[i] != Bias && x.argument % kAlignedElements != 0) return false;
    layouts[kRoles[i]] = x.strides ? Layout{*x.shape, *x.strides} : Layout::dense(*x.shape);
  }
  if (mask.value && mask.shape->empty()) return false;
  const ContextScope scope(gpu.context);
  const std::lock_guard lock(gpu.mutex);
  return plan_cudnn(gpu, Fused(prim, operands[0].dtype, attributes, layouts).problem) != nullptr;
}

}  // namespace

Layout result_layout(Shape shape, const ir::Attributes& attributes) {
  if (attributes[3] == 0) return Layout::dense(shape);
  return {shape, {shape[1] * shape[2] * shape[3], shape[3], shape[1] * shape[3], 1}};
}

Layout broadcast_mask(Layout mask) {
  while (mask.shape.size() < 4) {
    mask.shape.insert(0, 1);
    mask.strides.insert(0, 0);
  }
  for (int dim = 0; dim < 4; ++dim) {
    if (mask.shape[dim] == 1 || mask.strides[dim] == 0) mask.shape[dim] = 1, mask.strides[dim] = 0;
  }
  return mask;
}

bool supports_attention(Gpu& gpu, Prim prim, std::span<const engine::Source> operands,
                        const ir::Attributes& attributes) {
  const Shape& query = *operands[0].shape;
  if (query.end()[-2] <= kMostStreamedQueries) {
    return prim == Prim::Attention && is_regular(operands, attributes) &&
           std::max(query.back(), operands[2].shape->back()) <= kMostStreamedColumns;
  }
  if (numel(query) / query.back() < kFewestScores / operands[1].shape->end()[-2]) return false;
  if (is_regular(operands, attributes) && is_fused_by_cudnn(gpu, prim, operands, attributes)) return true;
  ++counters().library_fallbacks;
  return false;
}

void lower_attention(Lowering& lowering, ir::NodeId id) {
  const bool is_streamed = lowering.graph[id].operands[0].shape()[2] <= kMostStreamedQueries;
  is_streamed ? lower_streaming_attention(lowering, id) : lower_fused_attention(lowering, id);
}

}  // namespace treadle::cuda
