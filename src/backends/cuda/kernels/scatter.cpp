// Scatters. Once the runs are sorted by their place, those for one place are a segment, which is reduced in a fixed
// order: by a tree over the aligned groups that lie within it, so that no thread walks more than a few hundred terms.

#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/kernel.hpp"
#include "core/fail.hpp"

namespace treadle::cuda {
namespace {

/// A group of one level is 2^kFanBits of the level below.
constexpr int kFanBits = 6;

ir::Prim reduction_of(ir::Combine combine) {
  if (combine == ir::Combine::Multiply) return ir::Prim::ReduceProd;
  if (combine == ir::Combine::Max) return ir::Prim::ReduceMax;
  return combine == ir::Combine::Min ? ir::Prim::ReduceMin : ir::Prim::ReduceSum;
}

class Segments {
 public:
  Segments(Lowering& lowering, const Array& starts, Array values, int64_t run_length)
      : lowering_(lowering),
        values_(std::move(values)),
        runs_(starts.count()),
        run_length_(run_length),
        order_(lowering.temporary(DType::Int64, {1, runs_})),
        starts_(sort_rows(lowering, starts.with(order_.layout), order_, /*descending=*/false, runs_)) {}

  void assign_last(const Array& base) const {
    Kernel kernel(lowering_, "scatter");
    declare(kernel).array("base", base).for_each(values_.count(), std::string(kLastOfSegment) + R"(
  base[start + within] = values[order[run] * run_length + within];)");
  }

  void reduce_into(const Array& base, ir::Prim reduction) const {
    // The levels lie one after another. Each has less than 1 / 2^kFanBits of the groups of the one below.
    const Array totals = lowering_.temporary(base.dtype, {runs_ >> (kFanBits - 1), run_length_});
    const auto declare_tree = [&](Kernel& kernel) -> Kernel& {
      declare(kernel).alias("Op", combiner(reduction, base.dtype)).array("totals", totals);
      return kernel.code(fmt::format("  constexpr int kFanBits = {};", kFanBits)).code(R"(
  const auto place_of = [&](int bits, Index run, Index within) {
    Index group = run >> bits;
    for (int below = kFanBits; below < bits; below += kFanBits) group += runs >> below;
    return group * run_length + within;
  };
  const auto total_of = [&](int bits, Index run, Index within) {
    return bits == 0 ? values[order[run] * run_length + within] : totals[place_of(bits, run, within)];
  };)");
    };
    for (int bits = kFanBits; runs_ >> bits > 0; bits += kFanBits) {
      Kernel kernel(lowering_, "scatter_groups");
      declare_tree(kernel).parameter("int", "bits", {bits}).for_each((runs_ >> bits) * run_length_, R"(
  Index group = i;
  const Index within = peel(group, run_length);
  const Index first = group << bits;
  if (starts[first] != starts[first + (Index(1) << bits) - 1]) return;
  const int below = bits - kFanBits;
  auto total = total_of(below, first, within);
  for (Index k = 1; k < 1 << kFanBits; ++k) total = Op::of(total, total_of(below, first + (k << below), within));
  totals[place_of(bits, first, within)] = total;)");
    }
    Kernel kernel(lowering_, "scatter");
    declare_tree(kernel).array("base", base).for_each(values_.count(), std::string(kLastOfSegment) + R"(
  auto total = base[start + within];
  for (Index next = run > 0 && starts[run - 1] == start ? count_below(starts, run, start, false) : run; next <= run;) {
    int bits = 0;
    while ((run + 1 - next) >> bits >> kFanBits > 0 && (next >> bits & ((1 << kFanBits) - 1)) == 0) bits += kFanBits;
    total = Op::of(total, total_of(bits, next, within));
    next += Index(1) << bits;
  }
  base[start + within] = total;)");
  }

 private:
  static constexpr std::string_view kLastOfSegment = R"(
  Index run = i;
  const Index within = peel(run, run_length);
  const i64 start = starts[run];
  if (run + 1 < runs && starts[run + 1] == start) return;)";

  Kernel& declare(Kernel& kernel) const {
    kernel.array("values", values_).array("starts", starts_).array("order", order_);
    return kernel.divisor("run_length", run_length_).size("runs", runs_);
  }

  Lowering& lowering_;
  Array values_;
  int64_t runs_;
  int64_t run_length_;
  Array order_;
  Array starts_;
};

}  // namespace

void lower_scatter(Lowering& lowering, ir::NodeId id) {
  const ir::Node& node = lowering.graph[id];
  const int64_t run_length = node.attributes[0];
  const auto combine = static_cast<ir::Combine>(node.attributes[1]);
  const Array base = lowering.result(id);
  const Array starts = lowering.operand(id, 1);
  const Array values = lowering.operand(id, 2);
  if (combine == ir::Combine::Assign)
    return Segments(lowering, starts, values.as_bits(), run_length).assign_last(base.as_bits());
  if (combine != ir::Combine::Add || !is_integral(node.dtype))
    return Segments(lowering, starts, values, run_length).reduce_into(base, reduction_of(combine));

  // Integers add up to the same in any order.
  Kernel kernel(lowering, "scatter");
  kernel.array("base", base).array("values", values).array("starts", starts).divisor("run_length", run_length);
  kernel.alias("Wrapping", node.dtype == DType::Int32 ? "u32" : "u64").for_each(values.count(), R"(
  Index run = i;
  const Index within = peel(run, run_length);
  atomicAdd((Wrapping*)base + starts[run] + within, Wrapping(values[i]));)");
}

}  // namespace treadle::cuda
