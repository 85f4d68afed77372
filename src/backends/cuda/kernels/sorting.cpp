// A stable merge sort in which every element finds its own place, and binary search.

#include "backends/cuda/kernels/kernel.hpp"

namespace treadle::cuda {
namespace {

/// Runs of this length are sorted by counting.
constexpr int64_t kFirstRun = 256;

struct Sorted {
  Array keys;
  Array order;
};

void sort_runs(Lowering& lowering, const Sorted& to, const Array& x, bool descending) {
  Kernel kernel(lowering, "sort_runs");
  kernel.array("keys", to.keys).array("order", to.order).array("x", x).divisor("length", x.layout.shape.back());
  kernel.size("width", kFirstRun).parameter("int", "flip", {descending ? -1 : 0}).for_each(x.count(), R"(
  Index row = i;
  const Index j = peel(row, length);
  const Index own = j & (width - 1);
  const Index first = i - own;
  const Index items = smaller<Index>(width, length - (j - own));
  const auto key = sort_key(x[i]) ^ flip;
  Index place = first;
  for (Index k = 0; k < items; ++k) {
    const auto other = sort_key(x[first + k]) ^ flip;
    place += other < key || (other == key && k < own);
  }
  keys[place] = key;
  order[place] = j;)");
}

/// Only the first `wanted` of each run can be among the first `wanted` of the row, so only those have a thread.
void merge_runs(Lowering& lowering, const Sorted& to, const Sorted& from, int64_t width, int64_t wanted) {
  const int64_t length = to.keys.layout.shape.back();
  const int64_t runs = ceil_div(length, width);
  const int64_t kept = std::min(width, wanted);
  Kernel kernel(lowering, "merge_runs");
  kernel.array("keys", to.keys).array("order", to.order).array("old_keys", from.keys).array("old_order", from.order);
  kernel.size("length", length).size("width", width).divisor("runs", runs).divisor("kept", kept);
  kernel.for_each(to.keys.count() / length * runs * kept, R"(
  Index row = i;
  const Index own = peel(row, kept);
  const Index start = peel(row, runs) * width;
  if (start + own >= length) return;
  const Index at = row * length + start + own;
  const bool is_second = start & width;
  const Index sibling = smaller<Index>(start ^ width, length);
  const Index items = smaller<Index>(kept, length - sibling);
  const Index place = at - (is_second ? width : 0) + count_below(old_keys + (row * length + sibling), items, old_keys[at], is_second);
  keys[place] = old_keys[at];
  order[place] = old_order[at];)");
}

}  // namespace

Array sort_rows(Lowering& lowering, const Array& x, const Array& order, bool descending, int64_t wanted) {
  const Shape& shape = x.layout.shape;
  const DType key_dtype = x.as_bits().dtype;
  int merges = 0;
  while (kFirstRun << merges < shape.back()) ++merges;

  Sorted current{lowering.temporary(key_dtype, shape), order};
  Sorted spare = current;
  if (merges > 0) spare = {lowering.temporary(key_dtype, shape), lowering.temporary(DType::Int64, shape)};
  if (merges % 2 == 1) std::swap(current, spare);  // so that the last pass writes `order`
  sort_runs(lowering, current, x, descending);
  for (int pass = 0; pass < merges; ++pass) {
    merge_runs(lowering, spare, current, kFirstRun << pass, wanted);
    std::swap(current, spare);
  }
  return current.keys;
}

void lower_argsort(Lowering& lowering, ir::NodeId id) {
  const ir::Attributes& attributes = lowering.graph[id].attributes;
  sort_rows(lowering, lowering.operand(id, 0), lowering.result(id), attributes[0] != 0,
            std::max<int64_t>(attributes[1], 1));
}

void lower_search(Lowering& lowering, ir::NodeId id) {
  const Array sorted = lowering.operand(id, 0);
  const Array values = lowering.operand(id, 1);
  Kernel kernel(lowering, "search_sorted");
  kernel.array("places", lowering.result(id)).array("sorted", sorted).array("values", values);
  kernel.size("length", sorted.layout.shape.back()).divisor("per_row", values.layout.shape.back());
  kernel.parameter("bool", "upper", {lowering.graph[id].attributes[0] != 0}).for_each(values.count(), R"(
  Index row = i;
  peel(row, per_row);
  places[i] = count_below(sorted + row * length, length, values[i], upper);)");
}

}  // namespace treadle::cuda
