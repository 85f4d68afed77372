// Python's square brackets. Integers and slices make a view first; tensors and bools then select from that view.

#include <algorithm>

#include "ops/selection.hpp"
#include "ops/subscript_key.hpp"
#include "ops/support.hpp"
#include "tensor/batching.hpp"
#include "tensor/impl.hpp"
#include "tensor/order.hpp"
#include "tensor/placement.hpp"
#include "treadle/ops/indexing.hpp"

namespace treadle {
namespace {

using enum DType;

/// A tensor of positions or a mask, and the first dimension of the view to which it applies.
struct TensorIndex {
  Tensor index;
  int64_t dim;

  bool is_mask() const { return index.dtype() == Bool; }
};

struct Subscript {
  Tensor view;
  SmallVector<TensorIndex, 4> tensors;
};

bool is_mask(const Tensor& index) { return index.dtype() == Bool || index.dtype() == UInt8; }

int64_t dims_taken(const Index& index) {
  if (const auto* tensor = std::get_if<Tensor>(&index)) return is_mask(*tensor) ? tensor->dim() : 1;
  return std::holds_alternative<int64_t>(index) || std::holds_alternative<Slice>(index) ? 1 : 0;
}

/// Applies indices from left to right.
class Resolver {
 public:
  Resolver(const Tensor& input, const Indices& indices) : input_(input), result_{input, {}}, spare_(input.dim()) {
    for (const Index& index : indices) spare_ -= dims_taken(index);
    if (spare_ < 0) {
      fail(ErrorKind::Index, "too many indices for a tensor of shape {}: they take {} dimensions", input.shape(),
           input.dim() - spare_);
    }
    for (const Index& index : indices) std::visit([this](const auto& item) { apply(item); }, index);
  }

  Subscript result() && { return std::move(result_); }

 private:
  void apply(int64_t position) {
    const int64_t size = result_.view.shape()[dim_];
    if (position < -size || position >= size) {
      fail(ErrorKind::Index, "index {} is out of bounds for dimension {} with size {}", position, input_dim(), size);
    }
    result_.view = select(result_.view, dim_, position);
  }
  void apply(const Slice& range) {
    if (range.step <= 0) fail(ErrorKind::Value, "a slice's step must be greater than zero, not {}", range.step);
    const bool is_whole = range.step == 1 && !range.start && !range.stop;
    if (!is_whole) result_.view = slice(result_.view, dim_, range.start, range.stop, range.step);
    ++dim_;
  }
  void apply(NewAxis /*index*/) { result_.view = unsqueeze(result_.view, dim_++); }
  void apply(Ellipsis /*index*/) { dim_ += std::exchange(spare_, 0); }
  void apply(bool keep) { apply(prim::fill({}, keep, Bool, input_.device())); }

  void apply(const Tensor& index) {
    if (is_mask(index)) {
      apply_mask(index.to(Bool));
    } else if (index.dim() == 0 && is_integral(index.dtype()) && !is_batched(index)) {
      apply(index.item<int64_t>());
    } else if (index.dtype() == Int64 || index.dtype() == Int32) {
      result_.tensors.push_back({index, dim_++});
    } else {
      fail(ErrorKind::Index, "a tensor used as an index must be int64, int32, uint8 or bool, not {}", index.dtype());
    }
  }

  void apply_mask(Tensor mask) {
    if (mask.dim() == 0) {
      result_.view = unsqueeze(result_.view, dim_);
      mask = unsqueeze(mask, 0);
    }
    if (!std::equal(mask.shape().begin(), mask.shape().end(), result_.view.shape().begin() + dim_)) {
      fail(ErrorKind::Index, "a mask of shape {} does not match shape {} from dimension {} on", mask.shape(),
           input_.shape(), input_dim());
    }
    if (mask.device() != input_.device() && !mask.device().is_cpu() && !Placement::current()) {
      fail("a mask on {} cannot be used with a tensor on {}", mask.device(), input_.device());
    }
    result_.tensors.push_back({mask, dim_});
    dim_ += mask.dim();
  }

  /// The dimension of the input that the next index applies to.
  int64_t input_dim() const { return input_.dim() - (result_.view.dim() - dim_); }

