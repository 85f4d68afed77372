#include "ops/sparse.hpp"

#include "ops/selection.hpp"
#include "ops/support.hpp"
#include "tensor/sparse_gradient.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/sorting.hpp"

// The mathematics of sparse tensors, on their entries: int64 `indices` [sparse dimensions, entries], and `values`
// [entries, dense dimensions...]. Entries with one index add up. `treadle.sparse` has the class that holds them.

namespace treadle {
namespace {

using ir::Combine;

Selection rows_of(const Tensor& matrix, const Tensor& indices) { return Selection::slices(matrix.shape(), 0, indices); }

class GradientRows final : public tape::SparseGradient {
 public:
  explicit GradientRows(Shape shape) : shape_(std::move(shape)) {}

  Tensors apply(tape::Node& /*sink*/, const Tensors& dense, const Needed& /*needed*/) const override {
    const NoGrad no_grad;
    return {index_add(dense[0].defined() ? dense[0] : zeros(shape_, options_like(rows)), 0, indices, rows)};
  }

 private:
  Shape shape_;
};

class LookupRule final : public tape::RowsRule {
 public:
  LookupRule(const Tensor& indices, Shape shape, std::optional<int64_t> padding)
      : indices_(indices), shape_(std::move(shape)), padding_(padding) {
    saves_tensors = true;
  }

  Tensor apply(tape::Node& owner, const Tensor& gradient) const override {
    const auto [indices, rows] = entries(owner, gradient);
    return index_add(zeros(shape_, options_like(rows)), 0, indices, rows);
  }

  void add_to(tape::Node& sink, tape::Node& owner, const Tensor& gradient) const override {
    const auto [indices, rows] = entries(owner, gradient);
    const auto* earlier = static_cast<const tape::SparseGradient*>(sink.joint_rule.get());
    auto total = make_ref<GradientRows>(shape_);
    total->indices = earlier ? cat({earlier->indices, indices}) : clone(indices);
    total->rows = earlier ? cat({earlier->rows, rows}) : clone(rows);
    sink.joint_rule = std::move(total);
  }

 private:
  std::array<Tensor, 2> entries(tape::Node& owner, const Tensor& gradient) const {
    const Tensor indices = flatten(indices_.unpack(owner));
    const Tensor rows = reshape(gradient, {indices.numel(), shape_[1]});
    if (!padding_) return {indices, rows};
    const Tensor kept = nonzero_positions(indices != *padding_);
    return {index_select(indices, 0, kept), index_select(rows, 0, kept)};
  }

