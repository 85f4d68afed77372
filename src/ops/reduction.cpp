#include "ops/pointwise_support.hpp"

namespace treadle {
namespace {

/// The dimensions that one call reduces, and how to get between the shapes before and after.
struct Reduction {
  Reduction(const Tensor& input, const Dims& dim, bool keepdim)
      : dims(wrap_dims(dim, input.dim())), full(input.shape()), kept(full), keepdim(keepdim) {
    for (const int64_t d : dims) count *= std::exchange(kept[d], 1);
  }

  Shape result_shape() const {
    Shape shape = kept;
    for (std::size_t i = dims.size(); i-- > 0 && !keepdim;) shape.erase(dims[i]);
    return shape;
  }
  /// Outside the graph.
  Tensor finish(const Tensor& reduced) const { return keepdim ? reduced : prim::reshape(reduced, result_shape()); }
  Tensor apply(Prim prim, const Tensor& x) const { return finish(prim::reduce(prim, x, dims)); }
  /// A result, or its gradient, in a shape that broadcasts against the input.
  Tensor restore(const Tensor& reduced) const {
    return keepdim || dims.size() == full.size() ? reduced : reshape(reduced, kept);
  }

  void require_elements(bool of_dimension) const {
    if (count == 0) {
      fail(of_dimension ? ErrorKind::Index : ErrorKind::Runtime,
           "cannot reduce the dimensions {} of the shape {}, which hold no elements", dims, full);
    }
  }

