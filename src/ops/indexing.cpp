#include "treadle/ops/indexing.hpp"

#include "ops/edits.hpp"
#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/scatter.hpp"

namespace treadle {
namespace {

using ir::Combine;
using enum DType;

void require_index(const Tensor& index) {
  if (index.dtype() != Int64 && index.dtype() != Int32) fail("`index` must be int64 or int32, not {}", index.dtype());
}

/// `source` as the values of an edit to `x`.
Tensor values_for(const Tensor& x, const Operand& source, std::string_view name) {
  if (!source.is_tensor()) return full({}, source.scalar(), options_like(x));
  require_same_dtype(x, "input", source.tensor(), name);
  prim::common_device({x, source});
  return source.tensor().to(x.device());
}

/// The selection of `gather` and `scatter`. `x` and `index` have at least one dimension.
Selection select_elements(const Tensor& x, int64_t dim, const Tensor& index) {
  dim = wrap_dim(dim, x.dim());
  if (index.numel() == 0) return {index.shape(), {}};
  require_index(index);
  if (index.dim() != x.dim()) {
    fail("`index` of shape {} must have as many dimensions as `input` of shape {}", index.shape(), x.shape());
  }
  Layout distinct = layout_of(index);
  for (int64_t d = 0; d < x.dim(); ++d) {
    if (d != dim && index.shape()[d] > x.shape()[d]) {
      fail("`index` of shape {} may exceed `input` of shape {} only in dimension {}", index.shape(), x.shape(), dim);
    }
    if (distinct.strides[d] == 0) distinct.shape[d] = 1;
  }
  const Tensor valid = checked_index(prim::alias(index, distinct), x, dim, Negative::Fails, ErrorKind::Runtime);
  return Selection::elements(dim, valid.shape() == index.shape() ? valid : expand(valid, index.shape()));
}

/// The selection of `index_select` and its kin. `x` has at least one dimension.
Selection select_slices(const Tensor& x, int64_t dim, const Tensor& index, Negative negative, ErrorKind kind) {
  require_index(index);
  if (index.dim() > 1) fail(ErrorKind::Index, "`index` must be a vector, not of shape {}", index.shape());
  return Selection::slices(x.shape(), dim, checked_index(at_least_vector(index), x, dim, negative, kind));
}

}  // namespace

Tensor at_least_vector(const Tensor& x) { return x.dim() == 0 ? unsqueeze(x, 0) : x; }

Edit scatter_edit(const Tensor& x, int64_t dim, const Tensor& index, const Operand& src, Combine combine) {
  const char* name = combine == Combine::Add ? "ScatterAddBackward0" : "ScatterBackward0";
  Edit edit{name, select_elements(x, dim, at_least_vector(index)), values_for(x, src, "src"), combine};
  if (!src.is_tensor()) return edit;
  const Shape& shape = edit.selection.shape;
  if (index.numel() == 0) {
    edit.values = reshape(narrow(flatten(edit.values), 0, 0, 0), shape);
    return edit;
  }
  edit.values = at_least_vector(edit.values);
  for (int64_t d = 0; d < x.dim(); ++d) {
    if (edit.values.dim() != x.dim() || edit.values.shape()[d] < shape[d]) {
      fail("`src` of shape {} must cover `index` of shape {}", src.tensor().shape(), index.shape());
    }
    if (edit.values.shape()[d] > shape[d]) edit.values = narrow(edit.values, d, 0, shape[d]);
  }
  return edit;
}

Edit slices_edit(const char* name, const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                 Combine combine, ErrorKind kind) {
  dim = wrap_dim(dim, x.dim());
  Edit edit{name, select_slices(x, dim, index, Negative::Fails, kind), at_least_vector(values_for(x, source, "source")),
            combine};
  if (edit.values.shape() != edit.selection.shape) {
    const bool miscounts = combine == Combine::Assign && edit.values.dim() == x.dim() &&
                           edit.values.shape()[dim] != edit.selection.shape[dim];
    fail(miscounts ? ErrorKind::Index : ErrorKind::Runtime, "`source` must have shape {}, not {}", edit.selection.shape,
         source.shape());
  }
  return edit;
}

namespace {

Edit index_add_edit(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha) {
  const ErrorKind kind = x.dim() == 1 ? ErrorKind::Index : ErrorKind::Runtime;  // as PyTorch's
  Edit edit = slices_edit("IndexAddBackward0", x, dim, index, source, Combine::Add, kind);
  if (!alpha.equals(1)) edit.values = edit.values * full({}, alpha, options_like(x));
  return edit;
}

Edit index_copy_edit(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  return slices_edit("IndexCopyBackward0", x, dim, index, source, Combine::Assign, ErrorKind::Index);
}

Edit index_fill_edit(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value) {
  if (value.is_tensor() && value.tensor().dim() > 0) {
    fail("`value` must have no dimensions, not shape {}", value.tensor().shape());
  }
  dim = wrap_dim(dim, x.dim());
  Edit edit{"IndexFillBackward0", select_slices(x, dim, index, Negative::Wraps, ErrorKind::Index),
            value.is_tensor() ? value.tensor().to(x.dtype()).to(x.device()) : values_for(x, value, "value")};
  if (!wants_grad(edit.values)) return edit;
  // A slice that is named twice is filled once, so only its last mention passes a gradient on.
  const Tensor& positions = edit.selection.coordinates[dim].index;
  const Selection slots = Selection::slices({x.shape()[dim]}, 0, positions);
  const Tensor mentions = arange(positions.numel(), options_like(positions));
  const Tensor last = put(zeros({x.shape()[dim]}, options_like(positions)), {edit.name, slots, mentions});
  Shape along(x.dim() - dim, 1);
  along[0] = positions.numel();
  edit.values = where(reshape(take(edit.name, last, slots) == mentions, along), edit.values, edit.values.detach());
  return edit;
}

/// A copy of `input` with the edit `describe(input, arguments...)` made.
template <class Describe, class... Arguments>
Tensor edited(const Describe& describe, const Tensor& input, const Arguments&... arguments) {
  const Tensor x = at_least_vector(input);
  const Tensor result = put(x, describe(x, arguments...));
  return input.dim() == 0 ? squeeze(result, 0) : result;
}

template <class Describe, class... Arguments>
Tensor edit_in_place(const Describe& describe, const Tensor& input, const Arguments&... arguments) {
  const Tensor x = at_least_vector(input);
  put_(x, describe(x, arguments...));
  return input;
}

}  // namespace

Tensor gather(const Tensor& input, int64_t dim, const Tensor& index) {
  TREADLE_OP(input, dim, index);
  const Tensor x = at_least_vector(input);
  const Tensor result = take("GatherBackward0", x, select_elements(x, dim, at_least_vector(index)));
  return index.dim() == 0 ? squeeze(result, 0) : result;
}

Tensor scatter(const Tensor& input, int64_t dim, const Tensor& index, const Operand& src) {
  TREADLE_OP(input, dim, index, src);
  return edited(scatter_edit, input, dim, index, src, Combine::Assign);
}

Tensor scatter_add(const Tensor& input, int64_t dim, const Tensor& index, const Operand& src) {
  TREADLE_OP(input, dim, index, src);
  return edited(scatter_edit, input, dim, index, src, Combine::Add);
}

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index) {
  TREADLE_OP(input, dim, index);
  const Tensor x = at_least_vector(input);
  dim = wrap_dim(dim, x.dim());
  if (input.dim() == 0 && index.numel() != 1) fail("a tensor of no dimensions takes 1 index, not {}", index.numel());
  const ErrorKind kind = dim == 0 ? ErrorKind::Index : ErrorKind::Runtime;  // as PyTorch's
  const Tensor result = take("IndexSelectBackward0", x, select_slices(x, dim, index, Negative::Fails, kind));
  return input.dim() == 0 ? squeeze(result, 0) : result;
}

