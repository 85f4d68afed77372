#include "treadle/ops/matmul.hpp"

#include <algorithm>

#include "ops/product.hpp"
#include "ops/quantized.hpp"
#include "tensor/whereabouts.hpp"
#include "treadle/runtime.hpp"

namespace treadle {
namespace {

void swap_last_two(Layout& layout) {
  const std::size_t last = layout.shape.size() - 1;
  std::swap(layout.shape[last - 1], layout.shape[last]);
  std::swap(layout.strides[last - 1], layout.strides[last]);
}

/// A tensor's elements in some layout. Changing the layout costs less than making a view.
struct Factor {
  Factor(const Tensor& tensor) : storage(tensor), layout(layout_of(tensor)) {}

  Factor transposed() && {
    swap_last_two(layout);
    return std::move(*this);
  }

  /// All the leading dimensions as the rows of one matrix.
  Factor stacked() && {
    if (layout.shape.size() == 2) return std::move(*this);
    const Shape shape{numel(layout.shape, 0, layout.shape.size() - 1), layout.shape.back()};
    const std::optional<Strides> strides = reshaped_strides(layout, shape);
    if (!strides) copy();
    layout = strides ? Layout{shape, *strides, layout.offset} : Layout::dense(shape);
    return std::move(*this);
  }

  void copy() {
    storage = prim::copy(prim::alias(storage, layout));
    layout = layout_of(storage);
  }

  /// The operand of a `Matmul` over `batch`.
  Tensor operand(const Shape& batch) && {
    if (storage.dtype() < DType::Int32) *this = prim::cast(prim::alias(storage, layout), DType::Int32);
    if (!is_matrix(layout)) copy();
    const std::size_t column = layout.shape.size() - 1;
    const std::size_t row = column - 1;
    // The stride of a dimension of size 1 is arbitrary, but libraries check it.
    if (layout.shape[column] == 1) layout.strides[column] = 1;
    if (layout.shape[row] == 1) layout.strides[row] = layout.shape[column] * layout.strides[column];
    if (!batch.empty()) {
      Shape shape = batch;
      shape.push_back(layout.shape[row]);
      shape.push_back(layout.shape[column]);
      layout = {shape, broadcast_strides(layout, shape), layout.offset};
    }
    const bool is_unchanged = layout.shape == storage.shape() && layout.strides == storage.strides();
    return is_unchanged ? storage : prim::alias(storage, std::move(layout));
  }