  Dims dims;
  Shape full;
  Shape kept;
  int64_t count = 1;
  bool keepdim;
};

DType total_dtype(const Tensor& input, std::optional<DType> dtype) {
  return dtype.value_or(is_integral(input.dtype()) ? DType::Int64 : input.dtype());
}

/// The derivative of a product: for each element, the product of the others, which stays right where some are zero.
Tensor product_of_others(const Tensor& x, const Dims& dims) {
  const Tensor is_zero = x == 0;
  const Tensor nonzero = where(is_zero, 1, x);
  const Tensor other_zeros = sum(is_zero, dims, true) - is_zero.to(DType::Int64);
  // The one other zero is kept as a factor, for the sake of second derivatives.
  const Tensor zero_parts = where(is_zero, x, 0);
  const Tensor zero_factor =
      where(other_zeros == 0, 1, where(other_zeros == 1, sum(zero_parts, dims, true) - zero_parts, 0));
  return prod(nonzero, dims, true) / nonzero * zero_factor;
}

/// Pairs of elements are multiplied until one is left.
Tensor complex_product(Tensor z, const Dims& dims) {
  for (const int64_t dim : dims) {
    Shape shape = z.shape();
    shape[dim] = 1;
    Tensor leftover = ones(shape, options_like(z));
    for (int64_t size = z.size(dim); size > 0; size /= 2) {
      if (size % 2 == 1) leftover = leftover * narrow(z, dim, size - 1, 1);
      z = narrow(z, dim, 0, size / 2) * narrow(z, dim, size / 2, size / 2);
    }
    z = leftover;
  }
  return z;
}

Tensor matches(const Tensor& x, const Tensor& extreme) {
  return is_integral(x.dtype()) ? x == extreme : (x == extreme) | isnan(x);
}

Tensor extreme_values(const char* name, Prim prim, const Tensor& input, const Dims& dim, bool keepdim) {
  const Reduction reduction(input, dim, keepdim);
  reduction.require_elements(!dim.empty());
  return Derivative(name, reduction.apply(prim, input))
      .wrt(
          input,
          [reduction](Grad g, const Tensor& x, const Tensor& y) {
            const Tensor chosen = matches(x, reduction.restore(y));
            return where(chosen, reduction.restore(g) / sum(chosen, reduction.dims, true), 0);
          },
          input, kResult);
}

std::array<Tensor, 2> extreme_along(const char* name, Prim prim, const Tensor& input, int64_t dim, bool keepdim) {
  const Reduction reduction(input, dim, keepdim);
  reduction.require_elements(true);
  const Tensor x = input.detach();
  const Tensor values = prim::reduce(prim, x, reduction.dims);
  const DType narrow = reduction.count < INT32_MAX ? DType::Int32 : DType::Int64;
  const Tensor candidates = prim::select(matches(x, values), positions_along(x, dim, narrow), reduction.count, narrow);
  const Tensor indices =
      reduction.finish(prim::cast(prim::reduce(Prim::ReduceMin, candidates, reduction.dims), DType::Int64));
  return {Derivative(name, reduction.finish(values))
              .wrt(
                  input,
                  [reduction, dim](Grad g, const Tensor& at) {
                    const Tensor spread = expand(reduction.restore(g), reduction.full);
                    return where(positions_along(spread, dim) == reduction.restore(at), spread, 0);
                  },
                  indices),
          indices};
}

Tensor position_of(Prim prim, const Tensor& input, std::optional<int64_t> dim, bool keepdim) {
  if (input.dtype() == DType::Bool) fail("bool is not supported; convert to an integer dtype");
  if (dim) return extreme_along("", prim, input.detach(), *dim, keepdim)[1];
  const Tensor position = extreme_along("", prim, flatten(input.detach()), 0, false)[1];
  return keepdim ? reshape(position, Shape(input.dim(), 1)) : position;
}

Tensor truth_of(Prim prim, const Tensor& input, const Dims& dim, bool keepdim) {
  const Reduction reduction(input, dim, keepdim);
  const DType dtype = input.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  if (reduction.count == 0) return prim::fill(reduction.result_shape(), prim == Prim::ReduceMin, dtype, input.device());
  return prim::cast(reduction.apply(prim, prim::cast(input, DType::Bool)), dtype);
}

/// In Python, `all` and `any` alone tell no dimensions, `()`, from all of them, `None`.
template <Tensor (*kTruth)(const Tensor&, const Dims&, bool)>
Tensor truth_row(const Tensor& input, const std::optional<Dims>& dim, bool keepdim) {
  return dim && dim->empty() ? kTruth(unsqueeze(input, 0), 0, false) : kTruth(input, dim.value_or(Dims()), keepdim);
}

std::optional<Dims> unless_empty(const Dims& dim) { return dim.empty() ? std::nullopt : std::optional(dim); }

}  // namespace

Tensor sum(const Tensor& input, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  TREADLE_OP(input, dim, keepdim, dtype);
  const DType total = total_dtype(input, dtype);
  if (is_complex(total)) return on_parts(input.to(total), [&](const Tensor& part) { return sum(part, dim, keepdim); });
  const Reduction reduction(input, dim, keepdim);
  return Derivative(dim.empty() ? "SumBackward0" : "SumBackward1",
                    reduction.apply(Prim::ReduceSum, prim::cast(input, total)))
      .wrt(input, [reduction](Grad g) { return expand(reduction.restore(g), reduction.full); });
}

Tensor prod(const Tensor& input, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  TREADLE_OP(input, dim, keepdim, dtype);
  const Tensor x = input.to(total_dtype(input, dtype));
  const Reduction reduction(input, dim, keepdim);
  if (is_complex(x.dtype())) return clone(reshape(complex_product(x, reduction.dims), reduction.result_shape()));
  return Derivative(dim.empty() ? "ProdBackward0" : "ProdBackward1", reduction.apply(Prim::ReduceProd, x))
      .wrt(
          x,
          [reduction](Grad g, const Tensor& x) { return reduction.restore(g) * product_of_others(x, reduction.dims); },
          x);
}

Tensor mean(const Tensor& input, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  TREADLE_OP(input, dim, keepdim, dtype);
  const DType result = dtype.value_or(input.dtype());
  if (is_integral(result)) fail("the dtype must be floating or complex, not {}; convert with .float()", result);
  if (is_complex(result))
    return on_parts(input.to(result), [&](const Tensor& part) { return mean(part, dim, keepdim); });
  const Reduction reduction(input, dim, keepdim);
  const DType wide = arithmetic_dtype(result);
  const Tensor total = reduction.apply(Prim::ReduceSum, prim::cast(input, wide));
  return Derivative(dim.empty() ? "MeanBackward0" : "MeanBackward1",
                    prim::cast(prim::binary(Prim::Div, total, reduction.count, wide), result))
      .wrt(input, [reduction](Grad g) { return expand(reduction.restore(g) / reduction.count, reduction.full); });
}

Tensor sum_to_size(const Tensor& input, const Shape& size) {
  TREADLE_OP(input, size);
  if (!broadcasts_to(size, input.shape())) fail("the size {} does not broadcast to the shape {}", size, input.shape());
  const int64_t lead = input.dim() - std::ssize(size);
  Dims dims;
  for (int64_t d = 0; d < input.dim(); ++d) {
    if (input.shape()[d] != 1 && (d < lead || size[d - lead] == 1)) dims.push_back(d);
  }
  return reshape(dims.empty() ? input : sum(input, dims, /*keepdim=*/true), size);
}

Tensor amax(const Tensor& input, const Dims& dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  return extreme_values("AmaxBackward0", Prim::ReduceMax, input, dim, keepdim);
}

Tensor amin(const Tensor& input, const Dims& dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  return extreme_values("AminBackward0", Prim::ReduceMin, input, dim, keepdim);
}

Tensor argmax(const Tensor& input, std::optional<int64_t> dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  return position_of(Prim::ReduceMax, input, dim, keepdim);
}

Tensor argmin(const Tensor& input, std::optional<int64_t> dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  return position_of(Prim::ReduceMin, input, dim, keepdim);
}

std::array<Tensor, 2> max(const Tensor& input, int64_t dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  return extreme_along("MaxBackward0", Prim::ReduceMax, input, dim, keepdim);
}

std::array<Tensor, 2> min(const Tensor& input, int64_t dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  return extreme_along("MinBackward0", Prim::ReduceMin, input, dim, keepdim);
}

Tensor all(const Tensor& input, const Dims& dim, bool keepdim) {
  TREADLE_OP(input, unless_empty(dim), keepdim);
  return truth_of(Prim::ReduceMin, input, dim, keepdim);
}

Tensor any(const Tensor& input, const Dims& dim, bool keepdim) {
  TREADLE_OP(input, unless_empty(dim), keepdim);
  return truth_of(Prim::ReduceMax, input, dim, keepdim);
}

Tensor count_nonzero(const Tensor& input, const Dims& dim) {
  TREADLE_OP(input, dim);
  return sum(prim::cast(input, DType::Bool), dim);
}

bool equal(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  prim::common_device({input, other});
  if (input.shape() != other.shape()) return false;
  const Tensor verdict = all(input == other);
  return verdict.item<bool>();
}

bool allclose(const Tensor& input, const Tensor& other, double rtol, double atol, bool equal_nan) {
  TREADLE_OP(input, other, rtol, atol, equal_nan);
  const Tensor verdict = all(isclose(input, other, rtol, atol, equal_nan));
  return verdict.item<bool>();
}

namespace {

Tensor max_of_all(const Tensor& input) { return named("MaxBackward1", amax(input)); }
Tensor min_of_all(const Tensor& input) { return named("MinBackward1", amin(input)); }
Tensor max_of_two(const Tensor& input, const Tensor& other) { return maximum(input, other); }
Tensor min_of_two(const Tensor& input, const Tensor& other) { return minimum(input, other); }

const table::Rows kRows{
    table::op<sum>("(input, dim=None, keepdim=False, *, dtype=None)", kBoth, "The sum over dim, or of all elements."),
    table::op<prod>("(input, dim=None, keepdim=False, *, dtype=None)", kBoth,
                    "The product over dim, or of all elements."),
    table::op<mean>("(input, dim=None, keepdim=False, *, dtype=None)", kBoth, "The mean over dim, or of all elements."),
    table::op<sum_to_size>("(input, *size)", kMethod, "Sums over the dimensions along which size broadcasts."),
    table::op<amax>("(input, dim=None, keepdim=False)", kBoth, "The largest values over dim."),
    table::op<amin>("(input, dim=None, keepdim=False)", kBoth, "The smallest values over dim."),
    table::op<argmax>("(input, dim=None, keepdim=False)", kBoth, "The position of the first largest element."),
    table::op<argmin>("(input, dim=None, keepdim=False)", kBoth, "The position of the first smallest element."),
    table::op<max_of_all>("max(input)", kBoth | kKeepsOrder, "The largest element."),
    table::op<max_of_two>("max(input, other)", kBoth | kKeepsOrder, "The larger of the two."),
    table::op<max>("(input, dim, keepdim=False) -> (values, indices)", kBoth | kKeepsOrder,
                   "The largest values along dim, and where they are."),
    table::op<min_of_all>("min(input)", kBoth | kKeepsOrder, "The smallest element."),
    table::op<min_of_two>("min(input, other)", kBoth | kKeepsOrder, "The smaller of the two."),
    table::op<min>("(input, dim, keepdim=False) -> (values, indices)", kBoth | kKeepsOrder,
                   "The smallest values along dim, and where they are."),
    table::op<truth_row<all>>("all(input, dim=None, keepdim=False)", kBoth, "Whether no element is zero."),
    table::op<truth_row<any>>("any(input, dim=None, keepdim=False)", kBoth, "Whether some element is not zero."),
    table::op<count_nonzero>("(input, dim=None)", kBoth, "How many elements are not zero."),
    table::op<equal>("(input, other)", kBoth, "Whether the shapes and all the elements are equal."),
    table::op<allclose>("(input, other, rtol=1e-05, atol=1e-08, equal_nan=False)", kBoth,
                        "Whether isclose holds everywhere."),
};

}  // namespace
}  // namespace treadle
