// Copies, updates of views, gathers and scatters.

#include "backends/cuda/kernels/kernel.hpp"

namespace treadle::cuda {

void copy(Lowering& lowering, const Array& to, const Array& from) {
  Kernel kernel(lowering, "copy");
  kernel.array("to", to.as_bits()).offsets("to_offset", to.layout);
  kernel.array("from", from.as_bits()).offsets("from_offset", from.layout);
  kernel.for_each(to.count(), "  to[to_offset(i)] = from[from_offset(i)];");
}

void lower_update(Lowering& lowering, ir::NodeId id) {
  const ir::Use& source = lowering.graph[id].operands[1];
  Array target = lowering.operand(id, 2).as_bits();
  target.address.slot = lowering.result(id).address.slot;
  if (!source.is_scalar()) return copy(lowering, target, lowering.operand(source));
  Kernel kernel(lowering, "fill");
  kernel.array("to", target).offsets("to_offset", target.layout).scalar("value", source, target.dtype);
  kernel.for_each(target.count(), "  to[to_offset(i)] = value;");
}

void lower_gather(Lowering& lowering, ir::NodeId id) {
  const Array taken = lowering.result(id).as_bits();
  Kernel kernel(lowering, "gather");
  kernel.array("taken", taken).array("source", lowering.operand(id, 0).as_bits());
  kernel.array("starts", lowering.operand(id, 1)).divisor("run_length", lowering.graph[id].attributes[0]);
  kernel.for_each(taken.count(), R"(
  Index run = i;
  const Index within = peel(run, run_length);
  taken[i] = source[starts[run] + within];)");
}

namespace {

/// The statements with which the last of the sorted runs for one place does the work of all.
std::string combination(ir::Combine combine) {
  const auto folding = [](const std::string& step) {
    return R"(
  auto total = base[start + within];
  const Index first = run > 0 && starts[run - 1] == start ? count_below(starts, run, start, false) : run;
  for (Index other = first; other <= run; ++other) {
    const auto value = values[order[other] * run_length + within];
    )" + step +
           R"(
  }
  base[start + within] = total;)";
  };
  switch (combine) {
    case ir::Combine::Add: return folding("total += value;");
    case ir::Combine::Multiply: return folding("total *= value;");
    case ir::Combine::Max: return folding("if (value > total || value != value) total = value;");
    case ir::Combine::Min: return folding("if (value < total || value != value) total = value;");
    case ir::Combine::Assign: break;
  }
  return "\n  base[start + within] = values[order[run] * run_length + within];";
}

}  // namespace

void lower_scatter(Lowering& lowering, ir::NodeId id) {
  const ir::Node& node = lowering.graph[id];
  const auto combine = static_cast<ir::Combine>(node.attributes[1]);
  const bool assigns = combine == ir::Combine::Assign;
  const auto typed = [&](const Array& array) { return assigns ? array.as_bits() : array; };
  const Array values = typed(lowering.operand(id, 2));
  Array starts = lowering.operand(id, 1);
  starts.layout = Layout::dense({1, starts.count()});

  Kernel kernel(lowering, "scatter");
  kernel.array("base", typed(lowering.result(id))).array("values", values).divisor("run_length", node.attributes[0]);
  if (combine == ir::Combine::Add && is_integral(node.dtype)) {
    // Integers add up to the same in any order.
    kernel.alias("Wrapping", node.dtype == DType::Int32 ? "u32" : "u64").array("starts", starts);
    return kernel.for_each(values.count(), R"(
  Index run = i;
  const Index within = peel(run, run_length);
  atomicAdd((Wrapping*)base + starts[run] + within, Wrapping(values[i]));)");
  }

  // Once the runs are sorted, those for one place are neighbours, and the last of them does the work of all.
  const Array order = lowering.temporary(DType::Int64, starts.layout.shape);
  kernel.array("starts", sort_rows(lowering, starts, order, /*descending=*/false)).array("order", order);
  kernel.size("runs", starts.count()).for_each(values.count(), R"(
  Index run = i;
  const Index within = peel(run, run_length);
  const i64 start = starts[run];
  if (run + 1 < runs && starts[run + 1] == start) return;)" + combination(combine));
}

}  // namespace treadle::cuda