  Tensor storage;
  Layout layout;
};

/// The product of real matrices, with no derivative.
Tensor multiply(Factor a, Factor b) {
  const DType dtype = a.storage.dtype();
  const Shape& left = a.layout.shape;
  const Shape& right = b.layout.shape;
  const Shape batch = right.size() == 2 ? batch_of(left) : broadcast_shapes(batch_of(left), batch_of(right));
  Shape shape = batch;
  shape.push_back(left[left.size() - 2]);
  shape.push_back(right.back());
  check_shape(shape);
  if (left.back() == 0 || numel(shape) == 0) {
    return prim::fill(shape, 0, dtype, prim::common_device({a.storage, b.storage}));
  }
  // One tall product is faster than a batch of short ones, even if very short ones have to be copied for it.
  constexpr int64_t kVeryShort = 64;
  if (left.size() > 2 && right.size() == 2 &&
      (left[left.size() - 2] <= kVeryShort || reshaped_strides(a.layout, {numel(left) / left.back(), left.back()}))) {
    return prim::reshape(multiply(std::move(a).stacked(), std::move(b)), shape);
  }
  const Tensor x = std::move(a).operand(batch);
  const Tensor y = std::move(b).operand(batch);
  const bool tf32 = dtype == DType::Float32 && precision().tf32_matmul;
  return prim::cast(prim::call(Prim::Matmul, {x, y}, {{shape, x.dtype()}}, {tf32})[0], dtype);
}

/// a b, as a view of its transpose if `by_columns`, so that a gradient is laid out as its tensor is.
Tensor oriented_product(const Tensor& a, const Tensor& b, bool by_columns) {
  if (!by_columns) return matrix_product(a, b);
  return matrix_transpose(matrix_product(matrix_transpose(b), matrix_transpose(a)));
}

/// a b, as the gradient of a factor of `shape`. Where that factor was broadcast, the product itself sums over the
/// batch, unless it takes less memory to leave the sum to the caller.
Tensor gradient_product(const Tensor& a, const Tensor& b, const Shape& shape, bool by_columns) {
  const int64_t batch_rank = std::max(a.dim(), b.dim()) - 2;
  if (batch_rank == 0) return oriented_product(a, b, by_columns);
  const auto padded = [&](Shape sizes) {
    while (std::ssize(sizes) < batch_rank + 2) sizes.insert(0, 1);
    return sizes;
  };
  const Shape left = padded(a.shape());
  const Shape right = padded(b.shape());
  const Shape wanted = padded(shape);
  Dims summed;
  int64_t terms = 1;
  for (int64_t dim = 0; dim < batch_rank; ++dim) {
    if (wanted[dim] != 1 || left[dim] == 1) continue;
    summed.push_back(dim);
    terms *= left[dim];
  }
  if (terms <= 1 || terms * numel(shape) <= a.numel() + b.numel()) return oriented_product(a, b, by_columns);

  // The summed dimensions move in front of the inner one, and become a part of it.
  const auto folded = [&](const Tensor& x, Shape sizes, int64_t inner) {
    Dims order;
    for (int64_t dim = 0; dim < batch_rank + 2; ++dim) {
      if (dim == inner) std::ranges::for_each(summed, [&](int64_t moved) { order.push_back(moved); });
      if (std::ranges::count(summed, dim) == 0) order.push_back(dim);
    }
    const Tensor moved = permute(reshape(x, sizes), order);
    for (const int64_t dim : summed) sizes[dim] = 1;
    sizes[inner] *= terms;
    return reshape(moved, sizes);
  };
  return reshape(oriented_product(folded(a, left, batch_rank + 1), folded(b, right, batch_rank), by_columns), shape);
}

Tensor stacked(const Tensor& x) {
  return x.dim() == 2 ? x : reshape(x, {numel(x.shape(), 0, x.dim() - 1), x.size(-1)});
}

/// x weight^T + bias, for real tensors, as one node of the tape.
Tensor affine(const Tensor& x, const Tensor& weight, const Tensor& bias, const char* name) {
  Tensor y = multiply(x, Factor(weight).transposed());
  if (bias.defined()) y = prim::binary(Prim::Add, y, bias, y.dtype());
  if (!is_grad_enabled()) return y;
  // PyTorch multiplies by a view of the weight, and of an input that is no matrix.
  const Tensor saved_weight = wants_grad(x) ? pinned(weight) : Tensor();
  const Tensor saved_input = x.dim() > 2 && wants_grad(weight) ? pinned(x) : x;
  return Derivative(name, std::move(y))
      .wrt(
          x, [](const Tensor& g, const Tensor& weight) { return matrix_product(g, weight); }, saved_weight)
      .wrt(
          weight,
          [](const Tensor& g, const Tensor& x) {
            if (is_grad_enabled()) return matrix_product(t(stacked(g)), stacked(x));
            return multiply(Factor(g).stacked().transposed(), Factor(x).stacked());
          },
          saved_input)
      .wrt(bias, [](const Tensor& g) { return g; });
}

void require_rank(const Tensor& x, std::string_view name, int64_t rank) {
  if (x.dim() != rank) {
    fail("`{}` must have {} dimension{}, but its shape is {}", name, rank, rank == 1 ? "" : "s", x.shape());
  }
}

void require_inner_sizes(const Tensor& a, const Tensor& b) {
  const int64_t left = a.shape().back();
  const int64_t right = b.shape()[b.dim() == 1 ? 0 : b.dim() - 2];
  if (left != right) {
    fail("cannot multiply {} by {}: the inner sizes {} and {} differ", a.shape(), b.shape(), left, right);
  }
}

void require_factors(const Tensor& a, std::string_view a_name, const Tensor& b, std::string_view b_name, int64_t rank) {
  require_rank(a, a_name, rank);
  require_rank(b, b_name, rank);
  require_inner_sizes(a, b);
  if (rank == 3 && a.size(0) != b.size(0)) {
    fail("cannot multiply {} by {}: the batch sizes {} and {} differ", a.shape(), b.shape(), a.size(0), b.size(0));
  }
  require_multipliable(a, a_name, b, b_name);
}

/// A sum of products fuses with whatever made the vectors.
Tensor inner_product(const Tensor& a, const Tensor& b) { return sum(widened(a) * widened(b)).to(a.dtype()); }

/// beta * addend + alpha * product. A term whose factor is 0 is left out, so that its NaNs do not count.
Tensor add_product(const Tensor& addend, const Tensor& product, const Scalar& beta, const Scalar& alpha) {
  const DType dtype = product.dtype();
  require_same_dtype(addend, "input", product, "the matrices");
  if (!broadcasts_to(addend.shape(), product.shape())) {
    fail("`input` has the shape {}, which does not broadcast to the product's {}", addend.shape(), product.shape());
  }
  const auto scaled = [&](const Tensor& term, const Scalar& factor) {
    if (factor.kind() == NumberKind::Complex && !is_complex(dtype)) fail("cannot scale {} by {}", dtype, factor);
    const Tensor wide = widened(term);
    if (factor.equals(0)) return where(zeros({}, {.dtype = DType::Bool, .device = term.device()}), wide, 0);
    return factor.equals(1) ? wide : wide * (is_integral(dtype) ? Scalar(factor.integer()) : factor);
  };
  return (scaled(product, alpha) + scaled(addend, beta)).to(dtype);
}

}  // namespace

void require_multipliable(const Tensor& a, std::string_view a_name, const Tensor& b, std::string_view b_name) {
  require_same_dtype(a, a_name, b, b_name);
  if (a.dtype() == DType::Bool) fail(ErrorKind::NotImplemented, "bool tensors are not supported; convert them first");
}

Tensor matrix_product(const Tensor& a, const Tensor& b, const char* derivative_name) {
  if (is_complex(a.dtype())) {
    return named(derivative_name,
                 complex_bilinear(a, b, [](const Tensor& x, const Tensor& y) { return matrix_product(x, y); }));
  }
  if (!is_grad_enabled()) return multiply(a, b);
  return Derivative(derivative_name, multiply(a, b))
      .wrt(
          a,
          [by_columns = is_column_major(layout_of(a)), shape = a.shape()](const Tensor& g, const Tensor& b) {
            return gradient_product(g, matrix_transpose(b), shape, by_columns);
          },
          b)
      .wrt(
          b,
          [by_columns = is_column_major(layout_of(b)), shape = b.shape()](const Tensor& g, const Tensor& a) {
            // The product itself sums over a batch that shares `b`.
            if (shape.size() == 2) return oriented_product(t(stacked(a)), stacked(g), by_columns);
            return gradient_product(matrix_transpose(a), g, shape, by_columns);
          },
          a);
}

Tensor matmul(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  if (input.dim() == 0 || other.dim() == 0) {
    fail("cannot multiply {} by {}: both need at least one dimension", input.shape(), other.shape());
  }
  require_inner_sizes(input, other);
  for (int64_t i = input.dim() - 3, j = other.dim() - 3; i >= 0 && j >= 0; --i, --j) {
    if (input.size(i) != other.size(j) && input.size(i) != 1 && other.size(j) != 1) {
      fail("cannot multiply {} by {}: the batch sizes {} and {} do not broadcast", input.shape(), other.shape(),
           input.size(i), other.size(j));
    }
  }
  require_multipliable(input, "input", other, "other");
  const bool is_batched = input.dim() > 2 || other.dim() > 2;
  const auto name = [&](const char* unbatched) { return is_batched ? "UnsafeViewBackward0" : unbatched; };
  if (input.dim() == 1 && other.dim() == 1) return named("DotBackward0", inner_product(input, other));
  if (other.dim() == 1)
    return named(name("MvBackward0"), squeeze(matrix_product(input, following(unsqueeze(other, 1), other)), -1));
  if (input.dim() == 1) return named(name("SqueezeBackward4"), squeeze(matrix_product(unsqueeze(input, 0), other), -2));
  if (!is_batched || !is_grad_enabled()) return matrix_product(input, other, name("MmBackward0"));
  // PyTorch multiplies views of these.
  return matrix_product(pinned(input), other.dim() > 2 ? pinned(other) : other, name("MmBackward0"));
}

Tensor mm(const Tensor& input, const Tensor& mat2) {
  TREADLE_OP(input, mat2);
  require_factors(input, "input", mat2, "mat2", 2);
  return matrix_product(input, mat2, "MmBackward0");
}

Tensor bmm(const Tensor& input, const Tensor& mat2) {
  TREADLE_OP(input, mat2);
  require_factors(input, "input", mat2, "mat2", 3);
  return matrix_product(input, mat2, "BmmBackward0");
}

Tensor mv(const Tensor& input, const Tensor& vec) {
  TREADLE_OP(input, vec);
  require_rank(input, "input", 2);
  require_rank(vec, "vec", 1);
  return matmul(input, vec);
}

Tensor dot(const Tensor& input, const Tensor& tensor) {
  TREADLE_OP(input, tensor);
  require_factors(input, "input", tensor, "tensor", 1);
  return named("DotBackward0", inner_product(input, tensor));
}

Tensor outer(const Tensor& input, const Tensor& vec2) {
  TREADLE_OP(input, vec2);
  require_rank(input, "input", 1);
  require_rank(vec2, "vec2", 1);
  return unsqueeze(input, 1) * vec2;
}

Tensor kron(const Tensor& input, const Tensor& other) {
  TREADLE_OP(input, other);
  Shape blocks, within, merged;
  for (int64_t dim = -std::max(input.dim(), other.dim()); dim < 0; ++dim) {
    const auto size = [&](const Tensor& x) { return -dim <= x.dim() ? x.size(dim) : 1; };
    for (const int64_t length : {size(input), int64_t{1}}) blocks.push_back(length);
    for (const int64_t length : {int64_t{1}, size(other)}) within.push_back(length);
    merged.push_back(size(input) * size(other));
  }
  return reshape(reshape(input, blocks) * reshape(other, within), merged);
}

Tensor addmm(const Tensor& input, const Tensor& mat1, const Tensor& mat2, const Scalar& beta, const Scalar& alpha) {
  TREADLE_OP(input, mat1, mat2, beta, alpha);
  require_factors(mat1, "mat1", mat2, "mat2", 2);
  return named("AddmmBackward0", add_product(input, matrix_product(mat1, mat2), beta, alpha));
}

Tensor baddbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, const Scalar& beta,
               const Scalar& alpha) {
  TREADLE_OP(input, batch1, batch2, beta, alpha);
  require_factors(batch1, "batch1", batch2, "batch2", 3);
  return named("BaddbmmBackward0", add_product(input, matrix_product(batch1, batch2), beta, alpha));
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  TREADLE_OP(input, weight, bias);
  if (input.dim() == 0 || weight.dim() == 0 || weight.dim() > 2) {
    fail("`input` must be [..., in] and `weight` [out, in], but they are {} and {}", input.shape(), weight.shape());
  }
  if (input.shape().back() != weight.shape().back()) {
    fail("`input` {} has {} features, but `weight` {} takes {}", input.shape(), input.shape().back(), weight.shape(),
         weight.shape().back());
  }
  require_multipliable(input, "input", weight, "weight");
  require_same_dtype(input, "input", bias, "bias");
  if (bias.defined()) {
    Shape shape = input.shape();
    shape.back() = weight.shape()[0];
    if (weight.dim() == 1) shape.pop_back();
    if (!broadcasts_to(bias.shape(), shape)) {
      fail("`bias` has the shape {}, which does not broadcast to the result's {}", bias.shape(), shape);
    }
  }
  if (const auto [codes, bits] = codes_behind(weight); codes.defined())
    return quantized_linear(input, codes, bits, bias);
  if (input.dim() > 1 && weight.dim() == 2 && !is_complex(input.dtype())) {
    if (input.dim() == 2) return affine(input, weight, bias, bias.defined() ? "AddmmBackward0" : "MmBackward0");
    return affine(input, weight, bias, bias.defined() ? "ViewBackward0" : "UnsafeViewBackward0");
  }
  const Tensor product = matmul(input, t(weight));
  return bias.defined() ? named(input.dim() == 2 ? "AddmmBackward0" : "ViewBackward0", product + bias) : product;
}

