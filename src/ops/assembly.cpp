// NumPy's ways to turn, split and assemble tensors, and the copying forms of the views. They are in the table alone.

#include "ops/support.hpp"
#include "tensor/impl.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

void require_rank(const Tensor& input, int64_t least) {
  if (input.dim() < least) fail("needs at least {} dimensions, but the shape is {}", least, input.shape());
}

template <int64_t kDim>
Tensor flip_along(const Tensor& input) {
  require_rank(input, kDim + 1);
  return flip(input, kDim);
}

Tensor rot90(const Tensor& input, int64_t k, const Dims& given) {
  const Dims dims = given.empty() ? Dims{0, 1} : given;
  require_rank(input, 2);
  if (dims.size() != 2 || dims[0] >= input.dim() || dims[1] >= input.dim() || wrap_dims(dims, input.dim()).size() != 2)
    fail("`dims` must be two dimensions of the shape {}, not {}", input.shape(), dims);
  const int64_t turns = (k % 4 + 4) % 4;
  if (turns == 0) return clone(input, MemoryFormat::Contiguous);
  return turns == 2 ? flip(input, dims) : transpose(flip(input, dims[turns == 1 ? 1 : 0]), dims[0], dims[1]);
}

Tensor diagflat(const Tensor& input, int64_t offset) { return diag_embed(flatten(input), offset); }

Tensor with_depth(const Tensor& input) {
  if (input.dim() >= 3) return input;
  return input.dim() == 2 ? unsqueeze(input, 2) : with_depth(unsqueeze(input, 0));
}

Tensor dstack(const Tensors& tensors) {
  Tensors deep(tensors.size());
  std::ranges::transform(tensors, deep.begin(), with_depth);
  return cat(deep, 2);
}

/// A vector is split horizontally along its one dimension.
int64_t dim_to_split(const Tensor& input, int64_t dim) {
  require_rank(input, dim == 1 ? 1 : dim + 1);
  return std::min(dim, input.dim() - 1);
}

template <int64_t kDim>
Tensors split_equally(const Tensor& input, int64_t sections) {
  const int64_t dim = dim_to_split(input, kDim);
  if (sections <= 0 || input.size(dim) % sections != 0)
    fail("dimension {} of shape {} cannot be split into {} equal sections", dim, input.shape(), sections);
  return split_with_sizes(input, Shape(sections, input.size(dim) / sections), dim);
}

template <int64_t kDim>
Tensors split_before(const Tensor& input, const Dims& indices) {
  const int64_t dim = dim_to_split(input, kDim);
  Tensors parts;
  for (std::size_t i = 0; i <= indices.size(); ++i)
    parts.push_back(slice(input, dim, i > 0 ? indices[i - 1] : 0, i < indices.size() ? indices[i] : input.size(dim)));
  return parts;
}

Tensor block_diag(const Tensors& tensors) {
  if (tensors.empty()) return empty({1, 0});
  Tensors blocks;
  DType dtype = tensors[0].dtype();
  Shape shape{0, 0};
  for (const Tensor& tensor : tensors) {
    if (tensor.dim() > 2) fail("a block may have at most 2 dimensions, but one has the shape {}", tensor.shape());
    if (tensor.device() != tensors[0].device())
      fail("the blocks are on {} and {}", tensors[0].device(), tensor.device());
    blocks.push_back(tensor.dim() == 2 ? tensor : reshape(tensor, {1, tensor.numel()}));
    dtype = promote_types(dtype, tensor.dtype());
    for (const int d : {0, 1}) shape[d] += blocks.back().size(d);
  }
  Tensor result = zeros(shape, {dtype, tensors[0].device()});
  int64_t row = 0;
  int64_t column = 0;
  for (const Tensor& block : blocks) {
    narrow(narrow(result, 0, row, block.size(0)), 1, column, block.size(1)).copy_(block);
    row += block.size(0);
    column += block.size(1);
  }
  return result;
}

void require_vector(const Tensor& input) {
  if (input.dim() != 1) fail("expects a vector, not the shape {}", input.shape());
}

Tensor cartesian_prod(const Tensors& tensors) {
  std::ranges::for_each(tensors, require_vector);
  return tensors.size() == 1 ? tensors[0] : flatten(stack(meshgrid(tensors), -1), 0, -2);
}

Tensor combinations(const Tensor& input, int64_t r, bool with_replacement) {
  require_vector(input);
  if (r < 0 || std::cmp_greater(r, kMostShapeDimensions))
    fail("`r` must be from 0 to {}, not {}", kMostShapeDimensions, r);
  if (r == 0) return empty({0}, options_like(input));
  // Each choice so far is followed by every position that may come next.
  const Tensor positions = arange(input.numel(), {.device = kCpu});
  Tensor choices = unsqueeze(positions, 1);
  for (int64_t chosen = 1; chosen < r; ++chosen) {
    const Tensors pairs = where(slice(choices, 1, -1, {}) + (with_replacement ? 0 : 1) <= positions);
    choices = cat({index_select(choices, 0, pairs[0]), unsqueeze(pairs[1], 1)}, 1);
  }
  return index(input, {choices});
}

Tensor fill(const Tensor& input, const Operand& value) { return clone(input).fill_(value); }

Tensor constant_pad_nd(const Tensor& input, const Dims& amounts, const Scalar& value) {
  return pad(input, amounts, "constant", value);
}

