// Running sums and products. A thread walks one chunk of a fold, starting from the scanned totals of earlier chunks.

#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/kernel.hpp"

namespace treadle::cuda {
namespace {

constexpr int64_t kChunk = 32;
/// With this many folds, a thread for each keeps the device busy.
constexpr int64_t kManyFolds = 1 << 15;

/// Writes the running values to `to`, or with `totals_only` the total of each chunk.
void walk_chunks(Lowering& lowering, ir::Prim prim, const ir::Fold& fold, int64_t span, const Array& to,
                 const Array& from, const Array& totals, bool totals_only) {
  const int64_t chunks = ceil_div(fold.length, span);
  Kernel kernel(lowering, "scan");
  kernel.alias("Op", combiner(prim, totals.dtype)).flag("totals_only", totals_only);
  kernel.array("to", to).array("from", from).array("totals", totals);
  kernel.size("length", fold.length).divisor("inner", fold.inner).size("span", span).divisor("chunks", chunks);
  kernel.for_each(fold.outer * chunks * fold.inner, R"(
  Index outer = i;
  const Index column = peel(outer, inner);
  const Index chunk = peel(outer, chunks);
  const Index origin = outer * length * inner + column;
  auto total = totals_only || chunk == 0 ? Op::identity() : totals[i - inner];
  for (Index j = chunk * span, end = smaller(j + span, length); j < end; ++j) {
    total = Op::of(total, from[origin + j * inner]);
    if (!totals_only) to[origin + j * inner] = total;
  }
  if (totals_only) to[i] = total;)");
}

void scan(Lowering& lowering, ir::Prim prim, const ir::Fold& fold, const Array& to, const Array& from) {
  // Totals are doubles, as on the CPU, which also keeps a running sum of probabilities from dipping between chunks.
  const DType wide = is_floating(from.dtype) ? DType::Float64 : from.dtype;
  if (fold.length <= 2 * kChunk || (fold.inner > 1 && fold.outer * fold.inner >= kManyFolds)) {
    return walk_chunks(lowering, prim, fold, fold.length, to, from, lowering.temporary(wide, {0}), false);
  }
  const ir::Fold coarse{fold.outer, ceil_div(fold.length, kChunk), fold.inner};
  const Array totals = lowering.temporary(wide, coarse.attributes());
  walk_chunks(lowering, prim, fold, kChunk, totals, from, totals, true);
  scan(lowering, prim, coarse, totals, totals);
  walk_chunks(lowering, prim, fold, kChunk, to, from, totals, false);
}

}  // namespace

void lower_scan(Lowering& lowering, ir::NodeId id) {
  const ir::Node& node = lowering.graph[id];
  scan(lowering, node.prim, ir::Fold::from(node.attributes), lowering.result(id), lowering.operand(id, 0));
}

}  // namespace treadle::cuda
