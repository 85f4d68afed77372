#include <cmath>

#include "ops/linalg/matrices.hpp"

namespace treadle::linalg {
namespace {

/// `norm` of the matrices in the dimensions `dim` of `a`, which it gets as the last two.
template <class Norm>
Tensor over_matrices(const Tensor& a, const Dims& dim, bool keepdim, const Norm& norm) {
  if (a.dim() < 2) fail("a matrix norm needs at least 2 dimensions, but the shape is {}", a.shape());
  if (dim.size() != 2) fail("a matrix norm is over 2 dimensions, but `dim` is {}", dim);
  if (is_integral(a.dtype())) fail("needs a floating or complex tensor, but got {}", a.dtype());
  Shape kept = a.shape();
  for (const int64_t d : wrap_dims(dim, a.dim())) kept[d] = 1;
  const Tensor result = norm(movedim(a, dim, {-2, -1}));
  return keepdim ? reshape(result, kept) : result;
}

/// The largest or the smallest of the last dimension of `sizes`, which are not negative.
Tensor extreme(const Tensor& sizes, bool largest) {
  if (!largest) return amin(sizes, -1);
  return sizes.size(-1) == 0 ? sum(sizes, -1) : amax(sizes, -1);
}

Tensor singular_values(const Tensor& a, std::optional<DType> dtype) { return svdvals(dtype ? a.to(*dtype) : a); }

/// `dim`, or all the dimensions of `a` if it is empty.
Dims or_all(const Dims& dim, const Tensor& a) { return dim.empty() ? wrap_dims({}, a.dim()) : dim; }

}  // namespace

Tensor matrix_norm(const Tensor& a, std::string_view ord, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  TREADLE_OP(a, ord, dim, keepdim, dtype);
  if (ord != "fro" && ord != "nuc") fail("the order must be a number, 'fro' or 'nuc', but is '{}'", ord);
  return over_matrices(a, dim, keepdim, [&](const Tensor& a) {
    return ord == "fro" ? vector_norm(a, 2, {-2, -1}, /*keepdim=*/false, dtype) : sum(singular_values(a, dtype), -1);
  });
}

Tensor matrix_norm(const Tensor& a, double ord, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  TREADLE_OP(a, ord, dim, keepdim, dtype);
  const double size = std::abs(ord);
  if (size != 1 && size != 2 && !std::isinf(size)) fail("a matrix norm's order must be ±1, ±2 or ±inf, but is {}", ord);
  return over_matrices(a, dim, keepdim, [&](const Tensor& a) {
    if (size == 2) return extreme(singular_values(a, dtype), ord > 0);
    return extreme(vector_norm(a, 1, size == 1 ? -2 : -1, /*keepdim=*/false, dtype), ord > 0);
  });
}

Tensor norm(const Tensor& a, std::optional<double> ord, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  TREADLE_OP(a, ord, dim, keepdim, dtype);
  if (dim.size() > 2) fail("`dim` must name 1 or 2 dimensions, but is {}", dim);
  if (!ord) return vector_norm(a, 2, dim, keepdim, dtype);
  if (dim.empty() && a.dim() != 1 && a.dim() != 2) {
    fail("with `ord` and no `dim`, the input must have 1 or 2 dimensions, but its shape is {}", a.shape());
  }
  const Dims dims = or_all(dim, a);
  return dims.size() == 2 ? matrix_norm(a, *ord, dims, keepdim, dtype) : vector_norm(a, *ord, dims, keepdim, dtype);
}

namespace {

template <class Order>
Tensor last_matrix_norm(const Tensor& a, Order ord, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  return matrix_norm(a, ord, dim.empty() ? Dims{-2, -1} : dim, keepdim, dtype);
}

Tensor named_norm(const Tensor& a, std::string_view ord, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  return matrix_norm(a, ord, or_all(dim, a), keepdim, dtype);
}

// `treadle.norm`, which is the Euclidean norm over any dimensions when `p` is 'fro' or None.

Tensor numbered_p_norm(const Tensor& x, std::optional<double> p, const Dims& dim, bool keepdim,
                       std::optional<DType> dtype) {
  return treadle::norm(x, p.value_or(2), dim, keepdim, dtype);
}

Tensor named_p_norm(const Tensor& x, std::string_view p, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  return p == "fro" ? vector_norm(x, 2, dim, keepdim, dtype) : named_norm(x, p, dim, keepdim, dtype);
}

constexpr const char* kMatrixDoc =
    "A norm of the matrices in `dim`, by default the last two: 'fro', 'nuc', ±1, ±2, ±inf.";
constexpr const char* kNormDoc = "`vector_norm` over one dimension, and `matrix_norm` over two.";
constexpr const char* kPNormDoc = "`linalg.vector_norm` of order `p`, or the matrix norm 'fro' or 'nuc'.";

const table::Rows kRows{
    table::op<last_matrix_norm<std::string_view>>(
        "matrix_norm(input, ord='fro', dim=None, keepdim=False, *, dtype=None)", kLinalg, kMatrixDoc),
    table::op<last_matrix_norm<double>>("matrix_norm(input, ord, dim=None, keepdim=False, *, dtype=None)", kLinalg,
                                        kMatrixDoc),
    table::op<norm>("(input, ord=None, dim=None, keepdim=False, *, dtype=None)", kLinalg, kNormDoc),
    table::op<named_norm>("norm(input, ord, dim=None, keepdim=False, *, dtype=None)", kLinalg, kNormDoc),
    table::op<numbered_p_norm>("norm(input, p=None, dim=None, keepdim=False, dtype=None)", kBoth, kPNormDoc),
    table::op<named_p_norm>("norm(input, p, dim=None, keepdim=False, dtype=None)", kBoth, kPNormDoc),
};

}  // namespace
}  // namespace treadle::linalg
