// Looking up rows of a table: one by one, or reduced over bags.

#include <limits>

#include "ops/selection.hpp"
#include "ops/sparse.hpp"
#include "ops/support.hpp"
#include "tensor/batching.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/scan.hpp"
#include "treadle/ops/sequences.hpp"
#include "treadle/ops/statistics.hpp"

namespace treadle {
namespace {

using enum DType;
using ir::Combine;

Selection rows_at(const Tensor& table, const Tensor& positions) {
  return Selection::slices(table.shape(), 0, positions);
}
Tensor rows_of(const Tensor& table, const Tensor& positions) {
  return take("EmbeddingBackward0", table, rows_at(table, positions));
}

/// Adds up `values` by their `positions` in a vector of `size`.
Tensor totals_by(const Tensor& positions, const Tensor& values, int64_t size) {
  const Tensor blank = zeros({size}, options_like(values));
  return put(blank, {"IndexAddBackward0", rows_at(blank, positions), values, Combine::Add});
}

/// Scales the rows `tokens` down to a norm of at most `max_norm`, in place.
void renormalise(const Tensor& weight, const Tensor& tokens, double max_norm, double norm_type) {
  constexpr double kMargin = 1e-7;
  const NoGrad no_grad;
  const Tensor values = widened(rows_of(weight, tokens));
  const Tensor norms = linalg::vector_norm(values, norm_type, -1, /*keepdim=*/true);
  const Tensor scaled = values * where(norms > max_norm, max_norm / (norms + kMargin), 1);
  put_(weight, {"IndexPutBackward0", rows_at(weight, tokens), scaled.to(weight.dtype())});
}

/// A call's checked tokens, and the table to look them up in.
struct Lookup {
  Lookup(const Tensor& input, const Tensor& weight, std::optional<int64_t> padding_idx, std::optional<double> max_norm,
         double norm_type, bool scale_grad_by_freq, bool sparse, ErrorKind out_of_bounds)
      : table(weight) {
    if (input.dtype() != Int64 && input.dtype() != Int32) fail("`input` must be int64 or int32, not {}", input.dtype());
    if (weight.dim() != 2) fail("`weight` must be a matrix, not of shape {}", weight.shape());
    const int64_t count = weight.size(0);
    if (padding_idx && (*padding_idx < -count || *padding_idx >= count)) {
      fail("`padding_idx` {} is out of bounds for {} embeddings", *padding_idx, count);
    }
    if (padding_idx) padding = (*padding_idx + count) % count;
    tokens = checked_index(input, weight, 0, Negative::Fails, out_of_bounds);
    if (max_norm) renormalise(weight, tokens, *max_norm, norm_type);
    if (sparse && wants_grad(weight) && !is_batched(tokens)) {
      if (scale_grad_by_freq) fail("`scale_grad_by_freq` is not supported with `sparse`");
      keep_only_named_rows();
    }
    if (!scale_grad_by_freq || !wants_grad(weight)) return;
    const auto by_frequency = [](const Tensor& g, const Tensor& tokens) {
      return g / unsqueeze(maximum(totals_by(tokens, ones_like(tokens), g.size(0)), 1), 1);
    };
    table = Derivative("EmbeddingBackward0", weight.detach()).wrt(weight, by_frequency, tokens);
  }

  /// Gives each token a row of its own in a new table, whose last row is that of the padding.
  void keep_only_named_rows() {
    const Tensor all = flatten(tokens);
    table =
        rows_with_sparse_gradient(table, padding ? cat({all, full({1}, *padding, options_like(all))}) : all, padding);
    const Tensor slots = view(positions_along(all, 0), tokens.shape());
    tokens = padding ? where(tokens == *padding, all.numel(), slots) : slots;
    if (padding) padding = all.numel();
  }

