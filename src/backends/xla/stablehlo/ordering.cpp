// The primitives in which the order of elements matters: scans, sorting, searching, and writes that may repeat a place.

#include <bit>

#include "backends/xla/stablehlo/primitives.hpp"
#include "backends/xla/stablehlo/views.hpp"
#include "core/fail.hpp"

namespace treadle::xla::hlo {
namespace {

/// `a < b`, where NaN is the largest number.
Array precedes(const Array& a, const Array& b) {
  return is_floating(a.dtype) ? compare(a, "LT", b) | (is_nan(b) & ~is_nan(a)) : compare(a, "LT", b);
}

/// Each row in stable order, and the positions that its elements came from.
Arrays sort_rows(const Array& x, bool descending) {
  const int64_t dim = x.rank() - 1;
  const Array positions = iota(*x.builder, index_dtype(x.shape[dim]), x.shape, dim);
  const Type key{x.dtype, {}};
  const Type position{positions.dtype, {}};
  const auto is_before = [&](const Arrays& pair) { return Arrays{precedes(pair[descending], pair[!descending])}; };
  return x.builder->op("sort", {x, positions}, {x.type(), positions.type()},
                       fmt::format("dimension = {} : i64, is_stable = true", dim),
                       {{{key, key, position, position}, is_before}});
}

}  // namespace

Array lower_scatter(const ir::Node& node, const Array& base, const Array& starts, const Array& values) {
  const auto how = static_cast<ir::Combine>(node.attributes[1]);
  if (how != ir::Combine::Assign || starts.count() == 1) return scatter_runs(base, starts, values, how);

  // XLA lets any of the runs with one start win. All but the last are moved past the end, where they are dropped.
  const int64_t length = node.attributes[0];
  const Arrays sorted = sort_rows(flatten(convert(starts, index_dtype(base.count()))), /*descending=*/false);
  const Array end = constant(*base.builder, static_cast<double>(base.count()), sorted[0].dtype);
  const Array next = pad(sorted[0], end, {-1}, {1}, {0});
  const Array kept = select(compare(sorted[0], "EQ", next), broadcast(end, next.shape), sorted[0]);
  const Array order = convert(sorted[1], index_dtype(values.count()));
  const Array runs = gather_runs(values, order * like(order, static_cast<double>(length)), length);
  return scatter_runs(base, kept, runs, how);
}

Array lower_scan(const ir::Node& node, const Array& x) {
  const int64_t length = ir::Fold::from(node.attributes).length;
  const bool sums = node.prim == ir::Prim::ScanSum;
  // XLA knows this window for a scan, and does not take quadratic time over it.
  const Array folded = reshape(x, node.attributes);
  return op("reduce_window", {folded, constant(*x.builder, sums ? 0 : 1, x.dtype)}, folded.type(),
            fmt::format("window_dimensions = {}, padding = {}", list({1, length, 1}),
                        padding_pairs({0, length - 1, 0}, {0, 0, 0})),
            {combiner(sums ? "add" : "multiply", x.dtype)});
}

Array lower_arg_sort(const ir::Node& node, const Array& rows) {
  return convert(sort_rows(rows, node.attributes[0] != 0)[1], DType::Int64);
}

Array lower_search_sorted(const ir::Node& node, const Array& sorted, const Array& values) {
  Builder& builder = *sorted.builder;
  const DType index = index_dtype(2 * sorted.count());
  const auto length = static_cast<std::uint64_t>(sorted.shape[1]);
  const Array size = constant(builder, static_cast<double>(length), index, values.shape);
  const Array row_starts = iota(builder, index, values.shape, 0) * size;
  const Array turns = constant(builder, static_cast<double>(std::bit_width(length)), DType::Int32);
  const Array first_step = constant(builder, static_cast<double>(std::bit_floor(length)), index);

  // The count of earlier elements is found bit by bit.
  const Arrays found = repeat(turns, {like(size, 0), first_step}, [&](const Array& /*turn*/, const Arrays& now) {
    const Array tried = now[0] + broadcast(now[1], values.shape);
    const Array last = reshape(gather_runs(sorted, row_starts + tried - like(size, 1), 1), values.shape);
    const Array is_earlier = node.attributes[0] != 0 ? ~precedes(values, last) : precedes(last, values);
    return Arrays{select(is_earlier & compare(tried, "LE", size), tried, now[0]), now[1] >> 1};
  });
  return convert(found[0], DType::Int64);
}

}  // namespace treadle::xla::hlo