Tensor scalar_tensor(const Scalar& s, const TensorOptions& options) {
  TensorOptions floating = options;
  floating.dtype = options.dtype.value_or(default_dtype());
  return full({}, s, floating);
}

bool can_cast(DType from, DType to) { return kind_of(from) <= kind_of(to); }
bool retains_grad(const Tensor& input) { return !input.is_leaf() && impl(input).sink; }

Tensor copied(const Tensor& x) { return clone(x, MemoryFormat::Contiguous); }
Tensors copied(Tensors parts) {
  for (Tensor& part : parts) part = copied(part);
  return parts;
}

template <auto kView, class... Arguments>
auto copy_of(const Tensor& input, Arguments... arguments) {
  return copied(kView(input, arguments...));
}

Tensor itself(const Tensor& input) { return input; }

using Size = const Shape&;
constexpr const char* kCopyDoc = "A contiguous copy of the view of that name.";

const table::Rows kRows{
    table::op<flip_along<0>>("flipud(input)", kBoth | kKeepsOrder, "With the rows in reverse order."),
    table::op<flip_along<1>>("fliplr(input)", kBoth | kKeepsOrder, "With the columns in reverse order."),
    table::op<rot90>("(input, k=1, dims=())", kBoth | kKeepsOrder,
                     "Turned k quarters from the first of dims towards the second. They are (0, 1) by default."),
    table::op<diagflat>("(input, offset=0)", kBoth, "The matrix with all the elements along a diagonal."),
    table::op<with_depth>("atleast_3d(input)", kPrivate, "With dimensions of size 1 added, up to three."),
    table::op<dstack>("(tensors)", kFunction, "Joins along dimension 2, which is added where it is missing."),
    table::op<split_equally<0>>("vsplit(input, sections)", kBoth, "Equal views along dimension 0."),
    table::op<split_equally<1>>("hsplit(input, sections)", kBoth, "Equal views along dimension 1, or of a vector."),
    table::op<split_equally<2>>("dsplit(input, sections)", kBoth, "Equal views along dimension 2."),
    table::op<split_before<0>>("vsplit(input, indices)", kBoth, "The views between the given indices."),
    table::op<split_before<1>>("hsplit(input, indices)", kBoth, "The views between the given indices."),
    table::op<split_before<2>>("dsplit(input, indices)", kBoth, "The views between the given indices."),
    table::op<block_diag>("(*tensors)", kFunction,
                          "The matrix that has these along its diagonal, and zeros elsewhere."),
    table::op<cartesian_prod>("(*tensors)", kFunction, "A row for each way to take one element of each vector."),
    table::op<combinations>("(input, r=2, with_replacement=False)", kFunction,
                            "A row for each way to take r elements of a vector, in their order."),
    table::op<fill>("(input, value)", kFunction | kKeepsOrder, "A tensor like input that holds value."),
    table::op<constant_pad_nd>("(input, pad, value=0)", kFunction, "nn.functional.pad, with a constant."),
    table::op<scalar_tensor>("(s, **options)", kFunction, "A tensor of no dimensions, by default a floating one."),
    table::op<can_cast>("(from_, to)", kFunction, "Whether a result of one dtype may be written to the other."),
    table::op<retains_grad>("(input)", kPrivate, "Whether this is no leaf, and keeps its gradient."),
    table::op<copy_of<itself>>("alias_copy(input)", kFunction, kCopyDoc),
    table::op<copy_of<as_strided, Size, Size, std::optional<int64_t>>>(
        "as_strided_copy(input, size, stride, storage_offset=None)", kFunction, kCopyDoc),
    table::op<copy_of<diagonal, int64_t, int64_t, int64_t>>("diagonal_copy(input, offset=0, dim1=0, dim2=1)", kFunction,
                                                            kCopyDoc),
    table::op<copy_of<expand, Size>>("expand_copy(input, size)", kFunction, kCopyDoc),
    table::op<copy_of<narrow, int64_t, int64_t, int64_t>>("narrow_copy(input, dim, start, length)", kBoth, kCopyDoc),
    table::op<copy_of<permute, const Dims&>>("permute_copy(input, dims)", kFunction, kCopyDoc),
    table::op<copy_of<split_with_sizes, Size, int64_t>>("split_with_sizes_copy(input, split_sizes, dim=0)", kFunction,
                                                        kCopyDoc),
    table::op<copy_of<squeeze, const Dims&>>("squeeze_copy(input, dim=None)", kFunction, kCopyDoc),
    table::op<copy_of<t>>("t_copy(input)", kFunction, kCopyDoc),
    table::op<copy_of<transpose, int64_t, int64_t>>("transpose_copy(input, dim0, dim1)", kFunction, kCopyDoc),
    table::op<copy_of<unbind, int64_t>>("unbind_copy(input, dim=0)", kFunction, kCopyDoc),
    table::op<copy_of<unfold, int64_t, int64_t, int64_t>>("unfold_copy(input, dimension, size, step)", kFunction,
                                                          kCopyDoc),
    table::op<copy_of<unsqueeze, int64_t>>("unsqueeze_copy(input, dim)", kFunction, kCopyDoc),
    table::op<copy_of<reshape, Size>>("view_copy(input, size)", kFunction, kCopyDoc),
};

}  // namespace
}  // namespace treadle
