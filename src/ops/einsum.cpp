// einsum and tensordot. Both label the dimensions of their operands, and contract two operands at a time as one
// batched matrix product.

#include <algorithm>
#include <string>
#include <vector>

#include "ops/product.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/matmul.hpp"

namespace treadle {
namespace {

/// A letter's code, or -1, -2, ... for the dimensions of an ellipsis, counted from its end.
using Labels = Shape;

bool has(const Labels& labels, int64_t label) { return std::ranges::find(labels, label) != labels.end(); }

Labels operator+(Labels labels, const Labels& more) {
  for (const int64_t label : more) labels.push_back(label);
  return labels;
}

/// A tensor with a distinct label for each dimension.
struct Term {
  Tensor tensor;
  Labels labels;

  int64_t dim_of(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }
  int64_t size_of(int64_t label) const { return tensor.size(dim_of(label)); }

  bool varies(int64_t label) const { return has(labels, label) && size_of(label) != 1; }

  /// 0 where the tensor is broadcast.
  Strides strides_of(const Labels& some) const {
    Strides strides;
    for (const int64_t label : some) strides.push_back(varies(label) ? tensor.strides()[dim_of(label)] : 0);
    return strides;
  }

  Shape sizes_of(const Labels& some) const {
    Shape sizes;
    for (const int64_t label : some) sizes.push_back(size_of(label));
    return sizes;
  }

  /// The tensor with its dimensions in the given order.
  Tensor arranged(const Labels& order) const {
    Dims dims;
    for (const int64_t label : order) dims.push_back(dim_of(label));
    return order == labels ? tensor : permute(tensor, dims);
  }

  /// Sums over the dimensions that `is_needed` rejects.
  template <class Predicate>
  Term reduced(const Predicate& is_needed) const {
    Term result;
    Dims dims;
    for (const int64_t label : labels)
      is_needed(label) ? result.labels.push_back(label) : dims.push_back(dim_of(label));
    result.tensor = dims.empty() ? tensor : sum(tensor, dims);
    return result;
  }
};

/// Multiplies two terms, and sums over the labels that are not `kept`.
Term contract(const Term& first, const Term& second, const Labels& kept) {
  // A dimension that the other term lacks, or would broadcast along, is summed beforehand.
  const auto without_own_sums = [&](const Term& term, const Term& other) {
    return term.reduced([&](int64_t label) {
      return has(kept, label) || (has(other.labels, label) && other.size_of(label) == term.size_of(label));
    });
  };
  Term a = without_own_sums(first, second);
  Term b = without_own_sums(second, first);
  // A sum of integers is int64, which the other term then joins.
  if (first.tensor.dtype() == second.tensor.dtype() && a.tensor.dtype() != b.tensor.dtype()) {
    for (Term* term : {&a, &b}) term->tensor = term->tensor.to(promote_types(a.tensor.dtype(), b.tensor.dtype()));
  }
  Labels batch;
  Labels rows;
  Labels inner;
  Labels columns;
  for (const int64_t label : a.labels)
    (!has(b.labels, label) ? rows : has(kept, label) ? batch : inner).push_back(label);
  for (const int64_t label : b.labels) {
    if (!has(a.labels, label)) columns.push_back(label);
  }
  const Labels labels = batch + rows + columns;
  const Tensor x = a.arranged(batch + rows + inner);
  const Tensor y = b.arranged(batch + inner + columns);
  if (inner.empty()) {
    return {reshape(x, x.shape() + Shape(columns.size(), 1)) *
                reshape(y, b.sizes_of(batch) + Shape(rows.size(), 1) + b.sizes_of(columns)),
            labels};
  }
  const int64_t depth = numel(a.sizes_of(inner));
  const Tensor left = reshape(x, a.sizes_of(batch) + Shape{numel(a.sizes_of(rows)), depth});
  const Tensor right = reshape(y, b.sizes_of(batch) + Shape{depth, numel(b.sizes_of(columns))});
  const Shape shape = broadcast_shapes(a.sizes_of(batch), b.sizes_of(batch)) + a.sizes_of(rows) + b.sizes_of(columns);
  return {reshape(matmul(left, right), shape), labels};
}

/// The order in memory of the product of `a` and `b`, whose labels are `output`. Where something is summed, it is that
/// of a batch of matrix products; otherwise that of an elementwise op.
Dims product_order(const Term& a, const Term& b, const Labels& output, const Shape& shape, bool may_transpose) {
  if (std::ranges::none_of(a.labels,
                           [&](int64_t label) { return a.varies(label) && b.varies(label) && !has(output, label); }))
    return order_of(shape, std::array{a.strides_of(output), b.strides_of(output)});
  Dims batch, rows, columns;
  for (int64_t d = 0; d < std::ssize(output); ++d)
    (!a.varies(output[d]) ? columns : (b.varies(output[d]) ? batch : rows)).push_back(d);
  const bool is_transposed = may_transpose && !rows.empty() && !columns.empty() && columns.back() < rows[0];
  return is_transposed ? batch + columns + rows : batch + rows + columns;
}

/// The letters before and after an optional ellipsis.
struct Subscripts {
  explicit Subscripts(std::string_view text) {
    while (!text.empty()) {
      if (text.starts_with("...") && !has_ellipsis) {
        has_ellipsis = true;
        text.remove_prefix(3);
        continue;
      }
      const char letter = text[0];
      if ((letter < 'a' || letter > 'z') && (letter < 'A' || letter > 'Z')) {
        fail("subscripts are letters and at most one '...', but the equation has '{}'", text);
      }
      (has_ellipsis ? after : before).push_back(letter);
      text.remove_prefix(1);
    }
  }