  Tensor table;
  Tensor tokens;
  std::optional<int64_t> padding;
};

/// Bags are worked on in pieces of this many elements, which stay in the cache and bound the memory.
constexpr int64_t kPiece = 1 << 17;

int64_t rows_in_a_piece(int64_t row_size) { return std::max<int64_t>(kPiece / std::max<int64_t>(row_size, 1), 1); }

/// `count` rows, to row `to[i]` of which is added row `from[i]` of `table`, times any `scales[i]`.
Tensor add_rows(const Tensor& table, const Tensor& from, const Tensor& to, const Tensor& scales, int64_t count) {
  const int64_t step = rows_in_a_piece(table.size(1));
  Tensor total = zeros({count, table.size(1)}, {.dtype = arithmetic_dtype(table.dtype()), .device = table.device()});
  {
    const NoGrad no_grad;
    const Tensor source = contiguous(table);
    for (int64_t start = 0; start < from.numel(); start += step) {
      const auto piece = [&](const Tensor& x) { return slice(x, 0, start, start + step); };
      Tensor rows = widened(rows_of(source, piece(from)));
      if (scales.defined()) rows = rows * unsqueeze(piece(scales), 1);
      total = put(total, {"IndexAddBackward0", rows_at(total, piece(to)), rows, Combine::Add});
    }
  }
  const auto of_table = [rows = table.size(0)](const Tensor& g, const Tensor& from, const Tensor& to,
                                               const Tensor& scales) { return add_rows(g, to, from, scales, rows); };
  const auto of_scales = [step](const Tensor& g, const Tensor& table, const Tensor& from, const Tensor& to) {
    const Tensors sources = split(from, step);
    const Tensors targets = split(to, step);
    Tensors products;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      products.push_back(sum(rows_of(g, targets[i]) * rows_of(table, sources[i]), 1));
    }
    return cat(products);
  };
  return Derivative("EmbeddingBagBackward0", std::move(total))
      .wrt(table, of_table, from, to, scales)
      .wrt(scales, of_scales, table, from, to);
}

/// The parts of a vector of tokens.
struct Bags {
  Bags(const Tensor& input, const Tensor& offsets, bool include_last_offset, Device device) {
    const int64_t total = input.numel();
    if (input.dim() == 2) {
      if (offsets.defined()) fail(ErrorKind::Value, "a matrix `input` takes no `offsets`, since its rows are the bags");
      starts = arange(input.size(0), {.dtype = Int64, .device = device}) * input.size(1);
      ends = starts + input.size(1);
      return;
    }
    if (input.dim() != 1 || !offsets.defined() || offsets.dim() != 1) {
      fail(ErrorKind::Value, "`input` {} must be a matrix, or a vector with a vector of `offsets`", input.shape());
    }
    if (offsets.dtype() != Int64 && offsets.dtype() != Int32)
      fail("`offsets` must be int64 or int32, not {}", offsets.dtype());
    if (include_last_offset && offsets.numel() == 0) fail("`include_last_offset` needs at least one offset");
    const Tensor given = offsets.to(Int64).to(device);
    const Tensor bounds = cat({given, full({1}, total, options_like(given))});
    const Tensor is_in_order = (given <= slice(bounds, 0, 1, {})) & ((positions_along(given, 0) > 0) | (given == 0));
    const Tensor valid =
        prim::checked(given, is_in_order, ErrorKind::Runtime,
                      fmt::format("`offsets` must ascend from 0 to at most {}, but one is {{}}", total));
    const Tensor all = include_last_offset ? valid : cat({valid, slice(bounds, 0, -1, {})});
    starts = slice(all, 0, 0, -1);
    ends = slice(all, 0, 1, {});
  }

  int64_t count() const { return starts.numel(); }
  /// The bag of each of `total` tokens; `count()` for one after the last bag.
  Tensor owners(int64_t total) const {
    return narrow(cumsum(totals_by(ends, ones_like(ends), total + 1), 0), 0, 0, total);
  }

  Tensor starts;
  Tensor ends;
};

/// The first largest element of each column of each bag. It is found outside the graph, and then looked up.
Tensor maxima_of(const Lookup& lookup, const Bags& bags, int64_t longest) {
  const Tensor tokens = flatten(lookup.tokens);
  const Tensor table = lookup.table.detach();
  const int64_t step = rows_in_a_piece(bags.count() * table.size(1));
  Tensor best = zeros({bags.count(), table.size(1)}, options_like(table));
  Tensor winners = full(best.shape(), -1, options_like(tokens));
  for (int64_t first = 0; first < longest; first += step) {
    const Tensor places =
        unsqueeze(bags.starts, 1) + arange(first, std::min(first + step, longest), 1, options_like(tokens));
    const Tensor named = rows_of(tokens, minimum(places, tokens.numel() - 1));
    const Tensor counts = (places < unsqueeze(bags.ends, 1)) & (named != lookup.padding.value_or(-1));
    const Tensor rows = where(unsqueeze(counts, 2), rows_of(table, named), -std::numeric_limits<double>::infinity());
    const auto [peaks, positions] = max(rows, 1);
    const Tensor candidates = gather(where(counts, named, -1), 1, positions);
    const Tensor wins = (candidates >= 0) & ((winners < 0) | (peaks > best));
    best = where(wins, peaks, best);
    winners = where(wins, candidates, winners);
  }
  return where(winners >= 0, gather(lookup.table, 0, maximum(winners, 0)), 0);
}

}  // namespace

