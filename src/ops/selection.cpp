#include "ops/selection.hpp"

#include "ops/support.hpp"
#include "tensor/bytes.hpp"
#include "tensor/placement.hpp"
#include "tensor/sources.hpp"
#include "tensor/views.hpp"
#include "treadle/ops/sorting.hpp"

namespace treadle {
namespace {

using ir::Combine;
using enum DType;

/// A selection as the primitives see it: runs of neighbours in a flat array.
struct Runs {
  Tensor starts;
  int64_t length = 1;
  /// If defined, the same places as an index [outer, count, inner] along the middle of the array.
  Tensor along{};
};

bool is_narrow(DType dtype) { return arithmetic_dtype(dtype) != dtype; }

Tensor broadcast(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return prim::alias(x, {shape, broadcast_strides(layout_of(x), shape), x.storage_offset()});
}

/// The index of a `GatherAlong` or a `ScatterAlong`, if the selection is large and has that form. A small one is better
/// off with its starts, which fuse with their neighbours.
Tensor index_along(const Selection& selection, const Shape& whole) {
  constexpr int64_t kFewestElements = 1 << 15;
  const auto& [shape, coordinates] = selection;
  const int64_t rank = std::ssize(whole);
  if (std::ssize(shape) != rank || numel(shape) < std::max(kFewestElements, numel(whole) / 4)) return {};
  int64_t dim = -1;
  for (int64_t d = 0; d < rank; ++d) {
    const auto& [index, axis] = coordinates[d];
    if (!index.defined() && axis == d && shape[d] == whole[d]) continue;
    if (dim >= 0 || !index.defined() || axis != rank - 1 || index.shape() != shape) return {};
    dim = d;
  }
  if (dim < 0) return {};
  return prim::reshape(coordinates[dim].index, {numel(shape, 0, dim), shape[dim], numel(shape, dim + 1, rank)});
}

/// Undefined where the device has no such primitive. `values` are those of a `ScatterAlong`.
Tensor record_along(Prim prim, const Tensor& x, const Tensor& index, const Tensor& values = {},
                    const ir::Attributes& attributes = {}) {
  if (!index.defined() || !is_native(x.dtype()) || !prim::Composite(prim, {x}, attributes).is_supported()) return {};
  const Shape folded{index.size(0), x.numel() / index.size(0) / index.size(2), index.size(2)};
  Tensors operands{prim::reshape(x, folded), index};
  if (values.defined()) operands.push_back(prim::reshape(values, index.shape()));
  const prim::Composite whole(prim, operands, attributes);
  return whole.is_supported() ? whole.record({{values.defined() ? folded : index.shape(), x.dtype()}})[0] : Tensor();
}

/// Whole trailing dimensions become the runs, so that rows are moved as rows.
Runs locate(const Selection& selection, const Layout& layout, Device device) {
  const auto& [shape, coordinates] = selection;
  if (numel(shape) == 0) return {prim::empty({0}, Int64, device), 1};

  int64_t last_indexed_axis = -1;
  for (const auto& [index, axis] : coordinates) {
    if (index.defined()) last_indexed_axis = std::max(last_indexed_axis, axis);
  }
  auto dims = static_cast<int64_t>(coordinates.size());
  auto rank = static_cast<int64_t>(shape.size());
  int64_t length = 1;
  for (; dims > 0 && rank - 1 > last_indexed_axis; --dims, --rank) {
    const Coordinate& last = coordinates[dims - 1];
    const int64_t size = layout.shape[dims - 1];
    const bool is_whole = !last.index.defined() && last.axis == rank - 1 && shape[rank - 1] == size;
    if (!is_whole || (size > 1 && layout.strides[dims - 1] != length)) break;
    length *= size;
  }

  Tensor starts;
  const auto add_term = [&](const Tensor& positions, int64_t stride) {
    const Tensor term = stride == 1 ? positions : prim::binary(Prim::Mul, positions, stride, Int64);
    starts = starts.defined() ? prim::binary(Prim::Add, starts, term, Int64) : term;
  };
  for (int64_t dim = 0; dim < dims; ++dim) {
    const auto& [index, axis] = coordinates[dim];
    if (index.defined()) {
      Shape aligned = index.shape();
      aligned.resize(index.dim() + rank - 1 - axis, 1);
      add_term(aligned == index.shape() ? index : prim::reshape(index, aligned), layout.strides[dim]);
    } else if (shape[axis] > 1) {
      Shape line(rank - axis, 1);
      line[0] = shape[axis];
      // Neighbouring dimensions without a gap between them count as one.
      for (int64_t next = axis + 1; dim + 1 < dims; ++dim, ++next) {
        const Coordinate& following = coordinates[dim + 1];
        if (following.index.defined() || following.axis != next) break;
        if (layout.strides[dim] != shape[next] * layout.strides[dim + 1]) break;
        line[next - axis] = shape[next];
      }
      add_term(prim::iota(line, Int64, device), layout.strides[dim]);
    }
  }
  const Shape leading(shape.begin(), shape.begin() + rank);
  if (!starts.defined()) return {prim::fill(leading, 0, Int64, device), length};
  return {broadcast(starts, leading), length};
}

Runs locate_in_order(const Selection& selection, const Tensor& x) {
  Runs runs = locate(selection, Layout::dense(x.shape()), x.device());
  runs.along = index_along(selection, x.shape());
  return runs;
}

// `source` and `base` are read as flat arrays from here on.

Tensor record_take(const Tensor& source, const Runs& runs, const Shape& shape) {
  if (numel(shape) == 0) return prim::empty(shape, source.dtype(), source.device());
  // Threads could not share a few columns.
  if (runs.along.defined() && runs.along.size(0) * runs.along.size(2) >= 64) {
    if (const Tensor taken = record_along(Prim::GatherAlong, source, runs.along); taken.defined())
      return prim::reshape(taken, shape);
  }
  return prim::call(Prim::Gather, {source, runs.starts}, {{shape, source.dtype()}}, {runs.length})[0];
}

Tensor record_put(const Tensor& base, const Runs& runs, const Tensor& values, Combine combine) {
  if (values.numel() == 0) return prim::copy(base);
  const DType dtype = base.dtype();
  if (combine == Combine::Add && is_complex(dtype)) {
    const auto part = [&](Prim which) {
      return record_put(prim::unary(which, base), runs, prim::unary(which, values), combine);
    };
    return complex(part(Prim::Real), part(Prim::Imag));
  }
  if (combine == Combine::Add && is_narrow(dtype)) {
    const DType wide = arithmetic_dtype(dtype);
    return prim::cast(record_put(prim::cast(base, wide), runs, prim::cast(values, wide), combine), dtype);
  }
  const Tensor changed = record_along(Prim::ScatterAlong, base, runs.along, values, {static_cast<int64_t>(combine)});
  if (changed.defined()) return prim::reshape(changed, base.shape());
  const ir::Attributes attributes{runs.length, static_cast<int64_t>(combine)};
  return prim::call(Prim::Scatter, {base, runs.starts, values}, {{base.shape(), dtype}}, attributes)[0];
}

/// What each run of `base` would hold after adding `values`. Only the runs are converted to a dtype that a Scatter can
/// add.
Tensor totals_after_adding(const Tensor& base, const Runs& runs, const Tensor& values) {
  const Tensor sorted = sort(flatten(runs.starts))[0];
  // Equal runs share the first of their slots.
  const Runs slots{searchsorted(sorted, runs.starts) * runs.length, runs.length};
  const Tensor before = record_take(base, {sorted, runs.length}, values.shape());
  return record_take(record_put(before, slots, values, Combine::Add), slots, values.shape());
}

/// A Scatter on the `whole` of a storage reuses its memory, provided that it reads nothing else from there.
void put_in_storage(const Tensor& whole, const Runs& runs, const Tensor& values, Combine combine) {
  Storage& storage = *impl(whole).storage;
  const auto apart = [&](const Tensor& operand) {
    const Ref<engine::Value> value = impl(operand).storage->value();
    return value == storage.value() || value->is_exposed() ? prim::unary(Prim::Copy, operand) : prim::dense(operand);
  };
  const Tensor starts = apart(runs.starts);
  const Tensor source = apart(values);
  const Exposure exposed(*storage.value());
  if (!exposed) {
    prim::write(whole, record_put(whole, {starts, runs.length}, source, combine));
  } else if (values.numel() > 0) {
    prim::Sources sources;
    for (const Tensor* operand : {&whole, &starts, &source}) sources.add(*operand);
    const ir::Attributes attributes{runs.length, static_cast<int64_t>(combine)};
    engine::update_in_place(whole.device(), Prim::Scatter, sources.list_for(Prim::Scatter, attributes), attributes);
  }
  count_write(whole);
}

// Taking and putting are each other's derivatives. Here `runs` count in row-major order, whatever the strides.

Tensor put_runs(const char* name, const Tensor& x, const Runs& runs, const Tensor& values, const Shape& shape,
                Combine combine);

Tensor with_take_derivative(const char* name, Tensor result, const Tensor& x, const Runs& runs) {
  const auto rule = [shape = x.shape(), length = runs.length](const Tensor& g, const Tensor& starts) {
    const Tensor nothing = prim::fill(shape, 0, g.dtype(), g.device());
    return put_runs("IndexPutBackward0", nothing, {starts, length}, g, g.shape(), Combine::Add);
  };
  return Derivative(name, std::move(result)).wrt(x, rule, runs.starts);
}

Tensor put_runs(const char* name, const Tensor& x, const Runs& runs, const Tensor& values, const Shape& shape,
                Combine combine) {
  const int64_t length = runs.length;
  const auto of_base = [=](const Tensor& g, const Tensor& starts) {
    if (combine == Combine::Add) return g;
    return put_runs(name, g, {starts, length}, prim::fill({}, 0, g.dtype(), g.device()), shape, combine);
  };
  const auto of_values = [=](const Tensor& g, const Tensor& starts) {
    return with_take_derivative("IndexBackward0", record_take(g, {starts, length}, shape), g, {starts, length});
  };
  return Derivative(name, record_put(x, runs, broadcast(values, shape), combine))
      .wrt(x, of_base, runs.starts)
      .wrt(values, of_values, runs.starts);
}

}  // namespace

Selection Selection::slices(const Shape& shape, int64_t dim, const Tensor& index) {
  Selection selection;
  for (int64_t d = 0; d < static_cast<int64_t>(shape.size()); ++d) {
    if (d == dim) {
      for (const int64_t size : index.shape()) selection.shape.push_back(size);
    } else {
      selection.shape.push_back(shape[d]);
    }
    selection.coordinates.push_back({d == dim ? index : Tensor(), static_cast<int64_t>(selection.shape.size()) - 1});
  }
  return selection;
}

Selection Selection::elements(int64_t dim, const Tensor& index) {
  Selection selection{index.shape(), {}};
  for (int64_t d = 0; d < index.dim(); ++d) selection.coordinates.push_back({Tensor(), d});
  // An index that was expanded along the last dimensions picks whole rows.
  Layout varying = layout_of(index);
  while (index.numel() > 0 && std::ssize(varying.shape) > dim + 1 && varying.strides.back() == 0) {
    varying.shape.pop_back();
    varying.strides.pop_back();
  }
  const int64_t axis = std::ssize(varying.shape) - 1;
  selection.coordinates[dim] = {axis + 1 == index.dim() ? index : prim::alias(index, std::move(varying)), axis};
  return selection;
}

Tensor take(const char* name, const Tensor& x, const Selection& selection) {
  check_shape(selection.shape);
  if (x.is_contiguous() || numel(selection.shape) >= x.numel()) {
    const Runs runs = locate_in_order(selection, x);
    return with_take_derivative(name, record_take(x, runs, selection.shape), x, runs);
  }
  // A few elements of a strided view are read where they lie.
  const Tensor span = prim::alias(x, {{extent({x.shape(), x.strides()})}, {1}, x.storage_offset()});
  Tensor result = record_take(span, locate(selection, layout_of(x), x.device()), selection.shape);
  if (!wants_grad(x)) return result;
  return with_take_derivative(name, std::move(result), x, locate_in_order(selection, x));
}

Tensor put(const Tensor& x, const Edit& edit) {
  check_shape(edit.selection.shape);
  const Runs runs = locate_in_order(edit.selection, x);
  return put_runs(edit.name, x, runs, edit.values, edit.selection.shape, edit.combine);
}

const Tensor& put_(const Tensor& x, const Edit& edit) {
  check_shape(edit.selection.shape);
  require_tracked_write(x, edit.values);
  const bool is_recorded = wants_grad(x) || wants_grad(edit.values);
  const bool adds_indirectly = edit.combine == Combine::Add && (is_complex(x.dtype()) || is_narrow(x.dtype()));
  const bool is_large = numel(edit.selection.shape) >= x.numel();
  const WriteTurn turn(x);
  if (x.dtype() == Bool && edit.combine == Combine::Assign && !adopt_dtype(x)) {
    put_(relabelled(x, UInt8), {edit.name, edit.selection, prim::cast(edit.values, UInt8), edit.combine});
    return x;
  }
  // That writes every element, which others could see in shared memory.
  const bool goes_along = is_large && x.is_contiguous() && !impl(x).storage->value()->is_exposed() &&
                          index_along(edit.selection, x.shape()).defined();
  if (is_recorded || (adds_indirectly && is_large) || goes_along || may_overlap_itself(layout_of(x)) ||
      !adopt_dtype(x)) {
    return x.update_([&](const Tensor& before) { return put(before, edit); });
  }
  Runs runs = locate(edit.selection, layout_of(x), x.device());
  if (x.storage_offset() != 0) runs.starts = prim::binary(Prim::Add, runs.starts, x.storage_offset(), Int64);
  const Tensor values = broadcast(edit.values, edit.selection.shape);
  const Tensor whole = prim::alias(x, Layout::dense({impl(x).storage->value()->size}));
  if (adds_indirectly) {
    put_in_storage(whole, runs, totals_after_adding(whole, runs, values), Combine::Assign);
  } else {
    put_in_storage(whole, runs, values, edit.combine);
  }
  return x;
}

Tensor checked_index(const Tensor& index, const Tensor& x, int64_t dim, Negative negative, ErrorKind kind) {
  const int64_t size = x.shape()[dim];
  if (index.numel() == 0) return prim::empty(index.shape(), Int64, x.device());
  if (size == 0) fail(kind, "no index is in range for dimension {} of shape {}", dim, x.shape());
  if (index.device() != x.device() && !index.device().is_cpu() && !Placement::current()) {
    fail("an index on {} cannot be used with a tensor on {}; move it with .to(\"{}\")", index.device(), x.device(),
         x.device());
  }
  const auto message = [&] {
    return fmt::format("index {{}} is out of bounds for dimension {} with size {}", dim, size);
  };
  const int64_t low = negative == Negative::Wraps ? -size : 0;
  Tensor valid = prim::checked_range(index, low, size - 1, kind, message).to(x.device()).to(Int64);
  if (negative == Negative::Fails) return valid;
  const Tensor is_negative = prim::binary(Prim::Lt, valid, 0, Int64);
  return prim::select(is_negative, prim::binary(Prim::Add, valid, size, Int64), valid, Int64);
}

Tensor nonzero_positions(const Tensor& x) {
  const int64_t length = x.numel();
  if (length == 0) return prim::empty({0}, Int64, x.device());
  const DType counter = length <= INT32_MAX ? Int32 : Int64;
  const Tensor is_set = prim::dense(x.dtype() == Bool ? x : x != 0);
  const Tensor flags = prim::cast(is_set, counter);
  if (const prim::Composite whole(Prim::Nonzero, {is_set}, {}); whole.is_supported()) {
    const auto count = prim::reduce(Prim::ReduceSum, prim::reshape(flags, {length}), {0}).item<int64_t>();
    return count == 0 ? prim::empty({0}, Int64, x.device()) : whole.record({{{count}, Int64}})[0];
  }
  const Tensor running = prim::call(Prim::ScanSum, {flags}, {{{length}, counter}}, ir::Fold{1, length}.attributes())[0];
  const auto count = select(running, 0, length - 1).item<int64_t>();
  // One search costs about as much as scattering this many elements.
  constexpr int64_t kSearchCost = 5;
  if (count > length / kSearchCost) {
    // Each element sends its position to a slot of its own: the zeros from the end, and the others from the start.
    const Tensor positions = prim::iota({length}, counter, x.device());
    const Tensor slots = where(prim::reshape(flags, {length}) != 0, running, running - positions + length) - 1;
    const Tensor sorted =
        record_put(prim::empty({length}, counter, x.device()), {prim::cast(slots, Int64)}, positions, Combine::Assign);
    return prim::copy(prim::cast(slice(sorted, 0, 0, count), Int64));
  }
  // Element k lies where the running count first exceeds k.
  return searchsorted(running, prim::iota({count}, counter, x.device()), /*right=*/true);
}

Tensors unravel(const Tensor& positions, const Shape& shape) {
  Tensors coordinates(shape.size(), positions);
  for (auto dim = static_cast<int64_t>(shape.size()) - 1; dim > 0; --dim) {
    const Tensor rest = coordinates[dim];
    coordinates[dim - 1] = prim::binary(Prim::Div, rest, shape[dim], Int64);
    coordinates[dim] = rest - coordinates[dim - 1] * shape[dim];
  }
  return coordinates;
}

}  // namespace treadle