  int64_t letter_count() const { return static_cast<int64_t>(before.size() + after.size()); }

  Labels labels(int64_t ellipsis_rank) const {
    Labels labels = before;
    for (int64_t label = -ellipsis_rank; has_ellipsis && label < 0; ++label) labels.push_back(label);
    return labels + after;
  }

  Labels before;
  Labels after;
  bool has_ellipsis = false;
};

std::string label_name(int64_t label) { return label < 0 ? "..." : std::string(1, static_cast<char>(label)); }

/// Takes the diagonal wherever a label is repeated.
Term distinct(Term term) {
  for (int64_t dim = 0; dim < term.tensor.dim(); ++dim) {
    const int64_t label = term.labels[dim];
    const int64_t first = term.dim_of(label);
    if (first == dim) continue;
    if (term.tensor.size(first) != term.tensor.size(dim)) {
      fail("the subscript {} is repeated for the sizes {} and {}", label_name(label), term.tensor.size(first),
           term.tensor.size(dim));
    }
    term.tensor = movedim(diagonal(term.tensor, 0, first, dim), -1, first);
    term.labels.erase(dim--);
  }
  return term;
}

void require_broadcastable(const std::vector<Term>& terms) {
  Labels seen;
  Shape sizes;
  for (const Term& term : terms) {
    for (const int64_t label : term.labels) {
      const int64_t size = term.size_of(label);
      if (size == 1) continue;
      const std::size_t index = std::ranges::find(seen, label) - seen.begin();
      if (index == seen.size()) {
        seen.push_back(label);
        sizes.push_back(size);
      } else if (sizes[index] != size) {
        fail("the subscript {} has the sizes {} and {}, which do not broadcast", label_name(label), sizes[index], size);
      }
    }
  }
}

/// The ellipsis, and then the letters that occur once, in alphabetical order.
Labels implicit_output(const Labels& inputs, int64_t ellipsis_rank) {
  Labels output;
  for (int64_t label = -ellipsis_rank; label <= 'z'; ++label) {
    if (label < 0 || std::ranges::count(inputs, label) == 1) output.push_back(label);
  }
  return output;
}

Labels explicit_output(std::string_view text, const Labels& inputs, int64_t ellipsis_rank) {
  Labels output = Subscripts(text).labels(ellipsis_rank);
  for (const int64_t label : output) {
    if (!has(inputs, label)) fail("the result's subscript {} belongs to no operand", label_name(label));
    if (std::ranges::count(output, label) > 1) fail("the result has the subscript {} twice", label_name(label));
  }
  return output;
}

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
  TREADLE_OP(equation, operands);
  if (operands.empty()) fail(ErrorKind::Value, "needs at least one operand");
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  std::string_view remaining = std::string_view(text).substr(0, arrow);
  const std::size_t count = std::ranges::count(remaining, ',') + 1;
  if (count != operands.size()) fail("'{}' describes {} operands, but got {}", equation, count, operands.size());