  tape::Saved indices_;
  Shape shape_;
  std::optional<int64_t> padding_;
};

/// Calls `work(first, count)` for stretches of `entries`, each of which touches a row of `width`, so that what is
/// gathered for one stays in the cache, and memory does not follow their product.
template <class Work>
void in_stretches(int64_t entries, int64_t width, Device device, const Work& work) {
  const int64_t elements = device.is_cpu() ? 1 << 17 : 1 << 24;
  const int64_t step = std::max<int64_t>(elements / std::max<int64_t>(width, 1), 1);
  for (int64_t first = 0; first < entries; first += step) work(first, std::min(step, entries - first));
}

Tensor picked(const Tensor& matrix, const Tensor& indices, int64_t first, int64_t count) {
  return widened(take("IndexBackward0", matrix, rows_of(matrix, narrow(indices, 0, first, count))));
}

// These two are each other's derivatives. Their indices are in range.

Tensor sampled_product(const Tensor& rows, const Tensor& columns, const Tensor& a, const Tensor& b);

/// The product of the sparse matrix of `height` rows with `dense`.
Tensor sparse_product(const Tensor& rows, const Tensor& columns, const Tensor& values, int64_t height,
                      const Tensor& dense) {
  const Tensor source = contiguous(dense.detach());
  const DType wide = is_half(dense.dtype()) ? DType::Float32 : dense.dtype();
  const Tensor total = zeros({height, dense.size(1)}, {wide, dense.device()});
  in_stretches(rows.numel(), dense.size(1), dense.device(), [&](int64_t first, int64_t count) {
    const Tensor terms = picked(source, columns, first, count) * unsqueeze(narrow(values.detach(), 0, first, count), 1);
    put_(total, {"IndexAddBackward0", rows_of(total, narrow(rows, 0, first, count)), terms, Combine::Add});
  });
  const auto by_values = [](const Tensor& g, const Tensor& rows, const Tensor& columns, const Tensor& dense) {
    return sampled_product(rows, columns, g, conj(dense));
  };
  const auto by_dense = [width = dense.size(0)](const Tensor& g, const Tensor& rows, const Tensor& columns,
                                                const Tensor& values) {
    return sparse_product(columns, rows, conj(values), width, g);  // NOLINT(readability-suspicious-call-argument)
  };
  return Derivative("SparseAddmmBackward0", total.to(dense.dtype()))
      .wrt(values, by_values, rows, columns, dense)
      .wrt(dense, by_dense, rows, columns, values);
}

/// The entries at `rows` and `columns` of the product of `a` with the transpose of `b`.
Tensor sampled_product(const Tensor& rows, const Tensor& columns, const Tensor& a, const Tensor& b) {
  const Tensor left = contiguous(a.detach());
  const Tensor right = contiguous(b.detach());
  const Tensor values = zeros(rows.shape(), options_like(a));
  in_stretches(rows.numel(), a.size(1), a.device(), [&](int64_t first, int64_t count) {
    const Tensor terms = picked(left, rows, first, count) * picked(right, columns, first, count);
    narrow(values, 0, first, count).copy_(sum(terms, 1));
  });
  const auto by_factor = [](int64_t height) {
    return [height](const Tensor& g, const Tensor& own, const Tensor& across, const Tensor& other) {
      return sparse_product(own, across, g, height, conj(other));
    };
  };
  return Derivative("SparseSampledAddmmBackward0", values)
      .wrt(a, by_factor(a.size(0)), rows, columns, b)
      .wrt(b, by_factor(b.size(0)), columns, rows, a);
}

/// The indices along each sparse dimension, once they are known to lie in `size`.
Tensors checked_entries(const Tensor& indices, const Tensor& values, const Shape& size) {
  if (indices.dim() != 2 || indices.dtype() != DType::Int64)
    fail("`indices` must be an int64 matrix, not {} {}", indices.dtype(), indices.shape());
  const int64_t rank = indices.size(0);
  Shape expected(size.begin() + std::min(rank, std::ssize(size)), size.end());
  expected.insert(0, indices.size(1));
  if (rank > std::ssize(size) || values.shape() != expected)
    fail("indices of shape {} and values of shape {} do not fit the size {}", indices.shape(), values.shape(), size);
  prim::common_device({indices, values});
  Tensors coordinates = unbind(indices);
  for (int64_t d = 0; d < rank; ++d) {
    if (size[d] < 0) fail("the size {} is negative", size);
    const auto message = [&] {
      return fmt::format("index {{}} is out of bounds for dimension {} of size {}", d, size);
    };
    coordinates[d] = prim::checked_range(coordinates[d], 0, size[d] - 1, ErrorKind::Runtime, message);
  }
  return coordinates;
}

void sparse_check(const Tensor& indices, const Tensor& values, const Shape& size) {
  checked_entries(indices, values, size);
}

/// The row-major position of each entry among the sparse dimensions.
Tensor positions_of(const Tensor& indices, const Tensor& values, const Shape& size) {
  const Tensors coordinates = checked_entries(indices, values, size);
  Tensor positions = zeros({indices.size(1)}, options_like(indices));
  int64_t places = 1;
  for (std::size_t d = 0; d < coordinates.size(); ++d) {
    if (__builtin_mul_overflow(places, size[d], &places)) fail("the size {} has more places than int64 counts", size);
    positions = positions * size[d] + coordinates[d];
  }
  return positions;
}

/// The sums of `values` in `count` rows.
Tensor sums_by_slot(const Tensor& values, const Tensor& slots, int64_t count) {
  Shape shape = values.shape();
  shape[0] = count;
  return index_add(zeros(shape, options_like(values)), 0, slots, values);
}

Tensor sparse_to_dense(const Tensor& indices, const Tensor& values, const Shape& size) {
  TREADLE_OP(indices, values, size);
  check_shape(size);
  const Tensor positions = positions_of(indices, values, size);
  return view(sums_by_slot(values, positions, numel(size, 0, indices.size(0))), size);
}

/// The distinct indices in row-major order, their values, and for each old entry its new one.
std::array<Tensor, 3> sparse_coalesce(const Tensor& indices, const Tensor& values, const Shape& size) {
  TREADLE_OP(indices, values, size);
  const auto [distinct, slots, counts] = unique(positions_of(indices, values, size), /*return_inverse=*/true);
  const Tensor mentions = scatter(distinct, 0, slots, positions_along(slots, 0));
  return {index_select(indices, 1, mentions), sums_by_slot(values, slots, distinct.numel()), slots};
}

Tensor sparse_mm(const Tensor& indices, const Tensor& values, const Shape& size, const Tensor& dense) {
  TREADLE_OP(indices, values, size, dense);
  const Tensors coordinates = checked_entries(indices, values, size);
  if (size.size() != 2 || coordinates.size() != 2 || dense.dim() != 2 || size[1] != dense.size(0))
    fail("cannot multiply a sparse matrix of shape {} by a dense one of shape {}", size, dense.shape());
  require_same_dtype(values, "mat1", dense, "mat2");
  prim::common_device({values, dense});
  return sparse_product(coordinates[0], coordinates[1], values, size[0], dense);
}

const table::Rows kRows{
    table::op<sparse_check>("(indices, values, size)", kPrivate, "Fails unless the entries fit the size."),
    table::op<sparse_to_dense>("(indices, values, size)", kPrivate, "The tensor that has these entries."),
    table::op<sparse_coalesce>("(indices, values, size)", kPrivate, "The entries, sorted and each index once."),
    table::op<sparse_mm>("(indices, values, size, dense)", kPrivate, "The product of a sparse and a dense matrix."),
};

}  // namespace

Tensor rows_with_sparse_gradient(const Tensor& weight, const Tensor& indices, std::optional<int64_t> padding) {
  Tensor rows = take("EmbeddingBackward0", weight.detach(), rows_of(weight, indices));
  if (!wants_grad(weight)) return rows;
  auto node = make_ref<tape::Node>(tape::kSparseRows, 1);
  node->connect(weight, make_ref<LookupRule>(indices, weight.shape(), padding));
  tape::set_history(rows, {std::move(node), 0});
  return rows;
}

}  // namespace treadle