Tensor embedding(const Tensor& input, const Tensor& weight, std::optional<int64_t> padding_idx,
                 std::optional<double> max_norm, double norm_type, bool scale_grad_by_freq, bool sparse) {
  TREADLE_OP(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse);
  const Lookup lookup(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, ErrorKind::Index);
  Tensor result = rows_of(lookup.table, lookup.tokens);
  if (!lookup.padding || !wants_grad(weight)) return result;
  return named("EmbeddingBackward0", where(unsqueeze(lookup.tokens, -1) == *lookup.padding, result.detach(), result));
}

Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& offsets, std::optional<double> max_norm,
                     double norm_type, bool scale_grad_by_freq, std::string_view mode, bool sparse,
                     const Tensor& per_sample_weights, bool include_last_offset, std::optional<int64_t> padding_idx) {
  TREADLE_OP(input, weight, offsets, max_norm, norm_type, scale_grad_by_freq, mode, sparse, per_sample_weights,
             include_last_offset, padding_idx);
  if (mode != "sum" && mode != "mean" && mode != "max")
    fail(ErrorKind::Value, "`mode` must be 'sum', 'mean' or 'max', not '{}'", mode);
  if (mode == "max" && (scale_grad_by_freq || sparse))
    fail(ErrorKind::Value, "the mode 'max' takes neither `scale_grad_by_freq` nor `sparse`");
  require_floating(weight, "weight");
  if (per_sample_weights.defined()) {
    if (per_sample_weights.shape() != input.shape()) {
      fail(ErrorKind::Value, "`per_sample_weights` {} must have the shape of `input` {}", per_sample_weights.shape(),
           input.shape());
    }
    if (mode != "sum") fail(ErrorKind::NotImplemented, "`per_sample_weights` are for the mode 'sum', not '{}'", mode);
    require_same_dtype(weight, "weight", per_sample_weights, "per_sample_weights");
  }
  const Bags bags(input, offsets, include_last_offset, weight.device());
  const Lookup lookup(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, ErrorKind::Runtime);
  const int64_t count = bags.count();
  if (mode == "max" && input.numel() > 0 && count > 0) {
    const Tensor lengths = bags.ends - bags.starts;
    const int64_t longest = input.dim() == 2             ? input.size(1)
                            : prim::is_readable(lengths) ? amax(lengths).item<int64_t>()
                                                         : input.numel();
    return named("EmbeddingBagBackward0", maxima_of(lookup, bags, longest));
  }
  const Tensor tokens = flatten(lookup.tokens);
  // What belongs to no bag is added to a spare one.
  Tensor owners = bags.owners(tokens.numel());
  if (lookup.padding) owners = where(tokens == *lookup.padding, count, owners);
  const Tensor scales = per_sample_weights.defined() ? widened(flatten(per_sample_weights)) : Tensor();
  Tensor totals = add_rows(lookup.table, tokens, owners, scales, count + 1);
  if (mode == "mean") totals = totals / unsqueeze(maximum(totals_by(owners, ones_like(owners), count + 1), 1), 1);
  return named("EmbeddingBagBackward0", clone(narrow(totals, 0, 0, count).to(weight.dtype())));
}

namespace {

const table::Rows kRows{
    table::op<embedding>("(input, weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, "
                         "sparse=False)",
                         kFunctional, "The rows of weight that input names."),
    table::op<embedding_bag>("(input, weight, offsets=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, "
                             "mode='mean', sparse=False, per_sample_weights=None, include_last_offset=False, "
                             "padding_idx=None)",
                             kFunctional, "The sum, mean or maximum of the rows of weight that each bag names."),
};

}  // namespace
}  // namespace treadle