  std::vector<Term> terms;
  Labels inputs;
  int64_t ellipsis_rank = 0;
  for (const Tensor& operand : operands) {
    const std::string_view part = remaining.substr(0, remaining.find(','));
    remaining.remove_prefix(std::min(part.size() + 1, remaining.size()));
    const Subscripts subscripts(part);
    const int64_t spare = operand.dim() - subscripts.letter_count();
    if (spare < 0 || (spare > 0 && !subscripts.has_ellipsis)) {
      fail("the subscripts '{}' do not fit operand {}, whose shape is {}", part, terms.size(), operand.shape());
    }
    ellipsis_rank = std::max(ellipsis_rank, spare);
    inputs = inputs + subscripts.labels(spare);
    terms.push_back(distinct({operand, subscripts.labels(spare)}));
  }
  require_broadcastable(terms);
  const Labels output = arrow == std::string::npos ? implicit_output(inputs, ellipsis_rank)
                                                   : explicit_output(text.substr(arrow + 2), inputs, ellipsis_rank);

  Term result = terms[0];
  Term left;
  for (std::size_t next = 1; next < terms.size(); ++next) {
    Labels kept = output;
    for (std::size_t later = next + 1; later < terms.size(); ++later) kept = kept + terms[later].labels;
    if (is_integral(operands[0].dtype()) && operands[next].dtype() == operands[0].dtype())
      terms[next].tensor = terms[next].tensor.to(result.tensor.dtype());
    left = std::move(result);
    result = contract(left, terms[next], kept);
  }
  result = result.reduced([&](int64_t label) { return has(output, label); });
  // Even where nothing changes, the result is a tensor of its own.
  if (result.tensor.is_same(operands[0]) && result.labels == output) return view(result.tensor, result.tensor.shape());
  Tensor arranged = result.arranged(output);
  const Shape shape = arranged.shape();
  if (terms.size() > 1)
    return with_layout(std::move(arranged),
                       dense_in_order(shape, product_order(left, terms.back(), output, shape, terms.size() == 2)));
  return output.size() < terms[0].labels.size() ? with_layout(std::move(arranged), Layout::dense(shape)) : arranged;
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& dims_a, const Dims& dims_b) {
  TREADLE_OP(a, b, dims_a, dims_b);
  if (dims_a.size() != dims_b.size()) fail("cannot pair the dimensions {} with {}", dims_a, dims_b);
  Term first{a, {}};
  Term second{b, {}};
  require_multipliable(first.tensor, "a", second.tensor, "b");
  for (int64_t dim = 0; dim < a.dim() + b.dim(); ++dim) (dim < a.dim() ? first : second).labels.push_back(dim);
  for (std::size_t pair = 0; pair < dims_a.size(); ++pair) {
    if (a.dim() == 0 || b.dim() == 0) fail(ErrorKind::Index, "a tensor of no dimensions has none to contract");
    const int64_t i = wrap_dim(dims_a[pair], a.dim());
    const int64_t j = wrap_dim(dims_b[pair], b.dim());
    if (first.labels[i] < 0 || second.labels[j] < 0) fail("a dimension is repeated in {} or {}", dims_a, dims_b);
    if (a.size(i) != b.size(j) && a.size(i) != 1 && b.size(j) != 1) {
      fail("cannot contract dimension {} of {} with dimension {} of {}: the sizes differ", i, a.shape(), j, b.shape());
    }
    first.labels[i] = second.labels[j] = -1 - i;
  }
  Labels kept;
  for (const int64_t label : first.labels + second.labels) {
    if (label >= 0) kept.push_back(label);
  }
  return contract(first, second, kept).tensor;
}

Tensor tensordot(const Tensor& a, const Tensor& b, int64_t dims) {
  TREADLE_OP(a, b, dims);
  if (dims < 0 || dims > std::min(a.dim(), b.dim())) {
    fail("cannot contract {} dimensions of {} and {}", dims, a.shape(), b.shape());
  }
  Dims dims_a;
  Dims dims_b;
  for (int64_t dim = 0; dim < dims; ++dim) {
    dims_a.push_back(dim - dims);
    dims_b.push_back(dim);
  }
  return tensordot(a, b, dims_a, dims_b);
}

namespace {

Tensor tensordot_last(const Tensor& a, const Tensor& b, int64_t dims) { return tensordot(a, b, dims); }
Tensor tensordot_pairs(const Tensor& a, const Tensor& b, const Dims& dims_a, const Dims& dims_b) {
  return tensordot(a, b, dims_a, dims_b);
}

const table::Rows kRows{
    table::op<einsum>("(equation, *operands)", kFunction, "A sum of products in Einstein's notation."),
    table::op<tensordot_last>("tensordot(a, b, dims=2)", kPrivate | kLowPrecision,
                              "Contracts the last dimensions of a with the first of b."),
    table::op<tensordot_pairs>("tensordot(a, b, dims_a, dims_b)", kPrivate | kLowPrecision,
                               "Contracts pairs of dimensions."),
};

}  // namespace
}  // namespace treadle