  const Tensor& input_;
  Subscript result_;
  /// The dimensions that an ellipsis stands for.
  int64_t spare_;
  int64_t dim_ = 0;
};

/// The int64 coordinates for each dimension of the view; undefined where no tensor indexes it.
SmallVector<Tensor, 4> coordinates_of(const Subscript& subscript) {
  const Tensor& x = subscript.view;
  SmallVector<Tensor, 4> coordinates(x.dim(), Tensor());
  for (const TensorIndex& item : subscript.tensors) {
    if (item.is_mask()) {
      const Tensor positions = nonzero_positions(item.index).to(x.device());
      std::ranges::move(unravel(positions, item.index.shape()), coordinates.begin() + item.dim);
    } else {
      coordinates[item.dim] = checked_index(item.index, x, item.dim, Negative::Wraps, ErrorKind::Index);
    }
  }
  return coordinates;
}

/// The shape to which the index tensors broadcast.
Shape joint_shape(const SmallVector<Tensor, 4>& coordinates) {
  Shape joint;
  for (const Tensor& index : coordinates) {
    if (!index.defined()) continue;
    const Shape& shape = index.shape();
    for (std::size_t back = 1; back <= std::min(joint.size(), shape.size()); ++back) {
      const int64_t a = joint[joint.size() - back];
      const int64_t b = shape[shape.size() - back];
      if (a != b && a != 1 && b != 1) {
        fail(ErrorKind::Index, "index tensors of shapes {} and {} cannot be broadcast together", joint, shape);
      }
    }
    joint = broadcast_shapes(joint, shape);
  }
  return joint;
}

/// The joint shape of the index tensors takes their place if they are neighbours, and comes first otherwise.
Selection selection_of(const Subscript& subscript) {
  const SmallVector<Tensor, 4> coordinates = coordinates_of(subscript);
  const Shape joint = joint_shape(coordinates);
  const auto* first = std::ranges::find_if(coordinates, &Tensor::defined);
  const auto* gap = std::ranges::find_if_not(first, coordinates.end(), &Tensor::defined);
  const bool are_neighbours = std::ranges::none_of(gap, coordinates.end(), &Tensor::defined);
  const int64_t place = are_neighbours ? first - coordinates.begin() : 0;

  Selection selection;
  for (int64_t dim = 0; dim < subscript.view.dim(); ++dim) {
    if (dim == place) {
      for (const int64_t size : joint) selection.shape.push_back(size);
    }
    if (coordinates[dim].defined()) {
      selection.coordinates.push_back({coordinates[dim], place + std::ssize(joint) - 1});
    } else {
      selection.coordinates.push_back({Tensor(), std::ssize(selection.shape)});
      selection.shape.push_back(subscript.view.shape()[dim]);
    }
  }
  return selection;
}

/// Makes each mask a vector where the view's dimensions can be merged to match, which spares unravelling it.
void flatten_masks(Subscript& subscript) {
  int64_t merged = 0;
  for (TensorIndex& item : subscript.tensors) {
    item.dim -= merged;
    if (!item.is_mask() || item.index.dim() == 1 || !subscript.view.is_contiguous()) continue;
    subscript.view = flatten(subscript.view, item.dim, item.dim + item.index.dim() - 1);
    merged += item.index.dim() - 1;
    item.index = flatten(item.index);
  }
}

/// `values` without the leading dimensions of size 1 that `shape` lacks, once it is known to broadcast to `shape`.
Tensor fitted(const Tensor& values, const Shape& shape) {
  Tensor rest = values;
  while (rest.dim() > std::ssize(shape) && rest.shape()[0] == 1) rest = squeeze(rest, 0);
  if (!broadcasts_to(rest.shape(), shape)) {
    fail("values of shape {} cannot be broadcast to the indexed shape {}", values.shape(), shape);
  }
  return rest;
}

/// The dimensions that are not indexed keep the order that they have in `x`.
Layout layout_of_taken(const Tensor& x, const Selection& selection) {
  std::array<Strides, 2> strides{Strides(selection.shape.size(), 0), Layout::dense(selection.shape).strides};
  for (std::size_t d = 0; d < selection.coordinates.size(); ++d) {
    const auto& [index, axis] = selection.coordinates[d];
    if (index.defined()) continue;
    strides[0][axis] = x.strides()[d];
    strides[1][axis] = 0;
  }
  return dense_in_order(selection.shape, order_of(selection.shape, strides));
}

/// One value under one mask needs no count of the mask, and so no flush. But that way writes every element, which in
/// exposed memory could undo a write of NumPy or of another process.
bool is_masked_fill(const Subscript& subscript, const Operand& values) {
  return subscript.tensors.size() == 1 && subscript.tensors[0].is_mask() &&
         (!values.is_tensor() || values.tensor().numel() == 1) && !impl(subscript.view).storage->value()->is_exposed();
}

void fill_masked(const Subscript& subscript, const Tensor& value) {
  const auto& [index, dim] = subscript.tensors[0];
  Shape aligned = index.shape();
  aligned.resize(subscript.view.dim() - dim, 1);
  const Tensor mask = reshape(index, aligned).to(subscript.view.device());
  subscript.view.update_([&](const Tensor& x) { return named("IndexPutBackward0", where(mask, value, x)); });
}

}  // namespace

Tensor index(const Tensor& input, const Indices& indices) {
  if (door::is_watched()) {
    const auto [key, numbers, tensors] = key_of(indices);
    return door::call("getitem", {input, key, numbers, tensors});
  }
  const OpCall call("index");
  Subscript subscript = Resolver(input, indices).result();
  if (subscript.tensors.empty()) {
    if (!subscript.view.is_same(input)) return std::move(subscript.view);
    const bool is_one_slice = indices.size() == 1 && std::holds_alternative<Slice>(indices[0]);
    return named(is_one_slice ? "SliceBackward0" : "AliasBackward0", view(input, input.shape()));
  }
  flatten_masks(subscript);
  const Selection selection = selection_of(subscript);
  Tensor result = take("IndexBackward0", subscript.view, selection);
  return subscript.view.is_contiguous() ? result
                                        : with_layout(std::move(result), layout_of_taken(subscript.view, selection));
}

const Tensor& index_put_(const Tensor& input, const Indices& indices, const Operand& values, bool accumulate) {
  if (door::is_watched()) {
    const auto [key, numbers, tensors] = key_of(indices);
    door::call("setitem_", {input, key, values, numbers, tensors, accumulate});
    return input;
  }
  const OpCall call("index_put_");
  Subscript subscript = Resolver(input, indices).result();
  const Tensor& target = subscript.view;
  if (subscript.tensors.empty()) {
    const Tensor source = values.is_tensor() ? fitted(values.tensor(), target.shape()) : Tensor();
    const Operand operand = values.is_tensor() ? Operand(source) : values;
    if (accumulate) {
      target += operand;
    } else {
      target.copy_(operand);
    }
    return input;
  }

  if (values.is_tensor() && values.tensor().numel() != 1) require_same_dtype(input, "input", values.tensor(), "values");
  const Tensor source = values.is_tensor() ? values.tensor().to(input.dtype()).to(input.device())
                                           : full({}, values.scalar(), options_like(input));
  if (!accumulate && is_masked_fill(subscript, values)) {
    fill_masked(subscript, reshape(source, {}));
    return input;
  }
  flatten_masks(subscript);
  Selection selection = selection_of(subscript);
  Tensor broadcastable = fitted(source, selection.shape);
  const ir::Combine combine = accumulate ? ir::Combine::Add : ir::Combine::Assign;
  put_(target, {"IndexPutBackward0", std::move(selection), std::move(broadcastable), combine});
  return input;
}

Tensor index_put(const Tensor& input, const Indices& indices, const Operand& values, bool accumulate) {
  const OpCall call("index_put");
  const Tensor result = with_layout(clone(input), preserved_layout(input));
  return index_put_(result, indices, values, accumulate);
}

namespace {

template <auto Put>
Tensor with_tensor_indices(const Tensor& input, const Tensors& indices, const Tensor& values, bool accumulate) {
  return Put(input, Indices(indices.begin(), indices.end()), values, accumulate);
}

const table::Rows kRows{
    table::op<with_tensor_indices<index_put>>("index_put(input, indices, values, accumulate=False)", kBoth,
                                              "A copy of input with input[indices] = values."),
    table::op<with_tensor_indices<index_put_>>("index_put_(input, indices, values, accumulate=False)", kBoth,
                                               "input[indices] = values, or += with accumulate."),
};

}  // namespace
}  // namespace treadle