Tensor index_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha) {
  TREADLE_OP(input, dim, index, source, alpha);
  return edited(index_add_edit, input, dim, index, source, alpha);
}

Tensor index_copy(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source) {
  TREADLE_OP(input, dim, index, source);
  return edited(index_copy_edit, input, dim, index, source);
}

Tensor index_fill(const Tensor& input, int64_t dim, const Tensor& index, const Operand& value) {
  TREADLE_OP(input, dim, index, value);
  return with_layout(edited(index_fill_edit, input, dim, index, value), preserved_layout(input));
}

Tensor masked_select(const Tensor& input, const Tensor& mask) {
  TREADLE_OP(input, mask);
  if (mask.dtype() != Bool) fail("`mask` must be bool, not {}", mask.dtype());
  const Shape shape = broadcast_shapes(input.shape(), mask.shape());
  return named("MaskedSelectBackward0", index(expand(input, shape), {expand(mask, shape)}));
}

Tensors where(const Tensor& condition) {
  TREADLE_OP(condition);
  return unravel(nonzero_positions(condition), at_least_vector(condition).shape());
}

Tensor nonzero(const Tensor& input) {
  TREADLE_OP_NAMED("argwhere", input);
  const Tensors coordinates = where(input);
  if (input.dim() == 0) return prim::empty({coordinates[0].numel(), 0}, Int64, input.device());
  if (input.dim() == 1) return prim::reshape(coordinates[0], {coordinates[0].numel(), 1});
  return RowMajorResults::is_active() ? stack(coordinates, 1) : t(stack(coordinates, 0));
}

