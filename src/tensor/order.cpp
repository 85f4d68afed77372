#include "tensor/order.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "door/rows.hpp"
#include "tensor/tape.hpp"

namespace treadle {
namespace {

thread_local constinit bool all_are_row_major = false;

/// Positive if `inner` belongs outside `outer`, negative if it does not, and 0 if no operand has a say.
int compare_dimensions(const Shape& shape, std::span<const Strides> operands, int64_t outer, int64_t inner) {
  for (const Strides& strides : operands) {
    if (strides[outer] == 0 || strides[inner] == 0) continue;
    if (strides[inner] != strides[outer]) return strides[inner] > strides[outer] ? 1 : -1;
    if (shape[inner] > shape[outer]) return 1;
  }
  return 0;
}

Dims row_major_order(std::size_t rank) {
  Dims order = Shape(rank, 0);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Dims channels_last_order(std::size_t rank) {
  Dims order = row_major_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::size_t rank_of(MemoryFormat format) { return format == MemoryFormat::ChannelsLast ? 4 : 5; }

}  // namespace

Dims order_of(const Shape& shape, std::span<const Strides> operands) {
  Dims order = row_major_order(shape.size());
  // Broadcasting leaves some pairs undecided, so each dimension is tried against all that are further in.
  for (auto start = std::ssize(order) - 2; start >= 0; --start) {
    for (int64_t place = start, other = start + 1; other < std::ssize(order); ++other) {
      const int verdict = compare_dimensions(shape, operands, order[place], order[other]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[std::exchange(place, other)], order[other]);
    }
  }
  return order;
}

Shape permuted(const Shape& numbers, const Dims& order) {
  Shape result = numbers;
  for (std::size_t d = 0; d < order.size(); ++d) result[d] = numbers[order[d]];
  return result;
}

Layout dense_in_order(const Shape& shape, const Dims& order) {
  const Strides strides = Layout::dense(permuted(shape, order)).strides;
  Layout layout{shape, strides, 0};
  for (std::size_t d = 0; d < order.size(); ++d) layout.strides[order[d]] = strides[d];
  return layout;
}

bool is_dense(const Layout& layout) {
  return layout.is_contiguous() || permuted(layout, order_of(layout)).is_contiguous();
}

bool keeps_order() {
  if (all_are_row_major || !current_op()) return false;
  std::string_view name = current_op();
  if (name.ends_with('_')) name.remove_suffix(1);
  const auto has_trait = [](std::string_view row) { return (table::traits_of(row) & kKeepsOrder) != 0; };
  constexpr std::string_view kWithoutRows[] = {"tensor", "in-place operator", "SGD",     "Adam",
                                               "AdamW",  "RMSprop",           "Adagrad", "Adadelta"};
  return has_trait(name) || std::ranges::count(kWithoutRows, name) > 0;
}

RowMajorResults::RowMajorResults() : was_active_(std::exchange(all_are_row_major, true)) {}

RowMajorResults::~RowMajorResults() { all_are_row_major = was_active_; }

bool RowMajorResults::is_active() { return all_are_row_major; }

Layout dense_in_format(const Shape& shape, MemoryFormat format) {
  if (format == MemoryFormat::Contiguous) return Layout::dense(shape);
  if (format == MemoryFormat::Preserve) fail("`memory_format` cannot be preserve_format here");
  if (shape.size() != rank_of(format)) {
    fail("channels_last{} needs a tensor of {} dimensions, but the shape is {}",
         format == MemoryFormat::ChannelsLast ? "" : "_3d", rank_of(format), shape);
  }
  return dense_in_order(shape, channels_last_order(shape.size()));
}

Layout preserved_layout(const Tensor& x) {
  if (is_dense(layout_of(x))) return {x.shape(), x.strides(), 0};
  return dense_in_order(x.shape(), order_of(layout_of(x)));
}

Layout layout_like(const Tensor& x, MemoryFormat format) {
  if (format != MemoryFormat::Preserve) return dense_in_format(x.shape(), format);
  return is_row_major(layout_of(x)) || !keeps_order() ? Layout::dense(x.shape()) : preserved_layout(x);
}

MemoryFormat format_of(const Tensor& x) {
  if ((x.dim() != 4 && x.dim() != 5) || x.strides()[1] == 0 || x.numel() == 0) return MemoryFormat::Contiguous;
  const Layout layout = permuted(layout_of(x), channels_last_order(x.dim()));
  int64_t reach = 0;
  for (int64_t d = x.dim(); d-- > 0;) {
    // Where all but the batch have size 1, the strides say nothing.
    if (layout.strides[d] < reach || (d == 0 && reach == layout.strides.back())) return MemoryFormat::Contiguous;
    reach = layout.strides[d] * layout.shape[d];
  }
  return x.dim() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
}

bool Tensor::is_contiguous(MemoryFormat format) const {
  if (format == MemoryFormat::Contiguous || format == MemoryFormat::Preserve) return is_contiguous();
  return shape().size() == rank_of(format) && permuted(layout(), channels_last_order(dim())).is_contiguous();
}

Tensor copy_with_layout(const Tensor& x, const Layout& layout) {
  if (is_row_major(layout)) return prim::copy(x);
  return prim::alias(prim::copy(prim::alias(x, permuted(layout_of(x), order_of(layout)))), layout);
}

Tensor with_layout(Tensor result, const Layout& layout) {
  if (result.strides() == layout.strides || all_are_row_major) return result;
  Tensor moved = copy_with_layout(result, layout);
  tape::set_history(moved, tape::port_of(result));
  return moved;
}

Tensor in_format(MemoryFormat format, Tensor result) {
  if (format == MemoryFormat::Contiguous || result.shape().size() != rank_of(format)) return result;
  const Layout layout = dense_in_format(result.shape(), format);
  return with_layout(std::move(result), layout);
}

Tensor in_order_of(std::initializer_list<Operand> operands, Tensor result) {
  const auto has_order = [](const Operand& x) { return x.is_tensor() && !x.tensor().is_contiguous(); };
  if (result.dim() < 2 || std::ranges::none_of(operands, has_order) || !keeps_order()) return result;
  SmallVector<Strides, 3> strides;
  for (const Operand& x : operands) {
    if (x.is_tensor()) strides.push_back(broadcast_strides(layout_of(x.tensor()), result.shape()));
  }
  const Layout layout = dense_in_order(result.shape(), order_of(result.shape(), {strides.data(), strides.size()}));
  return with_layout(std::move(result), layout);
}

}  // namespace treadle
