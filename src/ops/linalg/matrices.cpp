#include "ops/linalg/matrices.hpp"

#include "tensor/order.hpp"

namespace treadle::linalg {
namespace {

Shape joined(Shape head, const Shape& tail) {
  for (const int64_t size : tail) head.push_back(size);
  return head;
}

}  // namespace

Tensor matrices(const Tensor& a, std::string_view name) {
  if (a.dim() < 2) fail("`{}` must have at least 2 dimensions, but its shape is {}", name, a.shape());
  if (std::max(a.size(-2), a.size(-1)) > INT32_MAX / 2) {
    fail("`{}` has the shape {}, but a matrix may have at most {} rows and columns", name, a.shape(), INT32_MAX / 2);
  }
  if (is_integral(a.dtype()) || is_half(a.dtype())) {
    fail(is_half(a.dtype()) ? ErrorKind::NotImplemented : ErrorKind::Runtime,
         "`{}` must be float32, float64, complex64 or complex128, but is {}", name, a.dtype());
  }
  return a;
}

Tensor square_matrices(const Tensor& a) {
  Tensor operand = matrices(a);
  if (a.size(-2) != a.size(-1)) fail("`A` must hold square matrices, but its shape is {}", a.shape());
  return operand;
}

Shape batch_shape(const Tensor& a, const Shape& tail) { return joined({a.shape().begin(), a.shape().end() - 2}, tail); }

Tensor broadcast_batch(const Tensor& a, const Tensor& other) {
  return expand(a, joined(broadcast_shapes(batch_shape(a), batch_shape(other)), {a.size(-2), a.size(-1)}));
}

bool holds_vectors(const Tensor& a, const Tensor& b) {
  return b.dim() == 1 || b.shape() == batch_shape(a, {a.size(-2)});
}

void require_system(const Tensor& a, const Tensor& b, bool left) {
  require_same_dtype(a, "A", b, "B");
  const int64_t side = left ? -2 : -1;
  if (a.size(side) != b.size(side)) {
    fail("cannot solve {} with A {} and B {}: they have {} and {} {}", left ? "A X = B" : "X A = B", a.shape(),
         b.shape(), a.size(side), b.size(side), left ? "rows" : "columns");
  }
}

SmallVector<Tensor, 4> factorise(Prim prim, const Tensor& a, SmallVector<prim::ResultType, 4> results,
                                 const ir::Attributes& attributes) {
  SmallVector<Tensor, 4> factors;
  if (a.numel() == 0) {
    for (const auto& [shape, dtype] : results) {
      const Tensor blank = prim::fill(batch_shape(a, shape), 0, dtype, a.device());
      factors.push_back(shape.size() == 2 ? prim::copy(identity_like(blank)) : blank);
    }
    return factors;
  }
  const int64_t batch = numel(a.shape(), 0, a.dim() - 2);
  const Tensor stacked = prim::reshape(a, {batch, a.size(-2), a.size(-1)});
  for (prim::ResultType& result : results) result.shape.insert(0, batch);
  factors = prim::call(prim, {stacked}, results, attributes);
  for (Tensor& factor : factors) {
    factor = prim::reshape(factor, batch_shape(a, {factor.shape().begin() + 1, factor.shape().end()}));
  }
  return factors;
}

Tensors if_successful(const Tensor& status, std::string_view message, Tensors results) {
  return prim::after_check(prim::checked(status, status == 0, ErrorKind::LinAlg, message), std::move(results));
}

Tensor in_column_major(std::string_view name, Tensor result) {
  // Python's name has no prefix, and may be longer, as "inverse" is.
  const std::string_view outermost = current_op();
  if (result.dim() < 2 || !outermost.substr(outermost.find('.') + 1).starts_with(name)) return result;
  Layout layout = Layout::dense(result.shape());
  layout.strides[result.dim() - 2] = 1;
  layout.strides.back() = std::max<int64_t>(result.size(-2), 1);
  return with_layout(std::move(result), layout);
}

Tensor diagonal_mask(const Tensor& a) {
  return prim::iota({a.size(-2), 1}, DType::Int32, a.device()) == prim::iota({a.size(-1)}, DType::Int32, a.device());
}

Tensor identity_like(const Tensor& a) { return expand(diagonal_mask(a).to(a.dtype()), a.shape()); }

}  // namespace treadle::linalg