Tensor one_hot(const Tensor& input, int64_t num_classes) {
  TREADLE_OP(input, num_classes);
  if (input.dtype() != Int64) fail("the classes must be int64, not {}", input.dtype());
  if (num_classes == -1) {
    if (input.numel() == 0) fail("cannot infer `num_classes` from an empty tensor");
    num_classes = std::clamp<int64_t>(amax(input).item<int64_t>(), 0, INT64_MAX - 1) + 1;
  }
  if (num_classes <= 0) fail("`num_classes` must be at least 1, not {}", num_classes);
  const auto message = [&] { return fmt::format("class {{}} is out of bounds for {} classes", num_classes); };
  const Tensor classes = prim::checked_range(input, 0, num_classes - 1, ErrorKind::Runtime, message);
  return (unsqueeze(classes, -1) == arange(num_classes, options_like(input))).to(Int64);
}

namespace {

Combine parse_reduce(std::string_view reduce) {
  if (reduce.empty()) return Combine::Assign;
  if (reduce != "add") fail("`reduce` must be \"add\" or \"multiply\", not \"{}\"", reduce);
  return Combine::Add;
}

template <class Source>
Tensor scatter_reducing(const Tensor& input, int64_t dim, const Tensor& index, Source src, std::string_view reduce) {
  if (reduce == "multiply") {
    const Tensor factors = values_for(input, src, "src");
    return scatter_reduce(input, dim, index, factors.dim() == 0 ? expand(factors, index.shape()) : factors, "prod");
  }
  return edited(scatter_edit, input, dim, index, src, parse_reduce(reduce));
}

template <class Source>
Tensor scatter_(const Tensor& input, int64_t dim, const Tensor& index, Source src, std::string_view reduce) {
  if (reduce == "multiply")
    return input.update_([&](const Tensor& x) { return scatter_reducing<Source>(x, dim, index, src, reduce); });
  return edit_in_place(scatter_edit, input, dim, index, src, parse_reduce(reduce));
}

Tensor scatter_add_(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src) {
  return edit_in_place(scatter_edit, input, dim, index, src, Combine::Add);
}

Tensor index_add_(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha) {
  return edit_in_place(index_add_edit, input, dim, index, source, alpha);
}

Tensor index_copy_(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source) {
  return edit_in_place(index_copy_edit, input, dim, index, source);
}

Tensor index_fill_(const Tensor& input, int64_t dim, const Tensor& index, const Operand& value) {
  return edit_in_place(index_fill_edit, input, dim, index, value);
}

Tensors where_true(const Tensor& condition) { return where(condition); }

// The in-place forms have rows of their own, because they write only the selected elements.
const table::Rows kRows{
    table::op<gather>("(input, dim, index, *, !sparse_grad=False)", kBoth,
                      "The elements whose position along dim is given by index."),
    table::op<scatter_reducing<const Tensor&>>("scatter(input, dim, index, src, *, reduce=None)", kBoth,
                                               "A copy with src written where gather would read."),
    table::op<scatter_reducing<const Scalar&>>("scatter(input, dim, index, value, *, reduce=None)", kBoth,
                                               "A copy with value written where gather would read."),
    table::op<scatter_<const Tensor&>>("scatter_(input, dim, index, src, *, reduce=None)", kMethod,
                                       "Writes src where gather would read."),
    table::op<scatter_<const Scalar&>>("scatter_(input, dim, index, value, *, reduce=None)", kMethod,
                                       "Writes value where gather would read."),
    table::op<scatter_add>("(input, dim, index, src)", kBoth, "A copy with src added where gather would read."),
    table::op<scatter_add_>("(input, dim, index, src)", kMethod, "Adds src where gather would read."),
    table::op<index_select>("(input, dim, index)", kBoth, "The slices along dim that index names."),
    table::op<index_add>("(input, dim, index, source, *, alpha=1)", kBoth,
                         "A copy with alpha * source added to the slices that index names."),
    table::op<index_add_>("(input, dim, index, source, *, alpha=1)", kMethod,
                          "Adds alpha * source to the slices that index names."),
    table::op<index_copy>("(input, dim, index, source)", kBoth, "A copy with source in the slices that index names."),
    table::op<index_copy_>("(input, dim, index, source)", kMethod, "Writes source to the slices that index names."),
    table::op<index_fill>("(input, dim, index, value)", kBoth, "A copy with value in the slices that index names."),
    table::op<index_fill_>("(input, dim, index, value)", kMethod, "Fills the slices that index names."),
    table::op<masked_select>("(input, mask)", kBoth, "A vector of the elements where mask is true."),
    table::op<nonzero>("argwhere(input)", kBoth, "The coordinates of the elements that are not zero."),
    table::op<where_true>("where(condition)", kFunction | kKeepsOrder,
                          "The coordinates of the true elements, for each dimension."),
    table::op<one_hot>("(tensor, num_classes=-1)", kFunctional,
                       "Adds a last dimension that is 1 at each class and 0 elsewhere."),
};

}  // namespace
}  // namespace treadle
