// Copies, updates of views, and gathers.

#include <array>

#include "backends/cuda/kernels/kernel.hpp"

namespace treadle::cuda {

void copy(Lowering& lowering, const Array& to, const Array& from) {
  Kernel kernel(lowering, "copy");
  kernel.view("to", to.as_bits()).view("from", from.as_bits());
  kernel.for_each_run(std::array{from, to}, "  to.store(from.load(run), run);");
}

void fill(Lowering& lowering, const Array& to, Binding bits) {
  const Array target = to.as_bits();
  Kernel kernel(lowering, "fill");
  kernel.view("to", target).alias("T", type_name(target.dtype)).parameter("T", "value", bits);
  kernel.for_each_run(std::array{to}, "  T values[kRun]; EACH values[e] = value;\n  to.store(values, run);");
}

void lower_update(Lowering& lowering, ir::NodeId id) {
  const ir::Use& source = lowering.graph[id].operands[1];
  Array target = lowering.operand(id, 2);
  target.address.slot = lowering.result(id).address.slot;
  if (source.is_scalar()) return fill(lowering, target, {.argument = source.argument});
  copy(lowering, target, lowering.operand(source));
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

}  // namespace treadle::cuda