namespace {

const table::Rows kRows{
    table::op<matmul>("(input, other)", kBoth | kLowPrecision,
                      "The product of matrices or vectors, whose leading dimensions broadcast."),
    table::op<mm>("(input, mat2)", kBoth | kLowPrecision, "The product of two matrices."),
    table::op<bmm>("(input, mat2)", kBoth | kLowPrecision, "The products of two equal batches of matrices."),
    table::op<mv>("(input, vec)", kBoth | kLowOnAccelerators, "The product of a matrix and a vector."),
    table::op<dot>("(input, tensor)", kBoth | kLowOnAccelerators, "The sum of the products of two vectors' elements."),
    table::op<kron>("(input, other)", kBoth, "The Kronecker product."),
    table::op<outer>("outer|ger(input, vec2)", kBoth, "The matrix of all products of two vectors' elements."),
    table::op<addmm>("(input, mat1, mat2, *, beta=1, alpha=1)", kEverywhere | kLowPrecision,
                     "beta * input + alpha * mm(mat1, mat2)."),
    table::op<baddbmm>("(input, batch1, batch2, *, beta=1, alpha=1)", kEverywhere | kLowPrecision,
                       "beta * input + alpha * bmm(batch1, batch2)."),
    table::op<linear>("(input, weight, bias=None)", kFunctional | kLowPrecision, "input @ weight.T + bias."),
};

}  // namespace
}  // namespace treadle
