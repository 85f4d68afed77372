#include <algorithm>

#include "ops/support.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/runtime.hpp"

// TensorFlow's ways to rearrange and pick elements. Saved programs hold the names of these rows.

namespace treadle {
namespace {

Tensor cast(const Tensor& input, DType dtype) { return input.to(dtype); }

Tensor shape_of(const Tensor& input, const TensorOptions& options) {
  return from_host(input.shape().data(), {input.dim()}, DType::Int64)
      .to(options.dtype.value_or(DType::Int32))
      .to(options.device.value_or(default_device()));
}

Tensor squeeze_exactly(const Tensor& input, const Dims& axes) {
  for (const int64_t axis : axes) {
    if (input.size(axis) != 1) fail("cannot squeeze axis {} of {}, whose size is not 1", axis, input.shape());
  }
  return squeeze(input, axes);
}

Tensor transposed(const Tensor& input, const std::optional<Dims>& order) {
  if (order) return permute(input, *order);
  Dims reversed;
  for (int64_t axis = input.dim() - 1; axis >= 0; --axis) reversed.push_back(axis);
  return permute(input, reversed);
}

Tensor padded(const Tensor& input, const Dims& amounts, std::string_view mode, const Scalar& value) {
  if (std::ssize(amounts) != 2 * input.dim() || std::ranges::any_of(amounts, [](int64_t amount) { return amount < 0; }))
    fail("{} needs two amounts of at least 0 for each axis, not {}", input.shape(), amounts);
  if (mode != "CONSTANT" && mode != "REFLECT" && mode != "SYMMETRIC")
    fail(ErrorKind::Value, "there is no mode '{}'", mode);
  Tensor result = input;
  Dims last_first;
  for (int64_t axis = input.dim() - 1; axis >= 0; --axis) {
    const int64_t before = amounts[2 * axis], after = amounts[2 * axis + 1], edge = mode == "REFLECT" ? 1 : 0;
    last_first.push_back(before);
    last_first.push_back(after);
    if (mode == "CONSTANT" || before + after == 0) continue;
    const Tensor head = narrow(result, axis, edge, before);
    const Tensor tail = narrow(flip(result, axis), axis, edge, after);
    result = cat({flip(head, axis), result, tail}, axis);
  }
  return mode == "CONSTANT" && input.dim() > 0 ? pad(input, last_first, "constant", value) : result;
}

Tensors unstack(const Tensor& input, int64_t axis, int64_t count) {
  if (input.size(axis) != count) fail("axis {} of {} does not have the size {}", axis, input.shape(), count);
  return unbind(input, axis);
}

Tensors split_evenly(const Tensor& input, int64_t axis, int64_t count) {
  if (count < 1 || input.size(axis) % count != 0)
    fail("cannot split axis {} of {} into {} equal parts", axis, input.shape(), count);
  return split_with_sizes(input, Shape(count, input.size(axis) / count), axis);
}

Tensors split_into(const Tensor& input, int64_t axis, Shape sizes) {
  if (auto* const rest = std::ranges::find(sizes, -1); rest != sizes.end()) {
    int64_t left = input.size(axis);
    for (const int64_t& size : sizes) {
      if (&size == rest) continue;
      if (size < 0 || size > left) fail("the sizes {} do not fit axis {} of {}", sizes, axis, input.shape());
      left -= size;
    }
    *rest = left;
  }
  return split_with_sizes(input, sizes, axis);
}

Tensor block_of(const Tensor& input, const Dims& begin, const Dims& size) {
  if (std::ssize(begin) != input.dim() || std::ssize(size) != input.dim())
    fail("the start {} and the size {} do not fit {}", begin, size, input.shape());
  Tensor result = input;
  for (int64_t axis = 0; axis < input.dim(); ++axis) {
    if (begin[axis] < 0) fail("the start {} is negative", begin);
    result = narrow(result, axis, begin[axis], size[axis] == -1 ? input.size(axis) - begin[axis] : size[axis]);
  }
  return result;
}

/// Python's `start:stop:step` along an axis, backwards too.
Tensor stepped(const Tensor& input, int64_t axis, const std::array<std::optional<int64_t>, 3>& parts) {
  const int64_t step = parts[2].value_or(1);
  if (step >= 0) return slice(input, axis, parts[0], parts[1], step);
  const auto mirrored = [](std::optional<int64_t> bound) { return bound ? std::optional(-1 - *bound) : bound; };
  return slice(flip(input, axis), axis, mirrored(parts[0]), mirrored(parts[1]), -std::max(step, -INT64_MAX));
}

Tensor subscript(const Tensor& input, std::string_view pattern, const Dims& numbers) {
  if (std::ranges::count(pattern, '#') != std::ssize(numbers))
    fail("'{}' does not fit the numbers {}", pattern, numbers);
  std::vector<std::string_view> items;
  for (std::size_t start = 0, end = 0; start < pattern.size(); start = end + 1) {
    end = std::min(pattern.find(',', start), pattern.size());
    items.push_back(pattern.substr(start, end - start));
  }
  const int64_t ellipses = std::ranges::count(items, "...");
  const int64_t taken = std::ssize(items) - ellipses - std::ranges::count(items, "None");
  if (taken > input.dim() || ellipses > 1) fail(ErrorKind::Index, "too many indices for the shape {}", input.shape());

  Tensor result = input;
  int64_t axis = 0;
  const int64_t* number = numbers.begin();
  for (const std::string_view item : items) {
    if (item == "...") {
      axis += input.dim() - taken;
    } else if (item == "None") {
      result = unsqueeze(result, axis++);
    } else if (item == "#") {
      result = select(result, axis, *number++);
    } else {
      std::array<std::optional<int64_t>, 3> parts;
      std::size_t part = 0;
      for (const char mark : item) {
        if (mark == '#') parts[part] = *number++;
        if (mark != '#' && (mark != ':' || ++part == parts.size())) fail(ErrorKind::Value, "'{}' is no slice", item);
      }
      result = stepped(result, axis++, parts);
    }
  }
  return result;
}

Tensor gathered(const Tensor& input, const Tensor& indices, int64_t axis) {
  input.size(axis);  // refuses a scalar, which `wrap_dim` allows
  axis = wrap_dim(axis, input.dim());
  const Tensor rows = index_select(input, axis, flatten(indices).to(DType::Int64));
  return indices.dim() == 0 ? squeeze(rows, axis) : unflatten(rows, axis, indices.shape());
}

Tensor one_hot_or_off(const Tensor& indices, int64_t depth, const Scalar& on, const Scalar& off, int64_t axis,
                      DType dtype) {
  const Tensor hits = unsqueeze(indices, -1).to(DType::Int64) == arange(depth, {.device = indices.device()});
  return movedim(prim::select(hits, on, off, dtype), -1, axis);
}

Tensor select_rows(const Tensor& condition, const Tensor& x, const Tensor& y) {
  const bool is_by_row = condition.dim() == 1 && x.dim() > 1 && condition.size(0) == x.size(0);
  if (x.shape() != y.shape() || !(is_by_row || condition.dim() == 0 || condition.shape() == x.shape()))
    fail("a condition of {} cannot choose between {} and {}", condition.shape(), x.shape(), y.shape());
  Tensor spread = condition;
  while (spread.dim() < x.dim()) spread = unsqueeze(spread, -1);
  return where(spread, x, y);
}

const table::Rows kRows{
    table::op<cast>("graph_cast(input, dtype)", 0, "Converts the elements."),
    table::op<shape_of>("graph_shape(input, **options)", 0, "The sizes, as a vector."),
    table::op<squeeze_exactly>("graph_squeeze(input, axes=None)", 0, "Drops `axes`, or all axes of size 1."),
    table::op<transposed>("graph_transpose(input, order=None)", 0, "Permutes the axes, or reverses them."),
    table::op<padded>("graph_pad(input, amounts, mode='CONSTANT', value=0)", 0,
                      "`amounts` has (before, after) for each axis, from the first."),
    table::op<unstack>("graph_unstack(input, axis, count)", 0, "The `count` slices along an axis."),
    table::op<split_evenly>("graph_split(input, axis, count)", 0, "`count` equal parts."),
    table::op<split_into>("graph_split_sizes(input, axis, sizes)", 0, "Parts of these sizes; -1 is what remains."),
    table::op<block_of>("graph_slice(input, begin, size)", 0, "A block; a size of -1 reaches the end."),
    table::op<subscript>("graph_subscript(input, pattern, numbers)", 0,
                         "A subscript such as '#,...,None,#::#', with `numbers` in place of the marks."),
    table::op<gathered>("graph_gather(input, indices, axis=0)", 0, "The slices that `indices` names, in its shape."),
    table::op<one_hot_or_off>("graph_one_hot(indices, depth, on, off, axis, dtype)", 0,
                              "An index out of range is off everywhere."),
    table::op<select_rows>("graph_select(condition, x, y)", 0, "`where`, by element or by row."),
};

}  // namespace
}  // namespace treadle
